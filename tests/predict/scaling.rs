//! `predict --ranks`: real programs are recorded small, extended, and compared with a real larger run.

use std::collections::BTreeMap;
use std::fs;

use regatta_testkit::{Run, Scratch, need, scratch};

use crate::{assert_near, compile, items, number, predict, trace};

/// Records `words` on `ranks` ranks, and returns the run's id.
fn record(scratch: &Scratch, ranks: u32, words: &str) -> String {
    let run = trace(scratch, ranks, words).ok();
    let (_, hint) =
        run.stderr.split_once("regatta predict ").expect("the run suggests a prediction");
    hint.split(' ').next().unwrap().to_owned()
}

/// The bytes that a rank of an exported trace sends to each peer.
fn sent(scratch: &Scratch, folder: &str, rank: u32) -> BTreeMap<u32, f64> {
    let mut sent = BTreeMap::new();
    for line in scratch.read(&format!("{folder}/ranks/{rank}.txt")).lines() {
        if let [_, "send" | "isend", peer, tag, bytes, _] = line.split(' ').collect::<Vec<_>>()[..]
        {
            // Tags from 2^30 up are those of collectives that were written as messages.
            if tag.parse::<u32>().unwrap() < 1 << 30 {
                *sent.entry(peer.parse().unwrap()).or_default() += bytes.parse::<f64>().unwrap();
            }
        }
    }
    sent
}

/// Extends the first two sizes to the third, and compares each rank's peers and bytes.
fn check(scratch: &Scratch, sizes: [u32; 3], words: &str) {
    let [small, medium, large] = sizes.map(|ranks| record(scratch, ranks, words));
    let ranks = sizes[2];
    let study = predict(scratch, &format!("{small} {medium} --ranks {ranks} --simgrid extended"));
    let real = predict(scratch, &format!("{large} --machine infiniband-hdr-128 --simgrid real"));
    assert_near(number(&study["scaling"][0]["bytes"]), number(&real["bytes"]), 0.05, "all bytes");
    for rank in 0..ranks {
        let [found, expected] = ["extended", "real"].map(|folder| sent(scratch, folder, rank));
        assert!(found.keys().eq(expected.keys()), "rank {rank}: {found:?}, not {expected:?}");
        assert_near(found.values().sum(), expected.values().sum(), 0.05, &format!("rank {rank}"));
    }
}

fn example(name: &str, sizes: [u32; 3], arguments: &str) {
    need!("mpicc.openmpi");
    let scratch = scratch!();
    compile(&scratch, "mpicc.openmpi", &format!("examples/predict/{name}.c"), &["-O2"]);
    check(&scratch, sizes, &format!("./program {arguments}"));
}

#[test]
fn a_halo() {
    example("heat", [4, 9, 20], "600 10");
}

#[test]
fn a_transpose() {
    example("corner-turn", [2, 4, 16], "256");
}

#[test]
fn a_master_with_workers() {
    example("farm", [3, 5, 12], "100");
}

#[test]
#[ignore = "runs 64 ranks"]
fn lammps() {
    const MELT: &str = "/usr/share/lammps/examples/melt/in.melt";
    need!("lmp", MELT);
    let scratch = scratch!();
    scratch.write("input", fs::read(MELT).unwrap());
    check(&scratch, [8, 27, 64], "lmp -in input -log none");
}

#[test]
fn real_times_alone_are_shown_as_a_table_json_and_a_page() {
    let scratch = scratch!();
    let words = "--measured 64=1h --measured 128=1900 --ranks 512,256 --set node.cores=64";
    let shown = scratch.regatta(&format!("predict {words} -o s.html")).ok();
    shown.prints("core-hours").prints("stay above 70% efficient; ask for 8 nodes");
    assert!(scratch.read("s.html").contains("Core-hours"));
    let network_only = "predict --measured 48=10h --ranks 96 --machine infiniband-edr";
    scratch.regatta(network_only).ok().prints("this machine has one rank a node");
    let json = predict(&scratch, words);
    for (row, ranks) in items(&json["scaling"]).iter().zip([256, 512]) {
        let [low, likely, high] = ["low_s", "predicted_s", "high_s"].map(|key| number(&row[key]));
        assert!(row["ranks"] == ranks && low < likely && likely < high, "{row}");
        assert_near(
            number(&row["efficiency"]),
            64.0 * 3600.0 / f64::from(ranks) / likely,
            1e-9,
            "efficiency",
        );
    }
    let refused = |words| scratch.regatta(&format!("predict {words}")).run();
    refused("--measured 64 --ranks 128").exits(2).says("write RANKS=SECONDS");
    refused("--measured 64=10").exits(2).says("--ranks");
    refused("a b --machine sci").exits(1).says("give --ranks");
}
