//! Compiles the crash handler, which the crate embeds.

fn main() {
    println!("cargo:rerun-if-changed=crash_handler.c");
    let folder = std::env::var("OUT_DIR").expect("cargo sets OUT_DIR");
    let compiler = cc::Build::new().get_compiler();
    // With no C library linked in, it asks for no version of any symbol and loads beside any glibc.
    let compiles_with = |more_flags: &[&str]| {
        let status = std::process::Command::new(compiler.path())
            .args(["-shared", "-fPIC", "-nostdlib", "-O2", "-s", "-Wall", "-fno-stack-protector"])
            .args(["-U_FORTIFY_SOURCE", "-Wl,-z,now", "crash_handler.c"])
            .args(more_flags)
            .arg(format!("-o{folder}/crash_handler.so"))
            .status();
        status.is_ok_and(|status| status.success())
    };
    // Every rank maps it, and with its code beside its constants that takes two calls fewer. gold,
    // which many sites' compilers link with, always does that and refuses the flag.
    let is_compiled = compiles_with(&["-Wl,-z,noseparate-code"]) || compiles_with(&[]);
    assert!(is_compiled, "cannot compile crash_handler.c");
}
