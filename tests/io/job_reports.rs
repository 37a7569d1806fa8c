//! The reports that `regatta watch` stores of batch jobs.

use std::fs;

use regatta_testkit::{Run, Scratch, eventually, need, root_dir, scratch};
use rustix::process::Signal;

use crate::rig::{Cgroup, MIB, Watch, as_user, entry};

const NOBODY: u32 = 65534;

fn parts_in(scratch: &Scratch, folder: &str) -> usize {
    fs::read_dir(scratch.path(folder)).map_or(0, Iterator::count)
}

fn stop(watch: Watch) {
    watch.daemon.signal(Signal::TERM);
    watch.daemon.wait().exits(0);
}

#[test]
fn a_plain_srun_on_two_nodes_has_a_report_for_its_owner_alone_after_a_restart() {
    need!(root, "sbatch", "setpriv");
    let Some(freezer) = Cgroup::v1_top() else {
        return regatta_testkit::skip("cgroup v1 is not mounted");
    };
    let scratch = scratch!();
    let [owner, other] = [NOBODY, 61002].map(|uid| as_user(&scratch, uid));
    // Nodes with names of their own have cgroups that no other test's Slurm shares.
    let nodes = ["r1", "r2"].map(|node| Cgroup::at(freezer.join(format!("slurm_{node}"))));
    let rig = fs::read_to_string(root_dir().join("tests/rigs/slurm-local")).unwrap();
    let epilog = format!("Epilog={}\nKillWait", scratch.path("epilog").display());
    let rig = rig.replace("n$i", "r$i").replace("slurm_n", "slurm_r").replace("KillWait", &epilog);
    scratch.write("rig", rig);
    // Each node keeps its reports on a disk of its own, and the epilog gathers them.
    let (top, example) = (scratch.dir().display(), root_dir().join("deploy/slurm-epilog"));
    let folders = format!("NODE_REPORTS={top}/$SLURMD_NODENAME SHARED_REPORTS={top}/shared");
    scratch.script("epilog", &format!("{folders} exec {}", example.display()));
    let start =
        |node: usize| Watch::start(&scratch, &nodes[node], &format!("--reports r{}", node + 1));
    let watches = [start(0), start(1)];

    let work = "dd if=/dev/zero of=out-$SLURM_PROCID bs=64 count=16384; sleep 2";
    let script = format!(
        "trap 'bash rig down slurm' EXIT; eval \"$(bash rig up slurm 2)\"
        {owner} srun -N 2 -J tiny-writes sh -c '{work}'"
    );
    let outside = Cgroup::v2();
    let mut slurm = outside.shell(&scratch, &[], &script);
    slurm.env("SLURM_LOCAL_PORT", "17517").env("SLURM_LOCAL_PROCTRACK", "cgroup").ok();
    eventually("the epilog has gathered both nodes", || parts_in(&scratch, "shared/1") == 2);
    let info = r#"{job_id="1",manager="slurm",partition="main",user="nobody",account=""}"#;
    assert_eq!(watches[0].scrape().jobs(), [info]);
    for watch in watches {
        stop(watch);
    }
    let _restarted = Watch::start(&scratch, &Cgroup::at(nodes[0].0.clone()), "--reports r1");

    let ask = |user: &str, words: &str| {
        let mut shell = outside.shell(&scratch, &[], &format!("{user} $R report {words}"));
        shell.env("REGATTA_JOB_REPORTS", scratch.path("shared")).run()
    };
    let report = ask(&owner, "--job 1 --json").exits(0).json();
    for name in ["out-0", "out-1"] {
        assert_eq!(entry(&report["io"]["files"], "path", scratch.path(name))["write_bytes"], MIB);
    }
    assert_eq!(report["findings"][0]["kind"], "small-io");
    assert_eq!(report["io"]["gaps"], serde_json::json!([]));
    ask(&owner, "--job 1").exits(0).prints("job 1: tiny-writes").prints("/jobs/1.html");
    ask("", "--jobs").exits(0).prints("small-io\n  job 1 of nobody: ");
    ask(&other, "--job 1").exits(1).says("for its owner and root only");
    ask(&other, "--jobs").exits(0).prints("0 of 0 jobs");
    ask(&owner, "--job 2").exits(1).says("has no report of job 2");
}

#[test]
fn a_job_that_outlives_a_daemon_without_root_is_added_up_and_says_so() {
    need!(root, "setpriv");
    let (scratch, root) = (scratch!(), Cgroup::v2());
    let [owner, other] = [61001, 61002].map(|uid| as_user(&scratch, uid));
    let caps = "--inh-caps +bpf,+perfmon --ambient-caps +bpf,+perfmon --clear-groups";
    let daemon = as_user(&scratch, 61003).replace("--clear-groups", caps);
    let job = root.child("slurmstepd.scope/job_9/step_0");
    let write = || job.shell(&scratch, &[], &format!("{owner} sh -c 'printf 123 >> file'")).ok();

    let first = Watch::start_as(&scratch, &root, "--reports reports", &daemon);
    write();
    stop(first);
    let _second = Watch::start_as(&scratch, &root, "--reports reports", &daemon);
    // With no folder named, the daemon says where it is.
    let ask = |user: &str| {
        Cgroup::v2().shell(&scratch, &[], &format!("{user} $R report --job 9 --json")).run()
    };
    ask(&owner).exits(0).prints("had not ended");
    write();
    drop(Cgroup(root.0.join("slurmstepd.scope")));
    eventually("the second part is stored", || parts_in(&scratch, "reports/9") == 2);

    let report = ask(&owner).exits(0).prints("during the job");
    assert!(!report.stdout.contains("had not ended"));
    assert_eq!(
        entry(&report.json()["io"]["files"], "path", scratch.path("file"))["write_bytes"],
        6
    );
    ask(&other).exits(1).says("for its owner and root only");
}

#[test]
fn a_stored_report_of_format_1_opens_and_damaged_or_newer_ones_are_named() {
    let scratch = scratch!();
    let sample = fs::read_to_string(root_dir().join("tests/io/samples/job-report-1.json")).unwrap();
    scratch.write("jobs/41/n1@1.json", &sample);
    scratch.write("jobs/41/n2@1.json", &sample[..100]);
    scratch.write("jobs/42/n1@1.json", sample.replace("\"format\": 1", "\"format\": 2"));
    let report =
        |job: &str| scratch.regatta(&format!("report --reports jobs --json --job {job}")).run();

    let whole = report("41").exits(0).prints("n2@1.json: not a report").json();
    assert_eq!(whole["job"], serde_json::json!({ "id": "41", "user": "ann", "hosts": ["n1"] }));
    assert_eq!(
        (whole["wall_s"].as_f64(), whole["io"]["mounts"][0]["renames"].as_u64()),
        (Some(60.0), Some(4))
    );
    report("42").exits(1).says("has format 2");
    report("../jobs/41").exits(1).says("has no report");
    scratch.regatta("report --reports absent --jobs").run().exits(1).says("absent: No such file");
}
