//! A square matrix, such as who sent how much to whom.

use maud::html;

use super::drawing::Drawing;
use crate::unit::Unit;

/// A larger matrix is summed in square blocks.
const MOST_CELLS: usize = 64;
const SIDE: f64 = 256.0;

/// A square matrix, such as who sent what to whom, drawn as cells that are darker for larger values.
#[derive(Clone, Debug)]
pub struct Heatmap {
    title: String,
    /// What a row or column is, such as "rank".
    noun: String,
    unit: Unit,
    size: usize,
    block: usize,
    sums: Vec<f64>,
}

impl Heatmap {
    /// A matrix of `size` by `size`, from its `(row, column, value)` entries.
    pub fn new(
        title: impl Into<String>,
        noun: impl Into<String>,
        size: usize,
        unit: Unit,
        entries: impl IntoIterator<Item = (usize, usize, f64)>,
    ) -> Self {
        let size = size.max(1);
        let block = size.div_ceil(MOST_CELLS);
        let cells = size.div_ceil(block);
        let mut sums = vec![0.0; cells * cells];
        for (row, column, value) in entries {
            if row < size && column < size && value.is_finite() {
                sums[row / block * cells + column / block] += value;
            }
        }
        Self { title: title.into(), noun: noun.into(), unit, size, block, sums }
    }

    fn range(&self, cell: usize) -> String {
        let first = cell * self.block;
        let last = ((cell + 1) * self.block).min(self.size) - 1;
        if first == last { first.to_string() } else { format!("{first}–{last}") }
    }

    pub(super) fn draw(&self) -> Drawing<'_> {
        let cells = self.size.div_ceil(self.block);
        let pitch = SIDE / cells as f64;
        let largest = self.sums.iter().copied().fold(0.0, f64::max);
        let marks = html! {
            svg.c0 width=(SIDE) height=(SIDE) viewBox={ "0 0 " (cells) " " (cells) } shape-rendering="crispEdges" {
                rect width=(cells) height=(cells) style="fill:var(--ground)" {}
                @for (index, &sum) in self.sums.iter().enumerate().filter(|(_, sum)| **sum > 0.0) {
                    @let (row, column) = (index / cells, index % cells);
                    rect.fill x=(column) y=(row) width="1" height="1"
                        opacity=(format!("{:.2}", 0.15 + 0.85 * sum / largest)) {
                        title { (self.range(row)) " → " (self.range(column)) ": " (self.unit.format(sum)) }
                    }
                }
            }
            @for cell in (0..cells).step_by(cells.div_ceil(if self.size > 999 { 4 } else { 8 })) {
                @let middle = (pitch * (cell as f64 + 0.5)).round();
                text x="-8" y=(middle + 4.0) text-anchor="end" { (cell * self.block) }
                text x=(middle) y=(SIDE + 15.0) text-anchor="middle" { (cell * self.block) }
            }
            text transform="rotate(-90)" x=(-SIDE / 2.0) y="-48" text-anchor="middle" { "from " (self.noun) }
            text x=(SIDE / 2.0) y=(SIDE + 31.0) text-anchor="middle" {
                "to " (self.noun) " (strongest: " (self.unit.format(largest)) ")"
            }
        };
        Drawing { title: &self.title, legend: Vec::new(), height: SIDE + 36.0, marks }
    }
}
