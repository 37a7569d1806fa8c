//! The recorder: wrappers that note each MPI, OpenSHMEM and file call, then make it.
//!
//! Every MPI function is exported under both its names, `MPI_` and `PMPI_`. Fortran bindings end
//! in one or the other, so they need no wrappers of their own. Calls that the library makes from
//! inside a wrapper pass straight through.
//!
//! Safety: an `unsafe fn` here reads the arguments of the call it wraps, and relies on no more
//! than that call's standard demands of the program.

#![allow(unsafe_op_in_unsafe_fn, unreachable_pub)]

#[macro_use]
mod wrap;

mod abi;
mod clock;
mod collectives;
mod comms;
#[allow(dead_code)]
mod event;
mod files;
mod messages;
mod one_sided;
mod output;
mod posix;
mod recorder;
mod requests;
mod shmem;
mod unmodelled;
