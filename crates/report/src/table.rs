//! Tables of names and numbers.

use maud::{Markup, Render, html};

use crate::page::note;
use crate::unit::Unit;

/// Rows shown at once. More are folded away.
const OPEN_ROWS: usize = 12;
/// Rows on the page at all, which bounds its size. Put the most telling first.
const MOST_ROWS: usize = 500;

/// What one cell of a table holds.
#[derive(Clone, Debug)]
pub enum Cell {
    /// Words.
    Text(String),
    /// A path, command or other literal.
    Code(String),
    /// A number, aligned to the right.
    Number(f64, Unit),
    /// A number with a bar under it, scaled to the largest in its column.
    Bar(f64, Unit),
    /// Anything else.
    Markup(Markup),
}

impl Cell {
    /// A number of things.
    pub fn count(value: u64) -> Self {
        Self::Number(value as f64, Unit::Count)
    }

    /// A size.
    pub fn bytes(value: u64) -> Self {
        Self::Number(value as f64, Unit::Bytes)
    }

    /// A duration.
    pub fn seconds(value: f64) -> Self {
        Self::Number(value, Unit::Seconds)
    }

    fn number(&self) -> Option<f64> {
        match self {
            Self::Number(value, _) | Self::Bar(value, _) => Some(*value),
            _ => None,
        }
    }

    fn render(&self, largest: f64) -> Markup {
        html! {
            @match self {
                Self::Text(text) => td { (text) },
                Self::Code(text) => td.code { (text) },
                Self::Markup(markup) => td { (markup) },
                Self::Number(value, unit) => td.n.zero[*value == 0.0] { (unit.format(*value)) },
                Self::Bar(value, unit) => td.n.zero[*value == 0.0] {
                    (unit.format(*value))
                    @if *value > 0.0 { i style=(format!("width:{:.0}%", 100.0 * value / largest)) {} }
                },
            }
        }
    }
}

/// A table that stays small however many rows it is given.
#[derive(Clone, Debug)]
pub struct Table {
    headings: Vec<String>,
    rows: Vec<Vec<Cell>>,
    /// How many rows found no room.
    left_out: usize,
}

impl Table {
    /// A table with no rows yet.
    pub fn new<H: Into<String>>(headings: impl IntoIterator<Item = H>) -> Self {
        let headings = headings.into_iter().map(Into::into).collect();
        Self { headings, rows: Vec::new(), left_out: 0 }
    }

    /// Adds rows. Those past the 500th are only counted.
    pub fn rows<R: Into<Vec<Cell>>>(mut self, rows: impl IntoIterator<Item = R>) -> Self {
        let mut rows = rows.into_iter();
        let room = MOST_ROWS - self.rows.len();
        self.rows.extend(rows.by_ref().take(room).map(Into::into));
        self.left_out += rows.count();
        self
    }

    /// The largest number in each column, or none for a column of text.
    fn largest(&self) -> Vec<Option<f64>> {
        let numbers =
            |column| self.rows.iter().filter_map(move |row| Cell::number(row.get(column)?));
        (0..self.headings.len()).map(|column| numbers(column).reduce(f64::max)).collect()
    }
}

impl Render for Table {
    fn render(&self) -> Markup {
        let largest = self.largest();
        let folded = self.rows.len() > OPEN_ROWS + 3;
        html! {
            div.table {
                div.scroll { table {
                    thead { tr {
                        @for (heading, largest) in self.headings.iter().zip(&largest) {
                            th.n[largest.is_some()] { (heading) }
                        }
                    } }
                    tbody {
                        @for (index, row) in self.rows.iter().enumerate() {
                            tr.more[folded && index >= OPEN_ROWS] {
                                @for (cell, largest) in row.iter().zip(&largest) {
                                    (cell.render(largest.unwrap_or(1.0)))
                                }
                            }
                        }
                    }
                } }
                @if folded {
                    label { input type="checkbox"; " Show " (self.rows.len() - OPEN_ROWS) " more" }
                }
            }
            @if self.left_out > 0 {
                (note(format!("{} further rows are not listed.", Unit::Count.of(self.left_out as u64))))
            }
        }
    }
}
