//! Prometheus's text format. Paths of files never appear here.

use std::fmt::Display;
use std::io::{self, Write};

use regatta_probe::Usage;
use regatta_record::io::{Counts, LATENCY_BOUNDS, Op, SIZE_BOUNDS};

use crate::jobs::Jobs;

type Counter = (&'static str, &'static str, fn(&Counts) -> u64);

#[rustfmt::skip]
const COUNTERS: [Counter; 14] = [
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
    ("failed_lookups", "Opens and stats of paths that do not exist.", |c| c.failed_lookups),
    ("paged_in_bytes", "Bytes brought into the page cache for mapped files.", |c| c.paged_in_bytes),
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
pub(crate) struct Health {
    pub(crate) hooks: &'static str,
    pub(crate) drops: Vec<(&'static str, u64)>,
    pub(crate) usage: Vec<Usage>,
}

fn labels(pairs: &[(&str, &str)]) -> String {
    let escape = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    pairs
        .iter()
        .map(|(name, value)| format!("{name}=\"{}\"", escape(value)))
        .collect::<Vec<_>>()
        .join(",")
}

/// Lines on their way to `out`, a piece at a time. After an error the rest is discarded.
struct Text<'a> {
    piece: Vec<u8>,
    out: &'a mut dyn Write,
    sent: io::Result<()>,
}

impl Text<'_> {
    const PIECE: usize = 64 << 10;

    fn send(&mut self) {
        if self.sent.is_ok() {
            self.sent = self.out.write_all(&self.piece);
        }
        self.piece.clear();
    }

    fn family(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.piece, "# HELP {name} {help}\n# TYPE {name} {kind}");
    }

    fn sample(&mut self, name: [&str; 2], labels: [&str; 2], value: impl Display) {
        for part in [name[0], name[1], "{", labels[0], labels[1], "} "] {
            self.piece.extend_from_slice(part.as_bytes());
        }
        let _ = writeln!(self.piece, "{value}");
        if self.piece.len() >= Self::PIECE {
            self.send();
        }
    }

    fn simple<L: AsRef<str>>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (L, u64)>,
    ) {
        self.family(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        for (labels, value) in samples {
            self.sample([name, ""], [labels.as_ref(), ""], value);
        }
    }

    /// One with nothing in it is left out, which spares most mounts most of their series.
    fn histogram(
        &mut self,
        name: &str,
        labels: &str,
        bounds: &[String],
        buckets: &[u64],
        sum: impl Display,
    ) {
        if buckets.iter().all(|&count| count == 0) {
            return;
        }
        let mut count = 0;
        for (bound, bucket) in bounds.iter().zip(buckets) {
            count += bucket;
            self.sample([name, "_bucket"], [labels, bound], count);
        }
        self.sample([name, "_sum"], [labels, ""], sum);
        self.sample([name, "_count"], [labels, ""], count);
    }
}

fn bounds(finite: &[impl Display]) -> Vec<String> {
    finite.iter().map(|bound| format!(",le=\"{bound}\"")).chain([",le=\"+Inf\"".into()]).collect()
}

struct JobCounts {
    id: String,
    manager: &'static str,
    partition: String,
    mounts: Vec<(String, Counts)>,
}

/// The counts of one moment. It is a tenth of the size of its text, and a slow reader of that holds
/// up nothing else.
pub(crate) struct Scrape {
    jobs: Vec<JobCounts>,
    health: Health,
    /// With this, CEEMS's metrics follow, under that host name.
    ceems_host: Option<String>,
}

impl Scrape {
    pub(crate) fn of(jobs: &Jobs, health: Health, ceems_host: Option<String>) -> Self {
        let jobs = jobs.active().map(|job| JobCounts {
            id: job.id.clone(),
            manager: job.manager.name(),
            partition: job.partition.clone(),
            mounts: job.mounts.iter().map(|(point, mount)| (point.clone(), mount.counts)).collect(),
        });
        Self { jobs: jobs.collect(), health, ceems_host }
    }

    /// The counts of each job on each mount, with their labels.
    fn series(&self, of_job: impl Fn(&JobCounts) -> String) -> Vec<(String, &Counts)> {
        let mut series = Vec::new();
        for job in &self.jobs {
            series.extend(job.mounts.iter().map(|(point, counts)| {
                (format!("{},{}", of_job(job), labels(&[("mountpoint", point)])), counts)
            }));
        }
        series
    }

