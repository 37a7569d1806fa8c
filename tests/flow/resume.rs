use std::collections::BTreeMap;

use rustix::process::Signal;

use super::*;

const SLOTS: usize = 3;

/// Three stages over `n` items, the middle one unmapped. Each app counts its own starts.
const PIPELINE: &str = r#"
app (file o) step(string name, file i[]) {
    sh "-c" "echo $0 >> ~/starts; test $(wc -l < ~/starts) != \"$KILL_AT\" || kill -9 $PPID; test $0 != \"$FAIL\" && echo $0 && cat \"$@\""
        name filenames(i) stdout=@o;
}
file last[] <simple_mapper; prefix="last", padding=1>;
foreach n in [1:toInt(arg("n", "2"))] {
    file seed <single_file_mapper; file="seed" + n>;
    file first <single_file_mapper; file="first" + n> = step("a" + n, [seed]);
    last[n] = step("c" + n, [step("b" + n, [first])]);
}
file all <"all"> = step("all", last);
"#;

fn pipeline(items: usize) -> Scratch {
    let scratch = project(PIPELINE);
    scratch.write("swift.conf", format!("site.local.maxParallelTasks: {SLOTS}"));
    (1..=items).for_each(|n| drop(scratch.write(&format!("seed{n}"), format!("{n}\n"))));
    scratch
}

/// The apps that started since this was last called, sorted.
fn starts(scratch: &Scratch) -> String {
    let text = scratch.read("starts");
    scratch.write("starts", "");
    let mut names: Vec<_> = text.lines().collect();
    names.sort_unstable();
    names.join(" ")
}

fn outputs(scratch: &Scratch) -> BTreeMap<String, String> {
    let names = listing(scratch).into_iter().filter(|name| name != "starts");
    names.map(|name| (name.clone(), scratch.read(&name))).collect()
}

#[test]
fn a_run_killed_at_any_point_resumes_to_the_same_outputs() {
    const ITEMS: usize = 8;
    const APPS: usize = 3 * ITEMS + 1;
    let unbroken = pipeline(ITEMS);
    flow(&unbroken, "main.swift -n=8").ok();
    for seed in 0..12 {
        let (scratch, mut random, mut kills) = (pipeline(ITEMS), fastrand::Rng::with_seed(seed), 0);
        let mut words = "main.swift -n=8";
        loop {
            // The first kill comes from an app, so there is a run to resume; others may come at any
            // moment.
            let so_far =
                std::fs::read_to_string(scratch.path("starts")).unwrap_or_default().lines().count();
            let running = flow(&scratch, words)
                .env("KILL_AT", (so_far + random.usize(1..12)).to_string())
                .start();
            if kills > 0 && random.bool() {
                std::thread::sleep(std::time::Duration::from_micros(random.u64(..40_000)));
                running.signal(Signal::KILL);
            }
            let ended = running.wait();
            if ended.code == 0 {
                break;
            }
            ended.exits(137);
            (kills, words) = (kills + 1, "-resume last main.swift -n=8");
        }
        regatta_testkit::eventually("the killed runs' directories to go", || {
            !listing(&scratch)[0].starts_with('.')
        });
        assert_eq!(outputs(&scratch), outputs(&unbroken), "seed {seed}");
        let started = scratch.read("starts").lines().count();
        assert!(
            (APPS..=APPS + kills * SLOTS).contains(&started),
            "seed {seed}: {started} starts after {kills} kills"
        );
        assert_eq!(
            scratch.regatta("why --json all").ok().json()["tasks"].as_array().unwrap().len(),
            APPS,
            "seed {seed}"
        );
    }
}

#[test]
fn only_the_app_in_flight_runs_again() {
    for kill_at in 1..=7 {
        let scratch = pipeline(2);
        scratch.write("swift.conf", "site.local.maxParallelTasks: 1");
        flow(&scratch, "main.swift").env("KILL_AT", kill_at.to_string()).run().exits(137);
        let before = scratch.read("starts");
        flow(&scratch, "-resume last").ok();
        let after = &scratch.read("starts")[before.len()..];
        let repeated: Vec<_> =
            after.lines().filter(|name| before.lines().any(|earlier| earlier == *name)).collect();
        assert_eq!(
            (repeated, after.lines().count()),
            (vec![before.lines().last().unwrap()], 8 - kill_at)
        );
    }
}

#[test]
fn what_is_deleted_or_changed_is_made_again_with_what_depends_on_it() {
    let scratch = pipeline(2);
    flow(&scratch, "main.swift").env("FAIL", "all").run().exits(2);
    starts(&scratch);
    let resume = || {
        flow(&scratch, "-resume last main.swift").ok();
        starts(&scratch)
    };
    assert_eq!(resume(), "all");
    let mut tasks = report(&scratch)["tasks"].take();
    tasks.as_object_mut().unwrap().remove("apps");
    assert_eq!(
        tasks,
        serde_json::json!({"done": 1, "failed": 0, "retried": 0, "skipped": 6, "reruns": [{"reason": "new", "count": 1}]})
    );
    assert_eq!(resume(), "");
    std::fs::remove_file(scratch.path("last1")).unwrap();
    assert_eq!(resume(), "c1", "it comes out as it was, so nothing after it runs");
    std::fs::remove_file(scratch.path("last1")).unwrap();
    std::fs::remove_dir_all(scratch.path("_concurrent")).unwrap();
    assert_eq!(resume(), "b1 c1", "only the unmapped file that is needed is made again");
    scratch.write("seed2", "changed\n");
    assert_eq!(resume(), "a2 all b2 c2");
    assert!(scratch.read("all").ends_with("changed\n"));
    scratch
        .write("main.swift", scratch.read("main.swift").replace("\"all\", last", "\"sum\", last"));
    assert_eq!(resume(), "sum");
}

#[test]
fn a_live_run_cannot_be_resumed() {
    let scratch = project(
        r#"file o <"out"> = sh("test -z $FAIL && echo > ~/ready && until test -e ~/go; do sleep 0.02; done && touch $1");"#,
    );
    let failed = flow(&scratch, "main.swift").env("FAIL", "1").run().exits(2);
    let first = failed.stderr.split_whitespace().nth(1).unwrap();
    let running =
        flow(&scratch, &format!("-resume regatta-home/runs/{first}/restart.log main.swift"))
            .start();
    wait_for_line(&scratch, "ready");
    for name in [first, "last"] {
        flow(&scratch, &format!("-resume {name} main.swift"))
            .run()
            .exits(1)
            .says("is still running");
    }
    scratch.write("go", "");
    running.wait().exits(0);
    flow(&scratch, "-resume main.swift main.swift").run().exits(1).says("not a restart log");
}

#[test]
fn a_stored_log_of_the_first_format_is_understood() {
    let scratch =
        project(r#"file a <"a"> = sh("echo new > $1"); file b <"b"> = sh("echo new > $1");"#);
    let log = scratch.write("old.rlog", include_str!("restart-1.rlog"));
    flow(&scratch, "-resume old.rlog main.swift").run().exits(1).says("on login1");
    // A run on another host is over once its log has long been left alone.
    std::fs::File::open(log).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    scratch.write("a", "old\n");
    scratch.write("b", "old\n");
    flow(&scratch, "-resume old.rlog main.swift").ok();
    assert_eq!(
        [scratch.read("a"), scratch.read("b")],
        ["old\n", "new\n"],
        "the line for `b` is cut short"
    );
}
