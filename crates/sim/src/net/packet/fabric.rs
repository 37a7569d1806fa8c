//! Links, queues and switches.
//!
//! A channel is one direction of a link, with a queue for each lane, served by weighted round-robin.
//! InfiniBand and RapidIO switches are crossbars that queue at their inputs: only the packet at the
//! head of an input's lane may ask for an output, and it needs credit for the buffer at the far end.
//! Ethernet switches queue at their outputs and drop what does not fit. SCI nodes pass traffic on.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::machine::{Framing, Machine, Network, Protocol};
use crate::net::links::{Hop, Link};
use crate::prediction::PacketCounts;
use crate::queue::Queue;
use crate::slab::Slab;
use crate::units::Time;

/// Buffers are granted in blocks of this many bytes.
const BLOCK_BYTES: u64 = 64;
/// The output buffer of an Ethernet switch port, unless the machine gives one.
const ETHERNET_BUFFER_BYTES: u64 = 1 << 20;

/// Whether a packet carries data or answers one that did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PacketKind {
    /// A piece of a message. `wants_answer` asks the receiver to answer at once. It is set on the
    /// last packet of each message, and by TCP on some others, such as one that fills the window.
    Data { wants_answer: bool },
    /// An acknowledgement. It says `busy` if the receiver had no room.
    Answer { busy: bool },
}

/// One packet of a stream, with the route and lane that it takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Packet {
    pub(super) stream: u32,
    /// Its position in the stream.
    pub(super) number: u64,
    pub(super) kind: PacketKind,
    /// Its size on the wire.
    pub(super) bytes: u32,
    /// The number that [`Fabric::route`] gave its route.
    pub(super) route: u32,
    /// Its virtual lane.
    pub(super) lane: u8,
}

/// What a stream is told.
pub(super) enum Signal {
    /// Its data packet has begun to leave its node, and will have left by `until`.
    Launched { number: u64, until: Time },
    /// One of its packets has come to the end of its route.
    Delivered(Packet),
    /// A time that it gave to [`Fabric::set_alarm`] has come.
    Alarm,
}

/// A packet on its way.
struct PacketInFlight {
    packet: Packet,
    /// The position in its route of the channel that it wants next.
    hop: u32,
    /// When its last byte arrives at the place that its first byte has reached.
    tail: Time,
}

/// A lane of a channel.
#[derive(Clone, Copy)]
struct LaneId {
    channel: u32,
    lane: u32,
}

/// Something that is due in the fabric at a set time.
enum Event {
    /// A packet can be sent on from the far end of its last channel.
    Reach(u32),
    /// A channel has sent a packet, which came from this input buffer and took so many blocks.
    Free { channel: u32, left: Option<(LaneId, u32)> },
    /// A sender learns that so many blocks are free at the far end of a lane.
    Credit(LaneId, u32),
    /// Becomes a [`Signal::Launched`] for this stream.
    Launched { stream: u32, number: u64, until: Time },
    /// Becomes a [`Signal::Alarm`] for the stream with this number.
    Alarm(u32),
}

/// One of the queues of a channel.
#[derive(Default)]
struct Lane {
    /// The packets that ask for the channel.
    asking: VecDeque<u32>,
    /// The free blocks at the far end, as far as the sender knows.
    credits: u64,
    /// The packets in the buffer at the far end. The first is asking for its next channel.
    buffered: VecDeque<u32>,
}

/// One direction of a link, with its queues.
struct Channel {
    link: Link,
    picos_per_byte: f64,
    delay: Time,
    /// Whether it is sending a packet.
    busy: bool,
    lanes: Vec<Lane>,
    /// The lane whose turn it is, and the bytes left of that turn.
    turn: (usize, u64),
    /// The bytes of the packets that ask for it.
    queued: u64,
    /// The bytes that it has sent so far.
    carried: u64,
    /// The time at which a token bucket would be full again.
    refilled: Time,
}

/// The links and switches of a network, with the packets in them.
pub(super) struct Fabric<'a> {
    pub(super) now: Time,
    pub(super) counts: PacketCounts,
    machine: &'a Machine,
    network: &'a Network,
    /// The bytes in each lane's turn. Each virtual lane is two of these: see [`Hop`].
    turns: Vec<u64>,
    queue: Queue<Event>,
    moving: Slab<PacketInFlight>,
    channels: Vec<Channel>,
    channel_of: FxHashMap<Link, u32>,
    /// Channels, each with its class of buffer.
    routes: Vec<Vec<(u32, u8)>>,
}

