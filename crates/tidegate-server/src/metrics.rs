//! What Prometheus scrapes. A label's values are defined names or fixed words, never keys or users.

use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::proto::{self, Bucket, LabelPair, Metric, MetricFamily, MetricType};
use tidegate::api::{Backlog, GateView, NodeView, Status};
use tidegate::{Counters, Handle, Histogram};

pub(crate) async fn scrape(handle: &Handle) -> String {
    let mut page = Page::default();
    page.add_node(&handle.counters());
    let is_ready = handle.unreadiness().is_none();
    page.gauge("ready", "Whether this node should get traffic.", [], [([], f64::from(is_ready))]);
    // While the store is down, the node's own figures are what tells of it.
    if let (Ok(status), Ok(backlogs)) = tokio::join!(handle.status(), handle.backlogs()) {
        page.add_domain(&status, &backlogs);
    }
    TextEncoder.encode_to_string(&page.0).expect("no family is empty")
}

#[derive(Default)]
struct Page(Vec<MetricFamily>);

impl Page {
    /// Each node counts its own turns, so these are summed over nodes.
    fn add_node(&mut self, counted: &Counters) {
        self.counter("runs_submitted_total", "Runs accepted.", [], [([], counted.submitted as f64)]);
        let finished =
            || counted.finished.iter().map(|((job, state), sum)| ([job.to_string(), state.to_string()], sum));
        let runs = finished().map(|(labels, sum)| (labels, sum.runs as f64));
        self.counter("runs_finished_total", "Runs that have finished.", ["job_name", "state"], runs);
        let times = finished().map(|(labels, sum)| (labels, sum.ran_us as f64 / 1e6));
        self.counter("work_seconds_total", "Time in runs' last attempts.", ["job_name", "state"], times);
        let retried = counted.retried.iter().map(|(outcome, count)| ([outcome.to_string()], *count as f64));
        self.counter("retries_total", "Attempts after which the run went on.", ["outcome"], retried);
        let refused = counted.refused.iter().map(|(route, count)| ([route.to_string()], *count as f64));
        self.counter("requests_refused_total", "Requests that a route turned away.", ["route"], refused);
        let events = counted.events.iter().map(|(kind, count)| ([kind.to_string()], *count as f64));
        self.counter("events_total", "Events published.", ["type"], events);
        self.histogram("wait_seconds", "From when a run was due to its last attempt.", &counted.waits);
        self.histogram("run_seconds", "How long a run's last attempt took.", &counted.run_times);
        self.histogram("turn_seconds", "How long deciding and committing took.", &counted.turns);
    }

    /// Every node gives the same for these, so they are not summed.
    fn add_domain(&mut self, status: &Status, backlogs: &[Backlog]) {
        let runs = status.jobs.iter().flat_map(|job| {
            let counts = &job.counts;
            [
                ("scheduled", counts.scheduled),
                ("waiting", counts.waiting),
                ("held", counts.held),
                ("running", counts.running),
                ("awaiting", counts.awaiting),
            ]
            .map(|(state, count)| ([job.name.clone(), state.into()], count as f64))
        });
        self.gauge("runs", "Unfinished runs.", ["job_name", "state"], runs);
        let waits =
            backlogs.iter().filter_map(|each| Some(([each.job.clone()], each.longest_wait_ms? as f64 / 1e3)));
        self.gauge("longest_wait_seconds", "How long the first in line has waited.", ["job_name"], waits);

        let gates: Vec<(&str, &GateView)> = status.all_gates().collect();
        let mut of_gates = |name, help, read: fn(&GateView) -> Option<f64>| {
            let values = gates
                .iter()
                .filter_map(|(kind, gate)| Some(([(*kind).to_owned(), gate.name.clone()], read(gate)?)));
            self.gauge(name, help, ["kind", "name"], values);
        };
        of_gates("gate_in_flight", "Attempts and requests in a gate.", |gate| Some(gate.in_flight.into()));
        of_gates("gate_concurrency", "The limit in force.", |gate| gate.concurrency().map(Into::into));
        of_gates("gate_paused", "Whether it is paused.", |gate| Some(gate.paused.is_some().into()));
        of_gates("gate_blocked", "Whether a breaker or `reopen_at` has shut it.", |gate| {
            Some(gate.blocked.is_some().into())
        });
        of_gates("gate_blocked_keys", "Keys with an open breaker.", |gate| Some(gate.blocked_keys.into()));

        // Nodes can share a name, and series can't.
        let of_nodes = |read: fn(&NodeView) -> u32| {
            let mut sums = BTreeMap::new();
            for node in status.nodes.iter().filter(|node| node.silent_ms.is_none()) {
                *sums.entry([node.name.clone()]).or_default() += f64::from(read(node));
            }
            sums
        };
        self.gauge("node_slots", "A node's slots.", ["node"], of_nodes(|node| node.slots));
        self.gauge("node_slots_in_use", "Attempts on a node.", ["node"], of_nodes(|node| node.slots_in_use));
    }

    fn counter<const N: usize>(&mut self, name: &str, help: &str, labels: [&str; N], values: impl Values<N>) {
        let metrics = values.into_iter().map(|(words, value)| {
            let (mut metric, mut counter) = (labelled(labels, words), proto::Counter::default());
            counter.set_value(value);
            metric.set_counter(counter);
            metric
        });
        self.add(name, help, MetricType::COUNTER, metrics.collect());
    }

    fn gauge<const N: usize>(&mut self, name: &str, help: &str, labels: [&str; N], values: impl Values<N>) {
        let metrics = values.into_iter().map(|(words, value)| {
            let (mut metric, mut gauge) = (labelled(labels, words), proto::Gauge::default());
            gauge.set_value(value);
            metric.set_gauge(gauge);
            metric
        });
        self.add(name, help, MetricType::GAUGE, metrics.collect());
    }

    fn histogram(&mut self, name: &str, help: &str, counted: &Histogram) {
        let buckets = Histogram::BOUNDS.iter().zip(counted.counts).scan(0, |below, (bound, count)| {
            *below += count;
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(*bound as f64 / 1e6);
            bucket.set_cumulative_count(*below);
            Some(bucket)
        });
        let (mut metric, mut histogram) = (Metric::default(), proto::Histogram::default());
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(counted.counts.iter().sum());
        histogram.set_sample_sum(counted.sum.as_secs_f64());
        metric.set_histogram(histogram);
        self.add(name, help, MetricType::HISTOGRAM, vec![metric]);
    }

    fn add(&mut self, name: &str, help: &str, kind: MetricType, metrics: Vec<Metric>) {
        if !metrics.is_empty() {
            let mut family = MetricFamily::default();
            family.set_name(format!("tidegate_{name}"));
            family.set_help(help.into());
            family.set_field_type(kind);
            family.set_metric(metrics);
            self.0.push(family);
        }
    }
}

/// Each series' label values, with its value.
trait Values<const N: usize>: IntoIterator<Item = ([String; N], f64)> {}

impl<const N: usize, T: IntoIterator<Item = ([String; N], f64)>> Values<N> for T {}

fn labelled<const N: usize>(names: [&str; N], values: [String; N]) -> Metric {
    let pairs = names.into_iter().zip(values).map(|(name, value)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.into());
        pair.set_value(value);
        pair
    });
    Metric::from_label(pairs.collect())
}
