//! Awkward programs keep their output and their status under every observer.

use std::net::TcpListener;
use std::path::Path;

use regatta_testkit::{Run, need, tool};
use serde_json::Value;

use crate::rig::{User, items, named};

/// Runs a job plainly and then under every observer at once, and returns the second run's report.
/// `run` makes the command for a script.
#[track_caller]
fn unharmed(user: &User, run: fn(&User, &str) -> std::process::Command, job: &str) -> Value {
    // A collector that hangs up costs only a warning.
    let collector = TcpListener::bind("127.0.0.1:0").unwrap();
    let otlp = format!("--otlp http://{}", collector.local_addr().unwrap());
    std::thread::spawn(move || for _connection in collector.incoming() {});
    let plain = run(user, &format!("$R run --oversubscribe {job}")).run();
    let observed =
        run(user, &format!("$R run --oversubscribe --report --trace --profile {otlp} {job}")).run();
    assert!(!plain.stdout.is_empty(), "{}", plain.stderr);
    assert_eq!(
        (observed.code, observed.sorted_lines()),
        (plain.code, plain.sorted_lines()),
        "{job}: {}",
        observed.stderr
    );
    assert!(!observed.stderr.contains("ld.so"), "{}", observed.stderr);
    user.last_report()
}

fn barriers(report: &Value) -> [&Value; 2] {
    [&report["mpi_calls"], &report["mpi"]["calls"]]
        .map(|calls| &named(calls, "name", "MPI_Barrier")["count"])
}

#[test]
fn threads_forks_signals_and_kills_lose_no_byte() {
    let user = User::new();
    user.build("cc", "awkward.c", "-pthread");
    let report = unharmed(&user, User::shell, "-n 1 ./awkward");
    let written =
        ["threads", "forked", "killed"].map(|name| &user.file(&report, name)["write_bytes"]);
    assert_eq!(written, [200_000, 3000, 500]);
    assert_eq!(report["exit_code"], 7);
}

#[test]
fn static_sanitized_and_musl_programs() {
    need!("musl-gcc");
    let user = User::new();
    for (compiler, flags) in [
        ("cc", "-static"),
        ("cc", "-fsanitize=address"),
        ("cc", "-fsanitize=undefined"),
        ("cc", "-pg"),
        ("musl-gcc", ""),
    ] {
        user.build(compiler, "awkward.c", &format!("-pthread {flags}"));
        unharmed(&user, User::shell, "-n 1 env ASAN_OPTIONS=detect_leaks=0 ./awkward");
    }
}

#[test]
fn a_program_keeps_its_own_preloaded_library() {
    let user = User::new();
    let library = "#include <dlfcn.h>\nlong write(int fd, char *text, long size) {\n\
        long (*next)(int, char *, long) = dlsym((void *)-1, \"write\");\n\
        return next(fd, \"> \", 2), next(fd, text, size); }";
    user.scratch.write("own.c", library);
    user.own_shell("cc -shared -fPIC own.c -o own.so").ok();
    let report = unharmed(
        &user,
        User::shell,
        "-n 1 -x LD_PRELOAD=./own.so sh -c 'echo one; echo two > out'",
    );
    assert_eq!(user.file(&report, "out")["write_bytes"], 6);
    unharmed(&user, User::shell, "-n 1 env LD_PRELOAD=./own.so sh -c 'echo one'");
}

#[track_caller]
fn corners(compiler: &Path, flags: &str, cases: &[&str]) -> User {
    let user = User::new();
    user.build(compiler, "corners.c", &format!("-pthread -fPIC {flags}"));
    for case in cases {
        let report = unharmed(&user, User::own_shell, &format!("-n 2 ./corners {case}"));
        assert_eq!(barriers(&report), [10, 10], "{case}");
        let prediction = user.scratch.regatta("predict --machine ethernet-1g --json").ok().json();
        assert!(
            prediction["complete"] == true && items(&prediction["unmodelled"]).is_empty(),
            "{case}"
        );
    }
    user
}

