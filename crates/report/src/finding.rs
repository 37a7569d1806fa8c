//! A problem that the record shows, with its evidence and its fix.

use maud::{Markup, Render, html};
use serde::{Serialize, Serializer};

/// The kinds of finding. Scripts depend on their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FindingKind {
    LibrarySearch,
    PythonImport,
    SmallIo,
    MetadataHeavy,
    SlowOperation,
    Imbalance,
    ShortTasks,
    Walltime,
    FailingSite,
}

impl FindingKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::LibrarySearch => "library-search",
            Self::PythonImport => "python-import",
            Self::SmallIo => "small-io",
            Self::MetadataHeavy => "metadata-heavy",
            Self::SlowOperation => "slow-operation",
            Self::Imbalance => "imbalance",
            Self::ShortTasks => "short-tasks",
            Self::Walltime => "walltime",
            Self::FailingSite => "failing-site",
        }
    }
}

impl Serialize for FindingKind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// What to do about a finding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Fix {
    /// To be pasted into a shell.
    Command(String),
    /// One sentence.
    Advice(String),
}

impl Fix {
    /// A command whose words are quoted for the shell.
    pub fn command<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        Self::Command(shell_line(words))
    }

    pub fn text(&self) -> &str {
        match self {
            Self::Command(text) | Self::Advice(text) => text,
        }
    }
}

pub(crate) fn shell_line<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    shlex::Quoter::new().allow_nul(true).join(words).unwrap_or_default()
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// What happened, in a sentence or two with the figures.
    pub text: String,
    pub fix: Fix,
    /// A few lines that back it up, such as the worst paths.
    pub evidence: Vec<String>,
}

impl Render for Finding {
    fn render(&self) -> Markup {
        html! {
            article.finding {
                span.kind { (self.kind.name()) }
                p { (self.text) }
                @if !self.evidence.is_empty() {
                    ul { @for line in &self.evidence { li { (line) } } }
                }
                div.fix {
                    b { "Fix" }
                    @match &self.fix {
                        Fix::Command(command) => code { (command) },
                        Fix::Advice(advice) => span { (advice) },
                    }
                }
            }
        }
    }
}
