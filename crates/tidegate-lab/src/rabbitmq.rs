//! A private RabbitMQ, with and without TLS.

use std::path::Path;

use lapin::options::{BasicGetOptions, QueueDeclareOptions};
use lapin::{BasicProperties, Channel, Connection};
use tempfile::TempDir;

use crate::daemon::{Daemon, folder, lasting_port, program};
use crate::make_certificates;

pub struct Rabbitmq {
    pub port: u16,
    pub tls_port: u16,
    daemon: Option<Daemon>,
    /// Erlang's own would listen everywhere, and outlive the test.
    names: (u16, Daemon),
    folder: TempDir,
}

impl Rabbitmq {
    pub fn start() -> Self {
        let (folder, [port, tls_port, names_port]) = (folder(), [0; 3].map(|_| lasting_port()));
        make_certificates(folder.path());
        let path = folder.path().display();
        let settings = format!(
            "listeners.tcp.1 = 127.0.0.1:{port}\nlisteners.ssl.1 = 127.0.0.1:{tls_port}\nssl_options.certfile = {path}/server.crt\n\
            ssl_options.keyfile = {path}/server.key\ndistribution.listener.interface = 127.0.0.1\nlog.console = true\nlog.file = false\n"
        );
        std::fs::write(folder.path().join("rabbitmq.conf"), settings).expect("the folder is ours");
        let mut names = program("epmd");
        names.args(["-address", "127.0.0.1", "-port", &names_port.to_string()]);
        let names = (names_port, Daemon::at(names_port, names, &folder.path().join("names.log"), ""));
        let mut server = Self { port, tls_port, daemon: None, names, folder };
        server.up();
        server
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn url(&self) -> String {
        format!("amqp://127.0.0.1:{}", self.port)
    }

    pub fn up(&mut self) {
        let (mut command, folder) = (program("/usr/lib/rabbitmq/bin/rabbitmq-server"), self.folder());
        for (variable, file) in [
            ("RABBITMQ_CONFIG_FILE", "rabbitmq.conf"),
            ("RABBITMQ_CONF_ENV_FILE", "none"),
            ("RABBITMQ_ENABLED_PLUGINS_FILE", "plugins"),
            ("RABBITMQ_MNESIA_BASE", "data"),
            ("RABBITMQ_LOG_BASE", "logs"),
            ("HOME", ""),
        ] {
            command.env(variable, folder.join(file));
        }
        command
            .env("ERL_EPMD_PORT", self.names.0.to_string())
            .env("RABBITMQ_DIST_PORT", lasting_port().to_string());
        // The script then becomes the server, instead of its parent.
        command.env("RABBITMQ_NODENAME", "lab@localhost").env("RABBITMQ_ALLOW_INPUT", "1");
        command.env(
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS",
            "-noinput -start_epmd false +sbwt none +sbwtdcpu none +sbwtdio none",
        );
        self.daemon = Some(Daemon::at(self.port, command, &folder.join("log"), "Server startup complete"));
    }

    pub fn crash(&mut self) {
        self.daemon = None;
    }

    fn with_channel<T>(&self, work: impl AsyncFnOnce(&Channel) -> lapin::Result<T> + Send) -> T
    where
        T: Send,
    {
        let url = self.url();
        let connected = move || {
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime");
            runtime.block_on(async {
                let connection = Connection::connect(&url, Default::default()).await?;
                let result = work(&connection.create_channel().await?).await?;
                connection.close(200, "".into()).await.map(|()| result)
            })
        };
        // On a thread of its own, since the caller may be in a runtime.
        std::thread::scope(|scope| scope.spawn(connected).join().expect("it doesn't panic"))
            .expect("the broker works")
    }

    /// Makes a durable queue if it is missing. Gives its messages that are ready, and its consumers.
    pub fn declare(&self, queue: &str) -> (u32, u32) {
        let options = QueueDeclareOptions { durable: true, ..Default::default() };
        let found = self.with_channel(async |channel| {
            channel.queue_declare(queue.into(), options, Default::default()).await
        });
        (found.message_count(), found.consumer_count())
    }

    pub fn delete(&self, queue: &str) {
        self.with_channel(async |channel| channel.queue_delete(queue.into(), Default::default()).await);
    }

    /// Each with its message id, if it has one. They are on disk when this returns.
    pub fn publish(&self, queue: &str, messages: impl IntoIterator<Item = (Option<String>, Vec<u8>)> + Send) {
        self.with_channel(async |channel| {
            channel.confirm_select(Default::default()).await?;
            let mut confirms = Vec::new();
            for (id, body) in messages {
                let plain = BasicProperties::default().with_delivery_mode(2);
                let properties =
                    id.into_iter().fold(plain, |properties, id| properties.with_message_id(id.into()));
                confirms.push(
                    channel
                        .basic_publish("".into(), queue.into(), Default::default(), &body, properties)
                        .await?,
                );
            }
            for confirm in confirms {
                assert!(confirm.await?.is_ack());
            }
            Ok(())
        });
    }

    /// Takes the next message.
    pub fn take(&self, queue: &str) -> Option<(BasicProperties, String)> {
        let taken = self.with_channel(async |channel| {
            channel.basic_get(queue.into(), BasicGetOptions { no_ack: true }).await
        })?;
        Some((taken.delivery.properties, String::from_utf8_lossy(&taken.delivery.data).into()))
    }
}
