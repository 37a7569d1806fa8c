//! The report of one run, and its three forms.

use std::path::Path;

use maud::{Markup, Render, html};
use regatta_record::{Header, Kind};
use regatta_text::printable;
use serde_json::{Map, Value, json};

use crate::finding::{Finding, shell_line};
use crate::observed::TimeSplit;
use crate::page::{Figure, Page, Panel, note};
use crate::unit::Unit;
use crate::verdict::{Ending, Verdict};

/// The version of the JSON document.
const FORMAT: u32 = 1;

/// What the sections of a record add up to.
#[derive(Debug)]
pub struct Report {
    /// What the record says of the run as a whole.
    pub header: Header,
    /// What is wrong, the most urgent first.
    pub findings: Vec<Finding>,
    /// Headline numbers, which `--against` also compares. Add only a few.
    pub figures: Vec<Figure>,
    /// The parts of the page below the findings.
    pub panels: Vec<Panel>,
    /// What the terminal shows above the findings. Add a line or two at most.
    pub lines: Vec<String>,
    /// The sections of the JSON document, by key.
    pub json: Map<String, Value>,
    /// The id of the batch job, if this reports a whole one and not a run of regatta's.
    pub(crate) batch_job: Option<String>,
    /// Where the time of the mean rank went, if that was measured.
    pub(crate) time: Option<TimeSplit>,
    /// Why the run failed, as the user was told.
    pub(crate) failure: Option<String>,
    /// For a run without an end, its age when it was last measured.
    pub(crate) last_seen_s: Option<f64>,
    /// What the job ran with, in a few words each, for the top of the page.
    pub(crate) facts: Vec<String>,
    /// Sentences about what could not be observed.
    pub(crate) gaps: Vec<String>,
}

impl Report {
    pub(crate) fn blank(header: Header) -> Self {
        let wall = header.wall_s.map(|wall| Figure::new("Wall time", wall, Unit::Seconds));
        let absent = [
            "time",
            "memory",
            "mpi_library",
            "mpi_calls",
            "ranks",
            "log",
            "io",
            "profile",
            "mpi",
            "tasks",
        ]
        .map(|key| (key.to_owned(), Value::Null));
        Self {
            header,
            findings: Vec::new(),
            figures: Vec::from_iter(wall),
            panels: Vec::new(),
            lines: Vec::new(),
            json: Map::from_iter(absent),
            batch_job: None,
            time: None,
            failure: None,
            last_seen_s: None,
            facts: Vec::new(),
            gaps: Vec::new(),
        }
    }

    /// Adds a headline number.
    pub fn figure(&mut self, label: &str, value: f64, unit: Unit) {
        self.figures.push(Figure::new(label, value, unit));
    }

    /// Adds a part to the page.
    pub fn panel(&mut self, title: &str, body: impl Render) {
        self.panels.push(Panel::new(title, body));
    }

    /// The document of `regatta report --json`.
    pub fn to_json(&self) -> Value {
        let mut document = self.json.clone();
        let header = &self.header;
        let common = [
            ("format", json!(FORMAT)),
            ("run", json!(self.batch_job.is_none().then_some(&header.run))),
            ("kind", json!(header.kind)),
            ("command", json!(header.command)),
            ("exit_code", json!(header.exit_code)),
            ("wall_s", json!(header.wall_s)),
            ("state", json!(self.ending().name())),
            ("verdict", json!(self.verdict().sentence)),
            ("gaps", json!(self.gaps)),
            ("findings", json!(self.findings)),
        ];
        document.extend(common.map(|(key, value)| (key.to_owned(), value)));
        document.into()
    }

