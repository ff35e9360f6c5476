//! Rules about time, on a virtual clock.

use std::time::Duration;

use tidegate_core::{
    Capacity, Decided, Fact, Head, NodeId, Now, Report, RunId, RunState, State, Submission, Token, Turn,
    Verdict,
};
use tidegate_defs::{Definitions, Json, NamedSchedule, Sources, Target, Time};

const HOUR: Duration = Duration::from_secs(3600);
const SECOND: Duration = Duration::from_secs(1);

struct Domain {
    state: State,
    now: Now,
    /// The time of each tick that made a run.
    ticks: Vec<String>,
    running: Vec<Token>,
}

impl Domain {
    fn new(at: &str, keys: &str) -> Self {
        let head = Head::first(at.parse().unwrap());
        let capacity = Capacity {
            labels: Vec::new(),
            node: NodeId(1),
            name: "n".into(),
            slots: 100,
            command_slots: 0,
            runs_commands: false,
            runs_http: false,
            runs_connections: false,
            reads_sources: false,
            runs_schedules: true,
            handlers: vec!["a".into()],
        };
        let mut domain = Self {
            state: State::new(head, head.now, capacity, [0; 32]),
            now: head.now,
            ticks: Vec::new(),
            running: Vec::new(),
        };
        domain.redefine(keys);
        domain
    }

    fn redefine(&mut self, keys: &str) {
        let checked = Definitions::parse(&Sources::text(format!("[job.a]\nworker = true\n{keys}"))).unwrap();
        self.turn(|turn| turn.define(checked.definitions, &"user".into()));
    }

    fn turn(&mut self, inputs: impl FnOnce(&mut Turn)) -> Decided {
        let mut turn = self.state.turn(self.now);
        inputs(&mut turn);
        let decided = turn.finish();
        for fact in &decided.facts {
            if let Fact::Submitted { payload, .. } = fact {
                self.ticks.push(payload.scheduled_at.to_string()[5..19].into());
            }
        }
        self.running.extend(decided.starts.iter().map(|start| start.token));
        decided
    }

    /// Time goes by with no turn, as when the node is down.
    fn skip(&mut self, duration: Duration) {
        self.now = Now { wall: self.now.wall + duration, steady: self.now.steady + duration };
    }

    /// Time goes by with a turn whenever the node asks for one.
    fn live(&mut self, mut duration: Duration) {
        while let Some(wait) = self.state.next_turn(self.now).filter(|wait| *wait <= duration) {
            self.skip(wait);
            duration -= wait;
            self.turn(|_| {});
        }
        self.skip(duration);
    }

    fn submit(&mut self) {
        let prepared = Submission::new("a", &()).unwrap().prepare(self.state.definitions()).unwrap();
        self.turn(|turn| drop(turn.submit(vec![prepared], &"user".into(), &mut Default::default()).unwrap()));
    }

    fn end_all(&mut self, verdict: Verdict) -> Decided {
        let running = std::mem::take(&mut self.running);
        self.turn(|turn| {
            running.into_iter().for_each(|token| assert!(turn.report(Report::new(token, verdict))))
        })
    }
}

fn every_minute(keys: &str) -> Domain {
    Domain::new("2030-01-01T00:00:30Z", &format!("schedule = {{ cron = '* * * * *', {keys} }}"))
}

#[test]
fn missed_ticks_follow_one_policy_for_downtime_a_pause_and_a_clock_step() {
    let target = &Target::job("a");
    let outages: [&dyn Fn(&mut Domain); 3] = [
        &|domain| domain.skip(180 * SECOND),
        &|domain| domain.now.wall = domain.now.wall + 180 * SECOND,
        &|domain| {
            domain.turn(|turn| turn.pause(target, &"user".into()).unwrap());
            domain.live(180 * SECOND);
            domain.turn(|turn| turn.resume(target, &"user".into()).unwrap());
        },
    ];
    for outage in outages {
        for (missed, minutes, skipped) in [("latest", "34", 2), ("all", "1234", 0), ("skip", "4", 3)] {
            let mut domain = every_minute(&format!("missed = '{missed}', overlap = 'allow'"));
            outage(&mut domain);
            domain.live(60 * SECOND);
            assert_eq!(
                domain.ticks.iter().map(|tick| &tick[10..11]).collect::<String>(),
                minutes,
                "{missed}"
            );
            assert_eq!(domain.state.schedules("a").next().unwrap().skipped, skipped);
        }
    }
}

