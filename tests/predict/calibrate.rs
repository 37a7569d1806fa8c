//! `regatta calibrate`. How close its figures are is measured by `benches/accuracy.py`.

use std::fs;

use regatta_testkit::{Run, TwoHosts, need, scratch};

use crate::{assert_near, compile, number, predict};

#[test]
fn one_node_is_measured_into_a_machine_that_predict_takes() {
    need!("mpicc.openmpi");
    let scratch = scratch!();
    scratch
        .regatta("calibrate --mpicc mpicc.openmpi -o out/none.toml")
        .run()
        .exits(1)
        .says("out/none.toml");
    scratch
        .regatta("calibrate --mpicc false -o here.toml")
        .run()
        .exits(1)
        .says("could not compile");
    assert_eq!(fs::read_dir(scratch.dir()).unwrap().count(), 0);

    let words = "calibrate --mpicc mpicc.openmpi --hosts localhost:2 -o here.toml";
    scratch.regatta(words).ok().prints("library = \"openmpi\"").prints("cores = 2");
    assert!(!scratch.read("here.toml").contains("[network]"));
    scratch.write("ping.txt", "0 send 1 0 1e6\n1 recv 0 0 1e6\n");
    assert!(number(&predict(&scratch, "ping.txt --machine here.toml")["predicted_s"]) > 0.0);
}

#[test]
fn two_hosts_are_measured_and_their_traces_come_together() {
    need!(root, "ip", "mpicc.openmpi");
    let (scratch, hosts) = (scratch!(), TwoHosts::up());
    let across = |command: &str, words: &str| {
        let mut regatta = hosts.command(&scratch, 0, scratch.binary());
        regatta.args([command, "--hosts", "192.0.2.1:1,192.0.2.2:1", "--rsh"]).arg(TwoHosts::rsh());
        regatta.args(words.split(' ')).env("OMPI_MCA_btl", "tcp,self");
        // Each host would bind its rank to the same core, where spinning wastes a time slice.
        regatta.env("OMPI_MCA_mpi_yield_when_idle", "1").ok()
    };
    across("calibrate", "--mpicc mpicc.openmpi -o link.toml").prints("protocol = \"tcp\"");
    compile(&scratch, "mpicc.openmpi", "examples/predict/matmul.c", &["-O2"]);
    across("run", "--trace ./program 100");
    let prediction = predict(&scratch, "--machine link.toml --fidelity packet");
    assert_eq!([&prediction["nodes"], &prediction["bytes"]], [2, 160_000]);
}

#[test]
fn two_ranks_on_one_core_are_noticed() {
    need!("mpicc.openmpi", "taskset");
    let scratch = scratch!();
    let mut pinned = scratch.command("taskset");
    pinned.args(["-c", "0"]).arg(scratch.binary()).env("OMPI_MCA_mpi_yield_when_idle", "1");
    pinned.args("calibrate --mpicc mpicc.openmpi --hosts localhost:2 -o here.toml".split(' '));
    pinned.ok().says("the measurement was disturbed").prints("disturbed = true");
    assert!(!scratch.read("here.toml").contains("latency = \"0 s\""));
    scratch.write("ping.txt", "0 send 1 0 8\n1 recv 0 0 8\n");
    scratch
        .regatta("predict ping.txt --machine here.toml")
        .ok()
        .prints("calibration was disturbed");
}

#[test]
fn a_benchmark_s_output_becomes_a_machine_and_is_never_overwritten() {
    let scratch = scratch!();
    let output = "# OSU MPI Latency Test v7.5\n# Size  Avg Latency(us)\n8  2.00\n4194304  400.00\n";
    scratch.write("osu.out", output);
    let words = "calibrate --from osu.out --ranks-per-node 1 --set noise.length=0 -o";
    scratch
        .regatta(&format!("{words} osu.out"))
        .run()
        .exits(1)
        .says("would replace the measurements");
    assert_eq!(scratch.read("osu.out"), output);
    scratch.regatta(&format!("{words} m.toml")).ok().prints("network.times from osu.out:1");
    scratch.write("ping.txt", "0 send 1 0 8\n1 recv 0 0 8\n");
    let prediction = predict(&scratch, "ping.txt --machine m.toml");
    assert_near(number(&prediction["predicted_s"]), 2e-6, 0.01, "the measured latency");
    assert!(number(&prediction["low_s"]) < 2e-6 && 2e-6 < number(&prediction["high_s"]));
}
