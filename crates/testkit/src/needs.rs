use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, io, thread};

/// Says that the current test is skipped, and why. In CI it fails instead.
pub fn skip(reason: &str) {
    assert!(env::var_os("CI").is_none(), "in CI no test may skip, and this one {reason}");
    // The test runner swallows `eprintln!`, but not this.
    let name = thread::current().name().unwrap_or("a test").to_owned();
    let _ = writeln!(io::stderr(), "SKIPPED {name}: {reason}");
}

/// Whether the test runs as root; if not, it is skipped.
pub fn have_root() -> bool {
    let root = rustix::process::geteuid().is_root();
    if !root {
        skip("needs root");
    }
    root
}

/// Whether a program is on `PATH`, or an absolute path exists; if not, the test is skipped.
pub fn have(program: impl AsRef<Path>) -> bool {
    let found = which(&program).is_some();
    if !found {
        skip(&format!("needs {}", program.as_ref().display()));
    }
    found
}

/// Finds a program on `PATH`.
pub fn which(program: impl AsRef<Path>) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join(&program)).find(|path| path.exists())
}

/// A path in the folder where `scripts/setup` puts conda environments and the `python` venv.
pub fn tool(path: &str) -> PathBuf {
    let default = || env::home_dir().unwrap_or_default().join(".cache/regatta-tools");
    env::var_os("REGATTA_TOOLS").map_or_else(default, PathBuf::from).join(path)
}

/// The root of the checkout.
pub fn root_dir() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the crate is in crates/")
}
