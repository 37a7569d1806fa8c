//! The encoding of a [`Value`]: its type code, then a payload that depends on it.

use super::reader::narrow;
use super::{Blob, KeyValue, Pack, Reader, Size, Unpack, Writer};
use crate::{App, Info, Opaque, ProcInfo, Published, Query, Status, Value};

const UNDEFINED: u16 = 0;
const BOOL: u16 = 1;
const STRING: u16 = 3;
const SIZE: u16 = 4;
const INT: u16 = 6;
const I32: u16 = 9;
const I64: u16 = 10;
const U8: u16 = 12;
const U16: u16 = 13;
const U32: u16 = 14;
const U64: u16 = 15;
const DOUBLE: u16 = 17;
const STATUS: u16 = 20;
const VALUE: u16 = 21;
const PROC: u16 = 22;
const INFO: u16 = 24;
const BYTES: u16 = 27;
const RANGE: u16 = 33;
const PROC_INFO: u16 = 38;
const ARRAY: u16 = 39;
const RANK: u16 = 40;
const COMPRESSED_STRING: u16 = 42;
const ENVAR: u16 = 46;
const COORDINATES: u16 = 47;
const ENDPOINT: u16 = 55;

/// The longest string that a compressed one may grow to.
const MAX_INFLATED: usize = 16 << 20;

impl Unpack for Value {
    fn unpack(reader: &mut Reader<'_>) -> Result<Self, Status> {
        let kind = reader.item()?;
        payload(reader, kind)
    }
}

fn payload(r: &mut Reader<'_>, kind: u16) -> Result<Value, Status> {
    let start = r.rest();
    let known = match kind {
        UNDEFINED => Some(Value::Undefined),
        BOOL => Some(Value::Bool(r.item()?)),
        STRING => r.c_string()?.and_then(|text| Some(str::from_utf8(text).ok()?.into())),
        COMPRESSED_STRING => inflate(&r.item::<Blob>()?.0).map(Value::String),
        SIZE => Some(Value::Size(r.unsigned()?)),
        INT => Some(Value::Int(r.item()?)),
        I32 => Some(Value::I32(r.item()?)),
        I64 => Some(Value::I64(r.signed()?)),
        U8 => Some(Value::U8(r.item()?)),
        U16 => Some(Value::U16(r.item()?)),
        U32 => Some(Value::U32(r.item()?)),
        U64 => Some(Value::U64(r.unsigned()?)),
        DOUBLE => r.item::<String>()?.parse().ok().map(Value::Double),
        STATUS => Some(Value::Status(r.item()?)),
        PROC => Some(Value::Proc(r.item()?)),
        BYTES => Some(Value::Bytes(r.item::<Blob>()?.0)),
        RANGE => Some(Value::Range(r.item()?)),
        RANK => Some(Value::Rank(r.item()?)),
        PROC_INFO => Some(Value::ProcInfo(Box::new(ProcInfo {
            proc: r.item()?,
            host: r.item()?,
            executable: r.item()?,
            pid: r.item::<u16>().and_then(|_width| r.item())?,
            state: r.item()?,
        }))),
        COORDINATES => Some(Value::Coordinates(r.byte().and_then(|_view| r.sized())?)),
        ENDPOINT => Some(Value::Endpoint {
            fabric: r.item()?,
            device: r.item()?,
            address: r.item::<Blob>()?.0,
        }),
        ARRAY => array(r)?,
        _ => skip(r, kind).map(|()| None)?,
    };
    let bytes = &start[..start.len() - r.rest().len()];
    Ok(known.unwrap_or_else(|| Value::Other(Opaque { kind, bytes: bytes.to_vec() })))
}

