//! Tokens and roles.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{BINARY, Server, has};

const JOBS: &str = "[job.a]\nworker = true\n[job.b]\nworker = true";

fn roles_for(method: &str, path: &str) -> &'static str {
    match (method, path) {
        (_, "/healthz" | "/readyz" | "/v1/callbacks/{token}") => {
            "nobody viewer submitter worker operator admin"
        }
        (_, "/openapi.json") => "viewer submitter worker operator admin",
        (_, "/v1/work") => "worker admin",
        (_, "/v1/console-links") => "viewer operator admin",
        _ if path.starts_with("/v1/tokens")
            || ["/v1/definitions", "/v1/domains", "/v1/backup"].contains(&path) =>
        {
            "admin"
        }
        ("POST", "/v1/runs" | "/v1/runs/batch") => "submitter operator admin",
        ("POST" | "PUT" | "PATCH" | "DELETE", _) => "operator admin",
        _ if path.starts_with("/v1/runs") || path == "/v1/jobs/{name}" => "viewer submitter operator admin",
        _ => "viewer operator admin",
    }
}

#[test]
fn every_described_call_admits_exactly_its_roles() {
    let server = Server::start(JOBS);
    let roles = ["viewer", "submitter", "worker", "operator", "admin"];
    let mut tokens =
        roles.map(|role| (role, server.cli(&["token", "create", role, "--role", role]))).to_vec();
    tokens.push(("nobody", "wrong".into()));
    let (description, mut checked) = (server.get("/openapi.json"), 0);
    for (path, operations) in description["paths"].as_object().unwrap() {
        let filled = path
            .replace("{id}", "1")
            .replace("{name}", "a")
            .replace("{schedule}", "s")
            .replace("{token}", "1-1-1")
            .replace("{action}", "hold")
            .replace("{kind}", "jobs");
        for method in operations.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            let is_admitted = |token: &str| {
                ![401, 403].contains(&server.raw(token, &method, &filled, "").status().as_u16())
            };
            let mut admitted: Vec<&str> =
                tokens.iter().filter(|(_, token)| is_admitted(token)).map(|(role, _)| *role).collect();
            admitted.sort_by_key(|role| *role != "nobody");
            assert_eq!(admitted.join(" "), roles_for(&method, path), "{method} {path}");
            checked += 1;
        }
    }
    assert!(checked >= 38);
    let text = description.to_string();
    for name in text.split("#/components/schemas/").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(description["components"]["schemas"][name].is_object(), "{name} is not described");
    }
}

