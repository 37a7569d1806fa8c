//! The records that runs leave, also in a home that fails.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use regatta_testkit::{Finished, Run, Scratch, need, root_dir, scratch};
use rustix::process::Signal;
use serde_json::json;

use crate::programs::assert_nothing_survives;

#[test]
fn a_record_is_private_and_holds_no_environment() {
    let scratch = scratch!();
    scratch.regatta("run -n 2 --report false").env("TOKEN", "hunter2").run().exits(1);
    let runs = scratch.regatta("runs --json").ok().json();
    assert_eq!((&runs[0]["command"], &runs[0]["exit_code"]), (&json!(["false"]), &json!(1)));
    let folder = scratch.home().join("runs").join(runs[0]["run"].as_str().unwrap());
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o077, 0);
    scratch.command("grep").args(["-rq", "hunter2"]).arg(folder).run().exits(1);
}

#[test]
fn two_hundred_runs_at_once_lose_no_record() {
    let scratch = scratch!();
    let start = |number: u32| scratch.regatta(&format!("run -n 1 true {number}")).start();
    for run in Vec::from_iter((0..200).map(start)) {
        assert_eq!(run.wait().exits(0).stderr, "");
    }
    let runs = scratch.regatta("runs --json").ok().json();
    let ended = runs.as_array().unwrap().iter().filter(|run| run["exit_code"] == 0);
    let numbers = ended.map(|run| run["command"][1].as_str().unwrap().parse::<u32>().unwrap());
    assert!(std::collections::BTreeSet::from_iter(numbers).into_iter().eq(0..200));
}

#[test]
fn pruning_keeps_the_newest_and_the_live() {
    let scratch = scratch!();
    let live = scratch.regatta("run -n 1 sleep 600").start();
    regatta_testkit::eventually("it is listed", || {
        scratch.regatta("runs").ok().stdout.contains("live")
    });
    for word in ["old", "new"] {
        scratch.regatta("run -n 1 echo").arg(word).ok();
    }
    scratch.regatta("runs prune --keep 1 --dry-run").ok().says("would delete 1 of 3");
    scratch.regatta("runs prune --keep 1").ok().says("deleted 1 of 3");
    let listed = scratch.regatta("runs").ok().prints("sleep 600").prints("echo new");
    assert_eq!(listed.stdout.lines().count(), 2);
    live.signal(Signal::KILL);
    assert_nothing_survives(&scratch);
    scratch.regatta("runs prune --keep 0").ok().says("deleted 2 of 2");
}

#[test]
fn a_kill_at_any_moment_leaves_every_record_readable() {
    let scratch = scratch!();
    scratch.regatta("run -n 1 echo first").ok();
    for pause in 0..25 {
        let run = scratch.regatta("run -n 2 true").start();
        std::thread::sleep(std::time::Duration::from_millis(pause * 2));
        run.signal(Signal::KILL);
    }
    assert_nothing_survives(&scratch);
    let runs = scratch.regatta("runs --json").ok().json();
    assert_eq!(runs[0]["command"], json!(["echo", "first"]));
    for run in runs.as_array().unwrap() {
        let report = scratch.regatta("report --json").arg(run["run"].as_str().unwrap()).ok();
        assert_eq!(report.json()["run"], run["run"]);
    }
}

/// Runs a failing job in a mount namespace in which `prepare` has spoilt the home.
fn run_in_spoilt_home(scratch: &Scratch, prepare: &str) -> Finished {
    fs::create_dir_all(scratch.home()).unwrap();
    let script = format!("{prepare}; exec \"$0\" run -n 2 --report sh -c 'echo ran; exit 3'");
    let ran =
        scratch.command("unshare").args(["-m", "sh", "-c", &script]).arg(scratch.binary()).run();
    assert_eq!(
        ran.stderr.matches("warning: the run was not recorded").count(),
        1,
        "{}",
        ran.stderr
    );
    ran.exits(3).prints("ran").says(scratch.home().to_str().unwrap())
}

#[test]
fn a_full_or_read_only_home_gives_one_warning() {
    need!(root, "unshare");
    let scratch = scratch!();
    run_in_spoilt_home(&scratch, "mount -t tmpfs -o ro none $REGATTA_HOME").says("Read-only");
    let fill = "mount -t tmpfs -o size=4k none $REGATTA_HOME; cat /dev/zero >$REGATTA_HOME/x 2>&-";
    run_in_spoilt_home(&scratch, fill).says("No space left");
}

