//! Tasks that ask for cores, memory, GPUs, software and sites.

use regatta_testkit::{eventually, need};

use super::*;

/// Declares `work`, an app with these `profile` lines that runs a shell command as `sh` does.
fn with_profile(lines: &str, script: &str) -> Scratch {
    project(&format!(
        "app (file o) work(string code, int n) {{ {lines} sh \"-c\" code \"sh\" @o; }}\n{script}"
    ))
}

#[test]
fn tasks_are_packed_within_the_node_and_see_only_their_own_gpus() {
    let scratch = with_profile(
        r#"profile "cores" = n %% 3 + 1; profile "gpus" = n %% 2;"#,
        r#"foreach i in [1:18] { file o = work(
            "own=\"$OMP_NUM_THREADS $CUDA_VISIBLE_DEVICES\"; echo + $own >> ~/log; sleep 0.1; "
                + "echo - $own >> ~/log; touch $1", i); }"#,
    );
    scratch.write("swift.conf", "site.local { cores: 5, gpus: 2 }");
    flow(&scratch, "main.swift").env("CUDA_VISIBLE_DEVICES", "4,7").ok();
    let mut cores = 0;
    let mut most_cores = 0;
    let mut busy_gpus = Vec::new();
    let log = scratch.read("log");
    for line in log.lines() {
        let words: Vec<&str> = line.split(' ').collect();
        let count: i32 = words[1].parse().unwrap();
        if words[0] == "+" {
            cores += count;
            assert!(words[2..].iter().all(|gpu| !busy_gpus.contains(gpu)), "{log}");
            busy_gpus.extend(&words[2..]);
        } else {
            cores -= count;
            busy_gpus.retain(|gpu| !words[2..].contains(gpu));
        }
        most_cores = most_cores.max(cores);
    }
    assert!((4..=5).contains(&most_cores), "{log}");
    assert_eq!(log.lines().filter(|line| line.ends_with(['4', '7'])).count(), 18, "{log}");
}

#[test]
fn a_request_that_no_site_can_meet_fails_before_anything_runs() {
    let scratch = with_profile(
        r#"profile "cores" = 100000;"#,
        r#"file first <"first"> = sh("echo 1 > $1"); int n = readData(first);
        file second <"second"> = work("touch $1", n);"#,
    );
    flow(&scratch, "main.swift").run().exits(2).says("`work` asks for 100000 cores, which no node");
    assert!(!scratch.path("first").exists());
    scratch.write("swift.conf", "app.work.cores: 1");
    flow(&scratch, "main.swift").ok();
    scratch.write("swift.conf", "app.work.memory: lots");
    flow(&scratch, "main.swift").run().exits(1).says("`memory` must be a size");
    scratch.write("swift.conf", "app.work.memory: \"1,5 GB\"");
    flow(&scratch, "main.swift").run().exits(1).says("no comma inside a number");
    scratch.write("swift.conf", "site.local.cores: 4, app.work { cores: 2, options.ranks: 3 }");
    std::fs::remove_file(scratch.path("first")).unwrap();
    flow(&scratch, "main.swift").run().exits(2).says("`work` asks for 6 cores, which no node");
    assert!(!scratch.path("first").exists());
}

#[test]
fn a_task_that_runs_out_of_memory_is_tried_with_the_next_size() {
    need!("python3");
    let scratch = with_profile(
        r#"profile "memory" = "20 MB, 40 MB, 500 MB";"#,
        r#"file o <"out"> = work(
            "python3 -c 'import time; x = b\"x\" * (100 << 20); time.sleep(1.5)' && "
                + "echo $REGATTA_MEMORY_BYTES > $1", 1);"#,
    );
    flow(&scratch, "-executionRetries 0 main.swift").ok();
    assert_eq!(scratch.read("out"), format!("{}\n", 500 << 20));
    let summary = report(&scratch);
    let peak = summary["tasks"]["apps"][0]["peak_memory_bytes"].as_u64().unwrap();
    assert!((100 << 20..200 << 20).contains(&peak), "{summary}");
    assert_eq!(summary["findings"][0]["kind"], "out-of-memory");
    scratch.write("swift.conf", "app.work.memory: 30M");
    flow(&scratch, "-executionRetries 0 main.swift").run().exits(2).says("ran out of memory");
    scratch.write("swift.conf", "app.work.memory: 9G\nsite.local.memory: 9G");
    flow(&scratch, "main.swift").ok();
    scratch.regatta("report").ok().prints("app.work.memory: \"200 MB\"");
}

