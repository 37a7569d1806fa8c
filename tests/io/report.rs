//! `regatta run --report` and `regatta report`.

use regatta_testkit::{Run, Scratch, TwoHosts, need, root_dir, scratch};
use serde_json::{Value, json};

use crate::rig::{Cgroup, FILE_CALLS, Fio, MIB, as_user, compile, entry};

const MELT: &str = "/usr/share/lammps/examples/melt/in.melt";

/// Runs a script, which calls `$R run`, with these folders as mounts. Returns the run's report.
pub(crate) fn report_of(scratch: &Scratch, mounts: &[&str], script: &str) -> Value {
    Cgroup::v2().shell(scratch, mounts, script).ok();
    scratch.regatta("report --json").ok().json()
}

/// Each finding of a job, as its kind and fix.
fn findings(scratch: &Scratch, job: &str) -> Vec<(String, String)> {
    let ranks = if job.starts_with("-n") { "" } else { "-n 1" };
    let report = report_of(scratch, &[], &format!("$R run --oversubscribe --report {ranks} {job}"));
    let text = |finding: &Value, key: &str| finding[key].as_str().unwrap().to_owned();
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|finding| (text(finding, "kind"), text(finding, "fix")))
        .collect()
}

fn kinds(scratch: &Scratch, job: &str) -> String {
    findings(scratch, job).into_iter().map(|finding| finding.0).collect::<Vec<_>>().join(" ")
}

#[test]
fn bytes_equal_fios_for_every_engine_while_another_process_does_the_same() {
    need!(root, "fio");
    let scratch = scratch!();
    let fio = Fio::new(&scratch, "job");
    let outsider =
        "(until test -e done; do head -c 9999 /dev/zero > job-sync/noise; sleep 0.01; done) &";
    let script =
        format!("{outsider}\ntrap ': > done; wait' EXIT\n$R run -n 1 --report {}", fio.command());
    let io = &report_of(&scratch, &fio.folders(), &script)["io"];
    assert_eq!((&io["source"], &io["gaps"]), (&json!("ebpf"), &json!([])));
    fio.check(&scratch, |point, key| entry(&io["mounts"], "mount", point)[key].as_u64().unwrap());
    fio.check(&scratch, |point, key| {
        entry(&io["files"], "path", format!("{point}/data"))[key].as_u64().unwrap()
    });
}

#[test]
fn each_kind_of_call_is_counted_exactly_in_a_grandchild_that_stays_in_its_cgroups() {
    need!(root);
    let scratch = scratch!();
    let (program, data) = (compile(&scratch, "cc", "file_calls"), scratch.path("data"));
    let job = format!("sh -c '({program} {}); cat /proc/self/cgroup > inside'", data.display());
    let io = &report_of(
        &scratch,
        &["data"],
        &format!("cat /proc/self/cgroup > outside; $R run -n 1 --report {job}"),
    )["io"];
    for (key, count) in FILE_CALLS {
        assert_eq!(entry(&io["mounts"], "mount", &data)[key], count, "{key}");
    }
    assert_eq!(entry(&io["failed_paths"], "path", data.join("absent"))["count"], 5);
    assert_eq!(scratch.read("inside"), scratch.read("outside"));
}

#[test]
fn an_mpi_io_program_matches_to_the_byte() {
    need!(root, "mpicc.openmpi", "mpicc.mpich");
    for compiler in ["mpicc.openmpi", "mpicc.mpich"] {
        let scratch = scratch!();
        let program = compile(&scratch, compiler, "transfers");
        let report = report_of(
            &scratch,
            &["data"],
            &format!("$R run -n 2 --oversubscribe --report {program} mpiio data/file"),
        );
        let file = entry(&report["io"]["files"], "path", scratch.path("data/file"));
        assert_eq!(
            (&file["read_bytes"], &file["write_bytes"]),
            (&json!(62 * MIB), &json!(62 * MIB)),
            "{compiler}"
        );
    }
}

#[test]
fn the_accounts_of_two_hosts_are_summed() {
    need!(root, "ip");
    let (scratch, hosts) = (scratch!(), TwoHosts::up());
    let mut run = hosts.command(&scratch, 0, scratch.binary());
    run.args(["run", "--report", "--rsh"]).arg(TwoHosts::rsh());
    run.arg(format!("--hosts={}:1,{}:2", TwoHosts::ADDRESSES[0], TwoHosts::ADDRESSES[1]));
    run.args(["sh", "-c", "printf 12345 >> shared"]).ok();
    let io = &scratch.regatta("report --json").ok().json()["io"];
    let file = entry(&io["files"], "path", scratch.path("shared"));
    assert_eq!((&file["write_bytes"], &io["gaps"]), (&json!(15), &json!([])));
}

