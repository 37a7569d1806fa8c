//! One file for each part of a record. Its `add` does nothing for a run that lacks the part.

mod flow;
mod io;
mod io_findings;
mod mpi;
mod profile;
mod ranks;

use regatta_record::{Error, Record};

use crate::Report;

type Section = fn(&Record, &mut Report) -> Result<(), Error>;

/// In the order of the page.
#[rustfmt::skip]
pub(crate) const ALL: &[Section] = &[
    io::add,
    profile::add,
    ranks::add,
    flow::add,
    mpi::add,
];
