//! Prometheus's text format.

use std::fmt::Display;
use std::io::{self, Write};

/// Labels as they stand between a sample's braces.
pub(super) fn labels(pairs: &[(&str, &str)]) -> String {
    let escape = |value: &str| value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let pairs = pairs.iter().map(|(name, value)| format!("{name}=\"{}\"", escape(value)));
    Vec::from_iter(pairs).join(",")
}

/// The `le` label of each bucket of a histogram with these bounds, and of the one beyond them.
pub(super) fn bucket_labels(bounds: &[impl Display]) -> Vec<String> {
    let finite = bounds.iter().map(|bound| format!(",le=\"{bound}\""));
    finite.chain([",le=\"+Inf\"".into()]).collect()
}

/// Writes families of metrics. Each family's samples must follow its heading.
pub(super) struct MetricWriter<'a>(pub(super) &'a mut dyn Write);

impl MetricWriter<'_> {
    pub(super) fn heading(&mut self, name: &str, kind: &str, help: &str) -> io::Result<()> {
        writeln!(self.0, "# HELP {name} {help}\n# TYPE {name} {kind}")
    }

    /// A whole family of counters or, unless its name ends in `_total`, of gauges.
    pub(super) fn family(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) -> io::Result<()> {
        self.heading(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help)?;
        for (labels, value) in samples {
            writeln!(self.0, "{name}{{{labels}}} {value}")?;
        }
        Ok(())
    }

    /// One histogram. An empty one is left out, which spares most mounts most of their series.
    pub(super) fn histogram(
        &mut self,
        name: &str,
        labels: &str,
        bucket_labels: &[String],
        buckets: &[u64],
        sum: impl Display,
    ) -> io::Result<()> {
        if buckets.iter().all(|&count| count == 0) {
            return Ok(());
        }
        let start = format!("{name}_bucket{{{labels}");
        let mut count = 0;
        for (bound, bucket) in bucket_labels.iter().zip(buckets) {
            count += bucket;
            writeln!(self.0, "{start}{bound}}} {count}")?;
        }
        writeln!(self.0, "{name}_sum{{{labels}}} {sum}\n{name}_count{{{labels}}} {count}")
    }
}
