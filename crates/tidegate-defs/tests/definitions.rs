//! Reading definitions as users write them.

use std::time::Duration;

use tidegate_defs::{ChangeKind, Context, Definitions, Json, SourceFile, Sources, Time, Work};

fn sources(text: &str) -> Sources {
    Sources {
        files: vec![SourceFile { name: "t.toml".into(), text: text.into() }],
        folder: "/srv/jobs".into(),
        attachments: Vec::new(),
    }
}

fn parse(text: &str) -> Definitions {
    Definitions::parse(&sources(text)).unwrap_or_else(|found| panic!("{found}")).definitions
}

fn mistakes(text: &str) -> Vec<String> {
    let found = Definitions::parse(&sources(text)).unwrap_err().0;
    found.iter().map(|each| format!("{}: {}; {}", each.line, each.cause, each.fix)).collect()
}

const SAMPLE: &str = r#"zone = "Europe/Berlin"

[gate.erp]
concurrency = 15
rate = "30/s"

[job.sync]
http = { method = "put", url = "https://erp.test/{{ input.id }}", headers = { Authorization = { file = "token" } } }
gates = ["erp"]
key = "{{ input.customer }}"
ordered = true

[job.report]
shell = """
echo one
echo two
"""
schedule = { cron = "30 2 * * *", input = { day = 2027-01-01 } }
"#;

#[test]
fn defaults_depend_on_the_kind() {
    let definitions = parse(SAMPLE);
    let (call, process) = (&definitions.jobs["sync"].terms, &definitions.jobs["report"].terms);
    let minute = Duration::from_secs(60);
    assert_eq!((call.attempts, call.timeout, call.linger), (20, Some(minute), minute));
    assert_eq!((process.attempts, process.timeout, process.lost_after), (1, None, Some(10 * minute)));
}

#[test]
fn a_file_saved_on_windows_means_the_same() {
    let windows = format!("\u{feff}\r\n{}", SAMPLE.replace('\n', "\r\n"));
    assert_eq!(parse(&windows).to_toml(), parse(SAMPLE).to_toml());
}

