//! The programs that get into trouble, and running them as an ordinary user.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use regatta_testkit::{Run, Scratch, root_dir};
use serde_json::Value;

/// One of `programs/troubles.*`, ready to run.
pub(crate) struct Program {
    /// The words that start it, before its argument.
    pub(crate) command: String,
    source: &'static str,
}

impl Program {
    /// Builds it, optimised and so without frame pointers. With no compiler it is the Python one.
    pub(crate) fn build(scratch: &Scratch, compiler: &str) -> Self {
        let source = match compiler {
            "" => "troubles.py",
            _ if compiler.contains("f90") => "troubles.f90",
            _ => "troubles.c",
        };
        fs::copy(root_dir().join("tests/stacks/programs").join(source), scratch.path(source))
            .unwrap();
        if compiler.is_empty() {
            return Self { command: format!("/usr/bin/python3 {source}"), source };
        }
        scratch.command(compiler).args(["-g", "-O1", source, "-o", compiler]).ok();
        Self { command: format!("./{compiler}"), source }
    }

    /// The line that ends with the name of a trouble.
    pub(crate) fn line_of(&self, scratch: &Scratch, trouble: &str) -> usize {
        let ending = format!(" {trouble}");
        let is_marked = |line: &str| {
            line.strip_suffix(&ending).is_some_and(|rest| rest.ends_with(['/', '!', '#']))
        };
        scratch.read(self.source).lines().position(is_marked).unwrap() + 1
    }

    /// Insists on the kind of a finding, its ranks and its line.
    #[track_caller]
    pub(crate) fn check(&self, scratch: &Scratch, finding: &Value, trouble: &str, kind: &str) {
        let ranks = if trouble == "cycle" { vec![0, 1] } else { vec![1] };
        let what = format!("{} {trouble}: {finding:#}", self.command);
        assert_eq!((&finding["kind"], &finding["ranks"]), (&kind.into(), &ranks.into()), "{what}");
        assert!(
            finding["at"]["file"].as_str().is_some_and(|file| file.ends_with(self.source)),
            "{what}"
        );
        assert_eq!(finding["at"]["line"], self.line_of(scratch, trouble), "{what}");
    }
}

/// The words of a command that runs `regatta` as `nobody`, or as ourselves if we are not root.
pub(crate) fn as_nobody(scratch: &Scratch) -> String {
    if !rustix::process::geteuid().is_root() {
        return scratch.binary().display().to_string();
    }
    fs::set_permissions(scratch.dir(), Permissions::from_mode(0o1777)).unwrap();
    let copy = scratch.path("regatta");
    if !copy.exists() {
        scratch.command("cp").arg(scratch.binary()).arg(&copy).ok();
    }
    let (home, copy) = (scratch.dir().display(), copy.display());
    format!("setpriv --reuid 65534 --regid 65534 --clear-groups env HOME={home} {copy}")
}

/// `regatta` with these words, as an ordinary user.
pub(crate) fn regatta(scratch: &Scratch, words: &str) -> Command {
    let mut command = scratch.command("sh");
    command.args(["-c", &format!("exec {} {words}", as_nobody(scratch))]);
    command
}

pub(crate) fn findings(scratch: &Scratch) -> Value {
    regatta(scratch, "report --json").ok().json()["findings"].take()
}
