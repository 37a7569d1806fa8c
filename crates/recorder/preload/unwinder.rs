//! Walks the calling thread's stack with a copy of GCC's unwinder that is linked in. Depending on
//! `libgcc_s` would load the system's copy before the newer one that a conda environment needs.

use std::ffi::c_void;
use std::ops::ControlFlow;

use crate::objects::{self, segment};

type Step = unsafe extern "C" fn(frame: *mut c_void, state: *mut c_void) -> i32;
type Visitor<'a> = &'a mut dyn FnMut(usize) -> ControlFlow<()>;

#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {
    fn _Unwind_Backtrace(step: Step, state: *mut c_void) -> i32;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
}

/// Shows `visitor` the address of each call that led here, innermost first, until it breaks.
pub fn visit_callers(mut visitor: Visitor<'_>) {
    unsafe extern "C" fn step(frame: *mut c_void, visitor: *mut c_void) -> i32 {
        // One byte before the return address lies within the call.
        let call = _Unwind_GetIP(frame).wrapping_sub(1);
        (*visitor.cast::<Visitor>())(call).is_break().into()
    }
    // SAFETY: `step` gets back the pointer to `visitor`, which outlives the call.
    unsafe { _Unwind_Backtrace(step, (&raw mut visitor).cast()) };
}

/// Defines functions that the linked-in code asks of libc, and that glibc before 2.35 lacks or keeps
/// in another library. Nothing outside the recorder sees these copies.
macro_rules! private_copies {
    ($($name:literal => $function:ident,)*) => {$(
        #[cfg(target_arch = "x86_64")]
        std::arch::global_asm!(concat!(".globl ", $name, "; .hidden ", $name, "; ", $name, ": jmp {}"), sym $function);
        #[cfg(target_arch = "aarch64")]
        std::arch::global_asm!(concat!(".globl ", $name, "; .hidden ", $name, "; ", $name, ": b {}"), sym $function);
    )*};
}

private_copies! {
    "_dl_find_object" => find_unwind_tables,
    "pthread_once" => run_every_time,
    // Rust needs these only for thread-local values with destructors, and the recorder has none.
    "pthread_key_create" => refuse,
    "__pthread_key_create" => refuse,
    "pthread_key_delete" => refuse,
    "pthread_setspecific" => refuse,
}

unsafe extern "C" fn find_unwind_tables(address: usize, found: *mut [usize; 5]) -> i32 {
    let object = objects::find(|object| object.segment_of(address).is_some());
    let Some(index) = object.and_then(|object| object.addresses(segment::UNWIND_INDEX)) else {
        return -1;
    };
    // The unwinder reads only the last field: flags, the object's extent and its handle come first.
    *found = [0, 0, 0, 0, index.start];
    0
}

/// All that the unwinder does once is to fill a table of constants, which may be done again.
extern "C" fn run_every_time(_control: usize, work: extern "C" fn()) -> i32 {
    work();
    0
}

extern "C" fn refuse() -> i32 {
    crate::sys::ENOSYS
}
