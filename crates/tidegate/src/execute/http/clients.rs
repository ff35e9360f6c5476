//! The HTTP clients of jobs: no redirects, no hidden retries, and a guard on chosen hosts.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use reqwest::Client;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tidegate_defs::{Reach, is_public};

use tidegate_connect::with_causes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Below the 5 s after which Node.js and Apache close an idle connection. A request sent just as the
/// server closes can't be told from one that it is working on, and would linger.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);

pub(crate) struct Clients {
    anywhere: LazyLock<Client>,
    /// Its own pool, so that it never reuses a connection that the other made.
    public_only: LazyLock<Client>,
}

impl Clients {
    /// Loading the system's certificates takes a while. Left to the first call, it would bunch
    /// starts that a rate had spaced.
    pub(crate) fn new(will_be_used: bool) -> Self {
        let clients = Self {
            anywhere: LazyLock::new(|| build(Reach::Anywhere)),
            public_only: LazyLock::new(|| build(Reach::PublicOnly)),
        };
        if will_be_used {
            [Reach::Anywhere, Reach::PublicOnly].iter().for_each(|reach| _ = clients.get(*reach));
        }
        clients
    }

    pub(crate) fn for_anywhere(&self) -> Client {
        self.anywhere.clone()
    }

    pub(super) fn get(&self, reach: Reach) -> &Client {
        if reach == Reach::Anywhere { &self.anywhere } else { &self.public_only }
    }
}

fn build(reach: Reach) -> Client {
    let builder = || {
        let builder = Client::builder()
            .user_agent(concat!("tidegate/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .connect_timeout(CONNECT_TIMEOUT);
        match reach {
            Reach::Anywhere => builder,
            // A proxy would resolve the name itself, out of the guard's sight.
            Reach::PublicOnly => builder.no_proxy().dns_resolver(PublicResolver),
        }
    };
    builder().build().unwrap_or_else(|error| {
        tracing::warn!(target: "tidegate::run", "https calls will fail, since no certificate is trusted: {}", with_causes(&error));
        builder().tls_certs_only([]).build().expect("only the system's certificates can fail to load")
    })
}

#[derive(Debug, thiserror::Error)]
#[error("{0} has no public address, and the job's `allow_hosts` does not name it")]
pub(super) struct NotPublic(String);

pub(super) fn refusal(error: &reqwest::Error) -> Option<&NotPublic> {
    std::iter::successors(error.source(), |error| (*error).source()).find_map(|error| error.downcast_ref())
}

/// The client connects to exactly what this gives, so a name can't change between check and use.
struct PublicResolver;

impl Resolve for PublicResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let all = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let public: Vec<SocketAddr> = all.filter(|address| is_public(address.ip())).collect();
            if public.is_empty() {
                return Err(NotPublic(name.as_str().into()).into());
            }
            Ok(Box::new(public.into_iter()) as Addrs)
        })
    }
}
