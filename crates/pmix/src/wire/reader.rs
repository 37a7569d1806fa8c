//! Decodes messages.

use super::fields::{Blob, Encoding, Int, Size};
use crate::process::{Proc, Range, Rank};
use crate::status::Status;

type Result<T> = std::result::Result<T, Status>;

const MALFORMED: Status = Status::UNPACK_FAILURE;
/// How deep values and their parts may nest. Job information needs a dozen levels.
const MAX_DEPTH: u32 = 96;
/// How many elements one message may hold, since a byte on the wire can become fifty in memory.
const MAX_ELEMENTS: usize = 4 << 20;

/// Decodes a message from its start.
#[derive(Clone)]
pub(crate) struct Reader<'a> {
    encoding: Encoding,
    rest: &'a [u8],
    depth: u32,
    elements_left: usize,
}

/// What can be decoded as one element of a field.
pub(crate) trait Unpack: Sized {
    fn unpack(reader: &mut Reader<'_>) -> Result<Self>;
}

impl<'a> Reader<'a> {
    /// Reads a message in the newest encoding.
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self::with(Encoding::default(), bytes)
    }

    pub(crate) fn encoding(&self) -> Encoding {
        self.encoding
    }

    pub(crate) fn with(encoding: Encoding, bytes: &'a [u8]) -> Self {
        Self { encoding, rest: bytes, depth: 0, elements_left: MAX_ELEMENTS }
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

    /// A number that is `WIDTH` bytes wide in C.
    fn unsigned<const WIDTH: usize>(&mut self) -> Result<u64> {
        if self.encoding == Encoding::V3 {
            return Ok(self
                .take(WIDTH)?
                .iter()
                .fold(0, |number, &byte| number << 8 | u64::from(byte)));
        }
        // Each byte holds seven bits, the lowest first. A ninth byte holds eight.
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

    /// A signed number that is `WIDTH` bytes wide in C.
    pub(super) fn signed<const WIDTH: usize>(&mut self) -> Result<i64> {
        let bits = self.unsigned::<WIDTH>()?;
        let unused_bits = 64 - 8 * WIDTH;
        Ok(match self.encoding {
            Encoding::V3 => (bits << unused_bits) as i64 >> unused_bits,
            Encoding::V41 => (bits >> 1) as i64 ^ -((bits & 1) as i64),
        })
    }

    /// Passes over the type code that the older encoding puts before a number of the machine's width.
    fn after_width_code(&mut self) -> Result<&mut Self> {
        if self.encoding == Encoding::V3 {
            self.item::<u16>()?;
        }
        Ok(self)
    }

    /// A string's bytes without the final NUL. There are none for a null pointer.
    pub(crate) fn c_string(&mut self) -> Result<Option<&'a [u8]>> {
        let length = narrow(self.item::<i32>()?)?;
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
        let Size(count) = self.item()?;
        self.repeat(count, T::unpack)
    }

    /// Elements after a signed count, which is also the form of a top-level field.
    pub(crate) fn counted<T: Unpack>(&mut self) -> Result<Vec<T>> {
        let count = narrow(self.item::<i32>()?)?;
        self.repeat(count, T::unpack)
    }

    /// A top-level field of one element.
    pub(crate) fn field<T: Unpack>(&mut self) -> Result<T> {
        if self.item::<i32>()? == 1 { self.item() } else { Err(MALFORMED) }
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
}

pub(super) fn narrow<T>(number: impl TryInto<T>) -> Result<T> {
    number.try_into().map_err(|_| MALFORMED)
}

/// Implements [`Unpack`] for each type by the expression that reads it.
macro_rules! unpack {
    ($reader:ident: $($type:ty => $body:expr;)*) => {
        $(impl Unpack for $type {
            fn unpack($reader: &mut Reader<'_>) -> std::result::Result<Self, Status> {
                Ok($body)
            }
        })*
    };
}

pub(super) use unpack;

unpack! { reader:
    u8 => reader.byte()?;
    bool => reader.byte()? != 0;
    u16 => narrow(reader.unsigned::<2>()?)?;
    u32 => narrow(reader.unsigned::<4>()?)?;
    u64 => reader.unsigned::<8>()?;
    i32 => narrow(reader.signed::<4>()?)?;
    Int => Int(reader.after_width_code()?.item()?);
    Size => Size(reader.after_width_code()?.item()?);
    Status => Status(reader.item()?);
    Rank => Rank(reader.item()?);
    String => String::from_utf8_lossy(reader.c_string()?.unwrap_or_default()).into_owned();
    Proc => Proc { nspace: reader.item()?, rank: reader.item()? };
    Blob => {
        let Size(length) = reader.item()?;
        Blob(reader.take(narrow(length)?)?.to_vec())
    };
    Range => {
        use Range::*;
        let ranges = [Undefined, ResourceManager, Local, Namespace, Session, Global, Custom, Process];
        ranges.get(usize::from(reader.byte()?)).copied().unwrap_or(Undefined)
    };
}
