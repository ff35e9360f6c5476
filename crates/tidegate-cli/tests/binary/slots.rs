//! A request's slot is free when its work has stopped: not before, and on every way out.

use std::io::Write;
use std::thread::sleep;
use std::time::Duration;

use crate::proxying::by_hand;
use crate::support::{Server, Wire, has};

const ONE: &str = "concurrency = 1\nmax_wait = '0s'\n";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\nx\r\n";

#[track_caller]
fn is_held(server: &Server) {
    sleep(Duration::from_millis(150));
    assert_eq!(server.fetch("/").status, 503);
}

#[track_caller]
fn comes_free(server: &Server, accept: &impl Fn() -> Wire) {
    server.await_field("routes/a", "in_flight", 0);
    let (mut client, mut upstream) = (server.begin("/after"), accept());
    has(upstream.head(), "GET /after");
    upstream.send("HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n");
    assert_eq!(client.answer().status, 204);
}

fn asked(server: &Server, accept: &impl Fn() -> Wire) -> (Wire, Wire) {
    let (client, mut upstream) = (server.begin("/"), accept());
    upstream.head();
    (client, upstream)
}

#[test]
fn a_client_that_leaves_keeps_its_slot_until_the_upstream_is_done() {
    let (server, accept) = by_hand(&format!("{ONE}linger = '300ms'"));
    let (_, mut upstream) = asked(&server, &accept);
    is_held(&server);
    upstream.send("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 4\r\n\r\nha");
    sleep(Duration::from_millis(400));
    is_held(&server);
    upstream.send("lf");
    comes_free(&server, &accept);

    // A stream with no end is read for `linger`.
    let (mut client, mut upstream) = asked(&server, &accept);
    upstream.send(CHUNKED);
    client.head();
    drop(client);
    while upstream.0.get_mut().write_all(b"1\r\nx\r\n").is_ok() {
        sleep(Duration::from_millis(10));
    }
    comes_free(&server, &accept);
}

#[test]
fn a_client_that_leaves_the_queue_is_never_sent_on() {
    let (server, accept) = by_hand("concurrency = 1\nmax_wait = '2m'");
    let ((mut first, mut upstream), second) = (asked(&server, &accept), server.begin("/gone"));
    server.await_field("routes/a", "queued", 1);
    drop(second);
    server.await_field("routes/a", "queued", 0);
    upstream.send("HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n");
    assert_eq!(first.answer().status, 204);
    comes_free(&server, &accept);
}

#[test]
fn a_half_sent_body_frees_its_slot_and_says_nothing_of_the_backend() {
    let breaker =
        "breaker = { failure_rate = 0.1, average_time = '1s', samples = 1, reopen_after = 'manual' }";
    let (server, accept) = by_hand(&format!("{ONE}idle_timeout = '3s'\n{breaker}"));
    for leaves in [true, false] {
        let mut client = server.wire();
        client.send("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 10\r\n\r\nhalf");
        let mut upstream = accept();
        upstream.head();
        if leaves {
            drop(client)
        } else {
            assert_eq!(client.answer().status, 408)
        }
        assert_eq!(upstream.rest(), "half");
        server.await_field("routes/a", "in_flight", 0);
    }
    assert_eq!(server.get("/v1/routes/a")["enabled"], true);
}

#[test]
fn an_upstream_that_breaks_off_frees_the_slot_and_the_client_sees_it() {
    let (server, accept) = by_hand(ONE);
    let (mut client, _) = asked(&server, &accept);
    let answer = client.answer();
    assert_eq!(answer.status, 502);
    has(answer.head, "tidegate-reason: broken");
    let (mut client, mut upstream) = asked(&server, &accept);
    upstream.send(CHUNKED);
    client.head();
    assert_eq!(client.take(6), "1\r\nx\r\n");
    drop(upstream);
    assert_eq!(client.rest(), "");
    comes_free(&server, &accept);

    let server = Server::start(&format!(
        "[route.a]\npath = '/'\nupstream = 'http://127.0.0.1:{}'\n{ONE}",
        tidegate_lab::lasting_port()
    ));
    server.await_shares();
    assert_eq!([(); 3].map(|()| server.fetch("/").status), [502; 3]);
}

#[test]
fn bodies_that_break_off_or_stall_open_the_breaker() {
    let (server, accept) = by_hand("idle_timeout = '300ms'\nbreaker = { failure_rate = 1, samples = 2 }");
    for hangs_up in [true, false] {
        let (mut client, mut upstream) = asked(&server, &accept);
        upstream.send("HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nha");
        has(client.head(), "200 OK");
        let _open = (!hangs_up).then_some(upstream);
        client.rest();
    }
    has(server.fetch("/").body, "2 of the last 2 calls failed");
}

#[test]
fn each_timeout_frees_the_slot_and_a_lively_stream_outlasts_them() {
    let (server, accept) = by_hand(&format!("{ONE}header_timeout = '2s'\nidle_timeout = '2s'"));
    let (mut client, mut upstream) = asked(&server, &accept);
    let answer = client.answer();
    assert_eq!((answer.status, &*upstream.rest()), (504, ""));
    has(answer.body, "passed its header_timeout");

    let (mut client, mut upstream) = asked(&server, &accept);
    upstream.send(CHUNKED);
    client.head();
    for _ in 0..30 {
        assert_eq!(client.take(6), "1\r\nx\r\n");
        sleep(Duration::from_millis(100));
        upstream.send("1\r\nx\r\n");
    }
    assert_eq!((&*client.rest(), &*upstream.rest()), ("1\r\nx\r\n", ""));

    // A client that reads nothing.
    let (_client, mut upstream) = asked(&server, &accept);
    upstream.send("HTTP/1.1 200 OK\r\ncontent-length: 1000000000\r\n\r\n");
    assert!((0..1000).any(|_| upstream.0.get_mut().write_all(&[0; 1_000_000]).is_err()));
    comes_free(&server, &accept);

    let mut client = server.wire();
    client.send("GET / HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n");
    let mut upstream = accept();
    upstream.head();
    upstream.send("HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n");
    client.head();
    assert_eq!((&*client.rest(), &*upstream.rest()), ("", ""));
    comes_free(&server, &accept);
}

#[test]
fn a_handshake_that_never_ends_and_a_whole_request_have_timeouts_too() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap();
    let server = Server::start(&format!(
        "[route.a]\npath = '/a'\nupstream = 'https://{address}'\nconnect_timeout = '200ms'\n{ONE}\
         [route.b]\npath = '/b'\nupstream = 'http://{address}'\ntimeout = '200ms'\n{ONE}"
    ));
    server.await_shares();
    for (path, key) in [("/a", "connect_timeout"), ("/b", "timeout")].repeat(2) {
        has(server.fetch(path).body, &format!("passed its {key}"));
    }
}
