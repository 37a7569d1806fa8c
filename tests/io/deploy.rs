//! The files of `deploy/`, against a real Prometheus.

use std::fs;
use std::time::Duration;

use regatta_testkit::{Run, eventually, need, root_dir, scratch};
use serde_json::Value;

use crate::rig::{Cgroup, FILE_CALLS, Prometheus, Watch, compile, deployed, now};

/// The seconds that stand for every range in rules and dashboards.
const WINDOW: u64 = 10;

#[test]
fn promtool_accepts_the_rules() {
    need!("promtool");
    let files =
        ["recording.yml", "alerts.yml"].map(|name| root_dir().join("deploy/prometheus").join(name));
    scratch!().command("promtool").args(["check", "rules"]).args(files).ok();
}

#[test]
fn each_alert_fires_for_its_trouble_and_not_for_a_healthy_job() {
    need!("promtool");
    let cases = root_dir().join("tests/io/samples/alerts-test.yml");
    scratch!().command("promtool").args(["test", "rules"]).arg(cases).ok();
}

#[test]
fn man_pages_and_completions_cover_the_commands() {
    let scratch = scratch!();
    scratch.regatta("manuals share").ok();
    for (page, text) in [("run", "oversubscribe"), ("flow", "resume"), ("pool-start", "NAME")] {
        assert!(scratch.read(&format!("share/man/man1/regatta-{page}.1")).contains(text));
    }
    let script = ". share/bash-completion/completions/regatta
        COMP_WORDS=(regatta watch --ce) COMP_CWORD=2; _regatta regatta --ce watch; echo $COMPREPLY";
    assert_eq!(scratch.command("bash").args(["-c", script]).ok().stdout, "--ceems\n");
}

/// What the queries of a panel must give, in order, for two runs of `file_calls.c` with the second
/// inside the window. `per_run` turns the counts of one run into a rate.
fn expected(title: &str, per_run: f64) -> Vec<f64> {
    let count = |names: &str| -> f64 {
        names
            .split('+')
            .map(|name| FILE_CALLS.iter().find(|known| known.0 == name).unwrap().1 as f64)
            .sum()
    };
    let rates = |queries: &[&str]| queries.iter().map(|names| count(names) * per_run).collect();
    match title {
        "Read" => vec![2.0 * count("read_bytes")],
        "Written" => vec![2.0 * count("write_bytes")],
        "Opens" => vec![2.0 * count("opens")],
        "Failed lookups" => vec![2.0 * count("failed_lookups")],
        "Bytes by file system" | "Bytes by partition" | "Bytes by node" => {
            rates(&["read_bytes", "write_bytes"])
        }
        "Metadata calls by file system"
        | "Metadata calls by partition"
        | "Jobs with the most metadata calls" => rates(&["opens+stats+mkdirs+unlinks"]),
        "Jobs that move the most bytes" => rates(&["read_bytes+write_bytes"]),
        "Jobs with the most reads and writes" => rates(&["read_calls+write_calls"]),
        "Jobs with the most failed lookups" => rates(&["failed_lookups"]),
        "Reads and writes" => rates(&["read_calls", "write_calls"]),
        "Metadata calls" => rates(&["opens", "creates", "stats", "mkdirs", "unlinks"]),
        "Failures" => rates(&["failed_lookups", "read_errors", "write_errors"]),
        "Paged in for mapped files" => rates(&["paged_in_bytes"]),
        "Mean size of a call" => vec![1048576.0; 2],
        "Metadata calls now, by job" | "Metadata calls now, by user" => {
            rates(&["opens+stats+mkdirs+unlinks"])
        }
        "Bytes now, by job" => rates(&["read_bytes+write_bytes"]),
        "Reads and writes now, by job" => rates(&["read_calls+write_calls"]),
        "Calls in flight, by job" | "Oldest call" | "Oldest call by node" => vec![0.0],
        "Type and source" => vec![1.0],
        "Other metadata calls" => vec![0.0; 5],
        "Dirtied through mapped files" => vec![0.0],
        "Nodes by hook set" => vec![1.0],
        _ => panic!("the panel `{title}` has no expected value"),
    }
}

