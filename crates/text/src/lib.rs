//! Users' text: reading the times that they type, suggesting the name that they meant, and showing
//! their text so that no terminal or spreadsheet obeys it.
//!
//! This crate is internal to regatta and has no stable interface.

mod duration;
mod inert;
mod spelling;

pub use duration::{BadDuration, BareNumber, parse_duration, parse_duration_as};
pub use inert::{PrintableWriter, printable, printable_lines, spreadsheet_cell};
pub use spelling::nearest;
