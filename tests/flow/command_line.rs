use super::*;

#[test]
fn exit_statuses_are_swifts() {
    let scratch = project("int a = b; int b = a;");
    scratch.write("bad.swift", "int a = \"text\";");
    flow(&scratch, "-dryrn main.swift").run().exits(1).says("did you mean `-dryrun`?");
    flow(&scratch, "").run().exits(1);
    flow(&scratch, "main.swift").run().exits(2).says("deadlock");
    flow(&scratch, "bad.swift").run().exits(3);
    flow(&scratch, "mian.swift").run().exits(4).says("did you mean `main.swift`?");
    flow(&scratch, "-help").ok().prints("Example:");
    flow(&scratch, "--help").ok().prints("-resume");
}

#[test]
fn what_follows_the_script_is_its_own_and_only_its_output_is_on_stdout() {
    let scratch = project(r#"trace(arg("sites"), arg("help"));"#);
    assert_eq!(
        flow(&scratch, "main.swift -sites=50 --help=me").ok().stdout,
        "SwiftScript trace: 50, me\n"
    );
    assert_eq!(flow(&scratch, "-ui none -e trace(arg(\"n\")); -n=1").ok().stderr, "");
}

#[test]
fn checking_and_dry_runs_make_nothing() {
    let scratch = project(
        r#"file o <"out"> = sh("echo 1 > $1"); int n = readData(o); file p <"p"> = sh("touch $1 #" + n);"#,
    );
    flow(&scratch, "-typecheck main.swift").ok();
    flow(&scratch, "-dryrun -verbose main.swift")
        .ok()
        .says("sh -c 'echo 1 > $1' sh out")
        .says("a dry run does not make `out`");
    assert_eq!(listing(&scratch), ["main.swift"]);
    assert!(!scratch.home().exists());
}

#[test]
fn a_link_named_swift_runs_scripts() {
    let scratch = project("trace(1);");
    std::os::unix::fs::symlink(scratch.binary(), scratch.path("swift")).unwrap();
    scratch
        .command(scratch.path("swift"))
        .args(["-lazy.errors", "true", "main.swift"])
        .ok()
        .prints("trace: 1");
}

#[test]
fn scripts_read_alike_however_they_were_saved_and_import_along_swift_lib() {
    let scratch = scratch!();
    scratch.write("lib/tools.swift", "\u{feff}(string s) text() {\r\n\ts = \"é\"; # note\r\n}");
    let script = "\u{feff}import \"tools\"; // note\r\n\r\ntrace(text());\r\n";
    scratch
        .write("main.swift", script.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    flow(&scratch, "main.swift").env("SWIFT_LIB", "none:lib").ok().prints("trace: é\n");
}

#[test]
fn a_detached_run_goes_on_alone() {
    let scratch = project(
        r#"file o <"out"> = sh("until test -e ~/go; do sleep 0.02; done; echo made > $1"); trace(o);"#,
    );
    flow(&scratch, "-detach gone.swift").run().exits(4).says("cannot read the script");
    let run = flow(&scratch, "-detach main.swift").ok().says("Running in the background").stdout;
    scratch.write("go", "");
    assert_eq!(wait_for_line(&scratch, "out"), "made\n");
    regatta_testkit::eventually("the run to end", || report(&scratch)["exit_code"] == 0);
    assert!(
        scratch
            .read(&format!("regatta-home/runs/{}/output.log", run.trim()))
            .contains("trace: out")
    );
}

#[test]
fn a_run_goes_on_and_can_be_resumed_without_its_record() {
    let scratch = project(
        r#"file a <"a"> = sh("echo >> ~/count; touch $1"); file b <"b"> = sh("test -e ~/go && touch $1");"#,
    );
    scratch.write("regatta-home", "not a folder");
    let failed = flow(&scratch, "main.swift").run().exits(2).says("this run was not recorded");
    scratch.write("go", "");
    flow(&scratch, failed.stderr.rsplit("regatta flow").next().unwrap()).ok();
    assert_eq!(scratch.read("count"), "\n");
}

#[test]
fn a_flag_after_the_script_is_not_passed_over() {
    let scratch = project(r#"file o <"out"> = sh("touch $1"); // arg("dryrun")"#);
    for (words, flag) in
        [("-n=3 -dryrun", "-dryrun"), ("--typecheck", "--typecheck"), ("-resume last", "-resume")]
    {
        let refused = flow(&scratch, &format!("main.swift {words}")).run().exits(1);
        refused.says(&format!("error: `{flag}` follows the script"));
    }
    assert_eq!(listing(&scratch), ["main.swift"]);
    flow(&scratch, "main.swift -sites slurm -resume=1")
        .ok()
        .says("warning: `-sites` follows")
        .says("warning: `-resume=1` follows");
    scratch.write("own.swift", r#"trace(arg("dryrun"));"#);
    flow(&scratch, "own.swift -dryrun").ok().prints("trace: true").says("warning: `-dryrun`");
    assert_eq!(flow(&scratch, "-ui none own.swift -dryrun=no").ok().stderr, "");
}

#[test]
fn an_argument_without_its_equals_sign_is_pointed_out() {
    let scratch = project(r#"trace(toInt(arg("n")));"#);
    flow(&scratch, "main.swift -n 3").run().exits(2).says("write `-n=3`");
}

#[test]
fn a_failed_run_and_its_summary_give_the_cause() {
    let scratch = project("int a; int b; a=b+1; b=a+1;");
    flow(&scratch, "main.swift").run().exits(2).says("The run failed: deadlock: ");
    scratch.regatta("report").ok().prints("cause: deadlock: ");
    let scratch = project(r#"file o <"out"> = sh("exit 7");"#);
    flow(&scratch, "main.swift").run().exits(2);
    scratch
        .regatta("report")
        .ok()
        .prints("first failed task: app `sh` ")
        .prints("7 (main.swift:4:");
}

#[test]
fn errors_say_what_to_write_instead() {
    let scratch = scratch!();
    for (script, advice) in [
        (r#"import "stdlib.v2"; tracef("a");"#, "use `trace`"),
        (r#"import "stdlib.v2"; printf("a");"#, "use `trace`"),
        ("app f() { ./sim; }", "path in quotes"),
        ("app f() { /bin/sim; }", "path in quotes"),
    ] {
        scratch.write("main.swift", script);
        flow(&scratch, "main.swift").run().exits(3).says(advice);
    }
}
