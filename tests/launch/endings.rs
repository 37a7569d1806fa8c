//! Signals, strangers at the server's socket, and what is left when a job ends.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::path::Path;

use regatta_testkit::{Run, Running, Scratch, eventually, need, scratch};
use rustix::process::{Pid, Signal, kill_process};

use crate::programs::{Mpi, assert_nothing_survives, live_ranks, survivors, world};

#[test]
fn signals_reach_the_ranks_as_sent() {
    let scratch = scratch!();
    let traps = "trap 'echo USR1' USR1; trap 'echo USR2' USR2; trap 'echo TERM; exit 0' TERM";
    scratch.script("wait", &format!("{traps}; echo up; while :; do sleep 0.05; done 2>/dev/null"));
    let mut run = scratch.regatta("run -n 2 ./wait").start();
    run.wait_for("up\nup\n");
    run.signal(Signal::USR1);
    run.wait_for("USR1\nUSR1\n");
    live_ranks(&scratch);
    scratch.regatta("signal last usr2").ok();
    run.wait_for("USR2\nUSR2\n");
    run.signal(Signal::TERM);
    run.wait().exits(0).prints("TERM\nTERM\n");
    scratch.regatta("signal last TERM").run().exits(1).says("is not running");
}

#[test]
fn the_first_rank_to_fail_gives_the_status() {
    let scratch = scratch!();
    scratch.script("job", "[ $PMI_RANK = 2 ] && exit 5; trap '' TERM; sleep 600");
    scratch.regatta("run -n 3 ./job").run().exits(5).says("rank 2 on ").says("status 5");
    assert_nothing_survives(&scratch);
}

#[test]
fn a_daemon_of_a_rank_does_not_outlive_the_job() {
    let scratch = scratch!();
    scratch.script("job", "setsid sh -c 'sleep 600 &' >/dev/null 2>&1");
    scratch.regatta("run -n 2 ./job").ok();
    assert_eq!(survivors(&scratch), [0u32; 0]);
}

pub(crate) fn parent_of(pid: u32) -> u32 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim().parse().unwrap()
}

#[test]
fn nothing_stays_however_the_launcher_is_killed() {
    let scratch = scratch!();
    if !Mpi::Open4.is_installed() {
        return;
    }
    let program = Mpi::Open4.build(&scratch, "world.c");
    scratch.script("job", "setsid sh -c 'sleep 600 &'; exec \"$@\"");
    std::fs::create_dir(scratch.path("tmp")).unwrap();
    for kills_the_worker in [false, true] {
        let mut run = scratch.regatta("run -n 2 ./job");
        let mut run = run.env("TMPDIR", scratch.path("tmp")).arg(&program).arg("hang").start();
        run.wait_for("hanging");
        let rank = live_ranks(&scratch)[0];
        let maps = std::fs::read_to_string(format!("/proc/{rank}/maps")).unwrap();
        let shared = maps.split_whitespace().find(|word| word.starts_with("/dev/shm/regatta"));
        let shared = Path::new(shared.expect("a shared-memory file"));
        let victim = if kills_the_worker { parent_of(rank as u32) } else { run.child.id() };
        kill_process(Pid::from_raw(victim as i32).unwrap(), Signal::KILL).unwrap();
        run.wait().exits(137);
        assert_nothing_survives(&scratch);
        assert_eq!(scratch.path("tmp").read_dir().unwrap().count(), 0);
        assert!(!shared.parent().unwrap().exists(), "{shared:?}");
    }
}

/// A job that tells its server's address, and starts its MPI program once the file `go` exists.
fn waiting_job(scratch: &Scratch) -> (Running, String) {
    let program = Mpi::Open4.build(scratch, "world.c");
    let tell = "echo \"${PMIX_SERVER_URI41#*//} $PMIX_NAMESPACE\" >at.$$; mv at.$$ at";
    scratch.script("job", &format!("{tell}; until [ -e go ]; do sleep 0.02; done; exec \"$@\""));
    let run = scratch.regatta("run -n 2 ./job").arg(program).start();
    eventually("the ranks run", || scratch.path("at").exists());
    (run, scratch.read("at").split(' ').next().unwrap().to_owned())
}

#[test]
fn bad_bytes_end_only_their_connection() {
    need!("mpicc.openmpi");
    let scratch = scratch!();
    let (run, address) = waiting_job(&scratch);
    let header = |length: u32| [[0xff; 4], [0xff; 4], length.to_ne_bytes(), [0; 4]].concat();
    let mut random = fastrand::Rng::with_seed(2);
    let mut noise = |length| Vec::from_iter((0..length).map(|_| random.u8(..)));
    let mut messages = vec![vec![0xff; 3], header(100), header(u32::MAX), noise(100_000)];
    messages.extend((1..60).map(|length| [header(length), noise(length)].concat()));
    for message in messages {
        let mut stream = TcpStream::connect(&address).unwrap();
        let _ = stream.write_all(&message).and_then(|()| stream.shutdown(Shutdown::Write));
        let mut reply = Vec::new();
        let _ = stream.read_to_end(&mut reply);
        assert!(reply.len() <= 4 && reply != [0; 4], "{message:?} was welcomed");
    }
    let _silent = TcpStream::connect(&address).unwrap();
    scratch.write("go", "");
    assert_eq!(run.wait().exits(0).stdout, world(2));
}

#[test]
fn another_user_cannot_connect() {
    need!(root, "mpicc.openmpi", "setpriv", "bash");
    let scratch = scratch!();
    let (run, address) = waiting_job(&scratch);
    // The server waits for its own user to speak, and hangs up on any other at once.
    let listen = |user: &str, seconds: u32| {
        let script = format!("read -t {seconds} </dev/tcp/{}", address.replace(':', "/"));
        let mut command = scratch.command("setpriv");
        command.current_dir("/").args(["--reuid", user, "bash", "-c", &script]).run().code
    };
    assert_eq!((listen("0", 1), listen("65534", 50)), (142, 1));
    scratch.write("go", "");
    assert_eq!(run.wait().exits(0).stdout, world(2));
}
