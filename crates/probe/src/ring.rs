//! A ring buffer from the kernel, read without waiting.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc;

use libbpf_rs::{MapHandle, Object, RingBuffer, RingBufferBuilder};

use crate::error::Error;
use crate::table;

/// Records taken from a ring at once: more than it holds, yet an end to a flood.
const RECORDS_AT_ONCE: usize = 150_000;

pub(crate) struct Ring {
    buffer: RingBuffer<'static>,
    /// Where the buffer's callback puts what it is given.
    records: mpsc::Receiver<Vec<u8>>,
    map: MapHandle,
}

impl Ring {
    pub(crate) fn of(object: &Object, name: &str) -> Result<Self, Error> {
        let map = table::handle(object, name)?;
        let (sender, records) = mpsc::channel();
        let mut builder = RingBufferBuilder::new();
        let keep = move |record: &[u8]| i32::from(sender.send(record.to_vec()).is_err());
        builder.add(&map, keep).map_err(Error::refused("a ring buffer"))?;
        let buffer = builder.build().map_err(Error::refused("a ring buffer"))?;
        Ok(Self { buffer, records, map })
    }

    /// The records that have come since the last call.
    pub(crate) fn drain(&self) -> Vec<Vec<u8>> {
        self.buffer.consume_raw_n(RECORDS_AT_ONCE);
        self.records.try_iter().collect()
    }

    /// A descriptor that is readable while records wait.
    pub(crate) fn descriptor(&self) -> io::Result<OwnedFd> {
        self.map.as_fd().try_clone_to_owned()
    }
}
