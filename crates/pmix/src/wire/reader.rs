use super::{Blob, KeyValue, Size};
use crate::{App, Info, Proc, Published, Query, Range, Rank, Status, Value};

type Result<T> = std::result::Result<T, Status>;

const MALFORMED: Status = Status::UNPACK_FAILURE;
/// How deep arrays may nest. Job information needs four levels.
const MAX_DEPTH: u32 = 32;
/// How many elements one message may hold, since a byte on the wire can become fifty in memory.
const MAX_ELEMENTS: usize = 4 << 20;

/// Decodes a message from its start.
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    depth: u32,
    elements_left: usize,
}

/// What can be decoded as one element of a field.
pub(crate) trait Unpack: Sized {
    fn unpack(reader: &mut Reader<'_>) -> Result<Self>;
}

impl<'a> Reader<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, depth: 0, elements_left: MAX_ELEMENTS }
    }

    pub(crate) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub(crate) fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or(MALFORMED)
    }

    pub(crate) fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    /// Seven bits a byte, low group first; a ninth byte holds eight.
    pub(crate) fn unsigned(&mut self) -> Result<u64> {
        let mut number = 0;
        for shift in (0..56).step_by(7) {
            let byte = self.byte()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte & 0x80 == 0 {
                return Ok(number);
            }
        }
        Ok(number | u64::from(self.byte()?) << 56)
    }

    pub(crate) fn signed(&mut self) -> Result<i64> {
        let zigzag = self.unsigned()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// A string's bytes without the final NUL; none for a null string.
    pub(crate) fn c_string(&mut self) -> Result<Option<&'a [u8]>> {
        let length = narrow(self.signed()?)?;
        Ok(self.take(length)?.split_last().map(|(_, text)| text))
    }

    /// One nested element.
    pub(crate) fn item<T: Unpack>(&mut self) -> Result<T> {
        T::unpack(self)
    }

    /// Decodes `count` elements one level deeper.
    pub(crate) fn repeat<T>(
        &mut self,
        count: u64,
        mut element: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let count: usize = narrow(count)?;
        if count > self.rest.len().max(1) || self.depth == MAX_DEPTH {
            return Err(MALFORMED);
        }
        self.elements_left = self.elements_left.checked_sub(count).ok_or(MALFORMED)?;
        self.depth += 1;
        let elements = (0..count).map(|_| element(self)).collect();
        self.depth -= 1;
        elements
    }

    /// Elements after an unsigned count.
    pub(crate) fn sized<T: Unpack>(&mut self) -> Result<Vec<T>> {
        let count = self.unsigned()?;
        self.repeat(count, T::unpack)
    }

    /// Elements after a signed count, which is also the form of a top-level field.
    pub(crate) fn counted<T: Unpack>(&mut self) -> Result<Vec<T>> {
        let count = narrow(self.signed()?)?;
        self.repeat(count, T::unpack)
    }

    /// A top-level field of one element.
    pub(crate) fn field<T: Unpack>(&mut self) -> Result<T> {
        if self.signed()? == 1 { self.item() } else { Err(MALFORMED) }
    }

    /// A size field and, unless it is zero, a field of that many elements.
    pub(crate) fn list<T: Unpack>(&mut self) -> Result<Vec<T>> {
        if self.field::<Size>()?.0 == 0 { Ok(Vec::new()) } else { self.counted() }
    }

    /// Fields of one element each, to the end of the message.
    pub(crate) fn remaining<T: Unpack>(&mut self) -> Result<Vec<T>> {
        let mut fields = Vec::new();
        while !self.rest.is_empty() {
            self.elements_left = self.elements_left.checked_sub(1).ok_or(MALFORMED)?;
            fields.push(self.field()?);
        }
        Ok(fields)
    }

    pub(crate) fn key_values(&mut self) -> Result<Vec<Info>> {
        Ok(self.remaining::<KeyValue>()?.into_iter().map(|pair| pair.0).collect())
    }
}

pub(super) fn narrow<T>(number: impl TryInto<T>) -> Result<T> {
    number.try_into().map_err(|_| MALFORMED)
}

macro_rules! unpack {
    ($reader:ident: $($type:ty => $body:expr;)*) => {
        $(impl Unpack for $type {
            fn unpack($reader: &mut Reader<'_>) -> Result<Self> {
                Ok($body)
            }
        })*
    };
}

unpack! { r:
    u8 => r.byte()?;
    bool => r.byte()? != 0;
    u16 => narrow(r.unsigned()?)?;
    u32 => narrow(r.unsigned()?)?;
    i32 => narrow(r.signed()?)?;
    Size => Size(r.unsigned()?);
    Status => Status(r.item()?);
    Rank => Rank(r.item()?);
    String => String::from_utf8_lossy(r.c_string()?.unwrap_or_default()).into_owned();
    Proc => Proc { nspace: r.item()?, rank: r.item()? };
    Blob => {
        let length = narrow(r.unsigned()?)?;
        Blob(r.take(length)?.to_vec())
    };
    Range => {
        use Range::*;
        let ranges = [Undefined, ResourceManager, Local, Namespace, Session, Global, Custom, Process];
        ranges.get(usize::from(r.byte()?)).copied().unwrap_or(Undefined)
    };
    Info => Info { key: r.item()?, flags: r.item()?, value: r.item()? };
    KeyValue => KeyValue(Info::new(r.item::<String>()?, r.item::<Value>()?));
    Published => Published { owner: r.item()?, info: r.item::<KeyValue>()?.0 };
    Query => Query { keys: r.counted()?, qualifiers: r.sized()? };
    App => App {
        command: r.item()?,
        argv: r.counted()?,
        env: r.counted()?,
        cwd: r.item()?,
        count: narrow(r.signed()?)?,
        infos: r.sized()?,
    };
}