#[test]
fn the_stored_form_keeps_paths_and_zones() {
    let original = parse(SAMPLE);
    let stored: Definitions = serde_json::from_str(&serde_json::to_string(&original).unwrap()).unwrap();
    assert_eq!(original.changes_to(&stored), []);
    assert!(stored.to_toml().contains("/srv/jobs/token"));
    let moved = stored.extended(&sources("zone = \"UTC\"")).unwrap().definitions;
    let report = &parse(&moved.to_toml()).jobs["report"];
    assert_eq!(report.schedules[0].id, "30 2 * * * Europe/Berlin");
    assert_eq!(report.schedules[0].input.as_str(), r#"{"day":"2027-01-01"}"#);
    assert!(matches!(&report.work, Work::Command(command) if command.dir.as_os_str() == "/srv/jobs"));
}

#[test]
fn every_mistake_is_reported_at_once() {
    let found = mistakes(
        r#"[gate.erp]
concurency = 15
rate = 30
[job.a]
command = "ls -l"
gates = ["epr"]
timeout = 5
[job.b]
http = { url = "https://{{ input.host }}/" }
priority = 10
schedule = { cron = "0 0 30 2 *", zone = "Berlin" }
[job.c]
"#,
    );
    let expected = [
        "2: unknown key `concurency`; did you mean `concurrency`?",
        "3: \"30\" is not a rate",
        "5: `command` must be a list",
        "6: there is no gate \"epr\"",
        "7: `timeout` must be text in quotes, not a whole number; write it like \"30s\"",
        "9: the URL's host comes from the input",
        "10: `priority` is out of range; use a number from 0 to 9",
        "11: this schedule never fires",
        "11: unknown time zone \"Berlin\"; did you mean \"Europe/Berlin\"?",
        "12: job c does not say what to do",
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (found, expected) in found.iter().zip(expected) {
        assert!(found.starts_with(expected), "{found}");
    }
}

#[test]
fn input_can_never_become_code() {
    assert!(mistakes("[job.a]\ncommand = ['{{ input.program }}']")[0].contains("must be named here"));
    assert!(mistakes("[job.a]\ncommand = ['/bin/bash', '-ec', 'echo {{ input.x }}']")[0].contains("as code"));
    parse("[job.a]\ncommand = ['sh', '-c', 'echo \"$1\"', 'sh', '{{ input.x }}']");
    let checked = Definitions::parse(&sources("[job.a]\nshell = 'echo {{ input.x }}'")).unwrap();
    assert!(checked.warnings[0].cause.contains("not a template"));
}

#[test]
fn a_schedule_must_fit_its_job() {
    let found = mistakes("[job.a]\ncommand = ['echo', '{{ input.x }}']\nschedule = { cron = '@daily' }");
    assert!(found[0].contains("input.x is missing"), "{found:?}");
}

#[test]
fn a_body_table_keeps_types() {
    let definitions = parse(
        r#"[job.a]
        http = { url = "http://a.test", body = { id = "{{ input.id }}", note = "\"{{ input.s }}\"", all = [1, true] } }"#,
    );
    let Work::Http(request) = &definitions.jobs["a"].work else { panic!() };
    let input = &Json::parse(r#"{"id": 7, "s": "a\"b"}"#).unwrap();
    let context = Context {
        callback_url: "",
        steps: "{}",
        input,
        id: 1,
        job: "a",
        key: "",
        attempt: 1,
        scheduled_at: Time::ZERO,
    };
    assert_eq!(request.fill_body(&context).unwrap().unwrap(), r#"{"id":7,"note":"\"a\"b\"","all":[1,true]}"#);
}

#[test]
fn a_folder_is_one_set() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    write("a.toml", "[job.a]\nworker = true\ngates = ['g']");
    write("b.TOML", "[gate.g]");
    write(".#a.toml", "not TOML");
    assert!(Definitions::parse(&Sources::read(folder.path()).unwrap()).is_ok());
    write("c.toml", "[gate.g]");
    let found = Definitions::parse(&Sources::read(folder.path()).unwrap()).unwrap_err().0;
    assert!(found[0].file.ends_with("c.toml") && found[0].cause.ends_with("b.TOML"), "{found:?}");
}

#[test]
fn changes_name_each_key() {
    let before = parse(SAMPLE);
    let after =
        before.extended(&sources("[gate.erp]\nconcurrency = 5\n[job.new]\nworker = true\ngates = 'erp'"));
    let changes = before.changes_to(&after.unwrap().definitions);
    assert_eq!((changes.len(), changes[0].kind, &*changes[0].subject), (2, ChangeKind::Added, "job/new"));
    assert_eq!(changes[1].details, ["concurrency: 15 -> 5", "rate: \"30/s\" -> (unset)"]);
}

#[test]
fn mistakes_about_connections_say_what_to_do() {
    let base = "[job.a]\nworker = true\n[connection.db]\nurl = 'postgres://db/a'\n[connection.mq]\nurl = 'mqtt://mq'\nmax = 1\n";
    for (text, said) in [
        ("[connection.x]\nurl = 'postgress://db'", "scheme is unknown"),
        ("[connection.x]\nurl = 'ftp://a'\ntls = true", "ftps:// has TLS"),
        ("[connection.x]\nurl = 'ftp://a'\npassword = 'open'", "is a secret"),
        ("[pool.postgress]\nmax = 1", "did you mean `postgres`"),
        ("[job.b]\nsql = { connection = 'mq', statement = 'SELECT 1' }", "`sql` needs postgres or mysql"),
        ("[job.b]\nsql = { connection = 'db', statement = 'SELECT {{ input.a }}' }", "never a template"),
        ("[job.b]\nsql = { connection = 'bd', statement = 'SELECT 1' }", "there is no connection"),
        ("[source.s]\njob = 'a'\nconnection = 'mq'\ntopic = 'a/#/b'", "a wildcard must be"),
        ("[source.s]\njob = 'a'\ndirectory = 'in'\nmove_to = '.'", "the directory itself"),
        (
            "[source.s]\njob = 'a'\nconnection = 'mq'\ntopic = 't'\n[job.b]\npublish = { connection = 'mq', topic = 't' }",
            "set max = 2",
        ),
    ] {
        let found = Definitions::parse(&Sources::text(format!("{base}{text}"))).unwrap_err().to_string();
        assert!(found.contains(said) && found.contains("1 mistake"), "{text}: {found}");
    }
}

#[test]
fn history_is_kept_for_a_week_and_failures_for_ever() {
    let (retention, week) = (parse(SAMPLE).settings.retention, Some(Duration::from_secs(7 * 86_400)));
    assert_eq!(
        [retention.succeeded, retention.cancelled, retention.expired, retention.failed],
        [week, week, week, None]
    );
}
