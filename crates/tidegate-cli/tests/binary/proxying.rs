//! What a route does to requests and responses on their way through.

use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::thread;

use nix::sys::signal::Signal;

use crate::support::{Backend, Counted, Process, Reply, Server, Wire, has, until};

/// An upstream that the test speaks for.
pub fn by_hand(keys: &str) -> (Server, impl Fn() -> Wire + use<>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = Server::start(&format!(
        "[route.a]\npath = '/'\nupstream = 'http://{}'\n{keys}",
        listener.local_addr().unwrap()
    ));
    server.await_shares();
    (server, move || Wire::over(listener.accept().unwrap().0))
}

#[test]
fn the_most_exact_route_gets_the_request_under_its_upstreams_path() {
    let backend = Backend::start(|call| Reply::Full(200, "server: test".into(), call.line.clone()));
    let server = Server::start(
        &"[route.erp]\npath = '/erp/'\nupstream = 'URL/api/'\n[route.reports]\npath = '/erp/reports'\nupstream = 'URL/r'\n\
          [route.admin]\nhost = 'Admin.test'\nupstream = 'URL/admin/'\n[route.tenants]\nhost = '*.tenants.test'\nupstream = 'URL'"
            .replace("URL", &backend.url),
    );
    for (host, path, sent) in [
        ("shop.test", "/erp/orders/7?a=%20&b", "/api/orders/7?a=%20&b"),
        ("shop.test", "/erp", "/api/"),
        ("shop.test", "/erp/reports", "/r"),
        ("shop.test", "/erp/reports/may", "/r/may"),
        ("shop.test", "/erp/reportsx", "/api/reportsx"),
        ("ADMIN.test:80", "/erp/x", "/admin/erp/x"),
        ("a.tenants.test.", "/x?y", "/x?y"),
    ] {
        let answer = server.wire().send(&format!("GET {path} HTTP/1.1\r\nhost: {host}\r\n\r\n")).answer();
        assert_eq!(answer.body, format!("GET {sent}"), "{host} {path}");
    }
    let calls = backend.count();
    let statuses = ["/erpx", "/v1/status", "/erp/../secret", "/erp/%2e%2e/secret", "/erp//%72eports/may"]
        .map(|path| server.fetch(path).status);
    assert_eq!((statuses, backend.count()), ([404, 404, 400, 400, 400], calls));
}

#[test]
fn headers_are_forwarded_and_claims_are_trusted_only_if_asked() {
    let backend = Backend::start(|call| {
        Reply::Full(302, format!("location: http://{}/next?x", call.headers["host"]), String::new())
    });
    let server = Server::start(
        &"[route.a]\npath = '/a'\nupstream = 'URL'\n[route.b]\npath = '/b'\nupstream = 'URL'\ntrust_forwarded = true\npreserve_host = true"
            .replace("URL", &backend.url),
    );
    let ask = |path: &str| {
        let headers = "host: shop.test\r\nconnection: x-hop\r\nx-hop: 1\r\nupgrade: h2c\r\nauthorization: Basic eA==\r\n\
            x-forwarded-for: 10.0.0.1\r\nx-forwarded-proto: https\r\nforwarded: for=10.0.0.1\r\ncontent-length: 2";
        let answer = server.wire().send(&format!("POST {path} HTTP/1.1\r\n{headers}\r\n\r\nhi")).answer();
        (answer, backend.calls().pop().unwrap())
    };
    let names = ["host", "x-forwarded-for", "x-forwarded-proto", "x-forwarded-host", "x-forwarded-prefix"];
    let (answer, call) = ask("/a/x");
    has(answer.head, "location: /a/next?x\n");
    assert_eq!(
        names.map(|name| &*call.headers[name]),
        [&backend.url[7..], "127.0.0.1", "http", "shop.test", "/a"]
    );
    assert_eq!((&*call.body, &*call.headers["authorization"]), ("hi", "Basic eA=="));
    assert!(
        ["x-hop", "connection", "upgrade", "forwarded"].iter().all(|name| !call.headers.contains_key(*name))
    );
    let (_, call) = ask("/b/x");
    assert_eq!(
        names.map(|name| &*call.headers[name]),
        ["shop.test", "10.0.0.1, 127.0.0.1", "https", "shop.test", "/b"]
    );
}

