//! Builds the programs that the tests launch, and finds what a job leaves behind.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use regatta_testkit::{Run, Scratch, eventually, have, is_alive, root_dir, tool};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mpi {
    Open4,
    Open5,
    Mpich,
}

pub(crate) const MELT: &str = "/usr/share/lammps/examples/melt/in.melt";

pub(crate) fn source(name: &str) -> PathBuf {
    root_dir().join("tests/programs").join(name)
}

impl Mpi {
    /// Those that are installed; the test says that it skipped the others.
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        [Self::Open4, Self::Open5, Self::Mpich].into_iter().filter(|mpi| mpi.is_installed())
    }

    pub(crate) fn is_installed(self) -> bool {
        have(self.wrapper("mpicc"))
    }

    fn wrapper(self, name: &str) -> PathBuf {
        match self {
            Self::Open4 => format!("{name}.openmpi").into(),
            Self::Open5 => tool("openmpi5/bin").join(name),
            Self::Mpich => format!("{name}.mpich").into(),
        }
    }

    /// Compiles a C or Fortran file of `tests/programs`.
    pub(crate) fn build(self, scratch: &Scratch, file: &str) -> PathBuf {
        let program = scratch.path(&format!("{file}.{self:?}"));
        let wrapper = self.wrapper(if file.ends_with(".c") { "mpicc" } else { "mpif90" });
        let mut compile = scratch.command(wrapper);
        compile.envs([("OMPI_CC", "gcc"), ("OMPI_FC", "gfortran")]);
        compile.arg(source(file)).arg("-o").arg(&program).ok();
        program
    }
}

/// What the `world` programs print.
pub(crate) fn world(ranks: u32) -> String {
    format!("size {ranks} sum {}\n", ranks * (ranks - 1) / 2)
}

/// An example of `regatta-pmix`, which `cargo test --workspace` has built.
pub(crate) fn example(scratch: &Scratch, name: &str) -> PathBuf {
    scratch.binary().with_file_name("examples").join(name)
}

/// The table of thermodynamic values in LAMMPS's output.
pub(crate) fn thermo(output: &str) -> Vec<&str> {
    let from_header = output.lines().skip_while(|line| !line.trim_start().starts_with("Step"));
    let table = Vec::from_iter(from_header.take_while(|line| !line.starts_with("Loop")));
    assert!(table.len() > 5, "no table in\n{output}");
    table
}

pub(crate) fn lammps_under_mpirun(scratch: &Scratch, ranks: u32) -> String {
    let mut mpirun = scratch.command("mpirun.openmpi");
    mpirun.args(["--allow-run-as-root", "--oversubscribe", "-n", &ranks.to_string()]);
    mpirun.args(["lmp", "-in", MELT]).ok().stdout
}

/// A remote shell that runs its command here, so that 127.0.0.2 and its like are further nodes.
pub(crate) fn loopback_shell(scratch: &Scratch) -> PathBuf {
    scratch.script("rsh", "shift; eval exec \"$*\"")
}

/// `regatta run` on such nodes.
pub(crate) fn run_on_loopback(scratch: &Scratch, hosts: &str, words: &str) -> Command {
    if !scratch.path("rsh").exists() {
        loopback_shell(scratch);
    }
    scratch.regatta(&format!("run --rsh ./rsh --hosts {hosts} {words}"))
}

/// Waits until `ps` shows a job whose ranks all run, and gives their pids.
pub(crate) fn live_ranks(scratch: &Scratch) -> Vec<u64> {
    let mut pids = None;
    eventually("the ranks run", || {
        let jobs = scratch.regatta("ps --json").ok().json();
        pids = jobs[0]["ranks"]
            .as_array()
            .and_then(|ranks| ranks.iter().map(|rank| rank["pid"].as_u64()).collect());
        pids.is_some()
    });
    pids.unwrap()
}

/// The living processes that descend from a command of this test.
pub(crate) fn survivors(scratch: &Scratch) -> Vec<u32> {
    let mark = format!("REGATTA_HOME={}\0", scratch.home().display());
    let is_marked = |pid: &u32| {
        let env = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        String::from_utf8_lossy(&env).contains(&mark) && is_alive(*pid)
    };
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_marked).collect()
}

#[track_caller]
pub(crate) fn assert_nothing_survives(scratch: &Scratch) {
    eventually("every process has ended", || survivors(scratch).is_empty());
}
