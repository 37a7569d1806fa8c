//! The stacks of many ranks, merged into groups of those that are alike.

use std::cmp::Reverse;

use regatta_record::NumberSet;
use serde::{Deserialize, Serialize};

use crate::frame::Frame;

/// The most groups in a capture, which bounds what a million ranks send up the tree.
const MOST_GROUPS: usize = 100;

/// What a rank has done since the last snapshot of it. The stuck come first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Activity {
    /// The rank has not returned from its MPI call, and no thread of its own could end that wait.
    Waiting,
    /// The rank is in the same MPI call again, but it may have left and come back, or have other
    /// threads at work.
    SeemsWaiting,
    /// The rank has slept in one place outside MPI.
    Blocked,
    /// The rank has used a processor outside MPI, and moved no data.
    Computing,
    /// The rank has got on: it has left or entered an MPI call, or moved data.
    Progressing,
    /// This is the first snapshot of it.
    #[default]
    Unknown,
    /// The rank was about to die of a signal.
    Crashed,
    /// The rank has exited, or has not started.
    Absent,
    /// Its stack could not be read.
    Unreadable,
}

/// Where a thread is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    /// Its stack, innermost first. The frames inside MPI are folded into the call.
    pub frames: Vec<Frame>,
    /// The innermost frame in the user's own code.
    pub at: Option<Frame>,
    /// The MPI function that it is in.
    pub mpi_call: Option<String>,
    /// The file call that it sleeps in, or why it could not be read.
    pub note: Option<String>,
    /// What it has been doing.
    pub activity: Activity,
}

/// Ranks that are in the same place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// Which ranks.
    pub ranks: NumberSet,
    /// Where they are.
    pub place: Place,
    /// The seconds for which all of them are known to have kept to their activity.
    pub steady_s: f64,
}

/// One snapshot of the ranks of a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Capture {
    /// Each rank's first thread. Every rank is in exactly one group.
    pub groups: Vec<Group>,
    /// Their other threads.
    pub other_threads: Vec<Group>,
}

impl Capture {
    /// A capture of ranks of which only this is known.
    pub fn without_stacks(ranks: NumberSet, activity: Activity, note: Option<String>) -> Self {
        let place = Place { activity, note, ..Place::default() };
        Self { groups: vec![Group { ranks, place, steady_s: 0.0 }], other_threads: Vec::new() }
    }

    /// Adds the capture of other ranks.
    pub fn merge(&mut self, other: Self) {
        merge_groups(&mut self.groups, other.groups);
        merge_groups(&mut self.other_threads, other.other_threads);
    }

    /// Adds those of a job's `size` ranks that it lacks, as unread.
    pub fn add_unanswered(&mut self, size: u32) {
        if self.rank_count() >= size as usize {
            return;
        }
        let mut answered = NumberSet::default();
        for group in &self.groups {
            answered.merge(&group.ranks);
        }
        let missing = (0..size).filter(|&rank| !answered.contains(rank)).collect();
        let note = Some("their node did not answer".into());
        self.merge(Self::without_stacks(missing, Activity::Unreadable, note));
    }

    /// How many ranks it covers.
    pub fn rank_count(&self) -> usize {
        self.groups.iter().map(|group| group.ranks.len()).sum()
    }

    /// Its groups with the odd ranks out first: the smallest group leads.
    pub fn odd_first(&self) -> Vec<&Group> {
        let mut groups = Vec::from_iter(&self.groups);
        groups.sort_by_key(|group| {
            (group.place.frames.is_empty(), group.ranks.len(), group.ranks.iter().next())
        });
        groups
    }
}

pub(crate) fn add_group(groups: &mut Vec<Group>, new: Group) {
    match groups.iter_mut().find(|group| group.place == new.place) {
        Some(group) => {
            group.ranks.merge(&new.ranks);
            group.steady_s = group.steady_s.min(new.steady_s);
        }
        None => groups.push(new),
    }
}

fn merge_groups(groups: &mut Vec<Group>, others: Vec<Group>) {
    for group in others {
        add_group(groups, group);
    }
    if groups.len() <= MOST_GROUPS {
        return;
    }
    // Busy ranks are each on another line. The stuck and the many keep their stacks.
    groups.sort_by_cached_key(|group| (group.place.activity, Reverse(group.ranks.len())));
    for group in groups.split_off(MOST_GROUPS / 2) {
        let note = Some("in many different places".into());
        let place = Place { activity: group.place.activity, note, ..Place::default() };
        add_group(groups, Group { place, ..group });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_in_any_order_keeps_every_rank_once_and_few_groups() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut captures: Vec<_> = (0..2000)
            .map(|rank| {
                let activity = if rank == 777 { Activity::Blocked } else { Activity::Computing };
                let frames = vec![Frame::named(format!("f{}", random.u32(..500)))];
                let place = Place { frames, activity, ..Place::default() };
                let group = Group { ranks: NumberSet::from_iter([rank]), place, steady_s: 1.0 };
                Capture { groups: vec![group], other_threads: Vec::new() }
            })
            .collect();
        while captures.len() > 1 {
            let other = captures.swap_remove(random.usize(..captures.len()));
            let index = random.usize(..captures.len());
            captures[index].merge(other);
        }
        let groups = &captures[0].groups;
        let mut ranks: Vec<_> = groups.iter().flat_map(|group| group.ranks.iter()).collect();
        ranks.sort();
        assert_eq!(ranks, Vec::from_iter(0..2000));
        assert!(groups.len() <= MOST_GROUPS);
        let stuck = groups.iter().find(|group| group.ranks.contains(777)).unwrap();
        assert!(stuck.ranks.len() == 1 && !stuck.place.frames.is_empty());
    }

    /// The ranks form a cube whose side is 100. Those on its faces wait in another call than the
    /// rest, and one rank computes.
    fn capture_of_node(first_rank: u32, ranks: u32) -> Capture {
        let mut groups = Vec::new();
        for rank in first_rank..first_rank + ranks {
            let coordinates = [rank % 100, rank / 100 % 100, rank / 10_000];
            let faces = coordinates.iter().filter(|at| [0, 99].contains(at)).count();
            let function = if rank == 777_777 { "spin".into() } else { format!("wait_{faces}") };
            let place = Place { frames: vec![Frame::named(function)], ..Place::default() };
            add_group(
                &mut groups,
                Group { ranks: NumberSet::from_iter([rank]), place, steady_s: 1.0 },
            );
        }
        Capture { groups, other_threads: Vec::new() }
    }

    #[test]
    fn a_million_ranks_reach_the_launcher_in_under_a_megabyte() {
        const RANKS_PER_NODE: u32 = 125;
        const NODES_PER_BRANCH: u32 = 250;
        const BRANCHES: u32 = 32;
        let mut bytes = 0;
        let mut whole = Capture::default();
        for branch in 0..BRANCHES {
            let mut merged = Capture::default();
            for node in branch * NODES_PER_BRANCH..(branch + 1) * NODES_PER_BRANCH {
                merged.merge(capture_of_node(node * RANKS_PER_NODE, RANKS_PER_NODE));
            }
            for group in &mut merged.groups {
                let callers = (0..30).map(|depth| Frame::named(format!("solver::level_{depth}")));
                group.place.frames.extend(callers);
            }
            bytes += postcard::to_stdvec(&merged).unwrap().len();
            whole.merge(merged);
        }
        println!("{bytes} bytes reach the launcher");
        assert!(bytes < 1_000_000);
        assert_eq!(whole.rank_count(), 1_000_000);
        assert_eq!(whole.odd_first()[0].ranks.to_string(), "777777");
    }
}
