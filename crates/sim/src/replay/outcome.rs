//! Turns the state in which a replay ends into a prediction.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use regatta_trace::ANY;

use super::matching::{COLLECTIVE, Envelope};
use super::state::{Engine, RequestPurpose, Role};
use crate::error::Error;
use crate::prediction::{Activity, Blocked, CriticalPath, LinkLoad, Prediction, Split};
use crate::units::Time;

/// How many links, ranks and calls a prediction lists.
const LISTED: usize = 8;

/// What a rank waits for, as the end of a sentence.
fn describe(verb: &str, peer: u32, envelope: Envelope) -> String {
    let peer = if peer == ANY { "any rank".to_owned() } else { format!("rank {peer}") };
    if envelope.context & COLLECTIVE != 0 {
        return format!("for {peer} to join in");
    }
    match envelope.tag {
        ANY => format!("to {verb} {peer} with any tag"),
        tag => format!("to {verb} {peer} with tag {tag}"),
    }
}

/// The longest few of `totals`, longest first.
fn longest<K: Ord>(totals: BTreeMap<K, Time>) -> Vec<(K, Time)> {
    let mut totals: Vec<_> = totals.into_iter().filter(|total| total.1 > Time::ZERO).collect();
    totals.sort_by_key(|total| Reverse(total.1));
    totals.truncate(LISTED);
    totals
}

impl Engine<'_> {
    pub(super) fn outcome(mut self) -> Result<Prediction, Error> {
        let blocked = self.blocked();
        let cut_short = |rank: usize| self.trace.programs[rank].cut_short;
        // If a rank ran off the end of its trace, the others may only be waiting for what was lost.
        let ran_out = (0..self.ranks.len())
            .any(|r| cut_short(r) && self.actors[r as u32].role == Role::Ended);
        if !blocked.is_empty() && !ran_out {
            return Err(Error::Deadlock(blocked));
        }
        let stopped = self.actors.iter().map(|actor| actor.at).max_by_key(|at| at.time);
        self.last = stopped.filter(|at| at.time > self.last.time).unwrap_or(self.last);
        let time = self.last.time;
        if time == Time::LIMIT {
            return Err(Error::TooLong);
        }
        Ok(Prediction {
            time,
            ranks: self.trace.ranks(),
            machine: self.machine.name.clone(),
            nodes: self.costs.layout.ranks_on.iter().filter(|&&ranks| ranks > 0).count() as u32,
            price: (self.costs.layout.price > 0.0).then_some(self.costs.layout.price),
            split: self.mean_split(time),
            messages: self.messages_sent,
            bytes: self.bytes_sent,
            critical_path: self.critical_path(),
            calls: self.mean_time_by_call(),
            links: self.busiest_links(time),
            packets: self.packets.as_ref().map(|packets| packets.counts()),
            complete: !ran_out,
            blocked,
            spans: self.spans,
        })
    }

    fn blocked(&self) -> Vec<Blocked> {
        let mut blocked = Vec::new();
        for actor in self.actors.iter().filter(|actor| actor.role != Role::Ended) {
            let waits = match actor.waits.front().map(|&request| self.requests[request].purpose) {
                Some(RequestPurpose::Send(envelope)) => describe("send to", envelope.to, envelope),
                Some(RequestPurpose::Recv(envelope)) => {
                    describe("receive from", envelope.from, envelope)
                }
                _ => "for a collective to end".to_owned(),
            };
            let call = self.trace.names[actor.call as usize].clone();
            blocked.push(Blocked { rank: actor.at.rank, call, waits });
        }
        for (rank, state) in (0..).zip(&self.ranks) {
            let stuck = state.prerequisites.iter().position(|operation| operation.unmet > 0);
            if let Some(index) = stuck
                && blocked.iter().all(|other| other.rank != rank)
            {
                let call = format!("operation {}", index + 1);
                blocked.push(Blocked {
                    rank,
                    call,
                    waits: "for operations that require each other".into(),
                });
            }
        }
        blocked.sort_by_key(|one| one.rank);
        blocked
    }

    fn mean_split(&self, time: Time) -> Split {
        let mean = |activity| {
            let sum: u128 =
                self.ranks.iter().map(|rank| u128::from(rank.split.of(activity).0)).sum();
            Time((sum / self.ranks.len().max(1) as u128) as u64)
        };
        let mut split = Split(Activity::ALL.map(mean));
        // A rank that ends early waits for the last one.
        let booked = split.0.iter().fold(Time::ZERO, |sum, &part| sum + part);
        split.0[Activity::Waiting as usize] += time - booked;
        split
    }

    /// Follows the waits back from the actor that ended last.
    fn critical_path(&self) -> CriticalPath {
        let mut path = CriticalPath::default();
        let mut compute_by_rank = BTreeMap::new();
        let mut transfer_by_call = BTreeMap::new();
        let mut at = self.last;
        loop {
            let delay = self.delays.get(at.delay as usize);
            let compute = at.compute - delay.map_or(Time::ZERO, |delay| delay.compute);
            path.compute += compute;
            *compute_by_rank.entry(at.rank).or_default() += compute;
            let Some(delay) = delay else { break };
            let transfer = delay.ended - delay.cause.time;
            path.messages += 1;
            path.transfer += transfer;
            *transfer_by_call.entry(delay.call).or_default() += transfer;
            at = delay.cause;
        }
        path.other = self.last.time - path.compute - path.transfer;
        path.ranks = longest(compute_by_rank);
        path.calls = self.longest_calls(transfer_by_call);
        path
    }

    fn longest_calls(&self, by_call: BTreeMap<u32, Time>) -> Vec<(String, Time)> {
        let named = |(call, time): (u32, Time)| (self.trace.names[call as usize].clone(), time);
        longest(by_call).into_iter().map(named).collect()
    }

    fn mean_time_by_call(&self) -> Vec<(String, Time)> {
        let mean = |seconds: &f64| Time::from_seconds(seconds / self.ranks.len() as f64);
        self.longest_calls((0..).zip(self.seconds_in_call.iter().map(mean)).collect())
    }

    fn busiest_links(&mut self, time: Time) -> Vec<LinkLoad> {
        let mut loads = std::mem::take(&mut self.rounds).into_loads();
        let of_packets = self.packets.iter().flat_map(|packets| packets.loads());
        for (link, load) in self.flows.loads().chain(of_packets) {
            loads.entry(link).or_default().add(load, 1);
        }
        let mut by_time = Vec::new();
        for (link, load) in loads {
            if let Some(rate) = link.rate(self.machine) {
                by_time.push((Reverse(rate.time(load.occupied)), link, load.carried));
            }
        }
        by_time.sort_unstable();
        let busiest =
            by_time.into_iter().take(LISTED).map(|(Reverse(busy), link, bytes)| LinkLoad {
                name: link.to_string(),
                bytes,
                busy: (busy.seconds() / time.seconds()).min(1.0),
            });
        busiest.collect()
    }
}
