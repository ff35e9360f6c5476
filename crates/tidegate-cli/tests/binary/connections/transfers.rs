//! `transfer` jobs.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::json;
use tidegate_lab::{FileProtocol, FileServer};

use super::{await_count, await_failure};
use crate::support::{Server, has, outcomes, until};

const JOBS: &str = "[job.up]\nattempts = 1\ntransfer = { connection = 'files', upload = 'out/{{ input.name }}', to = 'in/new/' }\n\
    [job.down]\nattempts = 1\ntransfer = { connection = 'files', download = 'in/new/{{ input.name }}', to = 'back/{{ input.name }}', delete = true }\n\
    [job.again]\nbackoff = '10ms'\ntransfer = { connection = 'files', upload = 'out/big', to = 'big' }\n";

fn names(folder: std::path::PathBuf) -> Vec<String> {
    let entries =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    entries.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

fn files_go_both_ways_whole_or_not_at_all(protocol: FileProtocol) {
    let mut remote = FileServer::start(protocol);
    let server = Server::start(&format!("{JOBS}[connection.files]\n{}", remote.definition()));
    let (name, bytes) =
        ("é *a b\".bin", (0..3_000_000u32).map(|n| (n * 7 + n / 251) as u8).collect::<Vec<_>>());
    fs::create_dir(server.path("out")).unwrap();
    let run = |job: &str, name: &str| server.finished(server.submit(job, json!({ "name": name })));
    for content in [&b""[..], &bytes] {
        server.write(&format!("out/{name}"), content);
        let sent = run("up", name);
        assert_eq!(
            sent["output"],
            json!({"path": format!("in/new/{name}"), "size": content.len()}),
            "{sent}"
        );
        assert!(fs::read(remote.path(&format!("in/new/{name}"))).unwrap() == content);
    }
    assert_eq!(outcomes(&run("down", name)), ["succeeded"]);
    assert!(fs::read(server.path(&format!("back/{name}"))).unwrap() == bytes);
    has(&run("down", name)["error"], "can't read in/new/");
    has(&run("up", "missing")["error"], "No such file");

    std::os::unix::fs::symlink("../tidegate.toml", server.path("out/link")).unwrap();
    has(&run("up", "link")["error"], "it is a link");
    for name in ["../tidegate.toml", "..", "a\r\nDELE b"] {
        assert_eq!(server.call("POST", "/v1/runs", &json!({"job": "up", "input": {"name": name}})).0, 422);
    }
    assert_eq!((names(remote.path("in/new")).len(), names(server.path("back")).len()), (0, 1));

    // It is too large to get there, until it is cut short.
    let big = fs::File::create(server.path("out/big")).unwrap();
    big.set_len(100 << 30).unwrap();
    let begun = |remote: &FileServer| {
        until("the upload", || {
            names(remote.path("")).iter().any(|name| name.ends_with(".part")).then_some(())
        })
    };
    let cancelled = server.submit("again", json!({}));
    begun(&remote);
    server.cli(&["cancel", &cancelled.to_string()]);
    assert_eq!(server.finished(cancelled)["state"], "cancelled");
    server.submit("again", json!({}));
    until("the upload", || {
        names(remote.path(""))
            .iter()
            .any(|name| name.ends_with(&format!("-{}.part", cancelled + 1)))
            .then_some(())
    });
    remote.crash();
    assert!(!remote.path("big").exists());
    await_failure(&server, "files");
    big.set_len(1000).unwrap();
    remote.up();
    await_count(&server, "again", "succeeded", 1);
    assert_eq!(fs::metadata(remote.path("big")).unwrap().len(), 1000);

    big.set_len(100 << 30).unwrap();
    let torn = server.submit("up", json!({"name": "big"}));
    until("the upload", || (!names(remote.path("in/new")).is_empty()).then_some(()));
    big.set_len(0).unwrap();
    has(&server.finished(torn)["error"], "changed while it was being copied");
    assert!(names(remote.path("in/new")).is_empty());
}

#[test]
fn by_ftp() {
    files_go_both_ways_whole_or_not_at_all(FileProtocol::Ftp);
}

#[test]
fn by_ftps() {
    files_go_both_ways_whole_or_not_at_all(FileProtocol::Ftps);
}

#[test]
fn by_sftp() {
    files_go_both_ways_whole_or_not_at_all(FileProtocol::Sftp);
}

#[test]
fn a_server_whose_port_for_data_is_shut_uses_up_the_attempts() {
    let (listener, shut) = (TcpListener::bind("127.0.0.1:0").unwrap(), tidegate_lab::lasting_port());
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut session in listener.incoming().flatten() {
            let _ = write!(session, "220 ready\r\n");
            for command in BufReader::new(session.try_clone().unwrap()).lines().map_while(Result::ok) {
                let _ = match command.split(' ').next().unwrap() {
                    "USER" => write!(session, "230 in\r\n"),
                    "PWD" => write!(session, "257 \"/\"\r\n"),
                    "PASV" => write!(session, "227 (127,0,0,1,{},{})\r\n", shut / 256, shut % 256),
                    _ => write!(session, "200 done\r\n"),
                };
            }
        }
    });
    let server = Server::start(&format!("{JOBS}[connection.files]\nmax = 1\nurl = 'ftp://{address}/'"));
    fs::create_dir(server.path("out")).unwrap();
    server.write("out/a", "a");
    let run = server.finished(server.submit("up", json!({"name": "a"})));
    assert_eq!(run["state"], "failed");
    has(&run["error"], "Connection refused");
}

#[test]
fn a_server_that_is_not_known_gets_nothing() {
    let [ftps, sftp] = [FileProtocol::Ftps, FileProtocol::Sftp].map(FileServer::start);
    let start = |keys: &str| {
        let server = Server::start(&format!("{JOBS}[connection.files]\n{keys}"));
        fs::create_dir(server.path("out")).unwrap();
        server.write("out/a", "a");
        server.submit("up", json!({"name": "a"}));
        server
    };
    has(await_failure(&start(&ftps.definition().replace("ca.crt", "other.crt")), "files"), "UnknownIssuer");
    let bare = sftp.definition().split("host_key").next().unwrap().to_owned();
    let key = |name: &str| fs::read_to_string(sftp.folder().join(name)).unwrap().trim().to_owned();
    has(
        await_failure(&start(&format!("{bare}host_key = '{}'", key("user.pub"))), "files"),
        "is not the one expected",
    );
    let failure = await_failure(&start(&format!("{bare}known_hosts = 'none'")), "files");
    has(&failure, "host key is not known");
    assert!(!sftp.path("in").exists() && !ftps.path("in").exists());

    fs::write(
        sftp.folder().join("known"),
        format!("# ours\r\n[localhost]:{} {}\r\n", sftp.port, key("host.pub")),
    )
    .unwrap();
    for keys in
        [failure.split_once("set ").unwrap().1, &format!("known_hosts = '{}/known'", sftp.folder().display())]
    {
        assert_eq!(start(&format!("{bare}{keys}")).finished(1)["state"], "succeeded");
    }
}