#[test]
fn an_app_runs_only_on_the_sites_that_it_is_pinned_to() {
    let scratch = with_profile(
        r#"profile "site" = "b";"#,
        r#"file parts[]; foreach i in [1:8] { parts[i] = work("echo $WHERE > $1", i); }
        file all <"all"> = cat(parts);"#,
    );
    scratch.write("swift.conf", "site.a.app.ALL.env.WHERE: a\nsite.b.app.ALL.env.WHERE: b");
    flow(&scratch, "-sites a,b main.swift").ok();
    assert_eq!(scratch.read("all"), "b\n".repeat(8));
    flow(&scratch, "-sites a main.swift").run().exits(2).says("may only run on b");
}

#[test]
fn a_setup_is_part_of_its_task_and_never_parses_its_arguments() {
    let scratch = project(
        r#"app (file o) say(string word) { profile "setup" = "PATH=~/one:$PATH"; tool word stdout=@o; }
        file o <"out"> = say("$(touch ~/parsed); 'a'");"#,
    );
    for folder in ["one", "two"] {
        scratch.script(&format!("{folder}/tool"), &format!("echo {folder} \"$1\""));
    }
    flow(&scratch, "main.swift").ok();
    assert_eq!(scratch.read("out"), "one $(touch ~/parsed); 'a'\n");
    scratch.regatta("why out").ok().prints("setup    PATH=~/one:$PATH");
    scratch.write("swift.conf", "app.say.setup: \"PATH=~/two:$PATH\"");
    flow(&scratch, "-resume last").ok();
    assert_eq!(scratch.read("out"), "two $(touch ~/parsed); 'a'\n");
    assert_eq!(report(&scratch)["tasks"]["reruns"][0]["reason"], "environment");
    scratch.write("swift.conf", "app.say.setup: \"false; PATH=~/two:$PATH\"");
    flow(&scratch, "main.swift").run().exits(2).says("its `setup` failed");
    assert!(!scratch.path("parsed").exists());
}

/// Stands for micromamba. It makes an environment whose `tool` prints the file that it came from.
const BUILDER: &str = r#"
while [ "$1" != --prefix ]; do shift; done
echo built >> ~/builds
grep -q broken "$4" && { echo "no such package" >&2; exit 1; }
mkdir -p "$2/bin" "$2/conda-meta" "$2/etc/conda/activate.d"
sleep 0.3
echo "export GREETING=hello" > "$2/etc/conda/activate.d/tool.sh"
printf '#!/bin/sh\necho $GREETING %s\n' "$(cat "$4")" > "$2/bin/tool"
chmod +x "$2/bin/tool"
"#;

