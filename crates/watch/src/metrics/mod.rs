//! The metrics of `regatta watch`. Paths of files never appear in them.

mod text;

use std::collections::BTreeMap;
use std::io::{self, Write};

use regatta_probe::{Lost, Usage};
use regatta_record::io::{Counts, LATENCY_BOUNDS, Op, SIZE_BOUNDS};

use crate::watched_job::WatchedJob;
use crate::watched_jobs::WatchedJobs;
use text::{MetricWriter, bucket_labels, labels};

/// The middle of a counter's name, its help, and its value.
type Counter = (&'static str, &'static str, fn(&Counts) -> u64);

#[rustfmt::skip]
const COUNTERS: [Counter; 20] = [
    ("read_bytes", "Bytes read.", |c| c.read_bytes),
    ("write_bytes", "Bytes written.", |c| c.write_bytes),
    ("read_calls", "Reads, including failed ones.", |c| c.calls[Op::Read]),
    ("write_calls", "Writes, including failed ones.", |c| c.calls[Op::Write]),
    ("read_errors", "Reads that failed.", |c| c.errors[Op::Read]),
    ("write_errors", "Writes that failed.", |c| c.errors[Op::Write]),
    ("opens", "Opens, including failed ones.", |c| c.calls[Op::Open]),
    ("creates", "Opens that created a file.", |c| c.creates),
    ("stats", "Calls of the stat and access families.", |c| c.calls[Op::Stat]),
    ("mkdirs", "Calls that make a folder.", |c| c.calls[Op::Mkdir]),
    ("unlinks", "Calls that remove a file or folder.", |c| c.calls[Op::Unlink]),
    ("syncs", "Calls of fsync and fdatasync.", |c| c.calls[Op::Sync]),
    ("readdirs", "Calls that list a folder.", |c| c.other.readdirs),
    ("renames", "Calls that rename a file or folder.", |c| c.other.renames),
    ("setattrs", "Changes of mode, owner, times or size.", |c| c.other.setattrs),
    ("locks", "Calls that take, test or release a lock.", |c| c.other.locks),
    ("readlinks", "Calls that read a symbolic link.", |c| c.other.readlinks),
    ("failed_lookups", "Opens and stats of paths that do not exist.", |c| c.failed_lookups),
    ("paged_in_bytes", "Bytes brought into the page cache for mapped files.", |c| c.paged_in_bytes),
    ("dirtied_bytes", "Bytes of the page cache dirtied through mapped files.", |c| c.dirtied_bytes),
];

/// CEEMS's names for the first six of [`COUNTERS`].
const CEEMS_BY_MOUNT: [&str; 6] =
    ["read_bytes", "write_bytes", "read_requests", "write_requests", "read_errors", "write_errors"];

#[rustfmt::skip]
const CEEMS_BY_JOB: [Counter; 6] = [
    ("open_requests", "Opens.", |c| c.calls[Op::Open]),
    ("open_errors", "Opens that failed.", |c| c.errors[Op::Open]),
    ("create_requests", "Files created, and calls that make a folder.", |c| c.creates + c.calls[Op::Mkdir]),
    ("open_create", "Calls that failed to make a folder.", |c| c.errors[Op::Mkdir]),
    ("unlink_requests", "Calls that remove a file or folder.", |c| c.calls[Op::Unlink]),
    ("unlink_errors", "Calls that failed to remove a file or folder.", |c| c.errors[Op::Unlink]),
];

/// What the probe says of itself.
pub(crate) struct ProbeHealth {
    /// The name of the hook set in use.
    pub(crate) hooks: &'static str,
    pub(crate) lost: Vec<Lost>,
    pub(crate) usage: Vec<Usage>,
}

/// One job on one mount.
struct MountSample {
    point: String,
    /// Its `job_id` and `mountpoint`.
    labels: String,
    counts: Counts,
    calls_in_flight: u64,
    oldest_call_s: f64,
}

struct JobSample {
    id: String,
    manager: &'static str,
    /// The labels of its `regatta_job_info`.
    info: String,
    mounts: Vec<MountSample>,
}

impl JobSample {
    fn of(job: &WatchedJob, user: &str) -> Self {
        let mut mounts = Vec::with_capacity(job.mounts.len());
        for (point, totals) in &job.mounts {
            let waiting =
                job.in_flight.iter().filter(|call| job.listed_point(&call.mount) == point);
            mounts.push(MountSample {
                point: point.clone(),
                labels: labels(&[("job_id", &job.id), ("mountpoint", point)]),
                counts: totals.mount.counts,
                calls_in_flight: waiting.clone().count() as u64,
                oldest_call_s: waiting.map(|call| call.age).max().unwrap_or_default().as_secs_f64(),
            });
        }
        let info = labels(&[
            ("job_id", &job.id),
            ("manager", job.manager.name()),
            ("partition", job.details.partition.as_deref().unwrap_or_default()),
            ("user", user),
            ("account", job.details.charged_to.as_deref().unwrap_or_default()),
        ]);
        Self { id: job.id.clone(), manager: job.manager.name(), info, mounts }
    }
}

