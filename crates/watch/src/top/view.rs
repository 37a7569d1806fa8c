//! What `top` shows: snapshots and keys go in, and lines come out.

use super::rows::{COLUMNS, Grouping, Interval, Row};
use super::screen::Screen;
use crate::snapshot::{CallView, JobView, Snapshot};

/// The lines above the first row of the main table: a title, a blank and a heading.
const TOP_LINES: usize = 3;
/// The most stuck calls that are listed below it.
const MOST_CALLS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Key {
    Up,
    Down,
    /// Sort by the column to the left.
    Left,
    /// Sort by the column to the right.
    Right,
    /// Go into the selected row, or back out.
    Enter,
    Back,
    /// Sum by job, user and mount in turn.
    Regroup,
}

#[derive(Default)]
pub(super) struct View {
    interval: Interval,
    grouping: Grouping,
    /// An index into [`COLUMNS`]; none sorts by bytes and calls together.
    sort_column: Option<usize>,
    /// The name of the selected row.
    selected: Option<String>,
    /// Whether that row is shown in detail.
    is_inside: bool,
}

impl View {
    pub(super) fn new(grouping: Grouping) -> Self {
        Self { grouping, ..Self::default() }
    }

    /// Takes a snapshot made `seconds` after the last.
    pub(super) fn update(&mut self, snapshot: Snapshot, seconds: f64) {
        self.interval.advance(snapshot, seconds);
    }

    fn rows(&self) -> Vec<Row> {
        self.interval.rows(self.grouping, None, self.sort_column)
    }

    fn selected_index(&self, rows: &[Row]) -> Option<usize> {
        rows.iter().position(|row| Some(&row.name) == self.selected.as_ref())
    }

    pub(super) fn press(&mut self, key: Key) {
        let rows = self.rows();
        let index = self.selected_index(&rows).unwrap_or(0);
        let name_at = |index: usize| rows.get(index).or(rows.last()).map(|row| row.name.clone());
        match key {
            Key::Up | Key::Down if self.is_inside => {}
            Key::Up => self.selected = name_at(index.saturating_sub(1)),
            Key::Down => self.selected = name_at(index + 1),
            Key::Left => {
                self.sort_column = self.sort_column.unwrap_or(COLUMNS.len()).checked_sub(1);
            }
            Key::Right => {
                let next = self.sort_column.map_or(0, |column| column + 1);
                self.sort_column = (next < COLUMNS.len()).then_some(next);
            }
            Key::Enter if !self.is_inside => {
                self.selected = name_at(index);
                self.is_inside = true;
            }
            Key::Enter | Key::Back => self.is_inside = false,
            Key::Regroup => {
                self.grouping = match self.grouping {
                    Grouping::Job => Grouping::User,
                    Grouping::User => Grouping::Mount,
                    Grouping::Mount => Grouping::Job,
                };
                self.selected = None;
                self.is_inside = false;
            }
        }
    }

    /// At most `height` lines of at most `width` characters, and which of them is selected.
    pub(super) fn lines(&self, width: usize, height: usize) -> (Vec<String>, Option<usize>) {
        let rows = self.rows();
        let index = self.selected_index(&rows);
        let entered = match index {
            Some(index) if self.is_inside => &rows[index].name,
            _ => return self.main_table(&rows, index.unwrap_or(0), width, height),
        };
        let screen = match (self.grouping, self.interval.job(entered)) {
            (Grouping::Job, Some(job)) => self.one_job(job, width, height),
            _ => self.jobs_within(entered, width),
        };
        (screen.finish(height), None)
    }

    fn main_table(
        &self,
        rows: &[Row],
        selected: usize,
        width: usize,
        height: usize,
    ) -> (Vec<String>, Option<usize>) {
        let Snapshot { jobs, hooks, .. } = &self.interval.now;
        let noun = if jobs.len() == 1 { "job" } else { "jobs" };
        let title = format!("regatta top: {} {noun}, {hooks} hooks", jobs.len());
        let mut screen = Screen::new(title, width, self.sort_column);

        let mut stuck: Vec<_> = jobs.iter().flat_map(calls_of).collect();
        stuck.retain(|(_, call)| call.age_s >= Row::STUCK_S);
        stuck.sort_by(|(_, a), (_, b)| b.age_s.total_cmp(&a.age_s));
        stuck.truncate(MOST_CALLS.min(height / 4));
        let bottom_lines = if stuck.is_empty() { 0 } else { stuck.len() + 2 };
        let room = height.saturating_sub(TOP_LINES + bottom_lines).max(1);
        let scrolled = (selected + 1).saturating_sub(room);
        let shown = &rows[scrolled.min(rows.len())..];
        self.add_table(&mut screen, self.grouping, &shown[..shown.len().min(room)]);
        screen.calls_in_flight(&stuck);
        (screen.finish(height), (!rows.is_empty()).then_some(TOP_LINES + selected - scrolled))
    }

