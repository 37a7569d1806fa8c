//! `--trace`: each node sums up and compresses the traces that its ranks wrote.

use std::path::Path;

use rayon::prelude::*;
use regatta_record::mpi::{Call, Mpi, Traffic};
use regatta_record::{Home, RunId};
use regatta_trace::{Summary, native};

use crate::node_result::NodeResult;
use crate::rank::seconds;

/// Adds the totals of the traces in a folder to a node's result, and compresses them.
pub(crate) fn sum_up_and_seal(folder: &Path, result: &mut NodeResult) {
    let sum_up = |file: &std::path::PathBuf| {
        let summary = Summary::of_file(file);
        // A file that cannot be compressed is still a trace.
        let _ = native::seal(file);
        summary
    };
    let summaries: Vec<_> =
        native::files(folder).unwrap_or_default().par_iter().map(sum_up).collect();
    for summary in summaries {
        match summary {
            Ok(summary) => result.trace.get_or_insert_default().merge(summary),
            Err(error) => result.warnings.push(error.to_string()),
        }
    }
}

/// The record's section for the totals of all nodes.
pub(crate) fn section(summary: &Summary) -> Mpi {
    let mut mpi = Mpi {
        span_s: seconds(summary.nanos),
        complete: summary.is_complete(),
        ranks_per_row: summary.ranks_per_row(),
        ..Mpi::default()
    };
    for call in &summary.calls {
        if call.name.starts_with("MPI_") || call.name.starts_with("shmem_") {
            let name = call.name.clone();
            mpi.calls.push(Call {
                name,
                count: call.count,
                bytes: call.bytes,
                time_s: seconds(call.nanos),
            });
        }
    }
    for rank in 0..summary.ranks {
        mpi.compute_s.push(seconds(summary.compute.get(&rank).copied().unwrap_or(0)));
    }
    for (&from, row) in &summary.matrix {
        for (&to, cell) in row {
            mpi.matrix.push(Traffic { from, to, messages: cell.messages, bytes: cell.bytes });
        }
    }
    for row in summary.timeline() {
        mpi.timeline.push(row.iter().map(|share| (share * 100.0).round() as u8).collect());
    }
    mpi
}

/// Whether a run left a trace.
pub fn has_trace(home: &Home, run: &RunId) -> bool {
    native::files(&home.dir(run).join("files")).is_ok_and(|files| !files.is_empty())
}