#[test]
fn a_tick_waits_for_the_run_before_it_or_is_skipped() {
    for (overlap, second) in [("wait", "01-01T00:03:00"), ("skip", "01-01T00:04:00")] {
        let mut domain = every_minute(&format!("overlap = '{overlap}'"));
        domain.live(180 * SECOND);
        domain.end_all(Verdict::Succeeded);
        domain.live(60 * SECOND);
        assert_eq!(domain.ticks, ["01-01T00:01:00", second]);
    }
}

#[test]
fn schedules_that_wait_for_each_other_take_turns() {
    let mut domain = Domain::new(
        "2030-01-01T00:00:30Z",
        "schedule = [{ cron = '0 * * * * *' }, { cron = '1 * * * * *' }]",
    );
    for _ in 0..6 {
        domain.live(90 * SECOND);
        domain.end_all(Verdict::Succeeded);
    }
    let seconds: Vec<&str> = domain.ticks.iter().map(|tick| &tick[12..]).collect();
    assert_eq!(seconds, ["00", "01", "00", "01", "00", "01", "00"]);
}

#[test]
fn a_schedule_from_the_api_has_no_ticks_while_its_job_is_not_defined() {
    let (mut domain, user) = (Domain::new("2030-01-01T00:00:30Z", ""), "user".into());
    let keys = [("cron".into(), "* * * * *".into())].into_iter().collect();
    let input = Json::parse("1").unwrap();
    let named = NamedSchedule::new("s", keys, &input, &domain.state.definitions().definitions).unwrap();
    domain.turn(|turn| assert!(turn.set_schedule(&"a".into(), named, &user).unwrap()));
    domain.turn(|turn| turn.define(Definitions::default(), &user));
    domain.live(HOUR);
    domain.redefine("");
    domain.live(40 * SECOND);
    assert_eq!(domain.ticks, ["01-01T01:01:00"]);
}

#[test]
fn a_tick_that_finds_no_room_says_so_once() {
    let mut domain =
        Domain::new("2030-01-01T00:00:59Z", "max_waiting = 0\nschedule = { cron = '* * * * *' }");
    let events = [(); 3].map(|()| {
        domain.skip(SECOND);
        domain.turn(|_| {}).events.iter().map(|event| event.kind.to_string()).collect::<String>()
    });
    assert_eq!(events, ["schedule.blocked", "", ""]);
}

#[test]
fn years_of_downtime_make_one_run() {
    let mut domain = Domain::new("2030-01-01T00:00:00Z", "schedule = { cron = '* * * * * *' }");
    domain.skip(3 * 365 * 24 * HOUR);
    domain.live(Duration::ZERO);
    assert_eq!(domain.ticks, ["12-31T00:00:00"]);
}

#[test]
fn a_clock_set_back_repeats_no_tick_unless_it_was_far_wrong() {
    let mut domain = every_minute("overlap = 'allow'");
    domain.live(120 * SECOND);
    domain.now.wall = domain.now.wall.minus(120 * SECOND);
    domain.live(180 * SECOND);
    assert_eq!(domain.ticks, ["01-01T00:01:00", "01-01T00:02:00", "01-01T00:03:00"]);

    domain.now.wall = "2029-06-01T00:00:30Z".parse().unwrap();
    domain.turn(|_| {});
    domain.live(60 * SECOND);
    assert_eq!(domain.ticks[3..], ["06-01T00:01:00"]);
}

#[test]
fn the_sleep_across_a_clock_change_is_between_instants() {
    let domain = Domain::new(
        "2030-03-10T01:59:59-05:00",
        "schedule = { cron = '0 3 * * *', zone = 'America/New_York' }",
    );
    assert_eq!(domain.state.next_turn(domain.now), Some(SECOND));
}

#[test]
fn a_clock_step_gives_no_burst_and_reorders_nothing() {
    let mut domain = Domain::new("2030-01-01T00:00:00Z", "rate = '1/m'\nordered = true");
    for wall in ["2030-01-01T00:00:00Z", "2031-01-01T00:00:00Z", "2029-01-01T00:00:00Z"] {
        domain.now.wall = wall.parse::<Time>().unwrap();
        domain.submit();
        assert_eq!(domain.end_all(Verdict::Succeeded).starts.len(), 0);
    }
    domain.live(60 * SECOND);
    assert_eq!(domain.running.iter().map(|token| token.run).collect::<Vec<_>>(), [RunId(2)]);
}

#[test]
fn backoff_doubles_to_its_cap() {
    let mut domain = Domain::new("2030-01-01T00:00:00Z", "attempts = 200");
    domain.submit();
    for earlier in 0..199 {
        domain.end_all(Verdict::Retry);
        let (pause, most) =
            (domain.state.next_turn(domain.now).unwrap(), SECOND * (1 << earlier.min(10)).min(600));
        assert!(most * 3 / 4 <= pause && pause <= most, "{pause:?} after {earlier}");
        domain.live(pause);
    }
    let last = domain.end_all(Verdict::Retry);
    assert!(matches!(
        last.facts[..],
        [Fact::Finished { state: RunState::Failed, attempts: 200, .. }, Fact::Put(_)]
    ));
}

