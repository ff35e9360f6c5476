//! TLS on both listeners.

use std::fs;

use tidegate_lab::make_certificates;

use crate::support::{Backend, Reply, Server, has, until};

fn start(definitions: &str) -> (Server, String) {
    let mut server = Server::new(definitions);
    make_certificates(&server.path(""));
    server.arguments.extend(["--tls-cert", "server.crt", "--tls-key", "server.key"].map(Into::into));
    server.up();
    let port = until("the address", || {
        Some(
            server
                .read("server.log")
                .split_once("ready at https://127.0.0.1:")?
                .1
                .split_once('\n')?
                .0
                .to_owned(),
        )
    });
    (server, format!("https://localhost:{port}"))
}

/// The head and body, or else curl's complaint.
fn curl(server: &Server, arguments: &[&str]) -> String {
    let output =
        server.program("curl").args(["-sSi", "--cacert", "ca.crt"]).args(arguments).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[test]
fn the_api_and_the_console_are_served_and_local_commands_need_no_setting() {
    let (server, url) = start("[job.a]\ncommand = ['echo', 'done']");
    assert_eq!(server.cli(&["submit", "a", "--wait"]), "done");
    has(curl(&server, &[&format!("{url}/v1/runs/1"), "--oauth2-bearer", &server.token]), "succeeded");
    has(
        curl(&server, &[&format!("{url}/console/sign-in"), "-d", &format!("token={}", server.token)]),
        "; Secure",
    );
    assert!(!curl(&server, &[&format!("{}/healthz", url.replace("https", "http"))]).contains("200"));

    let mut remote = server.program(crate::support::BINARY);
    remote.args(["show", "1"]).env("TIDEGATE_URL", &url).env("TIDEGATE_TOKEN", &server.token);
    assert!(!remote.output().unwrap().status.success());
    assert!(remote.env("SSL_CERT_FILE", "ca.crt").output().unwrap().status.success());
}

#[test]
fn routes_take_both_protocols_and_tell_the_upstream() {
    let backend = Backend::start(|call| {
        Reply::Full(200, "server: test".into(), call.headers["x-forwarded-proto"].clone())
    });
    let (server, _) = start(&format!("[route.a]\npath = '/'\nupstream = '{}'", backend.url));
    let url = server.read(".tidegate/routes.url").trim().replace("127.0.0.1", "localhost");
    for (option, line) in [("--http1.1", "HTTP/1.1 200"), ("--http2", "HTTP/2 200")] {
        let answer = curl(&server, &[option, &url]);
        assert!(answer.starts_with(line) && answer.ends_with("https"), "{answer}");
    }
}

#[test]
fn a_renewed_certificate_is_used_and_a_broken_one_is_not() {
    let (server, url) = start("");
    let health = || curl(&server, &[&format!("{url}/healthz")]);
    server.write("server.crt", "half written");
    has(health(), "200 OK");
    server.await_log("the earlier certificate stays in use");
    // With a new authority, so that only the new certificate is trusted.
    make_certificates(&server.path(""));
    has(health(), "200 OK");
}

#[test]
fn unusable_files_are_named() {
    let server = Server::new("");
    make_certificates(&server.path(""));
    fs::write(server.path("empty"), "").unwrap();
    for (certificate, key, cause) in [
        ("missing", "server.key", "can't use missing as a PEM certificate"),
        ("empty", "server.key", "can't use empty as a PEM certificate"),
        ("server.crt", "server.crt", "can't use server.crt as a PEM private key"),
        ("server.crt", "other.key", "can't use other.key as the key of server.crt"),
    ] {
        has(server.cli_error(&["serve", "--tls-cert", certificate, "--tls-key", key]), cause);
    }
    has(server.cli_error(&["serve", "--tls-cert", "server.crt"]), "--tls-key");
}
