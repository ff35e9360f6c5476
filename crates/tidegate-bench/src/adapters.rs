//! Jobs on pooled connections, each beside a bare loop that does the same with the same client,
//! on as many connections.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use mysql_async::prelude::Queryable;
use tidegate::Target;
use tidegate_lab::{FileProtocol, FileServer, Mariadb, Mosquitto, Postgres, Rabbitmq};
use tokio::io::{AsyncWriteExt, BufReader, copy_buf};
use tokio_postgres::types::Type;

use crate::rig::{self, Rig, noop, per_second, preload, succeeded};

/// A pool's usual `max`.
const CONNECTIONS: u64 = 10;

async fn through_jobs(runs: u64, connection: &str, work: &str) -> Result<f64> {
    let (rig, definitions) = (Rig::new()?, format!("[connection.c]\n{connection}\n[job.noop]\n{work}"));
    let node = rig.builder(&definitions).run_connections().run_http().start().await?;
    node.pause(Target::job("noop")).await?;
    preload(&node, 0..runs, noop).await?;
    let began = Instant::now();
    node.resume(Target::job("noop")).await?;
    Ok(per_second(succeeded(&node, "noop", runs).await?, began))
}

/// `each` connects, and does the runs that have these ids.
async fn in_loops<F>(runs: u64, each: impl Fn(Vec<u64>) -> F) -> Result<f64>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let began = Instant::now();
    let loops = (0..CONNECTIONS.min(runs))
        .map(|first| tokio::spawn(each((first..runs).step_by(CONNECTIONS as usize).collect())));
    try_join_all(loops).await?.into_iter().collect::<Result<()>>()?;
    Ok(per_second(runs, began))
}

