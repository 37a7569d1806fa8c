//! What a run's record says: findings, a JSON document, a few terminal lines and one
//! self-contained HTML page. Each file in `sections` reads its part of the record and adds to a
//! [`Report`], and those in `findings` judge a job.
//! [`Page`], [`Table`] and the [`chart`]s also make pages and plots that have no run.
//!
//! Internal to regatta: this API may change in any release.

pub mod chart;
mod compare;
mod finding;
mod findings;
mod observed;
mod page;
mod report;
mod sections;
mod table;
mod unit;
mod verdict;

pub use compare::Comparison;
pub use finding::{Finding, FindingKind, Fix};
pub use maud;
pub use page::{Figure, Page, Panel, beside, note};
pub use report::Report;
pub use sections::stacks::{death_findings, hang_finding};
pub use table::{Cell, Table};
pub use unit::Unit;
