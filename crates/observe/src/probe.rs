//! The kernel's probe, whose I/O account misses nothing, where a run may use it.

use regatta_node::Setup;
use regatta_record::io::{Io, Source};
use regatta_watch::{Request, Session, Unavailable};

use crate::node_result::NodeResult;

/// An account with the node's probe, or why there is none.
pub(crate) struct Probe(Result<Session, Unavailable>);

impl Probe {
    /// Opens an account, and has the workload's processes join it.
    pub(crate) fn open(setup: &mut Setup) -> Self {
        match Session::open(Request::default(), drop) {
            Ok((session, enrolment)) => {
                setup.enrolment = Some(enrolment);
                Self(Ok(session))
            }
            Err(unavailable) => Self(Err(unavailable)),
        }
    }

    /// Closes the account, and puts it in the place of the recorder's.
    pub(crate) fn add_to(self, result: &mut NodeResult) {
        let outcome = match self.0 {
            Ok(session) => session.finish(),
            Err(unavailable) => {
                if result.io.source == Source::Proc {
                    result.io.gaps.push(format!("Files are not listed: {unavailable}."));
                }
                return;
            }
        };
        result.warnings.extend(outcome.warnings);
        if outcome.io.source == Source::Proc {
            // The probe was lost on the way.
            result.io.gaps.extend(outcome.io.gaps);
            return;
        }
        let recorded = std::mem::replace(&mut result.io, outcome.io);
        let has_all_ranks = result.usage.ranks.iter().all(|rank| rank.is_observed);
        if recorded.source == Source::Preload {
            add_details(&mut result.io, recorded, has_all_ranks);
        }
    }
}

/// Adds to the kernel's account what only the recorder knows.
fn add_details(io: &mut Io, recorded: Io, has_all_ranks: bool) {
    for (path, known) in recorded.files {
        if let Some(file) = io.files.get_mut(&path) {
            file.ranks = known.ranks;
            file.size_bytes = known.size_bytes;
            file.is_opened_by_mpi = known.is_opened_by_mpi;
        }
    }
    if !has_all_ranks {
        return;
    }
    io.folders = recorded.folders;
    // The kernel takes every stat before an import for a part of its search.
    for (program, search) in &mut io.searches {
        let known = recorded.searches.get(program).cloned().unwrap_or_default();
        search.slow_modules = known.slow_modules;
        search.module_stats = known.module_stats;
        search.worst_modules = known.worst_modules;
        search.ranks = known.ranks;
    }
}
