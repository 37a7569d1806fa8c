//! The frame that every chart is drawn in: its title, its legend and its margins.

use maud::{Markup, PreEscaped, html};

/// Colours and chart rules, which both a page and a chart saved by itself need.
pub(crate) const CHART_STYLE: &str = include_str!("chart.css");

/// Pixels left of the marks, for the labels of the vertical axis.
const GUTTER: u32 = 68;
/// Pixels right of the marks, for half of the last horizontal label.
const OVERHANG: u32 = 20;
/// The height of the marks of a plot.
pub(super) const HEIGHT: f64 = 150.0;

/// The CSS class that gives the `index`th series its colour.
pub fn colour(index: usize) -> String {
    format!("c{}", index % 8)
}

pub(super) fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

/// A drawn chart, before it is put on a page or in a file.
pub(super) struct Drawing<'a> {
    pub(super) title: &'a str,
    /// The name of each colour, in order.
    pub(super) legend: Vec<&'a str>,
    pub(super) height: f64,
    pub(super) marks: Markup,
}

impl Drawing<'_> {
    /// The colours that have a name in the legend.
    fn named(&self) -> impl Iterator<Item = (usize, &str)> {
        self.legend.iter().copied().enumerate().filter(|(_, name)| !name.is_empty())
    }

    /// The chart as a part of a page.
    pub(super) fn figure(&self) -> Markup {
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

    /// The chart as an SVG document.
    pub(super) fn file(&self) -> String {
        const WIDTH: u32 = 720;
        let left = GUTTER + 12;
        let mut x = left;
        let mut y = 44;
        let mut keys = Vec::new();
        for (index, name) in self.named() {
            let width = 30 + 6 * name.chars().count() as u32;
            if x > left && x + width > WIDTH {
                x = left;
                y += 16;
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
