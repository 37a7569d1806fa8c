//! MPI libraries other than the system's, and PyTorch, with no variable set by the user.

use std::path::PathBuf;

use regatta_testkit::{Run, Scratch, TwoHosts, have, need, scratch, tool};

use crate::nodes;
use crate::programs::{source, world};

/// Compiles a program against the library of a conda environment.
fn build(scratch: &Scratch, environment: &str, file: &str) -> PathBuf {
    let program = scratch.path(&format!("{file}.{environment}"));
    let libraries = tool(environment).join("lib");
    let mut gcc = scratch.command("gcc");
    gcc.arg(source(file)).arg("-o").arg(&program);
    gcc.arg(format!("-Wl,-rpath,{}", libraries.display()));
    if environment == "conda-impi" {
        // Intel's runtime has no header, and the ABI of MPICH.
        gcc.args(
            scratch
                .command("pkg-config")
                .args(["--cflags", "mpich"])
                .ok()
                .stdout
                .split_whitespace(),
        );
        gcc.arg(libraries.join("libmpi.so.12")).ok();
    } else {
        gcc.arg("-I").arg(tool(environment).join("include"));
        gcc.arg("-L").arg(libraries).arg("-lmpi").ok();
    }
    program
}

/// What each library's own setup script would set, and what keeps its traffic on this host.
fn variables(environment: &str) -> Vec<(&'static str, PathBuf)> {
    let mut variables =
        vec![("OMPI_MCA_btl_tcp_if_include", "lo".into()), ("FI_TCP_IFACE", "lo".into())];
    if environment == "conda-impi" {
        variables.push(("I_MPI_ROOT", tool(environment)));
        variables.push(("FI_PROVIDER_PATH", tool(environment).join("lib")));
    }
    variables
}

fn check_on_one_host(environment: &str, file: &str, ranks: u32) {
    if have(tool(environment).join("lib")) {
        let scratch = scratch!();
        let mut run = scratch.regatta(&format!("run -n {ranks}"));
        run.envs(variables(environment)).arg(build(&scratch, environment, file));
        assert_eq!(run.ok().stdout, world(4), "{environment}");
        if file == "spawn.c" {
            assert_eq!(run.arg("multiple").ok().stdout, world(4), "{environment}");
        }
    }
}

#[test]
fn open_mpi_with_pmix_3_runs_and_spawns() {
    check_on_one_host("conda-openmpi-4.0.5", "world.c", 4);
    check_on_one_host("conda-openmpi-4.0.5", "spawn.c", 2);
}

#[test]
fn mpich_5_runs_and_spawns() {
    check_on_one_host("conda-mpich-5", "world.c", 4);
    check_on_one_host("conda-mpich-5", "spawn.c", 2);
}

#[test]
fn ranks_exchange_values_over_pmi_2() {
    need!("python3");
    let ran = scratch!().regatta("run -n 2 python3").arg(source("pmi2.py")).ok();
    assert_eq!(ran.sorted_lines(), ["0 of;1 shared", "1 of;0 shared"]);
}

#[test]
#[ignore = "needs five MPI libraries from conda-forge"]
fn every_library_runs_on_one_host_and_on_two() {
    need!(root);
    let scratch = scratch!();
    let hosts = TwoHosts::up();
    for environment in [
        "conda-openmpi-4.0.5",
        "conda-openmpi-4.1.6",
        "conda-mpich-5",
        "conda-mvapich",
        "conda-impi",
    ] {
        if have(tool(environment).join("lib")) {
            check_on_one_host(environment, "world.c", 4);
            let mut run = nodes::run(&scratch, &hosts, 2, "");
            let of_library =
                variables(environment).into_iter().filter(|(_, value)| value.is_absolute());
            run.env_remove("UCX_TLS").envs(of_library).arg(build(&scratch, environment, "world.c"));
            assert_eq!(run.ok().stdout, world(4), "{environment}");
        }
    }
}

#[test]
#[ignore = "takes many minutes, and needs MPI4PY_TESTS to name the folder `test` of mpi4py's source"]
fn mpi4pys_own_tests_end_as_under_each_librarys_launcher() {
    let Some(tests) = std::env::var_os("MPI4PY_TESTS") else {
        return regatta_testkit::skip("needs MPI4PY_TESTS");
    };
    let scratch = scratch!();
    for environment in ["conda-mpich-5", "openmpi5"] {
        let mut suite =
            scratch.command(regatta_testkit::root_dir().join("tests/rigs/mpi4py-suite"));
        suite.args([scratch.binary(), &tool("python/bin/python"), &tool(environment)]).arg(&tests);
        // It takes longer than the watchdog allows.
        assert!(suite.status().unwrap().success(), "{environment}");
    }
}

#[test]
fn ranks_get_the_variables_of_torchrun_unless_the_user_has_set_them() {
    let scratch = scratch!();
    let show = "echo $RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE $GROUP_RANK $MASTER_ADDR:$MASTER_PORT";
    let mut run = crate::programs::run_on_loopback(&scratch, "127.0.0.1:2,127.0.0.2:1", "sh -c");
    let ran = run.env("MASTER_PORT", "7").arg(show).ok();
    let expected = ["0 3 0 2 0 127.0.0.1:7", "1 3 1 2 0 127.0.0.1:7", "2 3 0 1 1 127.0.0.1:7"];
    assert_eq!(ran.sorted_lines(), expected);
    // A launcher that a rank starts does not take the outer job's for the user's.
    let mut nested = scratch.regatta("run -n 1 sh -c");
    nested.arg("\"$0\" run -n 2 printenv RANK").arg(scratch.binary());
    assert_eq!(nested.ok().sorted_lines(), ["0", "1"]);
}

#[test]
#[ignore = "needs PyTorch from conda-forge"]
fn pytorch_reduces_across_two_hosts() {
    need!(root, tool("torch/bin/python"));
    let scratch = scratch!();
    let hosts = TwoHosts::up();
    let mut run = nodes::run(&scratch, &hosts, 1, "-x GLOO_SOCKET_IFNAME=wire");
    assert_eq!(run.arg(tool("torch/bin/python")).arg(source("allreduce.py")).ok().stdout, world(2));
}

#[test]
fn doctor_starts_ranks_of_each_library_and_fails_on_a_broken_one() {
    need!(tool("conda-mpich-5/lib"));
    let scratch = scratch!();
    let path = format!("{}:/nonexistent", tool("conda-mpich-5/bin").display());
    let mut doctor = scratch.regatta("doctor");
    doctor.env("PATH", path).envs(variables("conda-mpich-5"));
    doctor.ok().prints("MPI: MPICH Version: 5").prints("ran 2 ranks");
    scratch.write("lib/libmpi.so.40", "no library");
    doctor
        .env("LD_LIBRARY_PATH", scratch.path("lib"))
        .run()
        .exits(1)
        .prints("libmpi.so.40 does not run");
}
