//! Inside a real Slurm, and under other launchers.

use std::process::Command;

use regatta_testkit::{Run, Scratch, Slurm, eventually, need, scratch};

use crate::pools::Pool;
use crate::programs::{MELT, Mpi, example, lammps_under_mpirun, thermo, world};

/// Runs a script, in which `regatta` is ours, as a batch job, and gives its output.
fn batch(scratch: &Scratch, slurm: &Slurm, flags: &str, script: &str) -> String {
    let ours = format!("regatta() {{ '{}' \"$@\"; }}", scratch.binary().display());
    let file = scratch.script("job", &format!("set -e; {ours}; {script}"));
    let mut sbatch = slurm.command(scratch, "sbatch");
    sbatch.args(["--output=job.out", "--time=4"]).args(flags.split(' ')).arg(file).ok();
    wait_until_idle(scratch, slurm);
    scratch.read("job.out")
}

fn wait_until_idle(scratch: &Scratch, slurm: &Slurm) {
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(240);
    while !slurm.command(scratch, "squeue").arg("--noheader").ok().stdout.is_empty() {
        assert!(std::time::Instant::now() < deadline, "jobs are left in the queue");
        std::thread::sleep(std::time::Duration::from_millis(200));
    }
}

#[test]
fn lammps_gives_the_result_of_mpirun_on_four_nodes() {
    need!(root, "slurmctld", "lmp", MELT, "mpirun.openmpi");
    let (scratch, slurm) = (scratch!(), Slurm::up(4));
    let loopback = "--bind-to none --mca btl_tcp_if_include lo --mca mpi_yield_when_idle 1";
    let output =
        batch(&scratch, &slurm, "-N 4 -n 4", &format!("regatta run {loopback} lmp -in {MELT}"));
    assert_eq!(thermo(&output), thermo(&lammps_under_mpirun(&scratch, 4)));
    let report = scratch.regatta("report --json").ok().json();
    let hosts = report["ranks"].as_array().unwrap().iter().map(|rank| rank["host"].clone());
    assert_eq!(Vec::from_iter(hosts), ["n1", "n2", "n3", "n4"]);
}

#[test]
fn a_malleable_example_grows_by_a_node_and_gives_it_back() {
    need!(root, "slurmctld");
    let (scratch, slurm) = (scratch!(), Slurm::up(2));
    let script = format!("regatta run {}", example(&scratch, "malleable").display());
    let output = batch(&scratch, &slurm, "-n 1 -w n1", &script);
    assert_eq!(output, "grew by n2\nworking on n2\nlent n2\nreclaimed n2\ngave back n2\n");
}

#[test]
fn a_job_gets_its_cpus_per_task_and_sees_the_queues() {
    need!(root, "slurmctld");
    let (scratch, slurm) = (scratch!(), Slurm::up(1));
    if !crate::libpmix::build(&scratch).is_empty() {
        let output =
            batch(&scratch, &slurm, "-n 1 -c 2", "regatta run --report-bindings ./services queues");
        let cpus = output.split_once("(cpus ").unwrap().1;
        assert!(cpus.contains(['-', ',']) && cpus.ends_with(")\nmain\n"), "{output}");
    }
}

#[test]
fn a_pool_grows_and_shrinks_through_slurm() {
    need!(root, "slurmctld");
    let (scratch, slurm) = (scratch!(), Slurm::up(2));
    slurm
        .command(&scratch, scratch.binary())
        .args(["pool", "start", "p", "--hosts", "localhost:1"])
        .ok();
    let pool = Pool(&scratch, "p");
    scratch.regatta("pool grow p --nodes 2").ok().says("added n1, n2");
    let ran = scratch.regatta("run --pool p --host n1:1,n2:1 printenv SLURMD_NODENAME").ok();
    assert_eq!(ran.sorted_lines(), ["n1", "n2"]);
    scratch.regatta("pool shrink p --nodes 2").ok();
    wait_until_idle(&scratch, &slurm);
    eventually("one node is left", || pool.status()["nodes"].as_array().unwrap().len() == 1);
}

fn written(mut report: Command) -> (usize, u64) {
    let report = report.ok().json();
    let files = report["io"]["files"].as_array().unwrap().iter();
    let ours = files.filter(|file| file["path"].as_str().unwrap().ends_with("ranks.out"));
    (
        report["ranks"].as_array().unwrap().len(),
        ours.filter_map(|file| file["write_bytes"].as_u64()).sum(),
    )
}

#[test]
fn ranks_that_srun_starts_are_accounted_for_or_named() {
    need!(root, "slurmctld");
    let (scratch, slurm) = (scratch!(), Slurm::up(2));
    scratch.script("write", "head -c 1000 /dev/zero >>ranks.out");
    assert!(
        !batch(&scratch, &slurm, "-N 2 -n 3", "regatta run --report srun ./write")
            .contains("warning")
    );
    assert_eq!(written(scratch.regatta("report --json")), (3, 3000));
    scratch.script("vanish", "[ $SLURM_PROCID = 0 ] || kill -KILL $PPID");
    let output = batch(&scratch, &slurm, "-N 2 -n 2", "regatta run --report srun ./vanish");
    assert!(output.contains("misses 1 of 2 ranks: 1"), "{output}");
}

#[test]
fn ranks_that_mpirun_starts_are_accounted_for() {
    need!(root, "mpirun.openmpi", "mpirun.mpich");
    let scratch = scratch!();
    scratch.script("write", "head -c 1000 /dev/zero >>ranks.out; exec \"$@\"");
    for (mpi, launcher) in [
        (Mpi::Open4, "mpirun.openmpi --allow-run-as-root --oversubscribe"),
        (Mpi::Mpich, "mpirun.mpich"),
    ] {
        let mut run = scratch.regatta(&format!("run --report {launcher} -n 2 ./write"));
        assert_eq!(run.arg(mpi.build(&scratch, "world.c")).ok().stdout, world(2));
        assert_eq!(written(scratch.regatta("report --json")), (2, 2000));
    }
}

#[test]
fn a_heterogeneous_job_gets_ranks_on_every_component() {
    need!(root, "slurmctld");
    let scratch = scratch!();
    let slurm = Slurm::up(2);
    let output = batch(
        &scratch,
        &slurm,
        "-N 1 -n 1 : -N 1 -n 2",
        "regatta run printenv SLURMD_NODENAME | sort | uniq -c | sort",
    );
    let counts: Vec<_> = output.lines().filter_map(|line| line.split_whitespace().next()).collect();
    assert_eq!(counts, ["1", "2"], "{output}");
}
