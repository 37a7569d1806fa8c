//! A user without privilege or a `regatta watch`, and her programs.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use regatta_testkit::{Run, Scratch, root_dir, scratch};
use serde_json::Value;

pub(crate) const MELT: &str = "/usr/share/lammps/examples/melt/in.melt";

/// Runs scripts in a scratch folder. When the tests run as root, she has the ids of `nobody`.
pub(crate) struct User {
    pub(crate) scratch: Scratch,
}

impl User {
    pub(crate) fn new() -> Self {
        let scratch = scratch!();
        fs::create_dir(scratch.path("data")).unwrap();
        for folder in [scratch.dir(), &scratch.path("data")] {
            fs::set_permissions(folder, Permissions::from_mode(0o777)).unwrap();
        }
        // She may not be able to reach the checkout.
        if fs::hard_link(scratch.binary(), scratch.path("regatta")).is_err() {
            scratch.command("cp").arg(scratch.binary()).arg("regatta").ok();
        }
        Self { scratch }
    }

    /// A script, in which `$R` is regatta.
    pub(crate) fn shell(&self, script: &str) -> Command {
        let mut command = self.scratch.command("setpriv");
        if rustix::process::geteuid().is_root() {
            command.args(["--reuid=65534", "--regid=65534", "--clear-groups"]);
        }
        command.args(["sh", "-ec", script]);
        self.with_environment(command)
    }

    /// The same with the privilege of the tests. As root, it sees tools in any folder.
    pub(crate) fn own_shell(&self, script: &str) -> Command {
        let mut command = self.scratch.command("sh");
        command.args(["-ec", script]);
        self.with_environment(command)
    }

    fn with_environment(&self, mut command: Command) -> Command {
        command.env("R", self.scratch.path("regatta")).env("HOME", self.scratch.dir());
        command.env("REGATTA_WATCH_SOCKET", self.scratch.path("no-watch"));
        // MPICH 5 must be told which of the launcher's two interfaces to use.
        command.env("MPIR_CVAR_PMI_VERSION", "1");
        // Cargo's folders there would give every large program a library search.
        command.env_remove("LD_LIBRARY_PATH");
        command
    }

    /// Builds a file of `tests/report/programs`, under its name without the extension.
    pub(crate) fn build(&self, compiler: impl AsRef<Path>, source: &str, flags: &str) {
        let mut build = self.scratch.command(compiler.as_ref());
        build.args(["-g", "-o"]).arg(Path::new(source).with_extension(""));
        build
            .arg(root_dir().join("tests/report/programs").join(source))
            .args(flags.split_whitespace());
        build.env("OMPI_CC", "cc").env("MPICH_CC", "cc").ok();
    }

    /// The report of the last run.
    pub(crate) fn last_report(&self) -> Value {
        self.scratch.regatta("report --json").ok().json()
    }

    /// Runs a job, which begins with its flags, and returns its report.
    pub(crate) fn report(&self, job: &str) -> Value {
        self.shell(&format!("$R run --report {job}")).ok();
        self.last_report()
    }

    /// What a report says of a file in the scratch folder.
    #[track_caller]
    pub(crate) fn file<'a>(&self, report: &'a Value, name: &str) -> &'a Value {
        named(&report["io"]["files"], "path", self.scratch.path(name).to_str().unwrap())
    }
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The element of a list that has a name under a key.
#[track_caller]
pub(crate) fn named<'a>(list: &'a Value, key: &str, name: &str) -> &'a Value {
    let found = items(list).iter().find(|item| item[key] == name);
    found.unwrap_or_else(|| panic!("no {name} in {list:#}"))
}

/// The kinds of a report's findings.
pub(crate) fn kinds(report: &Value) -> Vec<&str> {
    items(&report["findings"]).iter().map(|finding| finding["kind"].as_str().unwrap()).collect()
}

/// A line of shell that copies the tests' Python packages to where any user can import them.
pub(crate) fn copy_packages(names: &str) -> String {
    let python = regatta_testkit::tool("python");
    format!(
        "for name in {names}; do cp -r {}/lib/python*/site-packages/$name* .; done",
        python.display()
    )
}
