//! A backlog read by a source, beside a bare loop that reads and acknowledges it and keeps nothing.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use tidegate_lab::{Mosquitto, Postgres, Rabbitmq};

use crate::adapters::{body, mqtt_client, postgres_client};
use crate::rig::{NOOP, Rig, per_second};

/// Until all are runs, and `is_cleared`.
async fn through_a_source(runs: u64, keys: &str, is_cleared: impl Fn() -> bool) -> Result<f64> {
    let rig = Rig::new()?;
    let node = rig.builder(&format!("{NOOP}[source.s]\njob = 'noop'\n{keys}")).read_sources().start().await?;
    let began = Instant::now();
    while node.job("noop").await?.counts.waiting < runs || !is_cleared() {
        ensure!(
            began.elapsed() < Duration::from_secs(300),
            "the source is {:?}",
            node.source("s").await?.health
        );
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(per_second(runs, began))
}

pub async fn queue(runs: u64, is_bare: bool) -> Result<f64> {
    let broker = Rabbitmq::start();
    broker.declare("q");
    broker.publish("q", (0..runs).map(|id| (Some(id.to_string()), body(id).into())));
    if !is_bare {
        return through_a_source(
            runs,
            &format!("queue = 'q'\nconnection = 'c'\n[connection.c]\nurl = '{}'", broker.url()),
            || true,
        )
        .await;
    }
    let (began, connection) =
        (Instant::now(), lapin::Connection::connect(&broker.url(), Default::default()).await?);
    let channel = connection.create_channel().await?;
    channel.basic_qos(2048, Default::default()).await?;
    let mut messages =
        channel.basic_consume("q".into(), "".into(), Default::default(), Default::default()).await?;
    for count in 1..=runs {
        let message = messages.next().await.context("the queue ended")??;
        if count % 512 == 0 {
            message.ack(lapin::options::BasicAckOptions { multiple: true }).await?;
        }
    }
    Ok(per_second(runs, began))
}

pub async fn topic(runs: u64, is_bare: bool) -> Result<f64> {
    let broker = Mosquitto::start();
    ensure!(broker.client("mosquitto_sub").args(["-c", "-E", "-i", "s", "-t", "t"]).status()?.success());
    broker.publish("t", &(0..runs).map(|id| body(id) + "\n").collect::<String>());
    if !is_bare {
        let keys = format!(
            "topic = 't'\nclient_id = 's'\nconnection = 'c'\n[connection.c]\nurl = 'mqtt://127.0.0.1:{}'",
            broker.port
        );
        return through_a_source(runs, &keys, || true).await;
    }
    let mut options = rumqttc::MqttOptions::new("s", ("127.0.0.1", broker.port));
    options.set_clean_session(false);
    let (began, (_client, mut events)) = (Instant::now(), mqtt_client(options));
    for _ in 0..runs {
        while !matches!(events.poll().await?, rumqttc::Event::Incoming(rumqttc::Packet::Publish(_))) {}
    }
    Ok(per_second(runs, began))
}

pub async fn directory(runs: u64, is_bare: bool) -> Result<f64> {
    let scratch = tempfile::tempdir_in("/var/tmp")?;
    let (folder, done) = (scratch.path(), scratch.path().join("done"));
    (0..runs).try_for_each(|id| std::fs::write(folder.join(format!("{id:08}")), body(id)))?;
    std::fs::create_dir(&done)?;
    if !is_bare {
        let last = done.join(format!("{:08}", runs - 1));
        return through_a_source(
            runs,
            &format!("directory = '{}'\nsettle = '10ms'", folder.display()),
            || last.exists(),
        )
        .await;
    }
    let (began, mut entries) = (Instant::now(), tokio::fs::read_dir(folder).await?);
    while let Some(entry) = entries.next_entry().await? {
        if entry.metadata().await?.is_file() {
            tokio::fs::read(entry.path()).await?;
            tokio::fs::rename(entry.path(), done.join(entry.file_name())).await?;
        }
    }
    Ok(per_second(runs, began))
}

pub async fn query(runs: u64, is_bare: bool) -> Result<f64> {
    let (database, select, delete) =
        (Postgres::start(), "SELECT id, at FROM t ORDER BY id LIMIT 1000", "DELETE FROM t WHERE id = $1");
    let mut client = postgres_client(database.port).await?;
    let table = format!(
        "CREATE TABLE t AS SELECT generate_series(1, {runs}) AS id, now() AS at; ALTER TABLE t ADD PRIMARY KEY (id); ANALYZE t"
    );
    client.batch_execute(&table).await?;
    if !is_bare {
        let keys = format!(
            "query = '{select}'\nafter = '{delete}'\nconnection = 'c'\n[connection.c]\nurl = '{}'",
            tidegate_lab::url(database.port)
        );
        return through_a_source(runs, &keys, || true).await;
    }
    let (began, delete) = (Instant::now(), client.prepare(delete).await?);
    while let rows @ [_, ..] = &client.query(select, &[]).await?[..] {
        let transaction = client.transaction().await?;
        futures_util::future::try_join_all(
            rows.iter().map(|row| transaction.execute_raw(&delete, [row.get::<_, i32>(0)])),
        )
        .await?;
        transaction.commit().await?;
    }
    Ok(per_second(runs, began))
}
