//! All that a record says of a job, joined rank by rank.

use std::collections::BTreeMap;

use maud::{Markup, Render, html};
use regatta_record::io::Io;
use regatta_record::job::{Job, Rank};
use regatta_record::mpi::Mpi;
use regatta_record::usage::{Habit, Location, RankUsage, Usage};
use regatta_record::{Error, Header, NumberSet, Record};
use serde::Serialize;

use crate::unit::Unit;

/// The sections of a job's record. Those that it lacks are empty.
pub(crate) struct Observed {
    pub(crate) header: Header,
    /// The ranks as the launcher saw them end. If it never did, they are made from `usage`.
    pub(crate) job: Job,
    pub(crate) usage: Usage,
    pub(crate) io: Option<Io>,
    /// The totals of the trace.
    pub(crate) trace: Option<Mpi>,
}

/// Where a rank's wall time went. The parts add up to it.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct TimeSplit {
    pub(crate) startup_s: f64,
    /// All the rest, sleeping included.
    pub(crate) compute_s: f64,
    pub(crate) mpi_s: f64,
    pub(crate) io_s: f64,
}

/// One part of a [`TimeSplit`].
pub(crate) struct TimePart {
    pub(crate) name: &'static str,
    pub(crate) seconds: f64,
    /// Its share of the whole.
    pub(crate) share: f64,
}

/// A rank that the recorder observed.
pub(crate) struct ObservedRank<'a> {
    pub(crate) used: &'a RankUsage,
    pub(crate) time: TimeSplit,
}

impl TimeSplit {
    /// Several threads can be in file calls at once, so each part gets at most what is left.
    pub(crate) fn of(used: &RankUsage, wall_s: f64) -> Self {
        let startup_s = used.startup_s.min(wall_s);
        let mpi_s = used.mpi_s.min(wall_s - startup_s);
        let io_s = used.io_s.min(wall_s - startup_s - mpi_s);
        Self { startup_s, compute_s: wall_s - startup_s - mpi_s - io_s, mpi_s, io_s }
    }

    pub(crate) fn wall_s(&self) -> f64 {
        self.startup_s + self.compute_s + self.mpi_s + self.io_s
    }

    /// The time spent on the rank's own work, which spinning in MPI is not.
    pub(crate) fn useful_s(&self) -> f64 {
        self.compute_s + self.io_s
    }

    /// The parts, in the order of their colours.
    pub(crate) fn parts(&self) -> [TimePart; 4] {
        let all = [
            ("compute", self.compute_s),
            ("MPI", self.mpi_s),
            ("I/O", self.io_s),
            ("start-up", self.startup_s),
        ];
        all.map(|(name, seconds)| TimePart { name, seconds, share: seconds / self.wall_s() })
    }
}

impl TimePart {
    /// Its share in whole percents.
    pub(crate) fn percent(&self) -> String {
        Unit::Share.format((self.share * 100.0).round() / 100.0)
    }
}

impl Render for TimeSplit {
    fn render(&self) -> Markup {
        let parts = self.parts();
        let shown = || parts.iter().enumerate().filter(|(_, part)| part.seconds > 0.0);
        html! {
            div.split {
                div.bar role="img" aria-label="Where the time went" {
                    @for (index, part) in shown() {
                        i class={ "c" (index) } style=(format!("flex:{:.1}", 1000.0 * part.share)) {}
                    }
                }
                p {
                    @for (index, part) in shown() {
                        span {
                            i class={ "c" (index) } {} (part.name) " " b { (part.percent()) }
                            " " (Unit::Seconds.format(part.seconds))
                        }
                    }
                }
            }
        }
    }
}

impl Observed {
    pub(crate) fn of(record: &Record) -> Result<Self, Error> {
        let usage: Usage = record.get()?.unwrap_or_default();
        let mut job: Job = record.get()?.unwrap_or_default();
        if job.ranks.is_empty() {
            job.ranks = usage.ranks.iter().map(unfinished_rank).collect();
        }
        Ok(Self {
            header: record.header().clone(),
            job,
            usage,
            io: record.get()?,
            trace: record.get()?,
        })
    }

