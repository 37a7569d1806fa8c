//! The report of a run that is going on, that failed, or that was killed with all its processes.

use regatta_host::Process;
use regatta_testkit::{Run, eventually, is_alive};
use rustix::process::{Pid, Signal, kill_process};

use crate::rig::{User, items};

/// Stops a process and all its descendants, so that none can clean up, and then kills them.
fn kill_tree(root: u32) {
    let signal = |pid: u32, signal| kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
    let mut tree = Vec::new();
    let mut waiting = vec![root];
    while let Some(pid) = waiting.pop() {
        signal(pid, Signal::STOP).unwrap();
        tree.push(pid);
        waiting.extend(Process::all().iter().filter(|it| it.parent == pid).map(|it| it.pid));
    }
    for &pid in tree.iter().rev() {
        let _ = signal(pid, Signal::KILL);
    }
    eventually("the run is gone", || !tree.iter().any(|&pid| is_alive(pid)));
}

#[test]
fn the_report_is_there_while_the_job_runs_and_after_a_kill_and_the_next_run_sweeps_up() {
    let user = User::new();
    let job = "sh -c 'head -c 3000000 /dev/zero > out; exec sleep 600'";
    let run = user.shell(&format!("TMPDIR=$PWD/data exec $R run -n 1 --report {job}")).start();
    eventually("the report has the file", || {
        let report = user.scratch.regatta("report --json").run();
        report.code == 0
            && items(&report.json()["io"]["files"])
                .iter()
                .any(|file| file["write_bytes"] == 3_000_000)
    });
    user.scratch.regatta("report").ok().prints("is still going after");
    kill_tree(run.child.id());

    let report = user.last_report();
    assert_eq!(report["state"], "killed");
    assert_eq!(user.file(&report, "out")["write_bytes"], 3_000_000);
    assert!(report["time"]["compute_s"].as_f64().unwrap() > 0.5);
    user.scratch.regatta("report").ok().prints("was killed about");

    let leftovers = || std::fs::read_dir(user.scratch.path("data")).unwrap().count();
    assert_eq!(leftovers(), 1);
    user.shell("TMPDIR=$PWD/data $R run -n 1 true").ok();
    assert_eq!(leftovers(), 0);
}

#[test]
fn a_failed_run_never_looks_healthy() {
    let user = User::new();
    let run = user
        .shell("$R run -n 1 --report sh -c 'exit 3'")
        .run()
        .exits(3)
        .says("The run failed: rank 0");
    user.scratch.regatta("report -o page.html").ok();
    for text in [run.stderr, user.scratch.read("page.html")] {
        assert!(!text.contains("Nothing to fix") && !text.contains("no findings"));
    }
}