    pub(crate) fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut text = Text { piece: Vec::new(), out, sent: Ok(()) };
        let series = self.series(|job| labels(&[("job_id", &job.id)]));
        for (name, help, of) in COUNTERS {
            let samples = series.iter().map(|(labels, counts)| (labels, of(counts)));
            text.simple(&format!("regatta_io_{name}_total"), help, samples);
        }
        histograms(&mut text, &series);
        let about = self.jobs.iter().map(|JobCounts { id, manager, partition, .. }| {
            (labels(&[("job_id", id), ("manager", manager), ("partition", partition)]), 1)
        });
        text.simple("regatta_job_info", "What started each job, and its Slurm partition.", about);
        own(&mut text, &self.health);
        if let Some(host) = &self.ceems_host {
            self.ceems(&mut text, host);
        }
        text.send();
        text.sent
    }

    fn ceems(&self, text: &mut Text, host: &str) {
        let of_job = |job: &JobCounts| {
            labels(&[("hostname", host), ("manager", job.manager), ("uuid", &job.id)])
        };
        let series = self.series(of_job);
        for (name, (_, help, of)) in CEEMS_BY_MOUNT.into_iter().zip(COUNTERS) {
            let samples = series.iter().map(|(labels, counts)| (labels, of(counts)));
            text.simple(&format!("ceems_ebpf_{name}_total"), help, samples);
        }
        for (name, help, of) in CEEMS_BY_JOB {
            let total = |job: &JobCounts| job.mounts.iter().map(|(_, counts)| of(counts)).sum();
            let samples = self.jobs.iter().map(|job| (of_job(job), total(job)));
            text.simple(&format!("ceems_ebpf_{name}_total"), help, samples);
        }
    }
}

fn histograms(text: &mut Text, series: &[(String, &Counts)]) {
    let sizes = bounds(&SIZE_BOUNDS);
    for op in [Op::Read, Op::Write] {
        let name = format!("regatta_io_{}_size_bytes", op.name());
        text.family(&name, "histogram", &format!("Bytes moved by each successful {}.", op.name()));
        for (labels, counts) in series {
            let sum = if op == Op::Read { counts.read_bytes } else { counts.write_bytes };
            text.histogram(&name, labels, &sizes, &counts.sizes[op as usize], sum);
        }
    }
    let (name, latencies) = ("regatta_io_latency_seconds", bounds(&LATENCY_BOUNDS));
    text.family(name, "histogram", "Time taken by reads, writes and all other counted calls.");
    for (labels, counts) in series {
        let time = &counts.time_ns;
        let kinds = [
            ("read", time[Op::Read]),
            ("write", time[Op::Write]),
            ("metadata", time.total() - time.data()),
        ];
        for ((op, nanoseconds), buckets) in kinds.into_iter().zip(&counts.latencies) {
            text.histogram(
                name,
                &format!("{labels},op=\"{op}\""),
                &latencies,
                buckets,
                nanoseconds as f64 / 1e9,
            );
        }
    }
}

fn own(text: &mut Text, health: &Health) {
    let about = labels(&[("hooks", health.hooks), ("version", env!("CARGO_PKG_VERSION"))]);
    text.simple("regatta_watch_info", "The hook set in use.", [(about, 1)]);
    let drops = health.drops.iter().map(|&(kind, count)| (labels(&[("kind", kind)]), count));
    text.simple("regatta_watch_drops_total", "What could not be counted.", drops);
    let maps = |of: fn(&Usage) -> usize| {
        health.usage.iter().map(move |u| (labels(&[("map", u.map)]), of(u) as u64))
    };
    text.simple(
        "regatta_watch_map_entries",
        "Entries in each kernel map.",
        maps(|usage| usage.entries),
    );
    text.simple(
        "regatta_watch_map_capacity",
        "Entries that each kernel map can hold.",
        maps(|usage| usage.capacity),
    );
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::jobs::tests::{count, make};

    #[test]
    fn names_stay_text_and_buckets_accumulate() {
        let mut jobs = Jobs::new(true, Duration::ZERO);
        let owner = make(&mut jobs, 1, "a\"} 1\nevil\\");
        let mut counts = Counts { write_bytes: 5000, ..Counts::default() };
        (counts.sizes[1][0], counts.sizes[1][2]) = (2, 1);
        count(&mut jobs, owner, "/x", counts);
        let (health, mut text) =
            (Health { hooks: "vfs", drops: vec![], usage: vec![] }, Vec::new());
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
