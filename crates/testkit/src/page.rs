//! A page of the manual that takes a batch script, and shows commands with their output.

use std::fs;

use crate::needs::root_dir;
use crate::process::Finished;

/// A page of `docs/`.
pub struct Page {
    name: &'static str,
    text: String,
}

impl Page {
    /// Reads the page with this file name.
    pub fn open(name: &'static str) -> Self {
        let text = fs::read_to_string(root_dir().join("docs").join(name));
        Self { name, text: text.unwrap_or_else(|error| panic!("{name}: {error}")) }
    }

    fn blocks(&self, language: &str) -> impl Iterator<Item = &str> {
        let fenced = self.text.split("```").skip(1).step_by(2);
        fenced.filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n'))
    }

    /// Its first `sh` block.
    pub fn batch_script(&self) -> &str {
        self.blocks("sh").next().unwrap_or_else(|| panic!("{} has no script", self.name))
    }

    /// The lines of its `console` blocks that follow a prompt.
    pub fn commands(&self) -> Vec<&str> {
        let lines = self.blocks("console").flat_map(str::lines);
        lines.filter_map(|line| line.strip_prefix("$ ")).collect()
    }

    /// Insists that the page shows each of these texts as output, and that `done` printed it.
    #[track_caller]
    pub fn agrees_with(&self, done: &Finished, texts: &[&str]) {
        for text in texts {
            let is_shown = self.blocks("console").any(|block| block.contains(text));
            assert!(is_shown, "{} does not show `{text}`", self.name);
            assert!(done.stdout.contains(text), "no `{text}` in\n{}\n{}", done.stdout, done.stderr);
        }
    }
}
