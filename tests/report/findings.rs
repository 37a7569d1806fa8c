//! Each finding is raised by a planted habit, points at its line, and goes when the habit is mended.

use regatta_testkit::{Run, need, root_dir, skip, tool};
use serde_json::{Value, json};

use crate::rig::{MELT, User, copy_packages, kinds, named};

/// Insists that a finding points at the line of a program that says `FUNCTION is here`.
#[track_caller]
fn points_at(finding: &Value, source: &str, function: &str) {
    let text =
        std::fs::read_to_string(root_dir().join("tests/report/programs").join(source)).unwrap();
    let line =
        text.lines().position(|line| line.contains(&format!("{function} is here"))).unwrap() + 1;
    let at = &finding["at"];
    assert_eq!((&at["function"], &at["line"]), (&json!(function), &json!(line)), "{finding:#}");
    assert!(at["file"].as_str().unwrap().ends_with(source));
}

fn with_habits() -> User {
    let user = User::new();
    user.build("mpicc.openmpi", "habits.c", "-pthread");
    user
}

/// Runs `habits.c` with the habit of a kind of finding and with it mended, and returns the finding.
#[track_caller]
fn planted(user: &User, flags: &str, kind: &str, ranks: &[u32]) -> Value {
    let job = format!("--oversubscribe {flags} ./habits {}", kind.replace('-', "_"));
    let finding = named(&user.report(&job)["findings"], "kind", kind).clone();
    assert_eq!(finding["ranks"], json!(ranks));
    assert!(finding["saves_s"].as_f64().unwrap() > 0.0);
    assert!(!kinds(&user.report(&format!("{job} mended"))).contains(&kind));
    finding
}

#[test]
fn habits_with_files() {
    need!("mpicc.openmpi");
    let user = with_habits();
    user.scratch.write("input", vec![1; 16 << 20]);
    for (flags, kind, ranks) in [
        ("-n 2", "small-io", &[0, 1][..]),
        ("-n 2", "small-mpi-io", &[0, 1]),
        ("-n 2", "metadata-heavy", &[0, 1]),
        ("-n 4", "reread", &[0, 1, 2, 3]),
    ] {
        points_at(&planted(&user, flags, kind, ranks), "habits.c", &kind.replace('-', "_"));
    }
}

#[test]
fn a_slow_call() {
    need!("mpicc.openmpi", "/usr/bin/python3");
    let user = with_habits();
    // An open for writing waits until the holder of a lease lets go.
    let holder = "import fcntl, signal, time\n\
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGIO])\n\
        held = open('leased'); fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_RDLCK); print('held', flush=True)\n\
        signal.sigwait([signal.SIGIO]); time.sleep(1.2)";
    user.scratch.write("hold.py", holder);
    let mut holder = user.shell(": > leased; exec /usr/bin/python3 hold.py").start();
    holder.wait_for("held");
    points_at(&planted(&user, "-n 1", "slow-operation", &[0]), "habits.c", "slow_operation");
}

#[test]
fn habits_with_mpi() {
    need!("mpicc.openmpi");
    let user = with_habits();
    for (kind, ranks) in [("imbalance", &[1][..]), ("mpi-bound", &[0, 1]), ("small-messages", &[0])]
    {
        points_at(&planted(&user, "-n 2", kind, ranks), "habits.c", &kind.replace('-', "_"));
    }
}

#[test]
fn habits_with_cores() {
    need!("mpicc.openmpi");
    let user = with_habits();
    let shared = planted(&user, "-n 1 --bind-to hwthread", "shared-cores", &[0]);
    points_at(&shared, "habits.c", "in_threads");
    if user.shell("$R run -n 1 --map-by slot:PE=2 true").run().code != 0 {
        return skip("needs two cores");
    }
    planted(&user, "-n 1 --map-by slot:PE=2", "idle-cores", &[0]);
}

#[test]
fn fortran_and_python_are_named_by_their_own_lines() {
    need!("gfortran", "/usr/bin/python3");
    let user = User::new();
    user.build("gfortran", "records.f90", "");
    points_at(&user.report("-n 1 ./records flushing")["findings"][0], "records.f90", "write_table");
    let script =
        "import os\ndef poll():\n    os.path.exists('flag')\nfor _ in range(30000):\n    poll()";
    let path = user.scratch.write("wait.py", script);
    let report = user.report("-n 1 /usr/bin/python3 wait.py");
    assert_eq!(report["findings"][0]["at"], json!({ "function": "poll", "file": path, "line": 3 }));
    assert!(
        report["verdict"].as_str().unwrap().contains("fix metadata-heavy in poll at wait.py:3")
    );
}

