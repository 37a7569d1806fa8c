//! What a program would gain if some of its accesses went round the caches.
//!
//! [`Accesses`] holds a program's addresses, from a file or from [`valgrind`]. A [`Study`] runs them
//! through a model of a core's caches under each policy of bypass.
//!
//! Internal to regatta: this API may change in any release.

mod accesses;
mod bypass;
mod error;
mod model;
mod study;
pub mod valgrind;

pub use accesses::Accesses;
pub use error::{BadLine, Error};
pub use study::{PolicyResult, SourceLine, Study};