#[test]
fn a_token_can_be_limited_to_some_jobs() {
    let server = Server::start(JOBS);
    let other = server.submit("b", json!({}));
    let [submitter, worker] = ["submitter", "worker"]
        .map(|role| server.cli(&["token", "create", "shop", "--role", role, "--job", "a"]));
    let status = |token: &str, method: &str, path: &str, body: &str| {
        server.raw(token, method, path, body).status().as_u16()
    };
    assert_eq!(status(&submitter, "POST", "/v1/runs", r#"{"job": "a"}"#), 201);
    assert_eq!(server.run(2)["user"], "shop");
    assert_eq!(
        status(&submitter, "POST", "/v1/runs/batch", r#"{"runs": [{"job": "a"}, {"job": "b"}]}"#),
        403
    );
    for path in [
        "/v1/runs",
        "/v1/runs?job=b",
        "/v1/jobs/b",
        &format!("/v1/runs/{other}"),
        "/v1/runs/1/why",
        "/v1/runs/1/logs",
    ] {
        assert_eq!(status(&submitter, "GET", path, ""), 403, "{path}");
    }
    assert_eq!(status(&submitter, "GET", "/v1/runs/2", ""), 200);
    assert_eq!(status(&worker, "POST", "/v1/work", r#"{"worker": "w", "jobs": ["a", "b"]}"#), 403);
    assert_eq!(status(&worker, "POST", "/v1/work", r#"{"worker": "w", "jobs": ["a"]}"#), 200);
}

#[test]
fn sqlite_tokens_are_stored_hashed_and_can_be_revoked() {
    let mut server = Server::start(JOBS);
    let created = server.post("/v1/tokens", json!({"user": "on-call", "role": "operator"}));
    let (token, admin) = (created["token"].as_str().unwrap(), server.token.clone());
    server.crash_and_restart();
    assert_eq!(server.token, admin);
    assert_eq!(server.raw(token, "POST", "/v1/jobs/a/pause", "").status(), 200);
    server.await_log("event=operator.pause subject=job/a user=\"on-call\"");
    for file in [".tidegate/tidegate.db", ".tidegate/tidegate.db-wal", "server.log"] {
        let bytes = std::fs::read(server.path(file)).unwrap();
        assert!(
            ![token, &admin].iter().any(|secret| String::from_utf8_lossy(&bytes).contains(secret)),
            "{file}"
        );
    }
    let mode = |name: &str| std::fs::metadata(server.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(
        [".tidegate", ".tidegate/admin.token", ".tidegate/tidegate.db-wal"].map(mode),
        [0o700, 0o600, 0o600]
    );
    server.cli(&["token", "revoke", created["id"].as_str().unwrap()]);
    assert_eq!(server.raw(token, "GET", "/v1/status", "").status(), 401);
}

#[test]
fn a_revoked_worker_is_given_nothing_more() {
    let server = Server::start(JOBS);
    let created = server.post("/v1/tokens", json!({"user": "w", "role": "worker"}));
    let earlier = server.submit("b", json!({}));
    let token = &server.work(json!({"jobs": ["b"]}))["attempts"][0]["token"];
    let call = json!({"worker": "w", "jobs": ["a"], "wait": 60, "results": [{"token": token, "state": "succeeded"}]});
    std::thread::scope(|scope| {
        let waiting = scope
            .spawn(|| server.raw(created["token"].as_str().unwrap(), "POST", "/v1/work", call.to_string()));
        server.finished(earlier);
        server.cli(&["token", "revoke", created["id"].as_str().unwrap()]);
        server.submit("a", json!({}));
        has(waiting.join().unwrap().text().unwrap(), r#""attempts":[]"#);
    });
}

#[test]
fn a_revoked_token_follows_a_log_no_further() {
    let server = Server::start("[job.a]\nshell = 'until [ -e go ]; do sleep 0.02; done; echo private'");
    let created = server.post("/v1/tokens", json!({"user": "v", "role": "viewer"}));
    let run = server.submit("a", json!({}));
    let log = server.raw(created["token"].as_str().unwrap(), "GET", "/v1/runs/1/logs?follow=true", "");
    server.cli(&["token", "revoke", created["id"].as_str().unwrap()]);
    server.write("go", "");
    assert_eq!((&server.finished(run)["output"], &*log.text().unwrap()), (&json!("private"), ""));
}

#[test]
fn the_api_has_what_the_console_shows() {
    let server = Server::start("[job.a]\nworker = true\nschedule = { cron = '0 0 1 * *' }");
    server.work(json!({"jobs": ["a"]}));
    assert_eq!(server.get("/v1/workers")["workers"][0]["name"], "w");
    assert_eq!(server.get("/v1/timeline?span=40d")["rows"][0]["subject"], "job/a");
    assert_eq!(server.get("/v1/event-history?type=operator.*")["events"][0]["type"], "operator.apply");
    assert!(server.get("/v1/usage?of=job/a")["readings"].is_array());
    assert_eq!(server.call("GET", "/v1/usage?of=job/b", &json!(null)).0, 404);
}

#[test]
fn the_environment_can_set_the_token_and_the_server() {
    let mut server = Server::new(JOBS);
    server.env.push(("TIDEGATE_ADMIN_TOKEN", "chosen by the operator".replace(' ', "-")));
    server.up();
    assert!(!server.path(".tidegate/admin.token").exists());
    has(server.cli_error(&["status"]), "there is no token in .tidegate/admin.token");
    let mut elsewhere = server.program(BINARY);
    elsewhere.current_dir("/").env("TIDEGATE_URL", &server.url).env("TIDEGATE_TOKEN", &server.env[0].1);
    assert!(elsewhere.arg("status").output().unwrap().status.success());
}

/// The schema of any JSON has null already, so a `oneOf` with null would admit it twice, and so not at all.
#[test]
fn the_description_admits_a_null_output() {
    let description = Server::start("").get("/openapi.json").to_string();
    for choices in description.split("\"oneOf\":[").skip(1).map(|rest| rest.split(']').next().unwrap()) {
        assert!(!choices.contains("schemas/Json\""), "{choices}");
    }
}
