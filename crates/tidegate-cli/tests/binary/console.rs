//! The web console.

mod browser;

use browser::Browser;
use serde_json::json;

use crate::support::{Backend, Reply, Server, Wire, has, until};

const JOBS: &str = "[gate.erp]\nconcurrency = 5\n[job.sync]\nshell = 'true'\ngates = ['erp']\n\
    [job.picky]\nshell = 'cat; cat picky >&2; test -e fixed'\nattempts = 1\n";
const PAGES: [&str; 14] = [
    "",
    "/jobs",
    "/jobs/picky",
    "/runs",
    "/runs/1",
    "/gates",
    "/gates/erp",
    "/schedules",
    "/nodes",
    "/connections",
    "/policies",
    "/events",
    "/reports?by=user",
    "/doctor",
];

fn signed_in(server: &Server) -> Browser {
    let browser = Browser::start();
    browser.open(
        until("the link", || Some(server.read("server.out").strip_prefix("Open the console: ")?.to_owned()))
            .trim(),
    );
    browser.sees("Needs attention");
    browser
}

#[test]
fn an_operator_frees_a_blocked_run_edits_a_policy_and_replays_failures() {
    let server = Server::start(JOBS);
    server.cli(&["limit", "gate/erp", "rate=1/h"]);
    server.finished(server.submit("sync", json!({})));
    server.submit("sync", json!({}));
    let browser = signed_in(&server);
    browser.open(&format!("{}/console/runs?job=&key=&state=waiting", server.url));
    browser.click("2");
    browser.sees("What it is waiting for");
    browser.sees("1/h");
    browser.click("gate erp");
    browser.click("Lift operators' limits");
    browser.sees("are lifted");
    browser.open(&format!("{}/console/runs/2", server.url));
    browser.sees("succeeded");

    server.cli(&["pause", "job/sync"]);
    browser.open(&format!("{}/console/jobs/sync", server.url));
    browser.fill("submit", "text", "{\"order\": 7}");
    browser.click("Submit");
    browser.sees("What it is waiting for");
    browser.sees("paused");
    server.cli(&["resume", "job/sync"]);
    browser.sees("succeeded");
    assert_eq!(server.run(3)["input"], json!({"order": 7}));

    browser.open(&format!("{}/console/policies", server.url));
    browser.fill("create-policy", "key", "gentle");
    browser.fill("create-policy", "text", "concurrency=2");
    browser.click("Create");
    browser.fill("attach", "text", "gate/erp");
    browser.click("Attach");
    browser.sees("Detach");
    browser.fill("save-policy", "text", "concurency=3");
    browser.click("Save");
    browser.sees("did you mean");
    browser.fill("save-policy", "text", "concurrency=3\n\nrate=9/s");
    browser.click("Save");
    server.await_field("policies/gentle", "keys", json!({"concurrency": 3, "rate": "9/s"}));
    assert_eq!(server.get("/v1/policies/gentle")["attached"], json!(["gate/erp"]));

    let failed = [(); 2].map(|()| server.submit("picky", json!({})));
    failed.iter().for_each(|run| drop(server.await_state(*run, "failed")));
    server.write("fixed", "");
    browser.open(&format!("{}/console", server.url));
    browser.click("2 of 2 runs");
    browser.click("All on this page");
    browser.click("Replay");
    browser.sees("Runs changed: 2");
    failed.iter().for_each(|run| drop(server.await_state(*run, "succeeded")));
}