    /// A job of which nothing but the header is known.
    pub(crate) fn blank(header: Header) -> Self {
        Self { header, job: Job::default(), usage: Usage::default(), io: None, trace: None }
    }

    /// For a run without an end, its age when its counters were last read.
    pub(crate) fn last_seen_s(&self) -> Option<f64> {
        let is_open = self.header.wall_s.is_none() && !self.usage.ranks.is_empty();
        is_open.then(|| (self.usage.read_at - self.header.started).max(0.0))
    }

    /// How long the run took, or has taken so far.
    pub(crate) fn wall_s(&self) -> f64 {
        self.header.wall_s.or(self.last_seen_s()).unwrap_or(0.0)
    }

    /// How many ranks there were, and at least one.
    pub(crate) fn rank_count(&self) -> u64 {
        let batch_tasks = self.io.as_ref().map_or(0, |io| io.batch_tasks);
        batch_tasks.max(self.job.ranks.len() as u64).max(1)
    }

    /// Whether every rank ran to its end. Ranks that did not say nothing of how work was shared.
    pub(crate) fn has_succeeded(&self) -> bool {
        self.job.ranks.iter().all(|rank| rank.exit_code == Some(0))
    }

    /// What the recorder and the agent saw of a rank.
    pub(crate) fn usage_of(&self, rank: &Rank) -> Option<&RankUsage> {
        let index = self.usage.ranks.binary_search_by_key(&rank.rank, |used| used.rank).ok()?;
        Some(&self.usage.ranks[index])
    }

    /// A rank with its time, if the recorder observed it.
    pub(crate) fn observed(&self, rank: &Rank) -> Option<ObservedRank<'_>> {
        let used = self.usage_of(rank).filter(|used| used.is_observed)?;
        let wall_s = if rank.wall_s > 0.0 { rank.wall_s } else { used.wall_s };
        Some(ObservedRank { used, time: TimeSplit::of(used, wall_s) })
    }

    /// The ranks that the recorder observed.
    pub(crate) fn ranks(&self) -> impl Iterator<Item = ObservedRank<'_>> {
        self.job.ranks.iter().filter_map(|rank| self.observed(rank))
    }

    /// The numbers of the ranks whose usage passes a test.
    pub(crate) fn ranks_where(&self, test: impl Fn(&RankUsage) -> bool) -> NumberSet {
        self.usage.ranks.iter().filter(|used| test(used)).map(|used| used.rank).collect()
    }

    /// Where the time of the mean rank went.
    pub(crate) fn mean_time(&self) -> Option<TimeSplit> {
        let count = self.ranks().count() as f64;
        let mut mean = TimeSplit::default();
        for ObservedRank { time, .. } in self.ranks() {
            mean.startup_s += time.startup_s / count;
            mean.compute_s += time.compute_s / count;
            mean.mpi_s += time.mpi_s / count;
            mean.io_s += time.io_s / count;
        }
        (mean.wall_s() > 0.0).then_some(mean)
    }

    /// The largest share of its time for which a rank was ready to run and had no processor.
    pub(crate) fn longest_wait_for_cpu(&self) -> f64 {
        self.usage.ranks.iter().map(|used| used.load.waiting_share).fold(0.0, f64::max)
    }

    /// The place that most samples of a habit came from, among those whose subject passes a test.
    pub(crate) fn commonest_site(
        &self,
        habit: Habit,
        is_about: impl Fn(&str) -> bool,
    ) -> Option<Location> {
        let mut samples = BTreeMap::new();
        for site in
            self.usage.sites.iter().filter(|site| site.habit == habit && is_about(&site.subject))
        {
            *samples.entry(&site.at).or_insert(0) += site.samples;
        }
        samples.into_iter().max_by_key(|&(_, count)| count).map(|(at, _)| at.clone())
    }
}

fn unfinished_rank(used: &RankUsage) -> Rank {
    Rank {
        rank: used.rank,
        host: used.host.clone(),
        wall_s: used.wall_s,
        user_s: used.cpu_s,
        peak_memory_bytes: used.peak_memory_bytes,
        ..Rank::default()
    }
}
