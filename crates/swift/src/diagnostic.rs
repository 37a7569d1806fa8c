//! Errors and warnings that quote the source.

use codespan_reporting::diagnostic::{self as report, Label};
use codespan_reporting::files::Files;
use codespan_reporting::term::{self, termcolor::Buffer};

use crate::source::{Sources, Span};

/// An error gives the place of a longer line, and does not quote it. A generated script can be one
/// enormous line.
const MAX_QUOTED_LINE_BYTES: usize = 500;

/// What went wrong, where, and what to do.
#[derive(Clone, Debug, PartialEq)]
pub struct Diagnostic {
    /// One line that states the fault.
    pub message: String,
    /// Whether work can go on in spite of it.
    pub is_warning: bool,
    /// The places involved, the main one first.
    pub labels: Vec<(Span, String)>,
    /// Causes and advice, shown under the excerpt.
    pub notes: Vec<String>,
}

impl Diagnostic {
    /// An error that has no place in any file.
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_warning: false, labels: Vec::new(), notes: Vec::new() }
    }

    /// An error at `span`.
    pub fn at(span: Span, message: impl Into<String>) -> Self {
        Self::new(message).label(span, "")
    }

    /// Makes this a warning.
    pub fn warning(self) -> Self {
        Self { is_warning: true, ..self }
    }

    /// Marks a place; the first one marked is the main one.
    pub fn label(mut self, span: Span, text: impl Into<String>) -> Self {
        self.labels.push((span, text.into()));
        self
    }

    /// Adds a line under the excerpt.
    pub fn note(mut self, text: impl Into<String>) -> Self {
        self.notes.push(text.into());
        self
    }

    /// Adds advice.
    pub fn help(self, text: impl std::fmt::Display) -> Self {
        self.note(format!("help: {text}"))
    }

    /// Adds advice, if there is any.
    pub fn help_if(self, advice: Option<impl std::fmt::Display>) -> Self {
        match advice {
            Some(advice) => self.help(advice),
            None => self,
        }
    }

    /// Adds "did you mean" if one of `known` is close to `name`.
    pub fn suggest<S: AsRef<str>>(self, name: &str, known: impl IntoIterator<Item = S>) -> Self {
        match regatta_text::nearest(name, known) {
            Some(near) => self.help(format!("did you mean `{near}`?")),
            None => self,
        }
    }

    /// The text to show where there are no colours.
    pub fn render(&self, sources: &Sources) -> String {
        regatta_text::printable_lines(&self.lay_out(sources, Buffer::no_color()))
    }

    /// The text to show on a terminal.
    pub fn render_in_colour(&self, sources: &Sources) -> String {
        let plain = self.lay_out(sources, Buffer::no_color());
        let printable = regatta_text::printable_lines(&plain);
        // Among the escapes of the colours, those of a script could not be told apart.
        if printable == plain { self.lay_out(sources, Buffer::ansi()) } else { printable }
    }

    fn lay_out(&self, sources: &Sources, mut buffer: Buffer) -> String {
        let mut shown = if self.is_warning {
            report::Diagnostic::warning()
        } else {
            report::Diagnostic::error()
        };
        shown.message.clone_from(&self.message);
        for (span, text) in &self.labels {
            let file = span.source.0 as usize;
            let start = span.start as usize;
            let line = sources.files.line_index(file, start).unwrap_or(0);
            let line = sources.files.line_range(file, line).unwrap_or_default();
            if line.len() > MAX_QUOTED_LINE_BYTES {
                shown.notes.push(format!(
                    "at {}, byte {} {text}",
                    sources.place(*span),
                    start - line.start + 1
                ));
                continue;
            }
            let text_end = line.start + sources.text(span.source)[line].trim_end().len();
            let range = start..(span.end as usize).min(text_end).max(start);
            let label = if shown.labels.is_empty() { Label::primary } else { Label::secondary };
            shown.labels.push(label(file, range).with_message(text));
        }
        shown.notes.extend(self.notes.iter().cloned());
        match term::emit_to_write_style(
            &mut buffer,
            &term::Config::default(),
            &sources.files,
            &shown,
        ) {
            Ok(()) => String::from_utf8_lossy(buffer.as_slice()).into_owned(),
            Err(_) => format!("error: {}\n", self.message),
        }
    }
}
