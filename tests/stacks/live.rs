//! `regatta stacks` on a job that goes on.

use regatta_testkit::{Run, Running, Scratch, eventually, need, scratch};
use rustix::process::Signal;
use serde_json::Value;

use crate::rig::{Program, regatta};

pub(crate) fn stacks(scratch: &Scratch) -> Option<Value> {
    serde_json::from_str(&regatta(scratch, "stacks --json").run().stdout).ok()
}

pub(crate) fn functions(group: &Value) -> Vec<&str> {
    let frames = group["frames"].as_array().into_iter().flatten();
    frames.map(|frame| frame["function"].as_str().unwrap()).collect()
}

pub(crate) fn end(job: Running) {
    job.signal(Signal::INT);
    job.wait();
}

#[test]
fn the_odd_rank_comes_first_with_its_inlined_function_also_behind_a_script() {
    need!("mpicc.openmpi", "setpriv");
    let scratch = scratch!();
    let program = Program::build(&scratch, "mpicc.openmpi");
    let words = format!("run -n 4 --oversubscribe sh -c '{} loop; true'", program.command);
    let mut job = regatta(&scratch, &words).start();
    job.wait_for("started");
    let is_settled = |groups: &Value| {
        functions(&groups[0]) == ["spin", "step", "main"]
            && functions(&groups[1]) == ["MPI_Allreduce", "step", "main"]
            && groups[1]["ranks"] == serde_json::json!([0, 2, 3])
    };
    eventually("the ranks settle", || {
        stacks(&scratch).is_some_and(|all| is_settled(&all["groups"]))
    });
    regatta(&scratch, "stacks")
        .ok()
        .prints("rank 1 is in spin at troubles.c:13\n")
        .prints("another thread of");
    end(job);
    regatta(&scratch, "stacks").ok().prints("spin at troubles.c:13").says("its last capture");
}

#[test]
fn captures_change_nothing_in_sleeps_pipes_or_the_exit_status() {
    need!("/usr/bin/python3", "setpriv");
    let scratch = scratch!();
    let script = "import ctypes, os, select, threading
libc, (reader, writer), poller = ctypes.CDLL(None), os.pipe(), select.epoll()
def write(): assert os.write(writer, bytes(1 << 20)) == 1 << 20
thread = threading.Thread(target=write); thread.start()
print('started', flush=True)
while not os.path.exists('go'): assert libc.epoll_wait(poller.fileno(), bytes(64), 1, 50) == 0
assert len(os.fdopen(reader, 'rb').read(1 << 20)) == 1 << 20
thread.join(); raise SystemExit(7)";
    scratch.write("a.py", script);
    let mut job = regatta(&scratch, "run -n 1 /usr/bin/python3 a.py").start();
    job.wait_for("started");
    for _ in 0..20 {
        let all = stacks(&scratch).unwrap();
        assert_eq!(functions(&all["groups"][0]).last(), Some(&"<module>"), "{all:#}");
        assert!(functions(&all["other_threads"][0]).contains(&"Thread._bootstrap"), "{all:#}");
    }
    scratch.write("go", "");
    assert!(!job.wait().exits(7).stderr.contains("Error"));
}

#[test]
fn a_run_without_a_capture_says_so() {
    let scratch = scratch!();
    scratch.regatta("run -n 1 true").ok();
    scratch.regatta("stacks").run().exits(1).says("no stacks were captured");
}