#[test]
fn the_commands_in_the_manual_work() {
    need!(root, "lmp", "jq", MELT);
    let scratch = scratch!();
    scratch.write("in.melt", std::fs::read_to_string(MELT).unwrap().replace("250", "10"));
    scratch.regatta("run -n 1 true").ok();
    let earlier = scratch.regatta("report --json").ok().json()["run"].take();
    let page = std::fs::read_to_string(root_dir().join("docs/report.md")).unwrap();
    let lines = page.split("```sh").nth(1).unwrap().split("```").next().unwrap();
    let lines = lines.replace("RUN", earlier.as_str().unwrap()).replace("regatta", "$R");
    let lines = lines.replace("-n 2", "-n 2 --oversubscribe");
    let done = Cgroup::v2().shell(&scratch, &[], &lines).ok().prints("read_bytes");
    done.prints("against-").says("try: regatta run --trace -n 2 lmp -in in.melt");
    assert!(scratch.read("melt.html").contains("log.lammps"));
}

#[test]
fn without_privilege_a_static_job_runs_and_the_report_says_what_is_missing() {
    need!(root, "setpriv");
    let scratch = scratch!();
    let user = as_user(&scratch, 61001);
    let source = "#include <stdio.h>\nchar b[3 << 20];\nint main(void) { fwrite(b, sizeof b, 1, fopen(\"file\", \"w\")); }";
    scratch.write("job.c", source);
    let script =
        format!("cc -static job.c\n{user} $R run -n 1 --report ./a.out\n{user} $R report --json");
    let done = Cgroup::v2().shell(&scratch, &[], &script).ok();
    let io = &done.says("ask an administrator to run `regatta watch`").json()["io"];
    assert_eq!((&io["source"], &io["mounts"][0]["write_bytes"]), (&json!("proc"), &json!(3 * MIB)));
    assert!(io["gaps"][0].as_str().unwrap().contains("CAP_BPF"));
}

#[test]
fn a_healthy_mpi_run_has_no_finding() {
    need!(root, "lmp", MELT);
    // Which ranks get the processors of a busy test machine is not the job's doing.
    assert_eq!(kinds(&scratch!(), &format!("-n 2 lmp -in {MELT}")).replace("imbalance", ""), "");
}

#[test]
fn library_search_gives_the_command_that_ends_it() {
    need!(root);
    let scratch = scratch!();
    let build = "for i in $(seq 20); do mkdir lib$i; echo \"int f$i;\" | cc -xc -shared -o lib$i/libp$i.so -
        flags=\"$flags -Llib$i -lp$i -Wl,-rpath,$PWD/lib$i\"; done
        echo 'int main(void) { return 0; }' | cc -xc -o app - -Wl,--no-as-needed $flags";
    scratch.command("sh").args(["-ec", build]).ok();
    let fix = format!("regatta bind {}", scratch.path("app").display());
    assert_eq!(findings(&scratch, "sh -c ./app"), [("library-search".into(), fix.clone())]);
    scratch.regatta(&fix["regatta".len()..]).ok();
    assert_eq!(kinds(&scratch, "sh -c ./app"), "");
}

#[test]
fn python_import_is_found_on_a_long_path_only() {
    need!(root, "/usr/bin/python3");
    let scratch = scratch!();
    let prefixes: Vec<_> = (0..100)
        .map(|index| scratch.write(&format!("p{index}/m{index}.py"), "").with_file_name(""))
        .collect();
    let path = std::env::join_paths(prefixes).unwrap().into_string().unwrap();
    let job = "/usr/bin/python3 -c 'import argparse, json, logging'";
    let expected = ("python-import".into(), "regatta bind --python /usr/bin/python3".into());
    assert_eq!(findings(&scratch, &format!("env PYTHONPATH={path} {job}")), [expected]);
    assert_eq!(kinds(&scratch, job), "");
}

