//! The exit statuses of `regatta flow`, which are those of Swift's manual.

/// A flag or the configuration is wrong.
pub(crate) const USAGE: u8 = 1;
/// The run failed.
pub(crate) const FAILED: u8 = 2;
/// The script is invalid.
pub(crate) const INVALID: u8 = 3;
/// The script is missing.
pub(crate) const MISSING: u8 = 4;
