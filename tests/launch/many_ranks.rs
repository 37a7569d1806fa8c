//! Nodes with so many ranks that several threads start them.

use regatta_testkit::{Run, scratch};
use rustix::process::{Pid, Signal, kill_process};

use crate::programs::{assert_nothing_survives, live_ranks};

#[test]
fn each_rank_has_its_own_variables_once_and_is_listed_with_its_own_pid() {
    let scratch = scratch!();
    let count = "$(tr '\\0' '\\n' </proc/$$/environ | grep -c ^MPI_LOCALRANKID=)";
    let script = format!("echo {count} $$ >seen$MPI_LOCALRANKID; echo up; exec sleep 600");
    scratch.script("job", &script);
    let mut run = scratch.regatta("run -n 40 ./job").env("MPI_LOCALRANKID", "stale").start();
    run.wait_for(&"up\n".repeat(40));
    let seen = Vec::from_iter((0..40).map(|rank| scratch.read(&format!("seen{rank}"))));
    assert_eq!(seen, Vec::from_iter(live_ranks(&scratch).iter().map(|pid| format!("1 {pid}\n"))));
}

#[test]
fn the_first_rank_that_cannot_start_is_named_and_the_others_are_ended() {
    let scratch = scratch!();
    scratch.script("broken", "");
    scratch.command("sh").args(["-c", "echo '#!/gone' >broken"]).ok();
    let ran = scratch.regatta("run -n 20 sleep 600 : -n 2 ./broken : -n 20 sleep 600").run();
    ran.exits(127).says("rank 20 ").says("its interpreter was not found");
    assert_nothing_survives(&scratch);
}

#[test]
fn no_rank_and_no_daemon_outlives_a_launcher_that_is_killed() {
    let scratch = scratch!();
    scratch.script("job", "setsid sh -c 'sleep 600 &'; echo up; exec sleep 600");
    for kills_the_guard in [false, true] {
        let mut run = scratch.regatta("run -n 16 ./job").start();
        run.wait_for(&"up\n".repeat(16));
        let launcher = crate::endings::parent_of(live_ranks(&scratch)[0] as u32);
        let victim = if kills_the_guard { run.child.id() } else { launcher };
        kill_process(Pid::from_raw(victim as i32).unwrap(), Signal::KILL).unwrap();
        run.wait().exits(137);
        assert_nothing_survives(&scratch);
    }
}
