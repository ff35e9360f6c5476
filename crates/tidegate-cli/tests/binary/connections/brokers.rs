//! `publish` jobs, and sources of messages.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::json;
use tidegate_lab::{Fault, Mosquitto, Proxy, Rabbitmq, connections_to};

use super::{await_count, await_failure, await_source, inputs, numbers, runs};
use crate::support::{Process, ROOT, Server, has, outcomes, until};

const JOB: &str = "[job.a]\nworker = true\nkey = '{{ input.n }}'\n";

fn numbered(numbers: std::ops::Range<u32>) -> impl Iterator<Item = (Option<String>, Vec<u8>)> {
    numbers.map(|n| (Some(format!("m{n}")), format!(r#"{{"n": {n}}}"#).into()))
}

fn lines(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|n| format!("{{\"n\": {n}}}\n")).collect()
}

#[test]
fn a_queue_gives_one_run_for_each_message_through_kills_and_a_restart() {
    let mut broker = Rabbitmq::start();
    broker.declare("in");
    broker.publish("in", numbered(0..20_000));
    let mut server = Server::start(&format!(
        "{JOB}[connection.mq]\nurl = '{}/'\n[source.in]\nconnection = 'mq'\nqueue = 'in'\njob = 'a'",
        broker.url()
    ));
    await_count(&server, "a", "waiting", 1000);
    server.crash_and_restart();
    await_count(&server, "a", "waiting", 4000);
    broker.crash();
    await_source(&server, "in", "failing");
    broker.up();
    await_count(&server, "a", "waiting", 12_000);
    server.crash_and_restart();
    await_count(&server, "a", "waiting", 20_000);
    broker.publish("in", numbered(19_998..20_001));
    await_count(&server, "a", "waiting", 20_001);
    assert_eq!(numbers(&server, "a"), (0..20_001).collect::<Vec<_>>());

    broker.delete("in");
    await_source(&server, "in", "failing");
    broker.declare("in");
    broker.publish("in", numbered(20_001..20_002));
    await_count(&server, "a", "waiting", 20_002);
    server.signal(Signal::SIGTERM);
    assert!(server.exit_status().success());
    assert_eq!(broker.declare("in"), (0, 0));
}

#[test]
fn rabbitmq_confirms_what_is_published_and_its_sources_obey_limits_and_pauses() {
    let broker = Rabbitmq::start();
    ["in", "out", "raw"].iter().for_each(|queue| _ = broker.declare(queue));
    let tls = |ca: &str| {
        format!(
            "url = 'amqps://localhost:{}'\ntls = {{ ca = '{}/{ca}.crt' }}",
            broker.tls_port,
            broker.folder().display()
        )
    };
    let server = Server::start(&format!(
        "{JOB}max_waiting = 5\n[connection.mq]\n{}\n[connection.wary]\n{}\n[source.in]\nconnection = 'mq'\nqueue = 'in'\njob = 'a'\n\
        [job.raw]\nworker = true\n[source.raw]\nconnection = 'mq'\nqueue = 'raw'\njob = 'raw'\nformat = 'base64'\nenvelope = true\n\
        [job.send]\nattempts = 1\npublish = {{ connection = 'mq', queue = '{{{{ input.to }}}}', headers = {{ who = '{{{{ run.job }}}}' }} }}\n\
        [job.astray]\nattempts = 1\npublish = {{ connection = 'mq', exchange = 'nowhere' }}\n[job.wary]\npublish = {{ connection = 'wary', queue = 'out' }}",
        tls("ca"),
        tls("other"),
    ));
    has(&server.finished(server.submit("astray", json!({})))["error"], "no exchange 'nowhere'");
    assert_eq!(
        server.finished(server.submit("send", json!({"to": "missing"})))["error"],
        "there is no queue \"missing\""
    );
    let sent = server.submit("send", json!({"to": "out"}));
    assert_eq!(outcomes(&server.finished(sent)), ["succeeded"]);
    let (properties, body) = broker.take("out").unwrap();
    assert_eq!((&*body, *properties.delivery_mode()), (r#"{"to":"out"}"#, Some(2)));
    assert!(properties.message_id().as_ref().unwrap().as_str().ends_with(&format!("-{sent}")));
    let mixed =
        (0..200).map(|n| json!({"job": "send", "input": {"to": if n % 2 == 0 { "out" } else { "missing" }}}));
    let ids = server.post("/v1/runs/batch", json!({"runs": mixed.collect::<Vec<_>>()}))["ids"].clone();
    for (n, id) in ids.as_array().unwrap().iter().enumerate() {
        assert_eq!(server.finished(id.as_u64().unwrap())["state"], ["succeeded", "failed"][n % 2]);
    }
    server.submit("wary", json!({}));
    has(await_failure(&server, "wary"), "UnknownIssuer");
    server.submit("send", json!({"to": "raw"}));
    await_count(&server, "raw", "waiting", 1);
    let wrapped = &inputs(&server, "raw")[0];
    assert_eq!(
        (&wrapped["body"], &wrapped["headers"], &wrapped["routing_key"]),
        (&json!("eyJ0byI6InJhdyJ9"), &json!({"who": "send"}), &json!("raw"))
    );

    let of_one_id = ["first", "first", "second"].map(|body| (Some("id".to_owned()), body.into()));
    broker.publish("raw", of_one_id);
    await_count(&server, "raw", "failed", 1);
    has(&runs(&server, "raw")[2]["error"], "and another body");
    assert_eq!(server.count("raw", "waiting"), 2);

    let bad = [&b"{oops"[..], b"\xff\x00", b"{}", &vec![b' '; 3 << 20]].map(|body| (None, body.to_vec()));
    let same = [(None, b"\xef\xbb\xbf{\"n\": 0}\r\n".to_vec()), (None, b"{\"n\": 0}".to_vec())];
    broker.publish("in", bad.into_iter().chain(same).chain(numbered(1..9)));
    has(&await_source(&server, "in", "full")["problem"], "its limit is 5");
    let found = inputs(&server, "a");
    assert_eq!(
        (&found[0]["text"], &found[1]["base64"], &found[2]),
        (&json!("{oops"), &json!("/wA="), &json!({}))
    );
    assert_eq!(std::fs::metadata(found[3]["kept_in"].as_str().unwrap()).unwrap().len(), 3 << 20);
    assert_eq!((server.count("a", "failed"), server.count("a", "waiting")), (4, 5));
    server.cli(&["pause", "source/in"]);
    until("the rest to go back", || (broker.declare("in") == (5, 0)).then_some(()));
    server.cli(&["cancel", "--job", "a"]);
    await_source(&server, "in", "paused");
    server.cli(&["resume", "source/in"]);
    await_count(&server, "a", "waiting", 5);
    assert_eq!(runs(&server, "a").len(), 14);
    a_faulty_message_with_a_known_id_is_kept(&broker);
    messages_that_are_taken_back_behind_a_full_job_run_once(&broker);
}

fn from_queue(queue: &str, port: u16, keys: &str) -> String {
    format!(
        "{JOB}{keys}\n[connection.mq]\nurl = 'amqp://127.0.0.1:{port}'\n\
        [source.in]\nconnection = 'mq'\nqueue = '{queue}'\njob = 'a'"
    )
}

fn a_faulty_message_with_a_known_id_is_kept(broker: &Rabbitmq) {
    broker.declare("faulty");
    let bodies = [("a", r#"{"n": 1}"#), ("a", "{oops"), ("a", "{}"), ("b", "{}"), ("b", "{}")];
    broker.publish("faulty", bodies.map(|(id, body)| (Some(id.to_owned()), body.into())));
    broker.publish("faulty", numbered(2..3));
    let server = Server::start(&from_queue("faulty", broker.port, ""));
    await_count(&server, "a", "waiting", 2);
    assert_eq!(server.count("a", "failed"), 3);
}

fn messages_that_are_taken_back_behind_a_full_job_run_once(broker: &Rabbitmq) {
    let (proxy, with_no_id) = (Proxy::to(broker.port), |range| numbered(range).map(|(_, body)| (None, body)));
    broker.declare("slow");
    broker.publish("slow", with_no_id(0..100));
    let server = Server::start(&from_queue("slow", proxy.port, "max_waiting = 5"));
    await_source(&server, "in", "full");
    proxy.set(Fault::Cut);
    until("the rest to go back", || (broker.declare("slow") == (95, 0)).then_some(()));
    proxy.set(Fault::None);
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!(broker.declare("slow"), (95, 0), "with no room, nothing is asked for");
    server.cli(&["cancel", "--job", "a"]);
    await_count(&server, "a", "waiting", 5);
    until("eight to be held", || (broker.declare("slow") == (82, 1)).then_some(()));

    broker.publish("slow", with_no_id(100..3000));
    server.write("tidegate.toml", from_queue("slow", proxy.port, ""));
    server.cli(&["apply"]);
    until("the last", || numbers(&server, "a").contains(&2999).then_some(()));
    await_count(&server, "a", "waiting", 2995);
    let mut found = numbers(&server, "a");
    found.sort();
    assert_eq!(found, (0..3000).collect::<Vec<_>>());
}

#[test]
fn a_topic_gives_one_run_for_each_message_through_kills_and_a_restart() {
    let mut broker = Mosquitto::start();
    assert!(
        broker
            .client("mosquitto_pub")
            .args(["-r", "-t", "plant/kept", "-m", "on"])
            .status()
            .unwrap()
            .success()
    );
    let mut server = Server::start(&format!(
        "{JOB}[connection.mq]\nurl = 'mqtts://localhost:{}'\ntls = {{ ca = '{}/ca.crt' }}\n\
        [source.in]\nconnection = 'mq'\ntopic = 'plant/+/n'\njob = 'a'\nid = 'n'\n\
        [job.b]\nworker = true\n[source.kept]\nconnection = 'mq'\ntopic = 'plant/kept/#'\njob = 'b'\nformat = 'text'\nenvelope = true",
        broker.tls_port,
        broker.folder().display()
    ));
    await_source(&server, "in", "reading");
    await_count(&server, "b", "waiting", 1);
    assert_eq!(connections_to(broker.tls_port), 2);
    server.cli(&["pause", "source/in"]);
    until("it to leave", || (connections_to(broker.tls_port) == 1).then_some(()));
    broker.publish("plant/1/n", &lines(0..6000));
    server.cli(&["resume", "source/in"]);
    await_count(&server, "a", "waiting", 500);
    server.crash_and_restart();
    await_count(&server, "a", "waiting", 1500);
    broker.stop();
    await_source(&server, "in", "failing");
    broker.up();
    await_count(&server, "a", "waiting", 3000);
    server.crash_and_restart();
    await_count(&server, "a", "waiting", 6000);
    assert_eq!(numbers(&server, "a"), (0..6000).collect::<Vec<_>>());
    broker.publish("plant/kept", "off\n");
    await_count(&server, "b", "waiting", 2);
    let expected = [("on", true), ("off", false)]
        .map(|(body, retained)| json!({"topic": "plant/kept", "retained": retained, "body": body}));
    assert_eq!(inputs(&server, "b"), expected);
}

#[test]
fn a_value_stays_one_level_of_a_topic_and_a_publish_waits_for_its_broker() {
    let mut broker = Mosquitto::start();
    broker.stop();
    let server = Server::start(&format!(
        "[connection.mq]\nurl = 'mqtt://127.0.0.1:{}'\n[job.a]\nattempts = 1\n\
        publish = {{ connection = 'mq', topic = 'to/{{{{ input.to }}}}', retain = true, body = {{ n = '{{{{ input.n }}}}' }} }}",
        broker.port
    ));
    for to in ["a/b", "#", "+"] {
        has(server.cli_error(&["submit", "a", &json!({"to": to, "n": 1}).to_string()]), "a level of a topic");
    }
    let run = server.submit("a", json!({"to": "x", "n": 7}));
    has(await_failure(&server, "mq"), "refused");
    broker.up();
    assert_eq!(outcomes(&server.finished(run)), ["succeeded"]);
    let heard =
        broker.client("mosquitto_sub").args(["-v", "-C", "1", "-W", "100", "-t", "to/#"]).output().unwrap();
    assert_eq!(heard.stdout, b"to/x {\"n\":7}\n");
}

#[test]
fn sqlite_a_source_asks_for_no_more_deliveries_while_the_store_fails() {
    let broker = Mosquitto::start();
    let server = Server::start(&format!(
        "{JOB}[connection.mq]\nurl = 'mqtt://127.0.0.1:{}'\n[source.in]\nconnection = 'mq'\ntopic = 'in'\njob = 'a'",
        broker.port
    ));
    await_source(&server, "in", "reading");
    let (saboteur, fail) = (server.sqlite(), "SELECT raise(ABORT, 'no space left')");
    saboteur
        .execute_batch(&format!("CREATE TRIGGER broken BEFORE UPDATE ON head BEGIN {fail}; END"))
        .unwrap();
    broker.publish("in", &lines(0..1));
    server.await_log("the store is failing");
    std::thread::sleep(std::time::Duration::from_secs(2));
    saboteur.execute_batch("DROP TRIGGER broken").unwrap();
    await_count(&server, "a", "waiting", 1);
    assert_eq!(server.get("/v1/connections/mq")["pools"][0]["checkouts"], 1);
}

#[test]
fn the_example_sums_two_sources_and_publishes_the_workload_topics() {
    let broker = Mosquitto::start();
    let example = std::fs::read_to_string(format!("{ROOT}/examples/integration-bus/tidegate.toml")).unwrap();
    // A window that no pause of the machine outlasts: 50 and 70 in it, against 100.
    let example = example
        .replace(":1883", &format!(":{}", broker.port))
        .replace("\"100/s\"", "\"100/8s\"")
        .replace("\"2s\"", "\"8s\"")
        .replace("timeout = \"1s\"", "timeout = \"5s\"");
    let server = Server::start(&example);
    let mut listener = broker.client("mosquitto_sub");
    let mut listener = Process(
        listener
            .args(["-F", "%t", "-W", "120", "-t", "IBM/#", "-t", "ready"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    assert!(
        broker.client("mosquitto_pub").args(["-r", "-t", "ready", "-m", "1"]).status().unwrap().success()
    );
    let mut topics = BufReader::new(listener.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(topics.next().unwrap(), "ready");
    ["shop", "depot"].iter().for_each(|source| _ = await_source(&server, source, "reading"));
    let total =
        || ["waiting", "running", "succeeded"].map(|state| server.count("orders", state)).iter().sum::<u64>();
    broker.publish("orders/depot", &lines(0..70));
    until("seventy", || (total() >= 70).then_some(()));
    assert!(server.events("rate.*").is_empty());
    broker.publish("orders/shop", &lines(0..50));
    broker.publish("orders/shop", "{\"seconds\": 8}\n");
    let node = server.get("/v1/status")["nodes"][0]["name"].as_str().unwrap().to_owned();
    let expected = ["AboveThreshold", "BelowThreshold", "ProcessingTimeout", "ProcessingFinished"]
        .map(|what| format!("IBM/IntegrationBus/{node}/WorkloadManagement/{what}/default/orders"));
    assert_eq!(topics.take(4).collect::<BTreeSet<_>>(), expected.into());
    has(&server.events("rate.above")[0]["message"], "job orders is above 100/8s");
}
