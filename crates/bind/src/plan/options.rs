//! What the user may ask of a binding.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::loader::Environment;

/// How to bind.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The environment whose choice of libraries is made permanent.
    pub environment: Environment,
    /// Names or patterns of libraries to leave to the loader.
    pub exclude: Vec<OsString>,
    /// Library names, each with the file to load in its place.
    pub replace: Vec<(OsString, PathBuf)>,
    /// Whether each library's soname becomes its path.
    pub soname: bool,
}
