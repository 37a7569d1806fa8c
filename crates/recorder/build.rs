//! Compiles `preload/` into a shared library for the crate to embed. It is always optimised,
//! because its speed is part of what it measures.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

/// The system libraries that rustc links against. The recorder is linked against empty ones, so it
/// needs no library and no version of a symbol, and takes its few functions from whichever libc the
/// program has. A loader that missed a dependency, as in an older container, would end the program.
const SYSTEM_LIBRARIES: [&str; 7] = ["c", "m", "dl", "rt", "util", "pthread", "gcc_s"];

fn main() {
    println!("cargo::rerun-if-changed=preload");
    println!("cargo::rerun-if-changed=src/counters");
    println!("cargo::rerun-if-env-changed=RUSTC_LINKER");
    let var = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    // The library goes into MPI programs, which use glibc even when regatta does not.
    let target = var("TARGET").replace("-musl", "-gnu");
    let mut rustc = Command::new(var("RUSTC"));
    rustc.args(["preload/lib.rs", "--crate-name=regatta_recorder", "--crate-type=cdylib"]);
    rustc.args(["--edition=2024", "--cap-lints=allow", "--target", &target]);
    rustc.args(["-Copt-level=2", "-Cpanic=abort", "-Cstrip=symbols"]);
    // Exceptions and cancelled threads unwind through the wrappers, and samples start in them.
    rustc.arg("-Cforce-unwind-tables=yes");
    let out = PathBuf::from(var("OUT_DIR"));
    for name in SYSTEM_LIBRARIES {
        let script = "/* A linker script that brings in nothing. */\n";
        fs::write(out.join(format!("lib{name}.so")), script).expect("cargo's folder is writable");
    }
    rustc.arg("-L").arg(&out);
    if let (Ok(linker), true) = (env::var("RUSTC_LINKER"), target == var("TARGET")) {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let status = rustc.arg("-o").arg(out.join("recorder.so")).status();
    assert!(status.is_ok_and(|status| status.success()), "rustc could not build the recorder");
}
