//! The packet model. Every protocol shares `fabric`'s links, queues and switches and `stream`'s
//! segmentation, and adds its own rules for what to send next.

mod acknowledged;
mod fabric;
mod sci;
mod stream;
mod tcp;

use rustc_hash::FxHashMap;
use serde::Serialize;

use self::fabric::{Fabric, Packet, Signal};
use self::stream::Stream;
use super::{Link, Notices, Path, Transfer};
use crate::machine::{Network, Protocol};
use crate::{Machine, Time};

/// The most packets that a replay may ask for, which is hours of simulation.
pub(crate) const MAX_PACKETS: u64 = 10_000_000_000;

/// What became of the packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct PacketCounts {
    /// Data packets that reached their destination, each counted once.
    pub delivered: u64,
    pub dropped: u64,
    /// Packets sent again, after a drop or a busy echo.
    pub resent: u64,
    pub timeouts: u64,
}

/// A protocol's two ends, for every connection. Connections are numbered from 0 as they open.
trait Transport {
    fn open(&mut self, fabric: &mut Fabric<'_>, from: u32, to: u32, port: u8);

    /// Sends the connection's next packet, if it may.
    fn pump(&mut self, fabric: &mut Fabric<'_>, stream: &mut Stream);

    /// Takes a packet that has come to the end of its route.
    fn receive(
        &mut self,
        fabric: &mut Fabric<'_>,
        stream: &mut Stream,
        packet: Packet,
        out: &mut Notices,
    );

    fn alarm(&mut self, _fabric: &mut Fabric<'_>, _stream: &mut Stream) {}
}

pub(crate) struct Packets<'a> {
    network: &'a Network,
    fabric: Fabric<'a>,
    transport: Box<dyn Transport + 'a>,
    streams: Vec<Stream>,
    /// How many packets the transfers so far are cut into.
    pub(crate) asked: u64,
    /// A connection joins two ranks: a queue pair, in InfiniBand.
    stream_of: FxHashMap<(Path, Option<(u32, u32)>), u32>,
}

impl<'a> Packets<'a> {
    pub(crate) fn new(machine: &'a Machine, network: &'a Network) -> Result<Self, String> {
        let protocol = network.protocol.ok_or(
            "a replay by packets needs `network.protocol`: infiniband, sci, rapidio or tcp",
        )?;
        let transport: Box<dyn Transport> = match protocol {
            Protocol::Infiniband | Protocol::Rapidio => {
                Box::new(acknowledged::Acknowledged::new(network))
            }
            Protocol::Sci => Box::new(sci::Sci::new(network)),
            Protocol::Tcp => Box::new(tcp::Tcp::new(network)),
        };
        let fabric = Fabric::new(machine, network);
        Ok(Self {
            network,
            fabric,
            transport,
            streams: Vec::new(),
            asked: 0,
            stream_of: FxHashMap::default(),
        })
    }

    pub(crate) fn send(&mut self, now: Time, transfer: Transfer) {
        let Path::Network { from, to, port } = transfer.path else { return };
        self.fabric.now = now;
        let id = *self.stream_of.entry((transfer.path, transfer.connection)).or_insert_with(|| {
            self.transport.open(&mut self.fabric, from, to, port);
            self.streams.push(Stream::new(self.streams.len() as u32, self.network));
            self.streams.len() as u32 - 1
        });
        let stream = &mut self.streams[id as usize];
        self.asked += stream.push(transfer);
        self.transport.pump(&mut self.fabric, stream);
    }

    pub(crate) fn next_time(&self) -> Option<Time> {
        self.fabric.next_time()
    }

    /// Handles the next event.
    pub(crate) fn advance(&mut self, out: &mut Notices) {
        let Some((id, signal)) = self.fabric.advance() else { return };
        let (fabric, stream) = (&mut self.fabric, &mut self.streams[id as usize]);
        match signal {
            Signal::Launched { number, until } => stream.launched(number, until, out),
            Signal::Delivered(packet) => self.transport.receive(fabric, stream, packet, out),
            Signal::Alarm => self.transport.alarm(fabric, stream),
        }
        self.transport.pump(fabric, stream);
    }

    pub(crate) fn loads(&self) -> impl Iterator<Item = (Link, u64)> {
        self.fabric.loads()
    }

    pub(crate) fn counts(&self) -> PacketCounts {
        PacketCounts {
            delivered: self.streams.iter().map(|stream| stream.received).sum(),
            ..self.fabric.counts
        }
    }
}

#[cfg(test)]
mod tests;
