//! The report of one run, and its three forms.

use std::path::Path;

use maud::{Markup, Render, html};
use regatta_record::{Error, Header, Record, State};
use serde_json::{Map, Value, json};

use crate::finding::shell_line;
use crate::{Figure, Finding, Page, Panel, Unit, sections};

/// The version of the JSON document.
const FORMAT: u32 = 1;

/// What the sections of a record add up to.
#[derive(Debug)]
pub struct Report {
    pub header: Header,
    pub findings: Vec<Finding>,
    /// Headline numbers, which `--against` also compares. Add only a few.
    pub figures: Vec<Figure>,
    pub panels: Vec<Panel>,
    /// What the terminal shows above the findings. Add a line or two at most.
    pub lines: Vec<String>,
    /// The sections of the JSON document, by key.
    pub json: Map<String, Value>,
    /// The id of the batch job, if this reports a whole one and not a run of regatta's.
    pub(crate) batch_job: Option<String>,
}

impl Report {
    pub fn of(record: &Record) -> Result<Self, Error> {
        let mut report = Self::blank(record.header().clone());
        for add in sections::ALL {
            add(record, &mut report)?;
        }
        Ok(report)
    }

    pub(crate) fn blank(header: Header) -> Self {
        let wall = header.wall_s.map(|wall| Figure::new("Wall time", wall, Unit::Seconds));
        let absent = ["ranks", "log", "io", "profile", "mpi", "tasks"]
            .map(|key| (key.to_owned(), Value::Null));
        Self {
            header,
            findings: Vec::new(),
            figures: Vec::from_iter(wall),
            panels: Vec::new(),
            lines: Vec::new(),
            json: Map::from_iter(absent),
            batch_job: None,
        }
    }

    pub fn figure(&mut self, label: &str, value: f64, unit: Unit) {
        self.figures.push(Figure::new(label, value, unit));
    }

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
        lines.extend(self.lines.iter().map(|line| format!("  {line}")));
        for finding in &self.findings {
            lines.push(format!("  {}: {}", finding.kind.name(), finding.text));
            lines.push(format!("    fix: {}", finding.fix.text()));
        }
        if self.findings.is_empty() {
            let unmeasured = match self.json.get("io").and_then(|io| io["source"].as_str()) {
                None if self.header.kind == regatta_record::Kind::Run => {
                    ", but I/O was not measured: run with --report"
                }
                Some("proc") => ", but those about I/O need the full account",
                _ => "",
            };
            lines.push(format!("  no findings{unmeasured}"));
        }
        lines.iter().map(|line| printable(line)).collect()
    }

    pub fn page(&self) -> Page {
        let started = jiff::Timestamp::from_second(self.header.started as i64).unwrap_or_default();
        let mut panels = vec![Panel::new("Findings", self.findings_markup())];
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
            figures: self.figures.clone(),
            panels,
        }
    }

    pub(crate) fn findings_markup(&self) -> Markup {
        html! {
            @for finding in &self.findings { (finding) }
            @if self.findings.is_empty() {
                @if let State::Exited(1..) | State::Killed = self.header.state() {
                    p { "The run did not succeed, and no measurement explains why." }
                } @else {
                    p.healthy { "Nothing to fix in what was measured." }
                }
            }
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
        // The daemon sees a batch job's I/O, and never its exit status.
        if self.batch_job.is_some() {
            return "last seen".into();
        }
        match (self.header.exit_code, self.header.state()) {
            (Some(0), _) => "succeeded".into(),
            (Some(code), _) => format!("failed with status {code}"),
            (None, State::Live) => "running".into(),
            (None, _) => "ended without a status".into(),
        }
    }
}

/// File names may hold escape sequences, which must not reach a terminal.
pub(crate) fn printable(line: &str) -> String {
    line.replace(char::is_control, "\u{fffd}")
}
