//! C streams. glibc fills and flushes their buffers without calling any exported function, but
//! through a table of functions. Replacing three entries of that table shows exactly the reads and
//! writes that reach the kernel, and costs `fprintf` or `getc` nothing.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::calls;
use crate::counters::FileCall;
use crate::objects::{self, Object};
use crate::redirect::Editor;

/// The start of glibc's `FILE`.
#[repr(C)]
struct Stream {
    _flags_and_buffers: [usize; 14],
    fd: i32,
}

type Transfer = unsafe extern "C" fn(*mut Stream, usize, isize) -> isize;
type Close = unsafe extern "C" fn(*mut Stream) -> i32;

static REAL_READ: AtomicUsize = AtomicUsize::new(0);
static REAL_WRITE: AtomicUsize = AtomicUsize::new(0);
static REAL_CLOSE: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" fn read(stream: *mut Stream, data: usize, size: isize) -> isize {
    let real = std::mem::transmute::<usize, Transfer>(REAL_READ.load(Relaxed));
    calls::transfer(FileCall::Read, (*stream).fd, || real(stream, data, size))
}

unsafe extern "C" fn write(stream: *mut Stream, data: usize, size: isize) -> isize {
    let real = std::mem::transmute::<usize, Transfer>(REAL_WRITE.load(Relaxed));
    calls::transfer(FileCall::Write, (*stream).fd, || real(stream, data, size))
}

unsafe extern "C" fn close(stream: *mut Stream) -> i32 {
    let real = std::mem::transmute::<usize, Close>(REAL_CLOSE.load(Relaxed));
    calls::close((*stream).fd, || real(stream))
}

/// Puts the wrappers in glibc's tables. With another libc it does nothing.
pub fn follow_streams() {
    let Some(libc) = objects::find(|object| object.address_of(b"_IO_file_read").is_some()) else {
        return;
    };
    let mut editor = Editor::new(&libc);
    let entries: [(&[u8], _, _); 3] = [
        (b"_IO_file_read", &REAL_READ, read as Transfer as usize),
        (b"_IO_file_write", &REAL_WRITE, write as Transfer as usize),
        (b"_IO_file_close", &REAL_CLOSE, close as Close as usize),
    ];
    for (name, real, wrapper) in entries {
        let Some(address) = libc.address_of(name) else { continue };
        real.store(address, Relaxed);
        for entry in words_of(&libc, b"_IO_file_jumps").chain(words_of(&libc, b"_IO_wfile_jumps")) {
            // SAFETY: the entry is in a loaded table, and the wrapper has its function's signature.
            unsafe {
                if *(entry as *const usize) == address {
                    // What stays uncounted shows in the agent's check against `/proc`.
                    let _ = editor.write(entry, wrapper);
                }
            }
        }
    }
}

/// The address of each word of a table.
fn words_of(libc: &Object, table: &[u8]) -> impl Iterator<Item = usize> + use<> {
    // SAFETY: the symbol is in a loaded table.
    let size = libc.symbol(&[table]).map_or(0, |symbol| unsafe { (*symbol).size });
    let start = libc.address_of(table).unwrap_or(0);
    (start..start + size).step_by(size_of::<usize>())
}
