//! `regatta calibrate`. How close its figures are is measured by `benches/accuracy.py`.

use std::fs;

use regatta_testkit::{Run, need, scratch};

use crate::{number, predict};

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
