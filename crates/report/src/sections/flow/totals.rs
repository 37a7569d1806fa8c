//! One pass over a flow's attempts, into sums whose size does not grow with their number.

use std::collections::BTreeMap;

use regatta_record::rusqlite::{Connection, Result, Row};

use crate::chart::Interval;

/// Slices of the run's time.
pub(super) const SLICES: usize = 300;
/// Workers beyond these are left out of the timeline.
const MAX_LANES: usize = 2000;
/// Shorter tasks say little about how many cores an app can use.
const NOTABLE_RUN_S: f64 = 1.0;

/// Files copied one way, to a site or back.
#[derive(Clone, Copy, Default)]
pub(super) struct Transfer {
    pub(super) bytes: u64,
    pub(super) seconds: f64,
}

impl Transfer {
    fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.seconds += other.seconds;
    }
}

/// The most that any of some attempts asked for and used. Memory is in bytes.
#[derive(Clone, Copy, Default)]
pub(super) struct Peaks {
    /// Absent in the records of releases that did not measure it.
    pub(super) memory_used: Option<f64>,
    pub(super) memory_asked: Option<f64>,
    /// CPU time over run time, among the attempts that succeeded and were not short.
    pub(super) cores_used: Option<f64>,
    pub(super) cores_asked: Option<f64>,
    pub(super) gpus_asked: Option<f64>,
    /// The memory that was asked for, among the attempts that ran out of it.
    pub(super) too_little_memory: Option<f64>,
}

impl Peaks {
    fn add(&mut self, it: &Attempt) {
        raise(&mut self.memory_used, it.peak_memory_bytes);
        raise(&mut self.memory_asked, it.memory_bytes);
        raise(&mut self.cores_asked, it.cores);
        raise(&mut self.gpus_asked, it.gpus);
        if it.outcome == "done" && it.run_s >= NOTABLE_RUN_S {
            raise(&mut self.cores_used, Some(it.cpu_s / it.run_s));
        } else if it.outcome == "out-of-memory" {
            raise(&mut self.too_little_memory, it.memory_bytes);
        }
    }
}

/// Makes `peak` at least `value`, if there is one.
fn raise(peak: &mut Option<f64>, value: Option<f64>) {
    if value > *peak {
        *peak = value;
    }
}

/// What some attempts add up to.
#[derive(Default)]
pub(super) struct Sums {
    pub(super) attempts: u64,
    pub(super) done: u64,
    /// By the app's doing, its walltime included.
    pub(super) failed: u64,
    pub(super) expired: u64,
    pub(super) out_of_memory: u64,
    pub(super) lost: u64,
    pub(super) started: u64,
    pub(super) run_s: f64,
    pub(super) cpu_s: f64,
    /// From being given to the site until its queue accepted it, and from then until it started.
    pub(super) submission_s: f64,
    pub(super) queue_s: f64,
    /// From being given to the site until its result was back.
    pub(super) turnaround_s: f64,
    pub(super) read_bytes: u64,
    pub(super) write_bytes: u64,
    pub(super) staged_in: Transfer,
    pub(super) staged_out: Transfer,
    /// The longest `maxWallTime` among them.
    pub(super) walltime_s: Option<f64>,
    pub(super) peaks: Peaks,
    /// Of the attempts that succeeded, sorted.
    pub(super) durations: Vec<f32>,
}

impl Sums {
    /// The duration that this share of the successful attempts stayed within.
    pub(super) fn quantile(&self, share: f64) -> f64 {
        let at = (self.durations.len().saturating_sub(1) as f64 * share).round() as usize;
        self.durations.get(at).map_or(0.0, |duration| f64::from(*duration))
    }

    /// The share of its finished attempts that failed or were lost.
    pub(super) fn failure_share(&self) -> f64 {
        (self.failed + self.lost) as f64 / (self.done + self.failed + self.lost).max(1) as f64
    }

    fn add(&mut self, it: &Attempt) {
        self.attempts += 1;
        self.done += u64::from(it.outcome == "done");
        self.failed += u64::from(matches!(it.outcome, "failed" | "expired" | "out-of-memory"));
        self.expired += u64::from(it.outcome == "expired");
        self.out_of_memory += u64::from(it.outcome == "out-of-memory");
        self.lost += u64::from(it.outcome == "lost");
        self.durations.extend((it.outcome == "done").then_some(it.run_s as f32));
        raise(&mut self.walltime_s, it.walltime_s);
        self.peaks.add(it);
        self.run_s += it.run_s;
        self.cpu_s += it.cpu_s;
        self.read_bytes += it.read_bytes;
        self.write_bytes += it.write_bytes;
        self.staged_in.add(it.staged_in);
        self.staged_out.add(it.staged_out);
        if let Some(started) = it.started {
            let queued = it.queued.unwrap_or(it.submitted).min(started);
            self.started += 1;
            self.submission_s += queued - it.submitted;
            self.queue_s += started - queued;
            self.turnaround_s += it.ended - it.submitted;
        }
    }
}

/// A row of the record's table `flow_attempt`. Times are seconds since the run began.
struct Attempt<'r> {
    app: &'r str,
    site: &'r str,
    worker: &'r str,
    outcome: &'r str,
    submitted: f64,
    queued: Option<f64>,
    started: Option<f64>,
    ended: f64,
    run_s: f64,
    cpu_s: f64,
    walltime_s: Option<f64>,
    read_bytes: u64,
    write_bytes: u64,
    staged_in: Transfer,
    staged_out: Transfer,
    peak_memory_bytes: Option<f64>,
    /// The cores that it asked for. The next two are its memory and GPUs.
    cores: Option<f64>,
    memory_bytes: Option<f64>,
    gpus: Option<f64>,
}

