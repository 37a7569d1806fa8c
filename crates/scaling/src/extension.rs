//! The trace of a job that was never run.

use regatta_trace::{Program, Trace};

/// A trace for another number of ranks than was recorded.
pub struct Extension {
    /// The larger job, or a sample of its steps.
    pub trace: Trace,
    /// How many times more the whole job communicates than `trace` does. It is 1 for a whole job.
    pub stretch: f64,
    /// How much more the busiest rank computes in the whole job than in `trace`, in its unit.
    pub compute_left_out: f64,
    /// Whether the program's peers are not kept, but only its totals.
    pub by_totals: bool,
}

impl Extension {
    /// The whole of a job.
    pub(crate) fn whole(trace: Trace) -> Self {
        Self { trace, stretch: 1.0, compute_left_out: 0.0, by_totals: false }
    }
}

/// A trace of `ranks` empty programs, with the calls, the library and the units of `recorded`.
pub(crate) fn empty_like(recorded: &Trace, ranks: u32) -> Trace {
    Trace {
        programs: vec![Program::default(); ranks as usize],
        names: recorded.names.clone(),
        comms: vec![(0..ranks).collect()],
        ..*recorded
    }
}
