//! `--otlp`: passes the MPI calls that the recorder queues to a collector.

use regatta_node::Workload;
use regatta_watch::{Collector, ExportError, MpiCall, SpanExport, Trace};

use crate::rank::ObservedRank;

/// Starts the thread that posts a workload's spans.
pub(crate) fn start_export(
    collector: Collector,
    workload: &Workload<'_>,
) -> Result<SpanExport, ExportError> {
    let program = workload.programs.first().and_then(|program| program.file_name());
    let trace = Trace {
        run: workload.run.into(),
        host: workload.host.into(),
        service: program.unwrap_or_default().to_string_lossy().into(),
    };
    SpanExport::start(collector, trace, workload.env)
}

/// Hands the waiting calls of all ranks to the export.
pub(crate) fn forward(ranks: &[ObservedRank], export: &SpanExport) {
    for rank in ranks {
        let texts = &rank.counters.texts;
        let calls = rank.counters.spans.drain().map(|span| MpiCall {
            rank: Some(rank.rank),
            function: texts.string(span.function),
            started: rank.started_unix_ns.saturating_add(span.started),
            ended: rank.started_unix_ns.saturating_add(span.ended),
            bytes: span.bytes,
            file: (span.file != 0).then(|| texts.string(span.file)),
        });
        let calls = Vec::from_iter(calls);
        if !calls.is_empty() {
            export.push(calls);
        }
    }
}

/// Sends what is left, and returns what went wrong.
pub(crate) fn finish(ranks: &[ObservedRank], export: SpanExport) -> Vec<String> {
    forward(ranks, &export);
    let dropped =
        ranks.iter().map(|rank| rank.counters.spans.dropped.get()).fold(0, u64::saturating_add);
    let too_fast =
        (dropped > 0).then(|| format!("{dropped} MPI calls came too fast to be sent as spans"));
    // The node of rank 0 sends the span of the whole job.
    let unsent = export.finish(ranks.iter().any(|rank| rank.rank == 0));
    too_fast.into_iter().chain(unsent).collect()
}
