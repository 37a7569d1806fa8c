//! The recorder: a library that notes each file, MPI and OpenSHMEM call of the process it is in.
//!
//! It exports wrappers of libc's file calls, as any preloaded library does. It exports no MPI
//! function, since a program would then believe that its MPI has that function. Instead, when an MPI
//! library is loaded, it points the library's own symbols at its wrappers.
//!
//! Counting takes no lock and allocates nothing, so it is safe in a signal handler and after a fork.
//! Whatever goes wrong, the call is still made and the program goes on.
//!
//! Safety: an `unsafe fn` here reads the arguments of the call it wraps, and relies on no more
//! than that call's standard demands of the program.

#![allow(unsafe_op_in_unsafe_fn, unreachable_pub)]

#[macro_use]
mod next;

#[allow(dead_code, unused_imports)]
#[path = "../src/counters/mod.rs"]
mod counters;
#[allow(dead_code)]
mod event;
mod files;
mod mpi;
mod objects;
mod path;
mod process;
mod python;
mod redirect;
mod samples;
mod start;
mod symbols;
mod sys;
mod trace;
mod unwinder;
