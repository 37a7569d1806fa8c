use regatta_record::Home;
use regatta_record::flow::runs_to_keep;

use super::*;

/// Two runs: `in` becomes `middle` through an unmapped file, and `middle` becomes `end`.
fn two_runs() -> Scratch {
    let scratch = project(r#"file i <arg("from")>; file o <arg("to")> = cat([cat([i])]);"#);
    scratch.write("in", "text");
    flow(&scratch, "main.swift -from=in -to=middle").ok();
    flow(&scratch, "main.swift -from=middle -to=end").ok();
    scratch
}

#[test]
fn why_goes_back_through_earlier_runs_to_the_inputs() {
    let scratch = two_runs();
    let told = scratch
        .regatta("why end")
        .ok()
        .prints("made by  cat(i = [middle]) at main.swift:4")
        .prints("site local, host ");
    assert!(
        told.stdout.starts_with("end\n")
            && told.stdout.ends_with("from     in (an input)\n")
            && !told.stdout.contains("changed")
    );
    let json = scratch.regatta("why --json end").ok().json();
    assert_eq!(
        (json["tasks"].as_array().unwrap().len(), &json["files"][4]["task"]),
        (4, &serde_json::Value::Null)
    );
    assert_ne!(json["tasks"][0]["run"], json["tasks"][3]["run"]);
    assert_eq!(scratch.regatta("why --dot end").ok().stdout.matches("->").count(), 8);
    scratch.regatta("why in").run().exits(1).says("no workflow recorded");
}

#[test]
fn why_says_what_has_changed_and_keeps_to_the_version_that_was_read() {
    let scratch = two_runs();
    scratch.write("other", "other text");
    flow(&scratch, "main.swift -from=other -to=middle").ok();
    scratch.write("end", "edited");
    let told = scratch
        .regatta("why end")
        .ok()
        .prints("end (has changed since it was made)")
        .prints("middle (has changed since it was made)");
    assert!(!told.prints("in (an input)").stdout.contains("other"));
}

#[test]
fn pruning_keeps_what_can_be_resumed_or_explains_a_file() {
    let scratch = two_runs();
    flow(&scratch, "main.swift -from=absent -to=never").run().exits(2);
    let home = Home::at(scratch.home());
    let kept = || {
        home.runs()
            .unwrap()
            .iter()
            .map(|run| runs_to_keep(&home).unwrap().contains(run))
            .collect::<Vec<_>>()
    };
    std::fs::remove_file(scratch.path("middle")).unwrap();
    assert_eq!(kept(), [true, true, true]);
    std::fs::remove_file(scratch.path("end")).unwrap();
    assert_eq!(kept(), [false, false, true]);
}

#[test]
fn the_page_shows_a_flow_and_keeps_its_text_as_text() {
    let scratch = project(
        r#"foreach i in [1:250] { file f = sh(": > $1"); } file bad = sh("echo '<script>' >&2; exit 1");"#,
    );
    flow(&scratch, "main.swift").run().exits(2);
    scratch.regatta("report -o page.html").ok();
    let page = scratch.read("page.html");
    for part in [
        "Tasks completed",
        "Cores in use",
        "Task durations",
        "Load on local",
        "Workers of local",
        "stderr: &lt;script&gt;",
    ] {
        assert!(page.contains(part), "{part}");
    }
    assert!(!page.contains("<script>"));
    assert!(!page.contains("Nothing to fix"));
}

#[test]
fn the_load_chart_leaves_out_a_limit_far_above_the_load() {
    let scratch = project(r#"foreach i in [1:2] { file f = sh("sleep 0.6; : > $1"); }"#);
    for (limit, is_drawn) in [(2, true), (5000, false)] {
        scratch.write("swift.conf", format!("site.local.maxParallelTasks: {limit}"));
        flow(&scratch, "main.swift").ok();
        scratch.regatta("report -o page.html").ok();
        let page = scratch.read("page.html");
        let chart = page.split("Load on local").nth(1).unwrap().split("</figure>").next().unwrap();
        assert_eq!(chart.contains("permitted"), is_drawn, "{limit}");
    }
}

#[test]
fn why_lists_what_depended_on_a_site() {
    let scratch = project(
        r#"app (file o) far() { remote @o; } file a <"a"> = far(); file b <"b"> = cat([cat([a])]); file c <"c"> = sh("touch $1");"#,
    );
    scratch.write("swift.conf", "sites: [near, far]\nsite.far.app.remote.executable: touch\nsite.near.app { sh {}, cat {} }");
    flow(&scratch, "main.swift").ok();
    scratch.write("later.swift", format!(r#"{SHELL} file b <"b">; file d <"d"> = cat([b]);"#));
    flow(&scratch, "later.swift").ok();
    assert_eq!(scratch.regatta("why --site far").ok().stdout, "a\nb\nd\n");
    assert_eq!(scratch.regatta("why --site nowhere").ok().stdout, "");
}

#[test]
fn a_flows_record_of_the_released_format_opens() {
    let scratch = scratch!();
    let stored = regatta_testkit::root_dir().join("tests/flow/record-1");
    scratch.command("cp").arg("-r").arg(stored).arg(scratch.home()).ok();
    let tasks = &report(&scratch)["tasks"];
    assert_eq!([&tasks["done"], &tasks["failed"]], [3, 1]);
    assert!(tasks["apps"][2]["name"] == "up" && tasks["apps"][2]["peak_memory_bytes"].is_null());
    scratch.regatta("report -o page.html").ok().prints("app `check` exited with status 1");
    assert!(scratch.read("page.html").contains("Load on local"));
    scratch.regatta("why /tmp/sample/all").ok().prints("made by  join(");
}
