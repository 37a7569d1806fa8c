//! Lines, areas and dots against two axes.

use std::collections::HashSet;
use std::fmt::Write;

use maud::{Markup, html};

use super::axis::{Axis, Ends, Scale};
use super::drawing::{Drawing, HEIGHT, colour, percent};

/// Horizontal cells of a plot. Of the points in a cell, only the extremes are drawn.
const CELLS: f64 = 600.0;
const MOST_DOTS: usize = 2000;

/// How a series is drawn. All but `Dots` need their points in order of x.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    /// A solid line.
    Line,
    /// A dashed line.
    Dashed,
    /// A line with a dot, which tells its values on hover, at each point.
    Dotted,
    /// A dot at each point, and no line.
    Dots,
    /// A line, shaded down to the axis.
    Area,
    /// An area whose value holds until the next point.
    Steps,
}

#[derive(Clone, Debug)]
struct Series {
    name: String,
    mark: Mark,
    points: Vec<(f64, f64)>,
}

/// Series of points against two axes.
#[derive(Clone, Debug)]
pub struct Plot {
    title: String,
    x: Axis,
    y: Axis,
    series: Vec<Series>,
}

impl Plot {
    /// A plot with no series yet.
    pub fn new(title: impl Into<String>, x: Axis, y: Axis) -> Self {
        Self { title: title.into(), x, y, series: Vec::new() }
    }

    /// Adds a series in the next colour. One with no name stays out of the legend.
    pub fn series(
        mut self,
        name: impl Into<String>,
        mark: Mark,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> Self {
        let points =
            points.into_iter().filter(|&(x, y)| self.x.shows(x) && self.y.shows(y)).collect();
        self.series.push(Series { name: name.into(), mark, points });
        self
    }

    pub(super) fn draw(&self) -> Drawing<'_> {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let x = self.x.fit(points().map(|point| point.0), Ends::AtValues);
        let y = self.y.fit(points().map(|point| point.1), Ends::AtTicks);
        let (labels, height) = x.horizontal(HEIGHT);
        let marks = html! {
            (y.vertical()) (labels)
            @for (index, series) in self.series.iter().enumerate() {
                g class=(colour(index)) {
                    @if series.mark != Mark::Dots { (line(series, &x, &y)) }
                    @if matches!(series.mark, Mark::Dots | Mark::Dotted) || series.points.len() == 1 {
                        (self.dots(series, &x, &y))
                    }
                }
            }
        };
        let legend = self.series.iter().map(|series| series.name.as_str()).collect();
        Drawing { title: &self.title, legend, height, marks }
    }

    fn dots(&self, series: &Series, x: &Scale, y: &Scale) -> Markup {
        // A grid coarse enough to hold at most `MOST_DOTS` keeps outliers, which sampling would not.
        let crowded = series.points.len() > MOST_DOTS;
        let mut taken = HashSet::new();
        let shown = series.points.iter().filter(|point| {
            let cell = ((x.share(point.0) * 65.0) as u32, (y.share(point.1) * 29.0) as u32);
            !crowded || taken.insert(cell)
        });
        html! {
            @for &(at, value) in shown {
                circle.fill cx=(percent(x.share(at))) cy=(format!("{:.1}", y.y(value))) r="3" {
                    title { (self.x.unit.format(at)) ": " (self.y.unit.format(value)) }
                }
            }
        }
    }
}

fn line(series: &Series, x: &Scale, y: &Scale) -> Markup {
    let placed: Vec<_> = series.points.iter().map(|p| (x.share(p.0) * CELLS, y.y(p.1))).collect();
    let (Some(first), Some(last)) = (placed.first(), placed.last()) else { return html! {} };
    let mut path = format!("M{:.1},{:.1}", first.0, first.1);
    for (x, y) in extremes(&placed) {
        let _ = match series.mark {
            Mark::Steps => write!(path, "H{x:.1}V{y:.1}"),
            _ => write!(path, "L{x:.1},{y:.1}"),
        };
    }
    html! {
        svg.marks height=(HEIGHT) viewBox={ "0 0 " (CELLS) " " (HEIGHT) } preserveAspectRatio="none" {
            @if matches!(series.mark, Mark::Area | Mark::Steps) {
                path.wash d=(format!("{path}V{HEIGHT}H{:.1}Z", first.0.min(last.0))) {}
            }
            path.line.dashed[series.mark == Mark::Dashed] d=(path) {}
        }
    }
}

/// Thins a line to the lowest, highest and last point of each cell, in their order.
fn extremes(points: &[(f64, f64)]) -> impl Iterator<Item = (f64, f64)> {
    points.chunk_by(|a, b| a.0.floor() == b.0.floor()).flat_map(|cell| {
        let by_height = |a: &usize, b: &usize| cell[*a].1.total_cmp(&cell[*b].1);
        let all = 0..cell.len();
        let kept = [all.clone().max_by(by_height), all.clone().min_by(by_height), all.max()];
        let mut kept: Vec<_> = kept.into_iter().flatten().collect();
        kept.sort_unstable();
        kept.dedup();
        kept.into_iter().map(|index| cell[index])
    })
}