#[test]
fn a_limit_on_file_sizes_costs_only_the_record() {
    let scratch = scratch!();
    let script = "(ulimit -f 0; \"$0\" run -n 1 echo ran 2>&1; echo status $?) | cat";
    let ran = scratch.command("sh").args(["-c", script]).arg(scratch.binary()).ok();
    ran.prints("ran\nwarning: the run was not recorded").prints("status 0");
}

#[test]
fn a_hung_home_gives_one_warning() {
    need!("gcc");
    let scratch = scratch!();
    let hang = scratch.write(
        "hang.c",
        "#include <string.h>\n#include <sys/syscall.h>\n#include <unistd.h>\n\
        int mkdir(const char *path, unsigned mode) {\n\
            while (strstr(path, \"regatta-home\")) pause();\n\
            return syscall(SYS_mkdirat, -100, path, mode);\n\
        }\n",
    );
    scratch.command("gcc").args(["-shared", "-fPIC", "-o", "hang.so"]).arg(hang).ok();
    let mut run = scratch.regatta("run -n 2 --report sh -c");
    let ran = run.arg("exit 3").env("LD_PRELOAD", scratch.path("hang.so")).run();
    assert_eq!(
        ran.stderr.matches("warning: the run was not recorded").count(),
        1,
        "{}",
        ran.stderr
    );
    ran.exits(3).says(scratch.home().to_str().unwrap());
}

/// A scratch folder whose home holds the stored record of format 1.
fn with_sample() -> Scratch {
    let scratch = scratch!();
    let sample = root_dir().join("tests/launch/samples/record-1");
    scratch.command("cp").arg("-r").arg(&sample).arg(scratch.home()).ok();
    scratch
}

#[test]
fn a_command_that_cannot_write_leaves_the_users_file_as_it_was() {
    let scratch = with_sample();
    fs::create_dir(scratch.path("out")).unwrap();
    let original = fs::read("/bin/ls").unwrap();
    for (words, file) in [
        ("bind", "program"),
        ("report -o", "page.html"),
        ("predict --machine ethernet-1g -o", "page.html"),
        ("predict --machine ethernet-1g --sweep node.cores=1,2 --csv", "table.csv"),
        ("predict --machine ethernet-1g --perfetto", "timeline.json"),
    ] {
        let path = scratch.write(&format!("out/{file}"), &original);
        let script = format!("(ulimit -f 0; \"$0\" {words} out/{file} 2>&1; echo status $?) | cat");
        let ran = scratch.command("sh").args(["-c", &script]).arg(scratch.binary()).ok();
        ran.prints(&format!("{file}: ")).prints("too large").prints("status 1");
        assert!(fs::read(&path).unwrap() == original, "{words}");
        fs::remove_file(path).unwrap();
        assert_eq!(scratch.path("out").read_dir().unwrap().count(), 0, "{words}");
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let scratch = with_sample();
    let predict = "predict --machine ethernet-1g";
    for words in [
        "runs",
        "ps",
        "doctor",
        "report",
        "report --json",
        "bind --check /bin/ls",
        predict,
        "flow -help",
    ] {
        let (_, closed) = std::io::pipe().unwrap();
        let mut command = scratch.regatta(words);
        let status = command.stdout(closed.try_clone().unwrap()).stderr(closed).status().unwrap();
        assert!(status.success(), "{words}: {status}");
    }
}

#[test]
fn a_record_of_format_1_opens_whole() {
    let scratch = with_sample();
    let report = scratch.regatta("report --json").ok().json();
    assert_eq!((&report["command"][0], &report["exit_code"]), (&json!("./world"), &json!(0)));
    assert_eq!(report["ranks"][1]["host"], "node1");
    assert!(report["io"]["mounts"][0]["opens"].as_u64() > Some(0));
    let calls = report["mpi"]["calls"].as_array().unwrap();
    assert!(calls.iter().any(|call| call["name"] == "MPI_Allreduce" && call["count"] == 2));
    scratch.regatta("report -o page.html").ok();
    scratch.regatta("runs").ok().prints("./world");
    assert_eq!(scratch.regatta("predict --machine ethernet-1g --json").ok().json()["ranks"], 2);
}

#[test]
fn the_doctor_names_a_cure() {
    let scratch = scratch!();
    scratch.regatta("doctor").ok().prints("ok       launching");
    let ran = scratch.regatta("doctor").env("REGATTA_HOME", "/proc/none").env("PATH", "").run();
    ran.exits(1).prints("missing  run records: /proc/none").prints("cure: install Open MPI");
}
