//! A result in each of the forms that it can be shown in.

use std::io::{self, Write};
use std::path::Path;

use regatta_node::terminal::say;
use regatta_report::Page;
use regatta_text::printable_lines;
use serde_json::Value;

/// The keys that every document has, if only as `null`.
const SECTIONS: [&str; 2] = ["sweep", "scaling"];

/// A result as JSON, for the terminal and as a page.
pub(super) struct Shown {
    pub(super) document: Value,
    pub(super) lines: Vec<String>,
    pub(super) page: Page,
}

impl Shown {
    /// Prints the document or the lines. The page goes to `output`, or else in `run_folder`.
    pub(super) fn print(
        mut self,
        json: bool,
        output: Option<&Path>,
        run_folder: Option<&Path>,
    ) -> anyhow::Result<()> {
        let mut out = io::stdout().lock();
        if json {
            for section in SECTIONS {
                self.document[section] = self.document[section].take();
            }
            writeln!(out, "{:#}", self.document)?;
        } else {
            writeln!(out, "{}", printable_lines(&self.lines.join("\n")))?;
        }
        let in_run_folder = run_folder.map(|folder| folder.join("predict.html"));
        let Some(path) = output.or(in_run_folder.as_deref()) else { return Ok(()) };
        match crate::report::save(&self.page, path) {
            Ok(()) if json => {}
            Ok(()) => writeln!(out, "page: {}", path.display())?,
            Err(error) if output.is_none() => say(&format!("warning: {error:#}")),
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
