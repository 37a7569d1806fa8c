//! Encodes messages.

use super::fields::{Blob, Encoding, Int, Size, kind};
use crate::process::{Proc, Range, Rank};
use crate::status::Status;

/// A message that is being encoded.
#[derive(Default)]
pub(crate) struct Writer {
    encoding: Encoding,
    bytes: Vec<u8>,
}

/// What can be encoded as one element of a field.
pub(crate) trait Pack {
    fn pack(&self, writer: &mut Writer);
}

impl Writer {
    /// An empty message in the newest encoding.
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn with(encoding: Encoding) -> Self {
        Self { encoding, bytes: Vec::new() }
    }

    pub(crate) fn encoding(&self) -> Encoding {
        self.encoding
    }

    /// Takes the bytes that have been written.
    pub(crate) fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes)
    }

    /// Writes bytes that are encoded already.
    pub(crate) fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    /// Writes a number that is `WIDTH` bytes wide in C.
    pub(super) fn unsigned<const WIDTH: usize>(&mut self, mut number: u64) -> &mut Self {
        if self.encoding == Encoding::V3 {
            return self.raw(&number.to_be_bytes()[8 - WIDTH..]);
        }
        for _ in 0..8 {
            if number < 0x80 {
                break;
            }
            self.bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.raw(&[number as u8])
    }

    /// Writes a signed number that is `WIDTH` bytes wide in C.
    pub(super) fn signed<const WIDTH: usize>(&mut self, number: i64) -> &mut Self {
        let zigzagged = number << 1 ^ number >> 63;
        self.unsigned::<WIDTH>(if self.encoding == Encoding::V3 { number } else { zigzagged } as u64)
    }

    /// Writes the type code that the older encoding puts before a number of the machine's width.
    fn width_code(&mut self, code: u16) -> &mut Self {
        if self.encoding == Encoding::V3 { self.item(&code) } else { self }
    }

    /// Writes a string, or a null pointer.
    pub(super) fn c_string(&mut self, text: Option<&[u8]>) -> &mut Self {
        match text {
            Some(text) => self.item(&(text.len() as i32 + 1)).raw(text).raw(&[0]),
            None => self.item(&0i32),
        }
    }

    /// Writes one nested element.
    pub(crate) fn item(&mut self, item: &(impl Pack + ?Sized)) -> &mut Self {
        item.pack(self);
        self
    }

    pub(super) fn items<T: Pack>(&mut self, items: &[T]) -> &mut Self {
        for item in items {
            item.pack(self);
        }
        self
    }

    /// Writes elements after a size.
    pub(super) fn sized<T: Pack>(&mut self, items: &[T]) -> &mut Self {
        self.item(&Size(items.len() as u64)).items(items)
    }

    /// Writes elements after a 32-bit count, which is also the form of a top-level field.
    pub(super) fn counted<T: Pack>(&mut self, items: &[T]) -> &mut Self {
        self.item(&(items.len() as i32)).items(items)
    }

    /// Writes a top-level field of one element.
    pub(crate) fn field(&mut self, item: &(impl Pack + ?Sized)) -> &mut Self {
        self.item(&1i32).item(item)
    }

    /// Writes a size field and, unless it is zero, a field of that many elements.
    pub(crate) fn list<T: Pack>(&mut self, items: &[T]) -> &mut Self {
        self.field(&Size(items.len() as u64));
        if items.is_empty() { self } else { self.counted(items) }
    }
}

/// Implements [`Pack`] for each type by the expression that writes it.
macro_rules! pack {
    ($item:ident, $writer:ident: $($type:ty => $body:expr;)*) => {
        $(impl Pack for $type {
            fn pack(&self, $writer: &mut Writer) {
                let $item = self;
                $body;
            }
        })*
    };
}
pub(super) use pack;

pack! { item, writer:
    u8 => writer.raw(&[*item]);
    bool => writer.raw(&[u8::from(*item)]);
    u16 => writer.unsigned::<2>((*item).into());
    u32 => writer.unsigned::<4>((*item).into());
    u64 => writer.unsigned::<8>(*item);
    i32 => writer.signed::<4>((*item).into());
    Int => writer.width_code(kind::I32).item(&item.0);
    Size => writer.width_code(kind::U64).item(&item.0);
    Status => writer.item(&item.0);
    Rank => writer.item(&item.0);
    Range => writer.raw(&[*item as u8]);
    str => writer.c_string(Some(item.as_bytes()));
    String => writer.item(item.as_str());
    Proc => writer.item(&item.nspace).item(&item.rank);
    Blob => writer.item(&Size(item.0.len() as u64)).raw(&item.0);
}
