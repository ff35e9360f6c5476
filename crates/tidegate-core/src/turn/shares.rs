//! Recording what this node's guard asks for, and taking back what lost nodes held.

use super::Turn;
use crate::guard::News;
use crate::ids::GateId;
use crate::share::UNITS;
use crate::{Cause, Fact, Measure, MeterId, NodeId, Record, RecordId, Share, State, Trip};

/// The right to probe must outlast the commit that gives it.
const TIME_TO_PROBE: std::time::Duration = std::time::Duration::from_secs(1);

impl State {
    /// The shares of other nodes, each with its gate.
    pub(super) fn shares_elsewhere(&self) -> impl Iterator<Item = (GateId, NodeId)> {
        let gates = (0..)
            .map(GateId)
            .zip(&self.catalog.gates)
            .filter_map(|(id, gate)| Some((id, gate.routed.as_ref()?)));
        let all = gates.flat_map(|(id, routed)| routed.shares.keys().map(move |node| (id, *node)));
        all.filter(|(_, node)| *node != self.host.own.capacity.node)
    }
}

impl Turn<'_> {
    pub(super) fn hear_guard(&mut self) {
        let own = self.state.host.own.capacity.node;
        for (id, ask) in std::mem::take(&mut self.state.conference.agenda) {
            self.state.conference.touched.insert(id);
            for (number, news) in &ask.news {
                self.state.catalog[id].routed.get_or_insert_default().heard = *number;
                self.hear_news(id, news);
            }
            let gate = &self.state.catalog[id];
            if let Some((trip, breaker)) = gate.trip(None).zip(gate.limits.breaker.as_ref())
                && (ask.wants_probe && self.state.may_probe(id))
            {
                let trip = trip.probing(breaker, gate.limits.timeout.flatten(), self.now().steady);
                let waits_from = trip.waits_from.max(self.now().steady + TIME_TO_PROBE);
                self.put_trip(id, None, Trip { prober: Some(own), waits_from, ..trip });
            }
            if let Some(share) = self.state.next_share(id, &ask) {
                let owing = if share.is_none() { ask.floor[UNITS] } else { 0 };
                self.set_share(id, own, share, owing);
            }
        }
    }

    fn hear_news(&mut self, id: GateId, news: &News) {
        let (gate, now) = (&self.state.catalog[id], self.now().steady);
        match (news, gate.trip(None).cloned()) {
            (News::Tripped(new), old)
                if new.stands(&gate.limits, false)
                    && old.as_ref().is_none_or(|old| new.is_breaker() && !old.is_breaker()) =>
            {
                self.trip(id, None, Trip::new(new.cause, new.detail.clone(), now))
            }
            (News::Reopened(cause), Some(trip)) if trip.is_breaker() == (*cause != Cause::Concurrency) => {
                self.reopen(id, None)
            }
            (News::Probed(has_failed), Some(trip)) if trip.is_breaker() => {
                self.put_trip(id, None, trip.probed(*has_failed, now))
            }
            _ => {}
        }
    }

    pub(super) fn take_back_shares(&mut self, is_gone: impl Fn(NodeId) -> bool) {
        for (id, node) in self.state.shares_elsewhere().filter(|(_, node)| is_gone(*node)).collect::<Vec<_>>()
        {
            // Nobody knows how much of its burst the node had used.
            let held =
                self.state.catalog[id].routed.as_ref().map_or(0, |routed| routed.shares[&node].held[UNITS]);
            self.set_share(id, node, None, held);
        }
    }

    /// `owing` units of the rate come back unpaid.
    fn set_share(&mut self, id: GateId, node: NodeId, share: Option<Share>, owing: u32) {
        let (gate, now) = (&self.state.catalog[id], self.now().steady);
        let (target, bucket) = (gate.target.clone(), gate.buckets.get(&Measure::Starts).copied());
        let units = |share: Option<&Share>| share.map_or(0, |share| share.held[UNITS]);
        let has_moved =
            units(share.as_ref()) != units(gate.routed.as_ref().and_then(|routed| routed.shares.get(&node)));
        // Runs drain their bucket with the units that no node holds, so it is settled before those change.
        if let Some((rate, _)) =
            gate.rate(&Measure::Starts).filter(|_| owing > 0 || has_moved && bucket.is_some())
        {
            let meter = MeterId { target: target.clone(), measure: Measure::Starts };
            self.decide(Fact::Put(Record::Meter(meter, bucket.unwrap_or_default().take(rate, owing, now))));
        }
        self.decide(match share {
            Some(share) => Fact::Put(Record::Share(target, node, share)),
            None => Fact::Removed(RecordId::Share(target, node)),
        });
    }
}
