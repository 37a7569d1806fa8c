//! MPI and OpenSHMEM calls: finding the library, and the wrappers that its symbols are pointed at.
//!
//! A function is redirected under both its names, `MPI_` and `PMPI_`. Fortran bindings and profiling
//! tools end in one or the other, so they need no wrappers of their own. Calls that the library makes
//! from inside a wrapper pass straight through.
//!
//! Most files here end in a table of functions, whose form `macros.rs` explains.

#[macro_use]
mod library;
#[macro_use]
mod macros;

pub mod abi;
mod call;
mod collectives;
mod comms;
mod function;
mod io;
mod life_cycle;
mod messages;
mod one_sided;
mod openings;
mod requests;
mod shmem;
mod unmodelled;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use function::Function;
use library::{Interface, LIBRARY, Library};

use crate::counters::Counters;
use crate::objects::{self, Object};
use crate::redirect::{Forbidden, Redirection, redirect};

static IS_NESTED: AtomicBool = AtomicBool::new(false);

/// Notes that this process belongs to a job that a rank launched, and is no rank of ours.
pub fn mark_nested() {
    IS_NESTED.store(true, Relaxed);
}

fn is_mpi(object: &Object) -> bool {
    object.address_of(b"PMPI_Init").is_some() && object.address_of(b"PMPI_Type_size_x").is_some()
}

/// Follows the first MPI library of a known kind that is loaded, and its OpenSHMEM.
pub fn look_for_library(counters: &Counters) {
    if LIBRARY.get().is_none() {
        look_for_mpi(counters);
    }
    static HAS_SHMEM: AtomicBool = AtomicBool::new(false);
    if LIBRARY.get().is_some_and(|library| library.interface == Interface::OpenMpi)
        && !HAS_SHMEM.load(Relaxed)
        && let Some(object) = objects::find(|object| object.address_of(b"pshmem_init").is_some())
    {
        HAS_SHMEM.store(true, Relaxed);
        follow(counters, &object, "shmem_", b"p");
    }
}

fn look_for_mpi(counters: &Counters) {
    let Some(first) = objects::find(is_mpi) else { return };
    if IS_NESTED.load(Relaxed) {
        return counters.mpi.has_nested_job.set(1);
    }
    // A program that holds MPI itself calls it directly, whatever its symbol table says.
    let is_known = |object: &Object| !object.path.is_empty() && Interface::of(object).is_some();
    let Some(object) = objects::find(|object| is_mpi(object) && is_known(object)) else {
        return note_unknown(counters, &first);
    };
    if let Some(interface) = Interface::of(&object) {
        LIBRARY.get_or_init(|| Library { object, interface });
        follow(counters, &object, "MPI_", b"P");
    }
}

fn note_unknown(counters: &Counters, library: &Object) {
    if let Some(name) = counters.names.entry(&counters.texts, &[library.path], |_| {}) {
        counters.mpi.unknown_library.set(name.key());
    }
}

/// Redirects the library's functions of a family, whose second names begin with `profiling_prefix`.
fn follow(counters: &Counters, library: &Object, family: &str, profiling_prefix: &[u8]) {
    let mut redirections = Vec::new();
    let is_of_family =
        |name: &str| name.starts_with(family) || (name, family) == ("start_pes", "shmem_");
    for function in Function::all().iter().filter(|function| is_of_family(function.name.text)) {
        let name = function.name.text.as_bytes();
        for symbol in [library.symbol(&[name]), library.symbol(&[profiling_prefix, name])]
            .into_iter()
            .flatten()
        {
            // The profiling name comes last, since the other may only be a way to reach it.
            // SAFETY: the symbol is in the library's loaded table.
            function.set_real(library.base.wrapping_add(unsafe { (*symbol).value }));
            redirections.push(Redirection { symbol, wrapper: function.wrapper as usize });
        }
    }
    // SAFETY: each wrapper has the signature that the standard gives its function.
    if let Err(Forbidden) = unsafe { redirect(library, redirections) } {
        note_unknown(counters, library);
    }
}
