//! The Swift workflow language: syntax, types, mappers and lazy dataflow evaluation.
//!
//! [`compile`] turns a script into a [`Program`]. An [`Evaluator`] then runs it as a pure core: it
//! emits [`Action`]s, among them the [`Task`]s to run, and is told their results. It touches no
//! file, process or clock. This crate is internal to regatta and has no stable interface.

mod check;
mod diagnostic;
mod digest;
mod eval;
mod file;
mod glob;
mod library;
mod mapping;
mod program;
mod request;
mod source;
mod syntax;
mod types;
mod value;

pub use check::{Importer, compile};
pub use diagnostic::{Diagnostic, closest};
pub use digest::Digest;
pub use eval::{Evaluator, MAX_CALL_DEPTH, Settings, Status};
pub use file::{File, Location, sandbox_path};
pub use glob::Glob;
pub use program::Program;
pub use request::{Action, Command, Output, Refusal, Reply, Request, Task, Ticket, Work};
pub use source::{SourceId, Sources, Span, decode};
pub use syntax::MAX_NESTING;
pub use syntax::lexer::first_literals;
