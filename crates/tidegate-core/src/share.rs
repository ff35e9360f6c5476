//! Dividing a gate among the nodes that serve its requests, so that no request waits for the store.
//!
//! `concurrency` is divided by slots. A rate is divided by the units of its burst, each of which
//! carries an equal part of the flow. So the parts never add up to more than the rate or the burst.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Count, NodeId, Steady};

/// After this much silence, other nodes take back a node's shares.
pub const SHARE_LEASE: Duration = Duration::from_secs(3);

/// The places of the two things that are divided, in every pair of them.
pub(crate) const SLOTS: usize = 0;
pub(crate) const UNITS: usize = 1;

/// The slots that a node holds of a gate with no `concurrency`. When the gate gets one, nothing
/// more starts until every node has said what it really has in flight.
pub(crate) const UNCOUNTED: u32 = u32::MAX;

/// One node's part of one gate.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    /// Counted as in use. It grows only into what is free, and shrinks only once it has drained.
    pub held: [u32; 2],
    pub wanted: [u32; 2],
    /// When its oldest waiting request came. That decides who gets what can't be divided.
    pub waits_since: Option<Steady>,
    /// For `notify_rate`.
    pub arrivals: Count,
    /// The node has stopped serving the gate's routes.
    pub is_leaving: bool,
}

impl Share {
    pub(crate) fn counted(&self) -> [u32; 2] {
        self.held.map(|held| if held == UNCOUNTED { 0 } else { held })
    }
}

pub(crate) type Shares = BTreeMap<NodeId, Share>;

/// What each node should have of `whole`, in the order of their ids. Requests get all that they
/// want, in equal parts. If that is less than `kept`, the rest of `kept` is spread among the nodes too.
pub(crate) fn divide(shares: &Shares, which: usize, whole: u32, kept: u32) -> Vec<u32> {
    let shares: Vec<&Share> = shares.values().collect();
    let mut order: Vec<usize> = (0..shares.len()).filter(|index| !shares[*index].is_leaving).collect();
    // With nobody waiting, what is spare stays where it is.
    order.sort_by_key(|index| {
        let share = shares[*index];
        (share.waits_since.unwrap_or(Steady(i64::MAX)), std::cmp::Reverse(share.held[which]))
    });
    let mut parts = vec![0; shares.len()];
    let wanted = |index: usize| shares[index].wanted[which];
    fill(&mut parts, &order, whole, wanted);
    fill(&mut parts, &order, kept.min(whole), |index| wanted(index).saturating_add(wanted(index) / 4));
    fill(&mut parts, &order, kept.min(whole), |_| u32::MAX);
    parts
}

/// Raises the lowest parts, each up to its `most`, until all add up to `total`.
fn fill(parts: &mut [u32], order: &[usize], total: u32, most: impl Fn(usize) -> u32) {
    loop {
        let left = total.saturating_sub(parts.iter().sum());
        let open: Vec<usize> = order.iter().copied().filter(|index| parts[*index] < most(*index)).collect();
        let Some(level) = open.iter().map(|index| parts[*index]).min().filter(|_| left > 0) else { return };
        let (lowest, higher): (Vec<usize>, Vec<usize>) =
            open.iter().partition(|index| parts[**index] == level);
        let bounds = lowest.iter().map(|index| most(*index)).chain(higher.iter().map(|index| parts[*index]));
        let rise = (left / lowest.len() as u32).clamp(1, bounds.min().unwrap_or(u32::MAX) - level);
        lowest.iter().take(left as usize).for_each(|index| parts[*index] += rise);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(wants: &[u32], whole: u32, kept: u32) -> Vec<u32> {
        let share = |want: &u32| Share { wanted: [*want, 0], ..Share::default() };
        divide(&(0..).map(NodeId).zip(wants.iter().map(share)).collect(), SLOTS, whole, kept)
    }

    #[test]
    fn busy_nodes_get_equal_parts_and_idle_ones_the_rest() {
        assert_eq!(parts(&[0, 0, 0], 10, 10), [4, 3, 3]);
        assert_eq!(parts(&[0, 50, 0], 10, 10), [0, 10, 0]);
        assert_eq!(parts(&[2, 50, 50], 10, 10), [2, 4, 4]);
        assert_eq!(parts(&[16, 0, 0], 30, 30), [20, 5, 5]);
        assert_eq!(parts(&[0, 1, 0], u32::MAX, u32::MAX), [u32::MAX / 3; 3]);
    }

    #[test]
    fn runs_get_what_is_neither_wanted_nor_kept() {
        assert_eq!(parts(&[0, 0, 0], 15, 3), [1, 1, 1]);
        assert_eq!(parts(&[7, 0, 0], 15, 3), [7, 0, 0]);
    }
}