#[test]
fn a_conda_environment_is_built_once_by_content_and_activated() {
    let scratch = project(
        r#"app (file o) say(int i) { profile "conda" = "env.yml"; tool i stdout=@o; }
        file o[] <simple_mapper; prefix=arg("to"), padding=1>;
        foreach i in [1:4] { o[i] = say(i); }"#,
    );
    scratch.script("bin/micromamba", BUILDER);
    let search_path = format!("{}:/usr/bin:/bin", scratch.path("bin").display());
    let run = |words| {
        let mut command = flow(&scratch, words);
        command.env("PATH", &search_path);
        command
    };
    scratch.write("env.yml", "first");
    for racing in [run("main.swift -to=a").start(), run("main.swift -to=b").start()] {
        racing.wait().exits(0);
    }
    assert_eq!([scratch.read("a4"), scratch.read("builds")], ["hello first\n", "built\n"]);
    run("main.swift -to=a").ok();
    scratch.write("env.yml", "second");
    run("-resume last").ok();
    assert_eq!([scratch.read("a1"), scratch.read("builds")], ["hello second\n", "built\nbuilt\n"]);
    scratch.write("env.yml", "pip: -r pip.txt");
    for (packages, builds) in [("numpy", 3), ("numpy", 3), ("scipy", 4)] {
        scratch.write("pip.txt", packages);
        run("-resume last").ok();
        assert_eq!(scratch.read("builds").lines().count(), builds);
    }
    scratch.write("env.yml", "broken");
    run("-resume last").run().exits(2).says("no such package");
}

#[test]
fn a_live_flow_is_listed_and_can_be_signalled() {
    let scratch = with_profile(
        r#"profile "cores" = 2;"#,
        r#"foreach i in [1:3] { file o = work("exec sleep 600", i); }"#,
    );
    scratch.write("swift.conf", "site.local.cores: 3");
    let running = flow(&scratch, "main.swift").start();
    eventually("the flow's tasks", || {
        scratch.regatta("ps --json").ok().json()[0]["tasks"]["apps"]["work"]["running"] == 1
    });
    scratch.regatta("ps").ok().prints("2 work waiting for 2 cores at local");
    scratch.regatta("signal last TERM").ok();
    running.wait().exits(143);
    assert_eq!(scratch.regatta("ps --json").ok().json(), serde_json::json!([]));
}

#[test]
fn every_setting_works_under_an_apps_own_name_and_a_misspelt_name_is_pointed_out() {
    let scratch = with_profile(
        r#"profile "maxWallTime" = "01:00:00";"#,
        r#"file a <"a"> = work("sleep ${WORD#*-}; echo $WORD > $1", 1);
        file b <"b"> = sh("echo $WORD > $1");"#,
    );
    let run = |settings: &str| {
        let site = "sites: [own], site.own.maxParallelTasks: 2, app.ALL.env.WORD: all";
        scratch.write("swift.conf", format!("{site}\n{settings}"));
        flow(&scratch, "-resume auto main.swift").run()
    };
    for word in ["one-0", "two-0"] {
        run(&format!("app.work.env.WORD: {word}")).exits(0);
        assert_eq!([scratch.read("a"), scratch.read("b")], [format!("{word}\n"), "all\n".into()]);
    }
    run("app.work { env.WORD: x-600, maxWallTime: 1s }").exits(2).says("its maxWallTime of 1 s");
    run("app.work.env.WORD: x-0, app.wrok.cores: 1").exits(0).says("did you mean `work`?");
}

#[test]
fn a_container_is_given_the_tasks_files_and_words_and_is_part_of_the_task() {
    let scratch = project(
        r#"app (file o) say(file i) {
            profile "container" = "tools.sif"; profile "gpus" = 1; tool "$(a) b" @i stdout=@o;
        }
        file i <"data/in">; file o <"out"> = say(i);"#,
    );
    scratch.write("data/in", "");
    scratch.write("swift.conf", "site.local.gpus: 1");
    // This stand-in prints its arguments, and then the image.
    scratch.script("bin/apptainer", "printf '%s\\n' \"$@\"; cat _image.sif");
    let search_path = format!("{}:/usr/bin:/bin", scratch.path("bin").display());
    for image in ["first", "second"] {
        scratch.write("tools.sif", image);
        flow(&scratch, "-resume auto main.swift").env("PATH", &search_path).ok();
        let given = scratch.read("out");
        let end = format!("--nv\n_image.sif\ntool\n$(a) b\ndata/in\n{image}");
        assert!(given.ends_with(&end) && given.contains("/data\",readonly"), "{given}");
    }
}
