//! PMIx in Rust, with no C library. It speaks OpenPMIx's wire protocol, so a [`Client`] works under
//! regatta, Open MPI 5's `mpirun` and PRRTE, and programs built on libpmix 3 or later work with a
//! [`Server`].
//!
//! # As a rank
//!
//! ```no_run
//! use regatta_pmix::{Client, Proc, Rank};
//!
//! let pmix = Client::connect()?;
//! pmix.put("address", "node7:4000");
//! pmix.commit()?;
//! pmix.fence(&[pmix.job()], &[])?;
//! let first = Proc::new(&*pmix.me().nspace, Rank(0));
//! println!("rank 0 is at {:?}", pmix.get(&first, "address", &[])?);
//! pmix.finalize()?;
//! # Ok::<(), regatta_pmix::Status>(())
//! ```
//!
//! A tool, such as a debugger, uses [`Client::attach`] instead.
//!
//! # As a resource manager
//!
//! ```no_run
//! use regatta_pmix::{Host, Proc, Rank, Server};
//!
//! struct Minimal;
//! impl Host for Minimal {}
//!
//! let server = Server::start(Minimal)?;
//! server.register("job", 1, Vec::new());
//! let variables = server.environment(&Proc::new("job", Rank(0)));
//! std::process::Command::new("./mpi-program").envs(variables).status()?;
//! # Ok::<(), std::io::Error>(())
//! ```
#![forbid(unsafe_code)]

mod client;
mod client_requests;
#[doc(hidden)]
pub mod engine;
pub mod keys;
mod owner;
mod process;
mod server;
mod status;
mod structures;
mod value;
mod wire;

pub use client::Client;
#[doc(hidden)]
pub use owner::is_own_user;
pub use process::{Proc, ProcInfo, Range, Rank};
pub use server::{Host, Server};
pub use status::Status;
pub use structures::{Allocation, App, Event, Published, Query};
pub use value::{Info, Infos, Opaque, Value};
