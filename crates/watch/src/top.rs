//! The screen of `regatta top`: snapshots and keys go in, lines come out.

use std::cmp::Reverse;
use std::collections::HashMap;

use regatta_record::io::{Counters, Counts, Op};
use regatta_report::Unit;

use crate::{JobView, Snapshot};

/// A column: its heading, unit and value, given a gain and the seconds in which it was made.
type Column = (&'static str, Unit, fn(&Counts, f64) -> f64);

#[rustfmt::skip]
const COLUMNS: [Column; 6] = [
    ("READ", Unit::BytesPerSecond, |c, seconds| c.read_bytes as f64 / seconds),
    ("WRITE", Unit::BytesPerSecond, |c, seconds| c.write_bytes as f64 / seconds),
    ("CALLS", Unit::PerSecond, |c, seconds| c.calls.data() as f64 / seconds),
    ("META", Unit::PerSecond, |c, seconds| c.calls.metadata() as f64 / seconds),
    ("MISSES", Unit::PerSecond, |c, seconds| c.failed_lookups as f64 / seconds),
    ("LATENCY", Unit::Seconds, |c, _| c.time_ns.total() as f64 / 1e9 / c.calls.total().max(1) as f64),
];
const CELL: usize = 11;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Up,
    Down,
    /// Sort by the column to the left or right.
    Left,
    Right,
    /// Go into the selected job, or back out.
    Enter,
    Back,
}

#[derive(Default)]
pub struct Top {
    now: Snapshot,
    before: HashMap<String, JobView>,
    seconds: f64,
    /// An index into [`COLUMNS`]; none sorts by bytes and calls together.
    sort: Option<usize>,
    selected: Option<String>,
    inside: bool,
}

impl Top {
    /// Takes a snapshot made `seconds` after the last.
    pub fn update(&mut self, snapshot: Snapshot, seconds: f64) {
        let old = std::mem::replace(&mut self.now, snapshot);
        self.before = old.jobs.into_iter().map(|job| (job.id.clone(), job)).collect();
        self.seconds = seconds;
    }

    pub fn press(&mut self, key: Key) {
        let jobs: Vec<_> = self.jobs().into_iter().map(|(job, _)| job.id.clone()).collect();
        let row = self.selected_row(jobs.iter());
        match key {
            Key::Up | Key::Down if !self.inside => {
                let row = if key == Key::Up { row.saturating_sub(1) } else { row + 1 };
                self.selected = jobs.get(row).or(jobs.last()).cloned();
            }
            Key::Left => {
                self.sort =
                    self.sort.map_or(Some(COLUMNS.len() - 1), |column| column.checked_sub(1))
            }
            Key::Right => {
                self.sort =
                    Some(self.sort.map_or(0, |column| column + 1)).filter(|&c| c < COLUMNS.len())
            }
            Key::Enter if !self.inside => {
                (self.selected, self.inside) = (jobs.get(row).cloned(), true)
            }
            Key::Enter | Key::Back => self.inside = false,
            Key::Up | Key::Down => {}
        }
    }

    fn selected_row<'a>(&self, mut ids: impl Iterator<Item = &'a String>) -> usize {
        ids.position(|id| Some(id) == self.selected.as_ref()).unwrap_or(0)
    }

    fn gains<'a>(&self, job: &'a JobView) -> Vec<(&'a String, Counts)> {
        let before = |point| Some(self.before.get(&job.id)?.mounts.get(point)?.counts);
        let gain = |(point, mount): (&'a String, &regatta_record::io::Mount)| {
            (point, mount.counts.since(&before(point).unwrap_or_default()))
        };
        job.mounts.iter().map(gain).collect()
    }

    fn sorted<T>(&self, mut rows: Vec<(T, Counts)>) -> Vec<(T, Counts)> {
        let weight = |counts: &Counts| match self.sort {
            Some(column) => COLUMNS[column].2(counts, 1.0),
            None => (counts.read_bytes + counts.write_bytes + 4096 * counts.calls.total()) as f64,
        };
        rows.sort_by(|a, b| weight(&b.1).total_cmp(&weight(&a.1)));
        rows
    }

    fn jobs(&self) -> Vec<(&JobView, Counts)> {
        let total = |job| Counts::sum(self.gains(job).iter().map(|gain| &gain.1));
        self.sorted(self.now.jobs.iter().map(|job| (job, total(job))).collect())
    }

    /// At most `height` lines of at most `width` characters, and which of them is selected.
    pub fn lines(&self, width: usize, height: usize) -> (Vec<String>, Option<usize>) {
        let jobs = self.jobs();
        let noun = if jobs.len() == 1 { "job" } else { "jobs" };
        let title = format!("regatta top: {} {noun}, {} hooks", jobs.len(), self.now.hooks);
        let mut screen = Screen { top: self, width, lines: vec![title, String::new()] };
        let mut selected = None;
        match jobs.iter().find(|(job, _)| self.inside && Some(&job.id) == self.selected.as_ref()) {
            Some((job, _)) => screen.job(job, height),
            None => {
                screen.heading("JOB");
                let row = self.selected_row(jobs.iter().map(|(job, _)| &job.id));
                let hidden = (row + screen.lines.len() + 1).saturating_sub(height).min(row);
                selected = (!jobs.is_empty()).then_some(screen.lines.len() + row - hidden);
                for (job, gain) in jobs.iter().skip(hidden).take(height) {
                    screen.rates(
                        &format!("{}{}", job.id, if job.ended { " (ended)" } else { "" }),
                        gain,
                    );
                }
            }
        }
        let cut = |line: &String| {
            line.chars().take(width).map(|c| if c.is_control() { '?' } else { c }).collect()
        };
        (screen.lines.iter().take(height).map(cut).collect(), selected)
    }
}

