//! What each rank or worker was doing, over time.

use std::fmt::Write;

use maud::html;

use super::axis::{Axis, Ends};
use super::drawing::{Drawing, colour};
use crate::unit::Unit;

/// Horizontal cells. Each shows the kind that took most of its time.
const CELLS: usize = 500;
/// Of more lanes than this, an even sample is drawn.
const MOST_LANES: usize = 64;

/// A stretch of time, in seconds from the chart's zero.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    /// When it begins.
    pub start: f64,
    /// When it ends.
    pub end: f64,
    /// An index into the timeline's kinds.
    pub kind: usize,
}

/// Lanes, one above the other, of coloured intervals against time.
#[derive(Clone, Debug)]
pub struct Timeline {
    title: String,
    kinds: Vec<String>,
    lanes: Vec<(String, Vec<Interval>)>,
}

impl Timeline {
    /// A timeline with no lanes yet. Each kind of interval gets a colour.
    pub fn new<K: Into<String>>(
        title: impl Into<String>,
        kinds: impl IntoIterator<Item = K>,
    ) -> Self {
        Self {
            title: title.into(),
            kinds: kinds.into_iter().map(Into::into).collect(),
            lanes: Vec::new(),
        }
    }

    /// Adds a lane. About ten characters of its name fit.
    pub fn lane(
        mut self,
        name: impl Into<String>,
        intervals: impl IntoIterator<Item = Interval>,
    ) -> Self {
        let sound =
            |i: &Interval| i.end.is_finite() && i.start <= i.end && i.kind < self.kinds.len();
        let intervals = intervals.into_iter().filter(sound).collect();
        self.lanes.push((name.into(), intervals));
        self
    }

    /// The kind that each cell of a lane shows.
    fn cells(&self, intervals: &[Interval], cell_of: impl Fn(f64) -> f64) -> Vec<Option<usize>> {
        let mut time = vec![vec![0.0; self.kinds.len()]; CELLS];
        for interval in intervals {
            let start = cell_of(interval.start);
            let end = cell_of(interval.end);
            for (cell, kinds) in
                time.iter_mut().enumerate().take(end.ceil() as usize).skip(start as usize)
            {
                kinds[interval.kind] += end.min(cell as f64 + 1.0) - start.max(cell as f64);
            }
        }
        let longest = |time: &Vec<f64>| {
            (0..time.len())
                .filter(|&kind| time[kind] > 0.0)
                .max_by(|&a, &b| time[a].total_cmp(&time[b]))
        };
        time.iter().map(longest).collect()
    }

    pub(super) fn draw(&self) -> Drawing<'_> {
        let ends = self.lanes.iter().flat_map(|lane| &lane.1).map(|interval| interval.end);
        let x = Axis::new(Unit::Seconds).fit(ends, Ends::AtValues);
        let lanes: Vec<_> =
            self.lanes.iter().step_by(self.lanes.len().div_ceil(MOST_LANES).max(1)).collect();
        let pitch = (384 / lanes.len().max(1)).clamp(6, 20);
        let mut paths = vec![String::new(); self.kinds.len()];
        for (row, (_, intervals)) in lanes.iter().enumerate() {
            let mut left = 0;
            for run in
                self.cells(intervals, |time| x.share(time) * CELLS as f64).chunk_by(|a, b| a == b)
            {
                if let Some(kind) = run[0] {
                    let width = run.len();
                    let height = pitch - pitch / 5;
                    let _ =
                        write!(paths[kind], "M{left} {}h{width}v{height}h-{width}z", row * pitch);
                }
                left += run.len();
            }
        }
        let bottom = (lanes.len() * pitch).max(1);
        let (labels, height) = x.horizontal(bottom as f64);
        let marks = html! {
            (labels)
            @for (row, (name, _)) in lanes.iter().enumerate().step_by(13usize.div_ceil(pitch)) {
                text x="-8" y=(row * pitch + pitch / 2 + 2) text-anchor="end" { title { (name) } (tail(name)) }
            }
            svg height=(bottom) viewBox={ "0 0 " (CELLS) " " (bottom) } preserveAspectRatio="none" {
                @for (kind, path) in paths.iter().enumerate() { path class={ "fill " (colour(kind)) } d=(path) {} }
            }
        };
        Drawing {
            title: &self.title,
            legend: self.kinds.iter().map(String::as_str).collect(),
            height,
            marks,
        }
    }
}

/// The end of a long name, which is where lanes differ.
fn tail(name: &str) -> String {
    match name.chars().count() {
        ..=10 => name.into(),
        length => ['…'].into_iter().chain(name.chars().skip(length - 9)).collect(),
    }
}
