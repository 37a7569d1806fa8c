//! `run --trace`, `predict`, `calibrate` and `cache`, on real programs and against their peers.

mod applications;
mod cache;
mod calibrate;
mod command;
mod manual;
mod recording;
mod scaling;
mod simgrid;

use std::ffi::OsStr;
use std::process::Command;

use regatta_testkit::{Run, Scratch, root_dir};
use serde_json::Value;

/// Compiles `source`, a path in the checkout, to `./program`.
fn compile(scratch: &Scratch, compiler: impl AsRef<OsStr>, source: &str, flags: &[&str]) {
    let mut command = scratch.command(compiler);
    // conda's wrappers would look for conda's compilers.
    command.env("OMPI_CC", "gcc").env("OMPI_FC", "gfortran");
    command.args(flags).arg(root_dir().join(source)).args(["-o", "program"]).ok();
}

/// `regatta run --trace` with these further words.
fn trace(scratch: &Scratch, ranks: u32, words: &str) -> Command {
    scratch.regatta(&format!("run --trace --oversubscribe -n {ranks} {words}"))
}

fn predict(scratch: &Scratch, words: &str) -> Value {
    scratch.regatta(&format!("predict --json {words}")).ok().json()
}

/// The `mpi` section of the last run's report.
fn recorded(scratch: &Scratch) -> Value {
    scratch.regatta("report --json").ok().json()["mpi"].take()
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

#[track_caller]
fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64, what: &str) {
    assert!((found - expected).abs() <= tolerance * expected, "{what}: {found}, not {expected}");
}
