//! The OpenTelemetry trace of one run.

/// What all the spans of a job on one node share.
#[derive(Clone, Debug)]
pub struct Trace {
    /// The id of the run. The trace's ids follow from it, so that all nodes agree.
    pub run: String,
    /// This node's name.
    pub host: String,
    /// The name of the program.
    pub service: String,
}

/// A number of `N` bytes that follows from a run's id; `skip` chooses among several.
fn derive<const N: usize>(run: &str, skip: usize) -> [u8; N] {
    let hash = blake3::hash(run.as_bytes());
    std::array::from_fn(|index| hash.as_bytes()[skip + index])
}

impl Trace {
    pub(super) fn trace_id(&self) -> u128 {
        u128::from_be_bytes(derive(&self.run, 0))
    }

    pub(super) fn root_span_id(&self) -> u64 {
        u64::from_be_bytes(derive(&self.run, 16))
    }

    /// The id of a run's trace, as collectors show it.
    pub fn id(run: &str) -> String {
        format!("{:032x}", u128::from_be_bytes(derive(run, 0)))
    }
}