impl<'a> Fabric<'a> {
    pub(super) fn new(machine: &'a Machine, network: &'a Network) -> Self {
        let mut weights = if network.lanes.is_empty() { vec![1] } else { network.lanes.clone() };
        // RapidIO sends responses at a higher priority than requests.
        if network.protocol == Some(Protocol::Rapidio) {
            weights.push(255);
        }
        let Framing { mtu, header } = network.framing();
        Self {
            now: Time::ZERO,
            counts: PacketCounts::default(),
            machine,
            network,
            turns: weights
                .iter()
                .flat_map(|&weight| [u64::from(weight) * (mtu + header); 2])
                .collect(),
            queue: Queue::default(),
            moving: Slab::default(),
            channels: Vec::new(),
            channel_of: FxHashMap::default(),
            routes: Vec::new(),
        }
    }

    fn uses_credits(&self) -> bool {
        matches!(self.network.protocol, Some(Protocol::Infiniband | Protocol::Rapidio))
    }

    /// The virtual lane for traffic to `node`.
    pub(super) fn lane_to(&self, node: u32) -> u8 {
        (node % self.network.lanes.len().max(1) as u32) as u8
    }

    /// The last virtual lane. In a RapidIO network it is an extra one, of high weight, for
    /// responses.
    pub(super) fn priority_lane(&self) -> u8 {
        (self.turns.len() / 2 - 1) as u8
    }

    /// Numbers the route from one node to another.
    pub(super) fn route_between(&mut self, from: u32, to: u32, port: u8) -> u32 {
        let mut hops = Vec::new();
        self.network.route(from, to, port, &mut hops);
        self.route(&hops)
    }

    pub(super) fn route(&mut self, hops: &[Hop]) -> u32 {
        let route = hops.iter().map(|hop| (self.channel(hop.link), hop.class)).collect();
        self.routes.push(route);
        self.routes.len() as u32 - 1
    }

    fn channel(&mut self, link: Link) -> u32 {
        if let Some(&known) = self.channel_of.get(&link) {
            return known;
        }
        let network = self.network;
        let rate = link.rate(self.machine).unwrap_or(network.bandwidth).0;
        let delay = match link {
            Link::Out { .. } => Time(network.latency.0 / 2),
            Link::In { .. } => network.latency - Time(network.latency.0 / 2),
            Link::Backplane => Time::ZERO,
            _ => network.hop_latency,
        };
        // By default there is room for all that is sent before credit for the first can be back.
        let Framing { mtu, header } = network.framing();
        let enough = ((3.0 * delay.seconds() * rate) as u64)
            .saturating_add(4 * (mtu + header + BLOCK_BYTES));
        let credits = network.buffer.map_or(enough, |buffer| buffer.0) / BLOCK_BYTES;
        self.channels.push(Channel {
            link,
            picos_per_byte: 1e12 / rate,
            delay,
            busy: false,
            lanes: self.turns.iter().map(|_| Lane { credits, ..Lane::default() }).collect(),
            turn: (0, self.turns[0]),
            queued: 0,
            carried: 0,
            refilled: Time::ZERO,
        });
        self.channel_of.insert(link, self.channels.len() as u32 - 1);
        self.channels.len() as u32 - 1
    }

    pub(super) fn loads(&self) -> impl Iterator<Item = (Link, u64)> {
        self.channels.iter().map(|channel| (channel.link, channel.carried))
    }

    /// Puts a packet at the start of its route.
    pub(super) fn inject(&mut self, packet: Packet) {
        let id = self.moving.insert(PacketInFlight { packet, hop: 0, tail: self.now });
        self.ask(id);
    }

    pub(super) fn set_alarm(&mut self, stream: u32, time: Time) {
        self.queue.push(time, Event::Alarm(stream));
    }

    pub(super) fn next_time(&self) -> Option<Time> {
        self.queue.next_time()
    }

    /// Handles the next event, and returns what a stream should hear of it.
    pub(super) fn advance(&mut self) -> Option<(u32, Signal)> {
        let (now, event) = self.queue.pop()?;
        self.now = now;
        match event {
            Event::Reach(id) => return self.reach(id),
            Event::Launched { stream, number, until } => {
                return Some((stream, Signal::Launched { number, until }));
            }
            Event::Alarm(stream) => return Some((stream, Signal::Alarm)),
            Event::Credit(place, blocks) => {
                self.lane(place).credits += u64::from(blocks);
                self.serve(place.channel);
            }
            Event::Free { channel, left } => {
                // The input's next packet asks first, so that its lane does not lose its turn.
                if let Some((input, blocks)) = left {
                    let delay = self.channels[input.channel as usize].delay;
                    self.queue.push(self.now + delay, Event::Credit(input, blocks));
                    self.lane(input).buffered.pop_front();
                    if let Some(&next) = self.lane(input).buffered.front() {
                        self.ask(next);
                    }
                }
                self.channels[channel as usize].busy = false;
                self.serve(channel);
            }
        }
        None
    }

    fn lane(&mut self, place: LaneId) -> &mut Lane {
        &mut self.channels[place.channel as usize].lanes[place.lane as usize]
    }

    /// The lane that a packet uses at position `hop` of its route.
    fn place(&self, packet: &Packet, hop: u32) -> Option<LaneId> {
        let &(channel, class) = self.routes[packet.route as usize].get(hop as usize)?;
        Some(LaneId { channel, lane: u32::from(2 * packet.lane + class) })
    }

