//! The commands that the manual shows.

use std::{env, fs};

use regatta_testkit::{Finished, Run, need, root_dir, scratch, tool};

/// The text of a page's blocks in one language.
fn blocks(page: &str, language: &str) -> String {
    let text = fs::read_to_string(root_dir().join("docs").join(page)).unwrap();
    let opening = format!("{language}\n");
    text.split("```").skip(1).step_by(2).filter_map(|block| block.strip_prefix(&opening)).collect()
}

/// Runs a page's commands in a copy of the examples.
fn follow(page: &str) -> Finished {
    let scratch = scratch!();
    scratch.command("cp").arg("-r").arg(root_dir().join("examples/predict/.")).arg(".").ok();
    let folder = scratch.binary().parent().unwrap().display();
    let path = format!("{folder}:{}", env::var("PATH").unwrap());
    scratch.command("sh").env("PATH", path).args(["-ec", &blocks(page, "sh")]).ok()
}

#[test]
fn predicting() {
    need!("mpicc");
    let shown = follow("predict.md").prints("for 4 ranks on 4 nodes of ethernet-1g");
    shown
        .prints("cheapest within 1 s")
        .prints("without the FPGAs")
        .prints("  storage  ")
        .prints("as recorded: ");
}

#[test]
fn scaling() {
    need!("mpicc");
    let shown = follow("scaling.md").prints("a grid of 2 dimensions, with a fixed problem");
    shown.prints("ask for").prints("512 ranks are the fewest that should finish within 20 minutes");
}

#[test]
fn traces() {
    need!("mpicc");
    follow("traces.md").prints("for 2 ranks on 2 nodes of sci");
}

#[test]
fn caches() {
    need!("cc", "valgrind");
    follow("cache.md").prints("worth making non-temporal");
}

#[test]
fn machine_files() {
    let scratch = scratch!();
    scratch.write("m.toml", blocks("machines.md", "toml"));
    scratch.write("idle.txt", "16 compute 1\n");
    scratch.regatta("predict idle.txt --machine m.toml").ok().prints("17 ranks on 2 nodes");
}

#[test]
#[ignore = "takes minutes"]
fn studies() {
    need!("mpicc", "valgrind", tool("python/bin/python"));
    let scratch = scratch!();
    let mut studies = scratch.command(tool("python/bin/python"));
    studies.arg(root_dir().join("examples/predict/studies.py")).arg(scratch.binary()).arg("plots");
    // The watchdog is too short for an unoptimised build.
    assert!(studies.status().unwrap().success());
    for plot in fs::read_dir(root_dir().join("docs/plots")).unwrap() {
        assert!(scratch.path("plots").join(plot.unwrap().file_name()).exists());
    }
}
