//! Turns the state in which a replay ends into a prediction.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use regatta_trace::ANY;

use super::matching::{COLLECTIVE, Envelope};
use super::strand::Role;
use super::{Engine, Error, Purpose};
use crate::{Activity, Blocked, CriticalPath, LinkLoad, Prediction, Split, Time};

/// How many links, ranks and calls a prediction lists.
const LISTED: usize = 8;

impl Blocked {
    /// The first few, each on a line of its own.
    pub fn list(blocked: &[Self]) -> String {
        let mut lines: Vec<_> =
            blocked.iter().take(2 * LISTED).map(|one| format!("\n  {one}")).collect();
        if blocked.len() > lines.len() {
            lines.push(format!("\n  and {} more", blocked.len() - lines.len()));
        }
        lines.concat()
    }
}

fn describe(verb: &str, peer: u32, envelope: Envelope) -> String {
    let peer = if peer == ANY { "any rank".to_owned() } else { format!("rank {peer}") };
    match envelope.tag {
        _ if envelope.context & COLLECTIVE != 0 => format!("for {peer} to join in"),
        ANY => format!("to {verb} {peer} with any tag"),
        tag => format!("to {verb} {peer} with tag {tag}"),
    }
}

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
            .any(|r| cut_short(r) && self.strands[r as u32].role == Role::Ended);
        if !blocked.is_empty() && !ran_out {
            return Err(Error::Deadlock(blocked));
        }
        let stopped = self.strands.iter().map(|strand| strand.at).max_by_key(|at| at.time);
        self.last = stopped.filter(|at| at.time > self.last.time).unwrap_or(self.last);
        let time = self.last.time;
        if time == Time::LIMIT {
            return Err(Error::TooLong);
        }
        Ok(Prediction {
            time,
            ranks: self.trace.ranks(),
            machine: self.machine.name.clone(),
            nodes: self.layout.node_of.iter().collect::<BTreeSet<_>>().len() as u32,
            price: (self.layout.price > 0.0).then_some(self.layout.price),
            split: self.mean_split(time),
            messages: self.traffic.0,
            bytes: self.traffic.1,
            critical_path: self.critical_path(),
            links: self.busiest_links(time),
            packets: self.packets.as_ref().map(|packets| packets.counts()),
            complete: !ran_out,
            blocked,
            spans: self.spans,
        })
    }

    fn blocked(&self) -> Vec<Blocked> {
        let mut blocked = Vec::new();
        for strand in self.strands.iter().filter(|strand| strand.role != Role::Ended) {
            let waits = match strand.waits.front().map(|&request| self.requests[request].purpose) {
                Some(Purpose::Send(envelope)) => describe("send to", envelope.to, envelope),
                Some(Purpose::Recv(envelope)) => describe("receive from", envelope.from, envelope),
                _ => "for a collective to end".to_owned(),
            };
            let call = self.trace.names[strand.call as usize].clone();
            blocked.push(Blocked { rank: strand.at.rank, call, waits });
        }
        for (rank, state) in (0..).zip(&self.ranks) {
            let stuck = state.tasks.iter().position(|task| task.0 > 0);
            if let Some(task) = stuck.filter(|_| blocked.iter().all(|other| other.rank != rank)) {
                let call = format!("operation {}", task + 1);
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

    fn critical_path(&self) -> CriticalPath {
        let (mut path, mut at) = (CriticalPath::default(), self.last);
        let (mut ranks, mut calls) = (BTreeMap::new(), BTreeMap::new());
        loop {
            let hop = self.hops.get(at.hop as usize);
            let compute = at.compute - hop.map_or(Time::ZERO, |hop| hop.compute);
            path.compute += compute;
            *ranks.entry(at.rank).or_default() += compute;
            let Some(hop) = hop else { break };
            path.messages += 1;
            path.transfer += hop.ended - hop.from.time;
            *calls.entry(hop.call).or_default() += hop.ended - hop.from.time;
            at = hop.from;
        }
        path.other = self.last.time - path.compute - path.transfer;
        path.ranks = longest(ranks);
        let named = |(call, time): (u32, Time)| (self.trace.names[call as usize].clone(), time);
        path.calls = longest(calls).into_iter().map(named).collect();
        path
    }

    fn busiest_links(&self, time: Time) -> Vec<LinkLoad> {
        let loads =
            self.flows.loads().chain(self.packets.iter().flat_map(|packets| packets.loads()));
        let timed = loads.filter_map(|(link, bytes)| {
            Some((Reverse(link.rate(self.machine)?.time(bytes)), link, bytes))
        });
        let mut loads: Vec<_> = timed.collect();
        loads.sort_unstable();
        let load =
            |&(Reverse(busy), link, bytes): &(Reverse<Time>, crate::net::Link, u64)| LinkLoad {
                name: link.to_string(),
                bytes,
                busy: (busy.seconds() / time.seconds()).min(1.0),
            };
        loads.iter().take(LISTED).map(load).collect()
    }
}
