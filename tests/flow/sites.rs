use super::*;

const SITES: &str = "sites: [sound, flaky]
executionRetries: 1
site.sound { maxParallelTasks: 3, app.ALL.env.SITE: sound }
site.flaky { maxParallelTasks: 3, app.ALL.env.SITE: flaky }
";

#[test]
fn work_moves_away_from_a_failing_site() {
    let scratch = project(
        r#"file o[] <simple_mapper; location="o">;
        foreach i in [1:200] { o[i] = sh("test $SITE-" + i %% 2 + " != flaky-0 && echo " + i + " >> ~/done && echo $SITE > $1"); }"#,
    );
    scratch.write(
        "swift.conf",
        SITES.replace(
            "maxParallelTasks: 3, app.ALL.env.SITE: flaky",
            "maxParallelTasks: 12, app.ALL.env.SITE: flaky",
        ),
    );
    flow(&scratch, "main.swift").ok();
    assert_eq!(scratch.read("done").lines().count(), 200);
    let finding = &report(&scratch)["findings"][0];
    assert!(
        finding["kind"] == "failing-site" && finding["text"].as_str().unwrap().contains("`flaky`"),
        "{finding}"
    );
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
