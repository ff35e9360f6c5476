//! No secret or token shows anywhere, even when a backend or a command repeats all that it is given.

use serde_json::json;

use crate::support::{Backend, Reply, Server, has};

const DEFINITIONS: &str = "
[connection.basic]
url = 'USER_URL'
password = { env = 'PASSWORD' }
[connection.hidden]
url = { env = 'ADDRESS' }
[connection.down]
url = { env = 'DATABASE' }
[job.header]
http = { url = 'URL', headers = { Authorization = { env = 'TOKEN', prefix = 'Bearer ' } } }
attempts = 1
[job.address]
http = { url = { env = 'ADDRESS' } }
attempts = 1
[job.basic]
http = { connection = 'basic' }
attempts = 1
[job.hidden]
http = { connection = 'hidden' }
attempts = 1
[job.command]
shell = 'env; echo ${DATABASE%@*} | cut -d: -f3; cat /proc/$PPID/environ; exit 1'
env = { DATABASE = { env = 'DATABASE' } }
[job.sql]
sql = { connection = 'down', statement = 'SELECT 1' }
";

#[test]
fn nothing_shows_a_secret() {
    let echo = Backend::start(|call| {
        Reply::Full(
            500,
            "server: test".into(),
            format!("{} {:?}", call.line, call.headers.get("authorization")),
        )
    });
    let mut server = Server::new(
        &DEFINITIONS.replace("USER_URL", &echo.url.replace("//", "//ann@")).replace("URL", &echo.url),
    );
    server.arguments.extend(["--log", "trace"].map(Into::into));
    server.env = vec![
        ("TIDEGATE_ADMIN_TOKEN", "SECRET-of-the-admin".into()),
        ("PASSWORD", "SECRET-password".into()),
        ("TOKEN", "SECRET-token".into()),
        ("ADDRESS", format!("{}/SECRET-path?key=SECRET-query", echo.url)),
        // It is no database, so each connect fails.
        ("DATABASE", format!("postgres://app:SECRET-database@{}/app?connect_timeout=1", &echo.url[7..])),
    ];
    server.up();
    server.token = server.env[0].1.clone();
    let token = server.post("/v1/tokens", json!({"user": "ann", "role": "viewer"}))["token"]
        .as_str()
        .unwrap()
        .to_owned();
    let waiting = server.submit("sql", json!({}));
    let runs = ["header", "address", "basic", "hidden", "command"].map(|job| server.submit(job, json!({})));
    runs.iter().for_each(|run| has(server.finished(*run), "[secret]"));
    crate::support::until("the failure", || server.why(waiting).contains("down").then_some(()));

    let browser = reqwest::blocking::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .unwrap();
    let entered = browser
        .post(format!("{}/console/sign-in", server.url))
        .body(format!("token={token}"))
        .send()
        .unwrap();
    let mut paths: Vec<String> =
        "/metrics /v1/status /v1/connections /v1/definitions /v1/doctor /v1/tokens /v1/backup /v1/backlogs \
        /console /console/connections /console/events /console/runs /console/jobs/address /console/doctor"
            .split(' ')
            .map(Into::into)
            .collect();
    paths.extend((1..=6).flat_map(|run| {
        ["/v1/runs/#", "/v1/runs/#/why", "/console/runs/#"].map(|path| path.replace('#', &run.to_string()))
    }));
    paths.push("/v1/runs/6/logs".into());
    let fetch = |path: &String| {
        let request =
            browser.get(format!("{}{path}", server.url)).header("cookie", &entered.headers()["set-cookie"]);
        let answer = request.bearer_auth(&server.token).send().unwrap().error_for_status().unwrap();
        String::from_utf8_lossy(&answer.bytes().unwrap()).into_owned()
    };
    let pages: Vec<String> = paths.iter().map(fetch).collect();
    let basic = echo
        .calls()
        .into_iter()
        .find_map(|call| Some(call.headers.get("authorization")?.strip_prefix("Basic ")?.to_owned()));
    for (place, text) in paths.iter().zip(pages).chain([(&"the log".into(), server.read("server.log"))]) {
        for secret in ["SECRET", &token, basic.as_ref().unwrap()] {
            assert!(!text.contains(secret), "{place} has {:.60}", &text[text.find(secret).unwrap()..]);
        }
    }
}

#[test]
fn no_error_repeats_a_password() {
    let server = Server::new(
        "[connection.a]\nurl = 'postgres://a:SECRET@localhost/a'\n[connection.b]\nurl = 'postgres://localhost/a?password=SECRET'\n\
        [connection.c]\nurl = 'postgres://localhost/a'\npassword = 'SECRET'",
    );
    for arguments in [
        &["check"][..],
        &["serve", "--store", "host=localhost password=SECRET"],
        &["serve", "--store", "postgres:///a?password=ab&SECRET=1"],
        &["serve", "--store", "mysql://a:SECRET@localhost/a"],
    ] {
        let said = server.cli_error(arguments);
        assert!(!said.contains("SECRET"), "{said}");
    }
}

#[test]
fn the_folders_token_goes_only_to_its_own_server() {
    let (server, other) = (Server::start(""), Backend::start(|_| Reply::Status(200)));
    has(server.cli_error(&["status", "--url", &other.url]), "set TIDEGATE_TOKEN");
    assert_eq!(other.count(), 0);
    server.cli(&["status", "--url", &server.url.replace("127.0.0.1", "localhost")]);
}
