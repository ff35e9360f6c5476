//! The parsers that this project wrote, given valid text with random damage. They must answer, and
//! not panic. `TIDEGATE_MUTATIONS` sets how many are tried for each kind of text.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tidegate_defs::{Definitions, Json, SourceFile, Sources, Time};
use tidegate_import::Options;

use crate::servers::{BROKER, DTX, POLICY, PORTLETS, SCHEDULER};

const PIECES: &str = "0 1 -1 7 31 60 9999 4294967296 9223372036854775807 99999999999999999999 1e308 0.0000001 . .. , - / * ? # \
    L W LW % \\ \" ' \0 \r \n \t é 😀 \u{feff} {{ }} [ ] { } < > & = ; : @ | ( ) T Z d h ms never 0000-01-01 9999-12-31 24:00";

const TIMES: [&str; 7] = [
    "[job.a]\nworker = true\nschedule = { cron = '5,10-20/3 2 L,15W JAN-MAR *', zone = 'America/New_York' }",
    "[job.a]\nworker = true\nschedule = { cron = '0 0/5 14 ? * 6#3 2031', dialect = 'quartz' }",
    "[job.a]\nworker = true\nschedule = { rrule = 'FREQ=MONTHLY;INTERVAL=2;BYDAY=-1FR;BYHOUR=9;COUNT=10', start = '2030-01-01 09:00' }",
    "[job.a]\nworker = true\nschedule = { every = '1h30m', start = '2030-01-01T00:00:00+02:00', deadline = '7d' }",
    "[calendar.a]\nweekly = ['Mon-Fri 22:00-06:00']\ndates = ['2030-12-24..2030-12-31', '2030-03-01 22:00..2030-03-02 06:00']",
    "[calendar.a]\ncron = '0 2 * * 0'\nduration = '2d'\nzone = 'Australia/Lord_Howe'",
    "[job.a]\nworker = true\nkey = '{{ input.a[0].b }}-{{ input[\"c\"] | default(1) }}'\ncost = '{{ input.n * 2 }}'\nrate = '2.5/10m'",
];

const ICS: &str = "BEGIN:VCALENDAR\r\nBEGIN:VTIMEZONE\r\nTZID:Own\r\nBEGIN:STANDARD\r\nDTSTART:16011028T030000\r\n\
    RRULE:FREQ=YEARLY;BYDAY=-1SU;BYMONTH=10\r\nTZOFFSETFROM:+0200\r\nTZOFFSETTO:+0100\r\nEND:STANDARD\r\nEND:VTIMEZONE\r\n\
    BEGIN:VEVENT\r\nUID:1\r\nDTSTART;TZID=Own:20300105T220000\r\nDURATION:PT8H\r\nRRULE:FREQ=WEEKLY;BYDAY=SA;UNTIL=20310101T000000Z\r\n\
    EXDATE;TZID=Own:20300112T220000\r\nEND:VEVENT\r\nBEGIN:VEVENT\r\nUID:2\r\nDTSTART;VALUE=DATE:20301225\r\n\
    DTEND;VALUE=DATE:20301227\r\nRDATE;VALUE=DATE:20311225\r\nEND:VEVENT\r\nEND:VCALENDAR\r\n";

fn damage(text: &str, dice: &mut StdRng) -> String {
    let (mut text, pieces) = (text.to_owned(), PIECES.split(' ').collect::<Vec<_>>());
    for _ in 0..dice.random_range(1..4) {
        let start = text.floor_char_boundary(dice.random_range(0..=text.len()));
        let end = text.floor_char_boundary(start + [0, 1, 1, 2, 4, 12].choose(dice).unwrap());
        let new = match dice.random_range(0..6) {
            0 => String::new(),
            1 => text[start..end].repeat(dice.random_range(2..40)),
            _ => pieces.choose(dice).unwrap().to_string(),
        };
        text.replace_range(start..end, &new);
    }
    text
}

