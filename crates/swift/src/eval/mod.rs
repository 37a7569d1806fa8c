//! Lazy dataflow evaluation.
//!
//! Every running statement is a *coroutine*: a Rust future that waits on *nodes*, which are
//! variables and their parts. The [`Evaluator`] is the small executor that polls them. A coroutine
//! holds a *claim* on whatever it may still write, and a variable is complete when the last claim
//! on it is dropped. Loops start iterations only as earlier ones finish, so no graph is built ahead
//! of the work.

mod app;
mod assign;
mod block;
mod claim;
mod coroutine;
mod deadlock;
mod evaluator;
mod expression;
mod frame;
mod functions;
mod iteration;
mod loops;
mod mappers;
mod node;
mod statement;
mod waking;

pub use evaluator::{Evaluator, Status};
