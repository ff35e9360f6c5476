//! Input at and past each stated limit, to a process whose memory and processor time are capped.

use std::time::Duration;

use serde_json::json;

use crate::support::{BINARY, Counted, Server, Wire, has};

const CAPS: [&str; 3] = ["prlimit", "--data=1500000000", "--cpu=60"];

#[test]
fn definitions_past_a_limit_are_refused() {
    let server = Server::new("");
    let key = |expression: String| format!("[job.a]\nworker = true\nkey = '{{{{ {expression} }}}}'");
    let schedule = |keys: String| format!("[job.a]\nworker = true\nschedule = {{ {keys} }}");
    let nested = format!("{{ {} = ", ["not"; 70].join(".")).repeat(70) + "{}" + &" }".repeat(70);
    let steps: String = (0..201).map(|step| format!("{{ name = 's{step}', job = 'b' }},")).collect();
    for (definitions, cause) in [
        (key(format!("input.a{}", "+1".repeat(5000))), "the most is 500"),
        (key(format!("{}input.a", "-".repeat(5000))), "the most is 500"),
        (format!("[job.a]\ncommand = ['echo', '{}']", "x".repeat(70_000)), "65536"),
        (format!("[assignment.a]\nmatch = {nested}"), "nested over 40 deep"),
        (format!("a = {}", "[".repeat(100_000)), "recurs"),
        (schedule(format!("cron = '{}1 * * * *'", "1,".repeat(1000))), "1000"),
        (schedule("rrule = 'FREQ=SECONDLY;COUNT=100001', start = '2030-01-01'".into()), "100000"),
        (format!("[job.b]\nworker = true\n[job.a]\nsteps = [{steps}]"), "200"),
        ("#".repeat(17 << 20), "16"),
    ] {
        server.write("tidegate.toml", &definitions);
        let output = server.program(CAPS[0]).args(&CAPS[1..]).args([BINARY, "check"]).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains(cause), "{definitions:.80}: {said:.400}");
    }
}

#[test]
fn a_node_takes_what_is_at_a_limit_and_refuses_what_is_past_it() {
    let longest = format!("input.a{}", "+1".repeat(245));
    let mut server = Server::new(&format!(
        "[calendar.dense]\ncron = '* * * * * 1-5'\nduration = '1d'\n[job.a]\nworker = true\nblackout = 'dense'\n\
        [job.sum]\nworker = true\nkey = '{{{{ {longest} }}}}'\n[job.wide]\nworker = true\nkey = '{{{{ range(input) | list }}}}'"
    ));
    server.wrapper = CAPS.map(Into::into).into();
    server.up();
    let run = |input: String| format!(r#"{{"job": "a", "input": {input}}}"#);
    let (text, nested) = (
        |bytes: usize| format!("\"{}\"", "x".repeat(bytes - 2)),
        |depth| "[".repeat(depth) + &"]".repeat(depth),
    );
    let list =
        |name: &str, item: &str, count: usize| format!("\"{name}\": [{}]", vec![item; count].join(","));
    for (path, body, status) in [
        ("runs", run(text(1 << 20)), 201),
        ("runs", run(text((1 << 20) + 1)), 422),
        ("runs", run(nested(100)), 201),
        ("runs", run(nested(101)), 422),
        ("runs", run(nested(1_000_000)), 422),
        ("runs", json!({"job": "a", "key": "k".repeat(512)}).to_string(), 201),
        ("runs", json!({"job": "a", "key": "k".repeat(513)}).to_string(), 422),
        ("runs", json!({"job": "sum", "input": {"a": 1}}).to_string(), 201),
        ("runs", json!({"job": "wide", "input": 1_000_000_000}).to_string(), 422),
        ("runs/batch", format!("{{{}}}", list("runs", r#"{"job":"a"}"#, 10_000)), 201),
        ("runs/batch", format!("{{{}}}", list("runs", r#"{"job":"a"}"#, 2_500_000)), 422),
        ("work", format!(r#"{{"worker": "w", {}}}"#, list("holding", "\"\"", 10_000_000)), 422),
    ] {
        let (start, answer) =
            (format!("{body:.60}"), server.raw(&server.token, "POST", &format!("/v1/{path}"), body));
        assert_eq!(answer.status(), status, "{start}: {:.300}", answer.text().unwrap());
    }
    let schedule = json!({"cron": "@daily", "input": "x".repeat(70_000)});
    has(server.call("PUT", "/v1/jobs/a/schedules/s", &schedule).1, "input is over 65536 bytes");

    let head =
        |lines: String| Wire::to(&server.url[7..]).send(&format!("POST {lines}\r\n\r\n")).answer().status;
    assert_eq!(head("/console/sign-in HTTP/1.1\r\ncontent-length: 5000".into()), 413);
    assert_eq!(
        head(format!(
            "/v1/runs HTTP/1.1\r\nauthorization: Bearer {}\r\ncontent-length: 40000000",
            server.token
        )),
        413
    );
    assert_eq!(server.count("a", "waiting"), 10_003);
}

#[test]
fn a_client_that_trickles_its_body_loses_its_slot() {
    let upstream = Counted::start();
    let server = Server::start(
        &upstream.fill("[route.a]\npath = '/'\nupstream = 'URL'\nconcurrency = 1\nidle_timeout = '2s'"),
    );
    let mut slow = server.wire();
    slow.send("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 400\r\n\r\n");
    let mut sender = slow.0.get_ref().try_clone().unwrap();
    std::thread::spawn(move || {
        while std::io::Write::write_all(&mut sender, b"x").is_ok() {
            std::thread::sleep(Duration::from_millis(200));
        }
    });
    assert_eq!((slow.answer().status, server.fetch("/").status), (408, 200));
}