#[test]
fn thousands_of_deferrals_use_no_attempt() {
    let mut domain = Domain::new("2030-01-01T00:00:00Z", "attempts = 2");
    domain.submit();
    for round in 0..3000 {
        domain.end_all(Verdict::Deferred((round % 2 == 0).then_some(Duration::MAX)));
        domain.live(HOUR);
        assert_eq!(domain.running.len(), 1);
    }
    domain.end_all(Verdict::Retry);
    assert_eq!(domain.state.state_of(RunId(1)), Some(RunState::Scheduled));
}

#[test]
fn ticks_missed_in_a_blackout_run_once_or_many_times_afterwards() {
    for (missed, ticks) in [("latest", 1), ("all", 3), ("skip", 0)] {
        let keys = format!(
            "schedule = {{ cron = '* * * * *', missed = '{missed}', overlap = 'allow' }}\nblackout = 'c'\n\
             [calendar.c]\ndates = '2030-01-01 00:00..2030-01-01 00:03:30'"
        );
        let mut domain = Domain::new("2030-01-01T00:00:30Z", &keys);
        domain.live(179 * SECOND);
        assert!(domain.ticks.is_empty());
        domain.live(2 * SECOND);
        assert_eq!((domain.ticks.len(), domain.running.len()), (ticks, ticks), "{missed}");
    }
}

#[test]
fn a_shift_follows_its_calendar_even_when_the_clock_is_set_back() {
    let keys =
        "concurrency = 1\nshift = { during = 'c', concurrency = 2 }\n[calendar.c]\nweekly = '01:00-02:00'";
    let mut domain = Domain::new("2030-01-01T00:00:00Z", keys);
    (0..9).for_each(|_| domain.submit());
    assert_eq!(domain.running.len(), 1);
    domain.live(HOUR);
    assert_eq!(domain.running.len(), 2);
    domain.now.wall = domain.now.wall.minus(SECOND);
    assert_eq!(domain.end_all(Verdict::Succeeded).starts.len(), 1);
}

#[test]
fn a_deadline_is_reported_once_for_each_tick_that_misses_it() {
    let mut domain = every_minute("deadline = '30s', overlap = 'allow'");
    let mut overdue = Vec::new();
    for verdict in [Some(Verdict::Succeeded), Some(Verdict::Failed), None, Some(Verdict::Succeeded)] {
        domain.live(40 * SECOND);
        verdict.inspect(|verdict| drop(domain.end_all(*verdict)));
        domain.skip(20 * SECOND);
        let events = domain.turn(|_| {}).events.into_iter().filter(|event| event.kind == "schedule.overdue");
        overdue.push(
            events.map(|event| event.message.rsplit(": ").next().unwrap().to_owned()).collect::<String>(),
        );
    }
    assert_eq!(overdue, ["", "run 2 ended without success", "run 3 is running", ""]);
}

#[test]
fn a_change_to_a_schedule_or_its_calendar_finds_no_ticks_in_the_past() {
    let at = |minute: u8| format!("{{ at = '2030-01-01 00:0{minute}', overlap = 'allow' }}");
    let except = |day| {
        format!(
            "schedule = {{ cron = '* * * * *', except = 'c', deadline = '1s' }}\n[calendar.c]\ndates = {day}"
        )
    };
    for (before, after, ticks) in [
        (format!("schedule = [{}, {}]", at(1), at(2)), format!("schedule = [{}]", at(2)), 2),
        (except("2030-01-01"), except("2030-01-02"), 0),
    ] {
        let mut domain = Domain::new("2030-01-01T00:00:30Z", &before);
        domain.live(180 * SECOND);
        domain.redefine(&after);
        assert_eq!((domain.ticks.len(), domain.state.last_event()), (ticks, 2), "{after}");
    }
}

#[test]
fn a_tick_that_is_no_longer_in_its_schedule_still_misses_its_deadline() {
    let keys = |minute| format!("schedule = {{ at = '2030-01-01 00:0{minute}', deadline = '1m' }}");
    let mut domain = Domain::new("2030-01-01T00:00:30Z", &keys(1));
    domain.live(40 * SECOND);
    domain.redefine(&keys(9));
    domain.skip(60 * SECOND);
    assert_eq!(domain.turn(|_| {}).events[0].kind, "schedule.overdue");
    assert!(domain.state.next_turn(domain.now).unwrap() > 60 * SECOND);
}
