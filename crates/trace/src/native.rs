//! regatta's own traces: a folder with a file for each rank.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use regatta_host::whole_file;
use rustc_hash::FxHashMap;

use crate::decode::Events;
use crate::error::{Damage, Error};
use crate::event::{ANY, Event, Header, Op, Outcome};
use crate::trace::{Program, Trace};

/// What every rank's file name ends in.
pub const EXTENSION: &str = "trace";
const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// The most that one rank's file may unpack to: about 400 million calls.
const MAX_BYTES: u64 = 4 << 30;
/// The most requests that one rank may have open at once.
const MAX_REQUESTS: u32 = 1 << 22;

/// The rank files in `folder`, in order of name.
pub fn files(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).map_err(Error::io(folder))? {
        let path = entry.map_err(Error::io(folder))?.path();
        if path.extension().is_some_and(|extension| extension == EXTENSION) && path.is_file() {
            paths.push(path);
        }
    }
    paths.sort();
    Ok(paths)
}

/// Compresses a file that the recorder has finished with, and gives it a checksum.
pub fn seal(path: &Path) -> Result<(), Error> {
    let sealed = whole_file::fill(path, |draft| {
        let mut packed = zstd::Encoder::new(draft, 1)?;
        packed.include_checksum(true)?;
        io::copy(&mut File::open(path)?, &mut packed)?;
        packed.finish().map(drop)
    });
    sealed.map_err(Error::io(path))
}

fn unseal(path: &Path) -> Result<Vec<u8>, Error> {
    let stored = fs::read(path).map_err(Error::io(path))?;
    if !stored.starts_with(&ZSTD_MAGIC) {
        return Ok(stored);
    }
    let mut rest = stored.as_slice();
    let mut bytes = Vec::new();
    let unpacked = zstd::Decoder::with_buffer(&mut rest)
        .and_then(|decoder| decoder.take(MAX_BYTES).read_to_end(&mut bytes));
    match unpacked {
        Ok(length) if length as u64 == MAX_BYTES => {
            Err(Error::file(path, "the trace of one rank may take at most 4 GiB"))
        }
        Ok(_) => Ok(bytes),
        Err(cause) => {
            let offset = stored.len() - rest.len();
            Err(Error::Damaged { path: path.to_owned(), offset, cause: Damage::Compression(cause) })
        }
    }
}

/// Reads the trace in `folder`.
pub fn read(folder: &Path) -> Result<Trace, Error> {
    let files: Vec<_> =
        files(folder)?.into_par_iter().map(|path| Ok((unseal(&path)?, path))).collect();
    parse(files.into_iter().collect::<Result<_, Error>>()?, folder)
}

/// Joins the uncompressed contents of the rank files that came from `folder`.
pub fn parse(files: Vec<(Vec<u8>, PathBuf)>, folder: &Path) -> Result<Trace, Error> {
    let mut ranks = Vec::new();
    for (bytes, path) in files {
        let header = Events::new(&bytes).header().map_err(|cause| Error::file(&path, cause))?;
        ranks.push((header, bytes, path));
    }
    ranks.sort_by_key(|(header, ..)| header.rank);
    let Some(&(Header { ranks: size, library, .. }, ..)) = ranks.first() else {
        return Err(Error::file(folder, "there is no trace here; record one with `run --trace`"));
    };
    let missing = |rank| Error::file(folder, format!("the trace of rank {rank} is missing"));
    for (expected, (header, _, path)) in (0..).zip(&ranks) {
        if header.ranks != size || header.rank >= size || header.rank < expected {
            let cause = format!("rank {} of {} is from another job", header.rank, header.ranks);
            return Err(Error::file(path, cause));
        } else if header.rank > expected {
            return Err(missing(expected));
        }
    }
    if ranks.len() < size as usize {
        return Err(missing(ranks.len() as u32));
    }
    let mut joiner = Joiner { trace: Trace::new(size), groups: FxHashMap::default() };
    joiner.trace.library = library;
    for (header, bytes, path) in ranks {
        let damaged =
            |DamageAt { offset, cause }| Error::Damaged { path: path.clone(), offset, cause };
        let program = joiner.program(header.rank, &bytes).map_err(damaged)?;
        joiner.trace.programs[header.rank as usize] = program;
    }
    Ok(joiner.trace)
}

/// Damage, with the offset of the event that has it.
struct DamageAt {
    offset: usize,
    cause: Damage,
}

/// Gives calls and communicators the same numbers in every rank.
struct Joiner {
    trace: Trace,
    /// For each list of members, the communicators that have it, in order of creation.
    groups: FxHashMap<Vec<u32>, Vec<u32>>,
}

