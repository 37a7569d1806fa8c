//! One direction of a connection: messages cut into numbered packets, and put together again.

use std::collections::{BTreeSet, VecDeque};

use super::fabric::{Packet, PacketKind};
use crate::machine::{Framing, Network};
use crate::net::transfer::{Notice, Notices, Transfer};
use crate::units::Time;

/// A transfer whose packets are part of a stream.
struct Message {
    transfer: Transfer,
    /// The number after that of its last packet.
    end: u64,
}

/// The packets that one rank sends to another.
pub(super) struct Stream {
    pub(super) id: u32,
    /// The most bytes of data in a packet.
    mtu: u64,
    /// The bytes that the protocol adds to each packet.
    header: u64,
    /// The messages that have not wholly arrived.
    messages: VecDeque<Message>,
    /// How many packets there are so far.
    pub(super) total: u64,
    /// The number of the next packet to send.
    pub(super) next: u64,
    /// How many packets wait to leave the node. Keeping it to one shares a port among connections.
    pub(super) waiting: u32,
    /// How many packets have arrived with no gap.
    pub(super) received: u64,
    /// The packets that came after a gap.
    early: BTreeSet<u64>,
}

impl Stream {
    pub(super) fn new(id: u32, network: &Network) -> Self {
        let Framing { mtu, header } = network.framing();
        Self {
            id,
            mtu,
            header,
            messages: VecDeque::new(),
            total: 0,
            next: 0,
            waiting: 0,
            received: 0,
            early: BTreeSet::new(),
        }
    }

    /// Adds a message, and returns the number of its packets.
    pub(super) fn push(&mut self, transfer: Transfer) -> u64 {
        let packets = transfer.bytes.div_ceil(self.mtu).max(1);
        self.total += packets;
        self.messages.push_back(Message { transfer, end: self.total });
        packets
    }

    /// Whether there is a packet to send, and the last has begun to leave.
    pub(super) fn ready(&self) -> bool {
        self.waiting == 0 && self.next < self.total
    }

    /// The message that packet `number` ends, if it ends one.
    fn ended_by(&self, number: u64) -> Option<usize> {
        self.messages.binary_search_by_key(&(number + 1), |message| message.end).ok()
    }

    /// Packet `number`, which wants an answer if it ends a message.
    pub(super) fn packet(&self, number: u64, route: u32, lane: u8) -> Packet {
        let ended = self.ended_by(number).map(|index| self.messages[index].transfer.bytes);
        let data =
            ended.map_or(self.mtu, |bytes| bytes - bytes.saturating_sub(1) / self.mtu * self.mtu);
        let kind = PacketKind::Data { wants_answer: ended.is_some() };
        let bytes = (data + self.header).max(1) as u32;
        Packet { stream: self.id, number, kind, bytes, route, lane }
    }

    /// The next packet, which the caller sends.
    pub(super) fn take(&mut self, route: u32, lane: u8) -> Packet {
        self.next += 1;
        self.waiting += 1;
        self.packet(self.next - 1, route, lane)
    }

    /// Notes that packet `number` has begun to leave its node, and will have left by `until`.
    pub(super) fn launched(&mut self, number: u64, until: Time, out: &mut Notices) {
        self.waiting -= 1;
        if let Some(Message { transfer, .. }) =
            self.ended_by(number).map(|index| &mut self.messages[index])
            && std::mem::take(&mut transfer.tell_sent)
        {
            out.push((until, Notice::Sent(transfer.token)));
        }
    }

    /// Takes in a data packet. Returns whether it was the expected one, with none ahead of it.
    pub(super) fn accept(&mut self, number: u64, now: Time, out: &mut Notices) -> bool {
        if number != self.received {
            if number > self.received {
                self.early.insert(number);
            }
            return false;
        }
        let no_gap = self.early.is_empty();
        self.received += 1;
        while self.early.remove(&self.received) {
            self.received += 1;
        }
        while let Some(message) = self.messages.pop_front_if(|message| message.end <= self.received)
        {
            out.push((now, Notice::Arrived(message.transfer.token)));
        }
        no_gap
    }
}

impl Packet {
    /// An answer to this packet, of `bytes` bytes, to go by `route`.
    pub(super) fn answer(self, bytes: u32, route: u32) -> Self {
        Self { kind: PacketKind::Answer { busy: false }, bytes, route, ..self }
    }
}
