//! The MPIR process table, from which parallel debuggers learn each rank's host and pid.
//!
//! A debugger reads it from the process that the user started, which is the guard. So the launcher
//! writes the table to a file in the guard's folder, and calls on the guard to load it.

use std::ffi::{CString, c_char, c_int};
use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicPtr};
use std::time::Duration;

use regatta_node::GuardCall;
use serde::{Deserialize, Serialize};

/// The file in the guard's folder that holds the table until the guard has loaded it.
const TABLE_FILE: &str = "ranks";
/// The value of `MPIR_debug_state` that says that every rank has a process.
const MPIR_DEBUG_SPAWNED: c_int = 1;

/// One rank's row in the file that the launcher writes for the guard.
#[derive(Serialize, Deserialize)]
pub(super) struct RankProcess {
    pub(super) host: String,
    pub(super) program: String,
    pub(super) pid: u32,
}

/// One rank, as a debugger reads it. Debuggers look this type and its fields up by name.
#[repr(C)]
#[allow(non_camel_case_types)]
struct MPIR_PROCDESC {
    host_name: *const c_char,
    executable_name: *const c_char,
    pid: c_int,
}

/// A debugger that has started the guard sets this to 1.
#[unsafe(no_mangle)]
static MPIR_being_debugged: AtomicI32 = AtomicI32::new(0);
#[unsafe(no_mangle)]
static MPIR_proctable: AtomicPtr<MPIR_PROCDESC> = AtomicPtr::new(std::ptr::null_mut());
#[unsafe(no_mangle)]
static MPIR_proctable_size: AtomicI32 = AtomicI32::new(0);
#[unsafe(no_mangle)]
static MPIR_debug_state: AtomicI32 = AtomicI32::new(0);
/// This symbol tells a debugger that the guard is no rank.
#[unsafe(no_mangle)]
static MPIR_i_am_starter: AtomicI32 = AtomicI32::new(0);
/// This symbol tells a debugger that it need not attach to every rank.
#[unsafe(no_mangle)]
static MPIR_partial_attach_ok: AtomicI32 = AtomicI32::new(0);

/// A debugger stops the guard here, and reads the table.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn MPIR_Breakpoint() {
    std::hint::black_box([&MPIR_i_am_starter, &MPIR_partial_attach_ok]);
}

/// Whether a debugger has started this process, and wants the ranks held until it has attached.
pub fn has_started_us() -> bool {
    MPIR_being_debugged.load(SeqCst) != 0
}

/// Has the guard load the table. Under a debugger, this returns only once the debugger has read the
/// table.
pub(super) fn publish(rows: &[RankProcess], guard: &GuardCall) -> io::Result<()> {
    let path = guard.folder().join(TABLE_FILE);
    std::fs::write(&path, postcard::to_stdvec(rows).map_err(io::Error::other)?)?;
    guard.call();
    while has_started_us() && path.exists() {
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// Runs in the guard: loads the table from its folder, and lets a debugger read it.
pub fn load_table(folder: &Path) {
    let path = folder.join(TABLE_FILE);
    let Ok(bytes) = std::fs::read(&path) else { return };
    let rows: Vec<RankProcess> = postcard::from_bytes(&bytes).unwrap_or_default();
    // The table and its texts are read from outside for as long as the process lives.
    let lasting = |text: String| CString::new(text).unwrap_or_default().into_raw().cast_const();
    let describe = |row: RankProcess| MPIR_PROCDESC {
        host_name: lasting(row.host),
        executable_name: lasting(row.program),
        pid: row.pid as c_int,
    };
    let table = Vec::leak(rows.into_iter().map(describe).collect());
    MPIR_proctable.store(table.as_mut_ptr(), SeqCst);
    MPIR_proctable_size.store(table.len() as c_int, SeqCst);
    MPIR_debug_state.store(MPIR_DEBUG_SPAWNED, SeqCst);
    MPIR_Breakpoint();
    // If it stays, the launcher removes it with the folder.
    let _ = std::fs::remove_file(path);
}
