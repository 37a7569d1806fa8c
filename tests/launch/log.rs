//! The log, and what is said of a start that is slow.

use regatta_testkit::{Run, Scratch, eventually, scratch};
use rustix::process::Signal;

use crate::programs::run_on_loopback;

fn last_log(scratch: &Scratch) -> String {
    let runs = std::fs::read_dir(scratch.home().join("runs")).unwrap().flatten();
    let newest = runs.map(|entry| entry.path()).max().unwrap();
    std::fs::read_to_string(newest.join("log")).unwrap()
}

#[test]
fn agents_logs_and_errors_reach_the_runs_folder_and_are_shown_only_when_asked() {
    let scratch = scratch!();
    scratch.script("rsh", "echo from the shell >&2; shift; eval exec \"$*\"");
    assert_eq!(run_on_loopback(&scratch, "127.0.0.1,127.0.0.2", "true").ok().stderr, "");
    let log = last_log(&scratch);
    assert!(log.contains("from the shell") && log.contains("an agent has started"), "{log}");
    assert!(!log.contains("DEBUG"), "{log}");
    let shown = run_on_loopback(&scratch, "127.0.0.1,127.0.0.2", "-vv true").ok();
    assert_eq!(shown.stderr.matches("started ranks").count(), 2, "{}", shown.stderr);
    scratch.regatta("-v run -n 1 true").ok().says("launching");
    scratch.regatta("run -n 1 true").env("REGATTA_LOG", "debug").ok().says("started ranks");
}

#[test]
fn a_slow_start_names_its_host_and_step_and_is_listed() {
    let scratch = scratch!();
    scratch.script("rsh", "[ $1 = 127.0.0.3 ] && exec sleep 600; shift; eval exec \"$*\"");
    let run = run_on_loopback(&scratch, "127.0.0.1,127.0.0.2,127.0.0.3,127.0.0.4", "true").start();
    eventually("the host is named", || run.stderr().contains("waiting for 127.0.0.3: `"));
    scratch.regatta("ps").ok().prints("true (starting, waits for 127.0.0.3)");
    assert_eq!(scratch.regatta("ps --json --all").ok().json()[0]["waiting_for"][0], "127.0.0.3");
    assert_eq!(scratch.regatta("ps --json").ok().stdout, "[]\n");
    run.signal(Signal::INT);
    run.wait().exits(130).says("rsh` has not started the agent");
}

#[test]
fn a_bundle_has_the_log_and_no_value_of_the_environment() {
    let scratch = scratch!();
    scratch.script("rsh", "echo \"token $TOKEN\" >&2; shift; eval exec \"$*\"");
    run_on_loopback(&scratch, "127.0.0.1,127.0.0.2", "true --password=swordfish")
        .env("TOKEN", "hunter2hunter2")
        .ok();
    scratch
        .regatta("doctor --bundle bundle.txt")
        .env("PATH", "/nonexistent")
        .env("TOKEN", "hunter2hunter2")
        .ok();
    let bundle = scratch.read("bundle.txt");
    assert!(bundle.contains("token $TOKEN") && bundle.contains("\nTOKEN\n"), "{bundle}");
    assert!(!bundle.contains("hunter2") && !bundle.contains("swordfish"), "{bundle}");
}