#[test]
fn bodies_stream_both_ways_and_the_connection_is_used_again() {
    let (server, accept) = by_hand("");
    let mut client = server.wire();
    client.send("GET /x HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n3\r\none\r\n");
    let mut upstream = accept();
    has(upstream.head(), "transfer-encoding: chunked");
    assert_eq!(upstream.take(8), "3\r\none\r\n");
    upstream.send("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\nuno\r\n");
    has(client.head(), "200 OK");
    assert_eq!(client.take(8), "3\r\nuno\r\n");
    client.send("0\r\n\r\n");
    assert_eq!(upstream.take(5), "0\r\n\r\n");
    upstream.send("0\r\n\r\n");
    assert_eq!(client.take(5), "0\r\n\r\n");
    client.send("HEAD /y HTTP/1.1\r\nhost: a\r\n\r\n");
    has(upstream.head(), "HEAD /y");
    upstream.send("HTTP/1.1 200 OK\r\ncontent-length: 77\r\n\r\n");
    has(client.head(), "content-length: 77");
    // A connection that the upstream has closed costs the next request nothing.
    drop(upstream);
    thread::sleep(std::time::Duration::from_millis(100));
    client.get("/z");
    let mut upstream = accept();
    has(upstream.head(), "GET /z");
    upstream.send("HTTP/1.0 200 OK\r\n\r\nuntil the end");
    drop(upstream);
    has(client.head(), "HTTP/1.1 200 OK");
    assert_eq!(client.take(23), "D\r\nuntil the end\r\n0\r\n\r\n");
}

#[test]
fn a_websocket_is_carried_and_holds_its_slot() {
    let (server, accept) = by_hand("concurrency = 1\nmax_wait = '0s'");
    let mut client = server.wire();
    client.send("GET /chat HTTP/1.1\r\nhost: a\r\nconnection: keep-alive, Upgrade\r\nupgrade: WebSocket\r\nsec-websocket-key: k\r\n\r\n");
    let mut upstream = accept();
    let head = upstream.head();
    ["upgrade: websocket", "connection: upgrade", "sec-websocket-key: k"]
        .iter()
        .for_each(|line| has(&head, line));
    upstream
        .send("HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\nhello");
    has(client.head(), "101 Switching Protocols");
    assert_eq!(client.take(5), "hello");
    client.send("there");
    assert_eq!((&*upstream.take(5), server.fetch("/").status), ("there", 503));
    drop(client);
    assert_eq!(upstream.rest(), "");
    drop(upstream);
    server.await_field("routes/a", "in_flight", 0);
}

/// nginx with a certificate for localhost, which `ca.pem` in the server's folder has signed.
fn nginx(server: &Server, servers: &str, port: u16) -> Process {
    let script = "key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        openssl req -x509 $key -keyout ca.key -out ca.pem -subj /CN=ca &&
        openssl req -x509 $key -keyout key.pem -out cert.pem -subj /CN=localhost -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:false";
    assert!(server.program("sh").args(["-c", script]).output().unwrap().status.success());
    let folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|each| format!("{each}_temp_path .;"))
        .concat();
    let common = "access_log off; ssl_certificate cert.pem; ssl_certificate_key key.pem;";
    server.write(
        "nginx.conf",
        format!(
            "daemon off; master_process off; pid pid; events {{}} http {{ {folders} {common} {servers} }}"
        ),
    );
    let mut command = Command::new("nginx");
    command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
    let mut process = Process(
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(server.path("")).spawn().unwrap(),
    );
    until("nginx", || {
        std::net::TcpStream::connect(("127.0.0.1", port))
            .ok()
            .filter(|_| process.0.try_wait().unwrap().is_none())
    });
    process
}

