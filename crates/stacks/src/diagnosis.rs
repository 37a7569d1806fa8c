//! What a capture says of a job that may be hung.

use regatta_record::{NumberSet, Section};
use serde::{Deserialize, Serialize};

use crate::capture::{Activity, Capture, Group};
use crate::frame::Frame;
use crate::mpi::Wait;
use crate::text::{describe, seconds};

/// A rank must have been stuck for this long to be called so.
const STUCK_S: f64 = 0.9;
/// Between hosts a transfer cannot be seen, so a wait that may be one must have lasted this long.
const LONGEST_TRANSFER_S: f64 = 9.0;
/// Groups that one sentence names.
const GROUPS_NAMED: usize = 4;

/// Why stacks were captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Occasion {
    /// `regatta stacks` asked.
    Asked,
    /// `--stall` saw no progress.
    Stall,
    /// `--timeout` was about to end the job.
    Timeout,
    /// The batch job was near its time limit.
    BatchLimit,
    /// The launcher got SIGTERM.
    Terminated,
}

/// A run's latest capture, as its record keeps it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stacks {
    /// Why it was taken.
    pub occasion: Occasion,
    /// Where the ranks were.
    pub capture: Capture,
    /// Whether they are all on one host.
    pub is_on_one_host: bool,
    /// Whether the job has spawned others, which are not captured and may end its waits.
    pub has_spawned: bool,
}

impl Section for Stacks {
    const NAME: &'static str = "stacks";
}

/// Whether a job can go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Every rank waits for another.
    Deadlock,
    /// Some ranks are stuck and none gets on, but one yet might.
    Stalled,
    /// It gets on, as far as can be told.
    Running,
}

/// A verdict, and who is to blame.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    /// Whether the job can go on.
    pub verdict: Verdict,
    /// The ranks that hold up the others.
    pub ranks: NumberSet,
    /// Where the first of those are in the user's code.
    pub at: Option<Frame>,
    /// The MPI function that they are in.
    pub mpi_call: Option<String>,
    /// Where the ranks are, those to blame first, as one sentence.
    pub text: String,
}

fn wait_of(group: &Group) -> Option<Wait> {
    group.place.mpi_call.as_deref().map(Wait::of)
}

fn is_waiting(group: &Group) -> bool {
    group.place.activity <= Activity::SeemsWaiting
}

impl Stacks {
    fn living(&self) -> Vec<&Group> {
        let mut groups = self.capture.odd_first();
        groups.retain(|group| group.place.activity != Activity::Absent);
        groups
    }

    /// For how many seconds no rank has got on while at least one was stuck. Returns 0 if any rank
    /// has got on.
    pub fn stuck_s(&self) -> f64 {
        let living = self.living();
        let gets_on = |group: &&Group| group.place.activity > Activity::Computing;
        let is_stuck = |group: &&Group| group.place.activity <= Activity::Blocked;
        if living.iter().any(gets_on) || !living.iter().any(is_stuck) {
            return 0.0;
        }
        living.iter().map(|group| group.steady_s).fold(f64::INFINITY, f64::min)
    }

    /// Says whether the job is hung, and whom to blame.
    pub fn diagnose(&self) -> Diagnosis {
        let living = self.living();
        let stuck_s = self.stuck_s();
        let all_wait = living.iter().all(|group| group.place.activity == Activity::Waiting);
        let may_be_busy =
            !self.is_on_one_host && may_be_transferring(&living) && stuck_s < LONGEST_TRANSFER_S;
        let verdict = if stuck_s < STUCK_S {
            Verdict::Running
        } else if all_wait && !may_be_busy && !self.has_spawned {
            Verdict::Deadlock
        } else {
            Verdict::Stalled
        };
        let guilty = if verdict == Verdict::Running { Vec::new() } else { guilty(&living) };
        let mut ranks = NumberSet::default();
        for group in &guilty {
            ranks.merge(&group.ranks);
        }

        let mut in_order = guilty.clone();
        in_order
            .extend(self.capture.odd_first().into_iter().filter(|group| !guilty.contains(group)));
        let mut text = sentence(&in_order);
        if verdict != Verdict::Running {
            text += &format!(" Nothing changed in {}.", seconds(stuck_s));
        }
        let first = guilty.first().map(|group| &group.place);
        Diagnosis {
            verdict,
            ranks,
            at: first.and_then(|place| place.at.clone()),
            mpi_call: first.and_then(|place| place.mpi_call.clone()),
            text,
        }
    }
}

/// Whether these calls could be passing a large message, and not waiting in vain.
fn may_be_transferring(groups: &[&Group]) -> bool {
    let ranks_in = |wait| {
        let inside = groups.iter().filter(|group| wait_of(group) == Some(wait));
        inside.map(|group| group.ranks.len()).sum::<usize>()
    };
    let first_call = groups.first().map(|group| &group.place.mpi_call);
    let all_in_one_call = groups.iter().all(|group| Some(&group.place.mpi_call) == first_call);
    ranks_in(Wait::Exchange) > 0
        || (ranks_in(Wait::Send) > 0 && ranks_in(Wait::Receive) > 0)
        || (ranks_in(Wait::Collective) > 0 && all_in_one_call)
}

