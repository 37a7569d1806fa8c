//! Compiles the eBPF programs, which the crate embeds.

use std::env;
use std::process::{Command, exit};

fn main() {
    println!("cargo:rerun-if-changed=bpf");
    println!("cargo:rerun-if-env-changed=CLANG");
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"));
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".into());
    let status = Command::new(&clang)
        .args([
            "-target",
            "bpfel",
            "-O2",
            "-g",
            "-Wall",
            "-fno-stack-protector",
            "-c",
            "bpf/probe.bpf.c",
        ])
        .arg(format!("-DARCH_{}", variable("CARGO_CFG_TARGET_ARCH")))
        .arg(format!("-I{}/bpf", variable("DEP_BPF_INCLUDE")))
        .arg(format!("-o{}/probe.o", variable("OUT_DIR")))
        .status();
    match status {
        Ok(status) if status.success() => return,
        Ok(status) => eprintln!("{clang} could not compile the eBPF programs: {status}"),
        Err(error) => {
            eprintln!("cannot run {clang}: {error}; install clang 14 or later, or name it in CLANG")
        }
    }
    exit(1);
}
