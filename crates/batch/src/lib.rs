//! The systems that supply and schedule nodes: which nodes an allocation holds, how to start a
//! command on them, and how to submit jobs.
//!
//! Internal to regatta: this API may change in any release.

pub mod allocation;
pub mod hostlist;
pub mod queue;
