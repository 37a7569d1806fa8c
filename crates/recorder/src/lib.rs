//! The library that `regatta run --trace` preloads into each rank, as bytes.
//!
//! Its source is in `preload/`. It links to no MPI: it finds the program's own at `MPI_Init`, and
//! does nothing in a process that never gets there.
//!
//! Internal to regatta: this API may change in any release.

/// The shared library.
pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/recorder.so"));

/// The variable that names the folder in which each rank writes its file.
pub const FOLDER_VARIABLE: &str = "REGATTA_TRACE_DIR";

/// The variable that, when set, says that the ranks outnumber the processors.
pub const CROWDED_VARIABLE: &str = "REGATTA_TRACE_CROWDED";