#[test]
fn small_io_is_found_for_small_blocks_only() {
    need!(root);
    assert_eq!(kinds(&scratch!(), "dd if=/dev/zero of=file bs=100 count=20000"), "small-io");
    assert_eq!(kinds(&scratch!(), "dd if=/dev/zero of=file bs=1000000 count=2"), "");
}

#[test]
fn metadata_heavy_is_found_for_many_files_only() {
    need!(root);
    let job = |files: u32| {
        format!("sh -c 'for i in $(seq {files}); do : > f$i; test -e f$i; done; rm f*'")
    };
    assert_eq!(kinds(&scratch!(), &job(3000)), "metadata-heavy");
    assert_eq!(kinds(&scratch!(), &job(30)), "");
}

#[test]
fn slow_operation_is_found_for_a_blocked_open_but_not_for_a_sleep() {
    need!(root, "/usr/bin/python3");
    let scratch = scratch!();
    // An open for writing waits until the holder of a lease lets go.
    let holder = "import fcntl, signal, time\nsignal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])\n\
        held = open('leased'); fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_RDLCK); print('held', flush=True)\n\
        signal.sigwait([signal.SIGIO]); time.sleep(1.2)";
    scratch.write("leased", "");
    let mut holder = scratch.command("/usr/bin/python3").args(["-c", holder]).start();
    holder.wait_for("held");
    assert_eq!(kinds(&scratch, "sh -c ': > leased'"), "slow-operation");
    scratch.regatta("report").ok().prints("A single open of").prints("/leased took");
    assert_eq!(kinds(&scratch, "sh -c 'sleep 1.2; : > leased'"), "");
}

#[test]
fn imbalance_is_found_when_one_rank_does_the_work() {
    need!(root);
    let scratch = scratch!();
    let hot = compile(&scratch, "cc", "hot_function");
    assert_eq!(kinds(&scratch, &format!("-n 1 sh -c '{hot}; {hot}' : -n 3 true")), "imbalance");
    assert_eq!(kinds(&scratch, &format!("-n 2 {hot}")), "");
}

#[test]
fn two_runs_are_shown_side_by_side() {
    need!(root);
    let scratch = scratch!();
    let first = report_of(
        &scratch,
        &[],
        "$R run -n 1 --report dd if=/dev/zero of=f bs=100 count=10000 status=none",
    );
    report_of(
        &scratch,
        &[],
        "$R run -n 1 --report dd if=/dev/zero of=f bs=1000000 count=4 status=none",
    );
    let against = format!("report --against {}", first["run"].as_str().unwrap());
    let table = scratch.regatta(&format!("{against} -o both.html")).ok().stdout;
    let row = |label| {
        table
            .lines()
            .find(|line| line.starts_with(label))
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        (&*row("Written"), &*row("Findings")),
        ("Written 3.81 MiB 977 KiB 4×", "Findings none small-io")
    );
    assert!(scratch.read("both.html").contains("Side by side"));
    assert_eq!(scratch.regatta(&format!("{against} --json")).ok().json()["against"], first);
}

#[test]
fn a_missing_run_or_folder_is_named() {
    let scratch = scratch!();
    scratch.regatta("report").run().exits(1).says("no runs are recorded");
    scratch.regatta("run true").ok();
    assert_eq!(scratch.regatta("report --json").ok().json()["io"], Value::Null);
    scratch.regatta("report").ok().prints("I/O was not measured");
    scratch.regatta("report --against last").run().exits(1).says("both name run");
    scratch.regatta("report nonesuch").run().exits(1).says("`nonesuch`");
    scratch.regatta("report -o absent/page.html").run().exits(1).says("absent/page.html");
}

#[test]
fn the_first_stored_sections_still_open() {
    use regatta_record::{Header, Home, Kind, Writer, io::Io, profile::Profile};
    let scratch = scratch!();
    let stored = std::fs::read(root_dir().join("tests/io/samples/io-1.json")).unwrap();
    let (io, profile): (Io, Profile) = serde_json::from_slice(&stored).unwrap();
    let writer =
        Writer::start(&Home::at(scratch.home()), Header::now(Kind::Run, vec!["old".into()]));
    writer.put(io);
    writer.put(profile);
    writer.finish(0).unwrap();
    let report = scratch.regatta("report --json").ok().json();
    assert_eq!(entry(&report["io"]["files"], "path", "/scratch/out")["write_bytes"], 3000);
    assert_eq!(report["profile"]["functions"][0]["name"], "solve");
}
