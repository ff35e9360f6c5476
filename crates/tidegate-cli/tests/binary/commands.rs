//! `command` and `shell` jobs.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::support::{BINARY, Process, Server, has, outcomes, until};

/// A child, a grandchild that ignores SIGTERM, and an orphan in a session of its own that does too.
const FAMILY: &str = r#"
echo $$ >> pids
sleep 300 & echo $! >> pids
sh -c 'trap "" TERM; sleep 300 & echo $! >> pids; echo $$ >> pids; wait' &
(setsid sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 300' &)
until [ "$(wc -l < pids)" -ge 5 ]; do sleep 0.01; done
"#;

fn family(ending: &str, keys: &str) -> Server {
    let server =
        Server::start(&format!("[job.family]\nshell = '''{FAMILY}{ending}'''\nstop_grace = '300ms'\n{keys}"));
    server.submit("family", json!({}));
    until("the whole family", || (server.read("pids").lines().count() >= 5).then_some(()));
    server
}

fn is_alive(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

fn survivors(server: &Server) -> usize {
    server.read("pids").lines().take(5).filter(|pid| is_alive(pid)).count()
}

#[test]
fn a_timeout_leaves_no_process() {
    let server = family("wait", "timeout = '3s'");
    let run = server.finished(1);
    assert_eq!((survivors(&server), outcomes(&run)), (0, vec!["timed_out"]));
    assert_eq!((&run["state"], &run["error"]), (&json!("failed"), &json!("timed out after 3s")));
}

#[test]
fn a_cancel_leaves_no_process() {
    let server = family("wait", "");
    assert_eq!(survivors(&server), 5);
    server.cli(&["cancel", "1"]);
    assert_eq!((server.finished(1)["state"].as_str(), survivors(&server)), (Some("cancelled"), 0));
}

#[test]
fn a_killed_node_leaves_no_process() {
    let mut server = family("wait", "");
    assert_eq!(survivors(&server), 5);
    server.kill();
    until("the family to end", || (survivors(&server) == 0).then_some(()));
}

#[test]
fn a_restart_waits_for_the_old_processes() {
    let mut server = family("wait", "");
    server.crash_and_restart();
    assert_eq!(survivors(&server), 0);
}

#[test]
fn a_command_that_exits_leaves_no_process() {
    let server = family("exit 0", "");
    assert_eq!((server.finished(1)["state"].as_str(), survivors(&server)), (Some("succeeded"), 0));
}

#[test]
fn a_killed_keeper_fails_its_attempt() {
    let server = Server::start("[job.a]\nshell = 'sleep 300 & echo $PPID $$ $! > pids; wait'");
    server.submit("a", json!({}));
    let pids = until("the command", || Some(server.read("pids")).filter(|pids| pids.ends_with('\n')));
    kill(Pid::from_raw(pids.split(' ').next().unwrap().parse().unwrap()), Signal::SIGKILL).unwrap();
    has(&server.finished(1)["error"], "keeper process failed");
    until("the processes to end", || (!pids.split_whitespace().any(is_alive)).then_some(()));
}

#[test]
fn a_stop_asks_before_it_forces() {
    let server = Server::start(
        "[job.a]\nshell = '''trap 'echo tidied; exit 0' TERM; touch ready; sleep 300 & wait'''\nstop_grace = '1h'",
    );
    server.submit("a", json!({}));
    until("the trap", || server.path("ready").exists().then_some(()));
    server.cli(&["cancel", "1"]);
    let run = server.finished(1);
    assert_eq!((&run["state"], &run["output"]), (&json!("cancelled"), &json!("tidied")));
}

#[test]
fn the_input_arrives_byte_for_byte_and_as_data() {
    let server = Server::start(
        "[job.cat]\ncommand = ['cat']\n[job.args]\ncommand = ['printf', '[%s]', '{{ input.a }}', 'n={{ input.n }}']",
    );
    let input =
        r#"{"n": 123456789012345678901234567890.10, "z": "\u0000", "a": "$(touch x); 'b' {{ run.id }}"}"#;
    assert_eq!(server.cli(&["submit", "cat", input, "--wait"]), input);
    assert_eq!(
        server.cli(&["submit", "args", input, "--wait"]),
        "[$(touch x); 'b' {{ run.id }}][n=123456789012345678901234567890.10]"
    );
    has(server.cli_error(&["submit", "args", r#"{"a": "\u0000", "n": 1}"#]), "input.a has '\\0'");
    let large = json!("x".repeat(900_000));
    assert_eq!(server.finished(server.submit("cat", large.clone()))["output"], large);
}

#[test]
fn the_environment_is_clean() {
    let mut server = Server::new(
        "[job.env]\ncommand = ['env']\nenv = { A = '{{ input.a }}', B = { env = 'SOURCE' }, C = { file = 'secret' } }\n\
         [job.lacking]\ncommand = ['env']\nenv = { B = { env = 'UNSET' } }",
    );
    server.write("secret", "\u{feff}from a file\r\n");
    server.env =
        vec![("SOURCE", "from the node".into()), ("LC_TIME", "C".into()), ("HOME", "/home/node".into())];
    server.up();
    let printed = server.cli(&["submit", "env", r#"{"a": 1}"#, "--wait"]);
    let mut lines: Vec<&str> = printed.lines().filter(|line| !line.starts_with("PATH=")).collect();
    lines.sort_unstable();
    let expected = "A=1|B=[secret]|C=[secret]|HOME=/home/node|LC_TIME=C|TIDEGATE_ATTEMPT=1|TIDEGATE_RUN_ID=1";
    assert_eq!(lines.join("|"), expected);
    assert!(!server.cli(&["logs", "1"]).contains("from "));
    has(
        server.cli_error(&["submit", "lacking", "--wait"]),
        "can't read a secret from the environment variable UNSET",
    );
    assert!(!server.get("/v1/definitions").to_string().contains("from "));
}

#[test]
fn a_secret_reaches_the_command_as_it_was_meant() {
    let server =
        Server::start("[job.a]\nshell = 'test \"$S\" = \"from a file\"'\nenv = { S = { file = 'secret' } }");
    server.write("secret", "\u{feff}from a file\r\n");
    server.cli(&["submit", "a", "--wait"]);
    std::fs::remove_file(server.path("secret")).unwrap();
    assert!(server.program("mkfifo").arg("secret").status().unwrap().success());
    has(server.cli_error(&["submit", "a", "--wait"]), "it is not a small, regular file");
}

#[test]
fn a_command_that_ended_in_time_is_judged_by_its_exit() {
    let server = Server::start(
        "[job.a]\nshell = '''(trap '' TERM; touch ready; sleep 300) & until [ -e ready ]; do sleep 0.01; done'''\ntimeout = '3s'\nstop_grace = '4s'\n\
         [job.b]\nshell = 'sleep 300 & kill -34 $$'",
    );
    assert_eq!(outcomes(&server.finished(server.submit("a", json!({})))), ["succeeded"]);
    has(server.cli_error(&["submit", "b", "--wait"]), "killed by signal 34");
}

#[test]
fn exit_codes_are_mapped() {
    let server = Server::start(
        "[job.a]\nshell = 'echo oops >&2; exit $CODE'\nenv = { CODE = '{{ input }}' }\nattempts = 2\nbackoff = '1ms'\n\
         exit_codes = { warning = [1], fatal = [2] }\n[job.missing]\ncommand = ['./nothing']\n[job.signal]\nshell = 'kill -9 $$'",
    );
    let [warned, fatal, retried] = [1, 2, 3].map(|code| server.finished(server.submit("a", json!(code))));
    assert_eq!((&warned["state"], &warned["warning"]), (&json!("succeeded"), &json!("exit code 1: oops")));
    assert_eq!((outcomes(&fatal), outcomes(&retried)), (vec!["failed"], vec!["failed"; 2]));
    has(server.cli_error(&["submit", "missing", "--wait"]), "can't start ./nothing");
    has(server.cli_error(&["submit", "signal", "--wait"]), "killed by SIGKILL");
}

#[test]
fn a_command_runs_as_its_user_or_says_why_not() {
    let server = Server::start(
        "[job.a]\ncommand = ['id', '-un']\nuser = 'nobody'\ndir = '/'\n[job.b]\ncommand = ['true']\nuser = 'no-such-user'",
    );
    let run = server.finished(server.submit("a", json!({})));
    if nix::unistd::geteuid().is_root() {
        assert_eq!(run["output"], "nobody");
    } else {
        has(&run["error"], "only a node that runs as root");
    }
    has(server.cli_error(&["submit", "b", "--wait"]), "there is no user no-such-user");
}

#[test]
fn a_log_is_followed_live_and_through_a_retry() {
    let server = Server::start(
        "[job.a]\nshell = 'echo try $TIDEGATE_ATTEMPT; until [ -e go ]; do sleep 0.01; done; echo end >&2; [ $TIDEGATE_ATTEMPT = 2 ]'\n\
         attempts = 2\nbackoff = '1ms'",
    );
    server.submit("a", json!({}));
    let mut follower = Process(
        server.program(BINARY).args(["logs", "1", "--follow"]).stdout(Stdio::piped()).spawn().unwrap(),
    );
    let mut lines = BufReader::new(follower.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "try 1");
    server.write("go", "");
    assert_eq!(lines.collect::<Vec<_>>(), ["end", "[attempt 2]", "try 2", "end"]);
    assert!(follower.wait().success());
    assert_eq!(server.cli(&["logs", "1", "--attempt", "1"]), "try 1\nend");
}

#[test]
fn a_flood_of_output_keeps_its_end() {
    let server = Server::start("[job.a]\nshell = 'yes 0123456789 | head -c 30000000; echo; echo the end'");
    let run = server.finished(server.submit("a", json!({})));
    let (log, output) = (server.cli(&["logs", "1"]), run["output"].as_str().unwrap());
    assert!(
        log.starts_with('[')
            && log.contains("bytes were not kept]")
            && log.ends_with("the end")
            && log.len() < 2_200_000
    );
    assert!(output.ends_with("the end") && output.len() <= 64 << 10);
    assert!(output.starts_with("[only a part is kept] "));
}

#[test]
fn a_command_that_was_stopped_lingers_if_its_job_says_so() {
    let server = Server::start(
        "[job.a]\ncommand = ['sleep', '300']\ntimeout = '200ms'\nlinger = '1h'\nconcurrency = 1",
    );
    server.finished(server.submit("a", json!({})));
    has(server.why(server.submit("a", json!({}))), "1 by work that may still be running");
}

#[test]
fn an_input_never_becomes_an_option() {
    let server = Server::start(
        r#"[job.bare]
        command = ["echo", "{{ input.x }}", "{{ '-v' if input.x else '' }}", "--x={{ input.x }}"]
        [job.after]
        command = ["echo", "--", "{{ input.x }}"]"#,
    );
    has(server.cli_error(&["submit", "bare", r#"{"x": "-e"}"#]), r#""-e" would be taken for an option"#);
    assert_eq!(server.cli(&["submit", "bare", r#"{"x": -5}"#, "--wait"]), "-5 -v --x=-5");
    assert_eq!(server.cli(&["submit", "after", r#"{"x": "-e"}"#, "--wait"]), "-- -e");
}

#[test]
fn commands_have_slots_of_their_own() {
    let server =
        Server::start_with("[job.a]\ncommand = ['sleep', '300']", &["--command-slots", "1", "--node", "n"]);
    let (_, second) = (server.submit("a", json!({})), server.submit("a", json!({})));
    assert_eq!(server.why(second), "node n is full: 1 of 1 command slots in use");
}

#[test]
fn an_orphan_that_exits_first_does_not_give_its_code_to_the_command() {
    let server = Server::start(
        r#"[job.a]
shell = '''
(sh -c 'echo $$ > orphan$TIDEGATE_RUN_ID; sleep 0.1; exit 9' &)
until [ -s orphan$TIDEGATE_RUN_ID ] && ! kill -0 $(cat orphan$TIDEGATE_RUN_ID) 2> /dev/null; do sleep 0.01; done
exit $CODE'''
env = { CODE = "{{ input }}" }"#,
    );
    let runs = [0, 3, 0, 4].map(|code| server.submit("a", json!(code)));
    assert_eq!(
        runs.map(|id| server.finished(id)["error"].clone()),
        [json!(null), json!("exit code 3"), json!(null), json!("exit code 4")]
    );
}
