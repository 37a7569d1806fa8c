//! Events and their encoding. The recorder compiles this same file, so it uses only `std`.
//!
//! A rank's file is a [`Header`], then events. Every integer is an unsigned LEB128. An event is an
//! opcode; if that has bit 7 set, the four numbers of [`Event`]; then the fields of its [`Op`].
//! A zero opcode ends the file, which is how a killed rank's preallocated file ends.

/// The first bytes of every rank's file.
pub(crate) const MAGIC: &[u8; 8] = b"RGTRACE\n";
/// The version of the format that this file writes.
pub(crate) const VERSION: u64 = 1;
/// Set in an opcode that is followed by a call and its times.
pub(crate) const TIMED: u8 = 0x80;
/// Any source, any tag, or every peer.
pub const ANY: u32 = u32::MAX;

/// The library that a program was recorded with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Library {
    /// The trace was not recorded by regatta, or not with a known library.
    #[default]
    Unknown,
    /// Open MPI.
    OpenMpi,
    /// MPICH, or a library with its binary interface.
    Mpich,
}

/// Whose events a file holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// The rank that wrote the file.
    pub rank: u32,
    /// How many ranks the job had.
    pub ranks: u32,
    /// The library that the rank used.
    pub library: Library,
}

/// One step of a rank. A call that does several things is several events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// Which [`Op::Name`] names the call, from 1. Zero continues the call before.
    pub call: u32,
    /// Nanoseconds of the program's own work before the call.
    pub compute: u64,
    /// Nanoseconds before the call that went to the recorder or to waiting for a processor.
    pub lost: u64,
    /// Nanoseconds that the call took when it was recorded.
    pub time: u64,
    /// What the call does.
    pub op: Op,
}

/// When a send may finish.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// When the library chooses.
    Standard,
    /// Only once its receive has begun.
    Synchronous,
    /// At once, since the data is copied.
    Buffered,
    /// As a standard send, but the program promises that its receive has begun.
    Ready,
}

/// What was learned when a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Nothing but that it ended.
    Done,
    /// Which message a receive took.
    Received {
        /// The sender.
        peer: u32,
        /// The tag that it was sent with.
        tag: u32,
        /// Its true size.
        bytes: u64,
    },
    /// It was cancelled, and moved nothing.
    Cancelled,
    /// The program gave up the handle without waiting.
    Freed,
}

/// A collective whose algorithm the library chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collective {
    /// No member goes on until all have come.
    Barrier,
    /// Every member gets the root's block.
    Bcast,
    /// The root gets all the members' blocks, combined.
    Reduce,
    /// Every member gets all the blocks, combined.
    Allreduce,
    /// The root gets each member's block.
    Gather,
    /// Each member gets a block of its own from the root.
    Scatter,
    /// Every member gets each member's block.
    Allgather,
    /// Each member sends each other a block of its own.
    Alltoall,
    /// Each member gets its block of the combined data.
    ReduceScatter,
    /// Each member gets the blocks of those before it, combined.
    Scan,
}

impl Collective {
    /// In the order in which a trace numbers them.
    pub const ALL: [Self; 10] = {
        use Collective::*;
        [
            Barrier,
            Bcast,
            Reduce,
            Allreduce,
            Gather,
            Scatter,
            Allgather,
            Alltoall,
            ReduceScatter,
            Scan,
        ]
    };
}

/// What is done to a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileOp {
    /// The file is opened or made.
    Open,
    /// The file is closed.
    Close,
    /// Its name is looked up.
    Stat,
    /// Bytes are read from it.
    Read,
    /// Bytes are written to it.
    Write,
    /// What was written is sent to storage.
    Sync,
}

/// What a call does. Peers and roots are ranks of the whole job. Communicator 0 is the whole job.
/// A `request` of 0 makes the call blocking; another number names it until its [`Op::Wait`].
/// `bytes` is the size of the data that moves.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields that the operations share are explained above")]
pub enum Op {
    /// Names the next call number.
    Name(String),
    /// Declares the members of the next communicator number; `remote` is an intercommunicator's.
    Comm { local: Vec<u32>, remote: Vec<u32> },
    /// Sends a message to `peer`.
    Send { comm: u32, peer: u32, tag: u32, bytes: u64, mode: Mode, request: u32 },
    /// Receives a message. `peer` and `tag` may be [`ANY`].
    Recv { comm: u32, peer: u32, tag: u32, bytes: u64, request: u32 },
    /// Waits until a message could be received.
    Probe { comm: u32, peer: u32, tag: u32 },
    /// Waits until a request has ended.
    Wait { request: u32, outcome: Outcome },
    /// `bytes` is one member's block. `sizes` gives every member's, where they differ.
    Collective { kind: Collective, comm: u32, root: u32, bytes: u64, sizes: Vec<u64>, request: u32 },
    /// A collective in which each member sends straight to those it has data for.
    Exchange { comm: u32, sends: Vec<(u32, u64)>, sources: Vec<u32>, request: u32 },
    /// A one-sided write. A blocking one returns when its buffer may be reused.
    Put { peer: u32, bytes: u64, blocking: bool },
    /// A one-sided read, or an atomic operation that fetches.
    Get { peer: u32, bytes: u64, blocking: bool },
    /// Waits for this rank's puts and gets to `peer`, which may be [`ANY`].
    Flush { peer: u32 },
    /// A call on a file, which is not named.
    File { op: FileOp, bytes: u64 },
    /// Enters a region that the program marked; region 0 is the unmarked rest.
    Region(u32),
    /// So many calls that moved nothing, such as tests that failed.
    Idle { calls: u64 },
    /// Takes its recorded time on any machine.
    Sleep,
    /// A communication call that the format cannot describe.
    Unmodelled,
    /// The rank reached `MPI_Finalize`.
    End,
}

