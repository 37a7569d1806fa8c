//! What a mapped name refers to, and where it appears in a task's directory.

use std::path::PathBuf;

/// What a mapped name refers to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// A path on this machine, relative to where the flow started unless absolute.
    Local(PathBuf),
    /// Anything else with a scheme.
    Url(String),
}

impl Location {
    /// Reads a mapped name.
    pub fn of(name: &str) -> Self {
        match split_url(name) {
            Some(_) => Self::Url(name.into()),
            None => Self::Local(local_name(name).into()),
        }
    }
}

/// Drops a `file:` scheme. As in Swift/K, `file://localhost/a` is relative and
/// `file://localhost//a` is not.
pub(crate) fn local_name(name: &str) -> &str {
    name.strip_prefix("file://localhost/").or_else(|| name.strip_prefix("file://")).unwrap_or(name)
}

/// The scheme of a URL and the rest of it. A `file:` URL is a local name, and gives nothing.
fn split_url(name: &str) -> Option<(&str, &str)> {
    let is_scheme = |text: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '+')
    };
    let (scheme, rest) = name.split_once(':')?;
    let rest = rest.strip_prefix("//")?;
    (scheme != "file" && is_scheme(scheme)).then_some((scheme, rest))
}

/// Stands for `/` at the start of a path in a task's directory.
const ROOT: &str = "__root__";
/// Stands for `..` there.
const PARENT: &str = "__parent__";

/// Where a mapped name appears in a task's directory. The path never leads out of it.
pub fn sandbox_path(name: &str) -> String {
    let (top, path) = match split_url(name) {
        Some((_, rest)) => (Some("__remote__"), rest),
        None if local_name(name).starts_with('/') => (Some(ROOT), local_name(name)),
        None => (None, local_name(name)),
    };
    let mut inside = String::with_capacity(name.len());
    inside.push_str(top.unwrap_or_default());
    for step in path.split('/').filter(|step| !matches!(*step, "" | ".")) {
        if !inside.is_empty() {
            inside.push('/');
        }
        inside.push_str(if step == ".." { PARENT } else { step });
    }
    inside
}

/// The local name that [`sandbox_path`] turns into `path`.
pub(crate) fn name_outside_sandbox(path: &str) -> String {
    let steps = path.split('/').map(|step| match step {
        ROOT => "",
        PARENT => "..",
        other => other,
    });
    steps.collect::<Vec<_>>().join("/")
}
