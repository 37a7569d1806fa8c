//! What a job's record shows to be wrong. The limits lie well above what starting an MPI program
//! costs, and apply to one process or rank, so that a healthy job stays quiet at any size.

mod cores;
mod files;
mod imbalance;
mod messages;
mod searches;
#[cfg(test)]
mod tests;

use crate::finding::Finding;
use crate::observed::Observed;

/// Every finding about a job, that which could save most first.
pub(crate) fn of_job(observed: &Observed) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(io) = &observed.io {
        findings.extend(searches::all(io, observed));
        findings.extend(files::all(io, observed));
    }
    findings.extend(cores::shared_cores(observed));
    findings.extend(cores::idle_cores(observed));
    let causes_of_waiting = [imbalance::find(observed), messages::small_messages(observed)];
    if causes_of_waiting.iter().all(Option::is_none) {
        findings.extend(messages::mpi_bound(observed));
    }
    findings.extend(causes_of_waiting.into_iter().flatten());
    for finding in &mut findings {
        finding.saves_s = finding
            .saves_s
            .map(|seconds| seconds.min(observed.wall_s()))
            .filter(|&seconds| seconds > 0.0);
    }
    findings.sort_by(|a, b| b.saves_s.unwrap_or(0.0).total_cmp(&a.saves_s.unwrap_or(0.0)));
    findings
}
