//! The encodings, and the kinds of field that have no type of their own elsewhere.

use crate::value::Info;

/// How numbers are written. A client says in its greeting which it uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Encoding {
    /// That of libpmix 3, which Open MPI 4.0 and 4.1 have built in. Integers are big-endian and of
    /// fixed width. One whose width depends on the machine follows a type code that gives it.
    V3,
    /// That of libpmix 4.2, 5 and 6. Integers of 16 bits or more are varints, and signed ones are
    /// zigzagged.
    #[default]
    V41,
}

/// The codes of the types of values, which are `pmix_data_type_t` in libpmix.
pub(super) mod kind {
    pub(crate) const UNDEFINED: u16 = 0;
    pub(crate) const BOOL: u16 = 1;
    pub(crate) const BYTE: u16 = 2;
    pub(crate) const STRING: u16 = 3;
    pub(crate) const SIZE: u16 = 4;
    pub(crate) const PID: u16 = 5;
    pub(crate) const INT: u16 = 6;
    pub(crate) const I8: u16 = 7;
    pub(crate) const I16: u16 = 8;
    pub(crate) const I32: u16 = 9;
    pub(crate) const I64: u16 = 10;
    pub(crate) const UINT: u16 = 11;
    pub(crate) const U8: u16 = 12;
    pub(crate) const U16: u16 = 13;
    pub(crate) const U32: u16 = 14;
    pub(crate) const U64: u16 = 15;
    pub(crate) const FLOAT: u16 = 16;
    pub(crate) const DOUBLE: u16 = 17;
    pub(crate) const TIMEVAL: u16 = 18;
    pub(crate) const TIME: u16 = 19;
    pub(crate) const STATUS: u16 = 20;
    pub(crate) const VALUE: u16 = 21;
    pub(crate) const PROC: u16 = 22;
    pub(crate) const APP: u16 = 23;
    pub(crate) const INFO: u16 = 24;
    pub(crate) const PUBLISHED: u16 = 25;
    pub(crate) const BYTES: u16 = 27;
    pub(crate) const KEY_VALUE: u16 = 28;
    pub(crate) const PERSISTENCE: u16 = 30;
    pub(crate) const POINTER: u16 = 31;
    pub(crate) const SCOPE: u16 = 32;
    pub(crate) const RANGE: u16 = 33;
    pub(crate) const COMMAND: u16 = 34;
    pub(crate) const INFO_FLAGS: u16 = 35;
    pub(crate) const KIND: u16 = 36;
    pub(crate) const PROC_STATE: u16 = 37;
    pub(crate) const PROC_INFO: u16 = 38;
    pub(crate) const ARRAY: u16 = 39;
    pub(crate) const RANK: u16 = 40;
    pub(crate) const QUERY: u16 = 41;
    pub(crate) const COMPRESSED_STRING: u16 = 42;
    pub(crate) const ALLOCATION: u16 = 43;
    pub(crate) const CHANNELS: u16 = 45;
    /// An environment variable, which is the last type that libpmix 3 has.
    pub(crate) const ENVAR: u16 = 46;
    pub(crate) const COORDINATES: u16 = 47;
    pub(crate) const ATTRIBUTE: u16 = 48;
    pub(crate) const JOB_STATE: u16 = 50;
    pub(crate) const LINK_STATE: u16 = 51;
    pub(crate) const CPUSET: u16 = 52;
    pub(crate) const GEOMETRY: u16 = 53;
    pub(crate) const DEVICE_DISTANCE: u16 = 54;
    pub(crate) const ENDPOINT: u16 = 55;
    pub(crate) const DEVICE_TYPE: u16 = 57;
    pub(crate) const LOCALITY: u16 = 58;
    pub(crate) const COMPRESSED_BYTES: u16 = 59;
    pub(crate) const NSPACE: u16 = 60;
    pub(crate) const BUFFER: u16 = 65;
    pub(crate) const STORAGE_MEDIUM: u16 = 66;
    pub(crate) const STORAGE_ACCESS: u16 = 69;
}

/// C's `size_t`.
pub(crate) struct Size(pub(crate) u64);

/// C's `int`.
pub(super) struct Int(pub(super) i32);

/// Bytes with their length.
pub(crate) struct Blob(pub(crate) Vec<u8>);

/// A key and value without the flags of an [`Info`].
pub(crate) struct KeyValue<T = Info>(pub(crate) T);

/// Marks committed data that is meant for ranks of the same node.
pub(crate) const SCOPE_LOCAL: u8 = 1;
/// Marks committed data that is meant for ranks of other nodes.
pub(crate) const SCOPE_REMOTE: u8 = 2;

/// The buffer type that carries no type descriptions.
pub(crate) const PLAIN_BUFFER: u8 = 1;

/// The key under which job information holds one rank's values.
pub(crate) const RANK_BLOB: &str = "pmix.pblob";
