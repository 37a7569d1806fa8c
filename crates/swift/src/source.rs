//! The text of scripts and configuration files, and positions in it.

use codespan_reporting::files::{Files, SimpleFiles};

/// One file among the [`Sources`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SourceId(pub(crate) u32);

/// A range of bytes in one source file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Span {
    pub(crate) source: SourceId,
    pub(crate) start: u32,
    pub(crate) end: u32,
}

impl Span {
    /// The bytes `range` of `source`.
    pub fn new(source: SourceId, range: std::ops::Range<usize>) -> Self {
        Self { source, start: range.start as u32, end: range.end as u32 }
    }

    /// From the start of this span to the end of `last`.
    pub fn to(self, last: Span) -> Span {
        Span { end: last.end.max(self.start), ..self }
    }
}

/// Every file read so far, kept so that errors can quote them.
pub struct Sources {
    pub(crate) files: SimpleFiles<String, String>,
}

impl Default for Sources {
    fn default() -> Self {
        Self { files: SimpleFiles::new() }
    }
}

impl Sources {
    /// The largest script or configuration file that is accepted.
    pub const MAX_BYTES: u64 = 64 << 20;

    /// Adds a file under the name that errors will show.
    pub fn add(&mut self, name: impl Into<String>, text: String) -> SourceId {
        SourceId(self.files.add(name.into(), text) as u32)
    }

    /// The whole text of a file.
    pub fn text(&self, source: SourceId) -> &str {
        self.files.source(source.0 as usize).unwrap_or_default()
    }

    pub(crate) fn texts(&self) -> impl Iterator<Item = (SourceId, &str)> {
        (0..).map_while(|at| Some((SourceId(at), self.files.source(at as usize).ok()?)))
    }

    /// The name of every file.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.texts().map(|(source, _)| self.name(source))
    }

    /// The name a file was added under.
    pub fn name(&self, source: SourceId) -> &str {
        self.files.get(source.0 as usize).map_or("", |file| file.name())
    }

    /// `NAME:LINE` of the start of `span`.
    pub fn place(&self, span: Span) -> String {
        let line = self.files.line_index(span.source.0 as usize, span.start as usize).unwrap_or(0);
        format!("{}:{}", self.name(span.source), line + 1)
    }
}

/// Reads text as editors save it: UTF-8, UTF-16 or Latin-1, any byte-order mark, any line ending.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.chunks_exact(2).map(|pair| unit([pair[0], pair[1]])).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => match std::str::from_utf8(rest) {
            Ok(text) => text.to_owned(),
            Err(_) => rest.iter().map(|&byte| char::from(byte)).collect(),
        },
    };
    if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text }
}
