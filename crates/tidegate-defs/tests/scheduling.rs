//! Schedules, calendars, and the mistakes that can be made with the scheduling rules.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::ToSpan;
use tidegate_defs::{Calendar, Definitions, Moment, Sources, Time, show_in, zone};

fn parse(text: &str) -> Definitions {
    Definitions::parse(&Sources::text(text)).unwrap_or_else(|found| panic!("{found}")).definitions
}

const CALENDARS: &str = "zone = 'Europe/Berlin'\n[calendar.weekend]\nweekly = 'Sat,Sun'\n[calendar.off]\ndates = ['2030-05-30..2030-05-31', 2030-12-31]\n";

fn ticks(keys: &str, after: &str, count: usize) -> String {
    let definitions = parse(&format!("{CALENDARS}[job.a]\nworker = true\nschedule = {{ {keys} }}"));
    // As it is after being stored.
    let stored: Definitions = serde_json::from_str(&serde_json::to_string(&definitions).unwrap()).unwrap();
    let schedule = &stored.jobs["a"].schedules[0];
    let ticks = schedule.ticks(after.parse::<Moment>().unwrap().start(&schedule.zone), &stored.calendars);
    ticks
        .take(count)
        .map(|tick| show_in(tick, &schedule.zone)[5..16].to_owned())
        .collect::<Vec<_>>()
        .join(" ")
}

fn periods(calendar: &Calendar, from: &str, to: &str) -> Vec<String> {
    let [from, to] = [from, to].map(|text| text.parse::<Moment>().unwrap().start(&calendar.zone));
    let show = |time| show_in(time, &calendar.zone)[5..16].to_owned();
    calendar.periods(from, to).map(|period| format!("{} {}", show(period.start), show(period.end))).collect()
}

#[test]
fn each_way_to_say_when_gives_its_ticks() {
    for (keys, expected) in [
        ("every = '12h', start = 2030-03-30T09:00:00", "03-30T09:00 03-30T21:00 03-31T10:00"),
        ("every = '1d', start = '2030-03-30 09:00'", "03-30T09:00 03-31T09:00 04-01T09:00"),
        ("at = '2030-01-15 09:00[Asia/Tokyo]'", "01-15T01:00"),
        ("rrule = 'FREQ=MONTHLY; BYDAY=MO, 1FR', start = 2030-01-25", "01-28T00:00 02-01T00:00 02-04T00:00"),
        ("rrule = 'FREQ=MONTHLY;BYDAY=TH,1FR', start = 2030-01-25", "01-31T00:00 02-01T00:00 02-07T00:00"),
        ("rrule = 'FREQ=YEARLY;BYDAY=TU,1FR', start = 2030-12-25", "12-31T00:00 01-03T00:00 01-07T00:00"),
        ("every = '15m'", "01-01T00:15 01-01T00:30 01-01T00:45"),
        ("at = ['2030-02-01 08:00', 2030-01-15T08:00:00Z]", "01-15T09:00 02-01T08:00"),
        ("cron = '0 6 * * *', start = 2030-06-01, end = 2030-06-02", "06-01T06:00 06-02T06:00"),
        ("rrule = 'rrule:freq=monthly;byday=-1fr;byhour=18'", "01-25T18:00 02-22T18:00 03-29T18:00"),
        ("rrule = 'FREQ=DAILY;UNTIL=20300102', start = '2030-01-01 23:00'", "01-01T23:00 01-02T23:00"),
        (
            "cron = '0 6 * * *', start = 2030-05-29, except = ['weekend', 'off']",
            "05-29T06:00 06-03T06:00 06-04T06:00",
        ),
    ] {
        assert_eq!(ticks(keys, "2030-01-01", 3), expected, "{keys}");
    }
}

#[test]
fn a_rule_that_would_fire_on_other_days_than_it_says_is_refused() {
    for (keys, cause) in [
        ("rrule = 'FREQ=WEEKLY;BYDAY=MO-FR'", "\"MO-FR\" is not a day"),
        ("rrule = 'FREQ=WEEKLY;BYDAY=MO TU'", "need `,` or `;`"),
        ("rrule = 'FREQ=MONTHLY;BYMONTHDAY=1 5'", "need `,` or `;`"),
        ("rrule = 'FREQ=WEEKLY;BYDAY=1MO'", "needs FREQ=MONTHLY"),
        ("rrule = 'FREQ=MONTHLY;BYDAY=0MO'", "from 1 to 5"),
        ("rrule = 'FREQ=MONTHLY;BYMONTHDAY=0'", "counts from 1"),
        ("cron = '0 22-6 * * *'", "must go upwards"),
        ("at = '2030-01-15 09:00[Atlantis]'", "is not a date"),
    ] {
        let text = format!("[job.a]\nworker = true\nschedule = {{ {keys} }}");
        let found = Definitions::parse(&Sources::text(text)).map(drop).unwrap_err().to_string();
        assert!(found.contains(cause), "{found}");
    }
}

