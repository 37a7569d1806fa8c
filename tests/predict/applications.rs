//! Whole applications record and replay, with the traffic that Open MPI's own monitoring counts.

use std::collections::BTreeMap;
use std::fs;

use regatta_testkit::{Run, Scratch, need, scratch};

use crate::{assert_near, compile, items, number, predict, recorded, trace};

const LAMMPS: &str = "/usr/share/lammps/examples";

/// Messages and bytes, by sender and receiver.
type Matrix = BTreeMap<(u64, u64), (u64, u64)>;

/// The monitor's lines of one kind: `E` for the program's own sends, `I` for those of collectives.
fn monitored(scratch: &Scratch, ranks: u32, kind: &str) -> Matrix {
    let text: String = (0..ranks).map(|rank| scratch.read(&format!("seen.{rank}.prof"))).collect();
    let lines = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let cell = |words: Vec<&str>| {
        let [from, to, bytes, messages] = [1, 2, 3, 5].map(|at| words[at].parse().unwrap());
        ((from, to), (messages, bytes))
    };
    lines.filter(|words| words.first() == Some(&kind)).map(cell).collect()
}

fn total(matrix: &Matrix) -> (u64, u64) {
    matrix.values().fold((0, 0), |sum, cell| (sum.0 + cell.0, sum.1 + cell.1))
}

/// Runs a program under the recorder and the monitor at once, and compares them.
fn check(scratch: &Scratch, ranks: u32, words: &str) {
    let run = trace(scratch, ranks, words)
        .env("OMPI_MCA_pml_monitoring_enable", "2")
        .env("OMPI_MCA_pml_monitoring_enable_output", "3")
        .env("OMPI_MCA_pml_monitoring_filename", "seen")
        .ok();
    let cell = |cell: &serde_json::Value| {
        let get = |key: &str| number(&cell[key]) as u64;
        ((get("from"), get("to")), (get("messages"), get("bytes")))
    };
    let mpi = recorded(scratch);
    let ours: Matrix = items(&mpi["matrix"]).iter().map(cell).collect();
    let theirs = monitored(scratch, ranks, "E");

    let hint = run.stderr.lines().find_map(|line| line.split_once("regatta predict "));
    let prediction = predict(scratch, hint.expect("the run suggests a prediction").1);
    assert_eq!(prediction["complete"], true);
    assert_eq!(prediction["unmodelled"], serde_json::json!([]));
    let ((messages, bytes), inner) = (total(&theirs), total(&monitored(scratch, ranks, "I")));
    let replayed = (number(&prediction["messages"]), number(&prediction["bytes"]));
    let all = ((messages + inner.0) as f64, (bytes + inner.1) as f64);
    if items(&mpi["calls"]).iter().any(|call| call["name"] == "MPI_Alltoallv") {
        // The monitor takes this collective's messages for the program's own.
        assert_eq!(replayed, all, "{words}");
    } else {
        assert_eq!(ours, theirs, "{words}");
        assert_near(replayed.1, all.1, 0.001, "bytes, with those of collectives");
    }
}

fn lammps(example: &str, ranks: u32, steps: u32) {
    need!("lmp", LAMMPS);
    let scratch = scratch!();
    let input = fs::read_to_string(format!("{LAMMPS}/{example}/in.{example}")).unwrap();
    let shorter = |line: &str| match line.split_whitespace().next() {
        Some("run") => format!("run {steps}\n"),
        _ => format!("{line}\n"),
    };
    scratch.write("input", input.lines().map(shorter).collect::<String>());
    check(&scratch, ranks, "lmp -in input -log none");
}

#[test]
fn lammps_melt() {
    lammps("melt", 4, 250);
}

#[test]
fn lammps_crack() {
    lammps("crack", 2, 300);
}

#[test]
fn lammps_indent() {
    lammps("indent", 3, 300);
}

#[test]
fn hpcc() {
    const INPUT: &str = "/usr/share/doc/hpcc/examples/_hpccinf.txt";
    need!("hpcc", INPUT);
    let scratch = scratch!();
    let input = fs::read_to_string(INPUT).unwrap();
    let smaller = input.replace("1000         Ns", "200 Ns").replace("2            Ps", "1 Ps");
    scratch.write("hpccinf.txt", smaller);
    check(&scratch, 2, "hpcc");
    assert!(scratch.read("hpccoutf.txt").contains("Success=1"));
}

fn example(name: &str, sizes: [u32; 3]) {
    need!("mpicc.openmpi");
    let scratch = scratch!();
    compile(&scratch, "mpicc.openmpi", &format!("examples/predict/{name}.c"), &["-O2"]);
    for (size, ranks) in sizes.into_iter().zip([4, 4, 2]) {
        check(&scratch, ranks, &format!("./program {size}"));
    }
}

#[test]
fn matrix_multiply() {
    example("matmul", [250, 500, 1000]);
}

#[test]
fn table_update() {
    example("table", [15, 20, 25]);
}
