//! Ranks that crash, or run out of memory.

use std::fs;
use std::path::PathBuf;

use regatta_testkit::{Run, need, scratch, skip};

use crate::rig::{Program, as_nobody, findings, regatta};

#[test]
fn a_crash_names_its_rank_and_line_and_the_librarys_handler_still_runs() {
    need!("mpicc.openmpi", "mpicc.mpich", "mpif90.mpich", "setpriv");
    for (compiler, trouble, handlers_words) in [
        ("mpicc.openmpi", "crash", "*** Process received signal ***"),
        ("mpif90.mpich", "crash", "Backtrace for this error"),
        ("", "crash", "*** Process received signal ***"),
        ("mpicc.mpich", "overflow", ""),
    ] {
        let scratch = scratch!();
        let program = Program::build(&scratch, compiler);
        let words = format!("run -n 3 --oversubscribe {} {trouble}", program.command);
        let said = regatta(&scratch, &words).run().exits(139).says(handlers_words);
        let said = said.says("crash: Rank 1 on ").says("That brought down ranks 0,2.");
        program.check(&scratch, &findings(&scratch)[0], trouble, "crash");
        if compiler == "mpicc.openmpi" {
            said.says("rank 1 wrote: about to fail");
            regatta(&scratch, "stacks").ok().prints("rank 1 crashed in step at troubles.c:36");
        }
    }
}

#[test]
fn ranks_that_die_alike_are_told_of_once() {
    need!("cc");
    let scratch = scratch!();
    scratch.write(
        "a.c",
        "#include <assert.h>\nint main(int argc, char **argv) {\n assert(argc > 5);\n}\n",
    );
    scratch.command("cc").args(["-g", "a.c", "-o", "a"]).ok();
    scratch
        .regatta("run -n 3 --oversubscribe --keep-going ./a")
        .run()
        .exits(134)
        .says("Ranks 0-2 on ");
    let findings = scratch.regatta("report --json -o page.html").ok().json()["findings"].take();
    assert_eq!((findings.as_array().unwrap().len(), &findings[0]["at"]["line"]), (1, &3.into()));
    assert!(scratch.read("page.html").contains("<code>main at a.c:3</code>"));
}

#[test]
fn the_handler_leaves_no_trace_in_a_ranks_environment_or_its_signals() {
    need!("/usr/bin/python3");
    let scratch = scratch!();
    let script =
        "import os, signal; print(os.environ.get('LD_PRELOAD'), signal.getsignal(11).name)";
    for (preload, seen) in [(None, "None SIG_DFL\n"), (Some("libm.so.6"), "libm.so.6 SIG_DFL\n")] {
        let mut run = scratch.regatta("run -n 1 /usr/bin/python3 -c");
        assert_eq!(
            run.arg(script).envs(preload.map(|list| ("LD_PRELOAD", list))).ok().stdout,
            seen
        );
    }
}

/// A cgroup of 200 MiB below ours, which is removed when this is dropped.
struct SmallCgroup(PathBuf);

impl SmallCgroup {
    fn make() -> Option<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").ok()?;
        let (parent, limit, swap) = match own.lines().find_map(|line| line.split_once(":memory:")) {
            Some((_, path)) => {
                (format!("memory{path}"), "memory.limit_in_bytes", "memory.swappiness")
            }
            None => (own.trim().strip_prefix("0::")?.into(), "memory.max", "memory.swap.max"),
        };
        let cgroup =
            Self(format!("/sys/fs/cgroup/{parent}/regatta-test-{:08x}", fastrand::u32(..)).into());
        fs::create_dir(&cgroup.0).ok()?;
        let _ = fs::write(cgroup.0.join(swap), "0");
        fs::write(cgroup.0.join(limit), "200M").ok().map(|()| cgroup)
    }
}

impl Drop for SmallCgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn a_kill_for_memory_names_the_rank_and_the_limit_and_another_kill_does_not() {
    need!(root, "mpicc.mpich", "setpriv");
    let Some(cgroup) = SmallCgroup::make() else { return skip("needs a memory cgroup") };
    let scratch = scratch!();
    let program = Program::build(&scratch, "mpicc.mpich");
    let run = |words: &str| {
        let script = format!("echo $$ > $0/cgroup.procs; exec {} run {words}", as_nobody(&scratch));
        scratch.command("sh").args(["-ec", &script]).arg(&cgroup.0).run().exits(137)
    };
    run(&format!("-n 3 --oversubscribe {} memory", program.command))
        .says("out-of-memory: Rank 1 on ")
        .says("the limit is 200 MiB");
    assert_eq!(findings(&scratch)[0]["ranks"], serde_json::json!([1]));
    run("-n 1 sh -c 'kill -KILL $$'");
    assert_eq!(findings(&scratch), serde_json::json!([]));
}
