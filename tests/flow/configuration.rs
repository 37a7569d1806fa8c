use super::*;

const GREET: &str = r#"app (file o) greet() { greeter "-c" "echo $WORD $OTHER; pwd" stdout=@o; } file o <"out"> = greet();"#;

/// As Windows saves it.
fn untidy(text: &str) -> String {
    format!("\u{feff}\r\n{}\r\n", text.replace('\n', " \r\n\r\n\t"))
}

#[test]
fn swift_conf_merges_includes_and_substitutes() {
    let conf = "include \"base.conf\" # shared\nsites: [mine]\nsite.mine {\nworkDirectory: ${env.HOME}\"/work\"\n\
                app.greeter { executable = /bin/sh, env.WORD: hello there }\n}\nsite.unused.scratch: ${env.NOT_SET}";
    for conf in [conf.to_owned(), untidy(conf)] {
        let scratch = project(GREET);
        scratch.write(
            "base.conf",
            "site { mine { execution { type: \"local\" }, app.ALL.env { WORD: no, OTHER: you } } }",
        );
        scratch.write("swift.conf", conf);
        flow(&scratch, "main.swift").ok();
        let out = scratch.read("out");
        assert!(out.starts_with("hello there you\n") && out.contains("/work/"), "{out}");
        flow(&scratch, "-sitelist").ok().prints("mine\n");
        flow(&scratch, "-listconfig").ok().prints("site.mine.app.greeter.executable: \"/bin/sh\"");
    }
}

#[test]
fn the_old_files_work_together() {
    let sites = "<?xml version=\"1.0\"?>\n<config xmlns=\"urn:sites\">\n<pool handle=\"box\">\n<execution provider=\"local\"/>\n\
                 <gridftp url=\"local://localhost\"/>\n<workdirectory>{env.HOME}/old</workdirectory>\n\
                 <profile namespace=\"karajan\" key=\"jobThrottle\">0.03</profile>\n<profile namespace=\"env\" key=\"OTHER\">you</profile>\n</pool>\n</config>";
    let catalogue = "# site app path\nbox\tgreeter  /bin/sh INSTALLED INTEL32::LINUX ENV::WORD=\"hi; there\";GLOBUS::maxwalltime=\"5\"";
    for save in [str::to_owned, untidy] {
        let scratch = project(GREET);
        scratch.write("pools.xml", save(sites));
        scratch.write("apps", save(catalogue));
        scratch
            .write("cf", save("sites.file=pools.xml\nsitedir.keep = true\nstatus.mode=provider"));
        assert!(
            !flow(&scratch, "-config cf -tc.file apps main.swift").ok().stderr.contains("warning")
        );
        assert!(
            scratch.read("out").starts_with("hi; there you\n")
                && scratch.path("old").read_dir().unwrap().count() == 1
        );
        scratch.write("apps", "box greeeter /bin/sh");
        flow(&scratch, "-sites.file pools.xml -tc.file apps main.swift")
            .run()
            .exits(2)
            .says("did you mean `greeeter`?");
    }
}

#[test]
fn bad_settings_are_located() {
    for (name, text, expected) in [
        ("swift.conf", "\nexecutionRetries: many", "swift.conf:2:1"),
        ("swift.conf", "sites: [locl]", "did you mean `local`?"),
        ("swift.conf", "site.local {\n", "never closed"),
        ("swift.conf", "site.local.scratch: ${env.NOT_SET}", "`${env.NOT_SET}` is not set"),
        ("swift.conf", "include \"swift.conf\"", "include itself"),
        ("swift.conf", "site.local.app.ALL.maxWallTime: soon", "must be a time"),
        ("swift.conf", &"a {".repeat(100_000), "nests at most"),
        ("swift.conf", &format!("a: xx\n{}", "a: ${a}${a}\n".repeat(40)), "longer than 1 MiB"),
        (
            "sites.xml",
            "<config>\n<pool handle=\"a\"><execution provider=\"gt2\"/></pool></config>",
            "GRAM is retired",
        ),
        ("sites.xml", "<config>\n<pool></config>", "sites.xml:2:1"),
        ("sites.xml", &"<a>".repeat(100_000), "nested more than"),
        ("tc.data", "localhost cat", "expected a site, an app's name and its path"),
    ] {
        let scratch = project("");
        scratch.write(name, text);
        flow(&scratch, "main.swift").run().exits(1).says(expected);
    }
    let scratch = project("");
    scratch.write("swift.conf", "site.local.maxParalelTasks: 3");
    flow(&scratch, "main.swift").ok().says("did you mean `maxParallelTasks`?");
}

#[test]
fn as_many_apps_run_at_once_as_the_site_allows() {
    // None of the five ends before all have started.
    let scratch = project(
        r#"foreach i in [1:5] { file f = sh("echo >> ~/in; until test $(wc -l < ~/in) = 5; do sleep 0.02; done; touch $1"); }"#,
    );
    scratch.write("swift.conf", "site.local.maxParallelTasks: 5");
    flow(&scratch, "main.swift").ok();
    let scratch = project(
        r#"foreach i in [1:5] { file f = sh("mkdir ~/lock && sleep 0.02 && rmdir ~/lock && touch $1"); }"#,
    );
    scratch.write("swift.conf", "site.local.maxParallelTasks: 1");
    flow(&scratch, "main.swift").ok();
}

#[test]
fn includes_that_double_are_refused() {
    let scratch = project("");
    for level in 0..15 {
        scratch
            .write(&format!("{level}.conf"), format!("include \"{}.conf\"\n", level + 1).repeat(2));
    }
    scratch.write("15.conf", "");
    flow(&scratch, "-config 0.conf main.swift").run().exits(1).says("includes at most 1000 files");
}

#[test]
fn the_sites_and_apps_of_swift_0_95_are_read() {
    let properties = "site=desk\nsite.desk {\n jobmanager=local\n tasksPerWorker=2\n workDir=$HOME/tasks\n}\n\
                      app.desk.greeter=/bin/sh\nsite.far.jobManager=login.example.org:slurm\n\
                      site.far {\n jobWalltime=01:00:00\n slurm.qos=long\n}";
    for save in [str::to_owned, untidy] {
        let scratch = project(GREET);
        scratch.write("swift.properties", save(properties));
        assert!(!flow(&scratch, "main.swift").ok().stderr.contains("warning"));
        assert!(scratch.read("out").contains("/tasks/"));
        flow(&scratch, "-site far -listconfig")
            .ok()
            .prints("site.far.execution.URL: \"login.example.org\"")
            .prints("site.far.execution.jobManager: \"ssh:slurm\"")
            .prints("site.far.execution.options.jobOptions.slurm.qos: \"long\"")
            .prints("site.far.execution.options.maxJobTime: \"01:00:00\"");
    }
}

#[test]
fn misspelt_options_and_profile_keys_are_pointed_out() {
    let scratch = project(r#"app f() { profile "maxWalTime" = 1; echo; } f(); f();"#);
    scratch.write(
        "swift.conf",
        "site.local { execution.options.maxJbos: 1, app.ALL.options.jobQeue: a }",
    );
    let done = flow(&scratch, "main.swift")
        .ok()
        .says("`maxWallTime`?")
        .says("`maxJobs`?")
        .says("`jobQueue`?");
    assert_eq!(done.stderr.matches("warning").count(), 3);
    let scratch = project(r#"app f() { profile "cpus" = 1; echo; } f();"#);
    scratch.write("swift.conf", "app.f.mem_mb: 100");
    flow(&scratch, "main.swift").ok().says("`cores`?").says("`memory`?");
}
