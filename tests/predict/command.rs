//! `regatta predict` on traces with known times: its outputs, its search and its refusals.

use std::fs;

use regatta_testkit::{Run, Scratch, root_dir, scratch};
use serde_json::{Value, json};

use crate::{items, predict};

const MACHINE: &str =
    "name = '<b>mine'\n[node]\nprice = 100\n\n[network]\nbandwidth = '8 Gb/s'\nlatency = '1 us'\n";

/// 1 ms of compute, then 50,000 bytes from rank 0 to rank 1: 1.051 ms on `m.toml`.
fn ping() -> Scratch {
    let scratch = scratch!();
    scratch.write("m.toml", MACHINE);
    scratch.write("ping.txt", "0 compute 1e6\n0 send 1 0 50000\n1 recv 0 0 50000\n");
    scratch
}

#[test]
fn a_prediction_is_shown_as_text_json_page_and_timeline() {
    let scratch = ping();
    let shown =
        scratch.regatta("predict ping.txt --machine m.toml -o p.html --perfetto p.json").ok();
    shown.prints("1.051 ms for 2 ranks on 2 nodes").prints("busiest links: node 0 out");
    let page = scratch.read("p.html");
    assert!(page.contains("Critical path") && page.contains("&lt;b&gt;mine"));
    assert!(!page.contains("<b>mine"));
    let timeline: Value = serde_json::from_str(&scratch.read("p.json")).unwrap();
    let compute = items(&timeline["traceEvents"]).iter().find(|slice| slice["name"] == "compute");
    assert_eq!(compute.unwrap()["dur"], 1000.0);
    let json = predict(&scratch, "ping.txt --machine m.toml");
    let keys = ["predicted_s", "ranks", "machine", "sweep"].map(|key| json[key].clone());
    assert_eq!(keys, [json!(0.001051), json!(2), json!("<b>mine"), Value::Null]);
}

#[test]
fn a_goal_schedule_and_a_windows_file_give_the_same_time() {
    let scratch = ping();
    let goal = "num_ranks 2\nrank 0 {\na: calc 1000000\nb: send 50000b to 1\nb requires a\n}\n\
                rank 1 {\nrecv 50000b from 0\n}\n";
    let windows =
        |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n\r\n").replace(' ', "\t"));
    scratch.write("ping.goal", goal);
    scratch.write("windows.goal", windows(&goal.to_uppercase()));
    scratch.write("windows.txt", windows(&scratch.read("ping.txt").to_uppercase()));
    scratch.write("windows.toml", windows(&format!("{MACHINE}topology = 'Switch'\n")));
    for trace in ["ping.goal", "windows.goal", "windows.txt"] {
        let json = predict(&scratch, &format!("{trace} --machine windows.toml"));
        assert_eq!(json["predicted_s"], 0.001051, "{trace}");
    }
}

#[test]
fn a_sweep_finds_the_frontier_and_the_cheapest_machine_in_time() {
    let scratch = ping();
    for (name, speed, price) in
        [("slow", 1, 10), ("fair", 2, 20), ("dear", 2, 50), ("fast", 10, 90)]
    {
        let node = format!("speed = {speed}\nprice = {price}");
        scratch.write(name, MACHINE.replace("price = 100", &node));
    }
    let words = "ping.txt --sweep machine=slow,fair,dear,fast --deadline 600us";
    let json = predict(&scratch, &format!("{words} --csv s.csv -o s.html"));
    let column =
        |key| items(&json["sweep"]).iter().map(|point| point[key].clone()).collect::<Value>();
    assert_eq!(column("predicted_s"), json!([0.001051, 0.000551, 0.000551, 0.000151]));
    assert_eq!(column("frontier"), json!([true, true, false, true]));
    assert_eq!(json["cheapest"]["settings"], json!({"machine": "fair"}));
    assert!(scratch.read("s.csv").lines().nth(2).unwrap().starts_with("fair,0.000551,"));
    assert!(scratch.read("s.html").contains("Time against price"));
    scratch
        .regatta(&format!("predict {words}"))
        .ok()
        .prints("cheapest within 600 µs: machine=fair");
}

#[test]
fn a_sweep_combines_keys_and_keeps_going_past_a_machine_that_is_too_small() {
    let words = "ping.txt --machine m.toml --sweep node.count=1,2 network.bandwidth=8Gb/s,80Gb/s";
    let json = predict(&ping(), words);
    let times: Value = items(&json["sweep"]).iter().map(|p| p["predicted_s"].clone()).collect();
    assert_eq!(times, json!([null, null, 0.001051, 0.001006]));
    assert!(json["sweep"][0]["error"].as_str().unwrap().contains("room for 1"));
}

#[test]
fn a_wrong_machine_is_refused_with_its_place() {
    let scratch = ping();
    for (right, wrong, error) in [
        ("latency", "latancy", "bad.toml:7:1: unknown field `latancy`"),
        ("Gb/s", "Gq/s", "bad.toml:6:13: unknown unit `Gq/s`"),
        ("'1 us'", "1", "bad.toml:7:11: `1` needs a unit"),
        ("price = 100", "speed = 0", "bad.toml:3:9: `node.speed`: must be more than 0"),
        ("price = 100", "count = 1", "2 ranks, but 1 node(s) have room for 1; raise `node.count`"),
        ("name = '<b>mine'", "format = 2", "bad.toml:1:10: `format`: this regatta reads format 1"),
    ] {
        scratch.write("bad.toml", MACHINE.replace(right, wrong));
        scratch.regatta("predict ping.txt --machine bad.toml -o p.html").run().exits(1).says(error);
        assert!(!scratch.path("p.html").exists());
    }
    let refused = |words| scratch.regatta(&format!("predict ping.txt {words}")).run();
    refused("--machine m.toml --set node.coers=2").exits(1).says("node.coers=2: unknown field");
    refused("--machine m.toml --fidelity packet").exits(1).says("needs `network.protocol`");
    refused("--machine infinband").exits(1).says("infiniband-edr");
    refused("--machine /dev/zero").exits(1).says("at most 1 MiB");
    refused("--sweep node.cores=1,2").exits(2).says("give --machine");
    refused("").exits(2).says("give --machine");
}

#[test]
fn a_damaged_trace_is_refused_with_its_place() {
    let scratch = ping();
    let refused =
        |trace| scratch.regatta(&format!("predict {trace} --machine m.toml")).run().exits(1);
    scratch.write("bad.txt", "0 init\n1 sned 0 0 8\n");
    refused("bad.txt").says("bad.txt:2: `sned` is not a known action");
    scratch.write("stuck.txt", "0 recv 1 5 8\n1 barrier\n");
    refused("stuck.txt").says("rank 0 waits in recv to receive from rank 1 with tag 5");
    let stored = |name| fs::read(root_dir().join("crates/trace/tests/stored").join(name)).unwrap();
    scratch.write("t/rank-1.trace", stored("rank-1.trace"));
    refused("t").says("t: the trace of rank 0 is missing");
    let mut damaged = stored("rank-0.trace");
    damaged[24] = 0x7f;
    scratch.write("t/rank-0.trace", damaged);
    refused("t").says("t/rank-0.trace: damaged at byte 24");
}
