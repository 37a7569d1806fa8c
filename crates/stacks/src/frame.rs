//! One level of a call stack.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A function, and the place in its source where it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// The name as the source spells it. Code without a symbol has its file's name in brackets.
    pub function: String,
    /// The source file, if there is debug information.
    pub file: Option<String>,
    /// The line in that file, counted from 1.
    pub line: Option<u32>,
}

impl Frame {
    /// A frame of which only the function is known.
    pub fn named(function: impl Into<String>) -> Self {
        Self { function: function.into(), file: None, line: None }
    }

    /// The place as `solver.c:212`, without the file's folder.
    pub fn place(&self) -> Option<String> {
        let name = self.file.as_deref()?.rsplit('/').next()?;
        Some(match self.line {
            Some(line) => format!("{name}:{line}"),
            None => name.to_owned(),
        })
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place() {
            Some(place) => write!(f, "{} at {place}", self.function),
            None => f.write_str(&self.function),
        }
    }
}
