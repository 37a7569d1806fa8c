//! Reads the encoding that `event.rs` describes.

use crate::event::{
    Collective, Event, FileOp, Header, Library, MAGIC, Mode, Op, Outcome, TIMED, VERSION,
};
use crate::limits::{MAX_AMOUNT, MAX_RANKS};

/// The most bytes in the name of a call.
const MAX_NAME: u64 = 256;

/// Why bytes are not an event.
pub(crate) type Fault = &'static str;

const CUT: Fault = "the file ends in the middle of an event";

/// A position in encoded events.
#[derive(Clone, Debug, Default)]
pub struct Events<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Events<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    /// How many bytes have been read.
    pub(crate) fn offset(&self) -> usize {
        self.at
    }

    #[inline]
    fn number(&mut self) -> Result<u64, Fault> {
        let mut value = 0;
        for shift in (0..63).step_by(7) {
            let byte = *self.bytes.get(self.at).ok_or(CUT)?;
            self.at += 1;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err("a number is too long")
    }

    #[inline]
    fn at_most(&mut self, limit: u64) -> Result<u64, Fault> {
        Some(self.number()?).filter(|&n| n <= limit).ok_or("a number is out of range")
    }

    fn amount(&mut self) -> Result<u64, Fault> {
        self.at_most(MAX_AMOUNT)
    }

    fn small(&mut self) -> Result<u32, Fault> {
        Ok(self.at_most(u32::MAX.into())? as u32)
    }

    fn or_any(&mut self) -> Result<u32, Fault> {
        Ok(self.small()?.wrapping_sub(1))
    }

    fn one_of<T: Copy>(&mut self, choices: &[T]) -> Result<T, Fault> {
        Ok(choices[self.at_most(choices.len() as u64 - 1)? as usize])
    }

    fn list<T>(&mut self, item: fn(&mut Self) -> Result<T, Fault>) -> Result<Vec<T>, Fault> {
        (0..self.at_most(MAX_RANKS.into())?).map(|_| item(self)).collect()
    }

    fn ranks(&mut self) -> Result<Vec<u32>, Fault> {
        let count = self.at_most(MAX_RANKS.into())? as usize;
        let mut ranks = Vec::new();
        while ranks.len() < count {
            let first = self.small()?;
            let length = self.at_most((count - ranks.len()) as u64)? as u32;
            let stride = self.small()?;
            ranks.extend((0..length).map(|i| first.wrapping_add(i.wrapping_mul(stride))));
        }
        Ok(ranks)
    }

    fn name(&mut self) -> Result<String, Fault> {
        let length = self.at_most(MAX_NAME)? as usize;
        let text = self.bytes.get(self.at..self.at + length).ok_or(CUT)?;
        self.at += length;
        if !text.iter().all(u8::is_ascii_graphic) {
            return Err("a call's name is not text");
        }
        Ok(String::from_utf8_lossy(text).into_owned())
    }

    pub(crate) fn header(&mut self) -> Result<Header, Fault> {
        if !self.bytes.starts_with(MAGIC) {
            return Err("this is not a regatta trace");
        }
        self.at = MAGIC.len();
        if self.number()? != VERSION {
            return Err("the trace is in a newer format than this regatta reads");
        }
        Ok(Header {
            rank: self.small()?,
            ranks: self.at_most(MAX_RANKS.into())? as u32,
            library: self.one_of(&[Library::Unknown, Library::OpenMpi, Library::Mpich])?,
        })
    }

    /// The next event, or `None` where the events stop.
    #[inline]
    pub(crate) fn read(&mut self) -> Result<Option<Event>, Fault> {
        let Some(&opcode @ 1..) = self.bytes.get(self.at) else { return Ok(None) };
        self.at += 1;
        let (call, compute, lost, time) = if opcode & TIMED == 0 {
            (0, 0, 0, 0)
        } else {
            (self.small()?, self.amount()?, self.amount()?, self.amount()?)
        };
        Ok(Some(Event { call, compute, lost, time, op: self.op(opcode & !TIMED)? }))
    }

    #[inline]
    fn op(&mut self, opcode: u8) -> Result<Op, Fault> {
        use FileOp::{Close, Open, Read, Stat, Sync, Write};
        const FLAG: &[bool] = &[false, true];
        const MODES: &[Mode] = &[Mode::Standard, Mode::Synchronous, Mode::Buffered, Mode::Ready];
        Ok(match opcode {
            1 => Op::Name(self.name()?),
            2 => Op::Comm { local: self.ranks()?, remote: self.ranks()? },
            3 => Op::Send {
                comm: self.small()?,
                peer: self.small()?,
                tag: self.small()?,
                bytes: self.amount()?,
                mode: self.one_of(MODES)?,
                request: self.small()?,
            },
            4 => Op::Recv {
                comm: self.small()?,
                peer: self.or_any()?,
                tag: self.or_any()?,
                bytes: self.amount()?,
                request: self.small()?,
            },
            5 => Op::Probe { comm: self.small()?, peer: self.or_any()?, tag: self.or_any()? },
            6 => Op::Wait { request: self.small()?, outcome: self.outcome()? },
            7 => self.collective()?,
            8 => Op::Exchange {
                comm: self.small()?,
                request: self.small()?,
                sends: self.list(|events| Ok((events.small()?, events.amount()?)))?,
                sources: self.ranks()?,
            },
            9 => {
                Op::Put { peer: self.small()?, bytes: self.amount()?, blocking: self.one_of(FLAG)? }
            }
            10 => {
                Op::Get { peer: self.small()?, bytes: self.amount()?, blocking: self.one_of(FLAG)? }
            }
            11 => Op::Flush { peer: self.or_any()? },
            12 => Op::File {
                op: self.one_of(&[Open, Close, Stat, Read, Write, Sync])?,
                bytes: self.amount()?,
            },
            13 => Op::Region(self.small()?),
            14 => Op::Idle { calls: self.amount()? },
            15 => Op::Sleep,
            16 => Op::Unmodelled,
            17 => Op::End,
            _ => return Err("the kind of event is unknown"),
        })
    }

    fn outcome(&mut self) -> Result<Outcome, Fault> {
        Ok(match self.at_most(3)? {
            0 => Outcome::Done,
            1 => {
                Outcome::Received { peer: self.small()?, tag: self.small()?, bytes: self.amount()? }
            }
            2 => Outcome::Cancelled,
            _ => Outcome::Freed,
        })
    }

    fn collective(&mut self) -> Result<Op, Fault> {
        Ok(Op::Collective {
            kind: self.one_of(&Collective::ALL)?,
            comm: self.small()?,
            root: self.or_any()?,
            bytes: self.amount()?,
            request: self.small()?,
            sizes: self.list(Self::amount)?,
        })
    }
}

impl Iterator for Events<'_> {
    type Item = Event;

    #[inline]
    fn next(&mut self) -> Option<Event> {
        // Outside this crate there are only events of a `Program`, which were checked on entry.
        self.read().ok().flatten()
    }
}