    /// A few lines for a terminal.
    pub fn summary(&self) -> Vec<String> {
        let wall = self.header.wall_s.map(|wall| format!(" after {}", Unit::Seconds.format(wall)));
        let mut lines = vec![format!(
            "{}: {}, {}{}",
            self.subject(),
            self.name(),
            self.outcome(),
            wall.unwrap_or_default()
        )];
        let verdict = self.verdict().sentence;
        let facts = [&verdict].into_iter().chain(&self.lines).chain(&self.gaps);
        lines.extend(facts.map(|line| format!("  {line}")));
        for finding in &self.findings {
            lines.push(format!("  {}: {}", finding.kind.name(), finding.text));
            lines.extend(finding.culprit().map(|culprit| format!("    where: {culprit}")));
            let saving = finding.saving().map(|saving| format!(" ({saving})")).unwrap_or_default();
            lines.push(format!("    fix{saving}: {}", finding.fix.text()));
        }
        lines.iter().map(|line| printable(line)).collect()
    }

    /// The page.
    pub fn page(&self) -> Page {
        let started = jiff::Timestamp::from_second(self.header.started as i64).unwrap_or_default();
        let mut panels = Vec::new();
        if !self.findings.is_empty() {
            panels.push(Panel::new("Findings", self.findings_markup()));
        }
        panels.extend_from_slice(&self.panels);
        Page {
            title: self.name().into(),
            command: self.command(),
            facts: vec![
                self.outcome(),
                started.strftime("%-d %b %Y, %H:%M UTC").to_string(),
                self.header.host.clone(),
                self.subject(),
            ],
            lead: html! {
                (self.verdict())
                @if let Some(time) = &self.time { (time) }
                @if !self.facts.is_empty() { p.facts { @for fact in &self.facts { span { (fact) } " " } } }
                @for gap in &self.gaps { p.gap { (gap) } }
            },
            figures: self.figures.clone(),
            panels,
        }
    }

    /// The command that repeats the job with `--trace`, if it has several ranks and no trace.
    pub fn command_to_trace(&self) -> Option<String> {
        let ranks = self.json["ranks"].as_array()?.len();
        // A job of several programs has its counts in its command.
        let has_counts = self.header.command.iter().any(|word| word == ":");
        let size = if has_counts { String::new() } else { format!("-n {ranks} ") };
        let command = printable(&self.command());
        (ranks > 1 && self.json["mpi"].is_null())
            .then(|| format!("regatta run --trace {size}{command}"))
    }

    pub(crate) fn findings_markup(&self) -> Markup {
        html! {
            @for finding in &self.findings { (finding) }
            @if self.findings.is_empty() { (note(self.verdict().sentence)) }
        }
    }

    fn ending(&self) -> Ending {
        if self.batch_job.is_some() { Ending::Unknown } else { Ending::of(&self.header) }
    }

    fn verdict(&self) -> Verdict {
        match self.ending() {
            Ending::Failed(code) => Verdict::failed(
                code,
                self.failure.as_deref(),
                self.findings.iter().find(|it| it.kind.explains_failure()),
            ),
            Ending::Killed => Verdict::killed(&self.header, self.last_seen_s),
            Ending::Running => Verdict::running(self.last_seen_s, self.time, &self.findings),
            _ if !self.findings.is_empty() => Verdict::slow(self.time, &self.findings),
            _ if self.header.kind == Kind::Run && self.json["io"].is_null() => {
                Verdict::unmeasured()
            }
            _ if self.header.kind == Kind::Run && self.json["io"]["source"] == "proc" => {
                Verdict::unobserved()
            }
            Ending::Succeeded | Ending::Unknown => Verdict::healthy(self.time),
        }
    }

    /// The program or script, without its folder.
    pub(crate) fn name(&self) -> &str {
        let first = self.header.command.first().map_or("", String::as_str);
        Path::new(first).file_name().and_then(|name| name.to_str()).unwrap_or(first)
    }

    pub(crate) fn command(&self) -> String {
        shell_line(self.header.command.iter().map(String::as_str))
    }

    fn subject(&self) -> String {
        match &self.batch_job {
            Some(id) => format!("job {id}"),
            None => format!("run {}", self.header.run),
        }
    }

    fn outcome(&self) -> String {
        match self.ending() {
            Ending::Succeeded => "succeeded".into(),
            Ending::Failed(code) => format!("failed with status {code}"),
            Ending::Running => "running".into(),
            Ending::Killed => "killed, and so ended without a status".into(),
            Ending::Unknown => "last seen".into(),
        }
    }
}