#[test]
fn http2_and_tls_work_on_both_sides() {
    let [one, two, plain] = [(); 3].map(|()| tidegate_lab::lasting_port());
    let mut server = Server::new(&format!(
        "[route.one]\npath = '/one'\nupstream = 'https://localhost:{one}'\n[route.two]\npath = '/two'\nupstream = 'https://localhost:{two}'\n\
         [route.plain]\npath = '/plain'\nupstream = 'http://127.0.0.1:{plain}'\nhttp2 = true\n\
         [route.misnamed]\npath = '/misnamed'\nupstream = 'https://127.0.0.1:{one}'"
    ));
    let says = |listen: String| {
        format!(
            "server {{ listen 127.0.0.1:{listen}; return 200 '$server_protocol $request_uri $http_cookie'; }}"
        )
    };
    let _nginx = nginx(
        &server,
        &[format!("{one} ssl"), format!("{two} ssl http2"), format!("{plain} http2")].map(says).concat(),
        one,
    );
    server.env.push(("SSL_CERT_FILE", "ca.pem".into()));
    server.up();
    let client = reqwest::blocking::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .http2_prior_knowledge()
        .build()
        .unwrap();
    for (path, protocol) in
        [("one", "HTTP/1.1"), ("two", "HTTP/2.0"), ("plain", "HTTP/2.0"), ("two", "HTTP/2.0")]
    {
        assert_eq!(server.fetch(&format!("/{path}/x?y")).body, format!("{protocol} /x?y "));
        let request = client
            .get(format!("http://{}/{path}/z", server.routes()))
            .header("cookie", "a=1")
            .header("cookie", "b=2");
        let response = request.send().unwrap();
        assert_eq!(response.version(), reqwest::Version::HTTP_2);
        assert_eq!(response.text().unwrap(), format!("{protocol} /z a=1; b=2"));
    }
    assert_eq!(server.fetch("/misnamed").status, 502);
    server.await_log("invalid peer certificate");
}

#[test]
fn sqlite_a_gigabyte_streams_each_way_in_constant_memory() {
    const SIZE: u64 = 1 << 30;
    let (server, accept) = by_hand("");
    let peak_kb = || {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", server.process.as_ref().unwrap().0.id()))
                .unwrap();
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    let pour = |from: &mut Wire, to: &mut Wire| {
        thread::scope(|scope| {
            scope.spawn(|| {
                (0..SIZE >> 20).for_each(|_| from.0.get_mut().write_all(&vec![0; 1 << 20]).unwrap())
            });
            // The reader starts late, so that all that could pile up does.
            thread::sleep(std::time::Duration::from_millis(500));
            assert_eq!(io::copy(&mut to.0.by_ref().take(SIZE), &mut io::sink()).unwrap(), SIZE);
        })
    };
    let (mut client, before) = (server.wire(), peak_kb());
    client.send(&format!("PUT / HTTP/1.1\r\nhost: a\r\ncontent-length: {SIZE}\r\n\r\n"));
    let mut upstream = accept();
    upstream.head();
    pour(&mut client, &mut upstream);
    upstream.send(&format!("HTTP/1.1 200 OK\r\ncontent-length: {SIZE}\r\n\r\n"));
    client.head();
    pour(&mut upstream, &mut client);
    assert!(peak_kb() < before + 16_000, "from {before} kB to {}", peak_kb());
}

#[test]
fn routes_can_be_applied_and_removed_live_and_a_shutdown_waits_for_requests() {
    let (counted, mut server) = (Counted::start(), Server::start("[job.a]\nworker = true"));
    server.write(
        "routes.toml",
        counted.fill("[route.a]\npath = '/a'\nupstream = 'URL'\n[route.b]\npath = '/b'\nupstream = 'URL'"),
    );
    server.cli(&["apply", "routes.toml"]);
    let mut held = server.begin("/b/hold");
    counted.await_running(1);
    server.write("routes.toml", counted.fill("[route.a]\npath = '/a'\nupstream = 'URL'"));
    server.cli(&["apply", "routes.toml", "--prune"]);
    assert_eq!(["/a", "/b"].map(|path| server.fetch(path).status), [200, 404]);
    server.signal(Signal::SIGTERM);
    until("the listener to close", || std::net::TcpStream::connect(server.routes()).err());
    counted.release(1);
    assert_eq!(held.answer().body, "fine");
    assert!(server.exit_status().success());
}

#[test]
fn mistakes_in_routes_are_named() {
    let server = Server::new(
        "[route.a]\npath = 'erp'\nupstream = 'erp.example.com'\nconcurrency = 5\nreopen_at = 5\nbreaker = { failure_rate = 50 }\n\
         [route.b]\npath = '/b'\nupstream = 'http://b'\n[route.c]\npath = '/b/'\nupstream = 'http://c'\ngates = 'nope'\n\
         [source.s]\njob = 'x'\nevents = ['run.faild']",
    );
    let error = server.cli_error(&["check"]);
    for part in [
        "\"erp\" is not a path",
        "the upstream is not valid",
        "`reopen_at` must be below the `concurrency` of 5",
        "for half, write 0.5",
        "route b has the same `path`",
        "there is no gate \"nope\"",
        "did you mean \"run.failed\"?",
        "there is no job \"x\"",
    ] {
        has(&error, part);
    }
}
