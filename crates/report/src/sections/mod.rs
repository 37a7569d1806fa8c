//! One file for each part of a record. Its `add` does nothing for a run that lacks the part.

mod flow;
mod io;
mod mpi;
mod profile;
mod ranks;
pub(crate) mod stacks;
mod time;
mod uncounted;

use regatta_record::io::Io;
use regatta_record::{Error, Header, Record};

use crate::findings;
use crate::observed::Observed;
use crate::report::Report;

impl Report {
    /// The report of a run, whether or not it has ended.
    pub fn of(record: &Record) -> Result<Self, Error> {
        let mut report = Self::of_job(&Observed::of(record)?);
        profile::add(record, &mut report)?;
        flow::add(record, &mut report)?;
        // Last, since it puts its findings and panels before all others.
        stacks::add(record, &mut report)?;
        Ok(report)
    }

    /// The report of a batch job, of which `regatta watch` kept only the I/O account.
    pub fn of_batch_job(header: Header, io: &Io) -> Self {
        let mut report =
            Self::of_job(&Observed { io: Some(io.clone()), ..Observed::blank(header) });
        report.batch_job = report.header.batch_job.clone();
        report
    }

    /// The sections come in the order of the page.
    pub(crate) fn of_job(observed: &Observed) -> Self {
        let mut report = Self::blank(observed.header.clone());
        time::add(observed, &mut report);
        ranks::add(observed, &mut report);
        mpi::add(observed, &mut report);
        io::add(observed, &mut report);
        uncounted::add(observed, &mut report);
        report.findings.extend(findings::of_job(observed));
        report
    }
}