/// An array, unless [`Value`] would lose its element type.
fn array(r: &mut Reader<'_>) -> Result<Option<Value>, Status> {
    let kind = r.item()?;
    if kind == INFO {
        return Ok(Some(Value::Infos(r.sized()?)));
    }
    let count = r.unsigned()?;
    let count = if kind == UNDEFINED { 0 } else { count };
    let elements = r.repeat(count, |r| payload(r, kind))?;
    let keeps_type = elements.first().map_or(UNDEFINED, kind_of) == kind
        && elements.iter().all(|element| kind_of(element) == kind);
    Ok(keeps_type.then_some(Value::Array(elements)))
}

/// Passes over a payload that has no variant of its own. Type numbers are `pmix_data_type_t`'s.
fn skip(r: &mut Reader<'_>, kind: u16) -> Result<(), Status> {
    let parts: &[u16] = match kind {
        2 | 7 | 30..=32 | 34 | 37 | 43 | 50 | 51 => &[U8],
        8 | 11 | 19 | 35 | 36 | 45 | 57 | 58 | 66..=69 => &[U64],
        5 | 18 => &[U64, U64],
        16 | 52 | 60 => &[STRING],
        59 | 65 => &[BYTES],
        ENVAR => &[STRING, STRING, U8],
        54 => &[STRING, STRING, U64, U64, U64],
        VALUE => return r.repeat(1, Value::unpack).map(drop),
        23 => return r.item::<App>().map(drop),
        25 => return r.repeat(1, Published::unpack).map(drop),
        28 => return r.repeat(1, <KeyValue>::unpack).map(drop),
        41 => return r.item::<Query>().map(drop),
        48 => {
            let _names = (r.c_string()?, r.c_string()?, r.unsigned()?);
            return r.counted::<String>().map(drop);
        }
        53 => {
            let _names = (r.unsigned()?, r.c_string()?, r.c_string()?);
            let count = r.unsigned()?;
            return r.repeat(count, |r| payload(r, COORDINATES)).map(drop);
        }
        _ => return Err(Status::NOT_SUPPORTED),
    };
    parts.iter().try_for_each(|&part| payload(r, part).map(drop))
}

/// The plain length in host order, then a zlib stream.
fn inflate(bytes: &[u8]) -> Option<String> {
    let plain =
        miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(bytes.get(4..)?, MAX_INFLATED);
    String::from_utf8(plain.ok()?).ok()
}

/// The number in one of the rarer integer types.
pub(crate) fn integer_in(value: &Opaque) -> Option<i64> {
    let mut reader = Reader::new(&value.bytes);
    match value.kind {
        2 | 30 | 32 => reader.byte().map(i64::from),
        7 => reader.byte().map(|byte| (byte as i8).into()),
        8 => reader.signed(),
        11 | 19 => reader.unsigned().and_then(narrow),
        _ => return None,
    }
    .ok()
}

impl Value {
    /// The name and value in a directive to set an environment variable.
    pub fn as_variable(&self) -> Option<(String, String)> {
        let Self::Other(Opaque { kind: ENVAR, bytes }) = self else { return None };
        let mut reader = Reader::new(bytes);
        Some((reader.item().ok()?, reader.item().ok()?))
    }
}

fn kind_of(value: &Value) -> u16 {
    match value {
        Value::Undefined => UNDEFINED,
        Value::Bool(_) => BOOL,
        Value::String(_) => STRING,
        Value::Bytes(_) => BYTES,
        Value::U8(_) => U8,
        Value::U16(_) => U16,
        Value::U32(_) => U32,
        Value::U64(_) => U64,
        Value::Size(_) => SIZE,
        Value::Int(_) => INT,
        Value::I32(_) => I32,
        Value::I64(_) => I64,
        Value::Double(_) => DOUBLE,
        Value::Status(_) => STATUS,
        Value::Rank(_) => RANK,
        Value::Range(_) => RANGE,
        Value::Proc(_) => PROC,
        Value::ProcInfo(_) => PROC_INFO,
        Value::Coordinates(_) => COORDINATES,
        Value::Endpoint { .. } => ENDPOINT,
        Value::Array(_) | Value::Infos(_) => ARRAY,
        Value::Other(other) => other.kind,
    }
}

