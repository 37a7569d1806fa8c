//! Compiles `preload/` into a shared library for the crate to embed. It is always optimised,
//! because its speed is part of what it measures.

use std::env;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=preload");
    println!("cargo::rerun-if-env-changed=RUSTC_LINKER");
    let var = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    // The library goes into MPI programs, which use glibc even when regatta does not.
    let target = var("TARGET").replace("-musl", "-gnu");
    let mut rustc = Command::new(var("RUSTC"));
    rustc.args(["preload/lib.rs", "--crate-name=regatta_recorder", "--crate-type=cdylib"]);
    rustc.args(["--edition=2024", "--cap-lints=allow", "--target", &target]);
    rustc.args(["-Copt-level=2", "-Cpanic=abort", "-Cstrip=symbols"]);
    if let (Ok(linker), true) = (env::var("RUSTC_LINKER"), target == var("TARGET")) {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let status = rustc.arg("-o").arg(var("OUT_DIR") + "/recorder.so").status();
    assert!(status.is_ok_and(|status| status.success()), "rustc could not build the recorder");
}
