//! Pools, the jobs that use them, and sources, against real servers.

mod brokers;
mod directories;
mod pools;
mod queries;
mod sql;
mod transfers;

use serde_json::Value;

use crate::support::{Server, until};

/// Of all of a job's runs, oldest first.
fn runs(server: &Server, job: &str) -> Vec<Value> {
    let (mut all, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = server.get(&format!("/v1/runs?job={job}&limit=1000{cursor}"));
        all.extend(page["runs"].as_array().unwrap().iter().cloned());
        match page["next"].as_u64() {
            Some(next) => cursor = format!("&cursor={next}"),
            None => break,
        }
    }
    all.reverse();
    all
}

fn inputs(server: &Server, job: &str) -> Vec<Value> {
    runs(server, job).iter().map(|run| server.run(run["id"].as_u64().unwrap())["input"].clone()).collect()
}

/// For a job whose key is a number from its input.
fn numbers(server: &Server, job: &str) -> Vec<u32> {
    runs(server, job).iter().map(|run| run["key"].as_str().unwrap().parse().unwrap()).collect()
}

#[track_caller]
fn await_count(server: &Server, job: &str, state: &str, count: u64) {
    until(&format!("{count} {state} runs of {job}"), || (server.count(job, state) >= count).then_some(()));
}

#[track_caller]
fn await_source(server: &Server, name: &str, state: &str) -> Value {
    until(&format!("source {name} to be {state}"), || {
        Some(server.get(&format!("/v1/sources/{name}"))).filter(|source| source["state"] == state)
    })
}

#[track_caller]
fn await_failure(server: &Server, connection: &str) -> String {
    until("a failure", || {
        Some(server.get(&format!("/v1/connections/{connection}"))["pools"][0]["failure"].as_str()?.into())
    })
}

/// Keeps every digit, which a parsed answer wouldn't.
fn output_text(server: &Server, job: &str, input: &str) -> String {
    let id = server.cli(&["submit", job, input]).parse().unwrap();
    assert_eq!(server.finished(id)["error"], Value::Null);
    let text = server.raw(&server.token, "GET", &format!("/v1/runs/{id}"), "").text().unwrap();
    let run: std::collections::HashMap<String, &serde_json::value::RawValue> =
        serde_json::from_str(&text).unwrap();
    run["output"].get().into()
}
