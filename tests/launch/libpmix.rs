//! Every service through libpmix 4.2 and 5, with the ranks on two agents.

use std::path::{Path, PathBuf};
use std::process::Command;

use regatta_testkit::{Finished, Run, Scratch, have, need, scratch, tool};
use serde_json::json;

use crate::programs::{live_ranks, run_on_loopback, source};

/// Builds `./services`, and gives the value of `LD_PRELOAD` for each libpmix.
pub(crate) fn build(scratch: &Scratch) -> Vec<PathBuf> {
    let flags = scratch.command("pkg-config").args(["--cflags", "--libs", "pmix"]).run();
    if flags.code != 0 {
        regatta_testkit::skip("needs libpmix");
        return Vec::new();
    }
    let mut gcc = scratch.command("gcc");
    gcc.arg(source("services.c"))
        .args(flags.stdout.split_whitespace())
        .args(["-o", "services"])
        .ok();
    let fifth = Some(tool("openmpi5/lib/libpmix.so.2")).filter(|path| have(path));
    [PathBuf::new()].into_iter().chain(fifth).collect()
}

fn run(scratch: &Scratch, hosts: &str, library: &Path, words: &str) -> Command {
    let words = format!("-x LD_PRELOAD={} {words}", library.display());
    run_on_loopback(scratch, hosts, &words)
}

/// Runs a service on three ranks with each library, and hands over what they left.
fn with_each(words: &str, check: impl Fn(&Scratch, Finished)) {
    let scratch = scratch!();
    for library in build(&scratch) {
        println!("with {library:?}");
        check(&scratch, run(&scratch, "127.0.0.1:2,127.0.0.2:1", &library, words).run());
    }
}

#[track_caller]
fn prints(words: &str, lines: &[&str]) {
    with_each(words, |_, ran| assert_eq!(ran.exits(0).sorted_lines(), lines));
}

#[test]
fn the_libraries_are_of_two_releases() {
    let scratch = scratch!();
    let version =
        |library| scratch.command("./services").arg("version").env("LD_PRELOAD", library).ok();
    if let [system, fifth] = &build(&scratch)[..] {
        assert_ne!(version(system).stdout, version(fifth).prints("PMIx 5.").stdout);
    }
}

#[test]
fn data_is_collected_or_fetched_on_demand() {
    for how in ["./services collected", "./services on_demand"] {
        prints(how, &["0 squared is 0", "1 squared is 1", "2 squared is 4"]);
    }
}

#[test]
fn published_data_is_found_until_it_is_withdrawn() {
    prints("./services publish", &["harbour from 2"; 3]);
}

#[test]
fn a_spawned_job_connects_to_its_parent() {
    prints("./services spawn", &["connected to 2 children"; 3]);
}

#[test]
fn groups_and_process_sets_know_their_members() {
    prints("--pset all ./services groups", &["group of 2, set of 3"; 2]);
}

#[test]
fn an_event_keeps_its_bytes_for_those_who_register_late() {
    prints("./services events", &["1 heard -4000 00 ff 0a", "2 heard -4000 00 ff 0a"]);
}

#[test]
fn a_job_may_outlive_a_dead_rank() {
    with_each("--keep-going ./services survive", |_, ran| {
        assert_eq!(ran.exits(137).sorted_lines(), ["1 heard -7 of 0", "2 heard -7 of 0"]);
    });
}

#[test]
fn queries_are_answered() {
    let answers = ["jobs 1", "links 2", "neighbours 2", "nodes 2", "processes 3, own pid 1"];
    prints("./services queries", &answers);
}

#[test]
fn log_entries_reach_the_user_and_the_record() {
    with_each("./services logging", |scratch, ran| {
        assert_eq!(ran.exits(0).stderr, "to the user\n");
        let log = &scratch.regatta("report --json").ok().json()["log"];
        assert_eq!(log[1], json!({"rank": 2, "text": "to the record"}));
    });
}

