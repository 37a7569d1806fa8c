use regatta_testkit::{need, root_dir};

use super::*;

pub(crate) fn example(name: &str) -> Scratch {
    let scratch = scratch!();
    scratch
        .command("cp")
        .arg("-r")
        .arg(root_dir().join("examples").join(name).join("."))
        .arg(".")
        .ok();
    scratch
}

#[test]
fn the_mandelbrot_picture_does_not_depend_on_its_tiling() {
    let scratch = example("mandelbrot");
    flow(&scratch, "mandelbrot.swift -tiles=1 -side=24").ok();
    let whole = scratch.read("mandelbrot.ppm");
    flow(&scratch, "mandelbrot.swift -tiles=3 -side=8").ok().says("Finished successfully:10");
    assert_eq!(scratch.read("mandelbrot.ppm"), whole);
    assert_eq!(whole.split_whitespace().count(), 4 + 24 * 24 * 3);
}

#[test]
fn in_the_lammps_sweep_pressure_rises_with_temperature() {
    need!("lmp");
    let scratch = example("lammps-sweep");
    flow(&scratch, "sweep.swift -steps=300").ok();
    let table = scratch.read("table.txt");
    let dense = table.lines().filter(|row| row.contains(" 0.8 "));
    let pressures: Vec<f64> =
        dense.map(|row| row.split(' ').nth(2).unwrap().parse().unwrap()).collect();
    assert!(pressures.len() == 3 && pressures.is_sorted() && table.lines().count() == 7, "{table}");
}

#[test]
#[ignore = "downloads two conda environments"]
fn adding_a_sample_to_the_sheet_runs_only_its_tasks_and_the_gather() {
    need!("micromamba");
    let scratch = example("sample-sheet");
    scratch.regatta("flow samples.swift").ok().says("Finished successfully:5");
    scratch.write("samples.csv", scratch.read("samples.csv") + "skin,reads/skin.fa\n");
    scratch.regatta("flow -resume last").ok();
    assert_eq!(report(&scratch)["tasks"]["done"], 3);
    assert_eq!(scratch.read("table.tsv").lines().count(), 3);
}
