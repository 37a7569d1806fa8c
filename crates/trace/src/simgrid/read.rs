//! Reads time-independent traces.

use std::collections::VecDeque;
use std::path::Path;

use rayon::prelude::*;

use crate::error::{Error, Mistake};
use crate::event::{ANY, Collective, Event, Mode, Op, Outcome};
use crate::limits::{MAX_AMOUNT, MAX_RANKS};
use crate::text_file::read_text;
use crate::trace::{Program, Trace};

/// An action's call number is its position here, plus one.
const ACTIONS: [&str; 31] = [
    "irecv",
    "isend",
    "compute",
    "waitall",
    "wait",
    "send",
    "recv",
    "test",
    "ssend",
    "issend",
    "bsend",
    "sendrecv",
    "barrier",
    "bcast",
    "reduce",
    "allreduce",
    "alltoall",
    "alltoallv",
    "gather",
    "gatherv",
    "scatter",
    "scatterv",
    "allgather",
    "allgatherv",
    "reducescatter",
    "scan",
    "exscan",
    "sleep",
    "init",
    "finalize",
    "location",
];
/// Bytes in each of SimGrid's datatypes, by its number.
const TYPE_SIZES: [u64; 33] = [
    8, 4, 1, 2, 8, 4, 1, 8, 1, 1, 2, 4, 8, 8, 16, 4, 1, 1, 2, 4, 8, 1, 2, 4, 8, 8, 16, 32, 8, 8, 8,
    16, 16,
];
/// SimGrid's values of `MPI_ANY_SOURCE`, `MPI_ANY_TAG` and `MPI_UNDEFINED`.
const WILDCARDS: [&str; 4] = ["-555", "-444", "-333", "-1"];

/// The lines that say something, with their numbers.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let numbered = (1..).zip(text.lines().map(str::trim_ascii));
    numbered.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

/// The rank that an action's line begins with.
fn rank_of(line: &str) -> Option<u32> {
    line.split_once([' ', '\t'])?.0.parse().ok()
}

/// Reads `text`, which came from `path` and holds either actions or the names of rank files.
pub fn parse(text: &str, path: &Path) -> Result<Trace, Error> {
    let entries: Vec<_> = lines(text).collect();
    let programs: Vec<_> = match entries.first() {
        None => return Err(Error::file(path, "the trace is empty")),
        Some((_, first)) if rank_of(first).is_some() => {
            let by_rank = by_rank(entries, path)?;
            let ranks = by_rank.len() as u32;
            let programs = by_rank.into_par_iter().enumerate();
            programs.map(|(rank, own)| program(own.into_iter(), rank as u32, ranks, path)).collect()
        }
        Some(_) if entries.len() > MAX_RANKS as usize => {
            return Err(Error::file(path, format!("a trace may have at most {MAX_RANKS} ranks")));
        }
        Some(_) => {
            let read = |(rank, &(line, name)): (usize, &(usize, &str))| {
                // SimGrid takes names from where it is run, which is usually the list's folder.
                let beside = path.with_file_name(name);
                let (file, text) = match read_text(&beside) {
                    Ok(text) => (beside, text),
                    Err(cause) => match read_text(Path::new(name)) {
                        Ok(text) => (name.into(), text),
                        Err(_) => {
                            return Err(Error::line(
                                path,
                                line,
                                Mistake::UnreadableRankFile(cause.into()),
                            ));
                        }
                    },
                };
                program(lines(&text), rank as u32, entries.len() as u32, &file)
            };
            entries.par_iter().enumerate().map(read).collect()
        }
    };
    let mut trace = Trace::new(programs.len() as u32);
    trace.programs = programs.into_iter().collect::<Result<_, _>>()?;
    trace.names.extend(ACTIONS.map(String::from));
    trace.in_flops = true;
    Ok(trace)
}

type Lines<'a> = Vec<(usize, &'a str)>;

fn by_rank<'a>(entries: Lines<'a>, path: &Path) -> Result<Vec<Lines<'a>>, Error> {
    let mut by_rank = Vec::new();
    for (number, line) in entries {
        let rank = rank_of(line)
            .filter(|&rank| rank < MAX_RANKS)
            .ok_or_else(|| Error::line(path, number, Mistake::NoRank))? as usize;
        by_rank.resize(by_rank.len().max(rank + 1), Vec::new());
        by_rank[rank].push((number, line));
    }
    Ok(by_rank)
}

fn program<'a>(
    lines: impl Iterator<Item = (usize, &'a str)>,
    rank: u32,
    ranks: u32,
    path: &Path,
) -> Result<Program, Error> {
    let mut reader = Reader { rank, ranks, default_size: 1, ..Reader::default() };
    for (number, line) in lines {
        reader.line(line).map_err(|cause| Error::line(path, number, cause))?;
    }
    reader.emit(Op::End);
    Ok(reader.program)
}

/// Turns one rank's lines into its events.
#[derive(Default)]
struct Reader<'a> {
    rank: u32,
    ranks: u32,
    program: Program,
    /// The size of an element whose datatype is left out.
    default_size: u64,
    /// Open requests, oldest first, by source, destination and tag.
    open: VecDeque<([u32; 3], u32)>,
    /// The call that the next event is part of.
    call: u32,
    /// The compute that comes before the next event.
    flops: u64,
    /// The arguments of the present line.
    words: Vec<&'a str>,
}