#[test]
fn log_entries_reach_syslog() {
    need!(root, "unshare");
    let scratch = scratch!();
    let log = std::os::unix::net::UnixDatagram::bind(scratch.path("log")).unwrap();
    log.set_nonblocking(true).unwrap();
    let private = "mount -t tmpfs none /dev && mknod /dev/null c 1 3 && ln -s $PWD/log /dev/log";
    let script = format!("{private} && exec \"$0\" run -n 1 ./services system_log");
    if !build(&scratch).is_empty() {
        scratch.command("unshare").args(["-m", "sh", "-c", &script]).arg(scratch.binary()).ok();
        let mut entry = [0; 200];
        let length = log.recv(&mut entry).unwrap();
        assert!(entry[..length].ends_with(b"to the system"));
    }
}

#[test]
fn a_rank_signals_another_and_asks_for_its_checkpoint() {
    prints("./services control", &["2 heard -106"]);
}

#[test]
fn a_missed_heartbeat_is_announced() {
    prints(
        "./services heartbeat",
        &["0 heard -109 of 2", "1 heard -109 of 2", "2 heard -109 of 2"],
    );
}

#[test]
fn what_is_required_and_not_served_is_refused() {
    prints("./services attributes", &["refused"; 3]);
}

#[test]
fn assigned_endpoints_need_no_exchange() {
    let addresses = ["127.0.0.1:7000", "127.0.0.1:7001", "127.0.0.2:7000"];
    prints("--endpoints tcp:7000-7009 ./services endpoints", &addresses);
}

#[test]
fn a_debugger_attaches_and_releases_held_ranks() {
    let scratch = scratch!();
    for library in build(&scratch) {
        let mut held = run(&scratch, "127.0.0.1:2", &library, "--hold ./services collected");
        let held = held.env("TMPDIR", scratch.dir()).start();
        live_ranks(&scratch);
        std::thread::sleep(std::time::Duration::from_millis(500));
        assert_eq!(held.stdout(), "");
        let mut debugger = scratch.command("./services");
        debugger.env("LD_PRELOAD", library).env("TMPDIR", scratch.dir());
        debugger.args(["debug", &held.child.id().to_string()]).ok().prints("2 ranks held");
        held.wait().exits(0).prints("1 squared is 1");
    }
}

#[test]
fn coordinates_come_only_from_the_sites_switches() {
    prints("./services coordinates", &["no coordinates"]);
    let scratch = scratch!();
    let switches = "SwitchName=a Nodes=127.0.0.1\nSwitchName=b Nodes=x,y,127.0.0.2\nSwitchName=top Switches=a,b\n";
    let file = scratch.write("topology.conf", switches);
    prints(
        &format!("--topology {} ./services coordinates", file.display()),
        &["last rank at 2.1.2"],
    );
}

#[test]
fn a_bound_rank_is_told_its_processors() {
    let scratch = scratch!();
    for library in build(&scratch) {
        let ran =
            run(&scratch, "127.0.0.1", &library, "--bind-to hwthread ./services binding").ok();
        ran.prints("hwloc:").prints(", 0 in its package");
    }
}

#[test]
fn a_tool_sees_a_jobs_first_failure_writes_its_input_and_reads_its_output() {
    let scratch = scratch!();
    for library in build(&scratch) {
        let mut job = scratch.command("sh");
        let line = "sleep 20 | \"$0\" run --keep-going -n 1 head -n 1 : -n 1 false & echo $!; wait";
        let job = job.args(["-c", line]).arg(scratch.binary()).env("TMPDIR", scratch.dir()).start();
        regatta_testkit::eventually("a rank has failed", || job.stderr().contains("rank 1"));
        let mut tool = scratch.command("./services");
        tool.env("LD_PRELOAD", library).env("TMPDIR", scratch.dir());
        let ran = tool.args(["converse", job.stdout().trim()]).ok();
        ran.prints("status -187").prints("rank 0 printed hello");
    }
}

#[test]
fn one_agent_serves_256_clients() {
    need!("gcc");
    let scratch = scratch!();
    if let Some(library) = build(&scratch).first() {
        let ran = run(&scratch, "127.0.0.1:256", library, "./services collected").ok();
        assert_eq!(ran.prints("255 squared is 65025").stdout.lines().count(), 256);
    }
}
