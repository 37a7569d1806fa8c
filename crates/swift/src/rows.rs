//! The rows of a table, kept as text so that a million of them take little more than their file.

use crate::types::Type;

/// Ends each cell in [`Rows::cells`]. No table that is read may hold it.
const CELL_END: char = '\0';

/// Rows whose cells have been checked against their type. A row becomes a value only when a script
/// uses it.
pub(crate) struct Rows {
    /// The type of a row: a struct, or a primitive if there is one column.
    item: Type,
    /// Every cell, row by row, in the order of the struct's fields.
    cells: String,
    /// Where each row starts in `cells`.
    starts: Vec<u32>,
}

impl Rows {
    pub(crate) fn new(item: Type) -> Self {
        Self { item, cells: String::new(), starts: Vec::new() }
    }

    pub(crate) fn item(&self) -> &Type {
        &self.item
    }

    pub(crate) fn len(&self) -> usize {
        self.starts.len()
    }

    /// Whether `text` can be kept: it must not hold the character that ends a cell.
    pub(crate) fn can_hold(text: &str) -> bool {
        !text.contains(CELL_END)
    }

    pub(crate) fn push<'a>(&mut self, cells: impl IntoIterator<Item = &'a str>) {
        self.starts.push(self.cells.len() as u32);
        for cell in cells {
            self.cells.push_str(cell);
            self.cells.push(CELL_END);
        }
    }

    /// The cells of the row at `position`, which must exist.
    pub(crate) fn cells(&self, position: usize) -> impl Iterator<Item = &str> {
        let start = self.starts[position] as usize;
        let end = self.starts.get(position + 1).map_or(self.cells.len(), |end| *end as usize);
        self.cells[start..end].split_terminator(CELL_END)
    }
}
