//! Why a job hung or died: findings, and its ranks' stacks as one tree.

use std::cmp::Reverse;

use maud::{Markup, html};
use regatta_node::signals;
use regatta_record::job::{Job, Rank};
use regatta_record::usage::Location;
use regatta_record::{Error, NumberSet, Record};
use regatta_stacks::{
    Crash, Deaths, Frame, Group, Occasion, OutOfMemory, Stacks, Verdict, name_ranks, stack_lines,
};

use crate::finding::{Finding, FindingKind, Fix};
use crate::page::{Panel, note};
use crate::report::Report;
use crate::unit::Unit;

/// The frames of a stack that a finding shows, and the crashes that become findings.
const FRAMES_SHOWN: usize = 12;
const CRASHES_SHOWN: usize = 3;
/// The exit status of a process that SIGKILL ended.
const KILLED: i32 = 128 + 9;

pub(super) fn add(record: &Record, report: &mut Report) -> Result<(), Error> {
    let stacks = record.get::<Stacks>()?;
    let deaths = record.get::<Deaths>()?.unwrap_or_default();
    let job = record.get::<Job>()?.unwrap_or_default();
    let has_succeeded = report.header.exit_code == Some(0);
    // A job that has finished well was not held up by the limit that it came near.
    let stacks = stacks.filter(|stacks| !has_succeeded || stacks.occasion == Occasion::Stall);

    let mut findings = death_findings(&deaths, &job);
    findings.extend(stacks.as_ref().and_then(hang_finding));
    report.findings.splice(..0, findings);
    let document = stacks.as_ref().map(|stacks| stacks.capture.to_json());
    // A flow has put its tasks' stacks there.
    report.json.entry("stacks").or_insert(document.into());

    let crashed =
        deaths.crashes.iter().map(|crash| Branch { ranks: &crash.ranks, frames: &crash.frames });
    if !deaths.crashes.is_empty() {
        report.panels.insert(0, Panel::new("Stacks at the fault", tree(crashed.collect())));
    }
    if let Some(stacks) = &stacks {
        let branches = stacks.capture.odd_first().into_iter().map(Branch::of).collect();
        let body = html! { (tree(branches)) (note(stacks.diagnose().text)) };
        report.panels.insert(0, Panel::new("Where the ranks were", body));
    }
    Ok(())
}

pub(super) fn location(frame: &Frame) -> Location {
    Location { function: frame.function.clone(), file: frame.file.clone(), line: frame.line }
}

fn advice(text: &str) -> Fix {
    Fix::Advice(text.into())
}

/// What a capture shows to be wrong: a hang, or a healthy job that ran out of time.
pub fn hang_finding(stacks: &Stacks) -> Option<Finding> {
    let diagnosis = stacks.diagnose();
    let mut text = diagnosis.text;
    let (kind, fix) = match (diagnosis.verdict, stacks.occasion) {
        (Verdict::Deadlock, _) => (
            FindingKind::Deadlock,
            "Check that each receive has a send with the same tag and communicator, and that all ranks call the same collectives in the same order.",
        ),
        (Verdict::Stalled, _) => (
            FindingKind::Stalled,
            "Look at what the ranks that are named first are doing: the others cannot go on without them.",
        ),
        (Verdict::Running, Occasion::Timeout | Occasion::BatchLimit) => {
            text = format!("The job was not hung when its time ran out. {text}");
            (
                FindingKind::TimeLimit,
                "Give it more time, or have it write checkpoints to go on from.",
            )
        }
        (Verdict::Running, _) => return None,
    };
    let is_guilty = |group: &&Group| group.ranks.iter().next() == diagnosis.ranks.iter().next();
    let guilty = stacks.capture.groups.iter().find(is_guilty);
    Some(Finding {
        evidence: guilty.map(|group| shown_frames(&group.place.frames)).unwrap_or_default(),
        at: diagnosis.at.as_ref().map(location),
        ranks: diagnosis.ranks,
        ..Finding::new(kind, text, advice(fix))
    })
}

pub(super) fn shown_frames(frames: &[Frame]) -> Vec<String> {
    stack_lines(frames).into_iter().take(FRAMES_SHOWN).collect()
}

/// The kills for memory and the crashes, with the cause of the job's end first.
pub fn death_findings(deaths: &Deaths, job: &Job) -> Vec<Finding> {
    let mut findings = Vec::from_iter(out_of_memory(&deaths.out_of_memory, job));
    findings.extend(deaths.crashes.iter().map(|crash| crash_finding(crash, job)));
    let holds_first =
        |finding: &Finding| deaths.first_rank.is_some_and(|rank| finding.ranks.contains(rank));
    findings.sort_by_key(|finding| !holds_first(finding));
    findings.truncate(CRASHES_SHOWN);

    let explained = |rank| findings.iter().any(|finding: &Finding| finding.ranks.contains(rank));
    let brought_down =
        job.ranks.iter().filter(|rank| rank.exit_code != Some(0) && !explained(rank.rank));
    let brought_down = NumberSet::from_iter(brought_down.map(|rank| rank.rank));
    if let (Some(rank), Some(first)) =
        (deaths.first_rank, findings.first_mut().filter(|f| holds_first(f)))
    {
        if !brought_down.is_empty() {
            first.text += &format!(" That brought down {}.", name_ranks(&brought_down));
        }
        first
            .evidence
            .extend(deaths.last_lines.iter().map(|line| format!("rank {rank} wrote: {line}")));
    }
    findings
}

