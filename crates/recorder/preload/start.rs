//! How the recorder starts in a process, and how it learns of each library that is loaded later.

use std::ffi::{CStr, c_char};
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::counters::{COUNTERS_VARIABLE, Counters, MEMORY_NAME, Table};
use crate::next::Next;
use crate::objects::Object;
use crate::path::PathText;
use crate::{files, mpi, objects, process, python, samples, sys, trace};

unsafe extern "C" {
    static environ: *const *const c_char;
}

/// The variables by which a launcher tells a process which rank of which job it is.
const JOB_VARIABLES: [&CStr; 5] =
    [c"PMIX_NAMESPACE", c"PMIX_RANK", c"PMI_RANK", c"PMI_SIZE", c"PMI_FD"];

/// The start-up code that the compiler puts in every library calls this function, if some library
/// has it, before that library's constructors. So it runs in each `dlopen`, once the new libraries
/// are linked. Wrapping `dlopen` itself would change whose search path it uses.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    sys::keeping_errno(look_at_libraries);
}

/// AddressSanitizer refuses to run behind a preloaded library unless it is told to.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const c_char {
    c"verify_asan_link_order=0".as_ptr()
}

/// Lets a second copy of the recorder, which a nested run preloads, see that it is the second.
#[unsafe(no_mangle)]
static regatta_recorder: u8 = 0;

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = on_loaded;

/// The loader runs this after the constructors of the program's libraries.
extern "C" fn on_loaded() {
    sys::keeping_errno(look_at_libraries);
    if let Some(counters) = process::counters() {
        counters.loaded_at.set_once(counters.settings.clock.now());
    }
}

fn look_at_libraries() {
    static IS_LOOKING: AtomicBool = AtomicBool::new(false);
    static HAS_STARTED: AtomicBool = AtomicBool::new(false);
    static LOADS_SEEN: AtomicU64 = AtomicU64::new(0);
    // SAFETY: libc sets this once, before any thread exists. Until then it is not ready for us.
    if unsafe { environ.is_null() } || IS_LOOKING.swap(true, AcqRel) {
        return;
    }
    if !HAS_STARTED.swap(true, Relaxed) {
        Next::find_all();
        start();
    }
    if let Some(counters) = process::counters() {
        let loads = objects::load_count();
        if LOADS_SEEN.swap(loads, Relaxed) != loads {
            mpi::look_for_library(counters);
        }
    }
    IS_LOOKING.store(false, Release);
}

fn start() {
    let Some(counters) = map_counters().filter(|_| is_first_copy()) else { return };
    note_program(counters);
    let job = JOB_VARIABLES.map(|name| sys::variable(name).unwrap_or_default().to_bytes());
    let job_key = Table::<(), 1>::hash(&job);
    if counters.job_key.set_once(job_key) != job_key {
        mpi::mark_nested();
    }
    watch_for_forks();
    files::follow_streams();
    python::look_for_interpreter();
    process::observe(counters);
}

fn watch_for_forks() {
    type Register = unsafe extern "C" fn(usize, usize, child: extern "C" fn(), owner: usize) -> i32;
    // glibc exports only the first name, and musl the second, which ignores the last argument.
    let names: [&[u8]; 2] = [b"__register_atfork", b"pthread_atfork"];
    if let Some(address) = names.into_iter().find_map(objects::first_definition) {
        // SAFETY: the function has this signature, and the handler only stores to atomics.
        unsafe { std::mem::transmute::<usize, Register>(address)(0, 0, after_fork, 0) };
    }
}

extern "C" fn after_fork() {
    process::note_pid();
    process::Thread::current().is_main.set(false);
    samples::after_fork();
    trace::stop();
}

/// The variable may have been carried to another host, where its path is some other file.
fn map_counters() -> Option<&'static Counters> {
    let path = sys::variable(COUNTERS_VARIABLE)?;
    let target = PathText::of_link(path);
    let name = match &target {
        Some(target) => target.bytes().strip_prefix(b"/memfd:")?,
        None => path.to_bytes().rsplit(|&byte| byte == b'/').next()?,
    };
    name.strip_prefix(MEMORY_NAME.as_bytes())?;
    let start = sys::map_shared(path, size_of::<Counters>())?;
    // SAFETY: any bytes are valid counters, and the first of them say whether the rest is there.
    let counters = unsafe { &*(start as *const Counters) };
    (counters.settings.layout.get() == Counters::LAYOUT).then_some(counters)
}

fn is_first_copy() -> bool {
    let first = objects::find(|object| object.address_of(b"regatta_recorder").is_some());
    first.is_none_or(|object| object.is_recorder())
}

/// Tells the agent what it needs to work out the loader's search for this program's libraries.
fn note_program(counters: &Counters) {
    const AT_EXECFN: usize = 31;
    let Some(program) = PathText::of_link(c"/proc/self/exe") else { return };
    // SAFETY: the kernel gives every process this C string.
    let invoked = unsafe { PathText::absolute(sys::AT_FDCWD, sys::getauxval(AT_EXECFN) as _) };
    let invoked = invoked.as_ref().unwrap_or(&program);
    let library_path = sys::variable(c"LD_LIBRARY_PATH").unwrap_or_default();
    let key = [program.bytes(), invoked.bytes(), library_path.to_bytes()];
    if let Some(slot) = counters.programs.entry(&counters.texts, &key, |_| {}) {
        let may_search =
            !library_path.is_empty() || objects::find(Object::has_search_path).is_some();
        slot.value.add(may_search.into());
        process::PROGRAM.store(slot.key(), Relaxed);
    }
}
