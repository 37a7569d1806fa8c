//! What each app asked for, against what it used.

use regatta_record::rusqlite::{Connection, Result, Row};
use serde_json::{Value, json};

use crate::{Cell, Finding, FindingKind, Fix, Table, Unit};

const MB: f64 = 1024.0 * 1024.0;
const GB: f64 = 1024.0 * MB;
/// Advice leaves this much room above what was used.
const MARGIN: f64 = 1.5;
/// A request is oversized if it is this many times what was used.
const EXCESS: f64 = 3.0;
/// Less unused memory than this keeps no other task from running.
const NOTABLE_MEMORY: f64 = GB;
/// Shorter tasks say little about how many cores an app can use.
const NOTABLE_RUN_S: f64 = 1.0;
/// The most apps that get a finding.
const MAX_FINDINGS: usize = 5;

/// The most that any attempt of an app asked for and used.
pub(super) struct AppUse {
    name: String,
    /// How many of its tasks succeeded.
    count: u64,
    cpu_s: f64,
    wall_s: f64,
    /// Absent in the records of releases that did not measure it.
    peak_memory: Option<f64>,
    memory_asked: Option<f64>,
    /// CPU time over run time, among the attempts that succeeded and were not short.
    cores_used: Option<f64>,
    cores_asked: Option<f64>,
    gpus_asked: Option<f64>,
    /// How many attempts ran out of memory, and the largest request among those.
    out_of_memory: u64,
    too_little_memory: Option<f64>,
}

impl AppUse {
    /// One for each app that was tried.
    pub(super) fn all(db: &Connection) -> Result<Vec<Self>> {
        let is_measured = db.prepare("SELECT peak_memory_bytes FROM flow_attempt").is_ok();
        let absent =
            ", NULL AS peak_memory_bytes, NULL AS cores, NULL AS memory_bytes, NULL AS gpus";
        let absent = if is_measured { "" } else { absent };
        let mut query = db.prepare(&format!(
            "SELECT app, sum(outcome = 'done'), sum(cpu_s), sum(run_s), max(peak_memory_bytes),
                 max(memory_bytes), max(iif(outcome = 'done' AND run_s >= ?, cpu_s / run_s, NULL)),
                 max(cores), max(gpus), sum(outcome = 'out-of-memory'),
                 max(iif(outcome = 'out-of-memory', memory_bytes, NULL))
             FROM (SELECT * {absent} FROM flow_attempt) GROUP BY app"
        ))?;
        query.query_map([NOTABLE_RUN_S], Self::read)?.collect()
    }

    fn read(row: &Row) -> Result<Self> {
        let count = |at| row.get::<_, i64>(at).map(i64::unsigned_abs);
        Ok(Self {
            name: row.get(0)?,
            count: count(1)?,
            cpu_s: row.get(2)?,
            wall_s: row.get(3)?,
            peak_memory: row.get(4)?,
            memory_asked: row.get(5)?,
            cores_used: row.get(6)?,
            cores_asked: row.get(7)?,
            gpus_asked: row.get(8)?,
            out_of_memory: count(9)?,
            too_little_memory: row.get(10)?,
        })
    }

    pub(super) fn json(&self) -> Value {
        let whole = |amount: Option<f64>| amount.map(|amount| amount as u64);
        json!({
            "name": self.name,
            "count": self.count,
            "peak_memory_bytes": whole(self.peak_memory),
            "cpu_s": self.cpu_s,
            "wall_s": self.wall_s,
            "cores": whole(self.cores_asked),
            "memory_bytes": whole(self.memory_asked),
            "gpus": whole(self.gpus_asked),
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
        let limit = self.too_little_memory?;
        let text = format!(
            "`{}` ran out of memory in {} of its attempts, with up to {}.",
            self.name,
            self.out_of_memory,
            Unit::Bytes.format(limit)
        );
        let enough = (2.0 * limit).max(MARGIN * self.peak_memory?);
        let advice = format!("Put {} in swift.conf.", self.memory_setting(enough));
        Some(self.finding(FindingKind::OutOfMemory, text, advice))
    }

    fn oversized(&self) -> Option<Finding> {
        let mut facts = Vec::new();
        let mut settings = Vec::new();
        if let Some((asked, used)) = self.cores_asked.zip(self.cores_used)
            && asked >= EXCESS * used.max(1.0)
        {
            facts.push(format!("asks for {asked} cores and kept at most {used:.1} busy"));
            settings.push(format!(
                "`app.{}.cores: {}`",
                self.name,
                (MARGIN * used).round().max(1.0)
            ));
        }
        if let Some((asked, used)) = self.memory_asked.zip(self.peak_memory)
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
            cell(app.cores_asked, Unit::Count),
            Cell::Number(app.cpu_s / app.wall_s.max(1e-9), Unit::Number),
            cell(app.memory_asked, Unit::Bytes),
            cell(app.peak_memory, Unit::Bytes),
            cell(app.gpus_asked, Unit::Count),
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
