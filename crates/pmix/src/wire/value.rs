//! The encoding of a [`Value`], which is its type code and then a payload, and of the structures
//! that hold values. Values are read and written in the newest encoding, and transcoded for others.

use super::fields::kind::*;
use super::fields::{Blob, Encoding, Int, KeyValue, Size};
use super::reader::{Reader, Unpack, narrow, unpack};
use super::transcode;
use super::writer::{Pack, Writer, pack};
use crate::process::ProcInfo;
use crate::status::Status;
use crate::structures::{App, Published, Query};
use crate::value::{Info, Opaque, Value};

/// The longest string that a compressed one may grow to.
const MAX_INFLATED: usize = 16 << 20;
/// Says of coordinates that they follow the fabric's switches, and not its racks.
const LOGICAL_VIEW: u8 = 1;

impl Unpack for Value {
    fn unpack(reader: &mut Reader<'_>) -> Result<Self, Status> {
        if reader.encoding() == Encoding::V3 {
            let mut newest = Writer::new();
            transcode::copy(reader, &mut newest, VALUE, 1)?;
            return Reader::new(&newest.finish()).item();
        }
        let kind = reader.item()?;
        payload(reader, kind)
    }
}

/// Reads the payload of a value. One that no variant can hold exactly is kept as it came.
fn payload(reader: &mut Reader<'_>, kind: u16) -> Result<Value, Status> {
    let start = reader.rest();
    let known = match kind {
        UNDEFINED => Some(Value::Undefined),
        BOOL => Some(Value::Bool(reader.item()?)),
        STRING => reader.c_string()?.and_then(|text| Some(str::from_utf8(text).ok()?.into())),
        COMPRESSED_STRING => inflate(&reader.item::<Blob>()?.0).map(Value::String),
        SIZE => Some(Value::Size(reader.item()?)),
        INT => Some(Value::Int(reader.item()?)),
        I32 => Some(Value::I32(reader.item()?)),
        I64 => Some(Value::I64(reader.signed::<8>()?)),
        U8 => Some(Value::U8(reader.item()?)),
        U16 => Some(Value::U16(reader.item()?)),
        U32 => Some(Value::U32(reader.item()?)),
        U64 => Some(Value::U64(reader.item()?)),
        DOUBLE => reader.item::<String>()?.parse().ok().map(Value::Double),
        STATUS => Some(Value::Status(reader.item()?)),
        PROC => Some(Value::Proc(reader.item()?)),
        BYTES => Some(Value::Bytes(reader.item::<Blob>()?.0)),
        RANGE => Some(Value::Range(reader.item()?)),
        RANK => Some(Value::Rank(reader.item()?)),
        PROC_INFO => Some(Value::ProcInfo(Box::new(reader.item()?))),
        COORDINATES => Some(Value::Coordinates(coordinates(reader)?)),
        GEOMETRY => geometry(reader)?,
        ENDPOINT => Some(Value::Endpoint {
            fabric: reader.item()?,
            device: reader.item()?,
            address: reader.item::<Blob>()?.0,
        }),
        ARRAY => array(reader)?,
        _ => {
            transcode::copy(reader, &mut Writer::new(), kind, 1)?;
            None
        }
    };
    let bytes = &start[..start.len() - reader.rest().len()];
    Ok(known.unwrap_or_else(|| Value::Other(Opaque { kind, bytes: bytes.to_vec() })))
}

fn coordinates(reader: &mut Reader<'_>) -> Result<Vec<u32>, Status> {
    let _view = reader.byte()?;
    reader.sized()
}

/// A geometry, if it has one place in the first fabric and one name for its device.
fn geometry(reader: &mut Reader<'_>) -> Result<Option<Value>, Status> {
    let Size(fabric) = reader.item()?;
    let id: String = reader.item()?;
    let device: String = reader.item()?;
    let Size(count) = reader.item()?;
    let mut places = reader.repeat(count, coordinates)?;
    let is_plain = fabric == 0 && id == device && count == 1;
    if !is_plain {
        return Ok(None);
    }
    Ok(places.pop().map(|coordinates| Value::Geometry { device, coordinates }))
}

