//! The header that each message has.

use crate::status::Status;

/// Peer index, tag and body length as 32-bit numbers, then padding.
pub(crate) const HEADER: usize = 16;

// The tags of the messages that are no replies.
pub(crate) const EVENT_TAG: u32 = 0;
pub(crate) const HEARTBEAT_TAG: u32 = 1;
pub(crate) const OUTPUT_TAG: u32 = 2;

/// Twice what libpmix 6 accepts.
const MAX_BODY: usize = 64 << 20;
/// A greeting holds names and a command line, and comes from a peer that is not yet known.
const MAX_GREETING: usize = 256 << 10;

/// The header of a message.
pub(crate) struct Frame {
    pub(crate) tag: u32,
    pub(crate) length: usize,
}

impl Frame {
    /// Headers are big-endian, except that of the greeting, which is in host order.
    pub(crate) fn parse(header: &[u8; HEADER], greeting: bool) -> Result<Self, Status> {
        let word = |at: usize| {
            let bytes = [header[at], header[at + 1], header[at + 2], header[at + 3]];
            if greeting { u32::from_ne_bytes(bytes) } else { u32::from_be_bytes(bytes) }
        };
        let frame = Self { tag: word(4), length: word(8) as usize };
        let limit = if greeting { MAX_GREETING } else { MAX_BODY };
        if frame.length > limit { Err(Status::UNPACK_FAILURE) } else { Ok(frame) }
    }

    pub(crate) fn wrap(peer: u32, tag: u32, body: &[u8]) -> Vec<u8> {
        let header = [peer, tag, body.len() as u32, 0].map(u32::to_be_bytes);
        [header.as_flattened(), body].concat()
    }

    pub(crate) fn wrap_greeting(body: &[u8]) -> Vec<u8> {
        let header = [u32::MAX, u32::MAX, body.len() as u32, 0].map(u32::to_ne_bytes);
        [header.as_flattened(), body].concat()
    }
}