const COLUMNS: &str = "app, site, worker, outcome, submitted, queued, started, ended, \
    run_s, cpu_s, walltime_s, read_bytes, write_bytes, in_bytes, in_s, out_bytes, out_s";
/// These follow the others. The records of the first release lack them.
const RESOURCE_COLUMNS: &str = "peak_memory_bytes, cores, memory_bytes, gpus";

impl<'r> Attempt<'r> {
    fn read(row: &'r Row) -> Result<Self> {
        let text = |at| row.get_ref(at).map(|value| value.as_str().unwrap_or_default());
        let bytes = |at| row.get::<_, i64>(at).map(i64::unsigned_abs);
        Ok(Self {
            app: text(0)?,
            site: text(1)?,
            worker: text(2)?,
            outcome: text(3)?,
            submitted: row.get(4)?,
            queued: row.get(5)?,
            started: row.get(6)?,
            ended: row.get(7)?,
            run_s: row.get(8)?,
            cpu_s: row.get(9)?,
            walltime_s: row.get(10)?,
            read_bytes: bytes(11)?,
            write_bytes: bytes(12)?,
            staged_in: Transfer { bytes: bytes(13)?, seconds: row.get(14)? },
            staged_out: Transfer { bytes: bytes(15)?, seconds: row.get(16)? },
            peak_memory_bytes: row.get(17)?,
            cores: row.get(18)?,
            memory_bytes: row.get(19)?,
            gpus: row.get(20)?,
        })
    }
}

/// One site's sums, and its course over time.
#[derive(Default)]
pub(super) struct SiteTotals {
    pub(super) sums: Sums,
    /// Tasks that finished in each slice.
    pub(super) finished: Vec<f64>,
    /// The mean number of attempts running in each slice.
    pub(super) running: Vec<f64>,
    /// Each worker's stretches of success (kind 0) and failure (kind 1).
    pub(super) lanes: BTreeMap<String, Vec<Interval>>,
}

/// What a whole flow adds up to.
#[derive(Default)]
pub(super) struct Totals {
    /// When its last attempt ended.
    pub(super) span_s: f64,
    pub(super) apps: BTreeMap<String, Sums>,
    pub(super) sites: BTreeMap<String, SiteTotals>,
    /// The mean number of cores' worth of CPU time in each slice.
    pub(super) cpu: Vec<f64>,
}

/// Finds an entry without allocating its key unless it is new.
fn entry<'m, T: Default>(map: &'m mut BTreeMap<String, T>, key: &str) -> &'m mut T {
    if !map.contains_key(key) {
        map.insert(key.into(), T::default());
    }
    map.get_mut(key).expect("it was just added")
}

/// Adds `height` to the slices from `start` to `end`, in proportion to how much of each that
/// covers.
pub(super) fn spread(slices: &mut Vec<f64>, start: f64, end: f64, height: f64) {
    slices.resize(SLICES, 0.0);
    for (at, slice) in slices.iter_mut().enumerate().take(end.ceil() as usize).skip(start as usize)
    {
        *slice += height * (end.min(at as f64 + 1.0) - start.max(at as f64));
    }
}

impl Totals {
    pub(super) fn of(db: &Connection) -> Result<Self> {
        let span_s: Option<f64> =
            db.query_row("SELECT max(ended) FROM flow_attempt", [], |row| row.get(0))?;
        let mut totals = Self { span_s: span_s.unwrap_or(0.0).max(1e-6), ..Self::default() };
        let select = |more| db.prepare(&format!("SELECT {COLUMNS}, {more} FROM flow_attempt"));
        let mut query = select(RESOURCE_COLUMNS).or_else(|_| select("NULL, NULL, NULL, NULL"))?;
        let mut rows = query.query([])?;
        while let Some(row) = rows.next()? {
            totals.add(&Attempt::read(row)?);
        }
        let all =
            totals.apps.values_mut().chain(totals.sites.values_mut().map(|site| &mut site.sums));
        for sums in all {
            sums.durations.sort_unstable_by(f32::total_cmp);
        }
        Ok(totals)
    }

    pub(super) fn slice_s(&self) -> f64 {
        self.span_s / SLICES as f64
    }

    fn add(&mut self, it: &Attempt) {
        let slice_s = self.slice_s();
        entry(&mut self.apps, it.app).add(it);
        let site = entry(&mut self.sites, it.site);
        site.sums.add(it);
        site.finished.resize(SLICES, 0.0);
        site.finished[((it.ended / slice_s) as usize).min(SLICES - 1)] +=
            f64::from(u8::from(it.outcome == "done"));
        let Some(start) = it.started.filter(|start| *start < it.ended) else { return };
        spread(&mut site.running, start / slice_s, it.ended / slice_s, 1.0);
        spread(&mut self.cpu, start / slice_s, it.ended / slice_s, it.cpu_s / (it.ended - start));
        if site.lanes.len() < MAX_LANES || site.lanes.contains_key(it.worker) {
            let lane = entry(&mut site.lanes, it.worker);
            let kind = usize::from(it.outcome != "done");
            match lane
                .last_mut()
                .filter(|last| last.kind == kind && start - last.end < slice_s / 10.0)
            {
                Some(last) => {
                    *last = Interval { start: last.start.min(start), end: it.ended, kind }
                }
                None => lane.push(Interval { start, end: it.ended, kind }),
            }
        }
    }
}
