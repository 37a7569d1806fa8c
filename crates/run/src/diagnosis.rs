//! Saying why a job hung or died, in the last lines of its log.

use std::time::Duration;

use regatta_launch::session::{Outcome, Request};
use regatta_node::link::Contact;
use regatta_node::terminal::say;
use regatta_record::Writer;
use regatta_record::job::Job;
use regatta_report::{Finding, death_findings, hang_finding};
use regatta_stacks::{Deaths, LastLines, Occasion, Stacks, Verdict};
use regatta_text::printable;

/// What has been learnt of a job while it ran.
#[derive(Clone, Default)]
pub(crate) struct Diagnosis {
    pub(crate) last_lines: LastLines,
    /// The latest capture that the launcher took by itself.
    stacks: Option<Stacks>,
    /// Whether that capture has been shown.
    is_shown: bool,
}

impl Diagnosis {
    /// Records a capture. A hang is told at once if the job may be killed with no further warning.
    pub(crate) fn take(&mut self, stacks: Stacks, writer: &Writer) {
        let is_hung = stacks.diagnose().verdict != Verdict::Running;
        let earlier = self.stacks.as_ref().map(|earlier| earlier.occasion);
        // Neither of these says more than a capture near the batch job's limit, or of a stall.
        let is_lesser =
            !is_hung && matches!(stacks.occasion, Occasion::Asked | Occasion::Terminated);
        if is_lesser && earlier.is_some() {
            return;
        }
        writer.put(stacks.clone());
        if stacks.occasion == Occasion::Asked {
            return;
        }
        self.is_shown =
            is_hung && matches!(stacks.occasion, Occasion::Stall | Occasion::BatchLimit);
        if self.is_shown
            && let Some(finding) = hang_finding(&stacks)
        {
            show("warning: ", &finding);
        }
        self.stacks = Some(stacks);
    }

    /// Records why ranks died, and says what is known of a job that has failed.
    pub(crate) fn conclude(&self, outcome: &Outcome, job: &Job, writer: &Writer) {
        if outcome.code == 0 {
            return;
        }
        let mut deaths = Deaths::gather(&outcome.observed);
        deaths.first_rank = outcome.first_failed.map(|rank| rank.0);
        deaths.last_lines =
            deaths.first_rank.map(|rank| self.last_lines.of(rank)).unwrap_or_default();
        for finding in death_findings(&deaths, job) {
            show("", &finding);
        }
        writer.put(deaths);
        if !self.is_shown
            && let Some(finding) = self.stacks.as_ref().and_then(hang_finding)
        {
            show("", &finding);
        }
    }
}

fn show(prefix: &str, finding: &Finding) {
    let mut lines = vec![printable(&format!("{prefix}{}: {}", finding.kind.name(), finding.text))];
    lines.extend(finding.evidence.iter().map(|line| format!("    {}", printable(line))));
    say(&lines.join("\n"));
}

/// Has the launcher take a snapshot of the run's stacks shortly before its batch job's time limit,
/// if it has one.
pub(crate) fn snapshot_before_batch_limit(contact: Contact, run: String) {
    regatta_batch::time_limit::shortly_before(move || {
        let request = Request::Stacks { run, occasion: Occasion::BatchLimit };
        let _ = regatta_launch::ask(&contact, &request, Some(Duration::from_secs(10)));
    });
}
