use std::process::Command;

use tidegate_defs::{Definitions, Sources, Work};
use tidegate_import::Verdict::{Mapped, NeedsPerson, NotNeeded};
use tidegate_import::{Imported, Options};

use crate::{assert_defines, import, settings};

fn in_oslo(text: &str) -> Imported {
    import(&[("tab", text)], &Options { zone: Some("Europe/Oslo".into()), ..Options::default() })
}

fn jobs(imported: &Imported) -> toml::Table {
    imported.definitions.parse::<toml::Table>().unwrap()["job"].as_table().unwrap().clone()
}

#[test]
fn variables_apply_to_the_lines_below_them() {
    let imported = in_oslo(
        "# Nightly\n10 3 13 * FRI\t/opt/sweep --all\n\nSHELL=/bin/bash\nHOME = /srv\nCRON_TZ=Asia/Seoul\n\
         MAILTO=ops\nNOTE=' a b '\n@MIDNIGHT LANG=C /opt/sweep\nMAILTO=\"\"\n",
    );
    assert_defines(
        &imported,
        r#"
        [job.tab-sweep]
        shell = "/opt/sweep --all"
        schedule = { cron = "10 3 13 * fri", zone = "Europe/Oslo", overlap = "allow", missed = "skip" }
        [job.tab-sweep-2]
        command = ["/bin/bash", "-c", "LANG=C /opt/sweep"]
        schedule = { cron = "@daily", zone = "Asia/Seoul", overlap = "allow", missed = "skip" }
        dir = "/srv"
        env = { SHELL = "/bin/bash", HOME = "/srv", MAILTO = "ops", NOTE = " a b " }
        "#,
    );
    assert_eq!(
        settings(&imported, Mapped),
        [
            "line 2: 10 3 13 * FRI",
            "line 4: SHELL",
            "line 5: HOME",
            "line 6: CRON_TZ",
            "line 8: NOTE",
            "line 9: @MIDNIGHT"
        ]
    );
    assert_eq!(settings(&imported, NeedsPerson), ["line 7: MAILTO", "working directory"]);
    assert_eq!(settings(&imported, NotNeeded), ["line 10: MAILTO"]);
}

#[test]
fn every_word_for_a_time_is_scheduled() {
    for word in ["hourly", "daily", "midnight", "weekly", "monthly", "yearly", "annually"] {
        assert_eq!(settings(&in_oslo(&format!("@{word} true")), Mapped), [format!("line 1: @{word}")]);
    }
}

#[test]
fn a_user_column_is_kept_and_needs_a_person() {
    let text = "HOME=/\n-*/7 * * * * backup -n dump\n";
    let imported = import(&[("/etc/cron.d/db", text)], &Options { system: true, ..Options::default() });
    assert_defines(
        &imported,
        r#"
        [job.db-dump]
        shell = "dump"
        schedule = { cron = "*/7 * * * *", overlap = "allow", missed = "skip" }
        user = "backup"
        dir = "/"
        env = { HOME = "/" }
        "#,
    );
    assert_eq!(settings(&imported, NeedsPerson), ["line 2: user", "time zone"]);
    assert_eq!(settings(&imported, NotNeeded), ["line 2: -", "line 2: -n"]);
    assert_eq!(settings(&in_oslo("HOME=/\n@daily root dump"), NeedsPerson), ["line 2: user"]);
}

#[test]
fn a_line_that_cannot_be_scheduled_keeps_its_job() {
    let imported = in_oslo("@reboot a\n61 * * * * b\n0 0 30 2 * c\n1 2 3\nCRON_TZ=Mars\n@daily d\n");
    assert_defines(
        &imported,
        "job = { tab-a.shell = 'a', tab-b.shell = 'b', tab-c.shell = 'c', tab-d.shell = 'd' }",
    );
    assert_eq!(
        settings(&imported, NeedsPerson),
        [
            "line 1: @reboot",
            "line 2: 61 * * * *",
            "line 3: 0 0 30 2 *",
            "line 4",
            "line 5: CRON_TZ",
            "line 6: @daily",
            "working directory"
        ]
    );
}