/// The groups that hold up the others. They are given, and returned, smallest first.
fn guilty<'a>(groups: &[&'a Group]) -> Vec<&'a Group> {
    let those = |test: &dyn Fn(&Group) -> bool| -> Vec<&Group> {
        groups.iter().copied().filter(|group| test(group)).collect()
    };
    // Whoever is outside MPI is what the others wait for.
    let outside = those(&|group| !is_waiting(group) || wait_of(group) == Some(Wait::Outside));
    if !outside.is_empty() {
        return outside;
    }
    // Ranks in a collective wait for those that are stuck on a message.
    let on_messages = those(&|group| wait_of(group).is_some_and(Wait::is_point_to_point));
    if !on_messages.is_empty() {
        return on_messages;
    }
    // The ranks disagree on the next collective, and the majority is taken to be right. In a tie,
    // one that has gone on to the end has skipped it.
    let largest = groups.last().map_or(0, |group| group.ranks.len());
    let minority = those(&|group| group.ranks.len() < largest);
    let finished = those(&|group| wait_of(group) == Some(Wait::Finalize));
    [minority, finished].into_iter().find(|some| !some.is_empty()).unwrap_or_else(|| groups.into())
}

fn sentence(groups: &[&Group]) -> String {
    let (named, others) = groups.split_at(groups.len().min(GROUPS_NAMED));
    let mut parts = Vec::from_iter(named.iter().map(|group| describe(group)));
    match others.iter().map(|group| group.ranks.len()).sum() {
        0usize => {}
        count => parts.push(format!("{count} more elsewhere")),
    }
    let mut text = parts.join("; ") + ".";
    if let Some(first_letter) = text.get_mut(..1) {
        first_letter.make_ascii_uppercase();
    }
    text
}

#[cfg(test)]
mod tests {
    use std::ops::RangeInclusive;

    use super::*;
    use crate::capture::Place;

    fn group(ranks: RangeInclusive<u32>, call: &str, activity: Activity) -> Group {
        let at =
            Frame { function: "f".into(), file: Some("/s/a.c".into()), line: Some(*ranks.start()) };
        let mpi_call = call.starts_with("MPI_").then(|| call.to_owned());
        let place =
            Place { frames: vec![at.clone()], at: Some(at), mpi_call, note: None, activity };
        Group { ranks: ranks.collect(), place, steady_s: 2.0 }
    }

    fn waiting(ranks: RangeInclusive<u32>, call: &str) -> Group {
        group(ranks, call, Activity::Waiting)
    }

    fn diagnose(groups: &[Group]) -> Diagnosis {
        let capture = Capture { groups: groups.into(), other_threads: Vec::new() };
        Stacks { occasion: Occasion::Timeout, capture, is_on_one_host: false, has_spawned: false }
            .diagnose()
    }

    fn verdict(groups: &[Group]) -> (Verdict, String) {
        let diagnosis = diagnose(groups);
        (diagnosis.verdict, diagnosis.ranks.to_string())
    }

    #[test]
    fn the_rank_that_the_others_wait_for_is_named_first() {
        let groups = [waiting(0..=2, "MPI_Allreduce"), waiting(3..=3, "MPI_Recv")];
        assert_eq!(verdict(&groups), (Verdict::Deadlock, "3".into()));
        assert_eq!(
            diagnose(&groups).text,
            "Rank 3 waits in MPI_Recv at a.c:3; ranks 0-2 wait in MPI_Allreduce at a.c:0. Nothing changed in 2 s."
        );
        let skipped = [waiting(0..=0, "MPI_Barrier"), waiting(1..=1, "MPI_Finalize")];
        assert_eq!(verdict(&skipped), (Verdict::Deadlock, "1".into()));
    }

    #[test]
    fn only_proven_waits_that_can_be_no_transfer_are_a_deadlock() {
        let others = waiting(0..=2, "MPI_Barrier");
        for activity in [Activity::Computing, Activity::Blocked] {
            let groups = [others.clone(), group(3..=3, "", activity)];
            assert_eq!(verdict(&groups), (Verdict::Stalled, "3".into()));
        }
        let unproven = [others.clone(), group(3..=3, "MPI_Recv", Activity::SeemsWaiting)];
        assert_eq!(verdict(&unproven).0, Verdict::Stalled);
        assert_eq!(verdict(&[waiting(0..=3, "MPI_Alltoall")]).0, Verdict::Stalled);
        for activity in [Activity::Progressing, Activity::Unknown, Activity::Unreadable] {
            let groups = [others.clone(), group(3..=3, "MPI_Recv", activity)];
            assert_eq!(verdict(&groups), (Verdict::Running, String::new()));
        }
        assert_eq!(verdict(&[group(0..=3, "", Activity::Computing)]).0, Verdict::Running);
    }
}
