//! Both back ends answer as a plain map of the facts does, whatever has been folded or swept.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tidegate_core::{
    Action, Capacity, Decided, Fact, Filter, Head, NodeId, Now, Outcome, Report, RunId, RunState, State,
    Submission, Token, Turn, Verdict,
};
use tidegate_defs::{Definitions, Json, Name, Retention, Sources, Time};
use tidegate_store::postgres::{Database, Postgres};
use tidegate_store::{Batch, Fetched, Needs, Reader, Split, Sqlite, Store, Sweep, coverable};

/// So many that a minute's sums are carried from one fold to the next.
const JOBS: u32 = 700;
const KEPT: Duration = Duration::from_secs(600);

struct Run {
    job: Name,
    key: Name,
    input: Json,
    is_idempotent: bool,
    ended: Option<(RunState, Time)>,
    blocks: bool,
    attempts: Vec<(Outcome, Option<Json>)>,
}

struct World {
    store: Box<dyn Store>,
    reader: Reader,
    state: State,
    dice: StdRng,
    now: Now,
    running: Vec<Token>,
    runs: BTreeMap<RunId, Run>,
    finishes: BTreeMap<RunState, i64>,
}

fn load(store: &mut dyn Store, now: Now) -> State {
    let handlers = (0..JOBS).map(|job| format!("j{job}").into()).collect();
    let capacity =
        Capacity { node: NodeId(1), name: "n".into(), slots: 900, handlers, ..Capacity::default() };
    let mut new = |head: Option<Head>, _| {
        State::new(head.unwrap_or(Head::first(now.wall)), now, capacity.clone(), [1; 32])
    };
    store.load(&mut new).unwrap()
}

impl World {
    fn new(mut store: Box<dyn Store>, reader: Reader, seed: u64) -> Self {
        store.set_has_peers(seed == 0);
        let now = Head::first(Time(1_900_000_000_000_000)).now;
        let (state, dice, (running, runs, finishes)) =
            (load(&mut *store, now), StdRng::seed_from_u64(seed), Default::default());
        let mut world = Self { store, reader, state, dice, now, running, runs, finishes };
        let job = |job| {
            format!("[job.j{job}]\nworker = true\nattempts = 2\nbackoff = '1ms'\nordered = {}\n", job == 1)
        };
        let definitions = Definitions::parse(&Sources::text((0..JOBS).map(job).collect::<String>())).unwrap();
        world.turn(&Needs::default(), |turn, _| _ = turn.start_with(definitions.definitions, false));
        world
    }

    fn turn(&mut self, needs: &Needs, inputs: impl FnOnce(&mut Turn, Fetched)) {
        let fetched = self.store.begin(needs).unwrap().1.unwrap();
        let mut turn = self.state.turn(self.now);
        inputs(&mut turn, fetched);
        let decided = turn.finish();
        let materials = self.store.commit(&Batch::new(&decided, &[])).unwrap();
        self.note(&decided);
        assert_eq!(materials.len(), decided.starts.len());
        for (start, material) in decided.starts.iter().zip(materials) {
            assert_eq!(material.input, self.runs[&start.token.run].input);
            self.running.push(start.token);
        }
    }

    fn note(&mut self, decided: &Decided) {
        for fact in &decided.facts {
            let (run, ending, ended, blocks) = match fact {
                Fact::Submitted { run, ticket, payload } => {
                    let (job, key, input) = (ticket.job.clone(), ticket.key.clone(), payload.input.clone());
                    let is_idempotent = payload.idempotency_key.is_some();
                    let new = Run {
                        job,
                        key,
                        input,
                        is_idempotent,
                        ended: None,
                        blocks: false,
                        attempts: Vec::new(),
                    };
                    assert!(self.runs.insert(*run, new).is_none());
                    continue;
                }
                Fact::Updated { run, ending, .. } => (run, ending, None, false),
                Fact::Finished { run, ending, state, blocks, .. } => {
                    *self.finishes.entry(*state).or_default() += 1;
                    (run, ending, Some(*state), *blocks)
                }
                Fact::Replayed { run, .. } => (run, &None, None, false),
                Fact::Discarded { run, .. } => (run, &None, Some(RunState::Cancelled), false),
                _ => continue,
            };
            let run = self.runs.get_mut(run).unwrap();
            run.attempts.extend(ending.iter().map(|ending| (ending.outcome, ending.output.clone())));
            (run.ended, run.blocks) = (ended.map(|state| (state, self.now.wall)), blocks);
        }
    }