#[test]
fn a_python_that_hides_its_fault_handler_is_named_too() {
    let python = tool("python-3.14/bin/python");
    need!(&python);
    let user = User::new();
    let script = "import os\ndef save(fd):\n    os.write(fd, b'x')\nfd = os.open('out', os.O_CREAT | os.O_WRONLY)\n\
        for _ in range(30000):\n    save(fd)";
    let path = user.scratch.write("log.py", script);
    user.own_shell(&format!("$R run -n 1 --report {} log.py", python.display())).ok();
    assert_eq!(
        user.last_report()["findings"][0]["at"],
        json!({ "function": "save", "file": path, "line": 3 })
    );
}

#[test]
fn a_library_search_is_found_by_the_model_and_ended_by_its_fix() {
    let user = User::new();
    let build = "for i in $(seq 20); do mkdir lib$i; echo \"int f$i;\" | cc -xc -shared -o lib$i/libp$i.so -
        flags=\"$flags -Llib$i -lp$i -Wl,-rpath,$PWD/lib$i\"; done
        echo 'int main(void) { return 0; }' | cc -xc -o app - -Wl,--no-as-needed $flags";
    user.shell(build).ok();
    let report = user.report("-n 1 sh -c './app; true'");
    assert_eq!(kinds(&report), ["library-search"]);
    user.shell(&format!("./{}", report["findings"][0]["fix"].as_str().unwrap())).ok();
    assert!(kinds(&user.report("-n 1 sh -c './app; true'")).is_empty());
}

#[test]
fn a_long_python_path_is_found_and_ended_by_its_fix() {
    need!("/usr/bin/python3");
    let user = User::new();
    let prepare = "/usr/bin/python3 -m venv --without-pip env; site=$(echo env/lib/*/site-packages)
        for i in $(seq 60); do mkdir p$i; : > p$i/m$i.py; echo $PWD/p$i >> $site/paths.pth; done";
    user.shell(prepare).ok();
    let job = "-n 1 env/bin/python -c 'for i in range(1, 61): __import__(f\"m{i}\")'";
    let report = user.report(job);
    assert_eq!(kinds(&report), ["python-import"]);
    let fix = report["findings"][0]["fix"].as_str().unwrap();
    user.shell(&format!("eval $(./{fix}); $R run --report {job}")).ok();
    assert!(kinds(&user.last_report()).is_empty());
}

#[test]
fn healthy_programs_have_no_finding() {
    need!(
        "lmp",
        MELT,
        "fio",
        "git",
        "sqlite3",
        "rsync",
        "/usr/bin/python3",
        tool("python/bin/python")
    );
    let user = User::new();
    user.own_shell(&copy_packages("numpy")).ok();
    let prepare =
        "mkdir tree; for i in $(seq 3000); do echo $i > tree/$i; done; seq 2000000 > numbers
        for i in $(seq 80); do mkdir package$i; : > package$i/__init__.py; done
        printf '#include <map>\\nint main() { return std::map<int, int>().size(); }' > a.cpp";
    user.shell(prepare).ok();
    for job in [
        &format!("-n 2 --oversubscribe lmp -in {MELT}"),
        "-n 1 tar cf tree.tar tree",
        "-n 1 --bind-to hwthread sh -c 'cat numbers numbers | gzip > numbers.gz'",
        "-n 1 sort -o sorted numbers",
        "-n 1 awk '{ print $1 * 2 > \"doubled\" }' numbers",
        "-n 1 c++ -c a.cpp",
        "-n 1 rsync numbers copy",
        "-n 1 sh -c 'git init -q repository; cp numbers repository; git -C repository add numbers'",
        "-n 1 sqlite3 db 'create table t as select value from generate_series(1, 500000)'",
        "-n 1 fio --name=data/a --rw=readwrite --bs=1m --size=32m",
        "-n 1 /usr/bin/python3 -c 'import numpy; numpy.save(\"a\", numpy.linalg.inv(numpy.eye(500)))'",
        "-n 1 /usr/bin/python3 -c 'for i in range(1, 81): __import__(f\"package{i}\")'",
    ] {
        let report = user.report(job);
        assert_eq!((&report["findings"], &report["gaps"]), (&json!([]), &json!([])), "{job}");
        assert!(report["verdict"].as_str().unwrap().starts_with("Nothing to fix"));
    }
}