#[test]
fn rolling_gives_the_last_and_the_first_business_day() {
    let last = "cron = '0 18 L * *', except = ['weekend', 'off'], roll = 'previous'";
    assert_eq!(ticks(last, "2030-03-01", 4), "03-29T18:00 04-30T18:00 05-29T18:00 06-28T18:00");
    assert_eq!(ticks(last, "2030-03-30", 1), "04-30T18:00");
    let first = "cron = '0 9,17 1 * *', except = 'weekend', roll = 'next'";
    assert_eq!(ticks(first, "2030-06-02", 3), "06-03T09:00 06-03T17:00 07-01T09:00");
    let daily = "cron = '0 9 * * *', except = 'weekend', roll = 'next'";
    assert_eq!(ticks(daily, "2030-06-07", 3), "06-07T09:00 06-10T09:00 06-11T09:00");
}

#[test]
fn the_last_tick_of_a_long_span_is_found() {
    for (keys, last) in
        [("cron = '*/5 * * * * *'", "05"), ("every = '250ms'", "07.5"), ("rrule = 'FREQ=MINUTELY'", "00")]
    {
        let definitions = parse(&format!("[job.a]\nworker = true\nschedule = {{ {keys} }}"));
        let [first, to] = ["2020-01-01T00:00Z", "2027-06-01T10:00:07.6Z"].map(|time| time.parse().unwrap());
        let found = definitions.jobs["a"].schedules[0].last_from(first, to, &definitions.calendars);
        assert_eq!(found.to_string(), format!("2027-06-01T10:00:{last}Z"));
    }
}

/// Around each clock change of each zone, with a daily tick at the very times that it affects.
#[test]
fn no_clock_change_doubles_or_loses_a_daily_tick_or_turns_a_schedule_back() {
    let (mut changes, mut seen, day) = (0, BTreeSet::new(), Duration::from_secs(86_400));
    let [from, to]: [jiff::Timestamp; 2] =
        ["2005-01-01T00:00Z", "2035-01-01T00:00Z"].map(|time| time.parse().unwrap());
    for name in jiff::tz::db().available().map(|name| name.to_string()) {
        let zone = zone(&name).unwrap();
        for change in zone.following(from).take_while(|change| change.timestamp() < to) {
            let (at, before) = (change.timestamp(), zone.to_offset(change.timestamp() - 1.second()));
            let reading = before.to_datetime(at);
            changes += 1;
            // Changes of the same kind on the same day are the same to a schedule.
            if !seen.insert((reading, before.seconds(), change.offset().seconds())) {
                continue;
            }
            let time = reading.checked_add([-30, 0, 29][changes % 3].minutes()).unwrap().time();
            let (hour, minute) = (time.hour(), time.minute());
            let definitions = parse(&format!(
                "zone = '{name}'\n[job.a]\nworker = true\nschedule = [{{ cron = '{minute} {hour} * * *' }}, \
                 {{ rrule = 'FREQ=DAILY;BYHOUR={hour};BYMINUTE={minute}' }}, {{ every = '1d', start = '2004-01-01 {time}' }}, \
                 {{ cron = '*/20 * * * *' }}, {{ rrule = 'FREQ=HOURLY' }}]"
            ));
            for (index, schedule) in definitions.jobs["a"].schedules.iter().enumerate() {
                let (is_daily, at) = (index < 3, Time::from(at));
                let start = if is_daily { at.minus(3 * day) } else { at.minus(day / 12) };
                let ticks: Vec<Time> = schedule
                    .ticks(start, &definitions.calendars)
                    .take(if is_daily { 6 } else { 9 })
                    .collect();
                let context = || {
                    format!(
                        "{} around {at}: {:?}",
                        schedule.id,
                        ticks.iter().map(|tick| show_in(*tick, &zone)).collect::<Vec<_>>()
                    )
                };
                assert!(
                    ticks.len() >= 6 && start < ticks[0] && ticks.is_sorted_by(|left, right| left < right),
                    "{}",
                    context()
                );
                if is_daily {
                    // Each day's reading, or the end of the gap that it is in.
                    let first = zone.to_datetime(ticks[0].timestamp()).date();
                    let expected = first.series(1.day()).take(7).map(|date| {
                        let placed = zone.to_ambiguous_timestamp(date.to_datetime(time)).earlier().unwrap();
                        if zone.to_datetime(placed).time() == time && zone.to_datetime(placed).date() == date
                        {
                            placed.into()
                        } else {
                            at
                        }
                    });
                    let expected: BTreeSet<Time> = expected.collect();
                    assert!(expected.iter().take(6).eq(&ticks), "{}", context());
                }
            }
        }
    }
    assert!(changes > 5000 && seen.len() > 1000, "{changes} changes, {} kinds", seen.len());
}

