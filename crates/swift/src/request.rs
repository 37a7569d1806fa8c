//! What the evaluator asks of the world, and what it is told.

use std::rc::Rc;

use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::file::File;
use crate::glob::Glob;
use crate::source::Span;

/// Something for the caller of an [`Evaluator`](crate::Evaluator) to do.
#[derive(Debug)]
pub enum Action {
    /// Carry out the request, and answer with its ticket, in any order.
    Ask(Ticket, Request),
    /// Write this to standard output.
    Print(String),
    /// The temporary file of this name has no further use.
    Remove(String),
    /// A statement failed. What depends on it is dropped, and the rest can go on unless it is
    /// fatal.
    Fail { error: Diagnostic, is_fatal: bool },
}

/// Pairs a request with its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Ticket(pub(crate) u64);

/// Each kind says which [`Reply`] it takes.
#[derive(Debug)]
pub enum Request {
    /// Make files: `Made`.
    Run(Box<Task>),
    /// The contents of a file, given by name and, if the script holds it, by value: `Text`.
    Read(String, Option<File>),
    /// The names that match, sorted: `Names`.
    List(Glob),
    /// Whether a file of this name exists: `Truth`.
    Exists(String),
    /// Add text to the end of the named file: `Truth`.
    Append { name: String, text: String },
    /// Run a mapper or shell command where the flow started, for its output: `Text`.
    Execute { program: String, arguments: Vec<String> },
}

/// A request's result.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// The task's outputs exist. `version` goes to its files and externals; `found` holds the
    /// mapped names of the files that its scans matched.
    Made { version: u64, found: Vec<String> },
    /// See [`Request`].
    Text(String),
    /// See [`Request`].
    Names(Vec<String>),
    /// See [`Request`].
    Truth(bool),
    /// A dry run cannot know. What depends on the answer is dropped without an error.
    Unknown,
}

/// Why a request failed. The evaluator adds the place in the script.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    /// One line.
    pub message: String,
    /// Details, such as the command and its last words.
    pub notes: Vec<String>,
}

impl From<String> for Refusal {
    fn from(message: String) -> Self {
        Self { message, notes: Vec::new() }
    }
}

/// One call of an app, or another statement that makes a file. Its inputs all exist.
#[derive(Debug)]
pub struct Task {
    /// Identifies this call in every run of the script.
    pub id: Digest,
    /// The app's name, or `copy` or `write`.
    pub procedure: Rc<str>,
    /// The call.
    pub span: Span,
    /// Each input parameter with a short form of its value.
    pub arguments: Vec<(Rc<str>, String)>,
    /// What to do.
    pub work: Work,
    /// The files it reads.
    pub inputs: Vec<File>,
    /// The versions of the externals it waited for.
    pub externals: Vec<u64>,
    /// The files it must make.
    pub outputs: Vec<Output>,
    /// Further outputs, to be looked for in its directory afterwards.
    pub scans: Vec<Glob>,
    /// The app's `profile "key" = value;` settings.
    pub profile: Vec<(String, String)>,
}

/// How a task makes its outputs.
#[derive(Debug)]
pub enum Work {
    /// Run these in turn, in a directory where each file lies at its
    /// [`sandbox_path`](crate::sandbox_path).
    Commands(Vec<Command>),
    /// Give the one output the contents of the one input.
    Copy,
    /// Give the one output these contents.
    Write(String),
}

/// A program and its words. No shell is involved.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Command {
    /// The name that the site's configuration turns into an executable.
    pub program: String,
    /// One word each.
    pub arguments: Vec<String>,
    /// Where standard input, output and error go, if redirected.
    pub streams: [Option<String>; 3],
}

/// A file that a task must make.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// Its mapped name.
    pub name: String,
    /// Whether an [`Action::Remove`] will follow.
    pub is_temporary: bool,
}
