//! The figures of `top`: what was done between two snapshots, summed by job, user or mount.

use std::collections::{BTreeMap, HashMap};

use regatta_record::io::{Counters, Counts};
use regatta_report::Unit;

use crate::snapshot::{JobView, Snapshot};

/// What each row is the sum of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grouping {
    /// One watched job.
    #[default]
    Job,
    /// The jobs of one user.
    User,
    /// Every job's calls on one mount point.
    Mount,
}

impl Grouping {
    /// The row that a job's calls on a mount belong to.
    fn row_of<'a>(self, job: &'a JobView, point: &'a str) -> &'a str {
        match self {
            Self::Job => &job.id,
            Self::User => &job.user,
            Self::Mount => point,
        }
    }
}

/// One line of a table.
#[derive(Default)]
pub(super) struct Row {
    /// The job's id, the user's name or the mount point.
    pub(super) name: String,
    /// What was done between the snapshots.
    gain: Counts,
    calls_in_flight: usize,
    oldest_call_s: f64,
}

/// A column of figures.
pub(super) struct Column {
    pub(super) heading: &'static str,
    pub(super) width: usize,
    unit: Unit,
    /// Its figure, given a row and the seconds between the snapshots.
    value: fn(&Row, f64) -> f64,
}

#[rustfmt::skip]
pub(super) const COLUMNS: [Column; 8] = [
    Column { heading: "READ", width: 11, unit: Unit::BytesPerSecond, value: |row, s| row.gain.read_bytes as f64 / s },
    Column { heading: "WRITE", width: 11, unit: Unit::BytesPerSecond, value: |row, s| row.gain.write_bytes as f64 / s },
    Column { heading: "CALLS", width: 8, unit: Unit::PerSecond, value: |row, s| row.gain.calls.data() as f64 / s },
    Column { heading: "META", width: 8, unit: Unit::PerSecond, value: |row, s| row.gain.metadata_calls() as f64 / s },
    Column { heading: "MISSES", width: 8, unit: Unit::PerSecond, value: |row, s| row.gain.failed_lookups as f64 / s },
    Column { heading: "LATENCY", width: 9, unit: Unit::Seconds, value: |row, _| row.mean_latency_s() },
    Column { heading: "WAIT", width: 6, unit: Unit::Count, value: |row, _| row.calls_in_flight as f64 },
    Column { heading: "OLDEST", width: 12, unit: Unit::Seconds, value: |row, _| row.oldest_call_s },
];

impl Column {
    pub(super) fn cell(&self, row: &Row, seconds: f64) -> String {
        let value = (self.value)(row, seconds);
        if value > 0.0 { self.unit.format(value) } else { "-".into() }
    }
}

impl Row {
    /// A call that has waited this long is stuck, and its row comes first.
    pub(super) const STUCK_S: f64 = 1.0;

    fn mean_latency_s(&self) -> f64 {
        let timed_calls: u64 = self.gain.latencies.as_flattened().iter().sum();
        let time_ns = self.gain.time_ns.total() + self.gain.other.time_ns;
        time_ns as f64 / 1e9 / timed_calls.max(1) as f64
    }

    /// What it is sorted by: a column, or else whether it is stuck and then how busy it is.
    fn weight(&self, column: Option<usize>) -> (bool, f64) {
        if let Some(column) = column {
            return (false, (COLUMNS[column].value)(self, 1.0));
        }
        let Counts { read_bytes, write_bytes, calls, other, .. } = &self.gain;
        let busy = read_bytes + write_bytes + 4096 * (calls.total() + other.total());
        (self.oldest_call_s >= Self::STUCK_S, busy as f64)
    }
}

/// The latest snapshot, and the one before it.
#[derive(Default)]
pub(super) struct Interval {
    pub(super) now: Snapshot,
    /// By job id.
    before: HashMap<String, JobView>,
    pub(super) seconds: f64,
}

impl Interval {
    /// Takes a snapshot made `seconds` after the last.
    pub(super) fn advance(&mut self, snapshot: Snapshot, seconds: f64) {
        let old = std::mem::replace(&mut self.now, snapshot);
        self.before = old.jobs.into_iter().map(|job| (job.id.clone(), job)).collect();
        self.seconds = seconds;
    }

    pub(super) fn job(&self, id: &str) -> Option<&JobView> {
        self.now.jobs.iter().find(|job| job.id == id)
    }

    /// The rows of a table, heaviest first. With `within`, only what is in that row of another.
    pub(super) fn rows(
        &self,
        grouping: Grouping,
        within: Option<(Grouping, &str)>,
        sort_column: Option<usize>,
    ) -> Vec<Row> {
        let mut rows: BTreeMap<&str, Row> = BTreeMap::new();
        for job in &self.now.jobs {
            for (point, mount) in &job.mounts {
                if within.is_some_and(|(outer, name)| outer.row_of(job, point) != name) {
                    continue;
                }
                let before = self.before.get(&job.id).and_then(|job| job.mounts.get(point));
                let before = before.map(|mount| mount.counts).unwrap_or_default();
                let row = rows.entry(grouping.row_of(job, point)).or_default();
                row.gain.add(&mount.counts.since(&before));
                for call in job.in_flight.iter().filter(|call| call.mount == *point) {
                    row.calls_in_flight += 1;
                    row.oldest_call_s = row.oldest_call_s.max(call.age_s);
                }
            }
        }
        let mut rows: Vec<_> =
            rows.into_iter().map(|(name, row)| Row { name: name.into(), ..row }).collect();
        rows.sort_by(|a, b| {
            let order = b.weight(sort_column).partial_cmp(&a.weight(sort_column));
            order.unwrap_or(std::cmp::Ordering::Equal)
        });
        rows
    }
}
