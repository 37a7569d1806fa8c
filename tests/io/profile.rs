//! `regatta run --profile`, and the profiles of `regatta watch`.

use regatta_testkit::{Run, need, scratch};
use serde_json::Value;

use crate::rig::{Cgroup, Watch, as_user, compile, get};

fn check(report: &Value) {
    let functions = &report["profile"]["functions"];
    assert_eq!(
        (functions[0]["name"].as_str(), functions[1]["name"].as_str()),
        (Some("hot"), Some("mild")),
        "{functions}"
    );
    assert!((0.5..1.2).contains(&functions[0]["self_s"].as_f64().unwrap()), "{functions}");
}

#[test]
fn the_hot_function_tops_the_flame_graph() {
    need!(root);
    let scratch = scratch!();
    let program = compile(&scratch, "cc", "hot_function");
    Cgroup::v2()
        .shell(&scratch, &[], &format!("$R run -n 1 --profile {program}"))
        .ok()
        .says("hottest function: hot");
    check(&scratch.regatta("report --json -o page.html").ok().json());
    let page = scratch.read("page.html");
    let frame = |name: &str| {
        page.split("<svg x=").find(|frame| frame.contains(&format!("<title>{name}: "))).unwrap()
    };
    let y = |name: &str| {
        frame(name).split("y=\"").nth(1).unwrap().split('"').next().unwrap().parse::<u32>().unwrap()
    };
    assert_eq!(y("hot") + 20, y("main"), "`hot` sits on its caller");
}

#[test]
fn watch_profiles_for_a_user_and_serves_what_pprof_reads() {
    need!(root, "setpriv", "go");
    let (scratch, root) = (scratch!(), Cgroup::v2());
    let (watch, user) = (Watch::start(&scratch, &root, "--profile"), as_user(&scratch, 61001));
    let program = compile(&scratch, "cc", "hot_function");
    let script = format!("{user} $R run -n 1 --profile {program}\n{user} $R report --json");
    check(&root.child("solver").shell(&scratch, &[], &script).ok().json());

    let top = |query: &str| {
        scratch.write(
            "cpu.pb.gz",
            get(&watch.address, &format!("/debug/pprof/profile?{query}")).unwrap().1,
        );
        scratch
            .command("go")
            .args(["tool", "pprof", "-top", "-symbolize=none", "cpu.pb.gz"])
            .ok()
            .stdout
    };
    let all = top("job_id=solver");
    assert!(
        all.lines().skip_while(|line| !line.contains("flat%")).nth(1).unwrap().ends_with(" hot"),
        "{all}"
    );
    assert!(!top("seconds=1").contains(" hot"));
    assert!(get(&watch.address, "/debug/pprof/profile?job_id=other").unwrap().0.contains("404"));
}