impl Pack for Value {
    fn pack(&self, writer: &mut Writer) {
        pack_payload(writer.item(&kind_of(self)), self);
    }
}

fn pack_payload<'a>(w: &'a mut Writer, value: &Value) -> &'a mut Writer {
    const LOGICAL_VIEW: u8 = 1;
    match value {
        Value::Undefined => w,
        Value::Bool(flag) => w.item(flag),
        Value::String(text) => w.item(text),
        Value::Bytes(bytes) => w.item(&Size(bytes.len() as u64)).raw(bytes),
        Value::U8(n) => w.item(n),
        Value::U16(n) => w.item(n),
        Value::U32(n) => w.item(n),
        Value::U64(n) | Value::Size(n) => w.unsigned(*n),
        Value::Int(n) | Value::I32(n) => w.signed((*n).into()),
        Value::I64(n) => w.signed(*n),
        Value::Double(n) => w.item(&n.to_string()),
        Value::Status(status) => w.item(status),
        Value::Rank(rank) => w.item(rank),
        Value::Range(range) => w.item(range),
        Value::Proc(proc) => w.item(proc),
        Value::ProcInfo(row) => {
            w.item(&row.proc).item(&row.host).item(&row.executable);
            w.item(&U32).item(&row.pid).item(&row.state)
        }
        Value::Coordinates(place) => w.item(&LOGICAL_VIEW).sized(place),
        Value::Endpoint { fabric, device, address } => w.item(fabric).item(device).sized(address),
        Value::Infos(infos) => w.item(&INFO).sized::<Info>(infos),
        Value::Array(elements) => {
            let kind = elements.first().map_or(UNDEFINED, kind_of);
            if elements.iter().any(|element| kind_of(element) != kind) {
                return w.item(&VALUE).sized(elements);
            }
            elements.iter().fold(w.item(&kind).unsigned(elements.len() as u64), pack_payload)
        }
        Value::Other(other) => w.raw(&other.bytes),
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{Proc, Rank};

    fn value() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            any::<u64>().prop_map(Value::U64),
            any::<i64>().prop_map(Value::I64),
            any::<i32>().prop_map(Value::Int),
            (-1e300..1e300).prop_map(Value::Double),
            "[^\0]{0,9}".prop_map(Value::String),
            vec(any::<u8>(), 0..9).prop_map(Value::Bytes),
            vec(any::<u32>(), 0..4).prop_map(Value::Coordinates),
            any::<u32>().prop_map(|rank| Proc::new("job", Rank(rank)).into()),
        ];
        leaf.prop_recursive(3, 24, 3, |inner| {
            prop_oneof![
                (inner.clone(), 0..3usize).prop_map(|(one, count)| Value::Array(vec![one; count])),
                vec(inner.prop_map(|value| Info::new("k", value).required()), 0..3)
                    .prop_map(Value::Infos),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_value_survives_the_wire_and_no_part_of_it_passes_for_whole(value in value()) {
            let bytes = Writer::new().field(&value).finish();
            prop_assert_eq!(Reader::new(&bytes).field::<Value>(), Ok(value));
            prop_assert!(Reader::new(&bytes[..bytes.len() - 1]).field::<Value>().is_err());
        }
    }

    #[test]
    fn a_plain_fence_has_the_bytes_that_libpmix_sends() {
        let bytes = Writer::new().field(&3u8).list(&[Proc::all("j")]).list::<Info>(&[]).finish();
        assert_eq!(bytes, b"\x02\x03\x02\x01\x02\x04j\0\xfe\xff\xff\xff\x0f\x02\0");
    }

    #[test]
    fn endless_nesting_is_refused() {
        let (array, keyed_value) = (ARRAY as u8, 28);
        for (start, level) in
            [(&[array][..], &[array, 1][..]), (&[], &[VALUE as u8]), (&[], &[keyed_value, 0])]
        {
            let bytes = [start, &level.repeat(100_000)].concat();
            assert!(Reader::new(&bytes).item::<Value>().is_err());
        }
    }
}
