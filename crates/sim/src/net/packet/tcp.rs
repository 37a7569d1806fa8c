//! TCP Reno (RFC 5681), with RFC 6582's handling of several losses in one window and RFC 6298's
//! timer. Windows are counted in segments, and connections are already open.

use super::fabric::{Fabric, Packet, PacketKind};
use super::stream::Stream;
use super::transport::Transport;
use crate::machine::Network;
use crate::net::transfer::Notices;
use crate::units::Time;

/// The congestion window of a new connection, in segments, as in RFC 6928.
const INITIAL_WINDOW: f64 = 10.0;
/// The receive window in segments, unless the machine gives one. That is about 6 MB, which is as
/// far as Linux opens it by default.
const RECEIVE_WINDOW: u32 = 4096;
/// Linux's least timeout, 200 ms, and the RFC's first, 1 s.
const LEAST_TIMEOUT: Time = Time(200_000_000_000);
const FIRST_TIMEOUT: Time = Time(1_000_000_000_000);

/// TCP Reno's congestion control: the sender's estimate of what the network can hold.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reno {
    /// How many segments may be unacknowledged.
    pub(super) window: f64,
    /// The window at which slow start ends.
    threshold: f64,
    /// How many acknowledgements in a row have said nothing new.
    duplicates: u32,
    /// In fast recovery, until this many segments are acknowledged.
    recovering: Option<u64>,
    /// Duplicates of what was sent before the last loss was dealt with start no new recovery.
    recovered: u64,
}

impl Default for Reno {
    fn default() -> Self {
        Self {
            window: INITIAL_WINDOW,
            threshold: f64::MAX,
            duplicates: 0,
            recovering: None,
            recovered: 0,
        }
    }
}

impl Reno {
    /// Takes an acknowledgement of `acked` segments, where there were `before`, of `sent` in all.
    /// Returns whether the first one that is missing should be sent again.
    pub(super) fn acknowledged(&mut self, before: u64, acked: u64, sent: u64) -> bool {
        let new = (acked - before) as f64;
        self.duplicates = if acked == before { self.duplicates + 1 } else { 0 };
        match self.recovering {
            Some(_) if acked == before => self.window += 1.0,
            Some(until) if acked < until => {
                self.window = (self.window - new + 1.0).max(1.0);
                return true;
            }
            Some(_) => {
                self.window = self.threshold;
                self.recovering = None;
            }
            None if self.duplicates == 3 && acked >= self.recovered => {
                self.lost(sent - acked, sent);
                self.window = self.threshold + 3.0;
                self.recovering = Some(sent);
                return true;
            }
            None if self.window < self.threshold => self.window += new.min(2.0),
            None => self.window += new / self.window,
        }
        false
    }

    fn lost(&mut self, in_flight: u64, sent: u64) {
        self.threshold = (in_flight as f64 / 2.0).max(2.0);
        self.window = 1.0;
        self.recovering = None;
        self.recovered = sent;
    }
}

/// The state of both ends of one TCP connection.
struct Connection {
    /// The route of segments.
    out: u32,
    /// The route of acknowledgements.
    back: u32,
    lane: u8,
    reno: Reno,
    /// How many segments are acknowledged.
    acked: u64,
    /// How many segments have ever been sent.
    sent: u64,
    /// The segment whose round trip is being timed, and when it was sent.
    timed: Option<(u64, Time)>,
    /// The smoothed round trip and its variation, in picoseconds.
    round_trip: Option<(f64, f64)>,
    timeout: Time,
    /// When the timer runs out.
    deadline: Time,
    /// The earliest alarm that is set.
    alarm: Option<Time>,
}

/// Every TCP connection of a network.
pub(super) struct Tcp<'a> {
    network: &'a Network,
    random: fastrand::Rng,
    connections: Vec<Connection>,
}

impl<'a> Tcp<'a> {
    pub(super) fn new(network: &'a Network) -> Self {
        Self { network, random: fastrand::Rng::with_seed(0), connections: Vec::new() }
    }
}

