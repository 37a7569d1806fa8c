//! Exports the variables and the function by which debuggers attach to a job's ranks, so that they
//! are found in a stripped binary too.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!(
        "cargo::rustc-link-arg-bins=-Wl,--undefined=MPIR_Breakpoint,--export-dynamic-symbol=MPIR_*"
    );
}
