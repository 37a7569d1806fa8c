//! OpenPMIx's encodings of messages.
//!
//! Every top-level field begins with an element count, and nested fields have none. Values carry no
//! length, so even skipping one means decoding it.

pub(crate) mod command;
mod fields;
mod frame;
mod handshake;
mod reader;
mod transcode;
mod value;
mod writer;

pub(crate) use fields::{
    Blob, Encoding, KeyValue, PLAIN_BUFFER, RANK_BLOB, SCOPE_LOCAL, SCOPE_REMOTE, Size,
};
pub(crate) use frame::{EVENT_TAG, Frame, HEADER, HEARTBEAT_TAG, OUTPUT_TAG};
pub(crate) use handshake::{Hello, NAME_FIELD};
pub(crate) use reader::Reader;
pub(crate) use writer::Writer;