impl<'a> Reader<'a> {
    fn emit(&mut self, op: Op) {
        let call = std::mem::take(&mut self.call);
        let compute = std::mem::take(&mut self.flops);
        self.program.push(&Event { call, compute, ..op.into() });
    }

    fn word(&self, index: usize) -> Result<&'a str, Mistake> {
        self.words.get(index).copied().ok_or_else(|| Mistake::NoArgument(index + 1))
    }

    fn scaled(&self, index: usize, unit: u64) -> Result<u64, Mistake> {
        let word = self.word(index)?;
        let whole = word.parse::<u64>().map(|count| count as f64);
        let amount = whole.or_else(|_| word.parse::<f64>()).map(|count| count * unit as f64);
        let amount = amount.ok().filter(|amount| (0.0..=MAX_AMOUNT as f64).contains(amount));
        Ok(amount.ok_or_else(|| Mistake::NotAnAmount(word.to_owned()))?.round() as u64)
    }

    /// The bytes in argument `count`'s elements, of the datatype in argument `datatype`.
    fn bytes(&self, count: usize, datatype: usize) -> Result<u64, Mistake> {
        let Some(word) = self.words.get(datatype) else {
            return self.scaled(count, self.default_size);
        };
        let size = word.parse().ok().and_then(|number: usize| TYPE_SIZES.get(number));
        self.scaled(count, *size.ok_or_else(|| Mistake::UnknownDatatype(word.to_string()))?)
    }

    /// The bytes for each rank, whose counts start at argument `first`.
    fn sizes(&self, first: usize, datatype: usize) -> Result<Vec<u64>, Mistake> {
        (first..first + self.ranks as usize).map(|index| self.bytes(index, datatype)).collect()
    }

    fn below(&self, index: usize, limit: u32, what: &'static str) -> Result<u32, Mistake> {
        let word = self.word(index)?;
        let number = word.parse().ok().filter(|&number| number < limit);
        number.ok_or_else(|| Mistake::OutOfRange { word: word.to_owned(), what, last: limit - 1 })
    }

    fn or_any(&self, index: usize, limit: u32, what: &'static str) -> Result<u32, Mistake> {
        if WILDCARDS.contains(&self.word(index)?) {
            Ok(ANY)
        } else {
            self.below(index, limit, what)
        }
    }

    fn root(&self, index: usize) -> Result<u32, Mistake> {
        if index < self.words.len() { self.below(index, self.ranks, "rank") } else { Ok(0) }
    }

    fn compute(&mut self, index: usize) -> Result<(), Mistake> {
        self.flops = MAX_AMOUNT.min(self.flops + self.scaled(index, 1)?);
        Ok(())
    }

    fn start(&mut self, key: [u32; 3]) -> u32 {
        let request = self.open.back().map_or(1, |(_, newest)| newest + 1);
        self.open.push_back((key, request));
        request
    }

    /// Waits for all but the oldest `keep` requests.
    fn wait_from(&mut self, keep: usize) {
        while let Some((_, request)) = self.open.remove(keep) {
            self.emit(Op::Wait { request, outcome: Outcome::Done });
        }
    }

    fn line(&mut self, line: &'a str) -> Result<(), Mistake> {
        let mut words = line.split_ascii_whitespace();
        if words.next().and_then(|word| word.parse().ok()) != Some(self.rank) {
            return Err(Mistake::WrongRank(self.rank));
        }
        let action = words.next().ok_or(Mistake::NoAction)?;
        self.words.clear();
        self.words.extend(words.take_while(|word| !word.starts_with('#')));
        let Some(index) = ACTIONS.iter().position(|known| known.eq_ignore_ascii_case(action))
        else {
            // SimGrid passes over `comm_size`, `comm_split` and `comm_dup` as well.
            let known = action.starts_with("comm_");
            return if known { Ok(()) } else { Err(Mistake::UnknownAction(action.to_owned())) };
        };
        self.call = index as u32 + 1;
        self.action(ACTIONS[index])
            .map_err(|cause| Mistake::InAction { action: action.to_owned(), cause: cause.into() })
    }

    fn action(&mut self, action: &str) -> Result<(), Mistake> {
        match action {
            "compute" => self.compute(0)?,
            "init" => self.default_size = if self.words.is_empty() { 1 } else { 8 },
            "finalize" | "location" => {}
            "send" | "ssend" | "bsend" | "isend" | "issend" => self.send(action)?,
            "recv" | "irecv" => {
                let peer = self.or_any(0, self.ranks, "rank")?;
                let tag = self.or_any(1, ANY, "tag")?;
                // A receive's size may be -1, for "whatever comes".
                let bytes = if self.word(2)? == "-1" { 0 } else { self.bytes(2, 3)? };
                let request = if action == "recv" { 0 } else { self.start([peer, self.rank, tag]) };
                self.emit(Op::Recv { comm: 0, peer, tag, bytes, request });
            }
            "sendrecv" => self.send_and_receive()?,
            "waitall" => self.wait_from(0),
            "wait" => {
                let rank = |index| self.or_any(index, self.ranks, "rank");
                let key = [rank(0)?, rank(1)?, self.or_any(2, ANY, "tag")?];
                let found = self.open.iter().position(|(open, _)| *open == key);
                let found = found.and_then(|index| self.open.remove(index));
                let (_, request) = found.ok_or(Mistake::NoOpenRequest)?;
                self.emit(Op::Wait { request, outcome: Outcome::Done });
            }
            "test" => self.emit(Op::Idle { calls: 1 }),
            "sleep" => {
                let call = self.call;
                let time = self.scaled(0, 1_000_000_000)?;
                let compute = std::mem::take(&mut self.flops);
                self.program.push(&Event { call, compute, time, ..Op::Sleep.into() });
            }
            "alltoallv" | "gatherv" | "scatterv" => self.exchange(action)?,
            _ => self.collective(action)?,
        }
        Ok(())
    }

    fn send(&mut self, action: &str) -> Result<(), Mistake> {
        let peer = self.below(0, self.ranks, "rank")?;
        let tag = self.below(1, ANY, "tag")?;
        let bytes = self.bytes(2, 3)?;
        let mode = match action {
            "ssend" | "issend" => Mode::Synchronous,
            "bsend" => Mode::Buffered,
            _ => Mode::Standard,
        };
        let request = if action.starts_with('i') { self.start([self.rank, peer, tag]) } else { 0 };
        self.emit(Op::Send { comm: 0, peer, tag, bytes, mode, request });
        Ok(())
    }

    fn send_and_receive(&mut self) -> Result<(), Mistake> {
        let to = self.below(1, self.ranks, "rank")?;
        let from = self.or_any(3, self.ranks, "rank")?;
        let sent = self.bytes(0, 4)?;
        let received = self.bytes(2, 5)?;
        let older = self.open.len();
        let request = self.start([ANY; 3]);
        self.emit(Op::Recv { comm: 0, peer: from, tag: 0, bytes: received, request });
        let mode = Mode::Standard;
        self.emit(Op::Send { comm: 0, peer: to, tag: 0, bytes: sent, mode, request: 0 });
        self.wait_from(older);
        Ok(())
    }

    fn collective(&mut self, action: &str) -> Result<(), Mistake> {
        let n = self.ranks as usize;
        let mut sizes = Vec::new();
        // The last part is the argument that gives the flops of a reduction.
        let (kind, bytes, root, flops) = match action {
            "barrier" => (Collective::Barrier, 0, ANY, None),
            "bcast" => (Collective::Bcast, self.bytes(0, 2)?, self.root(1)?, None),
            "reduce" => (Collective::Reduce, self.bytes(0, 3)?, self.root(2)?, Some(1)),
            "allreduce" => (Collective::Allreduce, self.bytes(0, 2)?, ANY, Some(1)),
            "scan" | "exscan" => (Collective::Scan, self.bytes(0, 2)?, ANY, Some(1)),
            "alltoall" => (Collective::Alltoall, self.bytes(0, 2)?, ANY, None),
            "allgather" => (Collective::Allgather, self.bytes(0, 2)?, ANY, None),
            "gather" => (Collective::Gather, self.bytes(0, 3)?, self.root(2)?, None),
            "scatter" => (Collective::Scatter, self.bytes(1, 4)?, self.root(2)?, None),
            "allgatherv" => {
                sizes = self.sizes(1, n + 2)?;
                (Collective::Allgather, sizes[self.rank as usize], ANY, None)
            }
            _ => {
                sizes = self.sizes(0, n + 1)?;
                (Collective::ReduceScatter, sizes[self.rank as usize], ANY, Some(n))
            }
        };
        self.emit(Op::Collective { kind, comm: 0, root, bytes, sizes, request: 0 });
        flops.map_or(Ok(()), |index| self.compute(index))
    }

    fn exchange(&mut self, action: &str) -> Result<(), Mistake> {
        let n = self.ranks as usize;
        let (sent, received) = if action == "alltoallv" {
            (self.sizes(1, 2 * n + 2)?, self.sizes(n + 2, 2 * n + 3)?)
        } else {
            let root = self.root(n + 1)?;
            let gathers = action == "gatherv";
            let mut own = vec![0; n];
            own[root as usize] =
                if gathers { self.bytes(0, n + 2)? } else { self.bytes(n, n + 3)? };
            match (gathers, root == self.rank) {
                (true, true) => (own, self.sizes(1, n + 3)?),
                (true, false) => (own, Vec::new()),
                (false, true) => (self.sizes(0, n + 2)?, own),
                (false, false) => (Vec::new(), own),
            }
        };
        let others = |sizes| (0..).zip(sizes).filter(|&(peer, b)| peer != self.rank && b > 0);
        let sends = others(sent).collect();
        let sources = others(received).map(|(peer, _)| peer).collect();
        self.emit(Op::Exchange { comm: 0, sends, sources, request: 0 });
        Ok(())
    }
}
