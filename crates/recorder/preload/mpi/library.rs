//! The MPI library of this process, and how the recorder calls it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::objects::Object;

/// Which binary interface a library has.
#[derive(Clone, Copy, PartialEq)]
pub enum Interface {
    OpenMpi,
    Mpich,
    Standard,
}

impl Interface {
    /// Tells the interface by what programs link against. What a library says of its version would
    /// mislead, since a translating layer passes on that of the library behind it.
    pub fn of(library: &Object) -> Option<Self> {
        if library.soname().is_some_and(|name| name.starts_with(b"libmpi_abi.so")) {
            Some(Self::Standard)
        } else if library.address_of(b"ompi_mpi_comm_world").is_some() {
            Some(Self::OpenMpi)
        } else if library.address_of(b"MPIR_Dup_fn").is_some() {
            Some(Self::Mpich)
        } else {
            None
        }
    }
}

/// The MPI library whose calls are followed.
pub struct Library {
    pub object: Object,
    pub interface: Interface,
}

/// It is set when such a library is loaded.
pub static LIBRARY: OnceLock<Library> = OnceLock::new();

/// The address of one of the library's functions that has no wrapper, kept in `known`.
#[inline]
pub fn unwrapped(known: &AtomicUsize, name: &str) -> usize {
    if known.load(Relaxed) == 0 {
        let library = LIBRARY.get();
        known.store(
            library.and_then(|library| library.object.address_of(name.as_bytes())).unwrap_or(0),
            Relaxed,
        );
    }
    known.load(Relaxed)
}

/// Calls an MPI function for the recorder's own use, and gives its error code. Handles and pointers
/// are passed as words.
macro_rules! pmpi {
    ($name:ident($($arg:expr),*)) => {{
        static KNOWN: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        let address = $crate::mpi::library::unwrapped(&KNOWN, concat!("PMPI_", stringify!($name)));
        type Function = Option<unsafe extern "C" fn($(pmpi!(@word $arg)),*) -> i32>;
        match std::mem::transmute::<usize, Function>(address) {
            Some(function) => function($($arg as usize),*),
            None => -1,
        }
    }};
    (@word $arg:expr) => { usize };
}