    fn reach(&mut self, id: u32) -> Option<(u32, Signal)> {
        let PacketInFlight { packet, hop, .. } = self.moving[id];
        let (Some(came), Some(next)) = (self.place(&packet, hop - 1), self.place(&packet, hop))
        else {
            self.moving.remove(id);
            return Some((packet.stream, Signal::Delivered(packet)));
        };
        let room = self.network.buffer.map_or(ETHERNET_BUFFER_BYTES, |buffer| buffer.0);
        let full = self.channels[next.channel as usize].queued + u64::from(packet.bytes) > room;
        if self.uses_credits() {
            self.lane(came).buffered.push_back(id);
            if self.lane(came).buffered.len() == 1 {
                self.ask(id);
            }
        } else if full && self.network.protocol == Some(Protocol::Tcp) {
            self.counts.dropped += 1;
            self.moving.remove(id);
        } else {
            self.ask(id);
        }
        None
    }

    /// Has a packet ask for its next channel.
    fn ask(&mut self, id: u32) {
        let PacketInFlight { packet, hop, .. } = self.moving[id];
        if let Some(place) = self.place(&packet, hop) {
            self.lane(place).asking.push_back(id);
            self.channels[place.channel as usize].queued += u64::from(packet.bytes);
            self.serve(place.channel);
        }
    }

    /// Starts the next packet on a channel, if it is free and one has credit.
    fn serve(&mut self, index: u32) {
        let credited = self.uses_credits();
        let channel = &mut self.channels[index as usize];
        if channel.busy || channel.queued == 0 {
            return;
        }
        // A node takes packets in as fast as they come.
        let credited = credited && !matches!(channel.link, Link::In { .. });
        for _ in 0..=channel.lanes.len() {
            let (current, left) = channel.turn;
            let lane = &mut channel.lanes[current];
            if left > 0
                && let Some(&id) = lane.asking.front()
            {
                let bytes = u64::from(self.moving[id].packet.bytes);
                let blocks = if credited { bytes.div_ceil(BLOCK_BYTES) } else { 0 };
                if let Some(credits) = lane.credits.checked_sub(blocks) {
                    lane.credits = credits;
                    lane.asking.pop_front();
                    channel.turn.1 = left.saturating_sub(bytes);
                    return self.transmit(index, id);
                }
            }
            let next = (current + 1) % channel.lanes.len();
            channel.turn = (next, self.turns[next]);
        }
    }

    fn transmit(&mut self, index: u32, id: u32) {
        let PacketInFlight { packet, hop, tail } = self.moving[id];
        let input =
            if hop > 0 && self.uses_credits() { self.place(&packet, hop - 1) } else { None };
        let last = self.place(&packet, hop + 1).is_none();
        let now = self.now;
        let bytes = u64::from(packet.bytes);
        let channel = &mut self.channels[index as usize];
        channel.busy = true;
        channel.queued -= bytes;
        channel.carried += bytes;
        let mut sent = now + Time::from_picos(bytes as f64 * channel.picos_per_byte);
        let leaves_node = matches!(channel.link, Link::Out { .. });
        if self.network.burst.0 > 0 && !channel.link.is_trunk() {
            channel.refilled = channel.refilled.max(now) + (sent - now);
            sent = now.max(channel.refilled - self.network.bandwidth.time(self.network.burst.0));
        }
        // A packet that cuts through a switch cannot end before its own tail has come in.
        let end = sent.max(tail);
        let whole = last || self.network.protocol == Some(Protocol::Tcp);
        self.moving[id] = PacketInFlight { packet, hop: hop + 1, tail: end + channel.delay };
        self.queue.push(if whole { end } else { now } + channel.delay, Event::Reach(id));
        if leaves_node && matches!(packet.kind, PacketKind::Data { .. }) {
            self.queue.push(
                now,
                Event::Launched { stream: packet.stream, number: packet.number, until: end },
            );
        }
        let left = input.map(|input| (input, bytes.div_ceil(BLOCK_BYTES) as u32));
        let free = if channel.link == Link::Backplane { sent } else { end };
        self.queue.push(free, Event::Free { channel: index, left });
    }

    /// Checks that an idle fabric holds nothing, and that every lane has all its credit back.
    #[cfg(test)]
    pub(super) fn assert_drained(&self) {
        let mut fresh = Self::new(self.machine, self.network);
        for channel in &self.channels {
            let new = fresh.channel(channel.link);
            for (lane, new) in channel.lanes.iter().zip(&fresh.channels[new as usize].lanes) {
                assert!(
                    lane.asking.is_empty() && lane.buffered.is_empty(),
                    "{} is stuck",
                    channel.link
                );
                assert_eq!(lane.credits, new.credits, "{}", channel.link);
            }
        }
    }
}
