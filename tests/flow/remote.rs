//! One script on every kind of site.

use regatta_testkit::{Slurm, need};

use super::rigs::Logins;
use super::*;

/// Has awkward names, a large shared input, a program of its own, a directory, and found outputs.
const SCRIPT: &str = r#"
app (file o) mix(file data, string word) { "./mix it" @data word stdout=@o; }
app (file tree, file found[]) spread(file parts[]) {
    sh "-c" "mkdir -p $0/sub found; cat \"$@\" > $0/sub/all; echo 1 > found/a.x; echo 2 > found/b.x"
        @tree filenames(parts);
}
app (file o) sum(file tree, file found[]) { cksum (@tree + "/sub/all") filenames(found) stdout=@o; }
file data <"da'ta $(touch bad) é">;
file parts[] <simple_mapper; location="out/pa rts;", prefix="`touch bad`">;
foreach i in [1:toInt(arg("n", "8"))] { parts[i] = mix(data, "\"; touch bad\n#SBATCH -x $HOME " + i); }
file tree <"out/tree">;
file found[] <filesys_mapper; location="found", suffix=".x">;
(tree, found) = spread(parts);
file total <"out/total"> = sum(tree, found);
"#;

const SITES: &str = r#"
app.ALL.maxWallTime: "00:00:50"
clusteringQueueDelay: 0.2
clusteringMinTime: 200
site.local.maxParallelTasks: 1
site.login.execution { type: ssh, URL: far }
site.jobs.execution.type: slurm
site.slurm.execution.options { maxJobs: 1, maxWorkerIdleTime: 5 }
site.linked { execution { type: coaster, jobManager: "local:slurm", options.maxJobs: 1 }, staging: local }
site.cluster.execution { type: coaster, URL: far, jobManager: "ssh:slurm", options.maxJobs: 1 }
site.condor.execution { type: ssh, URL: far, jobManager: condor }
site.glideins.execution { type: coaster, URL: far, jobManager: "ssh:condor", options.maxJobs: 2 }
site.sge.execution { type: ssh, URL: far, jobManager: sge }
site.sge-pilots.execution { type: coaster, URL: far, jobManager: "ssh:sge", options.maxJobs: 2 }
"#;

fn workflow() -> Scratch {
    let scratch = project(SCRIPT);
    let mut random = fastrand::Rng::with_seed(1);
    scratch.write("da'ta $(touch bad) é", Vec::from_iter((0..600_000).map(|_| random.u8(..))));
    scratch.script("mix it", "cksum < \"$1\"; printf '%s\\n' \"$2\"");
    scratch.write("swift.conf", SITES);
    scratch
}

/// Runs the workflow afresh, and gives the names and checksums of all the files then.
fn outputs(scratch: &Scratch, command: &mut std::process::Command) -> String {
    scratch.command("rm").args(["-rf", "out", "found"]).ok();
    let said = command.ok().stderr;
    assert!(!said.contains("warning"), "{said}");
    let list = "find . -name regatta-home -prune -o -type f -exec cksum {} + | sort";
    scratch.command("sh").args(["-c", list]).ok().stdout
}

fn assert_each_made_something(scratch: &Scratch, sites: &str) {
    let history = scratch.regatta("why --json out/total").ok().json();
    for site in sites.split(',') {
        assert!(
            history["tasks"].as_array().unwrap().iter().any(|task| task["site"] == site),
            "{site}"
        );
    }
}

/// The bytes that the last run staged in.
fn staged(scratch: &Scratch) -> i64 {
    let home = regatta_record::Home::at(scratch.home());
    let record = home.open(&home.find(report(scratch)["run"].as_str().unwrap()).unwrap()).unwrap();
    let sum = "SELECT sum(in_bytes) FROM flow_attempt";
    record.query(|db| db.query_row(sum, [], |row| row.get(0))).unwrap()
}

#[test]
fn one_script_gives_the_same_files_here_over_ssh_and_on_slurm() {
    need!(root, "sbatch", "sshd", "ssh");
    let (scratch, slurm) = (workflow(), Slurm::up(4));
    let logins = Logins::apart_from(&scratch, Some(&slurm));
    let run = |words: &str| {
        outputs(&scratch, logins.lend(flow(&scratch, words).env("SLURM_CONF", slurm.conf())))
    };
    let submitted =
        || slurm.command(&scratch, "squeue").args(["-h", "-t", "all"]).ok().stdout.lines().count();
    let expected = run("main.swift");
    assert!(expected.contains("out/total") && !expected.contains("/bad"), "{expected}");
    for (sites, jobs, is_staged) in [
        ("login", 0, true),
        ("jobs", 10, false),
        ("jobs -clusteringEnabled true", 4, false),
        ("slurm", 1, false),
        ("linked", 1, true),
        ("cluster", 1, true),
    ] {
        let before = submitted();
        assert_eq!(run(&format!("-sites {sites} main.swift")), expected, "{sites}");
        assert_eq!(submitted() - before, jobs, "{sites}");
        let is_wasteful = report(&scratch)["findings"].to_string().contains("short-tasks");
        assert_eq!(is_wasteful, sites == "jobs", "{sites}");
        let copies_of_the_input = staged(&scratch) / 600_000;
        assert_eq!(copies_of_the_input, i64::from(is_staged), "{sites}");
    }
    let (sites, expected) = ("local,login,jobs,slurm,cluster", run("main.swift -n=60"));
    assert_eq!(run(&format!("-sites {sites} main.swift -n=60")), expected);
    assert_each_made_something(&scratch, sites);
    let left = logins.keys.command("find").args([".", "-name", "*regatta-2*"]).ok().stdout;
    assert_eq!(left, "");
}