#[test]
fn markup_shows_as_text_and_a_viewer_has_no_controls() {
    let (server, markup) = (Server::start(JOBS), "<img src=x class=evil>");
    server.write("picky", format!("from the log {markup}"));
    let shop = server.cli(&["token", "create", markup, "--role", "submitter"]);
    server.raw(
        &shop,
        "POST",
        "/v1/runs",
        json!({"job": "picky", "key": markup, "input": [markup]}).to_string(),
    );
    server.finished(1);
    let browser = Browser::start();
    browser.open(&server.url);
    browser.fill("sign-in", "token", &server.cli(&["token", "create", "v", "--role", "viewer"]));
    browser.click("Sign in");
    browser.sees("Needs attention");
    for page in PAGES {
        browser.open(&format!("{}/console{page}", server.url));
        browser.sees("v · viewer");
        assert_eq!(
            browser.script("return document.querySelectorAll('.evil, [data-change]').length"),
            0,
            "{page}"
        );
    }
    browser.open(&format!("{}/console/runs/1", server.url));
    [format!("key {markup}"), format!("[\"{markup}\"]"), format!("from the log {markup}")]
        .iter()
        .for_each(|text| browser.sees(text));
}

fn request(server: &Server, line: &str, headers: &str, body: &str) -> String {
    let mut wire = Wire::to(&server.url[7..]);
    let length = body.len();
    wire.send(&format!(
        "{line} HTTP/1.0\r\n{headers}content-type: application/json\r\ncontent-length: {length}\r\n\r\n{body}"
    ));
    wire.rest()
}

fn between<'a>(text: &'a str, start: &str, end: char) -> &'a str {
    text.split_once(start).unwrap().1.split(end).next().unwrap()
}

/// Gives the headers for the cookie and for the proof.
fn session(server: &Server, token: &str) -> (String, String) {
    let link: serde_json::Value = server.raw(token, "POST", "/v1/console-links", "").json().unwrap();
    let enter = || request(server, &format!("GET {}", link["path"].as_str().unwrap()), "", "");
    let cookie = format!("cookie: {}\r\n", between(&enter(), "set-cookie: ", ';'));
    has(enter(), "That link has been used");
    let proof = format!(
        "tidegate-proof: {}\r\n",
        between(&request(server, "GET /console", &cookie, ""), "data-proof=\"", '"')
    );
    (cookie, proof)
}