struct Screen<'a> {
    top: &'a Top,
    width: usize,
    lines: Vec<String>,
}

impl Screen<'_> {
    /// A name that is too long loses its beginning, since paths differ at the end.
    fn row(&mut self, name: &str, cells: impl IntoIterator<Item = String>) {
        let cells: String = cells.into_iter().map(|cell| format!("{cell:>CELL$}")).collect();
        let room = self.width.saturating_sub(cells.chars().count()).max(12);
        let name = match name.chars().count().saturating_sub(room) {
            0 => name.to_owned(),
            excess => ['…'].into_iter().chain(name.chars().skip(excess + 1)).collect(),
        };
        self.lines.push(format!("{name:<room$}{cells}"));
    }

    fn heading(&mut self, name: &str) {
        let mark = |column| if self.top.sort == Some(column) { "▼" } else { "" };
        let cells: Vec<_> = COLUMNS
            .iter()
            .enumerate()
            .map(|(index, c)| format!("{}{}", mark(index), c.0))
            .collect();
        self.row(name, cells);
    }

    fn rates(&mut self, name: &str, gain: &Counts) {
        let seconds = self.top.seconds;
        self.row(
            name,
            COLUMNS.map(|(_, unit, of)| {
                Some(of(gain, seconds)).filter(|&v| v > 0.0).map_or("-".into(), |v| unit.format(v))
            }),
        );
    }

    fn job(&mut self, job: &JobView, height: usize) {
        self.lines[0] = format!("regatta top: job {} ({})", job.id, job.manager);
        self.heading("MOUNT");
        for (point, gain) in self.top.sorted(self.top.gains(job)).iter().take((height / 3).max(1)) {
            self.rates(point, gain);
        }
        self.lines.push(String::new());
        self.row("FILE (totals)", ["READ", "WRITE", "CALLS", "OPENS"].map(String::from));
        let mut files: Vec<_> = job.files.iter().map(|(path, file)| (path, &file.counts)).collect();
        files.sort_by_key(|(_, counts)| {
            let columns = [
                counts.read_bytes,
                counts.write_bytes,
                counts.calls.data(),
                counts.calls.metadata(),
            ];
            Reverse(
                self.top
                    .sort
                    .and_then(|column| columns.get(column).copied())
                    .unwrap_or(counts.weight()),
            )
        });
        for (path, counts) in files.into_iter().take((height / 3).max(1)) {
            let [read, written] =
                [counts.read_bytes, counts.write_bytes].map(|bytes| Unit::Bytes.of(bytes));
            self.row(
                path,
                [
                    read,
                    written,
                    Unit::Count.of(counts.calls.data()),
                    Unit::Count.of(counts.calls[Op::Open]),
                ],
            );
        }
        if job.files.is_empty() {
            self.lines.push("none, or another user's".into());
        }
        self.lines.push(String::new());
        self.row("NOT FOUND (totals)", ["TIMES".into()]);
        let mut missing: Vec<_> = job.missing.iter().collect();
        missing.sort_by_key(|(_, times)| Reverse(**times));
        missing.into_iter().for_each(|(path, &times)| self.row(path, [Unit::Count.of(times)]));
    }
}

#[cfg(test)]
mod tests {
    use regatta_record::io::{File, Mount};

    use super::*;

    fn top() -> Top {
        let snapshot = |scale: u64| {
            let job = |id: &str, read_bytes, write_bytes| {
                let counts = Counts { read_bytes, write_bytes, ..Counts::default() };
                let mounts = [("/scratch".into(), Mount { counts, ..Mount::default() })].into();
                let files = [(format!("/scratch/{id}\x1b[2J"), File::default())].into();
                JobView { id: id.into(), mounts, files, ..JobView::default() }
            };
            Snapshot {
                hooks: "vfs".into(),
                jobs: vec![job("reader", 2048 * scale, 0), job("writer", 0, 8192 * scale)],
            }
        };
        let mut top = Top::default();
        top.update(snapshot(1), 0.0);
        top.update(snapshot(2), 2.0);
        top
    }

    fn words(top: &Top, line: usize) -> String {
        top.lines(100, 24).0[line].split_whitespace().take(3).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn the_busiest_job_leads_until_a_column_is_chosen() {
        let mut top = top();
        assert_eq!(words(&top, 3), "writer - 4");
        top.press(Key::Right);
        assert_eq!(
            (words(&top, 2), words(&top, 3)),
            ("JOB ▼READ WRITE".into(), "reader 1 KiB/s".into())
        );
    }

    #[test]
    fn entering_a_job_shows_its_mounts_and_files_as_plain_text() {
        let mut top = top();
        top.press(Key::Down);
        top.press(Key::Enter);
        assert_eq!(
            (words(&top, 3), words(&top, 6)),
            ("/scratch 1 KiB/s".into(), "/scratch/reader?[2J 0 B".into())
        );
        top.press(Key::Back);
        assert_eq!(top.lines(100, 24).1, Some(4));
    }

    #[test]
    fn any_keys_fit_any_screen() {
        let (mut top, mut random) = (top(), fastrand::Rng::with_seed(7));
        for _ in 0..2000 {
            top.press(
                random
                    .choice([Key::Up, Key::Down, Key::Left, Key::Right, Key::Enter, Key::Back])
                    .unwrap(),
            );
            let (width, height) = (random.usize(..90), random.usize(..12));
            let (lines, _) = top.lines(width, height);
            assert!(
                lines.len() <= height && lines.iter().all(|line| line.chars().count() <= width)
            );
        }
    }
}
