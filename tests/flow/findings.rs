//! Each kind of finding, and a healthy twin.

use super::*;

/// The kinds that a run with this configuration raises.
fn kinds(script: &str, conf: &str) -> Vec<String> {
    let scratch = project(script);
    scratch.write("swift.conf", conf);
    flow(&scratch, "main.swift").ok();
    let findings = report(&scratch)["findings"].as_array().unwrap().clone();
    findings.iter().map(|finding| finding["kind"].as_str().unwrap().into()).collect()
}

#[test]
fn many_instant_tasks_are_short_and_longer_ones_are_not() {
    let script = |code| format!("foreach i in [1:200] {{ file f = sh(\"{code} > $1\"); }}");
    assert_eq!(kinds(&script(":"), "site.local.maxParallelTasks: 1"), ["short-tasks"]);
    assert_eq!(kinds(&script("sleep 0.2"), "site.local.maxParallelTasks: 50"), [""; 0]);
}

#[test]
fn a_task_past_its_walltime_is_found_and_one_within_it_is_not() {
    let script = r#"file f = sh("mkdir ~/once && sleep $STALL; : > $1");"#;
    let conf = |time, stall| {
        format!("executionRetries: 5, app.ALL {{ maxWallTime: \"{time}\", env.STALL: {stall} }}")
    };
    assert_eq!(kinds(script, &conf("00:00:01", 600)), ["walltime"]);
    assert_eq!(kinds(script, &conf("00:10:00", 0)), [""; 0]);
}

#[test]
fn a_site_that_fails_its_tasks_is_found_and_sound_ones_are_not() {
    let script = r#"foreach i in [1:60] { file f = sh("$VERDICT && : > $1"); }"#;
    let conf = |verdict| {
        format!(
            "sites: [a, b], executionRetries: 1, site.a.app.ALL.env.VERDICT: true
            site.b.app.ALL.env.VERDICT: {verdict}, site.a.maxParallelTasks: 1, site.b.maxParallelTasks: 4"
        )
    };
    assert_eq!(kinds(script, &conf(false)), ["failing-site"]);
    assert_eq!(kinds(script, &conf(true)), [""; 0]);
}