/// The counts of one moment. It is a tenth of the size of its text, and a slow reader of that holds
/// up nothing else.
pub(crate) struct Scrape {
    jobs: Vec<JobSample>,
    /// The labels of `regatta_mount_info`, by mount point: one each, so that queries can join on it.
    mount_infos: BTreeMap<String, String>,
    health: ProbeHealth,
    /// With this, CEEMS's metrics follow, under that host name.
    ceems_host: Option<String>,
}

impl Scrape {
    pub(crate) fn of(jobs: &WatchedJobs, health: ProbeHealth, ceems_host: Option<String>) -> Self {
        let mut mount_infos = BTreeMap::new();
        for (point, totals) in jobs.shown().flat_map(|job| &job.mounts) {
            let kind = &totals.mount.kind;
            if !kind.is_empty() && !mount_infos.contains_key(point) {
                let info = [("mountpoint", &**point), ("fstype", kind), ("source", &totals.source)];
                mount_infos.insert(point.clone(), labels(&info));
            }
        }
        let samples = jobs.shown().map(|job| JobSample::of(job, &jobs.user_name(job.uid)));
        Self { jobs: samples.collect(), mount_infos, health, ceems_host }
    }

    fn mounts(&self) -> impl Iterator<Item = &MountSample> {
        self.jobs.iter().flat_map(|job| &job.mounts)
    }

