//! Changing limits live, and hearing of rates.

use serde_json::json;

use crate::support::{Counted, Server, Traffic, has, until};

const JOBS: &str =
    "[gate.erp]\nconcurrency = 10\n[job.a]\nworker = true\ngates = 'erp'\nconcurrency = 2\nrate = '1000/s'";

fn table(text: &str) -> Vec<String> {
    text.lines().skip(1).map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn a_policy_wins_key_by_key_and_outlasts_apply_and_restart() {
    let mut server = Server::start(JOBS);
    (0..9).for_each(|_| _ = server.submit("a", json!({})));
    let fill = |server: &Server, running: u64| {
        until("the runs to start", || {
            server.work(json!({"jobs": ["a"], "max": 9}));
            (server.count("a", "running") == running).then_some(())
        });
        has(server.why(9), &format!("{running} of {running} in use"));
    };
    fill(&server, 2);
    server.cli(&["policy", "set", "wide", "concurrency=4", "max_waiting=50"]);
    let limits = server.cli(&["policy", "attach", "wide", "job/a"]);
    assert_eq!(
        table(&limits),
        ["concurrency 4 policy/wide", "rate 1000/s definitions", "max_waiting 50 policy/wide"]
    );
    fill(&server, 4);
    server.cli(&["policy", "set", "wide", "concurrency=5", "rate=unlimited", "max_waiting="]);
    server.write("tidegate.toml", JOBS.replace("concurrency = 2", "concurrency = 3"));
    server.cli(&["apply", "--prune"]);
    server.crash_and_restart();
    fill(&server, 5);
    assert_eq!(
        table(&server.cli(&["limit", "job/a"])),
        ["concurrency 5 policy/wide", "rate unlimited policy/wide"]
    );
    assert_eq!(
        server.get("/v1/policies/wide"),
        json!({"name": "wide", "keys": {"concurrency": 5, "rate": "unlimited"}, "attached": ["job/a"]})
    );
    has(server.cli(&["policy", "list"]), "job/a");

    has(server.cli_error(&["policy", "delete", "wide"]), "attached to job a; detach it first");
    assert_eq!(
        table(&server.cli(&["policy", "detach", "job/a"])),
        ["concurrency 3 definitions", "rate 1000/s definitions"]
    );
    server.cli(&["policy", "delete", "wide"]);
    let kinds: Vec<_> = server
        .events("operator.policy_*")
        .iter()
        .map(|event| event["type"].as_str().unwrap()[16..].to_owned())
        .collect();
    assert_eq!(kinds, ["set", "attach", "set", "detach", "delete"]);
}

#[test]
fn a_limit_only_tightens_and_ends_by_itself() {
    let server = Server::start(JOBS);
    has(server.cli_error(&["limit", "gate/erp", "concurrency=11"]), "would loosen gate erp, which has 10");
    has(server.cli_error(&["limit", "gate/erp", "ordered=true"]), "use a policy");
    has(server.cli(&["limit", "gate/erp", "concurrency=0", "--for", "4s"]), "limit by admin, ends in");
    server.cli(&["limit", "gate/erp", "rate=5/s", "--for", "2h"]);
    let run = server.submit("a", json!({}));
    assert_eq!(server.work(json!({"jobs": ["a"], "wait": 60}))["attempts"][0]["run"], run);
    let ended = &server.events("limit.ended")[0];
    assert!(ended["at"].as_str() <= server.run(run)["attempts"][0]["started_at"].as_str());
    // A policy that is tighter still wins.
    server.cli(&["policy", "set", "slow", "rate=1/s"]);
    assert_eq!(
        table(&server.cli(&["policy", "attach", "slow", "gate/erp"])),
        ["concurrency 10 definitions", "rate 1/s policy/slow"]
    );
    has(server.cli(&["policy", "detach", "gate/erp"]), "5/s");
    assert_eq!(table(&server.cli(&["limit", "gate/erp", "--clear"])), ["concurrency 10 definitions"]);
}

#[test]
fn mistakes_in_policies_are_named_and_change_nothing() {
    let server = Server::start(JOBS);
    for (arguments, part) in [
        (&["policy", "set", "p", "concurency=1"][..], "did you mean `concurrency`?"),
        (&["policy", "set", "p", "rate=fast"], "is not a rate"),
        (&["policy", "set", "p", "breaker.samples=5"], "needs `average_time` or `failure_rate`"),
        (&["policy", "set", "p", "concurrency"], "write KEY=VALUE"),
        (&["policy", "attach", "p", "job/a"], "there is no policy p"),
        (&["limit", "gate/erq", "rate=1/s"], "did you mean erp?"),
    ] {
        has(server.cli_error(arguments), part);
    }
    assert_eq!(server.get("/v1/policies")["policies"], json!([]));
}

#[test]
fn a_policy_can_order_a_backlog_and_give_a_timeout() {
    let server = Server::start(&format!("{JOBS}\n[job.slow]\ncommand = ['sleep', '100']\ngates = 'erp'"));
    (0..3).for_each(|_| _ = server.submit("a", json!({})));
    server.cli(&["policy", "set", "strict", "ordered=true"]);
    server.cli(&["policy", "attach", "strict", "job/a"]);
    has(server.why(2), "job a is ordered, and run 1 goes first");
    server.call("PUT", "/v1/policies/quick", &json!({"timeout": "100ms"}));
    server.call("PUT", "/v1/gates/erp/policy", &json!({"policy": "quick"}));
    assert_eq!(table(&server.cli(&["limit", "job/slow"])), ["timeout 100ms policy/quick"]);
    assert_eq!(server.finished(server.submit("slow", json!({})))["error"], "timed out after 100ms");
}

#[test]
fn arrivals_from_all_inputs_are_summed_and_each_crossing_is_told_once() {
    let counted = Counted::start();
    let server = Server::start(&counted.fill(
        "[gate.erp]\nnotify_rate = '100/4s'\nnotify_window = '4s'\n[job.a]\nworker = true\ngates = 'erp'\n\
         [route.a]\npath = '/'\nupstream = 'URL'\ngates = 'erp'",
    ));
    let submit = |count| server.post("/v1/runs/batch", json!({"runs": vec![json!({"job": "a"}); count]}));
    submit(70);
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert!(server.events("rate.*").is_empty());
    let mut wire = server.wire();
    (0..50).for_each(|_| _ = wire.get("/").answer());
    has(&server.await_events("rate.above", 1)[0]["message"], "gate erp is above 100/4s");
    let traffic = Traffic::start(&server, "/sleep/5", 2);
    traffic.await_more(200, 300);
    traffic.finish();
    server.await_events("rate.below", 1);
    submit(101);
    let kinds: Vec<_> = server.await_events("rate.*", 3).iter().map(|event| event["type"].clone()).collect();
    assert_eq!(kinds, ["rate.above", "rate.below", "rate.above"]);
}

#[test]
fn why_says_who_set_the_limit_that_is_in_the_way() {
    let server = Server::start("[job.a]\ncommand = ['true']");
    server.cli(&["policy", "set", "shut", "rate=0/s"]);
    server.cli(&["policy", "attach", "shut", "job/a"]);
    server.cli(&["limit", "job/a", "concurrency=0", "--for", "2h"]);
    let why = server.why(server.submit("a", json!({})));
    has(&why, "its limit is 0 (set by admin, for another ");
    has(&why, "its rate is 0 (set by policy shut)");
}
