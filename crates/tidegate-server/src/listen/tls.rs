//! A listener's certificate, which is read again whenever its files change.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

type Stamps = [Option<SystemTime>; 2];

/// A certificate and its key, for [`Listener::with_tls`](super::Listener::with_tls).
#[derive(Debug, Clone)]
pub struct Tls(Arc<Files>);

#[derive(Debug)]
struct Files {
    paths: [PathBuf; 2],
    read: Mutex<(Stamps, Arc<CertifiedKey>)>,
}

impl Tls {
    /// Both are PEM files. The first has the server's certificate, and then any between it and its root.
    pub fn from_files(certificate: &Path, key: &Path) -> io::Result<Self> {
        let paths = [certificate, key].map(Path::to_owned);
        Ok(Self(Arc::new(Files { read: Mutex::new((stamps(&paths), read(&paths)?)), paths })))
    }

    pub(super) fn acceptor(&self, protocols: &[&str]) -> TlsAcceptor {
        let builder = ServerConfig::builder_with_provider(default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().expect("the provider has them");
        let mut config = builder.with_no_client_auth().with_cert_resolver(self.0.clone());
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().into()).collect();
        Arc::new(config).into()
    }
}

impl ResolvesServerCert for Files {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (now, (known, key)) = (stamps(&self.paths), &mut *self.read.lock());
        if std::mem::replace(known, now) != now {
            match read(&self.paths) {
                Ok(renewed) => *key = renewed,
                // As between the writing of one file and of the other.
                Err(error) => {
                    tracing::warn!(target: "tidegate::http", "the earlier certificate stays in use: {error}")
                }
            }
        }
        Some(key.clone())
    }
}

fn stamps(paths: &[PathBuf; 2]) -> Stamps {
    paths.each_ref().map(|path| path.metadata().and_then(|found| found.modified()).ok())
}

fn read([certificate, key]: &[PathBuf; 2]) -> io::Result<Arc<CertifiedKey>> {
    let unusable = |path: &Path, what: &str, cause: &dyn std::error::Error| {
        io::Error::other(format!("can't use {} as {what}: {cause}", path.display()))
    };
    let chain = CertificateDer::from_pem_file(certificate)
        .and_then(|_| CertificateDer::pem_file_iter(certificate)?.collect())
        .map_err(|error| unusable(certificate, "a PEM certificate", &error))?;
    let private =
        PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(key, "a PEM private key", &error))?;
    let paired = CertifiedKey::from_der(chain, private, &default_provider());
    paired
        .map(Arc::new)
        .map_err(|error| unusable(key, &format!("the key of {}", certificate.display()), &error))
}
