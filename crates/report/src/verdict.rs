//! The sentence that a report opens with, and what to do next.

use maud::{Markup, Render, html};
use regatta_record::{Header, State};

use crate::finding::{Finding, Fix};
use crate::observed::TimeSplit;
use crate::unit::Unit;

/// How a run ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    Succeeded,
    Failed(i32),
    Running,
    /// The launcher itself is gone, and left no status.
    Killed,
    /// `regatta watch` sees a batch job's I/O, and never its status.
    Unknown,
}

impl Ending {
    pub(crate) fn of(header: &Header) -> Self {
        match header.state() {
            State::Exited(0) => Self::Succeeded,
            State::Exited(code) => Self::Failed(code),
            State::Live => Self::Running,
            State::Killed => Self::Killed,
        }
    }

    /// Its name in the JSON document.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Failed(_) => "failed",
            Self::Running => "running",
            Self::Killed => "killed",
            Self::Unknown => "unknown",
        }
    }
}

/// A judgement of a whole run.
pub(crate) struct Verdict {
    /// The CSS class that gives it its colour.
    tone: &'static str,
    pub(crate) sentence: String,
    /// What the user should do now.
    next: Option<Fix>,
}

fn advice(text: &str) -> Option<Fix> {
    Some(Fix::Advice(text.into()))
}

/// Names what took longest, as `compute took 80% of the time`.
fn largest_part(time: Option<TimeSplit>) -> Option<String> {
    let largest = time?.parts().into_iter().max_by(|a, b| a.seconds.total_cmp(&b.seconds))?;
    Some(format!("{} took {} of the time", largest.name, largest.percent()))
}

/// Names the first finding and counts the rest, as `fix small-io in save at a.c:3 (and 1 more)`.
fn what_to_fix(findings: &[Finding]) -> Option<String> {
    let (first, rest) = findings.split_first()?;
    let mut text = format!("fix {}", first.kind.name());
    if let Some(at) = &first.at {
        text += &format!(" in {at}");
    }
    if let Some(saving) = first.saving() {
        text += &format!(", which {saving}");
    }
    if !rest.is_empty() {
        text += &format!(", and then {} more", rest.len());
    }
    Some(text)
}

/// Joins clauses into a sentence.
fn sentence(clauses: impl IntoIterator<Item = Option<String>>) -> String {
    let mut text = Vec::from_iter(clauses.into_iter().flatten()).join("; ") + ".";
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}

impl Verdict {
    pub(crate) fn healthy(time: Option<TimeSplit>) -> Self {
        let clauses = [Some("nothing to fix in what was measured".into()), largest_part(time)];
        Self { tone: "healthy", sentence: sentence(clauses), next: None }
    }

    pub(crate) fn slow(time: Option<TimeSplit>, findings: &[Finding]) -> Self {
        let next = findings.first().map(|first| first.fix.clone());
        Self { tone: "slow", sentence: sentence([largest_part(time), what_to_fix(findings)]), next }
    }

    /// `diagnosis` is a finding that explains the failure.
    pub(crate) fn failed(code: i32, failure: Option<&str>, diagnosis: Option<&Finding>) -> Self {
        let sentence = match failure.and_then(|text| text.lines().next()) {
            Some(cause) => format!(
                "The run failed: {}.",
                cause.trim_start_matches("error: ").trim_end_matches('.')
            ),
            None => format!("The run failed with status {code}."),
        };
        let next = diagnosis.map(|finding| finding.fix.clone()).or_else(|| {
            advice("Read what the failing program wrote last in the run's output, fix that, and run again. The figures here cover only the part that ran.")
        });
        Self { tone: "failed", sentence, next }
    }

    pub(crate) fn killed(header: &Header, last_seen_s: Option<f64>) -> Self {
        let when = last_seen_s
            .map(|seconds| format!(" about {} after its start", Unit::Seconds.format(seconds)));
        let next = match &header.batch_job {
            Some(id) => format!(
                "Ask the batch system why job {id} ended. If it reached its time or memory limit, ask for more."
            ),
            None => "Find what killed it: a time limit, a lack of memory or a restart of the node."
                .into(),
        };
        let sentence = format!(
            "The run was killed{}, launcher and all, as at a time limit.",
            when.unwrap_or_default()
        );
        Self { tone: "failed", sentence, next: Some(Fix::Advice(next)) }
    }

    pub(crate) fn running(
        last_seen_s: Option<f64>,
        time: Option<TimeSplit>,
        findings: &[Finding],
    ) -> Self {
        let age = last_seen_s.map(|seconds| format!(" after {}", Unit::Seconds.format(seconds)));
        let state = format!("the run is still going{}", age.unwrap_or_default());
        let so_far = largest_part(time).map(|part| format!("so far {part}"));
        let next = findings.first().map(|first| first.fix.clone());
        Self {
            tone: "open",
            sentence: sentence([Some(state), so_far, what_to_fix(findings)]),
            next: next.or_else(|| {
                advice("Ask for the report again later: its figures are renewed every few seconds.")
            }),
        }
    }

    /// The verdict on a job that ran without observers.
    pub(crate) fn unmeasured() -> Self {
        let sentence =
            "The run succeeded, but I/O was not measured, nor time in MPI: run with --report."
                .into();
        Self { tone: "open", sentence, next: None }
    }

    /// The verdict on a job that no observer could follow.
    pub(crate) fn unobserved() -> Self {
        let sentence = "The run succeeded, but its time and files could not be observed.".into();
        Self {
            tone: "open",
            sentence,
            next: advice("Link the program dynamically, and do not clear LD_PRELOAD."),
        }
    }
}

impl Render for Verdict {
    fn render(&self) -> Markup {
        html! {
            div.verdict.(self.tone) {
                p { (self.sentence) }
                @match &self.next {
                    Some(Fix::Command(command)) => p { b { "Next" } " " code { (command) } },
                    Some(Fix::Advice(advice)) => p { b { "Next" } " " (advice) },
                    None => {},
                }
            }
        }
    }
}
