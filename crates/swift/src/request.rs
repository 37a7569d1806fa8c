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
    /// Carry out the request, and answer with its id, in any order.
    Ask(RequestId, Request),
    /// Write this to standard output.
    Print(String),
    /// The script has mapped the file of this name as an input, so no task may replace it.
    DeclareInput(String),
    /// The temporary file of this name has no further use in this run.
    Remove(String),
    /// Tell the user this, and go on.
    Warn(Diagnostic),
    /// A statement failed, and what depends on it is dropped.
    Fail {
        /// What went wrong, and where.
        error: Diagnostic,
        /// Whether the run must end, even if errors are lazy.
        is_fatal: bool,
    },
}

/// Pairs a request with its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RequestId(pub(crate) u64);

/// Something that only the caller can do or know. Each kind says which [`Reply`] it takes.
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
    Append {
        /// The file's name.
        name: String,
        /// What to add.
        text: String,
    },
    /// Run a mapper or shell command where the flow started, for its output: `Text`.
    Execute {
        /// A path, or a name to look for on `PATH`.
        program: String,
        /// One word each.
        arguments: Vec<String>,
    },
}

/// A request's result.
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// The task's outputs exist.
    Made {
        /// The mapped names of the files that its scans matched.
        found: Vec<String>,
    },
    /// The contents of a file, or what a command printed.
    Text(String),
    /// The names of files.
    Names(Vec<String>),
    /// Yes or no.
    Truth(bool),
    /// A dry run cannot know. What depends on the answer is dropped without an error.
    Unknown,
}

/// Why a request failed. The evaluator adds the place in the script.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestError {
    /// One line.
    pub message: String,
    /// Details, such as the command and its last words.
    pub notes: Vec<String>,
}

impl RequestError {
    /// Adds a line of detail.
    #[must_use]
    pub fn note(mut self, text: impl Into<String>) -> Self {
        self.notes.push(text.into());
        self
    }
}

impl From<String> for RequestError {
    fn from(message: String) -> Self {
        Self { message, notes: Vec::new() }
    }
}

/// One call of an app, or another statement that makes a file. Its inputs all exist.
#[derive(Debug)]
pub struct Task {
    /// Identifies this call in every run of the script. See [`Naming`](crate::Naming).
    pub id: Digest,
    /// The app's name, or `copy` or `write`.
    pub procedure: Rc<str>,
    /// Where the script calls it.
    pub span: Span,
    /// Each input parameter with a short form of its value.
    pub arguments: Vec<(Rc<str>, String)>,
    /// What to do.
    pub work: Work,
    /// The files it reads.
    pub inputs: Vec<File>,
    /// The ids of the tasks that it waited for by way of an `external`.
    pub externals: Vec<Digest>,
    /// Whether other tasks can wait for it by way of an `external`.
    pub has_external_output: bool,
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
