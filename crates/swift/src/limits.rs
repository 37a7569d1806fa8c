//! The sizes past which a script or a file that it reads is refused. The manual lists them.

/// How deeply blocks, expressions and types may nest. Every later pass recurses this far.
pub const MAX_NESTING: usize = 100;

/// How many procedure calls may be nested. Calls live on the heap; this stops endless recursion.
pub const MAX_CALL_DEPTH: u32 = 100_000;

/// How many errors in a script are reported. More are mostly echoes of the first ones.
pub(crate) const MAX_ERRORS: usize = 20;

/// The longest string. A loop that doubles one gets an error, not the whole machine's memory.
pub(crate) const MAX_TEXT_BYTES: usize = 256 << 20;

/// The most lines in a table that `readData` reads.
pub(crate) const MAX_TABLE_LINES: usize = 10_000_000;

/// The most values that `csv_mapper` or `readStructured` takes from one file. Unlike the cells of
/// `readData`, each is a variable of its own, and takes some hundred bytes.
pub(crate) const MAX_SEPARATE_VALUES: usize = 2_000_000;
