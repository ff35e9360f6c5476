//! Finding runs with steps that could wait for themselves.
//!
//! A waiting run holds nothing, so only a parent can close a circle: it keeps its gates and
//! exclusions while its steps wait for theirs.

use std::collections::{HashMap, VecDeque};

use crate::{Definitions, Job, Name, Setting, Work};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node<'a> {
    /// A run of the job that has started, and waits for its steps.
    Parent(&'a Name),
    Waiting(&'a Name),
    Gate(&'a Name),
    Exclusion(&'a Name),
}

/// What waits for what.
pub(crate) struct Waits<'a>(HashMap<Node<'a>, Vec<Node<'a>>>);

fn is_ordered(settings: &[Setting]) -> bool {
    settings.iter().any(|setting| match setting {
        Setting::Shift(shifts) => shifts.iter().any(|shift| is_ordered(&shift.layer.0)),
        other => *other == Setting::Ordered(true),
    })
}

impl<'a> Waits<'a> {
    pub(crate) fn new(definitions: &'a Definitions) -> Self {
        let mut edges = HashMap::<Node, Vec<Node>>::new();
        let mut link = |from, to| edges.entry(from).or_default().push(to);
        let is_parent = |job: &Job| matches!(job.work, Work::Steps(_));
        for (name, job) in &definitions.jobs {
            if let Work::Steps(steps) = &job.work {
                link(Node::Waiting(name), Node::Parent(name));
                steps.list.iter().for_each(|step| link(Node::Parent(name), Node::Waiting(&step.job)));
            }
            for gate in &job.terms.gates {
                link(Node::Waiting(name), Node::Gate(gate));
                if is_parent(job) {
                    link(Node::Gate(gate), Node::Parent(name));
                }
                // A line makes a run wait for others that are only waiting.
                if definitions.gates.get(gate).is_some_and(|gate| is_ordered(&gate.layer.0)) {
                    link(Node::Gate(gate), Node::Waiting(name));
                }
            }
        }
        for (name, exclusion) in &definitions.exclusions {
            for job in &exclusion.jobs {
                link(Node::Waiting(job), Node::Exclusion(name));
                if definitions.jobs.get(job).is_some_and(|job| is_parent(job)) {
                    link(Node::Exclusion(name), Node::Parent(job));
                }
            }
        }
        Self(edges)
    }

    /// The shortest way in which a run of `job` could wait for itself, in words.
    pub(crate) fn circle(&self, job: &'a Name) -> Option<String> {
        let start = Node::Parent(job);
        let (mut came_from, mut queue) = (HashMap::new(), VecDeque::from([start]));
        while !came_from.contains_key(&start) {
            let node = queue.pop_front()?;
            for next in self.0.get(&node).into_iter().flatten() {
                came_from.entry(*next).or_insert_with(|| {
                    queue.push_back(*next);
                    node
                });
            }
        }
        let (mut words, mut node) = (Vec::new(), start);
        loop {
            let before = came_from[&node];
            words.extend(match (before, node) {
                (Node::Parent(_), Node::Waiting(job)) => Some(format!("has a step of job {job}")),
                (_, Node::Waiting(job)) => Some(format!("has job {job} in its line")),
                (Node::Waiting(_), Node::Parent(_)) => None,
                (_, Node::Parent(job)) => Some(format!("is held by job {job}")),
                (_, Node::Gate(gate)) => Some(format!("needs gate {gate}")),
                (_, Node::Exclusion(name)) => Some(format!("needs exclusion {name}")),
            });
            node = before;
            if node == start {
                words.reverse();
                return Some(format!("job {job} {}", words.join(", which ")));
            }
        }
    }
}
