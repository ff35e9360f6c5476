//! The month-end example, on three nodes.

use std::path::Path;

use serde_json::json;
use tidegate_lab::{Postgres, url};

use crate::support::{ROOT, Server, has, outcomes, until};

#[test]
fn the_month_is_closed_although_a_node_is_killed_in_the_middle() {
    let (database, home) = (Postgres::start(), Server::new(""));
    let example = Path::new(ROOT).join("examples/month-end");
    for file in ["holidays.ics", "ledger.py"] {
        std::fs::copy(example.join(file), home.path(file)).unwrap();
    }
    // The first attempt to lock lasts until it is killed.
    let pause = "time.sleep(300 if os.environ['TIDEGATE_ATTEMPT'] == '1' else 0)";
    home.write("ledger.py", home.read("ledger.py").replace("time.sleep(1)", pause));
    // The test may run during the example's maintenance, or at its tick.
    let definitions = std::fs::read_to_string(example.join("tidegate.toml")).unwrap();
    let definitions = definitions
        .replace("BYHOUR=3\"", "BYHOUR=3\"\nstart = 2999-01-01")
        .replace("deadline = \"6h\"", "deadline = \"6h\", start = 2999-01-01");
    home.write("tidegate.toml", definitions);
    let start = |arguments: &[&str]| {
        let mut node = Server::new("");
        node.arguments = [home.path("tidegate.toml").to_str().unwrap(), "--store", &url(database.port)]
            .iter()
            .chain(arguments)
            .map(ToString::to_string)
            .collect();
        node.up();
        node
    };
    let front = start(&["--node", "front"]);
    let big = |name| start(&["--node", name, "--label", "big", "--public-url", &front.url]);
    let mut big = [big("big0"), big("big1")];
    // The last of this December is a holiday, and the last of May a Saturday.
    assert_eq!(
        front.cli(&["next", "close", "--after", "2999-12-01", "-n", "1"]),
        "2999-12-30T18:00:00+01:00"
    );
    assert_eq!(
        front.cli(&["next", "close", "--after", "3000-05-01", "-n", "1"]),
        "3000-05-30T18:00:00+02:00"
    );

    let post = |count| (0..count).map(|_| front.submit("post", json!({"amount": 5}))).collect::<Vec<_>>();
    post(4).into_iter().for_each(|run| _ = front.finished(run));
    let close = front.submit("close", json!({}));
    let step = |name: &str| until(name, || front.run(close)["output"][name]["run"].as_u64());
    front.await_state(step("reconcile"), "awaiting");
    has(front.cli(&["why", &close.to_string()]), "step reconcile is run");

    // At any hour, they then take longer than the bank does to answer.
    front.cli(&["limit", "job/post", "concurrency=1"]);
    let postings = post(60);
    let bank = home.program(home.path("ledger.py").to_str().unwrap()).arg("bank").output().unwrap();
    has(String::from_utf8_lossy(&bank.stdout), "\"accepted\":true");
    until("the lock", || home.read("books/journal").contains("lock\n").then_some(()));
    let lock = step("lock");
    let victim = usize::from(front.run(lock)["attempts"][0]["node"] == "big1");
    big[victim].kill();
    assert!(front.count("post", "waiting") > 0, "the lock waited for all of the postings");
    front.cli(&["limit", "job/post", "--clear"]);
    big[victim].up();

    let closed = front.finished(close);
    assert_eq!(closed["state"], "succeeded", "{closed}");
    assert_eq!(closed["output"]["report"]["output"], "Closed: the bank agrees on 20.");
    assert_eq!(closed["output"]["alert"]["state"], "skipped");
    assert_eq!(outcomes(&front.run(lock)), ["lost", "succeeded"]);
    assert!(postings.iter().all(|run| front.finished(*run)["state"] == "succeeded"));
    let node_of = |run: u64| front.run(run)["attempts"][0]["node"].as_str().unwrap().to_owned();
    assert!(["total", "reconcile", "lock"].iter().all(|name| node_of(step(name)).starts_with("big")));
    assert!(postings.iter().any(|run| node_of(*run) == "front"));
    let journal = home.read("books/journal");
    let lines: Vec<&str> = journal.lines().collect();
    for (at, _) in lines.iter().enumerate().filter(|(_, line)| line.starts_with("lock")) {
        let count = |word: &str| lines[..at].iter().filter(|line| line.starts_with(word)).count();
        assert_eq!(count("post "), count("posted "), "a posting overlapped the lock:\n{journal}");
    }
    has(journal, "lock\nlocked\n");
}

#[test]
fn an_awaiting_run_survives_a_restart_of_every_node() {
    let database = Postgres::start();
    let definitions = "[job.a]\nshell = 'echo $TIDEGATE_CALLBACK_URL > url'\nasync = true\nconcurrency = 1";
    let mut nodes =
        ["a", "b", "c"].map(|name| Server::node(definitions, &url(database.port), &["--node", name]));
    let [first, second] = [0, 1].map(|index| nodes[index].submit("a", json!({})));
    nodes[2].await_state(first, "awaiting");
    let address: String = nodes.iter().map(|node| node.read("url")).collect();
    let path = &address.trim()[address.find("/v1/").unwrap()..];
    nodes.iter_mut().for_each(Server::kill);
    nodes.iter_mut().for_each(Server::up);
    assert_eq!(nodes[0].run(first)["state"], "awaiting");
    has(nodes[1].why(second), "job a is full: 1 of 1");
    let answers = std::thread::scope(|scope| {
        let send = |node: &Server| node.raw("", "POST", path, r#"{"state": "succeeded"}"#).text().unwrap();
        let calls: Vec<_> = nodes.iter().chain(&nodes).map(|node| scope.spawn(move || send(node))).collect();
        calls.into_iter().map(|call| call.join().unwrap()).collect::<String>()
    });
    assert_eq!(
        (answers.matches("\"accepted\":true").count(), answers.matches("\"accepted\":false").count()),
        (1, 5)
    );
    assert_eq!(outcomes(&nodes[0].finished(first)), ["succeeded"]);
    nodes[0].await_state(second, "awaiting");
}
