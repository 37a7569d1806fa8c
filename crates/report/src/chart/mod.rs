//! Charts as inline SVG. Each implements [`maud::Render`] for a page, and has `svg()` for a file.
//!
//! Horizontal positions are percentages and vertical ones pixels, so a chart fills any width while
//! its text keeps its size. Each chart bounds its own markup, however much data it is given.

mod axis;
mod columns;
pub(crate) mod drawing;
mod heatmap;
mod plot;
mod timeline;

pub use axis::Axis;
pub use columns::Columns;
pub use drawing::colour;
pub use heatmap::Heatmap;
pub use plot::{Mark, Plot};
pub use timeline::{Interval, Timeline};

/// Gives a chart that has `draw()` its two outputs.
macro_rules! outputs {
    ($($chart:ty),*) => {$(
        impl maud::Render for $chart {
            fn render(&self) -> maud::Markup {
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
