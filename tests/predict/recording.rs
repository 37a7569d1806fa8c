//! What the recorder sees of each library, language and kind of call.

use std::path::Path;

use regatta_testkit::{Run, Scratch, need, scratch, tool};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{compile, items, number, predict, recorded, trace};

/// The count and the bytes of a call.
#[track_caller]
fn call(mpi: &Value, name: &str) -> (u64, u64) {
    let found = items(&mpi["calls"]).iter().find(|call| call["name"] == name);
    let found = found.unwrap_or_else(|| panic!("no {name} in {mpi}"));
    (number(&found["count"]) as u64, number(&found["bytes"]) as u64)
}

fn replays_whole(scratch: &Scratch) -> Value {
    let by_packets = predict(scratch, "--machine ethernet-1g --fidelity packet");
    let by_flows = predict(scratch, "--machine infiniband-edr");
    assert!(by_flows["complete"] == true && by_packets["complete"] == true);
    assert_eq!(by_flows["bytes"], by_packets["bytes"]);
    by_flows
}

fn every_kind_of_call(mpicc: &Path) {
    need!(mpicc);
    let scratch = scratch!();
    compile(&scratch, mpicc, "tests/predict/programs/calls.c", &[]);
    trace(&scratch, 4, "./program").ok();
    let mpi = recorded(&scratch);
    for (name, count, bytes) in [
        ("Send", 1, 4),
        ("Ssend", 1, 8),
        ("Bsend", 1, 12),
        ("Rsend", 1, 16),
        ("Isend", 3, 60),
        ("Recv", 1, 20),
        ("Mprobe", 1, 20),
        ("Startall", 3, 3 * 2 * 40_000),
        ("Allgather", 2, 24),
        ("Alltoall", 2, 40),
        ("Put", 1, 400),
        ("Get", 1, 200),
        ("File_write_at_all", 1, 4000),
        ("File_read_at", 1, 2000),
    ] {
        assert_eq!(call(&mpi, &format!("MPI_{name}")), (4 * count, 4 * bytes), "{name}");
    }
    // Ten sends and a put go to the right, and a message across the intercommunicator to rank 1.
    let cell = json!({"from": 0, "to": 1, "messages": 12, "bytes": 100 + 120_000 + 400 + 24});
    assert_eq!(mpi["matrix"][0], cell);
    let prediction = replays_whole(&scratch);
    assert_eq!(prediction["unmodelled"], json!([]));
    assert!(number(&prediction["storage_s"]) > 0.0);
}

#[test]
fn every_kind_of_call_with_open_mpi_4() {
    every_kind_of_call(Path::new("mpicc.openmpi"));
}

#[test]
fn every_kind_of_call_with_open_mpi_5() {
    every_kind_of_call(&tool("openmpi5/bin/mpicc"));
}

#[test]
fn every_kind_of_call_with_mpich() {
    every_kind_of_call(Path::new("mpicc.mpich"));
}

fn fortran(mpifort: &Path, bindings: &[u32]) {
    need!(mpifort, "gfortran");
    for binding in bindings {
        let scratch = scratch!();
        let flags = [&format!("-DBINDING={binding}"), "-fallow-argument-mismatch"];
        compile(&scratch, mpifort, "tests/predict/programs/ring.F90", &flags);
        trace(&scratch, 2, "./program").ok();
        let mpi = recorded(&scratch);
        let calls = ["MPI_Send", "MPI_Irecv", "MPI_Allreduce"].map(|name| call(&mpi, name));
        assert_eq!(calls, [(6, 4800), (6, 4800), (2, 1600)], "binding {binding}");
        replays_whole(&scratch);
    }
}

#[test]
fn fortran_calls_count_once_with_open_mpi_4() {
    fortran(Path::new("mpifort.openmpi"), &[77, 90, 2008]);
}

#[test]
fn fortran_calls_count_once_with_open_mpi_5() {
    // Its modules were written by another release of gfortran.
    fortran(&tool("openmpi5/bin/mpifort"), &[77]);
}

#[test]
fn fortran_calls_count_once_with_mpich() {
    fortran(Path::new("mpifort.mpich"), &[77, 90, 2008]);
}

