//! A problem that the record shows, with its evidence and its fix.

use maud::{Markup, Render, html};
use regatta_record::NumberSet;
use regatta_record::usage::Location;
use serde::{Serialize, Serializer};

use crate::unit::Unit;

/// The kinds of finding. Scripts depend on their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FindingKind {
    /// Every rank waits for another.
    Deadlock,
    /// Some ranks are stuck, and none gets on.
    Stalled,
    /// Ranks died of a fault.
    Crash,
    /// A rank or a task was ended for lack of memory.
    OutOfMemory,
    /// The job was still at work when its time ran out.
    TimeLimit,
    /// A program tries many paths for its shared libraries.
    LibrarySearch,
    /// Python tries many folders for its modules.
    PythonImport,
    /// Files are read or written a few bytes at a time.
    SmallIo,
    /// MPI-IO moves a few bytes at a time.
    SmallMpiIo,
    /// One file is read many times over.
    Reread,
    /// Many paths are looked up for little data.
    MetadataHeavy,
    /// One file call took very long.
    SlowOperation,
    /// One rank has far more work or memory than the others.
    Imbalance,
    /// The ranks spend most of their time in MPI.
    MpiBound,
    /// The ranks send a stream of tiny messages.
    SmallMessages,
    /// Busy threads outnumber the processors that they may use.
    SharedCores,
    /// The job holds cores that it does not use.
    IdleCores,
    /// A workflow's tasks are too short for what starting them costs.
    ShortTasks,
    /// An app's `maxWallTime` is far from what its tasks take.
    Walltime,
    /// An app asks for far more cores or memory than its tasks use.
    OversizedRequest,
    /// Tasks fail on one site and not on others.
    FailingSite,
}

impl FindingKind {
    /// The name that the terminal, the page and the JSON document give it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Deadlock => "deadlock",
            Self::Stalled => "stalled",
            Self::Crash => "crash",
            Self::OutOfMemory => "out-of-memory",
            Self::TimeLimit => "time-limit",
            Self::LibrarySearch => "library-search",
            Self::PythonImport => "python-import",
            Self::SmallIo => "small-io",
            Self::SmallMpiIo => "small-mpi-io",
            Self::Reread => "reread",
            Self::MetadataHeavy => "metadata-heavy",
            Self::SlowOperation => "slow-operation",
            Self::Imbalance => "imbalance",
            Self::MpiBound => "mpi-bound",
            Self::SmallMessages => "small-messages",
            Self::SharedCores => "shared-cores",
            Self::IdleCores => "idle-cores",
            Self::ShortTasks => "short-tasks",
            Self::Walltime => "walltime",
            Self::OversizedRequest => "oversized-request",
            Self::FailingSite => "failing-site",
        }
    }

    /// Whether a finding of this kind can be why a run failed, and not only why it was slow.
    pub(crate) fn explains_failure(self) -> bool {
        matches!(self, Self::FailingSite)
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
    /// A command to paste into a shell.
    Command(String),
    /// One sentence.
    Advice(String),
}

impl Fix {
    /// A command whose words are quoted for the shell.
    pub fn command<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        Self::Command(shell_line(words))
    }

    /// The command or the sentence.
    pub fn text(&self) -> &str {
        match self {
            Self::Command(text) | Self::Advice(text) => text,
        }
    }
}

pub(crate) fn shell_line<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    shlex::Quoter::new().allow_nul(true).join(words).unwrap_or_default()
}

/// One thing that is wrong with a run.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    /// What kind of problem it is.
    pub kind: FindingKind,
    /// What happened, in a sentence or two with the figures.
    pub text: String,
    /// What to do about it.
    pub fix: Fix,
    /// A few lines that back it up, such as the worst paths.
    pub evidence: Vec<String>,
    /// The ranks that it concerns, if they are known.
    #[serde(serialize_with = "as_list")]
    pub ranks: NumberSet,
    /// The app that it concerns, in a flow.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app: Option<String>,
    /// The user's own code that is to blame, if it is known.
    pub at: Option<Location>,
    /// The most wall time that the fix could save, if that can be told.
    pub saves_s: Option<f64>,
}

fn as_list<S: Serializer>(ranks: &NumberSet, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(ranks.iter())
}

/// Names ranks in a sentence: `rank 3`, `ranks 0-7`, or only their number if the list is long.
pub(crate) fn name_ranks(ranks: &NumberSet) -> String {
    const LONGEST_LIST: usize = 40;
    let list = ranks.to_string();
    match ranks.len() {
        1 => format!("rank {list}"),
        count if list.len() > LONGEST_LIST => format!("{} ranks", Unit::Count.of(count as u64)),
        _ => format!("ranks {list}"),
    }
}

impl Finding {
    /// A finding with no evidence, ranks, place or saving. Add those with `..Finding::new(...)`.
    pub fn new(kind: FindingKind, text: String, fix: Fix) -> Self {
        let ranks = NumberSet::default();
        Self { kind, text, fix, evidence: Vec::new(), ranks, app: None, at: None, saves_s: None }
    }

    /// The place and the ranks, as `save at output.c:31, in ranks 0-7`.
    pub(crate) fn culprit(&self) -> Option<String> {
        let ranks = (!self.ranks.is_empty()).then(|| name_ranks(&self.ranks));
        match (&self.at, ranks) {
            (Some(at), Some(ranks)) => Some(format!("{at}, in {ranks}")),
            (Some(at), None) => Some(at.to_string()),
            (None, ranks) => ranks,
        }
    }

    /// What the fix could save, as `saves up to 3 s`.
    pub(crate) fn saving(&self) -> Option<String> {
        self.saves_s.map(|seconds| format!("saves up to {}", Unit::Seconds.format(seconds)))
    }
}

impl Render for Finding {
    fn render(&self) -> Markup {
        html! {
            article.finding {
                span.kind { (self.kind.name()) }
                @if let Some(saving) = self.saving() { span.saving { "The fix " (saving) } }
                p { (self.text) }
                @if let Some(culprit) = self.culprit() { div.fix { b { "Where" } span { (culprit) } } }
                div.fix {
                    b { "Fix" }
                    @match &self.fix {
                        Fix::Command(command) => code { (command) },
                        Fix::Advice(advice) => span { (advice) },
                    }
                }
                @if !self.evidence.is_empty() {
                    ul { @for line in &self.evidence { li { (line) } } }
                }
            }
        }
    }
}