#[test]
fn calendars_keep_to_the_wall_clock_and_join_periods_that_touch() {
    for (keys, expected) in [
        ("weekly = 'sat 22:00 – 06:00'", &["03-30T22:00 03-31T06:00"][..]),
        ("weekly = ['Friday-Sun', 'Mon 0:00-9:30']", &["03-29T00:00 04-01T09:30"]),
        ("weekly = 'Sun 02:30-04:00'", &["03-31T03:00 03-31T04:00"]),
        ("cron = '0 1 31 * *'\nduration = '2h'", &["03-31T01:00 03-31T04:00"]),
        ("rrule = 'FREQ=MONTHLY;BYMONTHDAY=-1'\nduration = '1d'", &["03-31T00:00 04-01T00:00"]),
        (
            "dates = ['2030-03-29 12:00 to 2030-03-29 13:00', '2030-04-01/2030-04-09']",
            &["03-29T12:00 03-29T13:00", "04-01T00:00 04-02T00:00"],
        ),
    ] {
        let definitions = parse(&format!("[calendar.c]\nzone = 'Europe/Berlin'\n{keys}"));
        assert_eq!(periods(&definitions.calendars["c"], "2030-03-28", "2030-04-02"), expected, "{keys}");
    }
}

const ICS: &str = "BEGIN:VCALENDAR
BEGIN:VTIMEZONE
TZID:Customized Time Zone
BEGIN:STANDARD
DTSTART:16010101T020000
TZOFFSETFROM:-0400
TZOFFSETTO:-0500
RRULE:FREQ=YEARLY;BYDAY=1SU;BYMONTH=11
END:STANDARD
BEGIN:DAYLIGHT
DTSTART:16010101T020000
TZOFFSETFROM:-0500
TZOFFSETTO:-0400
RRULE:FREQ=YEARLY;BYDAY=2SU;BYMONTH=3
END:DAYLIGHT
END:VTIMEZONE
BEGIN:VEVENT
UID:weekly
DTSTART;TZID=Customized Time Zone:20300305T090000
DTEND;TZID=Customized Time Zone:20300305T100000
RRULE:FREQ=WEEKLY;
 UNTIL=20300402T130000Z
EXDATE;TZID=Customized Time Zone:20300319T090000
END:VEVENT
BEGIN:VEVENT
UID:weekly
RECURRENCE-ID:20300326T130000Z
DTSTART;TZID=Tokyo Standard Time:20300327T090000
DURATION:PT30M
END:VEVENT
BEGIN:VEVENT
UID:cancelled
STATUS:CANCELLED
DTSTART;VALUE=DATE:20300301
END:VEVENT
BEGIN:VEVENT
UID:days
DTSTART;VALUE=DATE:20300410
RDATE;VALUE=DATE:20300412,20300413
END:VEVENT
END:VCALENDAR
";

