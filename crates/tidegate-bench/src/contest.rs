//! Measuring Tidegate and its peers in turn, and the tables of the results.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use comfy_table::{Table, presets};

use crate::goals::{self, Goal, Store, Subject};
use crate::peers::Outcome;
use crate::scenario::Scenario;
use crate::{chart, figure_of, round, this_program};

#[derive(clap::Args)]
pub struct Options {
    /// Measure other products in the same run, on both stores, and compare the ratios with the goals
    #[arg(long, conflicts_with_all = ["postgres", "once", "bare"])]
    pub peers: bool,
    /// With --peers, also draw the throughput figures in this SVG file
    #[arg(long, value_name = "FILE", requires = "peers")]
    chart: Option<PathBuf>,
    /// Where the peers are installed
    #[arg(long, value_name = "FOLDER", env = "TIDEGATE_PEERS", default_value = "target/peers")]
    peers_in: PathBuf,
}

/// Each subject's outcomes, one for each repeat.
struct Results(Vec<(Subject, Vec<Outcome>)>);

impl Results {
    /// The lowest figure, the median and the highest.
    fn spread(&self, subject: Subject) -> [f64; 3] {
        let outcomes = self.0.iter().filter(|(each, _)| *each == subject).flat_map(|(_, outcomes)| outcomes);
        let mut figures: Vec<f64> = outcomes.map(|outcome| outcome.figure).collect();
        figures.sort_by(f64::total_cmp);
        let last = figures.len() - 1;
        [figures[0], figures[last / 2].midpoint(figures[last.div_ceil(2)]), figures[last]]
    }

    fn median(&self, subject: Subject) -> f64 {
        self.spread(subject)[1]
    }
}

pub fn run(scenarios: &[Scenario], repeat: usize, scale: f64, options: &Options) -> Result<()> {
    let goals = goals::of(scenarios)?;
    let charted: Vec<Goal> =
        goals.iter().copied().filter(|goal| goal.scenario.unit() == Scenario::Drain.unit()).collect();
    ensure!(options.chart.is_none() || !charted.is_empty(), "--chart needs a scenario that counts runs");

    // A peer comes between Tidegate's two stores, so that drift favours neither side.
    let mut results = Results(Vec::new());
    for subject in goals.iter().flat_map(|goal| [goal.tidegate(), goal.peer]) {
        if results.0.iter().all(|(each, _)| *each != subject) {
            results.0.push((subject, Vec::new()));
        }
    }
    let repeat = repeat.max(1);
    for number in 1..=repeat {
        for (subject, outcomes) in &mut results.0 {
            let outcome = measure(*subject, scale, options).with_context(|| subject.to_string())?;
            eprintln!("{number}/{repeat} {subject}: {}", round(outcome.figure));
            outcomes.push(outcome);
        }
    }

    print(&goals, &results);
    if let Some(file) = &options.chart {
        let groups: Vec<_> =
            charted.chunk_by(|a, b| a.scenario == b.scenario).map(|goals| group(goals, &results)).collect();
        std::fs::write(file, chart::svg("Jobs a second", &groups))
            .with_context(|| format!("writing {}", file.display()))?;
    }
    Ok(())
}

fn measure(subject: Subject, scale: f64, options: &Options) -> Result<Outcome> {
    let (scenario, store) = match subject {
        Subject::Driver(trial) => return trial.measure(&options.peers_in, scale),
        Subject::Tidegate(scenario, store) => (scenario, store),
        Subject::Scenario(_, scenario) => (scenario, None),
    };
    let postgres = (store == Some(Store::Postgres)).then_some("--postgres");
    let figure = figure_of(this_program(scenario, scale)?.arg("--once").args(postgres))?;
    Ok(Outcome { figure, faults: Vec::new() })
}

fn print(goals: &[Goal], results: &Results) {
    for store in [Some(Store::Sqlite), Some(Store::Postgres), None] {
        let goals: Vec<&Goal> = goals.iter().filter(|goal| goal.store == store).collect();
        if !goals.is_empty() {
            let heading = store.map_or("Routes and pools".into(), |store| format!("On {store}"));
            println!("### {heading}\n\n{}\n", table(&goals, results));
        }
    }
    for (subject, outcomes) in &results.0 {
        for (number, outcome) in (1..).zip(outcomes) {
            outcome.faults.iter().for_each(|fault| println!("- {subject}, repeat {number}: {fault}."));
        }
    }
}

fn table(goals: &[&Goal], results: &Results) -> Table {
    let mut table = Table::new();
    let header =
        ["Scenario", "Unit", "Tidegate (range)", "Peer", "Its median (range)", "Ratio", "Goal", "Met"];
    table.load_style(presets::ASCII_MARKDOWN).set_header(header);
    let cell = |subject| {
        let [low, median, high] = results.spread(subject).map(readable);
        format!("{median} ({low}–{high})")
    };
    for goal in goals {
        let ratio = results.median(goal.tidegate()) / results.median(goal.peer);
        table.add_row([
            format!("{} (`{}`)", goal.title, goal.scenario),
            goal.scenario.unit().into(),
            cell(goal.tidegate()),
            goal.peer.name(),
            cell(goal.peer),
            format!("{ratio:.2}×"),
            goal.ratio.to_string(),
            if goal.ratio.is_met_by(ratio) { "yes" } else { "no" }.into(),
        ]);
    }
    table
}

/// The goals of one scenario, which share a peer.
fn group(goals: &[Goal], results: &Results) -> chart::Group {
    let bar = |subject: Subject| {
        let colour = match subject {
            Subject::Tidegate(_, Some(Store::Postgres)) => chart::BLUE,
            Subject::Tidegate(..) => chart::TEAL,
            _ => chart::GREY,
        };
        let value = results.median(subject);
        chart::Bar { name: subject.name(), value, text: readable(value), colour }
    };
    let bars = goals.iter().map(Goal::tidegate).chain([goals[0].peer]).map(bar).collect();
    chart::Group { title: goals[0].title, bars }
}

fn readable(figure: f64) -> String {
    let mut text = round(figure);
    let digits = text.find('.').unwrap_or(text.len());
    (1..digits).rev().skip(2).step_by(3).for_each(|at| text.insert(at, ','));
    text
}