    fn add_table(&self, screen: &mut Screen, grouping: Grouping, rows: &[Row]) {
        screen.heading(match grouping {
            Grouping::Job => "JOB",
            Grouping::User => "USER",
            Grouping::Mount => "MOUNT",
        });
        for row in rows {
            let name = match self.interval.job(&row.name) {
                Some(job) if grouping == Grouping::Job => label_of(job),
                _ => row.name.clone(),
            };
            screen.rates(&name, row, self.interval.seconds);
        }
    }

    fn one_job(&self, job: &JobView, width: usize, height: usize) -> Screen {
        let title = format!("regatta top: job {} ({})", job.id, job.manager);
        let mut screen = Screen::new(title, width, self.sort_column);
        let most = (height / 3).max(1);
        let within = Some((Grouping::Job, job.id.as_str()));
        let mut mounts = self.interval.rows(Grouping::Mount, within, self.sort_column);
        mounts.truncate(most);
        self.add_table(&mut screen, Grouping::Mount, &mounts);
        screen.calls_in_flight(&Vec::from_iter(calls_of(job).take(most)));
        screen.files(job, most);
        screen.missing_paths(job);
        screen
    }

    /// The jobs of one user, or on one mount.
    fn jobs_within(&self, name: &str, width: usize) -> Screen {
        let mut screen = Screen::new(format!("regatta top: {name}"), width, self.sort_column);
        let jobs = self.interval.rows(Grouping::Job, Some((self.grouping, name)), self.sort_column);
        self.add_table(&mut screen, Grouping::Job, &jobs);
        screen
    }
}

fn calls_of(job: &JobView) -> impl Iterator<Item = (&str, &CallView)> {
    job.in_flight.iter().map(|call| (job.id.as_str(), call))
}

/// Such as `4711 (ann, ended)`. Root goes unsaid, since it owns most units and pods.
fn label_of(job: &JobView) -> String {
    let mut notes = Vec::new();
    if !job.user.is_empty() && job.user != "root" {
        notes.push(job.user.as_str());
    }
    if job.ended {
        notes.push("ended");
    }
    if notes.is_empty() { job.id.clone() } else { format!("{} ({})", job.id, notes.join(", ")) }
}

#[cfg(test)]
mod tests {
    use regatta_record::io::{Counts, File, Mount};

    use super::*;

    fn top() -> View {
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
                reports: None,
            }
        };
        let mut top = View::default();
        top.update(snapshot(1), 0.0);
        top.update(snapshot(2), 2.0);
        top
    }

    fn words(top: &View, line: usize) -> String {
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
            ("/scratch 1 KiB/s".into(), "/scratch/reader\u{fffd}[2J 0 B".into())
        );
        top.press(Key::Back);
        assert_eq!(top.lines(100, 24).1, Some(4));
    }

    #[test]
    fn jobs_are_summed_by_user_and_by_mount_and_a_mount_opens_into_its_jobs() {
        let mut top = top();
        for job in &mut top.interval.now.jobs {
            job.user = "ann".into();
        }
        for name in ["ann", "/scratch"] {
            top.press(Key::Regroup);
            let (lines, _) = top.lines(100, 24);
            assert_eq!(words(&top, 3), format!("{name} 1 KiB/s"));
            assert!(lines.len() == 4 && lines[3].contains("4 KiB/s"), "{lines:#?}");
        }
        top.press(Key::Enter);
        assert_eq!(words(&top, 3), "writer (ann) -");
    }

    #[test]
    fn a_stuck_job_leads_and_its_path_is_listed() {
        let mut top = top();
        top.interval.now.jobs[0].in_flight.push(CallView {
            call: "open".into(),
            mount: "/scratch".into(),
            path: Some("in/a".into()),
            age_s: 12.0,
        });
        assert!(top.lines(100, 24).0[3].ends_with("1        12 s"));
        assert_eq!(
            (words(&top, 3), words(&top, 7)),
            ("reader 1 KiB/s".into(), "in/a on /scratch".into())
        );
    }

    #[test]
    fn any_keys_fit_any_screen() {
        let (mut top, mut random) = (top(), fastrand::Rng::with_seed(7));
        for _ in 0..2000 {
            top.press(
                random
                    .choice([
                        Key::Up,
                        Key::Down,
                        Key::Left,
                        Key::Right,
                        Key::Enter,
                        Key::Back,
                        Key::Regroup,
                    ])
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
