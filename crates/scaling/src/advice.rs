//! What to ask the batch system for.

use serde::Serialize;

use crate::study::{Row, Study};

/// A size is worth asking for while its efficiency is at least this.
const WORTHWHILE: f64 = 0.7;

/// The size to ask for, and why. The names of the fields are the keys of `predict --json`.
#[derive(Debug, Serialize)]
pub struct Advice {
    /// The ranks to ask for, unless no size will do.
    pub ranks: Option<u32>,
    /// The nodes that those take, if that is known.
    pub nodes: Option<u32>,
    /// The time to ask for: the top of the range, rounded up to whole minutes.
    pub time_s: Option<f64>,
    /// The same in one sentence.
    pub text: String,
}

impl Advice {
    /// The largest size that is still efficient, or with a deadline in seconds, the smallest that
    /// meets it.
    pub fn new(study: &Study, deadline: Option<f64>) -> Self {
        match deadline {
            Some(deadline) => within_deadline(&study.rows, deadline),
            None => while_efficient(&study.rows),
        }
    }

    fn ask(reason: String, row: &Row) -> Self {
        let minutes = (row.high_s / 60.0).ceil().max(1.0);
        let size = row
            .nodes
            .map_or(counted(row.ranks.into(), "rank"), |nodes| counted(nodes.into(), "node"));
        let text = format!("{reason}; ask for {size} and {}.", spelled(60.0 * minutes));
        Self { ranks: Some(row.ranks), nodes: row.nodes, time_s: Some(60.0 * minutes), text }
    }

    fn none(text: String) -> Self {
        Self { ranks: None, nodes: None, time_s: None, text }
    }
}

fn while_efficient(rows: &[Row]) -> Advice {
    let percent = 100.0 * WORTHWHILE;
    match (rows.iter().take_while(|row| row.efficiency >= WORTHWHILE).last(), rows.first()) {
        (Some(row), _) => Advice::ask(
            format!("Up to {} ranks stay above {percent:.0}% efficient", row.ranks),
            row,
        ),
        (None, Some(row)) => {
            let reason = format!(
                "Even {} ranks, the fewest listed, are below {percent:.0}% efficient",
                row.ranks
            );
            Advice::ask(reason, row)
        }
        (None, None) => Advice::none("No size was asked for.".to_owned()),
    }
}

fn within_deadline(rows: &[Row], deadline: f64) -> Advice {
    let limit = spelled(deadline);
    let Some(fewest) = rows.iter().find(|row| row.predicted_s <= deadline) else {
        let fastest = rows.iter().min_by(|a, b| a.predicted_s.total_cmp(&b.predicted_s));
        let nearest = fastest.map(|row| {
            format!("; the fastest is {} ranks, in {}", row.ranks, spelled(row.predicted_s))
        });
        return Advice::none(format!(
            "None of these sizes finishes within {limit}{}.",
            nearest.unwrap_or_default()
        ));
    };
    let risk = match rows.iter().find(|row| row.high_s <= deadline) {
        Some(safe) if safe.ranks == fewest.ranks => String::new(),
        Some(safe) => format!(", though only {} are sure to", safe.ranks),
        None => ", though none is sure to".to_owned(),
    };
    Advice::ask(
        format!("{} ranks are the fewest that should finish within {limit}{risk}", fewest.ranks),
        fewest,
    )
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A time in the words of a request to a batch system.
fn spelled(seconds: f64) -> String {
    let minutes = (seconds / 60.0).round() as u64;
    if seconds < 600.0 && seconds % 60.0 != 0.0 {
        regatta_sim::Time::from_seconds(seconds).to_string()
    } else if minutes < 120 {
        counted(minutes, "minute")
    } else if minutes.is_multiple_of(60) {
        counted(minutes / 60, "hour")
    } else {
        format!("{} {}", counted(minutes / 60, "hour"), counted(minutes % 60, "minute"))
    }
}
