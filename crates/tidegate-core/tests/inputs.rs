//! Inputs that a turn must not take as they come.

use tidegate_core::{Arrival, Capacity, Fact, Head, Now, Opening, Record, RunId, State, Submission};
use tidegate_defs::{Definitions, EventKind, Json, Sources, Target, Time};

fn defined(text: &str) -> (State, Now) {
    let head = Head::first(Time::ZERO);
    let capacity = Capacity { reads_sources: true, runs_connections: true, ..Capacity::default() };
    let mut state = State::new(head, head.now, capacity, [0; 32]);
    let mut turn = state.turn(head.now);
    turn.define(Definitions::parse(&Sources::text(text)).unwrap().definitions, &"user".into());
    turn.finish();
    (state, head.now)
}

#[test]
fn a_pause_that_could_not_be_loaded_again_is_refused() {
    let (mut state, now) = defined("[connection.db]\nurl = 'postgres://localhost/app'");
    let mut turn = state.turn(now);
    for target in [Target::connection("db"), Target::node("a\0b")] {
        assert!(turn.pause(&target, &"user".into()).is_err());
    }
    assert!(turn.finish().facts.is_empty());
}

#[test]
fn an_unreadable_message_that_comes_again_with_other_headers_is_a_repeat() {
    let (mut state, now) = defined(
        "[job.a]\nworker = true\n[connection.mq]\nurl = 'amqp://localhost'\n\
        [source.in]\nconnection = 'mq'\nqueue = 'in'\njob = 'a'",
    );
    let source = state.definitions().definitions.sources["in"].clone();
    let arrivals = [(1, "{oops"), (2, "{oops"), (3, "{other")].map(|(count, text)| {
        let kept = Json::parse(&format!(r#"{{"headers": {{"count": {count}}}, "text": "{text}"}}"#));
        Arrival::unreadable(&source, kept.unwrap(), Some("in:7".into()), "it is not JSON".into())
    });
    let taken = state.turn(now).take_arrivals(&source, arrivals.into(), &mut Default::default());
    assert_eq!((taken.new, taken.repeats), (2, 1));
}

#[test]
fn any_event_is_small_enough_to_be_an_input() {
    let (mut state, now) = defined("");
    let (mut turn, long) = (state.turn(now), "\u{1}".repeat(2 << 20));
    turn.remark(EventKind::PolicySet, Target::job(&*long), long.clone());
    assert!(tidegate_defs::Json::from_value(&turn.finish().events[0]).is_ok());
}

#[test]
fn a_graph_is_not_opened_with_what_was_read_for_another_attempt() {
    let (mut state, now) = defined("[job.a]\nworker = true\n[job.all]\nsteps = { job = 'a' }");
    let run = Submission::new("all", &()).unwrap().prepare(state.definitions()).unwrap();
    let mut turn = state.turn(now);
    turn.submit(vec![run], &"user".into(), &mut Default::default()).unwrap();
    turn.finish();
    assert_eq!(state.unopened(), [(RunId(1), 0)]);
    let opens = [1, 0].map(|attempts| {
        let mut turn = state.turn(now);
        turn.open_graphs(vec![(RunId(1), Opening { attempts, ..Opening::default() })]);
        turn.finish().facts.iter().any(|fact| matches!(fact, Fact::Put(Record::Graph(..))))
    });
    assert_eq!(opens, [false, true]);
}

#[test]
fn the_policy_past_the_most_is_refused_and_the_others_can_still_change() {
    let (mut state, now) = defined("");
    let mut turn = state.turn(now);
    let mut set = |n: u32| turn.set_policy(&format!("p{n}").into(), Default::default(), &"user".into());
    (0..10_000).for_each(|n| set(n).unwrap());
    assert!(set(10_000).unwrap_err().to_string().contains("delete some first") && set(0).is_ok());
}

#[test]
fn a_submission_cannot_pose_as_a_step() {
    let (mut state, now) = defined("[job.a]\nworker = true");
    let run = Submission::new("a", &()).unwrap().idempotency_key("step/1/1/x").prepare(state.definitions());
    assert!(state.turn(now).submit(vec![run.unwrap()], &"user".into(), &mut Default::default()).is_err());
}