/// An array, unless [`Value`] would lose its element type.
fn array(reader: &mut Reader<'_>) -> Result<Option<Value>, Status> {
    let kind = reader.item()?;
    if kind == INFO {
        return Ok(Some(Value::Infos(reader.sized()?)));
    }
    let Size(count) = reader.item()?;
    let count = if kind == UNDEFINED { 0 } else { count };
    let elements = reader.repeat(count, |reader| payload(reader, kind))?;
    let keeps_type = elements.first().map_or(UNDEFINED, kind_of) == kind
        && elements.iter().all(|element| kind_of(element) == kind);
    Ok(keeps_type.then_some(Value::Array(elements)))
}

/// Reads the plain length in host order, and then a zlib stream.
fn inflate(bytes: &[u8]) -> Option<String> {
    let plain =
        miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(bytes.get(4..)?, MAX_INFLATED);
    String::from_utf8(plain.ok()?).ok()
}

impl Opaque {
    /// The number in one of the rarer integer types.
    pub(crate) fn as_integer(&self) -> Option<i64> {
        let mut reader = Reader::new(&self.bytes);
        let number = match self.kind {
            BYTE | PERSISTENCE | SCOPE => reader.byte().map(i64::from),
            I8 => reader.byte().map(|byte| (byte as i8).into()),
            I16 => reader.signed::<2>(),
            UINT | TIME => reader.item::<u64>().and_then(narrow),
            _ => return None,
        };
        number.ok()
    }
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
        Value::Geometry { .. } => GEOMETRY,
        Value::Endpoint { .. } => ENDPOINT,
        Value::Array(_) | Value::Infos(_) => ARRAY,
        Value::Other(other) => other.kind,
    }
}

impl Pack for Value {
    fn pack(&self, writer: &mut Writer) {
        if writer.encoding() == Encoding::V41 {
            pack_payload(writer.item(&kind_of(self)), self);
            return;
        }
        let newest = Writer::new().item(self).finish();
        let mut older = Writer::with(writer.encoding());
        match transcode::copy(&mut Reader::new(&newest), &mut older, VALUE, 1) {
            Ok(()) => writer.raw(&older.finish()),
            // The client's library has no such type.
            Err(_) => writer.item(&UNDEFINED),
        };
    }
}

fn pack_payload<'a>(writer: &'a mut Writer, value: &Value) -> &'a mut Writer {
    match value {
        Value::Undefined => writer,
        Value::Bool(flag) => writer.item(flag),
        Value::String(text) => writer.item(text),
        Value::Bytes(bytes) => writer.item(&Size(bytes.len() as u64)).raw(bytes),
        Value::U8(number) => writer.item(number),
        Value::U16(number) => writer.item(number),
        Value::U32(number) => writer.item(number),
        Value::U64(number) | Value::Size(number) => writer.item(number),
        Value::Int(number) | Value::I32(number) => writer.item(number),
        Value::I64(number) => writer.signed::<8>(*number),
        Value::Double(number) => writer.item(&number.to_string()),
        Value::Status(status) => writer.item(status),
        Value::Rank(rank) => writer.item(rank),
        Value::Range(range) => writer.item(range),
        Value::Proc(proc) => writer.item(proc),
        Value::ProcInfo(row) => {
            writer.item(&row.proc).item(&row.host).item(&row.executable);
            writer.item(&U32).item(&row.pid).item(&row.state)
        }
        Value::Coordinates(place) => writer.item(&LOGICAL_VIEW).sized(place),
        Value::Geometry { device, coordinates } => {
            writer.item(&Size(0)).item(device).item(device);
            writer.item(&Size(1)).item(&LOGICAL_VIEW).sized(coordinates)
        }
        Value::Endpoint { fabric, device, address } => {
            writer.item(fabric).item(device).sized(address)
        }
        Value::Infos(infos) => writer.item(&INFO).sized::<Info>(infos),
        Value::Array(elements) => {
            let kind = elements.first().map_or(UNDEFINED, kind_of);
            if elements.iter().any(|element| kind_of(element) != kind) {
                return writer.item(&VALUE).sized(elements);
            }
            writer.item(&kind).item(&Size(elements.len() as u64));
            for element in elements {
                pack_payload(writer, element);
            }
            writer
        }
        Value::Other(other) => writer.raw(&other.bytes),
    }
}

