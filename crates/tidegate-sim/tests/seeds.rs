//! The simulation passes, and its checker can fail.

use std::ops::Range;

use tidegate_sim::{Promise, Sabotage, simulate, simulate_scheduling};

fn pass(seeds: Range<u64>) {
    let (count, mut starts, mut faults, mut requests, mut trips) = (seeds.end - seeds.start, 0, 0, 0, 0);
    for seed in seeds {
        let tally = simulate(seed, None).unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
        (starts, faults) = (starts + tally.starts, faults + tally.faults);
        (requests, trips) = (requests + tally.requests, trips + tally.trips);
    }
    assert!(
        starts > 50 * count && faults > 2 * count && requests > 5 * count && trips > count,
        "the histories are too tame: {starts} starts, {faults} faults, {requests} requests, {trips} trips"
    );
}

#[test]
fn the_first_500_seeds_keep_every_promise() {
    pass(0..500);
}

#[test]
fn the_next_500_seeds_keep_every_promise() {
    pass(500..1000);
}

#[test]
fn seeds_that_need_a_rare_history_keep_every_promise() {
    // A breaker is made manual while a node has the right to probe; nodes hold all of a rate that is owed for.
    [5080, 11432].into_iter().for_each(|seed| _ = simulate(seed, None).unwrap());
    // A job's keys rank differently at an exclusion, twice; a callback comes for a job that now has steps;
    // a run is kept out by its key, and only some nodes could start it.
    [698, 9251, 16011, 39547].into_iter().for_each(|seed| _ = simulate_scheduling(seed, None).unwrap());
}

#[test]
fn a_seed_replays_its_history() {
    for seed in 0..10 {
        assert_eq!(simulate(seed, None).unwrap(), simulate(seed, None).unwrap());
    }
}

#[test]
fn the_checker_notices_each_sabotage() {
    for (sabotage, promise) in [
        (Sabotage::Concurrency, Promise::Limit),
        (Sabotage::Rate, Promise::Rate),
        (Sabotage::Order, Promise::Order),
        (Sabotage::Wake, Promise::Wake),
        (Sabotage::Breaker, Promise::Breaker),
    ] {
        let caught = (0..120)
            .filter(|seed| simulate(*seed, Some(sabotage)).is_err_and(|found| found.promise == promise));
        assert!(caught.take(10).count() == 10, "{sabotage:?} goes unnoticed");
    }
}

#[test]
fn the_scheduling_rules_keep_every_promise_when_mixed() {
    let (mut starts, mut faults) = (0, 0);
    for seed in 0..400 {
        let tally =
            simulate_scheduling(seed, None).unwrap_or_else(|violation| panic!("seed {seed}: {violation}"));
        (starts, faults) = (starts + tally.starts, faults + tally.faults);
    }
    assert!(
        starts > 400 * 50 && faults > 400 * 2,
        "the histories are too tame: {starts} starts, {faults} faults"
    );
    assert_eq!(simulate_scheduling(7, None).unwrap(), simulate_scheduling(7, None).unwrap());
}

#[test]
fn the_checker_notices_each_scheduling_rule_that_is_left_out() {
    for (sabotage, promise) in [
        (Sabotage::Exclusion, Promise::Exclusion),
        (Sabotage::Assignment, Promise::Placement),
        (Sabotage::Blackout, Promise::Limit),
    ] {
        let is_caught = |seed: &u64| {
            simulate_scheduling(*seed, Some(sabotage)).is_err_and(|found| found.promise == promise)
        };
        assert!((0..60).filter(is_caught).take(10).count() == 10, "{sabotage:?} goes unnoticed");
    }
}
