//! The Swift workflow language: syntax, types, mappers and lazy dataflow evaluation.
//!
//! [`compile`] turns a script into a [`Program`]. An [`Evaluator`] then runs it as a pure core: it
//! emits [`Action`]s, among them the [`Task`]s to run, and is told their results. It touches no
//! file, process or clock. This crate is internal to regatta and has no stable interface.

mod check;
mod diagnostic;
mod digest;
mod error;
mod eval;
mod file;
mod formats;
mod glob;
mod key;
mod library;
mod limits;
mod literal;
mod location;
mod mapper_kind;
mod mapping;
mod profiles;
mod program;
mod request;
mod rows;
mod settings;
mod source;
mod syntax;
mod types;
mod value;

pub use check::{Import, Importer, compile};
pub use diagnostic::Diagnostic;
pub use digest::Digest;
pub use eval::{Evaluator, Status};
pub use file::File;
pub use glob::Glob;
pub use limits::{MAX_CALL_DEPTH, MAX_NESTING};
pub use location::{Location, sandbox_path};
pub use mapping::TEMPORARY_FOLDER;
pub use profiles::AppProfile;
pub use program::Program;
pub use request::{Action, Command, Output, Reply, Request, RequestError, RequestId, Task, Work};
pub use settings::{Naming, Settings, name_prefix};
pub use source::{SourceId, Sources, Span, decode};
pub use syntax::lexer::first_literals;