impl Connection {
    fn acknowledged(&mut self, fabric: &mut Fabric<'_>, stream: &mut Stream, acked: u64) {
        if acked < self.acked || self.acked == self.sent {
            return;
        }
        if let Some((_, since)) = self.timed.take_if(|timed| timed.0 < acked) {
            let sample = (fabric.now - since).0 as f64;
            let (mean, spread) =
                self.round_trip.map_or((sample, sample / 2.0), |(mean, spread)| {
                    (0.875 * mean + 0.125 * sample, 0.75 * spread + 0.25 * (mean - sample).abs())
                });
            self.round_trip = Some((mean, spread));
        }
        if acked > self.acked {
            let settled = |(mean, spread): (f64, f64)| {
                Time::from_picos(mean) + Time::from_picos(4.0 * spread).max(LEAST_TIMEOUT)
            };
            self.timeout = self.round_trip.map_or(self.timeout, settled);
            self.deadline = fabric.now + self.timeout;
        }
        stream.next = stream.next.max(acked);
        let before = std::mem::replace(&mut self.acked, acked);
        if self.reno.acknowledged(before, acked, self.sent) {
            fabric.counts.resent += 1;
            self.timed = None;
            stream.waiting += 1;
            fabric.inject(Packet {
                kind: PacketKind::Data { wants_answer: true },
                ..stream.packet(acked, self.out, self.lane)
            });
        }
    }
}

impl Transport for Tcp<'_> {
    fn open(&mut self, fabric: &mut Fabric<'_>, from: u32, to: u32, port: u8) {
        self.connections.push(Connection {
            out: fabric.route_between(from, to, port),
            back: fabric.route_between(to, from, port),
            lane: fabric.lane_to(to),
            reno: Reno::default(),
            acked: 0,
            sent: 0,
            timed: None,
            round_trip: None,
            timeout: FIRST_TIMEOUT,
            deadline: Time::ZERO,
            alarm: None,
        });
    }

    fn pump(&mut self, fabric: &mut Fabric<'_>, stream: &mut Stream) {
        let tcp = &mut self.connections[stream.id as usize];
        let window =
            tcp.reno.window.min(self.network.window.unwrap_or(RECEIVE_WINDOW).into()) as u64;
        if stream.ready() && stream.next < tcp.acked + window {
            if tcp.acked == tcp.sent {
                tcp.deadline = fabric.now + tcp.timeout;
            }
            if stream.next < tcp.sent {
                fabric.counts.resent += 1;
            } else {
                tcp.timed.get_or_insert((stream.next, fabric.now));
            }
            let mut packet = stream.take(tcp.out, tcp.lane);
            tcp.sent = tcp.sent.max(stream.next);
            // This stands in for the timer with which a real receiver answers a lone segment.
            if stream.next == tcp.acked + window {
                packet.kind = PacketKind::Data { wants_answer: true };
            }
            fabric.inject(packet);
        }
        let earlier = tcp.alarm.is_none_or(|alarm| tcp.deadline < alarm);
        if tcp.acked < tcp.sent && earlier && tcp.deadline < Time::LIMIT {
            tcp.alarm = Some(tcp.deadline);
            fabric.set_alarm(stream.id, tcp.deadline);
        }
    }

    fn receive(
        &mut self,
        fabric: &mut Fabric<'_>,
        stream: &mut Stream,
        packet: Packet,
        out: &mut Notices,
    ) {
        let tcp = &mut self.connections[stream.id as usize];
        let PacketKind::Data { wants_answer } = packet.kind else {
            return tcp.acknowledged(fabric, stream, packet.number);
        };
        if self.network.loss > 0.0 && self.random.f64() < self.network.loss {
            fabric.counts.dropped += 1;
        } else if !stream.accept(packet.number, fabric.now, out)
            || wants_answer
            || packet.number % 2 == 1
        {
            let bytes = self.network.framing().header.max(1) as u32;
            fabric.inject(Packet { number: stream.received, ..packet.answer(bytes, tcp.back) });
        }
    }

    fn alarm(&mut self, fabric: &mut Fabric<'_>, stream: &mut Stream) {
        let tcp = &mut self.connections[stream.id as usize];
        tcp.alarm.take_if(|alarm| *alarm <= fabric.now);
        if tcp.acked < tcp.sent && tcp.deadline <= fabric.now {
            fabric.counts.timeouts += 1;
            tcp.reno.lost(tcp.sent - tcp.acked, tcp.sent);
            stream.next = tcp.acked;
            tcp.timed = None;
            tcp.timeout = (tcp.timeout + tcp.timeout).min(FIRST_TIMEOUT.scaled(60.0));
            tcp.deadline = fabric.now + tcp.timeout;
        }
    }
}
