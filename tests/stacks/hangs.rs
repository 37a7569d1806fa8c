//! Jobs that hang, and jobs that only look as if they did.

use regatta_testkit::{Run, Scratch, Slurm, TwoHosts, need, scratch};
use rustix::process::Signal;

use crate::rig::{Program, as_nobody, findings, regatta};

const HANGS: [(&str, &str); 5] = [
    ("cycle", "deadlock"),
    ("skip", "deadlock"),
    ("mismatch", "deadlock"),
    ("tag", "deadlock"),
    ("loop", "stalled"),
];

/// Runs a trouble until `--stall` tells of it, and ends it as a batch system would.
fn check_hang(scratch: &Scratch, program: &Program, (trouble, kind): (&str, &str)) {
    let words = format!("run -n 3 --oversubscribe --stall 2 {} {trouble}", program.command);
    let mut job = regatta(scratch, &words).start();
    job.wait_for(&format!("warning: {kind}: "));
    job.signal(Signal::TERM);
    job.wait().exits(143);
    program.check(scratch, &findings(scratch)[0], trouble, kind);
}

#[test]
fn a_hang_names_its_rank_and_line_in_each_language() {
    need!("mpicc.openmpi", "mpicc.mpich", "mpif90.mpich", "setpriv");
    for (compiler, hang) in
        ["mpicc.mpich", "mpicc.openmpi", "mpif90.mpich", ""].into_iter().zip(HANGS)
    {
        let scratch = scratch!();
        check_hang(&scratch, &Program::build(&scratch, compiler), hang);
    }
}

#[test]
#[ignore = "takes minutes"]
fn every_hang_names_its_rank_and_line_in_every_language_and_library() {
    need!("mpif90.openmpi", "mpif90.mpich", "setpriv");
    for compiler in ["mpicc.openmpi", "mpicc.mpich", "mpif90.openmpi", "mpif90.mpich", ""] {
        let scratch = scratch!();
        let program = Program::build(&scratch, compiler);
        for hang in HANGS {
            check_hang(&scratch, &program, hang);
        }
    }
}

#[test]
fn the_stacks_of_two_hosts_are_merged() {
    need!(root, "mpicc.mpich", "sshd");
    let (scratch, hosts) = (scratch!(), TwoHosts::up());
    let program = Program::build(&scratch, "mpicc.mpich");
    let [first, second] = TwoHosts::ADDRESSES;
    let both = format!("{first}:1,{second}:2");
    let mut run = hosts.command(&scratch, 0, scratch.binary());
    run.env("UCX_TLS", "mm,self");
    run.args(["run", "-n", "3", "--oversubscribe", "--stall", "2", "--host", &both, "--rsh"]);
    let mut job = run.arg(TwoHosts::rsh()).args([&program.command, "loop"]).start();
    job.wait_for("warning: stalled: Rank 1 computes in spin at troubles.c:13; ranks 0,2 wait in MPI_Allreduce");
    job.signal(Signal::TERM);
    job.wait();
}

#[test]
fn a_loop_that_is_always_in_one_call_is_not_hung_when_its_time_runs_out() {
    need!("mpicc.openmpi", "setpriv");
    let scratch = scratch!();
    let program = Program::build(&scratch, "mpicc.openmpi");
    let words =
        format!("run -n 2 --oversubscribe --stall 2 --timeout 5 {} healthy", program.command);
    let said = regatta(&scratch, &words).run().exits(124).says("time-limit: ").stderr;
    assert!(!said.contains("deadlock") && !said.contains("stalled"), "{said}");
    assert_eq!(findings(&scratch)[0]["kind"], "time-limit");
}

#[test]
fn a_rank_that_is_stuck_on_a_file_names_it_and_goes_on_unharmed() {
    need!("setpriv");
    let scratch = scratch!();
    as_nobody(&scratch);
    scratch.command("mkfifo").args(["-m", "666", "pipe"]).ok();
    let mut job = regatta(&scratch, "run -n 1 --stall 1 sh -c 'cat pipe; echo after'").start();
    job.wait_for(&format!(
        "Rank 0 is blocked in the open of {}, on /",
        scratch.path("pipe").display()
    ));
    scratch.write("pipe", "data\n");
    job.wait().exits(0).prints("data\nafter\n");
}

#[test]
#[ignore = "takes over a minute"]
fn the_log_of_a_batch_job_that_meets_its_limit_has_the_diagnosis() {
    need!(root, "sbatch", "mpicc.openmpi", "setpriv");
    let (scratch, slurm) = (scratch!(), Slurm::up(2));
    let program = Program::build(&scratch, "mpicc.openmpi");
    let regatta = as_nobody(&scratch);
    let (as_user, binary) = regatta.rsplit_once(' ').unwrap();
    let folder = slurm.conf().parent().unwrap().to_owned();
    let script = format!(
        "chmod 755 {}; {as_user} sbatch -N 2 -n 3 -t 1 -o log --wrap '{binary} run {} tag'",
        folder.display(),
        program.command
    );
    slurm.command(&scratch, "sh").args(["-ec", &script]).ok();
    std::thread::sleep(std::time::Duration::from_secs(40));
    regatta_testkit::eventually("the log has the diagnosis", || {
        scratch.read("log").contains("deadlock: Rank 1 waits in MPI_Recv at troubles.c:29")
    });
}