#[test]
fn openshmem_is_recorded_and_what_is_not_modelled_is_named() {
    need!("oshcc");
    let scratch = scratch!();
    compile(&scratch, "oshcc", "tests/predict/programs/shmem.c", &[]);
    // With its memory patcher, Debian's OpenSHMEM crashes in `shmem_finalize`, traced or not.
    trace(&scratch, 2, "./program").env("OMPI_MCA_memory", "^patcher").ok();
    let mpi = recorded(&scratch);
    assert_eq!(call(&mpi, "shmem_long_put"), (2, 16_000));
    assert_eq!(call(&mpi, "shmem_getmem"), (2, 160));
    assert_eq!(call(&mpi, "shmem_long_atomic_fetch_add"), (2, 16));
    let unmodelled = json!([{"name": "shmem_long_wait_until", "count": 2}]);
    assert_eq!(replays_whole(&scratch)["unmodelled"], unmodelled);
    let shown = scratch.regatta("predict --machine sci").ok();
    shown.prints("not modelled: shmem_long_wait_until (2 calls");
}

fn busy() -> Scratch {
    let scratch = scratch!();
    compile(&scratch, "mpicc.openmpi", "tests/predict/programs/busy.c", &[]);
    scratch
}

#[test]
fn compute_leaves_out_the_wait_for_a_core() {
    need!("mpicc.openmpi", "taskset");
    let scratch = busy();
    let core = rustix::thread::sched_getcpu().to_string();
    let mut crowded = scratch.command("taskset");
    crowded.args(["-c", &core]).arg(scratch.binary());
    crowded.args(trace(&scratch, 6, "./program 20").get_args()).ok();
    // Each rank used 0.2 s of the one core, so the wall clock would give it about six times that.
    let mpi = recorded(&scratch);
    let mean = items(&mpi["compute_s"]).iter().map(number).sum::<f64>() / 6.0;
    assert!(mean > 0.15 && mean < number(&mpi["span_s"]) / 2.0, "{mpi}");
}

#[test]
fn a_killed_run_is_predicted_as_far_as_it_got() {
    need!("mpicc.openmpi");
    let scratch = busy();
    let mut run = trace(&scratch, 2, "./program 100000").start();
    run.wait_for("99990 to go");
    run.signal(Signal::TERM);
    assert_ne!(run.wait().code, 0);
    assert!(call(&recorded(&scratch), "MPI_Barrier").0 >= 19);
    // A later run with no trace, such as that of `calibrate`, is passed over.
    scratch.regatta("run -n 1 true").ok();
    let prediction = predict(&scratch, "--machine ethernet-1g");
    assert!(prediction["complete"] == false && number(&prediction["predicted_s"]) > 0.05);
}

#[test]
fn a_hung_run_names_the_ranks_and_calls_that_wait() {
    need!("mpicc.openmpi");
    let scratch = busy();
    let run = trace(&scratch, 2, "./program 1 hang").start();
    regatta_testkit::eventually("both ranks hang", || run.stdout().matches("hung").count() == 2);
    run.signal(Signal::TERM);
    run.wait();
    let refused = scratch.regatta("predict --machine ethernet-1g").run().exits(1);
    refused.says("rank 1 waits in MPI_Recv to receive from rank 0 with tag 42");
}

#[test]
fn the_recorder_loads_where_temporary_files_cannot_be_run() {
    need!(root, "mpicc.openmpi", "unshare");
    let scratch = busy();
    let script = "mkdir locked && mount -t tmpfs -o noexec none locked && export TMPDIR=$PWD/locked\n\
                  \"$0\" run --trace -n 1 sh -c 'echo $LD_PRELOAD; ./program 2'";
    let mut run = scratch.command("unshare");
    run.args(["--mount", "sh", "-ec", script]).arg(scratch.binary()).ok().prints("/proc/");
    assert_eq!(call(&recorded(&scratch), "MPI_Barrier"), (2, 0));
}

#[test]
fn a_program_without_mpi_runs_as_usual_and_has_no_trace() {
    let scratch = scratch!();
    let run = trace(&scratch, 2, "echo hello").ok().prints("hello").says("nothing was traced");
    assert!(!run.stderr.contains("regatta predict"));
    scratch.regatta("predict --machine sci").run().exits(1).says("has no trace");
}