/// Checks a dashboard. `slowest` gives the bounds of the slowest bucket that an op filled.
fn check(
    dashboard: &str,
    ask: impl Fn(&str) -> Vec<(Value, f64)>,
    slowest: impl Fn(&str) -> (f64, f64),
) {
    let dashboard: Value = serde_json::from_str(&deployed(dashboard)).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let answers = |panel: &Value| -> Vec<_> {
        panel["targets"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|target| ask(target["expr"].as_str().unwrap()))
            .collect()
    };
    // Prometheus divides by the time between the first and last scrapes in the window. That factor
    // is checked roughly, once; given it, every value must be exact.
    let is_reading = |panel: &&Value| panel["title"].as_str().unwrap().starts_with("Bytes by ");
    let per_run = answers(panels.iter().find(is_reading).unwrap())[0].1 / FILE_CALLS[0].1 as f64;
    assert!((0.7..1.4).contains(&(per_run * WINDOW as f64)), "{per_run}");
    for panel in panels {
        let (title, answers) = (panel["title"].as_str().unwrap(), answers(panel));
        if title == "99th percentile of latency" {
            assert_eq!(answers.len(), 3);
            for (labels, seconds) in answers {
                let (low, high) = slowest(labels["op"].as_str().unwrap());
                assert!(
                    low <= seconds && seconds <= high,
                    "{labels}: {seconds} is not from {low} to {high}"
                );
            }
            continue;
        }
        let expected = expected(title, per_run);
        assert_eq!(answers.len(), expected.len(), "{title}: {answers:?}");
        for ((labels, value), expected) in answers.iter().zip(expected) {
            assert!(
                (value - expected).abs() <= 1e-6 * expected,
                "{title} {labels}: {value}, not {expected}"
            );
            assert!(!title.ends_with("partition") || labels["partition"] == "gpu");
            if title.ends_with(", by job") {
                assert_eq!([&labels["user"], &labels["account"]], ["root", "physics"], "{title}");
            }
        }
    }
}

#[test]
fn every_dashboard_query_gives_the_known_value_on_a_real_prometheus() {
    need!(root, "prometheus", "promtool");
    let (scratch, root) = (scratch!(), Cgroup::v2());
    let watch = Watch::start(&scratch, &root, "--ceems");
    let rules = ["recording.yml", "alerts.yml"].map(|name| {
        (name, deployed(&format!("prometheus/{name}")).replace("[5m]", &format!("[{WINDOW}s]")))
    });
    let prometheus = Prometheus::start(&scratch, &watch.address, &rules);

    let (program, data) = (compile(&scratch, "cc", "file_calls"), scratch.path("data"));
    let job = root.child("slurm/uid_0/job_5/step_0");
    let details = [("SLURM_JOB_PARTITION", "gpu"), ("SLURM_JOB_ACCOUNT", "physics")];
    let mut step = job.shell(&scratch, &[], "echo ready; exec sleep 200").envs(details).start();
    step.wait_for("ready");
    let work = || {
        watch.run(&scratch, &job, &["data"], &format!("{program} {}", data.display()));
        ["source", "copy"].into_iter().for_each(|name| fs::remove_file(data.join(name)).unwrap());
        watch.scrape()
    };
    let first = work();
    eventually("Prometheus scrapes", || !prometheus.query("regatta_job_info", now()).is_empty());
    let end = now() + WINDOW as f64;
    std::thread::sleep(Duration::from_secs(2));
    let second = work();
    scratch.command("promtool").args(["check", "metrics"]).run_on(watch.text().as_bytes()).exits(0);
    eventually("the window passes", || now() > end + 1.0);

    let ask = |expression: &str| {
        let expression = expression.replace("$job_id", "5").replace("$partition", ".*");
        let expression =
            expression.replace("$mountpoint", data.to_str().unwrap()).replace("$__range", "1h");
        prometheus.query(&expression.replace("$__rate_interval", &format!("{WINDOW}s")), end)
    };
    // With under a hundred calls, the 99th percentile lies in the bucket of the slowest.
    let slowest = |op: &str| {
        let gained = |bound: &str| {
            let labels = format!(
                "job_id=\"5\",mountpoint=\"{}\",op=\"{op}\",le=\"{bound}\"",
                data.display()
            );
            let series = format!("regatta_io_latency_seconds_bucket{{{labels}}}");
            second.0[&series] - first.0[&series]
        };
        let bounds = [0.0, 1e-5, 1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0];
        bounds
            .windows(2)
            .map(|pair| (pair[0], pair[1]))
            .find(|(_, high)| gained(&high.to_string()) == gained("+Inf"))
            .unwrap()
    };
    check("grafana/cluster.json", ask, slowest);
    check("grafana/job.json", ask, slowest);
    check("grafana/file-system.json", ask, slowest);
    for group in prometheus.api("rules").unwrap()["groups"].as_array().unwrap() {
        assert!(
            group["rules"].as_array().unwrap().iter().all(|rule| rule["health"] == "ok"),
            "{group}"
        );
    }
}