unpack! { reader:
    Info => Info { key: reader.item()?, flags: reader.item()?, value: reader.item()? };
    KeyValue => KeyValue(Info::new(reader.item::<String>()?, reader.item::<Value>()?));
    Published => Published { owner: reader.item()?, info: reader.item::<KeyValue>()?.0 };
    Query => Query { keys: reader.counted()?, qualifiers: reader.sized()? };
    App => App {
        command: reader.item()?,
        argv: {
            let Int(count) = reader.item()?;
            reader.repeat(narrow(count)?, Reader::item)?
        },
        env: reader.counted()?,
        cwd: reader.item()?,
        count: narrow(reader.item::<Int>()?.0)?,
        infos: reader.sized()?,
    };
    ProcInfo => ProcInfo {
        proc: reader.item()?,
        host: reader.item()?,
        executable: reader.item()?,
        pid: reader.item::<u16>().and_then(|_width_code| reader.item())?,
        state: reader.item()?,
    };
}

pack! { item, writer:
    Info => writer.item(&item.key).item(&item.flags).item(&item.value);
    KeyValue<&Info> => writer.item(&item.0.key).item(&item.0.value);
    Published => writer.item(&item.owner).item(&KeyValue(&item.info));
    Query => writer.counted(&item.keys).sized(&item.qualifiers);
    App => {
        writer.item(&item.command).item(&Int(item.argv.len() as i32)).items(&item.argv);
        writer.counted(&item.env).c_string(Some(item.cwd.as_bytes()).filter(|cwd| !cwd.is_empty()));
        writer.item(&Int(item.count as i32)).sized(&item.infos)
    };
}

impl Reader<'_> {
    /// Fields of one key and value each, to the end of the message.
    pub(crate) fn key_values(&mut self) -> Result<Vec<Info>, Status> {
        Ok(self.remaining::<KeyValue>()?.into_iter().map(|pair| pair.0).collect())
    }
}

impl Writer {
    /// Writes a field of one key and value for each entry.
    pub(crate) fn key_values<'a>(
        &mut self,
        infos: impl IntoIterator<Item = &'a Info>,
    ) -> &mut Self {
        for info in infos {
            self.field(&KeyValue(info));
        }
        self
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
            let older = Writer::with(Encoding::V3).field(&value).finish();
            let is_newer = format!("{value:?}").contains("Coordinates");
            let expected = if is_newer { Value::Undefined } else { value.clone() };
            prop_assert_eq!(Reader::with(Encoding::V3, &older).field::<Value>(), Ok(expected));
            prop_assert_eq!(Reader::new(&bytes).field::<Value>(), Ok(value));
            prop_assert!(Reader::new(&bytes[..bytes.len() - 1]).field::<Value>().is_err());
        }
    }

    #[test]
    fn the_older_encoding_has_fixed_widths_and_one_width_code_for_an_array() {
        let sizes = Value::Array(vec![Value::Size(1), Value::Size(2)]);
        let bytes = Writer::with(Encoding::V3).item(&sizes).finish();
        let size = |number: u8| [0, 0, 0, 0, 0, 0, 0, number];
        assert_eq!(
            bytes,
            [&[0, 39, 0, 4, 0, 15][..], &size(2), &[0, 15], &size(1), &size(2)].concat()
        );
        assert_eq!(Reader::with(Encoding::V3, &bytes).item::<Value>(), Ok(sizes));
    }

    #[test]
    fn a_plain_fence_has_the_bytes_that_libpmix_sends() {
        let bytes = Writer::new().field(&3u8).list(&[Proc::all("j")]).list::<Info>(&[]).finish();
        assert_eq!(bytes, b"\x02\x03\x02\x01\x02\x04j\0\xfe\xff\xff\xff\x0f\x02\0");
    }

    #[test]
    fn endless_nesting_is_refused() {
        let array = ARRAY as u8;
        let keyed_value = 28;
        for (start, level) in
            [(&[array][..], &[array, 1][..]), (&[], &[VALUE as u8]), (&[], &[keyed_value, 0])]
        {
            let bytes = [start, &level.repeat(100_000)].concat();
            assert!(Reader::new(&bytes).item::<Value>().is_err());
        }
    }
}