    pub(crate) fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        let out = &mut MetricWriter(out);
        for (name, help, value_of) in COUNTERS {
            let samples = self.mounts().map(|mount| (&mount.labels, value_of(&mount.counts)));
            out.family(&format!("regatta_io_{name}_total"), help, samples)?;
        }
        self.write_calls_in_flight(out)?;
        self.write_sizes(out)?;
        self.write_latencies(out)?;
        out.family(
            "regatta_job_info",
            "What started each job, its user, and its Slurm partition and account.",
            self.jobs.iter().map(|job| (&job.info, 1)),
        )?;
        out.family(
            "regatta_mount_info",
            "The type and source of each mount that a job has used.",
            self.mount_infos.values().map(|info| (info, 1)),
        )?;
        self.write_health(out)?;
        match &self.ceems_host {
            Some(host) => self.write_ceems(out, host),
            None => Ok(()),
        }
    }

    fn write_calls_in_flight(&self, out: &mut MetricWriter) -> io::Result<()> {
        out.family(
            "regatta_io_in_flight_calls",
            "Calls on files that are waiting for their file system.",
            self.mounts().map(|mount| (&mount.labels, mount.calls_in_flight)),
        )?;
        out.family(
            "regatta_io_oldest_call_seconds",
            "How long the oldest of the calls in flight has taken so far.",
            self.mounts().map(|mount| (&mount.labels, mount.oldest_call_s)),
        )
    }

    fn write_sizes(&self, out: &mut MetricWriter) -> io::Result<()> {
        let bounds = bucket_labels(&SIZE_BOUNDS);
        for op in [Op::Read, Op::Write] {
            let name = format!("regatta_io_{}_size_bytes", op.name());
            let help = format!("Bytes moved by each successful {}.", op.name());
            out.heading(&name, "histogram", &help)?;
            for MountSample { labels, counts, .. } in self.mounts() {
                let sum = if op == Op::Read { counts.read_bytes } else { counts.write_bytes };
                out.histogram(&name, labels, &bounds, &counts.sizes[op as usize], sum)?;
            }
        }
        Ok(())
    }

    fn write_latencies(&self, out: &mut MetricWriter) -> io::Result<()> {
        let name = "regatta_io_latency_seconds";
        let bounds = bucket_labels(&LATENCY_BOUNDS);
        out.heading(name, "histogram", "Time taken by reads, writes and all other timed calls.")?;
        for MountSample { labels, counts, .. } in self.mounts() {
            let time = &counts.time_ns;
            let times = [
                ("read", time[Op::Read]),
                ("write", time[Op::Write]),
                ("metadata", time.total() - time.data() + counts.other.time_ns),
            ];
            for ((op, nanoseconds), buckets) in times.into_iter().zip(&counts.latencies) {
                let labels = format!("{labels},op=\"{op}\"");
                out.histogram(name, &labels, &bounds, buckets, nanoseconds as f64 / 1e9)?;
            }
        }
        Ok(())
    }

    fn write_health(&self, out: &mut MetricWriter) -> io::Result<()> {
        let ProbeHealth { hooks, lost, usage } = &self.health;
        let info = labels(&[("hooks", hooks), ("version", env!("CARGO_PKG_VERSION"))]);
        out.family("regatta_watch_info", "The hook set in use.", [(info, 1)])?;
        out.family(
            "regatta_watch_drops_total",
            "What could not be counted.",
            lost.iter().map(|lost| (labels(&[("kind", lost.kind)]), lost.count)),
        )?;
        out.family(
            "regatta_watch_map_entries",
            "Entries in each kernel map.",
            usage.iter().map(|usage| (labels(&[("map", usage.map)]), usage.entries)),
        )?;
        out.family(
            "regatta_watch_map_capacity",
            "Entries that each kernel map can hold.",
            usage.iter().map(|usage| (labels(&[("map", usage.map)]), usage.capacity)),
        )
    }

    fn write_ceems(&self, out: &mut MetricWriter, host: &str) -> io::Result<()> {
        let of_job = |job: &JobSample| {
            labels(&[("hostname", host), ("manager", job.manager), ("uuid", &job.id)])
        };
        let mut by_mount = Vec::new();
        for job in &self.jobs {
            for mount in &job.mounts {
                let point = labels(&[("mountpoint", &mount.point)]);
                by_mount.push((format!("{},{point}", of_job(job)), &mount.counts));
            }
        }
        for (name, (_, help, value_of)) in CEEMS_BY_MOUNT.into_iter().zip(COUNTERS) {
            let samples = by_mount.iter().map(|(labels, counts)| (labels, value_of(counts)));
            out.family(&format!("ceems_ebpf_{name}_total"), help, samples)?;
        }
        for (name, help, value_of) in CEEMS_BY_JOB {
            let total = |job: &JobSample| {
                job.mounts.iter().map(|mount| value_of(&mount.counts)).sum::<u64>()
            };
            let samples = self.jobs.iter().map(|job| (of_job(job), total(job)));
            out.family(&format!("ceems_ebpf_{name}_total"), help, samples)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use regatta_probe::{Cgroup, Change, MountName, Owner};

    use super::*;
    use crate::watched_job::Moment;
    use crate::watched_jobs::Policy;

    /// One job in a cgroup of this name, with these counts on `/x`.
    fn one_job(name: &str, counts: Counts) -> WatchedJobs {
        let mut jobs = WatchedJobs::new(Policy { folders: true, ..Policy::default() });
        let owner = Owner::cgroup(0, 1);
        let now = Moment::now();
        jobs.cgroup_made(&Cgroup { owner, dir: name.into(), path: name.into(), depth: 1 }, now);
        let change = Change::Mount {
            id: Default::default(),
            name: MountName { point: "/x".into(), ..MountName::default() },
            uid: 0,
            counts: Box::new(counts),
            slowest: Default::default(),
        };
        jobs.apply(owner, change, now);
        jobs.show_ready(now.instant);
        jobs
    }

    #[test]
    fn names_stay_text_and_buckets_accumulate() {
        let mut counts = Counts { write_bytes: 5000, ..Counts::default() };
        counts.sizes[1][0] = 2;
        counts.sizes[1][2] = 1;
        let jobs = one_job("a\"} 1\nevil\\", counts);
        let health = ProbeHealth { hooks: "vfs", lost: vec![], usage: vec![] };
        let mut text = Vec::new();
        Scrape::of(&jobs, health, Some("n1".into())).write_to(&mut text).unwrap();
        let text = String::from_utf8(text).unwrap();
        let labels = r#"job_id="a\"} 1\nevil\\",mountpoint="/x""#;
        for line in [
            format!("regatta_io_write_bytes_total{{{labels}}} 5000"),
            format!("regatta_io_write_size_bytes_bucket{{{labels},le=\"1024\"}} 2"),
            format!("regatta_io_write_size_bytes_bucket{{{labels},le=\"+Inf\"}} 3"),
            r#"ceems_ebpf_write_bytes_total{hostname="n1",manager="cgroup",uuid="a\"} 1\nevil\\",mountpoint="/x"} 5000"#.into(),
        ] {
            assert!(text.lines().any(|written| written == line), "{line} in\n{text}");
        }
        assert!(!text.contains("regatta_io_read_size_bytes_bucket"));
    }
}