#[test]
fn only_an_operator_on_the_consoles_own_page_changes_anything() {
    let server = Server::start(JOBS);
    server.finished(server.submit("sync", json!({})));
    let pause = |headers: &str| {
        request(&server, "POST /console/change", headers, r#"{"what":"pause","target":"job/sync"}"#)
    };
    let viewer = server.post("/v1/tokens", json!({"user": "v", "role": "viewer"}));
    let ((viewers, viewers_proof), (cookie, proof)) =
        (session(&server, viewer["token"].as_str().unwrap()), session(&server, &server.token));
    has(pause(&format!("{viewers}{viewers_proof}")), "the role viewer can't");
    has(pause(&proof), " 401 ");
    for others in [
        "",
        &viewers_proof,
        &format!("{proof}sec-fetch-site: same-site\r\n"),
        &format!("{proof}host: a\r\norigin: http://b\r\n"),
    ] {
        has(pause(&format!("{cookie}{others}")), " 403 ");
    }
    has(request(&server, "POST /v1/jobs/sync/pause", &cookie, ""), " 401 ");
    assert_eq!(server.get("/v1/jobs/sync")["paused"], json!(null));
    has(pause(&format!("{cookie}{proof}")), "Paused");

    for page in PAGES {
        has(request(&server, &format!("GET /console{page}"), &viewers, ""), " 200 OK");
        has(request(&server, &format!("GET /console{page}"), "", ""), " 401 ");
    }
    has(server.cli(&["console"]), &format!("{}/console/enter?code=", server.url));
    server.cli(&["token", "revoke", viewer["id"].as_str().unwrap()]);
    has(request(&server, "GET /console", &viewers, ""), " 401 ");
    request(&server, "POST /console/sign-out", &format!("{cookie}{proof}"), "");
    has(request(&server, "GET /console", &cookie, ""), " 401 ");
}

#[test]
fn a_change_reaches_only_what_its_form_names() {
    let server =
        Server::start("[calendar.night]\ncron = '0 1 * * *'\nduration = '1h'\n[job.a]\nworker = true\n");
    let (cookie, proof) = session(&server, &server.token);
    let change = |form: serde_json::Value| {
        request(&server, "POST /console/change", &format!("{cookie}{proof}"), &form.to_string())
    };
    ["x", "x ", " "].iter().for_each(|key| drop(server.post("/v1/runs", json!({"job": "a", "key": key}))));
    has(change(json!({"what": "matching", "target": "a", "key": " ", "verb": "hold"})), "Runs changed: 1");
    has(request(&server, "GET /console/runs?key=x+", &cookie, ""), "/console/runs/2");
    has(request(&server, "GET /console/runs?job=a&state=faild", &cookie, ""), "state is one of");

    server.cli(&["policy", "set", "p", "shift=[{during='night',concurrency=2}]"]);
    let (before, page) =
        (server.get("/v1/policies/p"), request(&server, "GET /console/policies", &cookie, ""));
    let text = format!("shift={}", between(&page, ">shift=", '<').replace("&quot;", "\""));
    has(change(json!({"what": "save-policy", "target": "p", "text": text})), "Saved");
    assert_eq!(server.get("/v1/policies/p"), before);

    let others = server.post("/v1/console-links", json!({}));
    let entered = request(&server, &format!("GET {}", others["path"].as_str().unwrap()), &cookie, "");
    assert!(!entered.contains("set-cookie"));
}

#[test]
fn a_reason_gives_its_end_once_and_a_job_shows_the_gate_that_shuts_it() {
    let server = Server::start(
        "[calendar.later]\ndates = '2999-01-01'\n[gate.erp]\nrate = '1/h'\n[job.a]\nshell = 'true'\ngates = 'erp'
        [job.b]\nworker = true\nconcurrency = 0\nshift = [{ during = 'later', concurrency = 1 }]",
    );
    server.finished(server.submit("a", json!({})));
    let (cookie, _) = session(&server, &server.token);
    let page = |path: &str| request(&server, &format!("GET /console/{path}"), &cookie, "");
    let [rated, closed] = ["a", "b"].map(|job| page(&format!("runs/{}", server.submit(job, json!({})))));
    has(&rated, ">gate erp</a> is at its rate of 1/h: the next start is in ");
    assert!(!rated.contains("; ends "));
    has(closed, r#"its limit is 0<span class="faint">; ends <time datetime="2999-01-01T00:00:00Z""#);
    server.cli(&["pause", "gate/erp"]);
    ["jobs", "jobs/a"].iter().for_each(|path| has(page(path), ">erp: paused<"));
    has(page("jobs"), r#"<td data-label="Waiting" class="n">1</td>"#);
}

#[test]
fn the_nodes_page_pauses_and_resumes_one_node_or_all() {
    let database = tidegate_lab::Postgres::start();
    let [server, _other] =
        ["a", "b"].map(|name| Server::node("", &tidegate_lab::url(database.port), &["--node", name]));
    let (cookie, proof) = session(&server, &server.token);
    until("both nodes", || {
        request(&server, "GET /console/nodes", &cookie, "").contains("Pause all").then_some(())
    });
    for (what, target, paused) in [
        ("pause", "node/b", [false, true]),
        ("pause-nodes", "", [true, true]),
        ("resume", "node/a", [false, true]),
        ("resume-nodes", "", [false, false]),
    ] {
        let form = json!({"what": what, "target": target}).to_string();
        has(request(&server, "POST /console/change", &format!("{cookie}{proof}"), &form), " 200 OK");
        let status = server.get("/v1/status");
        assert_eq!([0, 1].map(|at| status["nodes"][at]["paused"].is_object()), paused, "{what}");
    }
}

#[test]
fn a_route_keeps_the_consoles_cookie_from_its_upstream() {
    let backend = Backend::start(|_| Reply::Status(200));
    let server = Server::start(&format!("[route.all]\npath = '/'\nupstream = '{}'\n", backend.url));
    server
        .wire()
        .send("GET /console HTTP/1.1\r\nhost: a\r\ncookie: a=1; tidegate_console7420=x; b=2\r\n\r\n")
        .head();
    assert_eq!(backend.calls()[0].headers["cookie"], "a=1; b=2");
}
