//! One file for each part of a record. Its `add` does nothing for a run that lacks the part.

mod mpi;
mod ranks;

use regatta_record::{Error, Record};

use crate::Report;

type Section = fn(&Record, &mut Report) -> Result<(), Error>;

/// In the order of the page.
#[rustfmt::skip]
pub(crate) const ALL: &[Section] = &[
    ranks::add,
    mpi::add,
];