#[test]
fn a_percent_sign_starts_stdin_unless_it_is_escaped() {
    for (command, expected) in [
        (r"echo 5\% 'a\%'", "5% a%\n"),
        (r#"true; cat # all%it's $HOME%%"9\%" `x`"#, "it's $HOME\n\n\"9%\" `x`\n"),
        ("cat%one%", "one\n"),
        (r"printf \%s a\\%unread", r"a\"),
    ] {
        let jobs = jobs(&in_oslo(&format!("@daily {command}")));
        let line = jobs.values().next().unwrap()["shell"].as_str().unwrap();
        let ran = Command::new("/bin/sh").args(["-c", line]).output().unwrap();
        assert_eq!(String::from_utf8(ran.stdout).unwrap(), expected);
    }
}

#[test]
fn a_line_may_end_with_a_carriage_return_alone() {
    assert_eq!(jobs(&in_oslo("0 1 * * * first\r0 2 * * * second\r")).len(), 2);
}

#[test]
fn braces_and_quotes_stay_text() {
    let imported = in_oslo("SHELL=/bin/bash\nA.B={{ x }}\"\"\" [job.y]\n@daily ps --format '{{.Id}}'\n");
    let job = &jobs(&imported)["tab-ps"];
    assert_eq!(job["shell"].as_str(), Some(r"exec /bin/bash -c 'ps --format '\''{{.Id}}'\'''"));
    assert_eq!(job["env"]["A.B"].as_str(), Some(r#"{{ '{{' }} x }}""" [job.y]"#));
    let definitions = Definitions::parse(&Sources::text(&imported.definitions)).unwrap().definitions;
    assert!(matches!(&definitions.jobs["tab-ps"].work, Work::Command(command) if command.env.len() == 2));
}

#[test]
fn names_are_valid_and_unique_across_files() {
    let long = format!("@daily {0}\n@daily {0}", "x".repeat(200));
    let files = [("a/ü", "@daily (é)"), ("b/ü", "@daily (é)"), (".my tab", long.as_str())];
    let cut = format!("my-tab-{}", "x".repeat(83));
    let names: Vec<String> = jobs(&import(&files, &Options::default())).keys().cloned().collect();
    assert_eq!(names, ["job", "job-2", &cut, &format!("{cut}-2")]);
}

#[test]
fn a_variable_that_only_cron_sets_needs_a_person() {
    let imported =
        in_oslo("HOME=/\nSHELL=/bin/sh\n@daily echo $SHELL $USERS\n@daily ls /${LOGNAME}/$USER.d\n");
    assert_eq!(settings(&imported, NeedsPerson), ["line 4: LOGNAME", "line 4: USER"]);
}

#[test]
fn a_program_in_the_user_column_is_noticed() {
    let imported = import(&[("tab", "@daily /bin/sh a.sh")], &Options { system: true, ..Options::default() });
    assert!(imported.remarks.iter().any(|each| each.detail.ends_with("leave out --system")));
}

#[test]
fn a_job_is_named_for_its_work_and_a_stray_percent_sign_is_pointed_out() {
    let text = "HOME=/\n@daily cd /srv && bin/sync.sh $(date +%F)\n@daily flock -n /tmp/a.lock /opt/mirror\n@daily cat%Good day\n";
    let imported = import(&[("mine", text)], &Options { zone: Some("UTC".into()), ..Options::default() });
    let jobs = imported.definitions.parse::<toml::Table>().unwrap()["job"].clone();
    let mut names: Vec<_> = jobs.as_table().unwrap().keys().collect();
    names.sort();
    assert_eq!(names, ["mine-cat", "mine-mirror", "mine-sync.sh"]);
    assert_eq!(settings(&imported, tidegate_import::Verdict::NeedsPerson), ["line 2: %"]);
}