    fn text(&mut self) -> Json {
        let length = if self.dice.random_ratio(1, 300) { 3000 } else { self.dice.random_range(0..130) };
        Json::from_value(&"x".repeat(length)).unwrap()
    }

    fn submit(&mut self) {
        let (count, jobs) = *[(1, 3), (40, 3), (600, 1), (1500, JOBS)].choose(&mut self.dice).unwrap();
        let prepare = |_| {
            let mut run = Submission::new(format!("j{}", self.dice.random_range(0..jobs)), &0).unwrap();
            (run.input, run.key) =
                (self.text(), (jobs > 1).then(|| format!("k{}", self.dice.random_range(0..90)).into()));
            run.idempotency_key =
                self.dice.random_ratio(1, 50).then(|| self.dice.random::<u64>().to_string().into());
            run.prepare(self.state.definitions()).unwrap()
        };
        let runs = (0..count).map(prepare).collect();
        self.turn(&Needs::default(), |turn, mut fetched| {
            turn.submit(runs, &"u".into(), &mut fetched.idempotency).unwrap();
        });
    }

    fn report(&mut self) {
        let (is_alike, mut reports) = (self.dice.random_bool(0.4), Vec::new());
        for token in std::mem::take(&mut self.running) {
            let verdicts = [Verdict::Succeeded, Verdict::Succeeded, Verdict::Retry, Verdict::Failed];
            match *verdicts.choose(&mut self.dice).unwrap() {
                _ if is_alike => reports.push(Report::new(token, Verdict::Succeeded)),
                _ if self.dice.random_bool(0.2) => self.running.push(token),
                verdict => reports.push(Report { output: Some(self.text()), ..Report::new(token, verdict) }),
            }
        }
        self.turn(&Needs::default(), |turn, _| {
            reports.into_iter().for_each(|report| _ = turn.report(report))
        });
    }

    fn some_runs(&mut self, count: usize) -> Vec<RunId> {
        (0..count).map(|_| RunId(self.dice.random_range(1..self.state.head().last_run + 3))).collect()
    }

    fn act(&mut self) {
        let action = *[Action::Cancel, Action::Replay, Action::Replay, Action::Discard]
            .choose(&mut self.dice)
            .unwrap();
        let needs = Needs { finished: self.some_runs(200), ..Needs::default() };
        self.turn(&needs, |turn, fetched| {
            drop(turn.act(action, &needs.finished, &[], fetched.finished, &"u".into()))
        });
    }

    fn sweep(&mut self) {
        let kept = Some(KEPT);
        let retention =
            Retention { succeeded: kept, failed: kept, cancelled: kept, expired: kept, events: None };
        // As the node does. A sweep looks only at what has been folded.
        self.store.fold(self.now.wall).unwrap();
        for sweep in Sweep::due(&retention, self.now.wall) {
            while self.store.sweep(sweep).unwrap() {}
        }
        self.runs.retain(|_, run| {
            let kept = if run.is_idempotent { Duration::from_secs(86_400) } else { KEPT };
            run.blocks || run.ended.is_none_or(|(_, at)| at + kept > self.now.wall)
        });
    }

    fn step(&mut self) {
        let pause = Duration::from_secs(*[0, 0, 0, 0, 1, 1, 20, 200].choose(&mut self.dice).unwrap() + 1);
        self.now = Now { wall: self.now.wall + pause, steady: self.now.steady + pause };
        match self.dice.random_range(0..12) {
            0..3 => self.submit(),
            // The second turn comes so soon that the store begins a third ahead.
            3..8 => (0..2).for_each(|_| self.report()),
            8 => self.act(),
            9 | 10 => self.store.fold(self.now.wall).unwrap(),
            _ => self.sweep(),
        }
    }

    fn compare_runs(&mut self) {
        let ids: Vec<RunId> = self.some_runs(12);
        for id in &ids {
            let found = self.reader.run(*id, 100).unwrap().map(|(row, input, attempts)| {
                (
                    row.ended,
                    input,
                    attempts.into_iter().map(|each| (each.outcome, each.output)).collect::<Vec<_>>(),
                )
            });
            assert_eq!(
                found,
                self.runs.get(id).map(|run| (run.ended, run.input.clone(), run.attempts.clone())),
                "{id}"
            );
        }
        for row in self.reader.summaries(&ids).unwrap() {
            let run = &self.runs[&row.id];
            assert_eq!(
                (&row.job, row.ended, row.attempts as usize),
                (&run.job, run.ended, run.attempts.len())
            );
        }
    }