fn put(out: &mut Vec<u8>, numbers: &[u64]) {
    for mut number in numbers.iter().copied() {
        while number >= 0x80 {
            out.push(number as u8 | 0x80);
            number >>= 7;
        }
        out.push(number as u8);
    }
}

/// Shifts by one, so that [`ANY`] takes one byte.
fn or_any(value: u32) -> u64 {
    value.wrapping_add(1).into()
}

/// Writes ranks as runs of first, length and stride, which is how most groups are made.
fn put_ranks(out: &mut Vec<u8>, mut ranks: &[u32]) {
    put(out, &[ranks.len() as u64]);
    while let Some(&first) = ranks.first() {
        let stride = ranks.get(1).map_or(0, |second| second.wrapping_sub(first));
        let length = 1 + ranks.windows(2).take_while(|w| w[1].wrapping_sub(w[0]) == stride).count();
        put(out, &[first.into(), length as u64, stride.into()]);
        ranks = &ranks[length..];
    }
}

impl Header {
    /// Appends the header's encoding.
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(MAGIC);
        put(out, &[VERSION, self.rank.into(), self.ranks.into(), self.library as u64]);
    }
}

impl From<Op> for Event {
    /// An event that continues the call before it.
    fn from(op: Op) -> Self {
        Self { call: 0, compute: 0, lost: 0, time: 0, op }
    }
}

impl Event {
    /// Appends the event's encoding.
    pub fn encode(&self, out: &mut Vec<u8>) {
        self.op.encode([self.call.into(), self.compute, self.lost, self.time], out);
    }
}

impl Op {
    /// Appends an event made of this and the call, compute, lost and time of `timing`.
    pub(crate) fn encode(&self, timing: [u64; 4], out: &mut Vec<u8>) {
        let mut head = |opcode: u8, fields: &[u64]| {
            if timing == [0; 4] {
                out.push(opcode);
            } else {
                out.push(opcode | TIMED);
                put(out, &timing);
            }
            put(out, fields);
        };
        match *self {
            Self::Name(ref name) => {
                head(1, &[name.len() as u64]);
                out.extend_from_slice(name.as_bytes());
            }
            Self::Comm { ref local, ref remote } => {
                head(2, &[]);
                put_ranks(out, local);
                put_ranks(out, remote);
            }
            Self::Send { comm, peer, tag, bytes, mode, request } => {
                head(3, &[comm.into(), peer.into(), tag.into(), bytes, mode as u64, request.into()])
            }
            Self::Recv { comm, peer, tag, bytes, request } => {
                head(4, &[comm.into(), or_any(peer), or_any(tag), bytes, request.into()])
            }
            Self::Probe { comm, peer, tag } => head(5, &[comm.into(), or_any(peer), or_any(tag)]),
            Self::Wait { request, outcome } => match outcome {
                Outcome::Done => head(6, &[request.into(), 0]),
                Outcome::Received { peer, tag, bytes } => {
                    head(6, &[request.into(), 1, peer.into(), tag.into(), bytes])
                }
                Outcome::Cancelled => head(6, &[request.into(), 2]),
                Outcome::Freed => head(6, &[request.into(), 3]),
            },
            Self::Collective { kind, comm, root, bytes, ref sizes, request } => {
                head(7, &[kind as u64, comm.into(), or_any(root), bytes, request.into()]);
                put(out, &[sizes.len() as u64]);
                put(out, sizes);
            }
            Self::Exchange { comm, ref sends, ref sources, request } => {
                head(8, &[comm.into(), request.into(), sends.len() as u64]);
                for &(peer, bytes) in sends {
                    put(out, &[peer.into(), bytes]);
                }
                put_ranks(out, sources);
            }
            Self::Put { peer, bytes, blocking } => head(9, &[peer.into(), bytes, blocking.into()]),
            Self::Get { peer, bytes, blocking } => head(10, &[peer.into(), bytes, blocking.into()]),
            Self::Flush { peer } => head(11, &[or_any(peer)]),
            Self::File { op, bytes } => head(12, &[op as u64, bytes]),
            Self::Region(region) => head(13, &[region.into()]),
            Self::Idle { calls } => head(14, &[calls]),
            Self::Sleep => head(15, &[]),
            Self::Unmodelled => head(16, &[]),
            Self::End => head(17, &[]),
        }
    }

    /// The request number of an operation that can be started now and waited for later.
    pub fn request_mut(&mut self) -> Option<&mut u32> {
        match self {
            Self::Send { request, .. }
            | Self::Recv { request, .. }
            | Self::Collective { request, .. }
            | Self::Exchange { request, .. } => Some(request),
            _ => None,
        }
    }
}
