//! Sources of files.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use serde_json::json;
use tidegate_lab::{FileProtocol, FileServer};

use super::{await_count, await_source, inputs, numbers};
use crate::support::{Server, has, until};

const SOURCE: &str = "[source.in]\ndirectory = 'in'\njob = 'a'\nsettle = '50ms'\npoll_max = '50ms'\n";

fn local(job: &str, keys: &str) -> Server {
    let mut server = Server::new(&format!("[job.a]\nworker = true\n{job}\n{SOURCE}{keys}"));
    fs::create_dir(server.path("in")).unwrap();
    server.up();
    server
}

fn every_file_is_one_run(protocol: Option<FileProtocol>) {
    let mut remote = protocol.map(FileServer::start);
    let connection = remote
        .as_ref()
        .map(|remote| format!("connection = 'files'\n[connection.files]\nmax = 1\n{}", remote.definition()));
    let job = "[job.a]\nworker = true\nkey = '{{ input.n }}'\n";
    let mut server = Server::new(&format!("{job}{SOURCE}{}", connection.unwrap_or_default()));
    let folder = remote.as_ref().map_or(server.path("in"), |remote| remote.path("in"));
    remote.as_ref().map_or_else(|| fs::create_dir(&folder).unwrap(), |remote| remote.make_folder("in"));
    server.up();
    for step in 0..4 {
        (step * 200..step * 200 + 200)
            .for_each(|n| fs::write(folder.join(format!("{n} é.json")), format!("{{\"n\": {n}}}")).unwrap());
        // They are runs now, and are still being moved.
        await_count(&server, "a", "waiting", step * 200 + 1);
        match &mut remote {
            Some(remote) if step % 2 == 1 => (remote.crash(), remote.up()).1,
            _ => server.crash_and_restart(),
        }
    }
    until("the folder to empty", || (fs::read_dir(&folder).unwrap().count() == 1).then_some(()));
    let mut found = numbers(&server, "a");
    found.sort();
    assert_eq!((found, fs::read_dir(folder.join("done")).unwrap().count()), ((0..800).collect(), 800));
}

#[test]
fn local_files_are_taken_once_through_kills() {
    every_file_is_one_run(None);
}

#[test]
fn files_on_ftp_are_taken_once_through_kills_and_restarts() {
    every_file_is_one_run(Some(FileProtocol::Ftp));
}

#[test]
fn files_on_sftp_are_taken_once_through_kills_and_restarts() {
    every_file_is_one_run(Some(FileProtocol::Sftp));
}

#[test]
fn a_half_written_file_is_not_taken_however_long_its_writer_pauses() {
    let server = local("", "format = 'text'\nenvelope = true\npattern = ['*.csv', '*.part']");
    let mut slow = fs::File::create(server.path("in/slow.csv")).unwrap();
    slow.write_all(b"half").unwrap();
    ["in/a.csv.part", "in/.hidden.csv", "in/other.txt"].iter().for_each(|name| server.write(name, "no"));
    std::os::unix::fs::symlink("../tidegate.toml", server.path("in/link.csv")).unwrap();
    std::thread::sleep(Duration::from_millis(500));
    server.write("in/A.CSV", "\u{feff}a,b\r\n");
    await_count(&server, "a", "waiting", 1);
    slow.write_all(b" and half").unwrap();
    drop(slow);
    await_count(&server, "a", "waiting", 2);
    until("the move", || (!server.path("in/slow.csv").exists()).then_some(()));
    server.write("in/A.CSV", "again");
    await_count(&server, "a", "waiting", 3);
    let found: Vec<_> =
        inputs(&server, "a").iter().map(|input| json!([input["name"], input["body"]])).collect();
    assert_eq!(
        found,
        [json!(["A.CSV", "a,b\r\n"]), json!(["slow.csv", "half and half"]), json!(["A.CSV", "again"])]
    );
    until("both to be kept", || (fs::read_dir(server.path("in/done")).unwrap().count() == 3).then_some(()));
}

