//! Compiles the crash handler, which the crate embeds.

fn main() {
    println!("cargo:rerun-if-changed=crash_handler.c");
    let folder = std::env::var("OUT_DIR").expect("cargo sets OUT_DIR");
    let compiler = cc::Build::new().get_compiler();
    // With no C library linked in, it asks for no version of any symbol and loads beside any glibc.
    let status = std::process::Command::new(compiler.path())
        .args(["-shared", "-fPIC", "-nostdlib", "-O2", "-s", "-Wall", "-fno-stack-protector"])
        .args(["-U_FORTIFY_SOURCE", "-Wl,-z,now", "crash_handler.c"])
        // Every rank maps it, and with its code beside its constants that takes two calls fewer.
        .arg("-Wl,-z,noseparate-code")
        .arg(format!("-o{folder}/crash_handler.so"))
        .status();
    assert!(status.is_ok_and(|status| status.success()), "cannot compile crash_handler.c");
}
