//! How a wrapper is declared, and how it finds the function that it wraps.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, AtomicU32, Ordering::Relaxed};

unsafe extern "C" {
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlopen(name: *const c_char, flags: i32) -> *mut c_void;
}

const RTLD_NEXT: *mut c_void = usize::MAX as *mut c_void;
const RTLD_LAZY_NOLOAD: i32 = 0x1 | 0x4;
/// Where MPI is when Python or another host loaded it outside the global scope.
const LIBRARIES: [&CStr; 5] =
    [c"libmpi.so.40", c"libmpi.so.12", c"libmpich.so.12", c"libmpi_cray.so.12", c"libmpi.so"];

fn lookup(scope: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: every name is a C string, and RTLD_NOLOAD runs no library's code.
    unsafe {
        let loaded = LIBRARIES.iter().map(|library| dlopen(library.as_ptr(), RTLD_LAZY_NOLOAD));
        let scopes = [scope].into_iter().chain(loaded.filter(|library| !library.is_null()));
        scopes.map(|scope| dlsym(scope, name)).find(|found| !found.is_null()).unwrap_or(null_mut())
    }
}

/// The address of a global object, or 0. The program's own copy comes first, if it has one.
pub fn object(name: &CStr) -> usize {
    lookup(null_mut(), name.as_ptr()) as usize
}

/// A function of a library that was loaded after this one.
pub struct Next {
    /// The name, ending in a zero byte.
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Next {
    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicPtr::new(null_mut()) }
    }

    #[inline]
    pub fn address(&self) -> *mut c_void {
        let known = self.address.load(Relaxed);
        if known.is_null() { self.find() } else { known }
    }

    #[cold]
    fn find(&self) -> *mut c_void {
        let found = lookup(RTLD_NEXT, self.name.as_ptr().cast());
        if found.is_null() {
            let name = self.name.trim_end_matches('\0');
            eprintln!("regatta: the program calls {name}, which none of its libraries has");
            std::process::abort();
        }
        self.address.store(found, Relaxed);
        found
    }
}

/// A call's name, and its number in the trace once it has one.
pub struct Name {
    pub text: &'static str,
    pub number: AtomicU32,
}

impl Name {
    pub const fn new(text: &'static str) -> Self {
        Self { text, number: AtomicU32::new(0) }
    }
}

/// Calls the next library's function of the given name.
macro_rules! next {
    ($name:expr, ($($arg:expr => $type:ty),*) -> $result:ty) => {{
        static NEXT: $crate::wrap::Next = $crate::wrap::Next::new(concat!($name, "\0"));
        let function: unsafe extern "C" fn($($type),*) -> $result =
            std::mem::transmute::<*mut std::ffi::c_void, _>(NEXT.address());
        function($($arg),*)
    }};
}

/// Calls an MPI function for the recorder's own use. Handles and pointers are passed as words.
macro_rules! pmpi {
    ($name:ident($($arg:expr),*)) => {
        next!(concat!("PMPI_", stringify!($name)), ($($arg as usize => usize),*) -> i32)
    };
}

/// Exports `$symbol`. With `$r` as the recorder, the first block plans the call's operations and
/// may replace arguments. The second sees the first's variables, and runs if `$ok` holds of the
/// result. `$enter` decides whether the call is recorded.
macro_rules! wrapper {
    ($r:ident, $enter:expr, $symbol:expr, $name:expr,
     ($($arg:ident: $type:ty),*) -> $result:ident: $returns:ty, $ok:expr,
     {$($before:tt)*} {$($after:tt)*}) => {
        #[allow(unused_mut, unused_variables, clippy::unused_unit)]
        const _: () = {
            #[unsafe(export_name = $symbol)]
            unsafe extern "C" fn wrapper($(mut $arg: $type),*) -> $returns {
                static NAME: $crate::wrap::Name = $crate::wrap::Name::new($name);
                let real = |$($arg: $type),*| next!($symbol, ($($arg => $type),*) -> $returns);
                let Some(mut $r) = $enter else { return real($($arg),*) };
                $($before)*
                let call = $r.suspend(&NAME);
                let $result = real($($arg),*);
                let Some(mut $r) = call.resume() else { return $result };
                if $ok { $($after)* } else { $r.ops.clear() }
                $r.finish(&NAME);
                $result
            }
        };
    };
}

/// Wraps MPI functions under both their names.
macro_rules! mpi {
    ($r:ident; $($name:ident $args:tt $before:tt $after:tt)*) => {
        $(mpi!(@ $r, stringify!($name), $args $before $after);)*
    };
    (@ $r:ident, $name:expr, $args:tt $before:tt $after:tt) => {
        wrapper!($r, $crate::recorder::enter(), concat!("MPI_", $name), concat!("MPI_", $name),
                 $args -> code: i32, code == 0, $before $after);
        wrapper!($r, $crate::recorder::enter(), concat!("PMPI_", $name), concat!("MPI_", $name),
                 $args -> code: i32, code == 0, $before $after);
    };
}

/// Wraps MPI functions that take a `Count`, and their `_c` forms, in which it has 64 bits.
macro_rules! counted {
    ($r:ident; $($name:ident $args:tt $before:tt $after:tt)*) => {
        const _: () = {
            type Count = i32;
            $(mpi!(@ $r, stringify!($name), $args $before $after);)*
        };
        const _: () = {
            type Count = i64;
            $(mpi!(@ $r, concat!(stringify!($name), "_c"), $args $before $after);)*
        };
    };
}
