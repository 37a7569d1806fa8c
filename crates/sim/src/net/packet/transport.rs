//! What each protocol adds to the links and switches that they all share.

use super::fabric::{Fabric, Packet};
use super::stream::Stream;
use crate::net::transfer::Notices;

/// A protocol's two ends, for every connection. Connections are numbered from 0 as they open.
pub(super) trait Transport {
    /// Opens the next connection, between two nodes.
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

    /// Takes an alarm that the protocol set for this connection.
    fn alarm(&mut self, _fabric: &mut Fabric<'_>, _stream: &mut Stream) {}
}
