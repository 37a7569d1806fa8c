//! Users' text: reading the times that they type and the files that they save, suggesting the name
//! that they meant, and showing their text so that no terminal or spreadsheet obeys it.
//!
//! This crate is internal to regatta and has no stable interface.

mod duration;
mod inert;
mod saved;
mod spelling;

pub use duration::{BadDuration, BareNumber, parse_duration, parse_duration_as};
pub use inert::{PrintableWriter, printable, printable_lines, spreadsheet_cell};
pub use saved::as_unix_text;
pub use spelling::nearest;
