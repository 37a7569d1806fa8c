//! The limits of every format.

/// The most ranks that a trace may have.
pub const MAX_RANKS: u32 = 1 << 22;
/// The largest size or time in an event. No message is a petabyte and no call takes 13 days, so
/// larger values are damage.
pub const MAX_AMOUNT: u64 = 1 << 50;
