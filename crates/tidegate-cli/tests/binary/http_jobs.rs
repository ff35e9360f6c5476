//! `http` jobs.

use std::time::Duration;

use serde_json::json;

use crate::support::{Backend, Reply, Server, has, outcomes, until};

fn serve(backend: &Backend, definitions: &str) -> Server {
    Server::start(&definitions.replace("URL", &backend.url))
}

#[test]
fn the_input_is_posted_with_a_stable_idempotency_key() {
    let backend = Backend::start(|call| match call.index {
        0 => Reply::Status(502),
        _ => Reply::Full(201, "a: b".into(), r#"{"id": 12345678901234567890123}"#.into()),
    });
    let server = serve(&backend, "[job.a]\nhttp = { url = 'URL/hook' }\nbackoff = '1ms'");
    let input = r#"{"n": 99999999999999999999999, "z": "\u0000"}"#;
    assert_eq!(
        server.cli(&["submit", "a", input, "--wait"]),
        r#"{"status":201,"body":{"id": 12345678901234567890123}}"#
    );
    server.finished(server.submit("a", json!({})));
    let calls = backend.calls();
    assert_eq!(
        (&*calls[0].line, &*calls[0].body, &*calls[0].headers["content-type"]),
        ("POST /hook", input, "application/json")
    );
    let keys: Vec<_> = calls.iter().map(|call| &call.headers["idempotency-key"]).collect();
    assert!(keys[0] == keys[1] && keys[1] != keys[2]);
}

#[test]
fn plain_http_works_on_a_machine_with_no_certificates() {
    let backend = Backend::start(|_| Reply::Status(200));
    let mut server = Server::new(&format!("[job.a]\nhttp = {{ url = '{}' }}\nattempts = 1", backend.url));
    server.env = vec![("SSL_CERT_FILE", "/dev/null".into())];
    server.up();
    server.await_log("https calls will fail");
    assert_eq!(server.finished(server.submit("a", json!({})))["state"], "succeeded");
}

#[test]
fn templates_fill_each_part_as_data() {
    let backend = Backend::start(|_| Reply::Status(200));
    let server = serve(
        &backend,
        r#"[job.a.http]
        method = "put"
        url = "URL/orders/{{ input.id }}?note={{ input.note }}"
        headers = { X-Note = "{{ input.note }}", Authorization = { file = "token", prefix = "Bearer " } }
        content_type = "application/xml"
        body = "<note>{{ input.note }}</note>""#,
    );
    server.write("token", "s3cret\n");
    server.finished(server.submit("a", json!({"id": "a/b", "note": "x&y <z>"})));
    let call = &backend.calls()[0];
    assert_eq!(call.line, "PUT /orders/a%2Fb?note=x%26y%20%3Cz%3E");
    assert_eq!((&*call.headers["x-note"], &*call.headers["authorization"]), ("x&y <z>", "Bearer s3cret"));
    assert_eq!(call.body, "<note>x&amp;y &lt;z&gt;</note>");
    has(
        server.cli_error(&["submit", "a", r#"{"id": 1, "note": "a\r\nX-Evil: 1"}"#]),
        "which a header can't hold",
    );
}

#[test]
fn a_secret_that_the_backend_echoes_is_not_kept() {
    let backend =
        Backend::start(|call| Reply::Full(400, "a: b".into(), format!("bad {}", call.headers["x-key"])));
    let server = serve(&backend, "[job.a]\nhttp = { url = 'URL', headers = { X-Key = { file = 'key' } } }");
    server.write("key", "open-sesame");
    let run = server.finished(server.submit("a", json!({})));
    assert_eq!(
        (&run["error"], &run["output"]["body"]),
        (&json!("HTTP 400 Bad Request: bad [secret]"), &json!("bad [secret]"))
    );
}

#[test]
fn an_answer_that_is_not_kept_whole_gives_a_warning() {
    let backend = Backend::start(|_| Reply::Full(200, "a: b".into(), "x".repeat(2 << 20)));
    let server = serve(&backend, "[job.a]\nhttp = { url = 'URL' }");
    has(&server.finished(server.submit("a", json!({})))["warning"], "too large to keep whole");
}

#[test]
fn the_status_decides_what_happens() {
    let backend = Backend::start(|call| {
        Reply::Full(call.line[6..].parse().unwrap(), "location: /200".into(), "why".into())
    });
    let server = serve(
        &backend,
        "[job.usual]\nhttp = { url = 'URL/{{ input }}' }\nattempts = 2\nbackoff = '1ms'\n\
         [job.chosen]\nhttp = { url = 'URL/{{ input }}', retry_on = [409] }\nattempts = 2\nbackoff = '1ms'",
    );
    let tries = |job, status: u16| outcomes(&server.finished(server.submit(job, json!(status)))).len();
    assert_eq!([404, 409, 408, 500, 503, 302].map(|status| tries("usual", status)), [1, 1, 2, 2, 2, 1]);
    assert_eq!([409, 500].map(|status| tries("chosen", status)), [2, 1]);
    assert_eq!(server.run(1)["error"], "HTTP 404 Not Found: why");
    assert_eq!(server.run(6)["error"], "HTTP 302 Found; redirects are not followed");
    assert!(backend.calls().iter().all(|call| call.line != "POST /200"));
}

#[test]
fn retry_after_closes_the_key_and_uses_no_attempt() {
    let backend = Backend::start(|call| match (&*call.line, call.index) {
        ("POST /slow", _) => Reply::Full(429, "retry-after: 999999".into(), String::new()),
        ("POST /twice", ..5) => Reply::Full(503, "retry-after: 0.02".into(), String::new()),
        _ => Reply::Status(200),
    });
    let server =
        serve(&backend, "[job.a]\nhttp = { url = 'URL/{{ input }}' }\nkey = '{{ input }}'\nattempts = 1");
    server.await_state(server.submit("a", json!("slow")), "scheduled");
    let why = server.why(server.submit("a", json!("slow")));
    assert!(
        why.starts_with("key \"slow\" of job a is closed for 59m") && why.ends_with("asked for a pause"),
        "{why}"
    );
    let other = server.finished(server.submit("a", json!("twice")));
    assert_eq!(outcomes(&other), ["deferred", "deferred", "deferred", "deferred", "succeeded"]);
    assert_eq!(backend.calls().iter().filter(|call| call.line == "POST /slow").count(), 1);
}

#[test]
fn defer_closes_a_shared_gate_until_it_is_resumed() {
    let date = "retry-after: Fri, 31 Dec 2100 23:59:59 GMT";
    let backend = Backend::start(|call| {
        Reply::Full(if call.index == 0 { 429 } else { 200 }, date.into(), String::new())
    });
    let server = serve(
        &backend,
        "[gate.g]\n[job.a]\nhttp = { url = 'URL' }\ngates = ['g']\ndefer = 'g'\n[job.b]\nhttp = { url = 'URL' }\ngates = ['g']",
    );
    server.await_state(server.submit("a", json!({})), "scheduled");
    let sibling = server.submit("b", json!({}));
    has(server.why(sibling), "gate g is closed for 59m");
    assert_eq!(server.get("/v1/gates/g")["enabled_by_guard"], false);
    server.cli(&["resume", "gate/g"]);
    assert_eq!([1, sibling].map(|id| server.finished(id)["state"].clone()), ["succeeded"; 2]);
}

#[test]
fn a_call_that_may_still_be_running_lingers() {
    let backend = Backend::start(|call| {
        if call.line == "POST /hang" {
            std::thread::sleep(Duration::from_secs(100));
        }
        Reply::HangUp
    });
    let job = |name: &str, linger: &str| {
        let timeout = if name == "reset" { "1m" } else { "1s" };
        format!(
            "[job.{name}]\nhttp = {{ url = 'URL/{name}' }}\nattempts = 1\nconcurrency = 1\ntimeout = '{timeout}'\nlinger = '{linger}'\n"
        )
    };
    let server = serve(&backend, &(job("hang", "1h") + &job("reset", "1h") + &job("brief", "50ms")));
    for (job, outcome) in [("hang", "timed_out"), ("reset", "failed")] {
        assert_eq!(outcomes(&server.finished(server.submit(job, json!({})))), [outcome]);
        has(server.why(server.submit(job, json!({}))), "1 by work that may still be running");
    }
    (0..3).for_each(|_| _ = server.submit("brief", json!({})));
    until("the slot to come back", || (server.count("brief", "failed") == 3).then_some(()));
}

#[test]
fn a_refused_connection_does_not_linger_or_show_a_secret_url() {
    // Bound but not listening, so the port is ours and refuses.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let server = Server::start(
        "[job.a]\nhttp = { url = { file = 'url' } }\nattempts = 3\nbackoff = '1ms'\nconcurrency = 1\nlinger = '1h'",
    );
    server.write("url", format!("http://{}/hooks/s3cret", socket.local_addr().unwrap()));
    let run = server.finished(server.submit("a", json!({})));
    assert_eq!(outcomes(&run), ["failed"; 3]);
    has(&run["error"], "Connection refused");
    assert!(!(run.to_string() + &server.read("server.log")).contains("s3cret"));
}

#[test]
fn allow_hosts_guards_the_address_really_used() {
    let backend = Backend::start(|_| Reply::Status(200));
    let server = Server::start(
        "[job.public]\nhttp = { url = '{{ input }}', allow_hosts = ['*'] }\n\
         [job.named]\nhttp = { url = '{{ input }}' }\nallow_hosts = ['127.0.0.1']",
    );
    let (literal, name) = (json!(backend.url), json!(backend.url.replace("127.0.0.1", "localhost")));
    has(server.cli_error(&["submit", "public", &literal.to_string()]), "127.0.0.1 is not admitted");
    has(server.cli_error(&["submit", "named", &name.to_string()]), "localhost is not admitted");
    let resolved = server.finished(server.submit("public", name));
    has(&resolved["error"], "localhost has no public address");
    assert_eq!((outcomes(&resolved).len(), backend.count()), (1, 0));
    assert_eq!(server.finished(server.submit("named", literal))["state"], "succeeded");
}

#[test]
fn a_signature_verifies_with_another_implementation() {
    let backend = Backend::start(|_| Reply::Status(200));
    let server = serve(&backend, "[job.a]\nhttp = { url = 'URL', sign = { file = 'key' } }");
    server.write("key", "whsec_dGhlIHRpZGUgaXMgaGlnaCB0b2RheQ==\n");
    server.finished(server.submit("a", json!({"é": 1})));
    let call = &backend.calls()[0];
    let signed =
        format!("{}.{}.{}", call.headers["webhook-id"], call.headers["webhook-timestamp"], call.body);
    server.write("signed", signed);
    let script = "import base64, hmac; print('v1,' + base64.b64encode(hmac.digest(b'the tide is high today', open('signed', 'rb').read(), 'sha256')).decode())";
    let expected = server.program("python3").args(["-c", script]).output().unwrap().stdout;
    assert_eq!(call.headers["webhook-signature"], String::from_utf8(expected).unwrap().trim());
}

#[test]
fn each_key_can_have_a_secret_of_its_own() {
    let backend = Backend::start(|_| Reply::Status(200));
    let definitions = "[job.a]\nhttp = { url = 'URL', headers = { Token = { file = 'keys/{{ run.key }}' } } }\nattempts = 1";
    let server = serve(&backend, definitions);
    std::fs::create_dir(server.path("keys")).unwrap();
    for key in ["ann", "bob"] {
        server.write(&format!("keys/{key}"), format!("of {key}\n"));
        server.cli(&["submit", "a", "--key", key, "--wait"]);
    }
    for key in ["../.tidegate/admin.token", "..", "nobody"] {
        has(
            server.cli_error(&["submit", "a", "--key", key, "--wait"]),
            "can't read a secret from the file for a run's key",
        );
    }
    assert_eq!(
        backend.calls().iter().map(|call| &call.headers["token"]).collect::<Vec<_>>(),
        ["of ann", "of bob"]
    );
    server.write("other.toml", definitions.replace("URL", &backend.url).replace("run.key", "input.name"));
    has(server.cli_error(&["check", "other.toml"]), "a secret's path is not a template");
}
