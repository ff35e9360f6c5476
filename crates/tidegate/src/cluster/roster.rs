//! The domain's nodes, and how long each has been silent.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use tidegate_core::{Capacity, NodeId, Peer, Room, Traffic};
use tidegate_defs::{Name, Target, Time};
use tidegate_store::postgres::Member;

use crate::api::{Finding, PoolView, SourceHealth, WorkerView};

/// Past this, a node is shown as silent and no work is left to it.
const SILENT_AFTER: Duration = Duration::from_secs(2);
/// A longer pause between two looks, beyond the interval, breaks contact.
const LONGEST_GAP: Duration = Duration::from_secs(1);

/// A live node's row would be back long before this.
const FORGET_AFTER: Duration = Duration::from_secs(3600);

/// What a node says of itself with each heartbeat.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Presence {
    pub(crate) capacity: Capacity,

    pub(crate) started_at: Time,
    pub(crate) draining: bool,
    /// Its turns are going through.
    pub(crate) responsive: bool,
    pub(crate) polled: Vec<Name>,
    pub(crate) asked: Vec<Name>,
    pub(crate) traffic: Vec<(Target, Traffic)>,
    pub(crate) rooms: Vec<(Name, Room)>,
    pub(crate) pools: BTreeMap<Name, PoolView>,
    pub(crate) sources: BTreeMap<Name, SourceHealth>,
    pub(crate) workers: Vec<WorkerView>,
    /// How far its clock is ahead of the store's.
    pub(crate) skew_ms: i64,
    /// Secrets and programs that it lacks.
    pub(crate) faults: Vec<Finding>,
    pub(crate) warnings: Vec<String>,
}

/// The requests of all nodes, by gate.
pub(crate) fn total_traffic(nodes: &[Presence]) -> hashbrown::HashMap<Target, Traffic> {
    let mut total = hashbrown::HashMap::<Target, Traffic>::new();
    for (target, Traffic { in_flight, queued, timing }) in nodes.iter().flat_map(|node| node.traffic.clone())
    {
        let sum = total.entry(target).or_default();
        *sum = Traffic {
            in_flight: sum.in_flight + in_flight,
            queued: sum.queued + queued,
            timing: sum.timing.and(timing),
        };
    }
    total
}

#[derive(Debug, Clone)]
pub(crate) struct Seen {
    pub(crate) node: NodeId,
    /// Absent if a later release wrote it in a form that this one can't read.
    pub(crate) presence: Option<Presence>,
    /// On the database's clock, so only for showing and for guesses.
    pub(crate) age: Duration,
    silence: Duration,
}

impl Seen {
    pub(crate) fn is_up(&self) -> bool {
        self.age < SILENT_AFTER
    }
}

#[derive(Debug, Default)]
pub(crate) struct Roster {
    pub(crate) nodes: Vec<Seen>,
    /// How long the observer had been in unbroken contact with the store.
    watched: Duration,
    /// Nodes whose rows have gone meanwhile, and how long ago.
    missing: HashMap<NodeId, Duration>,
    /// After this it says nothing of who is silent, since a node may have joined or come back.
    fresh_until: Option<Instant>,
}

impl Roster {
    /// A node that never had a row has been silent for as long as anyone has watched.
    pub(crate) fn silence(&self, node: NodeId) -> Duration {
        let listed = self.nodes.iter().find(|seen| seen.node == node).map(|seen| seen.silence);
        let silence = listed.or(self.missing.get(&node).copied()).unwrap_or(self.watched);
        if self.fresh_until.is_some_and(|until| Instant::now() < until) { silence } else { Duration::ZERO }
    }

    /// The other nodes that are taking work.
    pub(crate) fn peers(&self, own: NodeId) -> Vec<Peer> {
        let others = self
            .nodes
            .iter()
            .filter(|seen| seen.node != own && seen.is_up())
            .filter_map(|seen| seen.presence.as_ref());
        let working = others.filter(|presence| presence.responsive && !presence.draining);
        working
            .map(|presence| Peer {
                capacity: presence.capacity.clone(),
                polled: presence.polled.clone(),
                asked: presence.asked.clone(),
                pools: presence.rooms.clone(),
            })
            .collect()
    }
}

/// Times silences on this node's own monotonic clock, so that an outage or a clock step loses nobody.
#[derive(Default)]
pub(super) struct Observer {
    /// When contact began, and the last look.
    looks: Option<(Instant, Instant)>,
    /// Each node's count of beats, and when that was first seen. A node stays when its row goes,
    /// since a row can be deleted by mistake, as when the database's clock jumps.
    beats: HashMap<NodeId, (u64, Instant)>,
}

impl Observer {
    pub(super) fn observe(
        &mut self,
        mut members: Vec<Member>,
        asked_at: Instant,
        interval: Duration,
    ) -> Roster {
        let now = Instant::now();
        if self.looks.is_some_and(|(_, last)| now > last + interval + LONGEST_GAP) {
            *self = Self::default();
        }
        let since = self.looks.map_or(now, |(since, _)| since);
        self.looks = Some((since, now));
        members.sort_by_key(|member| member.node);
        let earlier = std::mem::take(&mut self.beats);
        let gone = earlier.iter().filter(|(node, _)| members.iter().all(|member| member.node != **node));
        self.beats.extend(
            gone.filter(|(_, (_, at))| at.elapsed() < FORGET_AFTER).map(|(node, last)| (*node, *last)),
        );
        let missing = self
            .beats
            .iter()
            .map(|(node, (_, at))| (*node, asked_at.saturating_duration_since(*at)))
            .collect();
        let seen = |Member { node, beats, age, presence }| {
            let first_seen =
                earlier.get(&node).filter(|(count, _)| *count == beats).map_or(now, |(_, at)| *at);
            self.beats.insert(node, (beats, first_seen));
            Seen {
                node,
                presence: serde_json::from_str(&presence).ok(),
                age,
                silence: asked_at.saturating_duration_since(first_seen),
            }
        };
        Roster {
            nodes: members.into_iter().map(seen).collect(),
            watched: asked_at.saturating_duration_since(since),
            missing,
            fresh_until: Some(asked_at + interval + LONGEST_GAP),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    /// The looks are dated ahead, so that minutes pass with no waiting.
    fn look(observer: &mut Observer, minutes: u32, rows: &[(u64, u64)]) -> Roster {
        let member = |&(node, beats)| Member {
            node: NodeId(node),
            beats,
            age: Duration::ZERO,
            presence: String::new(),
        };
        observer.observe(rows.iter().map(member).collect(), Instant::now() + MINUTE * minutes, 60 * MINUTE)
    }

    #[test]
    fn rows_that_come_and_go_reset_no_other_silence() {
        let mut observer = Observer::default();
        look(&mut observer, 0, &[(1, 7)]);
        look(&mut observer, 1, &[(2, 1)]);
        assert!(look(&mut observer, 2, &[(3, 1)]).silence(NodeId(1)) > MINUTE);
    }

    #[test]
    fn a_stale_roster_calls_nobody_silent() {
        let mut observer = Observer::default();
        look(&mut observer, 0, &[]);
        let roster = look(&mut observer, 2, &[]);
        assert!(roster.silence(NodeId(1)) > MINUTE);
        assert_eq!(Roster { fresh_until: Some(Instant::now()), ..roster }.silence(NodeId(1)), Duration::ZERO);
    }
}