/// One rank's own numbers, and what they stand for.
struct Numbering {
    rank: u32,
    /// The trace's number for each of the rank's calls.
    calls: Vec<u32>,
    /// The trace's number for each of the rank's communicators.
    comms: Vec<u32>,
    /// How many communicators this rank has made of each group, by the group's first one.
    made: FxHashMap<u32, usize>,
}

impl Joiner {
    fn program(&mut self, rank: u32, bytes: &[u8]) -> Result<Program, DamageAt> {
        let mut events = Events::new(bytes);
        events.header().map_err(|cause| DamageAt { offset: 0, cause: Damage::Encoding(cause) })?;
        let outcomes = outcomes(events.clone())?;
        let mut own =
            Numbering { rank, calls: vec![0], comms: vec![0], made: FxHashMap::default() };
        let mut program = Program::default();
        program.cut_short = true;
        let mut offset = events.offset();
        while let Some(mut event) = events.next() {
            if let Some(&outcome) = outcomes.get(&offset) {
                settle(&mut event.op, outcome);
            }
            program.cut_short &= event.op != Op::End;
            let renumbered = self.renumber(event, &mut own);
            if let Some(event) = renumbered.map_err(|cause| DamageAt { offset, cause })? {
                program.push(&event);
            }
            offset = events.offset();
        }
        Ok(program)
    }

    /// Checks an event and translates its numbers. A definition is taken in and not returned.
    fn renumber(&mut self, mut event: Event, own: &mut Numbering) -> Result<Option<Event>, Damage> {
        let ranks = self.trace.ranks();
        let mut highest = 0;
        event.op.for_each_rank(|rank| highest = highest.max(*rank));
        if highest >= ranks {
            return Err(Damage::NoSuchRank { rank: highest, ranks });
        }
        event.call = *own.calls.get(event.call as usize).ok_or(Damage::UnnamedCall)?;
        if let Some(comm) = event.op.comm_mut() {
            *comm = *own.comms.get(*comm as usize).ok_or(Damage::UndefinedCommunicator)?;
        }
        match event.op {
            Op::Name(name) => own.calls.push(self.trace.call(&name)),
            Op::Comm { local, remote } => self.define(local, remote, own)?,
            Op::Collective { comm, root, ref sizes, .. } => {
                let members = &self.trace.comms[comm as usize];
                let rooted = root == ANY || comm == 0 || members.contains(&root);
                if !rooted || !(sizes.is_empty() || sizes.len() == members.len()) {
                    return Err(Damage::UnfitCollective);
                }
                return Ok(Some(event));
            }
            _ => return Ok(Some(event)),
        }
        Ok(None)
    }

    /// Creation is collective, so every member makes a group's communicators in the same order.
    fn define(
        &mut self,
        local: Vec<u32>,
        remote: Vec<u32>,
        own: &mut Numbering,
    ) -> Result<(), Damage> {
        if !local.contains(&own.rank) {
            return Err(Damage::NotAMember);
        }
        let members = if local < remote { [local, remote] } else { [remote, local] }.concat();
        let comms = self.groups.entry(members.clone()).or_default();
        let fresh = self.trace.comms.len() as u32;
        let made = own.made.entry(comms.first().copied().unwrap_or(fresh)).or_default();
        if *made == comms.len() {
            comms.push(fresh);
            self.trace.comms.push(members);
        }
        own.comms.push(comms[*made]);
        *made += 1;
        Ok(())
    }
}

/// How each request ended, by the offset of the event that started it. Also checks the encoding.
fn outcomes(mut events: Events<'_>) -> Result<FxHashMap<usize, Outcome>, DamageAt> {
    let mut started = FxHashMap::default();
    let mut outcomes = FxHashMap::default();
    loop {
        let offset = events.offset();
        let here = |cause| DamageAt { offset, cause };
        let Some(mut event) = events.read().map_err(|cause| here(Damage::Encoding(cause)))? else {
            return Ok(outcomes);
        };
        if let Op::Wait { request, outcome } = event.op {
            let start = started.remove(&request);
            let start = start.ok_or_else(|| here(Damage::RequestNotOpen(request)))?;
            if matches!(outcome, Outcome::Received { .. } | Outcome::Cancelled) {
                outcomes.insert(start, outcome);
            }
        } else if let Some(&mut request @ 1..) = event.op.request_mut()
            && (request > MAX_REQUESTS || started.insert(request, offset).is_some())
        {
            return Err(here(Damage::RequestUnavailable(request)));
        }
    }
}

/// Makes a receive take the message that it took in the real run, which keeps the replay on the
/// path that the program followed.
fn settle(op: &mut Op, outcome: Outcome) {
    match (&mut *op, outcome) {
        (&mut Op::Recv { comm, request, .. }, Outcome::Received { peer, tag, bytes }) => {
            *op = Op::Recv { comm, peer, tag, bytes, request };
        }
        (_, Outcome::Cancelled) => *op = Op::Idle { calls: 1 },
        _ => {}
    }
}
