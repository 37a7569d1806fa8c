//! The file patterns of the directory mappers.

use crate::limits::MAX_NESTING;
use crate::location::{name_outside_sandbox, sandbox_path};

/// The files under one directory whose relative paths match a pattern.
///
/// `*` is any text and `?` any character within one name; `**` is any number of directories.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Glob {
    /// Empty for the current directory.
    pub directory: String,
    /// Steps separated by `/`.
    pub pattern: String,
}

impl Glob {
    /// Moves the pattern's leading plain directories into `directory`, so that less is searched.
    pub(crate) fn new(location: &str, pattern: &str) -> Self {
        let plain = &pattern[..pattern.find(['*', '?']).unwrap_or(pattern.len())];
        let (leading, pattern) = pattern.split_at(plain.rfind('/').map_or(0, |slash| slash + 1));
        let mut directory = join(location, leading);
        while directory.len() > 1 && directory.ends_with('/') {
            directory.pop();
        }
        Self { directory, pattern: pattern.into() }
    }

    /// The same files as a task sees them.
    pub(crate) fn in_sandbox(&self) -> Self {
        Self { directory: sandbox_path(&self.directory), pattern: self.pattern.clone() }
    }

    /// The mapped name of a file found at `path` in a task's directory.
    pub fn mapped_name(path: &str) -> String {
        name_outside_sandbox(path)
    }

    /// How many directories down a match can lie.
    pub fn depth(&self) -> usize {
        if self.pattern.contains("**") { MAX_NESTING } else { self.pattern.matches('/').count() }
    }

    /// The name of `relative` under the directory.
    pub fn name_of(&self, relative: &str) -> String {
        join(&self.directory, relative)
    }

    /// Whether a path relative to the directory matches.
    pub fn matches(&self, relative: &str) -> bool {
        let pattern: Vec<&str> = self.pattern.split('/').collect();
        let path: Vec<&str> = relative.split('/').collect();
        wildcard(
            &pattern,
            &path,
            |step| *step == "**",
            |step, name| {
                let (step, name): (Vec<char>, Vec<char>) =
                    (step.chars().collect(), name.chars().collect());
                wildcard(&step, &name, |c| *c == '*', |c, other| *c == '?' || c == other)
            },
        )
    }
}

/// `name` within `directory`, with no `./` in front.
pub(crate) fn join(directory: &str, name: &str) -> String {
    let mut path = String::with_capacity(directory.len() + 1 + name.len());
    push_directory(&mut path, directory);
    path + name
}

/// Writes what stands before the name of a file in `directory`.
pub(crate) fn push_directory(path: &mut String, directory: &str) {
    if matches!(directory, "" | "." | "./") {
        return;
    }
    path.push_str(directory);
    if !directory.ends_with('/') {
        path.push('/');
    }
}

/// Matches with one point of backtracking, the latest star, so the time is at worst quadratic.
fn wildcard<T>(
    pattern: &[T],
    text: &[T],
    is_star: impl Fn(&T) -> bool,
    same: impl Fn(&T, &T) -> bool,
) -> bool {
    let mut in_pattern = 0;
    let mut in_text = 0;
    // The positions in both just after the latest star and the text that it has taken.
    let mut after_star = None;
    while in_text < text.len() {
        if pattern.get(in_pattern).is_some_and(&is_star) {
            in_pattern += 1;
            after_star = Some((in_pattern, in_text));
        } else if pattern.get(in_pattern).is_some_and(|wanted| same(wanted, &text[in_text])) {
            in_pattern += 1;
            in_text += 1;
        } else if let Some((after, from)) = after_star {
            in_pattern = after;
            in_text = from + 1;
            after_star = Some((in_pattern, in_text));
        } else {
            return false;
        }
    }
    pattern[in_pattern..].iter().all(is_star)
}
