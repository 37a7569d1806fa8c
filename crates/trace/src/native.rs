//! regatta's own traces: a folder with a file for each rank.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::{ANY, Error, Event, Events, Header, Op, Outcome, Program, Trace};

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
    let partial = path.with_extension("partial");
    let pack = || {
        let mut packed = zstd::Encoder::new(File::create(&partial)?, 1)?;
        packed.include_checksum(true)?;
        io::copy(&mut File::open(path)?, &mut packed)?;
        packed.finish()?.flush()?;
        fs::rename(&partial, path)
    };
    pack().map_err(Error::io(path)).inspect_err(|_| drop(fs::remove_file(&partial)))
}

fn unseal(path: &Path) -> Result<Vec<u8>, Error> {
    let stored = fs::read(path).map_err(Error::io(path))?;
    if !stored.starts_with(&ZSTD_MAGIC) {
        return Ok(stored);
    }
    let (mut rest, mut bytes) = (stored.as_slice(), Vec::new());
    let unpacked = zstd::Decoder::with_buffer(&mut rest)
        .and_then(|decoder| decoder.take(MAX_BYTES).read_to_end(&mut bytes));
    match unpacked {
        Ok(length) if length as u64 == MAX_BYTES => {
            Err(Error::file(path, "the trace of one rank may take at most 4 GiB"))
        }
        Ok(_) => Ok(bytes),
        Err(cause) => {
            let offset = stored.len() - rest.len();
            Err(Error::Damaged { path: path.to_owned(), offset, cause: cause.to_string() })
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
    let Some((Header { ranks: size, library, .. }, ..)) = ranks.first() else {
        return Err(Error::file(folder, "there is no trace here; record one with `run --trace`"));
    };
    let (size, library) = (*size, *library);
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
        let damaged = |(offset, cause)| Error::Damaged { path: path.clone(), offset, cause };
        let program = joiner.program(header.rank, &bytes).map_err(damaged)?;
        joiner.trace.programs[header.rank as usize] = program;
    }
    Ok(joiner.trace)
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
    calls: Vec<u32>,
    comms: Vec<u32>,
    /// How many communicators this rank has made of each group, by the group's first one.
    made: FxHashMap<u32, usize>,
}

impl Joiner {
    fn program(&mut self, rank: u32, bytes: &[u8]) -> Result<Program, (usize, String)> {
        let mut events = Events::new(bytes);
        events.header().map_err(|cause| (0, cause.to_owned()))?;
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
            if let Some(event) = self.renumber(event, &mut own).map_err(|cause| (offset, cause))? {
                program.push(&event);
            }
            offset = events.offset();
        }
        Ok(program)
    }

    /// Checks an event and translates its numbers. A definition is taken in and not returned.
    fn renumber(&mut self, mut event: Event, own: &mut Numbering) -> Result<Option<Event>, String> {
        let (size, mut highest) = (self.trace.ranks(), 0);
        event.op.for_each_rank(|rank| highest = highest.max(*rank));
        if highest >= size {
            return Err(format!("there is no rank {highest} among {size}"));
        }
        event.call = *own.calls.get(event.call as usize).ok_or("the call has no name")?;
        if let Some(comm) = event.op.comm_mut() {
            *comm = *own.comms.get(*comm as usize).ok_or("the communicator is not defined")?;
        }
        match event.op {
            Op::Name(name) => own.calls.push(self.trace.call(&name)),
            Op::Comm { local, remote } => self.define(local, remote, own)?,
            Op::Collective { comm, root, ref sizes, .. } => {
                let members = &self.trace.comms[comm as usize];
                let rooted = root == ANY || comm == 0 || members.contains(&root);
                if !rooted || !(sizes.is_empty() || sizes.len() == members.len()) {
                    return Err("the collective does not fit its communicator".into());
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
    ) -> Result<(), String> {
        if !local.contains(&own.rank) {
            return Err("the rank is not in its own communicator".into());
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
fn outcomes(mut events: Events<'_>) -> Result<FxHashMap<usize, Outcome>, (usize, String)> {
    let (mut started, mut outcomes) = (FxHashMap::default(), FxHashMap::default());
    loop {
        let offset = events.offset();
        let Some(mut event) = events.read().map_err(|cause| (offset, cause.to_owned()))? else {
            return Ok(outcomes);
        };
        if let Op::Wait { request, outcome } = event.op {
            let start = started.remove(&request);
            let start = start.ok_or_else(|| (offset, format!("request {request} is not open")))?;
            if matches!(outcome, Outcome::Received { .. } | Outcome::Cancelled) {
                outcomes.insert(start, outcome);
            }
        } else if let Some(&mut request @ 1..) = event.op.request_mut()
            && (request > MAX_REQUESTS || started.insert(request, offset).is_some())
        {
            return Err((offset, format!("request {request} cannot be opened")));
        }
    }
}

/// Makes a receive take the message that it took in the real run, which keeps the replay on the
/// path that the program followed.
fn settle(op: &mut Op, outcome: Outcome) {
    match (&mut *op, outcome) {
        (Op::Recv { peer, tag, bytes, .. }, Outcome::Received { peer: p, tag: t, bytes: b }) => {
            (*peer, *tag, *bytes) = (p, t, b);
        }
        (_, Outcome::Cancelled) => *op = Op::Idle { calls: 1 },
        _ => {}
    }
}
