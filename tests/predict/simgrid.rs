//! SimGrid's plain model as a second opinion, on its traces and on ours.

use regatta_testkit::{Run, Scratch, need, root_dir, scratch};

use crate::{assert_near, compile, number, predict, trace};

fn make_trace(scratch: &Scratch, folder: &str, words: &str) {
    let mut make = scratch.command(root_dir().join("tests/rigs/make-trace"));
    make.args(words.split(' ')).arg(folder).ok();
}

/// Checks our time for the trace in `folder` against that of `smpirun -replay`.
fn agrees(scratch: &Scratch, folder: &str, what: &str) {
    let ours = predict(scratch, &format!("{folder}/traces.txt --machine {folder}/platform.xml"));
    let words = format!(
        "-np {} -platform platform.xml -hostfile hostfile -replay traces.txt \
         --cfg=network/model:CM02 --cfg=network/crosstraffic:0",
        ours["ranks"]
    );
    let mut smpirun = scratch.command("smpirun");
    let log = smpirun.current_dir(scratch.path(folder)).args(words.split(' ')).ok().stderr;
    let (_, time) = log.split_once("Simulation time ").unwrap_or_else(|| panic!("{log}"));
    let time = time.split_whitespace().next().unwrap().parse().unwrap();
    assert_near(number(&ours["predicted_s"]), time, 0.02, what);
}

#[test]
fn synthetic_traces_take_the_same_time_within_2_percent() {
    need!("smpirun", "python3");
    for pattern in ["halo3d", "allreduce", "alltoall"] {
        // With no compute, the networks alone are compared: small, large and uneven.
        for size in ["8 --bytes 1024", "16 --bytes 8192", "12 --bytes 1048576"] {
            let scratch = scratch!();
            let words = format!("{pattern} --compute-us 0 --gbit 1 --latency-us 5 --ranks {size}");
            make_trace(&scratch, "t", &words);
            agrees(&scratch, "t", &words);
        }
    }
}

#[test]
fn simgrid_replays_a_recording_that_we_export() {
    need!("smpirun", "python3", "mpicc.openmpi");
    let scratch = scratch!();
    compile(&scratch, "mpicc.openmpi", "examples/predict/corner-turn.c", &["-O2"]);
    trace(&scratch, 4, "./program 512").ok();
    make_trace(&scratch, "t", "halo3d --ranks 4 --gbit 1");
    scratch.regatta("predict last --simgrid t").ok();
    assert!(scratch.read("t/ranks/3.txt").contains("3 alltoall 131072 131072"));
    agrees(&scratch, "t", "the corner turn");
}
