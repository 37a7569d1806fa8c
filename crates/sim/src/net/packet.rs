//! The packet model. Every protocol shares `fabric`'s links, queues and switches and `stream`'s
//! segmentation, and adds its own rules for what to send next.

mod acknowledged;
mod fabric;
mod sci;
mod stream;
mod tcp;
mod transport;

use rustc_hash::FxHashMap;

use self::fabric::{Fabric, Signal};
use self::stream::Stream;
use self::transport::Transport;
use super::links::{Link, Path};
use super::transfer::{Load, Notices, Transfer};
use crate::error::Unfit;
use crate::machine::{Machine, Network, Protocol};
use crate::prediction::PacketCounts;
use crate::units::Time;

/// Every connection of a network, and the packets on their way.
pub(crate) struct PacketModel<'a> {
    network: &'a Network,
    fabric: Fabric<'a>,
    transport: Box<dyn Transport + 'a>,
    streams: Vec<Stream>,
    /// How many packets the transfers so far are cut into.
    pub(crate) asked: u64,
    /// A connection joins two ranks: a queue pair, in InfiniBand.
    stream_of: FxHashMap<(Path, Option<(u32, u32)>), u32>,
}

impl<'a> PacketModel<'a> {
    pub(crate) fn new(machine: &'a Machine, network: &'a Network) -> Result<Self, Unfit> {
        let protocol = network.protocol.ok_or(Unfit::NoProtocol)?;
        let transport: Box<dyn Transport> = match protocol {
            Protocol::Infiniband | Protocol::Rapidio => {
                Box::new(acknowledged::WindowedTransport::new(network))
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
        let fabric = &mut self.fabric;
        let stream = &mut self.streams[id as usize];
        match signal {
            Signal::Launched { number, until } => stream.launched(number, until, out),
            Signal::Delivered(packet) => self.transport.receive(fabric, stream, packet, out),
            Signal::Alarm => self.transport.alarm(fabric, stream),
        }
        self.transport.pump(fabric, stream);
    }

    pub(crate) fn loads(&self) -> impl Iterator<Item = (Link, Load)> {
        self.fabric.loads().map(|(link, bytes)| (link, Load::plain(bytes)))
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
