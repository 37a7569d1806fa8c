//! GOAL, the schedule language of LogGOPSim: for each rank, sends, receives and computation,
//! ordered only by what each requires.

use std::path::Path;

use rustc_hash::FxHashMap;

use crate::error::{Error, Mistake};
use crate::event::{ANY, Event, Mode, Op};
use crate::limits::{MAX_AMOUNT, MAX_RANKS};
use crate::trace::{Program, ScheduledEvent, Trace};

const CALLS: [&str; 3] = ["send", "recv", "calc"];

/// Whether `text` begins as a GOAL schedule does.
pub(crate) fn recognises(text: &str) -> bool {
    Words::new(text).next().is_some_and(|word| word.eq_ignore_ascii_case("num_ranks"))
}

/// Reads the schedule `text`, which came from `path`.
pub fn parse(text: &str, path: &Path) -> Result<Trace, Error> {
    let mut words = Words::new(text);
    schedule(&mut words).map_err(|cause| Error::line(path, words.line, cause))
}

/// Splits text into words and the marks `{`, `}` and `:`, passing over comments.
#[derive(Clone)]
struct Words<'a> {
    rest: &'a str,
    line: usize,
}

impl<'a> Words<'a> {
    fn new(rest: &'a str) -> Self {
        Self { rest, line: 1 }
    }

    fn next(&mut self) -> Option<&'a str> {
        let mut rest = self.rest.trim_start();
        loop {
            let close = match rest.as_bytes() {
                [b'/', b'*', ..] => "*/",
                [b'/', b'/', ..] | [b'#', ..] => "\n",
                [] => return None,
                _ => break,
            };
            rest = rest.split_once(close).map_or("", |(_, after)| after).trim_start();
        }
        let skipped = &self.rest[..self.rest.len() - rest.len()];
        self.line += skipped.bytes().filter(|&byte| byte == b'\n').count();
        let end = rest.find(|c: char| c.is_ascii_whitespace() || "{}:/#".contains(c));
        let (word, after) = rest.split_at(end.unwrap_or(rest.len()).max(1));
        self.rest = after;
        Some(word)
    }

    fn word(&mut self) -> Result<&'a str, Mistake> {
        self.next().ok_or(Mistake::EndsEarly)
    }

    /// Passes over `expected` if it comes next.
    fn take(&mut self, expected: &str) -> bool {
        let mut ahead = self.clone();
        let found = ahead.next().is_some_and(|word| word.eq_ignore_ascii_case(expected));
        if found {
            *self = ahead;
        }
        found
    }

    fn expect(&mut self, expected: &str) -> Result<(), Mistake> {
        match self.word()? {
            word if word.eq_ignore_ascii_case(expected) => Ok(()),
            word => Err(unexpected(format!("`{expected}`"), word)),
        }
    }

    fn number(&mut self, what: &str, limit: u64) -> Result<u64, Mistake> {
        let word = self.word()?;
        let number = word.trim_end_matches(['b', 'B']).parse().ok().filter(|&n| n <= limit);
        number.ok_or_else(|| unexpected(format!("{what} from 0 to {limit}"), word))
    }

    fn or_any(&mut self, open: bool, what: &str, limit: u32) -> Result<u32, Mistake> {
        if open && self.take("-1") { Ok(ANY) } else { Ok(self.number(what, limit.into())? as u32) }
    }
}

/// A line such as `later requires earlier`, whose labels may be defined further on.
struct Requirement<'a> {
    later: &'a str,
    verb: &'static str,
    earlier: &'a str,
    line: usize,
}

fn unexpected(expected: String, found: &str) -> Mistake {
    Mistake::Unexpected { expected, found: found.to_owned() }
}

fn schedule(words: &mut Words<'_>) -> Result<Trace, Mistake> {
    words.expect("num_ranks")?;
    let ranks = words.number("a number of ranks", MAX_RANKS.into())? as u32;
    let last = ranks.checked_sub(1).ok_or(Mistake::NoRanks)?;
    let mut trace = Trace::new(ranks);
    trace.names.extend(CALLS.map(String::from));
    while words.clone().next().is_some() {
        words.expect("rank")?;
        let rank = words.number("a rank", last.into())? as usize;
        if !trace.programs[rank].schedule.is_empty() {
            return Err(Mistake::TwoBlocks(rank));
        }
        words.expect("{")?;
        trace.programs[rank] = block(words, last)?;
    }
    Ok(trace)
}

fn block(words: &mut Words<'_>, last: u32) -> Result<Program, Mistake> {
    let mut program = Program::default();
    let mut labels = FxHashMap::default();
    let mut requirements = Vec::new();
    loop {
        let mut word = words.word()?;
        if word == "}" {
            break;
        } else if words.take(":") {
            if labels.insert(word, program.schedule.len()).is_some() {
                return Err(Mistake::LabelUsedTwice(word.to_owned()));
            }
            word = words.word()?;
        } else if let Some(verb) = ["requires", "irequires"].into_iter().find(|v| words.take(v)) {
            let earlier = words.word()?;
            requirements.push(Requirement { later: word, verb, earlier, line: words.line });
            continue;
        }
        let event = operation(word, words, last)?;
        program.note(&event.op);
        program.schedule.push(ScheduledEvent {
            event,
            on_finish: Vec::new(),
            on_start: Vec::new(),
        });
    }
    for Requirement { later, verb, earlier, line } in requirements {
        let mut find = |label: &str| {
            labels.get(label).copied().ok_or_else(|| {
                words.line = line;
                Mistake::UnknownLabel(label.to_owned())
            })
        };
        let later = find(later)? as u32;
        let earlier = &mut program.schedule[find(earlier)?];
        if verb == "requires" {
            earlier.on_finish.push(later);
        } else {
            earlier.on_start.push(later);
        }
    }
    Ok(program)
}

fn operation(verb: &str, words: &mut Words<'_>, last: u32) -> Result<Event, Mistake> {
    let index = CALLS.iter().position(|call| call.eq_ignore_ascii_case(verb));
    let index = index.ok_or_else(|| unexpected("send, recv or calc".to_owned(), verb))?;
    let mut event = Event { call: index as u32 + 1, ..Op::Idle { calls: 1 }.into() };
    if CALLS[index] == "calc" {
        event.compute = words.number("nanoseconds", MAX_AMOUNT)?;
    } else {
        let receives = CALLS[index] == "recv";
        let bytes = words.number("a size", MAX_AMOUNT)?;
        words.take("b");
        words.expect(if receives { "from" } else { "to" })?;
        let peer = words.or_any(receives, "a rank", last)?;
        let tag = if words.take("tag") { words.or_any(receives, "a tag", ANY - 1)? } else { 0 };
        event.op = if receives {
            Op::Recv { comm: 0, peer, tag, bytes, request: 0 }
        } else {
            Op::Send { comm: 0, peer, tag, bytes, mode: Mode::Standard, request: 0 }
        };
    }
    // A simulated rank has one processor and one adapter, so these choices change nothing.
    while words.take("cpu") || words.take("nic") {
        words.number("a unit", u32::MAX.into())?;
    }
    Ok(event)
}