#[test]
fn the_corners_of_open_mpi() {
    need!("mpicc.openmpi");
    let user = corners(
        Path::new("mpicc.openmpi"),
        "",
        &["optional", "callback", "coroutines", "helper-thread"],
    );
    assert!(user.last_report()["mpi"]["compute_s"][0].as_f64().unwrap() > 0.3);
}

#[test]
fn the_corners_of_mpich() {
    need!("mpicc.mpich");
    let user =
        corners(Path::new("mpicc.mpich"), "", &["optional", "callback", "session", "persistent"]);
    assert_eq!(
        named(&user.last_report()["mpi"]["calls"], "name", "MPI_Start")["bytes"],
        2 * 3 * 4000
    );
}

#[test]
fn the_standard_abi() {
    let compiler = tool("conda-mpich-5/bin/mpicc_abi");
    need!(&compiler);
    let flags = format!("-Wl,-rpath,{}", tool("conda-mpich-5/lib").display());
    corners(&compiler, &flags, &["callback", "helper-thread"]);
}

#[test]
fn a_sanitized_mpi_program() {
    need!("mpicc.openmpi");
    let user = User::new();
    user.build("mpicc.openmpi", "corners.c", "-pthread -fsanitize=address");
    let report =
        unharmed(&user, User::shell, "-n 2 -x ASAN_OPTIONS=detect_leaks=0 ./corners plain");
    assert_eq!(barriers(&report), [10, 10]);
}

#[test]
fn mpi_that_python_loads_is_followed() {
    let python = tool("python/bin/python");
    need!(&python, "mpicc.openmpi");
    let by_module = "from mpi4py import MPI\nfor _ in range(5): MPI.COMM_WORLD.Barrier()\nprint(MPI.COMM_WORLD.bcast(1))";
    let by_handle = "import ctypes\nmpi = ctypes.CDLL('libmpi.so.40', ctypes.RTLD_GLOBAL)\nmpi.MPI_Init(None, None)\n\
        for _ in range(5): mpi.MPI_Barrier(mpi.ompi_mpi_comm_world)\nprint(mpi.MPI_Finalize())";
    for script in [by_module, by_handle] {
        let user = User::new();
        user.scratch.write("a.py", script);
        let report = unharmed(&user, User::own_shell, &format!("-n 2 {} a.py", python.display()));
        assert_eq!(barriers(&report), [10, 10]);
    }
}

#[test]
fn an_unknown_library_runs_unobserved_with_one_line() {
    let user = User::new();
    let library = "int PMPI_Init(void) { return 5; }\nint PMPI_Type_size_x(void) { return 0; }";
    user.scratch.write("mpi.c", library);
    user.scratch.write(
        "a.c",
        "#include <stdio.h>\nint PMPI_Init(void);\nint main(void) { printf(\"%d\", PMPI_Init()); }",
    );
    user.own_shell("cc -shared -fPIC mpi.c -o libodd.so; cc a.c $PWD/libodd.so").ok();
    let run = user
        .shell("$R run -n 1 --trace ./a.out")
        .ok()
        .prints("5")
        .says("cannot follow")
        .says("libodd.so");
    assert_eq!(run.stderr.lines().count(), 1);
}

#[test]
fn a_nested_job_stays_out_of_the_trace_and_can_have_its_own() {
    need!("mpicc.openmpi");
    let user = User::new();
    user.build("mpicc.openmpi", "corners.c", "-pthread");
    for inner in ["", "--trace"] {
        let nested =
            format!("REGATTA_HOME=inner $R run -n 3 --oversubscribe {inner} ./corners plain");
        let report =
            unharmed(&user, User::shell, &format!("-n 1 sh -c '{nested}; ./corners plain'"));
        assert_eq!(barriers(&report), [5, 5]);
        assert_eq!(report["gaps"].to_string().contains("a job of its own"), inner.is_empty());
    }
    assert_eq!(barriers(&user.shell("REGATTA_HOME=inner $R report --json").ok().json()), [15, 15]);
}
