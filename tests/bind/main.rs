//! `regatta bind`, with the real loaders as the judges.

mod behaviour;
mod model;
mod python;
mod safety;
mod stores;
mod workshop;