/// `read` says whether it accepted the text. Some must be, or the damage would hide what lies deeper.
fn try_damaged(texts: &[&str], read: impl Fn(&str) -> bool) {
    let count: u64 = std::env::var("TIDEGATE_MUTATIONS").map_or(1500, |count| count.parse().unwrap());
    assert!(texts.iter().all(|text| read(text)));
    let is_accepted = |seed: &u64| {
        let mut dice = StdRng::seed_from_u64(*seed);
        let text = damage(texts.choose(&mut dice).unwrap(), &mut dice);
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| read(&text)))
            .unwrap_or_else(|_| panic!("seed {seed}: {text:?}"))
    };
    assert!((count / 50..count).contains(&((0..count).filter(is_accepted).count() as u64)));
}

/// Also uses what it has read, since that is where a wild number does its harm.
fn define(sources: &Sources) -> bool {
    let Ok(checked) = Definitions::parse(sources) else { return false };
    let (definitions, now) = (checked.definitions, Time(1_893_456_000_000_000));
    let input = Json::parse(r#"{"a": [{"b": "é"}], "n": 3, "id": 7, "customer": "x"}"#).unwrap();
    for job in definitions.jobs.values() {
        drop(job.place(&input, None));
        for schedule in &job.schedules {
            let ticks =
                std::iter::successors(Some(now), |after| schedule.after(*after, &definitions.calendars));
            assert!(ticks.take(4).collect::<Vec<_>>().is_sorted_by(|left, right| left < right));
        }
    }
    for calendar in definitions.calendars.values() {
        let periods = calendar.periods(now, now + Duration::from_secs(400 * 86_400));
        assert!(periods.take(4).all(|period| period.start < period.end));
    }
    true
}

#[test]
fn damaged_definitions() {
    let pages = ["definitions", "connections", "scheduling", "routes"].map(|page| {
        std::fs::read_to_string(format!("{}/../../docs/{page}.md", env!("CARGO_MANIFEST_DIR"))).unwrap()
    });
    let blocks = pages.iter().flat_map(|page| page.split("```toml\n").skip(1));
    let blocks: Vec<&str> = blocks.map(|rest| rest.split("```").next().unwrap()).collect();
    try_damaged(&blocks, |text| define(&Sources::text(text)));
}

#[test]
fn damaged_times_and_templates() {
    try_damaged(&TIMES, |text| define(&Sources::text(text)));
}

#[test]
fn damaged_calendar_files() {
    try_damaged(&[ICS], |text| {
        let attachments = vec![SourceFile { name: "a.ics".into(), text: text.into() }];
        define(&Sources { attachments, ..Sources::text("[calendar.a]\nics = 'a.ics'") })
    });
}

#[test]
fn damaged_inputs() {
    let job = Definitions::parse(&Sources::text(TIMES[6])).unwrap().definitions.jobs["a"].clone();
    let input =
        r#"{"a": [{"b": "\u00e9\"\ud83d\ude00"}, [], {}], "c": -1.5e3, "n": 12345678901234567890123}"#;
    try_damaged(&[input], |text| Json::parse(text).map(|input| drop(job.place(&input, None))).is_ok());
}

#[test]
fn damaged_imports_are_refused_or_pass_the_check() {
    let crontab = "MAILTO=ops\nCRON_TZ=Europe/Oslo\nA='x y'\n*/5 1-3 * jan mon-fri cd /a && b%c\\%d\n@weekly true # e\n";
    try_damaged(&[crontab, BROKER, DTX, POLICY, PORTLETS, SCHEDULER], |text| {
        let imported = tidegate_import::import(&[crate::input("old", text)], &Options::default());
        imported.map(|imported| Definitions::parse(&Sources::text(imported.definitions)).unwrap()).is_ok()
    });
}

#[test]
fn a_rule_with_a_character_of_several_bytes_is_refused() {
    assert!(!define(&Sources::text(TIMES[2].replace("-1FR", "-1F😀"))));
}
