//! Typed values, and lists of them under keys.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::process::{Proc, ProcInfo, Range, Rank};
use crate::status::Status;

/// A typed PMIx value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the variants are the standard's types of the same names")]
pub enum Value {
    Undefined,
    Bool(bool),
    String(String),
    Bytes(Vec<u8>),
    U8(u8),
    U16(u16),
    U32(u32),
    U64(u64),
    Size(u64),
    Int(i32),
    I32(i32),
    I64(i64),
    Double(f64),
    Status(Status),
    Rank(Rank),
    Range(Range),
    Proc(Proc),
    ProcInfo(Box<ProcInfo>),
    /// A place in a fabric, one number for each dimension.
    Coordinates(Vec<u32>),
    /// Where one network device is in a fabric.
    Geometry {
        device: String,
        coordinates: Vec<u32>,
    },
    /// An address on a fabric.
    Endpoint {
        fabric: String,
        device: String,
        address: Vec<u8>,
    },
    /// An array whose elements all have one type.
    Array(Vec<Value>),
    /// An array of keyed values.
    Infos(Vec<Info>),
    /// A value of any other type. It passes through unchanged.
    Other(Opaque),
}

/// A value in its wire encoding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Opaque {
    pub(crate) kind: u16,
    pub(crate) bytes: Vec<u8>,
}

impl Value {
    /// The text of a string.
    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// The number in an integer of any width.
    pub fn as_integer(&self) -> Option<i64> {
        match *self {
            Self::U8(n) => Some(n.into()),
            Self::U16(n) => Some(n.into()),
            Self::U32(n) | Self::Rank(Rank(n)) => Some(n.into()),
            Self::U64(n) | Self::Size(n) => n.try_into().ok(),
            Self::Int(n) | Self::I32(n) | Self::Status(Status(n)) => Some(n.into()),
            Self::I64(n) => Some(n),
            Self::Other(ref other) => other.as_integer(),
            _ => None,
        }
    }

    /// Whether a flag is on. In PMIx a flag without a value is.
    pub fn is_true(&self) -> bool {
        matches!(self, Self::Bool(true) | Self::Undefined)
    }

    /// The processes in a process or an array of them.
    pub fn as_procs(&self) -> Vec<Proc> {
        match self {
            Self::Proc(proc) => vec![proc.clone()],
            Self::Array(values) => values.iter().flat_map(Self::as_procs).collect(),
            _ => Vec::new(),
        }
    }
}

macro_rules! conversions {
    ($($from:ty => $variant:ident),*) => {
        $(impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        })*
    };
}

conversions!(bool => Bool, &str => String, String => String, Vec<u8> => Bytes, u16 => U16);
conversions!(u32 => U32, u64 => U64, i32 => Int, i64 => I64, f64 => Double, Status => Status);
conversions!(Rank => Rank, Range => Range, Proc => Proc, Vec<Info> => Infos);

impl From<Vec<Proc>> for Value {
    fn from(procs: Vec<Proc>) -> Self {
        Self::Array(procs.into_iter().map(Self::Proc).collect())
    }
}

/// A key with a value: an attribute, a directive or a piece of data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Info {
    /// One of [`keys`](crate::keys), or the application's own.
    pub key: String,
    /// Its value.
    pub value: Value,
    pub(crate) flags: u32,
}

impl Info {
    const REQUIRED: u32 = 0x1;
    pub(crate) const QUALIFIER: u32 = 0x8;

    /// An optional attribute: a server that does not serve it ignores it.
    pub fn new(key: impl Into<String>, value: impl Into<Value>) -> Self {
        Self { key: key.into(), value: value.into(), flags: 0 }
    }

    /// Makes it required: a server that does not serve it refuses the request.
    #[must_use]
    pub fn required(self) -> Self {
        Self { flags: self.flags | Self::REQUIRED, ..self }
    }

    /// Whether a server that does not serve it must refuse the request.
    pub fn is_required(&self) -> bool {
        self.flags & Self::REQUIRED != 0
    }
}

/// Look-ups in a list of [`Info`].
pub trait Infos {
    /// The value of the first entry with this key.
    fn value(&self, key: &str) -> Option<&Value>;

    /// Refuses the list if it requires a key that is not among those `served`.
    fn require_only(&self, served: &[&str]) -> Result<(), Status>;

    /// Whether this flag is present and on.
    fn flag(&self, key: &str) -> bool {
        self.value(key).is_some_and(Value::is_true)
    }

    /// The text under this key.
    fn text(&self, key: &str) -> Option<&str> {
        self.value(key)?.as_str()
    }

    /// The integer under this key.
    fn integer(&self, key: &str) -> Option<i64> {
        self.value(key)?.as_integer()
    }

    /// The positive number of seconds under this key. In PMIx, zero means no limit.
    fn seconds(&self, key: &str) -> Option<Duration> {
        let seconds = u32::try_from(self.integer(key)?).ok().filter(|&seconds| seconds > 0)?;
        Some(Duration::from_secs(seconds.into()))
    }
}

impl Infos for [Info] {
    fn value(&self, key: &str) -> Option<&Value> {
        self.iter().find(|info| info.key == key).map(|info| &info.value)
    }

    fn require_only(&self, served: &[&str]) -> Result<(), Status> {
        let unserved = |info: &Info| info.is_required() && !served.contains(&info.key.as_str());
        if self.iter().any(unserved) { Err(Status::NOT_SUPPORTED) } else { Ok(()) }
    }
}
