//! The flags, settings and habits of mpirun, Hydra, Intel's mpiexec and PALS.

use regatta_testkit::{Run, need, scratch};

use crate::programs::{Mpi, run_on_loopback};

const TWO_NODES: &str = "127.0.0.1:2,127.0.0.2:2";

#[test]
fn ranks_are_dealt_and_numbered_as_asked() {
    let scratch = scratch!();
    for (flags, ranks_of_first) in [
        ("", "0-1"),
        ("--bynode", "0,2"),
        ("--rank-by node", "0,2"),
        ("--map-by node --rank-by slot", "0-1"),
    ] {
        let ran = run_on_loopback(&scratch, TWO_NODES, &format!("-display-map {flags} true")).ok();
        ran.says(&format!("127.0.0.1 has ranks {ranks_of_first}\n"));
    }
}

#[test]
fn a_file_lists_the_programs_however_it_was_saved() {
    let scratch = scratch!();
    scratch.write(
        "programs",
        "\u{feff}# two\r\n-genv A=1\r\n-n 1 printenv A\r\n\r\n-n 2 -env A 'b c' printenv A\r\n",
    );
    scratch.write("returns", "-n 1 echo a\r-n 1 echo b\r");
    assert_eq!(scratch.regatta("run --app returns").ok().sorted_lines(), ["a", "b"]);
    for flag in ["--app", "-configfile"] {
        let ran = scratch.regatta(&format!("run -l {flag} programs")).ok();
        assert_eq!(ran.sorted_lines(), ["[0] 1", "[1] b c", "[2] b c"]);
    }
    scratch.write("open", "-n 1 true\n-n 1 echo 'a\n");
    scratch
        .regatta("run --app open")
        .run()
        .exits(2)
        .says("open: line 2: a quotation is not closed");
}

#[test]
fn each_ranks_output_goes_to_its_own_files() {
    let scratch = scratch!();
    let print = "echo out $RANK; echo err >&2";
    let shown = scratch.regatta("run -n 2 --output-filename logs sh -c").arg(print).ok();
    assert_eq!(shown.sorted_lines(), ["out 0", "out 1"]);
    assert_eq!(
        scratch.regatta("run -n 2 --output-filename logs:nocopy sh -c").arg(print).ok().stdout,
        ""
    );
    assert_eq!(scratch.read("logs/1/rank.1/stdout"), "out 1\n");
    assert_eq!(scratch.read("logs/1/rank.0/stderr"), "err\n");
}

#[test]
fn settings_are_obeyed_or_named() {
    let scratch = scratch!();
    scratch.regatta("run -n 1 sleep 60").env("MPIEXEC_TIMEOUT", "1").run().exits(124);
    let bindings = |name: &str, value: &str| {
        scratch.regatta("run -n 1 --report-bindings true").env(name, value).ok()
    };
    bindings("OMPI_MCA_hwloc_base_binding_policy", "core").says("bound to package");
    bindings("I_MPI_PIN_DOMAIN", "core").says("bound to package");
    bindings("I_MPI_PIN_ORDER", "scatter").says("not bound").says("I_MPI_PIN_ORDER");
}

#[test]
fn only_open_mpis_ranks_are_bound_unasked() {
    let scratch = scratch!();
    scratch.regatta("run -n 2 --report-bindings true").ok().says("rank 1 on").says("not bound");
    for mpi in Mpi::all().filter(|_| std::thread::available_parallelism().unwrap().get() > 1) {
        let mut run = scratch.regatta("run -n 2 --use-hwthread-cpus --report-bindings");
        let ran = run.env_remove("OMP_NUM_THREADS").arg(mpi.build(&scratch, "world.c")).ok();
        assert_eq!(ran.stderr.contains("not bound"), mpi == Mpi::Mpich, "{mpi:?}");
    }
}

#[test]
fn what_an_open_mpi_rank_printed_before_its_crash_is_kept() {
    need!("mpicc.openmpi");
    let scratch = scratch!();
    let program = "#include <mpi.h>\n#include <signal.h>\n#include <stdio.h>\nint main(void) { MPI_Init(0, 0); puts(\"so far\"); raise(SIGKILL); }";
    scratch.command("mpicc.openmpi").arg(scratch.write("crash.c", program)).ok();
    assert_eq!(scratch.regatta("run -n 1 ./a.out").run().exits(137).stdout, "so far\n");
}

#[test]
fn too_few_descriptors_are_found_before_any_rank_starts() {
    let scratch = scratch!();
    let mut limited = scratch.command("sh");
    limited.args(["-c", "ulimit -n 128; exec \"$0\" run -n 100 touch ran"]).arg(scratch.binary());
    limited.run().exits(1).says("ulimit -Hn");
    assert!(!scratch.path("ran").exists());
}

#[test]
fn agents_listen_only_on_the_given_ports() {
    let scratch = scratch!();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    scratch
        .regatta(&format!("run --ports {port}-{port} -n 1 true"))
        .run()
        .exits(1)
        .says(&port.to_string());
    run_on_loopback(&scratch, TWO_NODES, "-v --ports 19900-19999 true")
        .ok()
        .says("connects to port 199");
}

#[test]
fn a_debugger_reads_the_process_table_of_a_launcher_that_it_started() {
    need!("gdb");
    let scratch = scratch!();
    let commands = [
        "set language c",
        "break main",
        "run",
        "set *(int *)&MPIR_being_debugged = 1",
        "break MPIR_Breakpoint",
        "continue",
        "print *(int *)&MPIR_proctable_size",
        "print (*(char ***)&MPIR_proctable)[1]",
        "continue",
    ];
    let mut gdb = scratch.command("gdb");
    gdb.args(["--batch", "--nx", "-iex", "set debuginfod enabled off"])
        .args(commands.iter().flat_map(|command| ["-ex", command]));
    gdb.arg("--args").arg(scratch.binary()).args(["run", "-n", "3", "sleep", "1"]);
    gdb.ok().prints("$1 = 3").prints("\"sleep\"").prints("exited normally");
}
