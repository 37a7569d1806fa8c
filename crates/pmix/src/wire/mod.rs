//! OpenPMIx's `v41` encoding, which libpmix 4.2, 5 and 6 all speak.
//!
//! Integers of 16 bits or more are varints, signed ones zigzagged. Every top-level field begins with
//! an element count; nested fields have none. Values carry no length, so even skipping one means
//! decoding it.

mod frame;
mod handshake;
mod reader;
mod value;
mod writer;

pub(crate) use frame::{EVENT_TAG, Frame, HEADER, HEARTBEAT_TAG, OUTPUT_TAG};
pub(crate) use handshake::{Hello, NAME_FIELD};
pub(crate) use reader::{Reader, Unpack};
pub(crate) use value::integer_in;
pub(crate) use writer::{Pack, Writer};

use crate::{Info, Value};

/// A size, which is wider than a count.
pub(crate) struct Size(pub(crate) u64);

/// A byte object.
pub(crate) struct Blob(pub(crate) Vec<u8>);

/// A key and value without the flags of an [`Info`].
pub(crate) struct KeyValue<T = Info>(pub(crate) T);

/// The first field of a request.
pub(crate) mod command {
    pub(crate) const JOB_INFO: u8 = 0;
    pub(crate) const ABORT: u8 = 1;
    pub(crate) const COMMIT: u8 = 2;
    pub(crate) const FENCE: u8 = 3;
    pub(crate) const GET: u8 = 4;
    pub(crate) const FINALIZE: u8 = 5;
    pub(crate) const PUBLISH: u8 = 6;
    pub(crate) const LOOKUP: u8 = 7;
    pub(crate) const UNPUBLISH: u8 = 8;
    pub(crate) const SPAWN: u8 = 9;
    pub(crate) const CONNECT: u8 = 10;
    pub(crate) const DISCONNECT: u8 = 11;
    pub(crate) const NOTIFY: u8 = 12;
    pub(crate) const REGISTER_EVENTS: u8 = 13;
    pub(crate) const DEREGISTER_EVENTS: u8 = 14;
    pub(crate) const QUERY: u8 = 15;
    pub(crate) const LOG: u8 = 16;
    pub(crate) const ALLOCATE: u8 = 17;
    pub(crate) const JOB_CONTROL: u8 = 18;
    pub(crate) const MONITOR: u8 = 19;
    pub(crate) const GROUP_CONSTRUCT: u8 = 24;
    pub(crate) const GROUP_DESTRUCT: u8 = 28;
    pub(crate) const REFRESH: u8 = 33;
    pub(crate) const RESOLVE_PEERS: u8 = 37;
    pub(crate) const RESOLVE_NODES: u8 = 38;
}

/// The scopes of a commit.
pub(crate) const SCOPE_LOCAL: u8 = 1;
pub(crate) const SCOPE_REMOTE: u8 = 2;

/// The buffer type that carries no type descriptions.
pub(crate) const PLAIN_BUFFER: u8 = 1;

/// The key under which job information holds one rank's values.
pub(crate) const RANK_BLOB: &str = "pmix.pblob";

/// Packs one rank's values for job information.
pub(crate) fn rank_blob(rank: crate::Rank, infos: &[Info]) -> Info {
    Info::new(RANK_BLOB, Value::Bytes(Writer::new().field(&rank).key_values(infos).finish()))
}
