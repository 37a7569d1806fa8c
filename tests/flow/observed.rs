//! `-report`, `-profile`, `-bind` and stacks, for tasks.

use regatta_testkit::{Slurm, eventually, need};
use serde_json::{Value, json};

use super::manual::shell;
use super::*;

/// Does what its first argument names, and makes the file that its second does.
const TOOL: &str = r#"#include <fcntl.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
void drip(int file) { for (int i = 0; i < 20000; i++) write(file, "12345678", 8); }
void spin(void) { while (clock() < CLOCKS_PER_SEC / 2) for (volatile int i = 0; i < 1000000; i++); }
void stall(void) { for (;;) pause(); }
int main(int argc, char **argv) {
    int file = open(argv[2], O_WRONLY | O_CREAT, 0644);
    if (!strcmp(argv[1], "drip")) drip(file);
    if (!strcmp(argv[1], "spin")) spin();
    if (!strcmp(argv[1], "stall")) stall();
    return 0;
}"#;

/// A project with an app for each thing that [`TOOL`] does, and `rest`, which does nothing.
fn with_tool(script: &str) -> Scratch {
    let app = |name| format!("app (file o) {name}() {{ \"./tool\" \"{name}\" @o; }}\n");
    let scratch = project(&(["drip", "spin", "stall", "rest"].map(app).concat() + script));
    scratch.write("tool.c", TOOL);
    shell(&scratch, "cc -g -o tool tool.c").ok();
    scratch
}

/// Each finding's kind and app.
fn findings(scratch: &Scratch) -> Value {
    let all = report(scratch)["findings"].as_array().unwrap().clone();
    all.iter().map(|finding| json!([finding["kind"], finding["app"]])).collect()
}

fn has_frame(group: &Value, function: &str) -> bool {
    group["frames"].as_array().unwrap().iter().any(|frame| frame["function"] == function)
}

#[test]
fn a_report_blames_the_app_and_its_line_and_a_healthy_flow_has_no_finding() {
    need!("cc");
    let scratch =
        with_tool(r#"file log <"out/log"> = drip(); foreach i in [1:30] { file quiet = rest(); }"#);
    flow(&scratch, "-report main.swift").ok().says("small-io: In task").says("of `drip`");
    assert_eq!(findings(&scratch), json!([["small-io", "drip"]]));
    let summary = report(&scratch);
    assert_eq!(summary["findings"][0]["at"]["function"], "drip");
    assert_eq!(summary["io"]["files"][0]["path"], "out/log");
    assert_eq!(summary["io"]["files"][0]["write_bytes"], 160_000);
    assert!(summary["tasks"]["apps"][0]["time"]["io_s"].as_f64().unwrap() > 0.0, "{summary}");
    assert_eq!(listing(&scratch), ["main.swift", "out", "tool", "tool.c"]);
    flow(&scratch, "-report -force rest main.swift").ok();
    assert_eq!(findings(&scratch), json!([]));
}

#[test]
fn a_profile_has_the_tasks_functions() {
    need!("cc");
    let scratch = with_tool("file a = spin(); file b = rest();");
    flow(&scratch, "-profile main.swift").ok().says("hottest function: spin");
}

#[test]
fn bind_ends_the_library_search_of_every_task() {
    need!("cc");
    let scratch = with_tool("foreach i in [1:8] { file o = rest(); }");
    let build = "for i in $(seq 20); do mkdir lib$i
        echo \"int f$i;\" | cc -xc -shared -o lib$i/libp$i.so -
        flags=\"$flags -Llib$i -lp$i -Wl,-rpath,$PWD/lib$i\"; done
        cc -o tool tool.c -Wl,--no-as-needed $flags";
    shell(&scratch, build).ok();
    let before = std::fs::read(scratch.path("tool")).unwrap();
    flow(&scratch, "-report main.swift").ok();
    assert_eq!(findings(&scratch), json!([["library-search", "rest"]]));
    let done = flow(&scratch, "-report -bind main.swift").ok();
    assert!(!done.stderr.contains("warning"), "{}", done.stderr);
    assert_eq!(findings(&scratch), json!([]));
    assert_eq!(std::fs::read(scratch.path("tool")).unwrap(), before);
}

#[test]
fn a_static_program_runs_unobserved_and_the_report_says_so() {
    need!("cc");
    let scratch = with_tool(r#"file o <"out"> = drip();"#);
    shell(&scratch, "cc -static -o tool tool.c").ok();
    flow(&scratch, "-report main.swift").ok().says("of `drip` did not load the recorder");
    assert_eq!(scratch.read("out").len(), 160_000);
}

#[test]
fn the_ranks_of_an_mpi_task_are_observed_and_its_streams_stay_its_own() {
    need!("cc");
    let scratch = with_tool(
        r#"app (file o, file log) wide() { profile "ranks" = 2; "./tool" "drip" @o stderr=@log; }
        file o <"out">; file log <"log">; (o, log) = wide();"#,
    );
    flow(&scratch, "-report main.swift").ok();
    assert_eq!(findings(&scratch), json!([["small-io", "wide"]]));
    assert_eq!(report(&scratch)["findings"][0]["ranks"], json!([0, 1]));
    assert_eq!(scratch.read("log"), "");
}

#[test]
fn a_task_that_runs_out_of_time_leaves_its_stack() {
    need!("cc");
    let scratch = with_tool("file o = stall();");
    scratch.write("swift.conf", "app.ALL.maxWallTime: 1s");
    flow(&scratch, "main.swift").run().exits(2).says("stall at tool.c:7");
    assert_eq!(report(&scratch)["findings"][0]["at"]["function"], "stall");
    scratch.regatta("stacks").ok().prints("task 1 of `stall` ran out of time");
}

/// Checks the stacks of a live flow with two stalled tasks, and what its report says in the end.
fn assert_live_stacks(scratch: &Scratch, command: &mut std::process::Command) {
    let running = command.start();
    eventually("both tasks to run", || {
        scratch.regatta("ps --json").ok().json()[0]["tasks"]["apps"]["stall"]["running"] == 2
    });
    eventually("both tasks to stall", || {
        let group = &scratch.regatta("stacks --json").ok().json()["groups"][0];
        group["app"] == "stall" && group["ranks"] == json!([2, 3]) && has_frame(group, "stall")
    });
    scratch.regatta("signal last TERM").ok();
    running.wait().exits(143);
    assert_eq!(findings(scratch), json!([["small-io", "drip"]]));
    scratch.regatta("stacks").ok().says("its last capture").prints("stall at tool.c:7");
}

/// The third task starts only when the first has ended, on two cores.
const STALLED: &str = "file first = drip(); file second = stall(); file third = stall();";

#[test]
fn the_stacks_of_a_live_flow_are_merged() {
    need!("cc");
    let scratch = with_tool(STALLED);
    scratch.write("swift.conf", "site.local.cores: 2");
    assert_live_stacks(&scratch, &mut flow(&scratch, "-report main.swift"));
}

#[test]
fn tasks_in_pilots_are_observed_as_well() {
    need!(root, "sbatch", "cc");
    let scratch = with_tool(STALLED);
    let slurm = Slurm::up(1);
    let mut command = flow(&scratch, "-report -sites slurm main.swift");
    assert_live_stacks(&scratch, command.env("SLURM_CONF", slurm.conf()));
}