#[test]
#[ignore = "installs a Debian system, which takes minutes"]
fn one_script_gives_the_same_files_on_htcondor_and_grid_engine() {
    need!(root, "debootstrap", "sbatch", "ssh");
    let (scratch, slurm, logins) = (workflow(), Slurm::up(2), Logins::to_a_grid());
    let run = |words: &str| {
        outputs(&scratch, logins.lend(flow(&scratch, words).env("SLURM_CONF", slurm.conf())))
    };
    let there =
        |line: &str| scratch.command(logins.keys.path("bin/ssh")).args(["far", line]).ok().stdout;
    let expected = run("main.swift");
    for site in ["condor", "glideins", "sge", "sge-pilots"] {
        assert_eq!(run(&format!("-sites {site} main.swift")), expected, "{site}");
    }
    let (sites, expected) = ("local,slurm,condor,glideins,sge", run("main.swift -n=60"));
    assert_eq!(run(&format!("-sites {sites} main.swift -n=60")), expected);
    assert_each_made_something(&scratch, sites);
    assert_eq!(there("condor_q -af ClusterId; qstat"), "");

    let regatta = "~/.cache/regatta/regatta-*";
    let found = there(&format!("{regatta} sites discover | tee swift.conf; {regatta} sites check"));
    assert!(found.contains(r#""GLIDEIN_Site == \"Rig\"""#) && found.contains("Rig: ok"), "{found}");

    let stall = "mkdir ~tester/$0 && sleep 600; touch $1";
    for (site, remove, cause) in [
        ("condor", "condor_hold tester", "was held"),
        ("glideins", "condor_rm tester", "was cancelled"),
        ("sge", "qdel -u tester", "did not finish"),
    ] {
        let script =
            format!("app (file o) f() {{ sh \"-c\" {stall:?} {site:?} @o; }} file o = f();");
        scratch.write("stall.swift", format!("type file; {script}"));
        let mut command = flow(&scratch, &format!("-sites {site} -verbose stall.swift"));
        let running = logins.lend(&mut command).start();
        there(&format!("until test -e {site}; do sleep 0.1; done; {remove}"));
        running.wait().exits(0).says(cause);
    }
}

#[test]
fn a_lost_login_is_made_again_and_one_that_cannot_be_is_explained() {
    need!(root, "sshd", "ssh");
    let scratch =
        project(r#"file o <"out"> = sh("mkdir ~/once && kill -9 $PPID; echo made > $1");"#);
    let logins = Logins::apart_from(&scratch, None);
    scratch.write(
        "swift.conf",
        format!("{SITES}site.nowhere.execution {{ type: ssh, URL: nowhere }}"),
    );
    logins.lend(&mut flow(&scratch, "-sites login main.swift")).ok();
    assert_eq!(
        (scratch.read("out").as_str(), &report(&scratch)["tasks"]["retried"]),
        ("made\n", &1.into())
    );
    let failed = logins.lend(&mut flow(&scratch, "-sites nowhere main.swift")).run().exits(2);
    failed.says("the site `nowhere` is down").says("Connection closed");
}

#[test]
fn an_app_that_writes_to_a_sites_copy_of_its_input_fails() {
    need!(root, "sshd", "ssh");
    let scratch = project(
        r#"app (file o) tag(file i) { sh "-c" arg("do") @i stdout=@o; }
        file i <arg("i")>; file o <"o"> = cat([tag(i), i]);"#,
    );
    let logins = Logins::apart_from(&scratch, None);
    scratch.write("swift.conf", SITES);
    for (input, file, code) in [("in", "in", "echo more >> $0"), ("d", "d/in", "rm $0/in")] {
        scratch.write(file, "mine");
        let mut command = flow(&scratch, &format!("-sites login main.swift -i={input}"));
        let failed = logins.lend(command.arg(format!("-do={code}"))).run().exits(2);
        failed.says(&format!("app `tag` had its input `{input}` changed"));
        assert!(scratch.read(file) == "mine" && !scratch.path("o").exists());
    }
}

#[test]
fn resources_and_a_setup_hold_over_ssh_as_jobs_and_in_pilots() {
    need!(root, "sbatch", "sshd", "ssh", "python3");
    let scratch = project(
        r#"app (file o) work(string hold) {
            profile "cores" = 2; profile "gpus" = 1; profile "memory" = "30 MB, 400 MB";
            profile "setup" = "export WORD=set";
            sh "-c" "python3 -c \"$0\" && echo $WORD $REGATTA_CORES $REGATTA_MEMORY_BYTES ${#CUDA_VISIBLE_DEVICES}"
                hold stdout=@o;
        }
        file o <"out"> = work("import time\nx = b'x' * (100 << 20)\n"
            + "while time.process_time() < 0.5: pass\ntime.sleep(1)");"#,
    );
    let slurm = Slurm::with_gpus(2, 1);
    let logins = Logins::apart_from(&scratch, Some(&slurm));
    scratch.write("swift.conf", format!("{SITES}site.login {{ cores: 2, gpus: 1 }}"));
    for site in ["login", "jobs", "slurm"] {
        let mut command = flow(&scratch, &format!("-sites {site} main.swift"));
        logins.lend(command.env("SLURM_CONF", slurm.conf())).ok();
        assert_eq!(scratch.read("out"), format!("set 2 {} 1\n", 400 << 20), "{site}");
        let summary = report(&scratch);
        assert_eq!(summary["findings"][0]["kind"], "out-of-memory", "{site}");
        let app = &summary["tasks"]["apps"][0];
        assert!(app["peak_memory_bytes"].as_u64().unwrap() >= 100 << 20, "{site}: {app}");
        assert!(app["cpu_s"].as_f64().unwrap() >= 0.45, "{site}: {app}");
    }
}