/// Such as `Ranks 0-3 on n1 and n2`.
fn who_and_where(ranks: &NumberSet, job: &Job) -> String {
    let mut hosts = Vec::from_iter(
        job.ranks.iter().filter(|rank| ranks.contains(rank.rank)).map(|rank| &rank.host),
    );
    hosts.sort();
    hosts.dedup();
    let hosts = match hosts[..] {
        [one] => one.clone(),
        [first, second] => format!("{first} and {second}"),
        _ => format!("{} hosts", hosts.len()),
    };
    let mut text = format!("{} on {hosts}", name_ranks(ranks));
    text[..1].make_ascii_uppercase();
    text
}

fn crash_finding(crash: &Crash, job: &Job) -> Finding {
    let who = who_and_where(&crash.ranks, job);
    let place = crash.at.as_ref().or(crash.frames.first());
    let place = place.map(|frame| format!(" in {frame}")).unwrap_or_default();
    let fix = match crash.at.as_ref().and_then(|frame| frame.line) {
        Some(_) => {
            "Look at that line. If the fault is not plain there, build with -fsanitize=address or -fcheck=all to find where memory first goes wrong."
        }
        None => "Build the program with -g, and the stack will have files and lines.",
    };
    let text = format!("{who} died of {}{place}.", signals::name(crash.signal));
    Finding {
        evidence: shown_frames(&crash.frames),
        ranks: crash.ranks.clone(),
        at: crash.at.as_ref().map(location),
        ..Finding::new(FindingKind::Crash, text, advice(fix))
    }
}

fn out_of_memory(nodes: &[OutOfMemory], job: &Job) -> Option<Finding> {
    let node_of = |rank: &Rank| nodes.iter().find(|node| node.host == rank.host);
    let mut killed: Vec<_> = job
        .ranks
        .iter()
        .filter(|rank| rank.exit_code == Some(KILLED) && node_of(rank).is_some())
        .collect();
    // The kernel kills the largest. A smaller one with this status was ended by the launcher afterwards.
    killed.sort_by_key(|rank| Reverse(rank.peak_memory_bytes));
    let largest = *killed.first()?;
    killed.retain(|rank| rank.peak_memory_bytes >= largest.peak_memory_bytes / 2);
    let ranks = NumberSet::from_iter(killed.iter().map(|rank| rank.rank));

    let node = node_of(largest)?;
    let bytes = |bytes| Unit::Bytes.of(bytes);
    let limit = match (node.limit_bytes, node.peak_bytes) {
        (Some(limit), Some(peak)) => {
            format!("the limit is {}, and use peaked at {}", bytes(limit), bytes(peak))
        }
        (Some(limit), None) => format!("the limit is {}", bytes(limit)),
        (None, _) => "the node had none left".into(),
    };
    let text = format!(
        "{} ran out of memory: {limit}. Rank {} held {}.",
        who_and_where(&ranks, job),
        largest.rank,
        bytes(largest.peak_memory_bytes)
    );
    let mut holders = Vec::from_iter(job.ranks.iter().filter(|rank| rank.host == node.host));
    holders.sort_by_key(|rank| Reverse(rank.peak_memory_bytes));
    let holder =
        |rank: &&Rank| format!("rank {} held up to {}", rank.rank, bytes(rank.peak_memory_bytes));
    let fix = advice("Ask for more memory (Slurm's --mem), or put fewer ranks on each node.");
    Some(Finding {
        evidence: holders.iter().take(3).map(holder).collect(),
        ranks,
        ..Finding::new(FindingKind::OutOfMemory, text, fix)
    })
}

/// Ranks, and the frames of theirs that are not yet drawn, innermost first.
#[derive(Clone, Copy)]
struct Branch<'a> {
    ranks: &'a NumberSet,
    frames: &'a [Frame],
}

impl<'a> Branch<'a> {
    fn of(group: &'a Group) -> Self {
        Self { ranks: &group.ranks, frames: &group.place.frames }
    }
}

/// Draws stacks from the outermost frame inwards. Frames that ranks share are drawn once.
fn tree(mut branches: Vec<Branch<'_>>) -> Markup {
    let mut items = Vec::new();
    branches.retain(|branch| !branch.frames.is_empty());
    while let Some(outermost) = branches.first().and_then(|branch| branch.frames.last()) {
        let mut sharing = Vec::from_iter(
            branches.extract_if(.., |branch| branch.frames.last() == Some(outermost)),
        );
        let mut ranks = NumberSet::default();
        for branch in &sharing {
            ranks.merge(branch.ranks);
        }
        let mut shared = Vec::new();
        while let Some(frame) = sharing[0].frames.last()
            && sharing.iter().all(|branch| branch.frames.last() == Some(frame))
        {
            shared.push(frame);
            for branch in &mut sharing {
                branch.frames.split_off_last();
            }
        }
        items.push(html! {
            li {
                b { (name_ranks(&ranks)) }
                @for frame in shared { br; code { (frame) } }
                (tree(sharing))
            }
        });
    }
    html! { @if !items.is_empty() { ul.stacks { @for item in items { (item) } } } }
}
