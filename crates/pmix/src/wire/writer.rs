use super::{Blob, KeyValue, Size};
use crate::{App, Info, Proc, Published, Query, Range, Rank, Status};

/// Encodes a message.
#[derive(Default)]
pub(crate) struct Writer {
    bytes: Vec<u8>,
}

/// What can be encoded as one element of a field.
pub(crate) trait Pack {
    fn pack(&self, writer: &mut Writer);
}

impl Writer {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes)
    }

    pub(crate) fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self
    }

    pub(crate) fn unsigned(&mut self, mut number: u64) -> &mut Self {
        for _ in 0..8 {
            if number < 0x80 {
                break;
            }
            self.bytes.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.raw(&[number as u8])
    }

    pub(crate) fn signed(&mut self, number: i64) -> &mut Self {
        self.unsigned((number << 1 ^ number >> 63) as u64)
    }

    pub(crate) fn item(&mut self, item: &(impl Pack + ?Sized)) -> &mut Self {
        item.pack(self);
        self
    }

    fn items<T: Pack>(&mut self, items: &[T]) -> &mut Self {
        items.iter().fold(self, Self::item)
    }

    pub(crate) fn sized<T: Pack>(&mut self, items: &[T]) -> &mut Self {
        self.unsigned(items.len() as u64).items(items)
    }

    pub(crate) fn counted<T: Pack>(&mut self, items: &[T]) -> &mut Self {
        self.signed(items.len() as i64).items(items)
    }

    pub(crate) fn field(&mut self, item: &(impl Pack + ?Sized)) -> &mut Self {
        self.signed(1).item(item)
    }

    pub(crate) fn list<T: Pack>(&mut self, items: &[T]) -> &mut Self {
        self.field(&Size(items.len() as u64));
        if items.is_empty() { self } else { self.counted(items) }
    }

    pub(crate) fn key_values<'a>(
        &mut self,
        infos: impl IntoIterator<Item = &'a Info>,
    ) -> &mut Self {
        infos.into_iter().fold(self, |writer, info| writer.field(&KeyValue(info)))
    }
}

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

pack! { x, w:
    u8 => w.raw(&[*x]);
    bool => w.raw(&[u8::from(*x)]);
    u16 => w.unsigned((*x).into());
    u32 => w.unsigned((*x).into());
    Size => w.unsigned(x.0);
    Status => w.signed(x.0.into());
    Rank => w.item(&x.0);
    Range => w.raw(&[*x as u8]);
    str => w.signed(x.len() as i64 + 1).raw(x.as_bytes()).raw(&[0]);
    String => w.item(x.as_str());
    Proc => w.item(&x.nspace).item(&x.rank);
    Blob => w.unsigned(x.0.len() as u64).raw(&x.0);
    Info => w.item(&x.key).item(&x.flags).item(&x.value);
    KeyValue<&Info> => w.item(&x.0.key).item(&x.0.value);
    Published => w.item(&x.owner).item(&KeyValue(&x.info));
    Query => w.counted(&x.keys).sized(&x.qualifiers);
    App => {
        w.item(&x.command).counted(&x.argv).counted(&x.env);
        if x.cwd.is_empty() { w.signed(0) } else { w.item(&x.cwd) };
        w.signed(x.count.into()).sized(&x.infos)
    };
}
