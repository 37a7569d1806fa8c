//! States what the recorder missed, in part by checking its account against the kernel's own totals.

use regatta_record::NumberSet;
use regatta_record::io::Source;
use regatta_record::job::ProcIo;
use regatta_record::usage::RankUsage;
use serde_json::json;

use crate::finding::name_ranks;
use crate::observed::Observed;
use crate::report::Report;
use crate::unit::Unit;

/// What a rank may read or write unseen without a gap, in bytes and as a share of all that it did.
/// The loader and libc read a little for themselves in every process.
const SLACK_BYTES: u64 = 1 << 20;
const SLACK_SHARE: f64 = 0.02;
/// The kernel counts what goes to storage by whole pages, and by more for a file system's own needs.
const STORAGE_SLACK_BYTES: u64 = 16 << 20;
const PAGE_BYTES: u64 = 4096;

/// Bytes that the account lacks, and whose they are.
#[derive(Default)]
struct Missed {
    bytes: u64,
    ranks: NumberSet,
}

impl Missed {
    fn add(&mut self, rank: u32, bytes: u64) {
        if bytes > 0 {
            self.bytes = self.bytes.saturating_add(bytes);
            self.ranks.insert(rank);
        }
    }

    fn gap(&self, verb: &str, why: &str) -> Option<String> {
        let bytes = Unit::Bytes.of(self.bytes);
        (self.bytes > 0).then(|| {
            format!("The account lacks {bytes} that {} {verb}, {why}.", name_ranks(&self.ranks))
        })
    }
}

/// What the kernel counted in a rank's calls beyond what the recorder did, if that is much.
fn unexplained(by_kernel: u64, by_recorder: u64) -> u64 {
    let more = by_kernel.saturating_sub(by_recorder);
    if more > SLACK_BYTES && more as f64 > SLACK_SHARE * by_kernel as f64 { more } else { 0 }
}

/// What a rank sent to storage without any call that writes, if that is much.
fn stored_without_calls(kernel: &ProcIo, used: &RankUsage) -> u64 {
    let page_ends = PAGE_BYTES.saturating_mul(used.writes.calls.saturating_add(used.lookups.calls));
    let explained = kernel.write_bytes.saturating_add(page_ends).saturating_mul(2);
    let is_much = kernel.stored_bytes > explained.saturating_add(STORAGE_SLACK_BYTES);
    if is_much { kernel.stored_bytes - kernel.write_bytes } else { 0 }
}

pub(super) fn add(observed: &Observed, report: &mut Report) {
    report.gaps.extend(unobserved_ranks(observed));
    report.gaps.extend_from_slice(&observed.usage.gaps);
    if observed.io.as_ref().is_some_and(|io| io.source == Source::Preload) {
        add_missing_io(observed, report);
    }
}

/// A rank that the loader refused, or that was killed, may only have ended before it got that far.
fn unobserved_ranks(observed: &Observed) -> Option<String> {
    const NOT_LOADED: i32 = 127;
    let ran = observed
        .job
        .ranks
        .iter()
        .filter(|rank| rank.exit_code.is_none_or(|code| code < NOT_LOADED));
    let unobserved =
        ran.filter_map(|rank| observed.usage_of(rank)).filter(|used| !used.is_observed);
    let ranks: NumberSet = unobserved.map(|used| used.rank).collect();
    (!ranks.is_empty()).then(|| {
        format!(
            "The program of {} did not load the recorder: it is static, set-uid or built for another processor.",
            name_ranks(&ranks)
        )
    })
}

fn add_missing_io(observed: &Observed, report: &mut Report) {
    let mut read = Missed::default();
    let mut written = Missed::default();
    let mut stored = Missed::default();
    for rank in &observed.job.ranks {
        let (Some(kernel), Some(used)) = (&rank.proc_io, observed.usage_of(rank)) else { continue };
        read.add(
            rank.rank,
            unexplained(kernel.read_bytes, used.reads.bytes.saturating_add(used.other_read_bytes)),
        );
        written.add(
            rank.rank,
            unexplained(
                kernel.write_bytes,
                used.writes.bytes.saturating_add(used.other_write_bytes),
            ),
        );
        stored.add(rank.rank, stored_without_calls(kernel, used));
    }
    let why =
        "in a static program, one that cleared LD_PRELOAD, or by POSIX AIO or raw system calls";
    let with_rings = observed.ranks_where(|used| used.uses_io_uring);
    let rings = (!with_rings.is_empty()).then(|| {
        format!(
            "The account lacks what {} read and wrote through io_uring.",
            name_ranks(&with_rings)
        )
    });
    let unseen = rings.or_else(|| stored.gap("stored", "through mapped files, libaio or io_uring"));
    for gap in [read.gap("read", why), written.gap("wrote", why), unseen].into_iter().flatten() {
        if let Some(listed) = report.json["io"]["gaps"].as_array_mut() {
            listed.push(json!(gap));
        }
        report.gaps.push(gap);
    }
}
