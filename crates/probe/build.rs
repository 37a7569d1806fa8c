//! Compiles the eBPF programs, which the crate embeds. `CLANG=none` leaves them out.

use std::process::{Command, exit};
use std::{env, fs};

fn main() {
    println!("cargo:rerun-if-changed=bpf");
    println!("cargo:rerun-if-env-changed=CLANG");
    compile("fast.o", "-UPORTABLE");
    compile("portable.o", "-DPORTABLE");
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"))
}

fn compile(object: &str, portability: &str) {
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".into());
    let output = format!("{}/{object}", variable("OUT_DIR"));
    // A user with neither root nor clang could not load the programs anyway.
    if clang == "none" {
        fs::write(output, "").expect("cargo's folder is writable");
        return;
    }
    let status = Command::new(&clang)
        // Without -mcpu, a newer clang chooses instructions that RHEL 8 and Linux 5.10 lack.
        .args(["-target", "bpfel", "-mcpu=v2", "-O2", "-g", "-Wall", "-fno-stack-protector"])
        .args([portability, "-c", "bpf/probe.bpf.c"])
        .arg(format!("-DARCH_{}", variable("CARGO_CFG_TARGET_ARCH")))
        .arg(format!("-I{}/bpf", variable("DEP_BPF_INCLUDE")))
        .arg(format!("-o{output}"))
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