#[test]
fn a_marker_says_that_a_file_is_whole_and_a_bad_file_blocks_nothing() {
    let server = local("max_waiting = 2", "marker = '.ok'\nafter = 'delete'");
    let files = [
        ("1", "{".into()),
        ("2", " ".repeat(2 << 20)),
        ("3", "3".into()),
        ("4", "4".into()),
        ("5", "5".into()),
        ("6", "6".into()),
    ];
    for (name, text) in files {
        server.write(&format!("in/{name}"), text);
        (name != "3").then(|| server.write(&format!("in/{name}.ok"), ""));
    }
    await_source(&server, "in", "full");
    let found = inputs(&server, "a");
    assert_eq!(
        (&found[0]["text"], &found[1]["name"], &found[2..]),
        (&json!("{"), &json!("2"), &[json!(4), json!(5)][..])
    );
    has(&server.run(2)["error"], "2 can't be read, and is left where it is");
    has(server.cli_error(&["replay", "1"]), "could not be read");
    server.cli(&["cancel", "3"]);
    until("the last", || (!server.path("in/6").exists()).then_some(()));
    assert_eq!(
        ["1", "2", "3", "4", "4.ok"].map(|name| server.path(&format!("in/{name}")).exists()),
        [false, true, true, false, false]
    );
    assert_eq!(server.count("a", "failed"), 2);
}

#[test]
fn a_marker_that_stayed_says_nothing_of_the_next_file() {
    let server = local("", "format = 'path'\nmarker = '.ok'");
    server.write("in/a", "1");
    server.write("in/a.ok", "");
    await_count(&server, "a", "waiting", 1);
    ["in/a", "in/b", "in/b.ok"].iter().for_each(|name| server.write(name, "22"));
    await_count(&server, "a", "waiting", 2);
    server.write("in/a", "333");
    server.write("in/a.ok", "again");
    await_count(&server, "a", "waiting", 3);
    let found: Vec<_> =
        inputs(&server, "a").iter().map(|input| json!([input["name"], input["size"]])).collect();
    assert_eq!(found, [json!(["a", 1]), json!(["b", 2]), json!(["a", 3])]);
}

#[test]
fn a_file_on_ftp_whose_name_is_not_utf8_is_reported() {
    let remote = FileServer::start(FileProtocol::Ftp);
    remote.make_folder("in");
    fs::write(remote.path("in").join(OsStr::from_bytes(b"M\xe4rz.json")), "1").unwrap();
    let server = Server::start(&format!(
        "[job.a]\nworker = true\n{SOURCE}connection = 'files'\n[connection.files]\n{}",
        remote.definition()
    ));
    await_count(&server, "a", "failed", 1);
    has(&server.run(1)["error"], "rz.json can't be read");
}

#[test]
fn a_file_that_is_kept_is_taken_again_only_when_it_changes() {
    let mut server = local("", "format = 'path'");
    server.write("in/a", "1");
    await_count(&server, "a", "waiting", 1);
    server.kill();
    server.sqlite().execute("DELETE FROM idempotency", []).unwrap();
    fs::rename(server.path("in"), server.path("away")).unwrap();
    server.up();
    has(&await_source(&server, "in", "failing")["problem"], "No such file");
    fs::rename(server.path("away"), server.path("in")).unwrap();
    server.write("in/b", "1");
    await_count(&server, "a", "waiting", 2);
    server.write("in/a", "22");
    await_count(&server, "a", "waiting", 3);
    let found: Vec<_> =
        inputs(&server, "a").iter().map(|input| json!([input["name"], input["size"]])).collect();
    assert_eq!(found, [json!(["a", 1]), json!(["b", 1]), json!(["a", 2])]);
}

#[test]
fn a_file_that_is_still_growing_is_not_taken_although_nobody_has_it_open() {
    let mut server =
        Server::new(&format!("[job.a]\nworker = true\n{}format = 'text'", SOURCE.replacen("50ms", "2s", 1)));
    fs::create_dir(server.path("in")).unwrap();
    server.up();
    // As an upload by another machine looks: empty at first, and then growing for longer than `settle`.
    server.write("in/slow", "");
    for _ in 0..30 {
        std::thread::sleep(Duration::from_millis(100));
        let file = fs::File::options().append(true).open(server.path("in/slow"));
        file.expect("it has not been moved").write_all(b"x").unwrap();
    }
    await_count(&server, "a", "waiting", 1);
    assert_eq!(inputs(&server, "a"), [json!("x".repeat(30))]);
}
