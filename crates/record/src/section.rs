//! The parts that a record is made of.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// A small document in a record, stored as JSON under its name.
///
/// Stored records must open for ever: give every field that you add a `#[serde(default)]`.
pub trait Section: Serialize + DeserializeOwned {
    /// The name that it is stored under.
    const NAME: &'static str;
}
