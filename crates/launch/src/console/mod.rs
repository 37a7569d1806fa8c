//! The user's end of a session: it submits the job, writes its output and feeds it input.

mod client;
pub mod debugger;
mod files;
mod input;
mod lines;
mod output;
mod repeats;

pub use client::{Console, FileToSend, RecordSink};
pub use files::OutputFiles;
pub use lines::Tag;
pub use output::OutputOptions;
