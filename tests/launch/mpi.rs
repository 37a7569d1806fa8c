//! Unmodified MPI programs on one node.

use regatta_testkit::{Run, Scratch, have, need, scratch, tool};

use crate::programs::{MELT, Mpi, lammps_under_mpirun, source, thermo, world};

fn check_compiled(file: &str, sizes: &[u32]) {
    let scratch = scratch!();
    for mpi in Mpi::all() {
        let program = mpi.build(&scratch, file);
        for &ranks in sizes {
            let ran = scratch.regatta(&format!("run -n {ranks}")).arg(&program).ok();
            assert_eq!(ran.stdout, world(ranks), "{mpi:?}");
        }
    }
}

fn check_python(sizes: &[u32]) {
    let scratch = scratch!();
    // Debian renames MPICH's library, and mpi4py's own build asks for the usual name.
    let mpich = scratch.command("gcc").arg("-print-file-name=libmpich.so.12").ok().stdout;
    std::os::unix::fs::symlink(mpich.trim(), scratch.path("libmpi.so.12")).unwrap();
    for mpi in Mpi::all() {
        let (python, library) = match mpi {
            Mpi::Open4 => ("/usr/bin/python3".into(), "Open MPI v4"),
            Mpi::Open5 => (tool("openmpi5/bin/python"), "Open MPI v5"),
            Mpi::Mpich => (tool("python/bin/python"), "MPICH"),
        };
        let run = |ranks: u32| {
            let mut command = scratch.regatta(&format!("run -n {ranks}"));
            if mpi == Mpi::Mpich {
                command.env("MPI4PY_MPIABI", "mpich").env("LD_LIBRARY_PATH", scratch.dir());
            }
            command.arg(&python);
            command
        };
        if have(&python) {
            run(1)
                .args(["-c", "from mpi4py import MPI; print(MPI.Get_library_version())"])
                .ok()
                .prints(library);
            for &ranks in sizes {
                assert_eq!(run(ranks).arg(source("world.py")).ok().stdout, world(ranks), "{mpi:?}");
            }
        }
    }
}

#[test]
fn c_programs_see_their_world() {
    check_compiled("world.c", &[1, 4, 16]);
}

#[test]
fn fortran_programs_see_their_world() {
    need!("gfortran");
    check_compiled("world.f90", &[1, 4]);
}

#[test]
fn python_programs_see_their_world() {
    check_python(&[1, 4]);
}

#[test]
#[ignore = "64 polling ranks take minutes on a few cores"]
fn every_language_sees_a_world_of_64() {
    check_compiled("world.c", &[64]);
    check_compiled("world.f90", &[64]);
    check_python(&[64]);
}

#[test]
fn lammps_gives_the_result_of_mpirun() {
    need!("lmp", "mpirun.openmpi", MELT);
    let scratch = scratch!();
    let ours = scratch.regatta("run -n 2 --report lmp -in").arg(MELT).ok();
    assert_eq!(thermo(&ours.stdout), thermo(&lammps_under_mpirun(&scratch, 2)));
}

#[test]
#[ignore = "takes a minute"]
fn hpcc_succeeds() {
    const INPUT: &str = "/usr/share/doc/hpcc/examples/_hpccinf.txt";
    need!("hpcc", INPUT);
    let scratch = scratch!();
    std::fs::copy(INPUT, scratch.path("hpccinf.txt")).unwrap();
    scratch.regatta("run -n 4 hpcc").ok();
    let results = scratch.read("hpccoutf.txt");
    assert!(results.contains("Success=1") && results.contains("CommWorldProcs=4"), "{results}");
}

#[test]
fn open_mpi_spawns() {
    let scratch = scratch!();
    for mpi in Mpi::all().filter(|&mpi| mpi != Mpi::Mpich) {
        // Jobs talk to each other over TCP, which here must stay on loopback.
        let mut run = scratch.regatta("run -n 2 --mca btl_tcp_if_include lo");
        assert_eq!(run.arg(mpi.build(&scratch, "spawn.c")).ok().stdout, world(4), "{mpi:?}");
    }
}

#[test]
fn a_rank_that_fails_ends_the_job_and_is_named() {
    let scratch = scratch!();
    for mpi in Mpi::all() {
        let program = mpi.build(&scratch, "world.c");
        for (fault, code, cause) in [
            ("abort", 7, "aborted the job with status 7"),
            ("crash", 137, "was ended by SIGKILL"),
            ("leave", 1, "exited without calling MPI_Finalize"),
        ] {
            let ran = scratch.regatta("run -n 2").arg(&program).arg(fault).run();
            ran.exits(code).says("error: rank 1 on ").says(cause);
        }
    }
}

fn pml(scratch: &Scratch, flags: &str) -> String {
    let mut run = scratch.regatta(&format!("run -n 1 {flags} sh -c"));
    run.env("HOME", scratch.dir()).arg("printf %s \"$OMPI_MCA_pml\"").ok().stdout
}

#[test]
fn hints_never_replace_a_setting() {
    let scratch = scratch!();
    assert_eq!(pml(&scratch, "--no-hints"), "");
    assert_eq!(pml(&scratch, "--mca pml ucx"), "ucx");
    assert_eq!(pml(&scratch, "--mca pml_ucx_verbose 1"), "");
    scratch.write(".openmpi/mca-params.conf", "\u{feff}# mine\r\npml = ob1\r\n");
    assert_eq!(pml(&scratch, ""), "");
}

#[test]
fn hints_do_not_change_which_transport_wins() {
    let scratch = scratch!();
    for mpi in Mpi::all().filter(|&mpi| mpi != Mpi::Mpich) {
        let program = mpi.build(&scratch, "world.c");
        let winners = ["", "--no-hints"].map(|flag| {
            let verbose = "--mca pml_base_verbose 10 --mca btl_base_verbose 100";
            let ran = scratch.regatta(&format!("run -n 2 {flag} {verbose}")).arg(&program).ok();
            let winner = |line: &str| {
                let choice = line.split_once("selected ").or(line.split_once("bml: Using "))?.1;
                Some(choice.split(' ').next()?.to_owned())
            };
            std::collections::BTreeSet::from_iter(ran.stderr.lines().filter_map(winner))
        });
        assert!(winners[0].len() >= 2, "{winners:?}");
        assert_eq!(winners[0], winners[1], "{mpi:?}");
    }
}
