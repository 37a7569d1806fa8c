//! The text of configuration files, and the variables that it may name.

use std::path::Path;

use regatta_swift::{Diagnostic, SourceId, Sources, Span, decode};

/// Reads a file that a person wrote.
pub(crate) fn read_text(path: &Path) -> std::io::Result<String> {
    crate::files::read_at_most(path, Sources::MAX_BYTES).map(|bytes| decode(&bytes))
}

pub(super) fn add_file(sources: &mut Sources, path: &Path) -> Result<SourceId, Box<Diagnostic>> {
    let text = read_text(path)
        .map_err(|cause| Diagnostic::new(format!("cannot read {}: {cause}", path.display())))?;
    Ok(sources.add(path.display().to_string(), text))
}

/// An environment variable, as `env.NAME`, `NAME` or one of Java's `user.*` properties.
pub(crate) fn variable(name: &str) -> Option<String> {
    match name.strip_prefix("env.").unwrap_or(name) {
        "user.home" => std::env::var("HOME").ok(),
        "user.name" | "USER" => std::env::var("USER")
            .or_else(|_| std::env::var("LOGNAME"))
            .ok()
            .or_else(|| Some(rustix::process::getuid().as_raw().to_string())),
        "user.dir" => Some(std::env::current_dir().ok()?.display().to_string()),
        name => std::env::var(name).ok(),
    }
}

/// Fills in `${name}` and `{env.NAME}` where they are set.
pub(super) fn expand(text: &str) -> String {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, (name, after))) =
        rest.split_once('{').and_then(|(before, inner)| Some((before, inner.split_once('}')?)))
    {
        let is_reference = before.ends_with('$') || name.contains('.');
        match variable(name) {
            Some(value) if is_reference => {
                expanded.extend([before.strip_suffix('$').unwrap_or(before), &value])
            }
            _ => expanded.extend([before, "{", name, "}"]),
        }
        rest = after;
    }
    expanded + rest
}

/// The lines that are neither blank nor comments.
pub(super) fn lines(text: &str, source: SourceId) -> impl Iterator<Item = (&str, Span)> {
    let starts = text
        .split_inclusive('\n')
        .scan(0, |next, line| Some((line, std::mem::replace(next, *next + line.len()))));
    let spanned = starts.map(move |(line, start)| {
        (line.trim(), Span::new(source, start..start + line.trim_end().len()))
    });
    spanned.filter(|(line, _)| !line.is_empty() && !line.starts_with(['#', '!']))
}
