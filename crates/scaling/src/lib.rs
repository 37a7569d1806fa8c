//! How a program's time changes with its number of ranks.
//!
//! A [`Model`] is learned from recordings at a few small sizes. It knows the program's *pattern*,
//! which is who talks to whom, and the *laws* by which its compute and its messages change. To
//! extend it, each rank of the larger job copies a *template*, the rank of the largest recording
//! that has the same place in the pattern. A [`Study`] replays such traces, weighs them against
//! real times, and says how many nodes to ask for.
//!
//! Internal to regatta: this API may change in any release.

mod advice;
mod error;
mod extension;
mod farm;
mod grid;
mod grid_fit;
mod laws;
mod mapping;
mod measured;
mod model;
mod pattern;
mod recording;
mod steps;
mod study;
mod templates;
mod totals;
mod tree;
mod trend;

pub use advice::Advice;
pub use error::Error;
pub use extension::Extension;
pub use measured::Measurement;
pub use model::Model;
pub use study::{Limit, Row, Study};
pub use trend::Problem;
