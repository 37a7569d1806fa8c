//! The outcome of one check.

use std::fmt;

/// Something that does not work.
#[derive(Debug)]
pub struct Lack {
    /// Why not.
    pub cause: String,
    /// What the user can do about it.
    pub cure: String,
}

impl Lack {
    pub(super) fn new(cause: impl ToString, cure: &str) -> Self {
        Self { cause: cause.to_string(), cure: cure.to_owned() }
    }
}

/// What one check has found.
#[derive(Debug)]
pub struct Finding {
    /// What was checked.
    pub subject: &'static str,
    /// Whether runs fail or suffer without it.
    pub is_essential: bool,
    /// What is there, or what is wrong.
    pub outcome: Result<String, Lack>,
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.outcome {
            Ok(found) => write!(out, "ok       {}: {found}", self.subject),
            Err(Lack { cause, cure }) => {
                write!(out, "missing  {}: {cause}\n         cure: {cure}", self.subject)
            }
        }
    }
}