#[test]
fn an_ics_file_gives_the_same_periods_however_it_was_saved() {
    let expected = [
        "03-05T14:00 03-05T15:00",
        "03-12T13:00 03-12T14:00",
        "03-27T00:00 03-27T00:30",
        "04-02T13:00 04-02T14:00",
        "04-10T00:00 04-11T00:00",
        "04-12T00:00 04-14T00:00",
    ];
    let read = |text: &str| Calendar::from_ics(text, zone("UTC").unwrap());
    let lowercase = ICS.replace("BEGIN:V", "begin:v").replace("DTSTART", "dtstart");
    for text in [
        ICS.into(),
        format!("\u{feff}\r\n{}", ICS.replace('\n', "\r\n")),
        ICS.replace('\n', "\n\n"),
        lowercase,
    ] {
        assert_eq!(periods(&read(&text).unwrap(), "2030-01-01", "2031-01-01"), expected);
    }
    for (text, cause) in [
        ("<html>".into(), "does not begin with"),
        (ICS[..600].into(), "cut short"),
        (
            ICS.replace("DURATION:PT30M", "DTEND:20300326T060000Z").replace("0327T09", "0327T22"),
            "ends before",
        ),
        (ICS.replace("DURATION:PT30M", "DURATION:-PT30M"), "ends before"),
        (ICS.replace("=Tokyo Standard Time", "=Atlantis"), "unknown time zone \"Atlantis\""),
        (ICS.replace("20300410", "20301340"), "\"days\": its DTSTART is not a date"),
    ] {
        let text: String = text;
        let mistake = read(&text).unwrap_err();
        assert!(mistake.cause.contains(cause), "{mistake}");
    }
}

#[test]
fn what_could_deadlock_or_never_run_is_reported() {
    let jobs = "[gate.g]\n[gate.h]\n[gate.line]\nordered = true\n[calendar.all]\nweekly = 'daily'\n[job.w]\nworker = true\n\
                [job.g]\nworker = true\ngates = 'g'\n[job.h]\nworker = true\ngates = 'h'\n[job.a]\n";
    for (keys, expected) in [
        (
            "gates = 'g'\nsteps = { job = 'b' }\n[job.b]\nsteps = { job = 'g' }",
            "job a has a step of job b, which has a step of job g, which needs gate g, which is held by job a",
        ),
        ("steps = { job = 'a' }", "deadlock: job a has a step of job a"),
        (
            "steps = { job = 'w' }\n[exclusion.e]\njobs = ['a', 'w']",
            "needs exclusion e, which is held by job a",
        ),
        (
            "gates = 'g'\nsteps = { job = 'h' }\n[job.b]\ngates = 'h'\nsteps = { job = 'g' }",
            "which is held by job b",
        ),
        (
            "gates = 'g'\nsteps = { job = 'b' }\n[job.b]\nworker = true\ngates = 'line'\n[job.c]\nworker = true\ngates = ['line', 'g']",
            "has job c in its line",
        ),
        ("steps = [{ job = 'w', after = 'g' }, { job = 'g', after = 'w' }]", "wait for each other"),
        ("steps = [{ job = 'w', when = 'failed' }]", "would never run"),
        (
            "steps = [{ job = 'w' }, { job = 'g', input = '{{ steps.w.output }}' }]",
            "does not come after `steps.w`",
        ),
        ("steps = [{ job = 'w' }, { job = 'w' }]", "two steps are named w"),
        ("command = ['x', '{{ run.callback_url }}']", "only an `async` job"),
        ("worker = true\nblackout = 'all'", "its blackout all never ends"),
        ("worker = true\nconcurrency = 0\nshift = { during = 'all', rate = '1/s' }", "no shift opens it"),
        ("worker = true\nschedule = { cron = '0 0 * * *', except = 'all' }", "no ticks left"),
        ("worker = true\nschedule = { rrule = 'FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30' }", "never fires"),
        ("worker = true\nschedule = { rrule = 'FREQ=DAILY;COUNT=3' }", "COUNT needs a start"),
        ("worker = true\nschedule = { every = '1h', cron = '0 0 * * *' }", "can't have both"),
        ("worker = true\nschedule = { at = '01/02/2030' }", "write the year first"),
        ("worker = true\n[assignment.x]\nmatch = { tags = 'none' }", "matches no job"),
        ("worker = true\n[assignment.x]\nslots = 0", "never has a slot"),
        ("worker = true\n[exclusion.e]\njobs = ['a', 'a']", "needs two different jobs"),
        ("worker = true\n[calendar.c]\nweekly = 'Sat 25:00-06:00'", "can't read the hours"),
    ] {
        let found = Definitions::parse(&Sources::text(format!("{jobs}{keys}")))
            .map_or_else(|found| found.0, |checked| checked.warnings);
        assert!(
            found.iter().any(|each| format!("{}; {}", each.cause, each.fix).contains(expected)),
            "{keys}\n{found:#?}"
        );
    }
}
