//! Columns over named categories, such as a histogram's buckets.

use maud::html;

use super::axis::{Axis, Ends};
use super::drawing::{Drawing, HEIGHT, colour, percent};
use crate::unit::Unit;

/// A column for each category and series. For more than a few dozen categories, use a
/// [`Plot`](super::Plot) of steps.
#[derive(Clone, Debug)]
pub struct Columns {
    title: String,
    unit: Unit,
    categories: Vec<String>,
    series: Vec<(String, Vec<f64>)>,
    stacked: bool,
}

impl Columns {
    /// A chart with no series yet.
    pub fn new(
        title: impl Into<String>,
        unit: Unit,
        categories: impl IntoIterator<Item = String>,
    ) -> Self {
        let categories = categories.into_iter().collect();
        Self { title: title.into(), unit, categories, series: Vec::new(), stacked: false }
    }

    /// Adds a value for each category, in the next colour.
    pub fn series(
        mut self,
        name: impl Into<String>,
        values: impl IntoIterator<Item = f64>,
    ) -> Self {
        let mut values: Vec<_> =
            values.into_iter().map(|v| if v.is_finite() { v.max(0.0) } else { 0.0 }).collect();
        values.resize(self.categories.len(), 0.0);
        self.series.push((name.into(), values));
        self
    }

    /// Puts the series on top of each other instead of side by side.
    pub fn stacked(self) -> Self {
        Self { stacked: true, ..self }
    }

    /// The value at which the column of a series starts.
    fn base(&self, series: usize, category: usize) -> f64 {
        let below = if self.stacked { &self.series[..series] } else { &[] };
        below.iter().map(|(_, values)| values[category]).sum()
    }

    pub(super) fn draw(&self) -> Drawing<'_> {
        let count = self.categories.len();
        let all =
            || (0..self.series.len()).flat_map(|series| (0..count).map(move |at| (series, at)));
        let top = |(series, at): (usize, usize)| self.base(series, at) + self.series[series].1[at];
        let y = Axis::new(self.unit).fit(all().map(top), Ends::AtTicks);
        let slot = 1.0 / count as f64;
        let abreast = if self.stacked { 1 } else { self.series.len() };
        let width = 0.76 * slot / abreast as f64;
        let every = if count > 7 { count.div_ceil(5) } else { 1 };
        let marks = html! {
            (y.vertical())
            @for (index, category) in self.categories.iter().step_by(every).enumerate() {
                text.minor[count > 4 && index % 2 == 1] x=(percent(slot * ((index * every) as f64 + 0.5)))
                    y=(HEIGHT + 17.0) text-anchor="middle" { (category) }
            }
            @for (series, at) in all().filter(|&(series, at)| self.series[series].1[at] > 0.0) {
                @let (name, values) = &self.series[series];
                @let bottom = y.y(self.base(series, at));
                @let height = (bottom - y.y(top((series, at)))).max(1.0);
                rect class={ "fill " (colour(series)) } rx="1.5" width=(percent(0.92 * width))
                    x=(percent(slot * (at as f64 + 0.12) + width * (series % abreast) as f64))
                    y=(format!("{:.1}", bottom - height)) height=(format!("{height:.1}")) {
                    title { (name) " " (self.categories[at]) ": " (self.unit.format(values[at])) }
                }
            }
        };
        let legend = self.series.iter().map(|(name, _)| name.as_str()).collect();
        Drawing { title: &self.title, legend, height: HEIGHT + 22.0, marks }
    }
}
