//! Calls that have not returned.

use std::process::Stdio;

use regatta_testkit::{Run, Scratch, eventually, need, root_dir, scratch};

use crate::rig::{Cgroup, Metrics, Prometheus, Watch, as_user, compile, deployed, now};

fn gauge(metrics: &Metrics, name: &str, job: &str, point: &std::path::Path) -> f64 {
    let point = point.display();
    let series = format!("regatta_io_{name}{{job_id=\"{job}\",mountpoint=\"{point}\"}}");
    metrics.0.get(&series).copied().unwrap_or(0.0)
}

#[test]
fn counts_of_calls_in_flight_leave_out_pipes_and_locks() {
    need!(root);
    let (scratch, root) = (scratch!(), Cgroup::v2());
    let program = compile(&scratch, "cc", "stuck_calls");
    let (watch, job) = (Watch::start(&scratch, &root, ""), root.child("job"));
    let mut stuck = job.shell(&scratch, &["data"], &program).start_with(Stdio::piped());
    stuck.wait_for("waiting");
    let value = |name| gauge(&watch.scrape(), name, "job", &scratch.path("data"));
    eventually("the calls grow old", || value("oldest_call_seconds") > 1.0);
    eventually("two calls are in flight", || value("in_flight_calls") == 2.0);

    let top = Cgroup::v2().shell(&scratch, &[], "$R top --json").ok().json();
    let calls = top["jobs"][0]["in_flight"].as_array().unwrap();
    let mut calls: Vec<_> =
        calls.iter().map(|call| format!("{} {}", call["call"], call["path"])).collect();
    calls.sort();
    assert_eq!(calls, [r#""open" "data/leased""#, r#""setattr" "data/leased""#]);
    drop(stuck.child.stdin.take());
    stuck.wait().exits(0);
    assert_eq!((value("in_flight_calls"), value("oldest_call_seconds")), (0.0, 0.0));
}

/// A file system at `shared` that can be made to hang.
struct HangingMount<'a>(&'a Scratch);

impl<'a> HangingMount<'a> {
    fn up(scratch: &'a Scratch) -> Self {
        scratch.write("source/file", [b'a'; 8192]);
        let mount = Self(scratch);
        mount.tell("up source");
        mount
    }

    fn tell(&self, words: &str) {
        let mut rig = self.0.command(root_dir().join("tests/rigs/count-fs"));
        rig.args(words.split(' ')).arg("shared").ok();
    }
}

impl Drop for HangingMount<'_> {
    fn drop(&mut self) {
        self.tell("down");
    }
}

#[test]
fn a_mount_that_hung_before_the_daemon_started_shows_in_top_and_fires_the_alert() {
    need!(root, "/dev/fuse", "prometheus", "setpriv");
    let (scratch, root) = (scratch!(), Cgroup::v2());
    let (job, other_user) = (root.child("slurm/uid_0/job_7"), as_user(&scratch, 61001));
    let mount = HangingMount::up(&scratch);
    let script = "exec 3< shared/file; echo ready; read -r _ || :; cat shared/file & read -r _ <&3 || :; wait";
    let mut stuck = job.shell(&scratch, &[], script).start_with(Stdio::piped());
    stuck.wait_for("ready");
    mount.tell("hang");
    drop(stuck.child.stdin.take());

    let watch = Watch::start(&scratch, &root, "");
    let value = |name| gauge(&watch.scrape(), name, "7", &scratch.path("shared"));
    eventually("the read and the open show", || value("in_flight_calls") == 2.0);
    eventually("they grow old", || value("oldest_call_seconds") > 1.0);
    let top = |user: &str| Cgroup::v2().shell(&scratch, &[], &format!("{user} $R top")).ok();
    top("").prints("IN FLIGHT").prints("shared/file on ").prints("/shared/file");
    assert!(!top(&other_user).prints("a file on ").stdout.contains("shared/file"));

    let alerts = deployed("prometheus/alerts.yml").replace("seconds) > 60", "seconds) > 1");
    let prometheus = Prometheus::start(&scratch, &watch.address, &[("alerts.yml", alerts)]);
    let firing = r#"ALERTS{alertname="FileSystemHung",alertstate="firing"}"#;
    eventually("the alert fires", || !prometheus.query(firing, now()).is_empty());
    let (labels, _) = &prometheus.query(firing, now())[0];
    assert_eq!(labels["mountpoint"], scratch.path("shared").to_str().unwrap());

    mount.tell("resume");
    stuck.wait().exits(0);
    assert_eq!(value("in_flight_calls"), 0.0);
}