    fn compare_search(&mut self) {
        let filter = Filter {
            job: self.dice.random_bool(0.5).then(|| format!("j{}", self.dice.random_range(0..5)).into()),
            key: self.dice.random_bool(0.4).then(|| format!("k{}", self.dice.random_range(0..95)).into()),
            states: RunState::FINAL.into_iter().filter(|_| self.dice.random_bool(0.4)).collect(),
        };
        let (newest_first, mut ids, mut found) = (self.dice.random(), 1..=u64::MAX, Vec::new());
        loop {
            let scan = self.reader.scan(&filter, ids.clone(), newest_first, 700).unwrap();
            found.extend(scan.found);
            let Some(RunId(last)) = scan.stopped_at else { break };
            ids = if newest_first { 1..=last - 1 } else { last + 1..=u64::MAX };
        }
        if newest_first {
            found.reverse();
        }
        let matches = |run: &Run| {
            run.ended.is_some_and(|(state, _)| filter.admits(state))
                && filter.job.as_ref().is_none_or(|job| *job == run.job)
                && filter.key.as_ref().is_none_or(|key| *key == run.key)
        };
        let expected: Vec<RunId> =
            self.runs.iter().filter(|(_, run)| matches(run)).map(|(id, _)| *id).collect();
        assert!(found == expected, "{filter:?} finds {} of {}", found.len(), expected.len());
    }

    fn compare_sums(&self) {
        let mut kept = BTreeMap::<_, u64>::new();
        for (job, (state, _)) in self.runs.values().filter_map(|run| Some((run.job.clone(), run.ended?))) {
            *kept.entry((job, state)).or_default() += 1;
        }
        let totals = self.reader.totals(None).unwrap().into_iter().filter(|total| total.count > 0);
        assert!(
            totals.map(|total| ((total.job, total.state), total.count)).collect::<BTreeMap<_, _>>() == kept
        );
        let Now { wall, .. } = self.now;
        let period = coverable(wall.minus(Duration::from_secs(9 * 86_400))..wall + KEPT, wall);
        let sums = self.reader.sums(Split::State, period, None).unwrap();
        assert_eq!(
            sums.into_iter().map(|((_, state), sum)| (state, sum.runs)).collect::<BTreeMap<_, _>>(),
            self.finishes
        );
    }

    fn compare_loaded(&mut self) {
        let loaded = load(&mut *self.store, self.now);
        for id in (1..=self.state.head().last_run).map(RunId) {
            let ticket =
                |state: &State| format!("{:?}", state.live(id).map(|live| (live.ticket, live.attempt)));
            assert_eq!(ticket(&loaded), ticket(&self.state));
        }
    }

    /// `moved` gives a store with the contents of a backup.
    fn run(mut self, moved: impl Fn(&Path) -> (Box<dyn Store>, Reader)) {
        let folder = tempfile::tempdir().unwrap();
        let mut most_kept = 0;
        for step in 1..=120 {
            self.step();
            most_kept = self.runs.len().max(most_kept);
            if step % 30 == 0 {
                let backup = folder.path().join(step.to_string());
                self.reader.back_up(&backup).unwrap();
                (self.store, self.reader) = moved(&backup);
                self.store.set_has_peers(false);
                self.compare_loaded();
            }
            self.compare_runs();
            self.compare_search();
            self.compare_sums();
        }
        let swept = self.state.head().last_run as usize - self.runs.len();
        assert!(most_kept > 3000 && swept > 3000, "the history is too tame: {most_kept} kept, {swept} swept");
        let day = Duration::from_secs(86_400);
        self.now = Now { wall: self.now.wall + day, steady: self.now.steady + day };
        self.sweep();
        assert!(self.runs.values().all(|run| run.blocks || run.ended.is_none()));
        self.compare_search();
        self.compare_sums();
    }
}

#[test]
fn sqlite_agrees_with_the_model() {
    for seed in 0..3 {
        let open =
            |path: &Path| Sqlite::open(path).map(|(store, reader)| (Box::new(store) as _, reader)).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let (store, reader) = open(&folder.path().join("store.db"));
        World::new(store, reader, seed).run(open);
    }
}

#[test]
fn postgres_agrees_with_the_model() {
    let server = tidegate_lab::Postgres::start();
    for seed in 0..2 {
        let join =
            |name: &str| Database::join(&tidegate_lab::url(server.port), &format!("{seed}-{name}")).unwrap();
        let open = |name: &str| (Box::new(Postgres::new(join(name), NodeId(1))) as _, join(name).reader());
        let (store, reader) = open("first");
        World::new(store, reader, seed).run(|backup| {
            let name = backup.file_name().unwrap().to_str().unwrap();
            join(name).restore(backup).map(|()| open(name)).unwrap()
        });
    }
}
