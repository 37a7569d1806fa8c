//! Captures in words.

use regatta_record::NumberSet;
use regatta_text::printable;
use serde_json::{Value, json};

use crate::capture::{Activity, Capture, Group};
use crate::frame::Frame;

/// The longest list of ranks that is spelt out.
const LONGEST_LIST: usize = 60;

/// `rank 3`, `ranks 0-2,4-63`, or the beginning of a long list and its size.
pub fn name_ranks(ranks: &NumberSet) -> String {
    name_numbers("rank", ranks)
}

/// Names ranks or tasks, as `noun` says.
pub(crate) fn name_numbers(noun: &str, numbers: &NumberSet) -> String {
    let list = numbers.to_string();
    if numbers.len() == 1 {
        return format!("{noun} {list}");
    }
    match list.get(..LONGEST_LIST).and_then(|start| start.rsplit_once(',')) {
        Some((start, _)) => format!("{} {noun}s ({start}, …)", numbers.len()),
        None => format!("{noun}s {list}"),
    }
}

pub(crate) fn seconds(seconds: f64) -> String {
    format!("{seconds:.0} s")
}

/// Such as `ranks 0-2 wait in MPI_Allreduce at solver.c:212`.
pub(crate) fn describe(Group { ranks, place, .. }: &Group) -> String {
    let verb = |one: &'static str, many: &'static str| if ranks.len() == 1 { one } else { many };
    let who = name_ranks(ranks);
    let note = place.note.as_deref();
    let doing = match place.activity {
        Activity::Absent => return format!("{who} {} not running", verb("is", "are")),
        Activity::Crashed => verb("crashed", "crashed"),
        Activity::Unreadable => {
            return format!("{who} cannot be read: {}", note.unwrap_or_default());
        }
        Activity::Waiting | Activity::SeemsWaiting => verb("waits", "wait"),
        Activity::Blocked => verb("is blocked", "are blocked"),
        Activity::Computing if place.mpi_call.is_some() => verb("polls", "poll"),
        Activity::Computing => verb("computes", "compute"),
        Activity::Progressing | Activity::Unknown => verb("is", "are"),
    };
    let Some(innermost) = place.frames.first() else {
        return format!("{who} {doing} {}", note.unwrap_or("in an unknown place"));
    };
    let own = place.at.as_ref().unwrap_or(innermost);
    let inside = match (&place.mpi_call, note) {
        (Some(call), Some(file_call)) => format!("{call}, in {file_call},"),
        (Some(call), None) => call.clone(),
        (None, Some(file_call)) => format!("{file_call},"),
        (None, None) => return format!("{who} {doing} in {own}"),
    };
    match (own.place(), &place.at) {
        (Some(line), _) => format!("{who} {doing} in {inside} at {line}"),
        (None, Some(own)) => format!("{who} {doing} in {inside} from {}", own.function),
        (None, None) => format!("{who} {doing} in {}", inside.trim_end_matches(',')),
    }
}

/// A stack as lines, innermost first. A frame that repeats is shown once, with its count.
pub fn stack_lines(frames: &[Frame]) -> Vec<String> {
    let lines = frames.chunk_by(PartialEq::eq).map(|same| match same {
        [frame] => frame.to_string(),
        _ => format!("{} ({} times)", same[0], same.len()),
    });
    lines.map(|line| printable(&line)).collect()
}

impl Capture {
    /// The whole capture for a terminal, with the odd ranks out first.
    pub fn lines(&self) -> Vec<String> {
        let indented = |frames| stack_lines(frames).into_iter().map(|line| format!("    {line}"));
        let mut lines = Vec::new();
        for group in self.odd_first() {
            lines.push(printable(&describe(group)));
            lines.extend(indented(&group.place.frames));
        }
        for group in &self.other_threads {
            lines.push(format!("another thread of {}", name_ranks(&group.ranks)));
            lines.extend(indented(&group.place.frames));
        }
        lines
    }

    /// The document of `regatta stacks --json`.
    pub fn to_json(&self) -> Value {
        let document = |Group { ranks, place, .. }: &Group| {
            json!({
                "ranks": Vec::from_iter(ranks.iter()),
                "frames": place.frames,
                "activity": place.activity,
                "note": place.note,
            })
        };
        json!({
            "groups": Vec::from_iter(self.odd_first().into_iter().map(document)),
            "other_threads": Vec::from_iter(self.other_threads.iter().map(document)),
        })
    }
}