pub async fn postgres_client(port: u16) -> Result<tokio_postgres::Client> {
    let (client, connection) =
        tokio_postgres::connect(&tidegate_lab::url(port), tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

pub async fn postgres(runs: u64, is_bare: bool) -> Result<f64> {
    let (database, insert) = (Postgres::start(), "INSERT INTO t VALUES ($1)");
    let port = database.port;
    postgres_client(port).await?.batch_execute("CREATE TABLE t (id int8)").await?;
    if !is_bare {
        let work =
            format!("sql = {{ connection = 'c', statement = '{insert}', params = '{{{{ input.id }}}}' }}");
        return through_jobs(runs, &format!("url = '{}'", tidegate_lab::url(port)), &work).await;
    }
    in_loops(runs, |ids| async move {
        let mut client = postgres_client(port).await?;
        for id in ids {
            let transaction = client.transaction().await?;
            transaction.query_typed(insert, &[(&id.cast_signed(), Type::INT8)]).await?;
            transaction.commit().await?;
        }
        Ok(())
    })
    .await
}

pub async fn mysql(runs: u64, is_bare: bool) -> Result<f64> {
    let (database, insert) = (Mariadb::start(), "INSERT INTO t VALUES (?)");
    database.sql("CREATE TABLE app.t (id bigint); SET PASSWORD FOR app@localhost = ''");
    let url = format!("mysql://app@localhost:{}/app?prefer_socket=false", database.port);
    if !is_bare {
        let work =
            format!("sql = {{ connection = 'c', statement = '{insert}', params = '{{{{ input.id }}}}' }}");
        return through_jobs(runs, &format!("url = '{url}'"), &work).await;
    }
    let connect = || mysql_async::Conn::from_url(url.clone());
    in_loops(runs, |ids| {
        let connecting = connect();
        async move {
            let mut connection = connecting.await?;
            for id in ids {
                let mut transaction = connection.start_transaction(Default::default()).await?;
                transaction.exec_drop(insert, (id,)).await?;
                transaction.commit().await?;
            }
            Ok(())
        }
    })
    .await
}

pub fn body(id: u64) -> String {
    format!(r#"{{"id":{id}}}"#)
}

pub async fn amqp(runs: u64, is_bare: bool) -> Result<f64> {
    let broker = Rabbitmq::start();
    broker.declare("q");
    if !is_bare {
        return through_jobs(
            runs,
            &format!("url = '{}'", broker.url()),
            "publish = { connection = 'c', queue = 'q' }",
        )
        .await;
    }
    in_loops(runs, |ids| {
        let url = broker.url();
        async move {
            let connection = lapin::Connection::connect(&url, Default::default()).await?;
            let channel = connection.create_channel().await?;
            channel.confirm_select(Default::default()).await?;
            for id in ids {
                let (body, durable) = (body(id), lapin::BasicProperties::default().with_delivery_mode(2));
                let sent = channel
                    .basic_publish("".into(), "q".into(), Default::default(), body.as_bytes(), durable)
                    .await?;
                ensure!(sent.await?.is_ack());
            }
            Ok(())
        }
    })
    .await
}

pub fn mqtt_client(options: rumqttc::MqttOptions) -> (rumqttc::AsyncClient, rumqttc::EventLoop) {
    let ((client, mut events), mut network) =
        (rumqttc::AsyncClient::builder(options).unbounded().build(), rumqttc::NetworkOptions::new());
    network.set_tcp_nodelay(true);
    events.set_network_options(network);
    (client, events)
}

pub async fn mqtt(runs: u64, is_bare: bool) -> Result<f64> {
    let broker = Mosquitto::start();
    let port = broker.port;
    if !is_bare {
        return through_jobs(
            runs,
            &format!("url = 'mqtt://127.0.0.1:{port}'"),
            "publish = { connection = 'c', topic = 't' }",
        )
        .await;
    }
    in_loops(runs, |ids| async move {
        let (client, mut events) =
            mqtt_client(rumqttc::MqttOptions::new(format!("c{}", ids[0]), ("127.0.0.1", port)));
        for id in ids {
            client.publish("t", body(id), rumqttc::PublishOptions::at_least_once()).await?;
            while !matches!(events.poll().await?, rumqttc::Event::Incoming(rumqttc::Packet::PubAck(_))) {}
        }
        Ok(())
    })
    .await
}

pub async fn http(runs: u64, is_bare: bool) -> Result<f64> {
    let backend = rig::serve(axum::Router::new().fallback(async || "")).await?;
    if !is_bare {
        return through_jobs(runs, &format!("url = 'http://{backend}'"), "http = { connection = 'c' }").await;
    }
    in_loops(runs, |ids| async move {
        let mut connection = crate::client::Connection::open(backend).await?;
        for id in ids {
            connection.post("/", &id).await?;
        }
        Ok(())
    })
    .await
}

/// Uploads of one file of `size` bytes, each under a temporary name first.
pub async fn upload(protocol: FileProtocol, runs: u64, size: u64, is_bare: bool) -> Result<f64> {
    let server = Arc::new(FileServer::start(protocol));
    server.make_folder("in");
    let file = server.folder().join("original");
    std::fs::File::create(&file)?.set_len(size)?;
    if !is_bare {
        let work = format!(
            "transfer = {{ connection = 'c', upload = '{}', to = 'in/{{{{ input.id }}}}' }}",
            file.display()
        );
        return through_jobs(runs, &server.definition(), &work).await;
    }
    in_loops(runs, |ids| {
        let (server, file) = (server.clone(), file.clone());
        async move {
            match protocol {
                FileProtocol::Sftp => bare_sftp(&server, &file, ids).await,
                _ => bare_ftp(&server, &file, ids).await,
            }
        }
    })
    .await
}

async fn open(file: &Path) -> Result<BufReader<tokio::fs::File>> {
    Ok(BufReader::with_capacity(256 << 10, tokio::fs::File::open(file).await?))
}

async fn bare_ftp(server: &FileServer, file: &Path, ids: Vec<u64>) -> Result<()> {
    let mut ftp = suppaftp::tokio::AsyncFtpStream::connect(("127.0.0.1", server.port)).await?;
    ftp.login("anonymous", "").await?;
    ftp.transfer_type(suppaftp::types::FileType::Binary).await?;
    for id in ids {
        let mut data = ftp.put_with_stream(format!("in/.{id}")).await?;
        copy_buf(&mut open(file).await?, &mut data).await?;
        data.finish().await?;
        ftp.rename(format!("in/.{id}"), format!("in/{id}")).await?;
    }
    Ok(())
}

struct OurOwn;

impl russh::client::Handler for OurOwn {
    type Error = russh::Error;

    async fn check_server_key(
        &mut self,
        _: &russh::keys::PublicKeyOrCertificate,
    ) -> Result<bool, russh::Error> {
        Ok(true)
    }
}

async fn bare_sftp(server: &FileServer, file: &Path, ids: Vec<u64>) -> Result<()> {
    let mut config = russh::client::Config::default();
    config.nodelay = true;
    let mut ssh = russh::client::connect(Arc::new(config), ("127.0.0.1", server.port), OurOwn).await?;
    let key = Arc::new(russh::keys::load_secret_key(server.folder().join("user"), None)?);
    ensure!(
        ssh.authenticate_publickey(FileServer::user(), russh::keys::PrivateKeyWithHashAlg::new(key, None))
            .await?
            .success()
    );
    let channel = ssh.channel_open_session().await?;
    channel.request_subsystem(true, "sftp").await?;
    let (sftp, folder) = (
        russh_sftp::client::SftpSession::new(channel.into_stream()).await?,
        server.path("in").display().to_string(),
    );
    for id in ids {
        let mut data = sftp.create(format!("{folder}/.{id}")).await?;
        // It ends with a flush, which is an fsync.
        copy_buf(&mut open(file).await?, &mut data).await?;
        data.shutdown().await?;
        sftp.rename(format!("{folder}/.{id}"), format!("{folder}/{id}")).await?;
    }
    Ok(())
}
