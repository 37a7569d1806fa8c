//! The keys that lead into arrays and structs.

use std::fmt;
use std::rc::Rc;

use crate::digest::Digest;
use crate::literal::{JavaFloat, quote};

/// Where an element was appended. It does not depend on timing, so every run orders them alike.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AutoKey {
    /// The number of the `<<` statement.
    pub(crate) statement: u32,
    /// Which iteration the innermost loop around the statement was in.
    pub(crate) iteration: i32,
    /// A hash of all the calls and iterations that led to the statement. It tells apart elements
    /// whose other two fields are equal.
    pub(crate) scope: Digest,
}

impl fmt::Display for AutoKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}", self.scope.short())
    }
}

/// One step into an array or a struct.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Key {
    Int(i32),
    Float(FloatKey),
    Bool(bool),
    Text(Rc<String>),
    /// The key of an element that `<<` appended.
    Auto(Rc<AutoKey>),
    /// The name of a struct's field.
    Field(Rc<String>),
}

/// The bits of a float, rearranged so that they sort as the float does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FloatKey(i64);

impl FloatKey {
    pub(crate) fn new(number: f64) -> Self {
        // Adding zero turns -0.0 into 0.0.
        Self(flip_if_negative((number + 0.0).to_bits() as i64))
    }

    pub(crate) fn number(self) -> f64 {
        f64::from_bits(flip_if_negative(self.0) as u64)
    }
}

/// Inverts all but the sign bit of a negative number. Doing it twice undoes it.
fn flip_if_negative(bits: i64) -> i64 {
    bits ^ (((bits >> 63) as u64) >> 1) as i64
}

impl Key {
    /// The key with no brackets, dot or quotes, as it appears in file names.
    pub(crate) fn plain_text(&self) -> String {
        match self {
            Key::Int(number) => number.to_string(),
            Key::Float(key) => JavaFloat(key.number()).to_string(),
            Key::Bool(truth) => truth.to_string(),
            Key::Text(text) | Key::Field(text) => text.to_string(),
            Key::Auto(key) => key.to_string(),
        }
    }

    /// `digest` followed by this key.
    pub(crate) fn mix_into(&self, digest: Digest) -> Digest {
        match self {
            Key::Int(number) => digest.number(*number as u64),
            other => digest.text(&other.plain_text()),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Key::Field(name) => write!(out, ".{name}"),
            Key::Text(text) => write!(out, "[{}]", quote(text)),
            index => write!(out, "[{}]", index.plain_text()),
        }
    }
}

/// `[0].name`, or `$` for no step at all.
pub(crate) fn path_text(path: &[Key]) -> String {
    if path.is_empty() { "$".into() } else { path.iter().map(Key::to_string).collect() }
}
