//! `doctor`.

use serde_json::json;

use crate::support::{Backend, Reply, Server, has};

/// What it prints, with one space between words.
pub fn findings(server: &Server) -> String {
    String::from_utf8_lossy(&server.output(&["doctor"]).stdout)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn the_doctor_fails_only_on_an_error() {
    let server = Server::start("[job.a]\nshell = 'true'\n");
    has(server.cli(&["doctor"]), "ok       store");
    server.write("more.toml", "[job.lost]\ncommand = ['no-such-program']\n");
    server.cli(&["apply", "more.toml"]);
    let output = server.output(&["doctor"]);
    has(String::from_utf8_lossy(&output.stdout), "no-such-program");
    assert!(!output.status.success());
    has(server.cli(&["completions", "bash"]), "doctor");
    has(server.cli(&["schema"]), "json-schema.org");
}

#[test]
fn sqlite_the_doctor_names_what_jobs_lack() {
    let server = Server::start("[job.old]\nworker = true");
    server.submit("old", json!({}));
    server.write(
        "tidegate.toml",
        "[job.secret]\nshell = 'true'\nenv = { KEY = { env = 'UNSET' } }\n[job.homeless]\nshell = 'true'\ndir = 'gone'
        [job.gpu]\ncommand = ['only-on-that-node']\n[assignment.gpu]\nmatch = { jobs = 'gpu' }\nnodes = 'gpu'\nexclusive = true
        [calendar.past]\ndates = '2020-01-01'",
    );
    server.cli(&["apply", "tidegate.toml", "--prune"]);
    let found = findings(&server);
    for part in [
        "error job/secret: on node ",
        "a secret can't be read from the environment variable UNSET",
        "error job/homeless: on node ",
        "there is no folder ",
        "error job/gpu: no node that is up would run it",
        "warning job/old: it is no longer defined, and has unfinished runs (1)",
        "warning calendar/past: it has no periods left",
    ] {
        has(&found, part);
    }
    assert!(!found.contains("only-on-that-node"), "{found}");
    assert_eq!(server.cli_error(&["doctor"]), "error: found 3 errors");
}

#[test]
fn sqlite_the_doctor_warns_of_a_job_that_can_crowd_out_an_async_one_until_it_is_limited() {
    let backend = Backend::start(|_| Reply::Status(200));
    let jobs = format!(
        "[job.hand]\nasync = true\nhttp = {{ url = '{0}' }}\n[job.bulk]\nhttp = {{ url = '{0}' }}\n",
        backend.url
    );
    let server = Server::start(&jobs);
    has(
        findings(&server),
        "warning job/bulk: it has no limit, so it can take every slot that the `async` job hand needs",
    );
    for cure in [
        "concurrency = 5",
        "[assignment.all]\nslots = 5\nmatch = { jobs = 'bulk' }\n[assignment.rest]\nmatch = { jobs = 'hand' }",
    ] {
        server.write("tidegate.toml", format!("{jobs}{cure}"));
        server.cli(&["apply", "tidegate.toml"]);
        has(findings(&server), "ok jobs: every job has a place to run");
    }
}
