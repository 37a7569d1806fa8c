//! What each app asked for, against what it used.

use serde_json::{Value, json};

use super::totals::{Peaks, Sums, Totals};
use crate::{Cell, Finding, FindingKind, Fix, Table, Unit};

const MB: f64 = 1024.0 * 1024.0;
const GB: f64 = 1024.0 * MB;
/// Advice leaves this much room above what was used.
const MARGIN: f64 = 1.5;
/// A request is oversized if it is this many times what was used.
const EXCESS: f64 = 3.0;
/// Less unused memory than this keeps no other task from running.
const NOTABLE_MEMORY: f64 = GB;
/// The most apps that get a finding.
const MAX_FINDINGS: usize = 5;

/// The most that any attempt of an app asked for and used.
pub(super) struct AppUse {
    name: String,
    /// How many of its tasks succeeded.
    count: u64,
    cpu_s: f64,
    wall_s: f64,
    /// How many attempts ran out of memory.
    out_of_memory: u64,
    peaks: Peaks,
}

impl AppUse {
    /// One for each app that was tried.
    pub(super) fn all(totals: &Totals) -> Vec<Self> {
        let of_app = |(name, sums): (&String, &Sums)| Self {
            name: name.clone(),
            count: sums.done,
            cpu_s: sums.cpu_s,
            wall_s: sums.run_s,
            out_of_memory: sums.out_of_memory,
            peaks: sums.peaks,
        };
        totals.apps.iter().map(of_app).collect()
    }

    pub(super) fn json(&self) -> Value {
        let whole = |amount: Option<f64>| amount.map(|amount| amount as u64);
        json!({
            "name": self.name,
            "count": self.count,
            "peak_memory_bytes": whole(self.peaks.memory_used),
            "cpu_s": self.cpu_s,
            "wall_s": self.wall_s,
            "cores": whole(self.peaks.cores_asked),
            "memory_bytes": whole(self.peaks.memory_asked),
            "gpus": whole(self.peaks.gpus_asked),
        })
    }

    /// The setting that gives the app `bytes` of memory, rounded up.
    fn memory_setting(&self, bytes: f64) -> String {
        let size = if bytes > GB {
            format!("{} GB", (bytes / GB).ceil())
        } else {
            format!("{}00 MB", (bytes / MB / 100.0).ceil().max(1.0))
        };
        format!("`app.{}.memory: \"{size}\"`", self.name)
    }

    fn finding(&self, kind: FindingKind, text: String, advice: String) -> Finding {
        Finding { app: Some(self.name.clone()), ..Finding::new(kind, text, Fix::Advice(advice)) }
    }

    fn ran_out_of_memory(&self) -> Option<Finding> {
        let limit = self.peaks.too_little_memory?;
        let text = format!(
            "`{}` ran out of memory in {} of its attempts, with up to {}.",
            self.name,
            self.out_of_memory,
            Unit::Bytes.format(limit)
        );
        let enough = (2.0 * limit).max(MARGIN * self.peaks.memory_used?);
        let advice = format!("Put {} in swift.conf.", self.memory_setting(enough));
        Some(self.finding(FindingKind::OutOfMemory, text, advice))
    }

    fn oversized(&self) -> Option<Finding> {
        let mut facts = Vec::new();
        let mut settings = Vec::new();
        if let Some((asked, used)) = self.peaks.cores_asked.zip(self.peaks.cores_used)
            && asked >= EXCESS * used.max(1.0)
        {
            facts.push(format!("asks for {asked} cores and kept at most {used:.1} busy"));
            settings.push(format!(
                "`app.{}.cores: {}`",
                self.name,
                (MARGIN * used).round().max(1.0)
            ));
        }
        if let Some((asked, used)) = self.peaks.memory_asked.zip(self.peaks.memory_used)
            && self.count > 0
            && asked >= (EXCESS * used).max(used + NOTABLE_MEMORY)
        {
            let [asked_text, used_text] = [asked, used].map(|bytes| Unit::Bytes.format(bytes));
            facts.push(format!("asks for {asked_text} of memory and used at most {used_text}"));
            settings.push(self.memory_setting(MARGIN * used));
        }
        if facts.is_empty() {
            return None;
        }
        let text = format!(
            "`{}` {}, so fewer tasks ran at once than could have.",
            self.name,
            facts.join(", and ")
        );
        let advice = format!("Put {} in swift.conf.", settings.join(" and "));
        Some(self.finding(FindingKind::OversizedRequest, text, advice))
    }
}

pub(super) fn findings(apps: &[AppUse]) -> impl Iterator<Item = Finding> {
    apps.iter()
        .filter_map(|app| app.ran_out_of_memory().or_else(|| app.oversized()))
        .take(MAX_FINDINGS)
}

pub(super) fn table(apps: &[AppUse]) -> Table {
    let cell = |amount: Option<f64>, unit| {
        amount.map_or(Cell::Code("-".into()), |it| Cell::Number(it, unit))
    };
    let row = |app: &AppUse| {
        [
            Cell::Code(app.name.clone()),
            cell(app.peaks.cores_asked, Unit::Count),
            Cell::Number(app.cpu_s / app.wall_s.max(1e-9), Unit::Number),
            cell(app.peaks.memory_asked, Unit::Bytes),
            cell(app.peaks.memory_used, Unit::Bytes),
            cell(app.peaks.gpus_asked, Unit::Count),
        ]
    };
    Table::new([
        "App",
        "Cores asked",
        "Mean cores busy",
        "Memory asked",
        "Peak memory",
        "GPUs asked",
    ])
    .rows(apps.iter().map(row))
}
