//! The report of a user without privilege: its account, its findings, and that observing does no harm.

mod account;
mod endings;
mod findings;
mod harmless;
mod rig;
