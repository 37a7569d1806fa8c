//! Charts as inline SVG. Each implements [`maud::Render`] for a page, and has `svg()` for a file.
//!
//! Horizontal positions are percentages and vertical ones pixels, so a chart fills any width while
//! its text keeps its size. Each chart bounds its own markup, however much data it is given.

mod axis;
mod columns;
mod heatmap;
mod plot;
mod timeline;

pub use axis::Axis;
pub use columns::Columns;
pub use heatmap::Heatmap;
pub use plot::{Mark, Plot};
pub use timeline::{Interval, Timeline};

use maud::{Markup, PreEscaped, html};

use crate::page::CHART_STYLE;

/// Pixels left of the marks, for the labels of the vertical axis.
const GUTTER: u32 = 68;
/// Pixels right of the marks, for half of the last horizontal label.
const OVERHANG: u32 = 20;
/// The height of the marks of a plot.
const HEIGHT: f64 = 150.0;

/// The CSS class that gives the `index`th series its colour.
pub fn colour(index: usize) -> String {
    format!("c{}", index % 8)
}

fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

/// A drawn chart, before it is put on a page or in a file.
struct Drawing<'a> {
    title: &'a str,
    /// The name of each colour, in order.
    legend: Vec<&'a str>,
    height: f64,
    marks: Markup,
}

impl Drawing<'_> {
    fn named(&self) -> impl Iterator<Item = (usize, &str)> {
        self.legend.iter().copied().enumerate().filter(|(_, name)| !name.is_empty())
    }

    fn figure(&self) -> Markup {
        html! {
            figure {
                figcaption {
                    b { (self.title) }
                    @for (index, name) in self.named() { span { i class=(colour(index)) {} (name) } }
                }
                div style={ "padding:0 " (OVERHANG) "px 0 " (GUTTER) "px" } {
                    svg.marks width="100%" height=(self.height) role="img" aria-label=(self.title) {
                        (self.marks)
                    }
                }
            }
        }
    }

    fn file(&self) -> String {
        const WIDTH: u32 = 720;
        let left = GUTTER + 12;
        let (mut x, mut y) = (left, 44);
        let mut keys = Vec::new();
        for (index, name) in self.named() {
            let width = 30 + 6 * name.chars().count() as u32;
            if x > left && x + width > WIDTH {
                (x, y) = (left, y + 16);
            }
            keys.push((index, name, x, y));
            x += width;
        }
        let top = y + 18;
        let height = self.height + f64::from(top + 10);
        let file = html! {
            svg xmlns="http://www.w3.org/2000/svg" width=(WIDTH) height=(height)
                viewBox={ "0 0 " (WIDTH) " " (height) } {
                style { (PreEscaped(CHART_STYLE)) }
                rect width="100%" height="100%" rx="8" style="fill:var(--card)" {}
                text x=(left) y="24" style="fill:var(--ink);font-size:14px;font-weight:600" { (self.title) }
                g.marks {
                    @for (index, name, x, y) in keys {
                        rect class={ "fill " (colour(index)) } x=(x) y=(y - 9) width="9" height="9" rx="2" {}
                        text x=(x + 14) y=(y) { (name) }
                    }
                }
                svg.marks x=(left) y=(top) width=(WIDTH - left - 2 * OVERHANG) height=(self.height) {
                    (self.marks)
                }
            }
        };
        file.into_string() + "\n"
    }
}

/// Gives a chart that has `draw()` its two outputs.
macro_rules! outputs {
    ($($chart:ty),*) => {$(
        impl maud::Render for $chart {
            fn render(&self) -> Markup {
                self.draw().figure()
            }
        }

        impl $chart {
            /// The chart as an SVG file of its own.
            pub fn svg(&self) -> String {
                self.draw().file()
            }
        }
    )*};
}

outputs!(Columns, Heatmap, Plot, Timeline);

#[cfg(test)]
mod tests {
    use maud::Render;

    use super::*;
    use crate::Unit;

    fn plot(points: impl IntoIterator<Item = (f64, f64)>) -> Plot {
        Plot::new("<b>", Axis::new(Unit::Seconds), Axis::new(Unit::Bytes)).series(
            "<i>",
            Mark::Area,
            points,
        )
    }

    #[test]
    fn a_million_points_stay_small_and_keep_their_peak() {
        let points =
            (0..1_000_000).map(|x| (f64::from(x), if x == 123_457 { 4096.0 } else { 1.0 }));
        let markup = plot(points).render().into_string();
        assert!(markup.len() < 60_000, "{}", markup.len());
        assert!(markup.contains("4 KiB") && markup.contains(",0.0"));
    }

    #[test]
    fn odd_data_draws_no_odd_number() {
        for points in
            [vec![], vec![(0.0, 0.0)], vec![(f64::NAN, 1.0), (1.0, f64::INFINITY), (2.0, -3.0)]]
        {
            let svg = plot(points).svg();
            assert!(!svg.contains("NaN") && !svg.contains("inf"), "{svg}");
            assert!(!svg.contains("<b>") && !svg.contains("<i>"));
        }
    }

    #[test]
    fn large_timelines_and_matrices_stay_small() {
        let intervals = |lane: u32| {
            (0..1000).map(move |n| Interval {
                start: f64::from(n),
                end: f64::from(n + 1),
                kind: ((n + lane) % 2) as usize,
            })
        };
        let timeline =
            (0..200).fold(Timeline::new("t", ["a", "b"]), |t, lane| t.lane("x", intervals(lane)));
        assert!(timeline.svg().len() < 700_000);
        let cells = (0..10_000).map(|rank| (rank, (rank * 7) % 10_000, 1.0));
        assert!(Heatmap::new("m", "rank", 10_000, Unit::Bytes, cells).svg().len() < 700_000);
    }
}
