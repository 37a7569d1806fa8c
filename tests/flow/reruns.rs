//! What a resumed run does again, and what it says about that.

use std::fs;

use regatta_testkit::need;

use super::*;

const CHAIN: &str = r#"app (file o) step(file i, string name) { "./step" name @i stdout=@o; }
app (file o) last(file i) { cat @i stdout=@o; }
file i <"in">; file a <"a"> = step(i, arg("name", "a")); file b <"b"> = last(cat([a]));
file other <"other"> = sh("echo > $1");"#;

fn chain() -> Scratch {
    let scratch = project(CHAIN);
    scratch.script("step", "echo $1 $WORD; cat $2");
    scratch.write("in", "text\n");
    scratch
}

/// The reasons that a resume gives, which its dry run must have foretold.
#[track_caller]
fn reasons(scratch: &Scratch, words: &str) -> String {
    let foretold = flow(scratch, &format!("-dryrun -resume auto {words}")).ok().stderr;
    let told = flow(scratch, &format!("-resume auto {words}")).ok().stderr;
    let reruns = report(scratch)["tasks"]["reruns"].as_array().unwrap().clone();
    let counts =
        reruns.iter().map(|it| format!("{} {}", it["count"], it["reason"].as_str().unwrap()));
    let counts = counts.collect::<Vec<_>>().join(", ");
    let line = if counts.is_empty() { "Nothing had to run".into() } else { format!(": {counts}.") };
    assert!(foretold.contains(&line) && told.contains(&line), "{counts}\n{foretold}\n{told}");
    counts
}

#[test]
fn each_rerun_has_its_reason() {
    let scratch = chain();
    flow(&scratch, "-resume auto -target other main.swift").ok();
    assert_eq!(reasons(&scratch, "main.swift"), "3 new");
    scratch.write("in", "text\n");
    assert_eq!(reasons(&scratch, "main.swift"), "");
    scratch.write("in", "TEXT\n");
    flow(&scratch, "-dryrun -resume last").ok().says("input: a = step(in, \"a\")\n");
    assert_eq!(reasons(&scratch, "main.swift"), "3 input");
    scratch.script("step", "echo $1 $WORD new; cat $2");
    assert_eq!(reasons(&scratch, "main.swift"), "2 input, 1 program");
    scratch.write("swift.conf", "app.\"./step\".env.WORD: set");
    assert_eq!(reasons(&scratch, "main.swift"), "2 input, 1 environment");
    scratch.write("a", "");
    assert_eq!(reasons(&scratch, "main.swift"), "1 output");
    assert_eq!(reasons(&scratch, "-force cat main.swift"), "2 forced");
    assert_eq!(reasons(&scratch, "main.swift -name=x"), "1 command, 2 input");
    scratch.regatta("report").ok().prints("why they ran: 1 command, 2 input");
    assert_eq!(scratch.read("b"), "x set new\nTEXT\n");
    flow(&scratch, "-force stpe main.swift").run().exits(1).says("did you mean `step`?");
}

#[test]
fn an_output_that_comes_out_the_same_spares_the_tasks_after_it() {
    let scratch = chain();
    flow(&scratch, "main.swift").ok();
    scratch.script("step", "echo $1 $WORD; cat $2 # a comment");
    flow(&scratch, "-resume last").ok().says("Why tasks ran: 1 program.");
    assert!(!scratch.regatta("why b").ok().prints("in (an input)").stdout.contains("changed"));
}

#[test]
fn a_copy_of_the_folder_reruns_nothing_and_is_where_the_resume_works() {
    let scratch = chain();
    let run =
        flow(&scratch, "main.swift").ok().stderr.split_whitespace().nth(1).unwrap().to_owned();
    let copy = scratch!();
    scratch.command("cp").args(["-r", "."]).arg(copy.dir()).ok();
    let resume = || flow(&scratch, &format!("-resume {run}")).current_dir(copy.dir()).ok();
    resume().says("Nothing had to run");
    copy.write("in", "copied\n");
    resume();
    assert_eq!([scratch.read("b"), copy.read("b")], ["a\ntext\n", "a\ncopied\n"]);
    assert_eq!(reasons(&scratch, "main.swift"), "");
}

#[test]
fn a_scripts_modules_are_part_of_its_program() {
    need!("python3");
    let scratch = project(
        r#"app (file o) run() { python3 arg("script") stdout=@o; } app (file o) wrapped() { "./wrap" stdout=@o; }
        file a <"a"> = run(); file b <"b"> = wrapped();"#,
    );
    scratch.write("code/main.py", "import os, model\nprint(model.rate)");
    scratch.write("code/model.py", "from tools.rates import rate");
    scratch.write("code/tools/rates.py", "rate = 1");
    scratch.write("code/unused.py", "");
    scratch.script("wrap", ". \"$(dirname \"$0\")/settings.sh\"; echo $RATE");
    scratch.write("settings.sh", "RATE=1");
    let words = format!("main.swift -script={}", scratch.path("code/main.py").display());
    flow(&scratch, &words).ok();
    scratch.write("code/unused.py", "edited = True");
    assert_eq!(reasons(&scratch, &words), "");
    scratch.write("code/tools/rates.py", "rate = 22");
    scratch.write("settings.sh", "RATE=33");
    assert_eq!(reasons(&scratch, &words), "2 program");
    assert_eq!([scratch.read("a"), scratch.read("b")], ["22\n", "33\n"]);
}

#[test]
fn an_unchanged_file_is_not_read_again() {
    need!("strace");
    let scratch = project(r#"file i <"large">; file o <"copy"> = cat([i]);"#);
    scratch.write("large", vec![7; 3 << 20]);
    flow(&scratch, "main.swift").ok();
    let traced =
        super::manual::shell(&scratch, "strace -f -e trace=open,openat regatta flow -resume last")
            .ok();
    let opened = traced.says("Nothing had to run").stderr;
    assert!(
        opened.contains("main.swift\"")
            && !opened.contains("large\"")
            && !opened.contains("copy\"")
    );
}

#[test]
fn a_target_runs_only_what_it_needs() {
    let scratch = project(
        r#"file missing <"missing">; file bad <"bad"> = cat([missing]); int n = readData(sh("exit 1"));
        file a <"a"> = sh("echo a > $1"); file b <"b"> = cat([cat([a])]); file c <"c"> = cat([b]);"#,
    );
    flow(&scratch, "-target ./b main.swift").ok().says("Finished successfully:3");
    assert_eq!(listing(&scratch), ["a", "b", "main.swift"]);
    flow(&scratch, "-resume last -target c").ok().says("previous run:3  Finished successfully:1");
    flow(&scratch, "-target bad main.swift").run().exits(2).says("cannot read its input `missing`");
    let scratch =
        project(r#"string name = readData(sh("echo late > $1")); file o <name> = sh("touch $1");"#);
    flow(&scratch, "-target late main.swift").ok();
    flow(&scratch, "-target lat main.swift").run().exits(2).says("did you mean `late`?");
}

#[test]
fn a_dry_run_fails_on_a_missing_input() {
    let scratch = chain();
    fs::remove_file(scratch.path("in")).unwrap();
    flow(&scratch, "-dryrun main.swift").run().exits(2).says("cannot read its input `in`");
}

#[test]
fn unmapped_files_are_kept_while_a_resume_could_use_them() {
    let scratch = project(r#"file o <"o"> = cat([sh("echo " + arg("n") + " > $1")]);"#);
    let kept = || scratch.path("_concurrent").read_dir().map_or(0, Iterator::count);
    flow(&scratch, "main.swift -n=1").ok().says("rm -r _concurrent");
    flow(&scratch, "-resume last main.swift -n=2").ok();
    assert_eq!(kept(), 1);
    flow(&scratch, "-fileGCEnabled true -resume last main.swift -n=2").ok();
    assert_eq!(kept(), 0);
    assert_eq!(reasons(&scratch, "main.swift -n=2"), "");
}

#[test]
fn a_task_that_waits_for_an_external_reruns_with_its_maker() {
    let scratch = project(
        r#"app (external done) load(file i) { cat @i; } app (file o) query(external after) { date stdout=@o; }
        file i <"in">; file o <"o"> = query(load(i));"#,
    );
    scratch.write("in", "old");
    flow(&scratch, "main.swift").ok();
    assert_eq!(reasons(&scratch, "main.swift"), "");
    scratch.write("in", "new");
    assert_eq!(reasons(&scratch, "main.swift"), "2 input");
}

/// The stored logs were written for this script, with an input of this text and time.
fn stored_project() -> Scratch {
    let scratch = project(
        r#"file i <"in">; file a <"a"> = cat([cat([i])]); file d <"d"> = sh("mkdir $1; echo > $1/f");"#,
    );
    let input = fs::File::open(scratch.write("in", "text\n")).unwrap();
    input
        .set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_000_000_000))
        .unwrap();
    scratch.write("a", "text\n");
    scratch.write("d/f", "\n");
    scratch
}

#[test]
fn a_released_log_resumes_and_is_carried_into_the_present_format() {
    let scratch = stored_project();
    scratch.write("old.rlog", include_str!("restart-1-whole.rlog"));
    flow(&scratch, "-resume old.rlog").ok().says("Nothing had to run");
    scratch.write("in", "text\n");
    assert_eq!(reasons(&scratch, "main.swift"), "");
    scratch.write("in", "more\n");
    fs::remove_file(scratch.path("d/f")).unwrap();
    assert_eq!(reasons(&scratch, "main.swift"), "2 input, 1 output");
    assert_eq!(scratch.read("a"), "more\n");
}

#[test]
fn a_stored_log_of_the_second_format_is_understood() {
    let scratch = project(
        r#"file i <"in">; file a <"a"> = i; file b <"b"> = writeData("text"); file c <"c"> = writeData("new");"#,
    );
    scratch.write("old.rlog", include_str!("restart-2.rlog"));
    let inodes = || {
        ["a", "b", "c"].map(|name| {
            std::os::unix::fs::MetadataExt::ino(&scratch.path(name).metadata().unwrap())
        })
    };
    for name in ["in", "a", "b", "c"] {
        scratch.write(name, "text");
    }
    let before = inodes();
    flow(&scratch, "-resume old.rlog").ok();
    assert_eq!((&inodes()[..2], scratch.read("c").as_str()), (&before[..2], "new"));
}

#[test]
fn an_input_folder_counts_what_other_runs_made_in_it_and_not_this_runs_outputs() {
    let scratch = project(
        r#"app (file o) sum(file folder) { sh "-c" "cat $0/*.txt" @folder stdout=@o; }
        file results <"results">;
        if (arg("stage") == "make") { file i <"in">; file a <"results/a.txt"> = cat([i]); }
        else { file s = sum(results); file total <"results/total"> = cat([s]); }"#,
    );
    for contents in ["first", "second"] {
        scratch.write("in", contents);
        flow(&scratch, "-resume auto main.swift -stage=make").ok();
        flow(&scratch, "-resume auto main.swift -stage=sum").ok();
        assert_eq!(scratch.read("results/total"), contents);
        assert_eq!(reasons(&scratch, "main.swift -stage=sum"), "");
    }
}

#[test]
fn the_users_own_programs_count_beside_a_setup_or_a_conda_environment() {
    let scratch = project(
        r#"app (file o) a() { profile "setup" = "true"; tool stdout=@o; }
        app (file o) b() { profile "conda" = "env"; tool stdout=@o; }
        app (file o) c() { profile "setup" = "source ~/activate"; printenv "WORD" stdout=@o; }
        file all <"all"> = cat([a(), b(), c()]);"#,
    );
    scratch.write("env/conda-meta/history", "");
    let search_path = format!("{}:/usr/bin:/bin", scratch.path("bin").display());
    for word in ["first", "second"] {
        scratch.script("bin/tool", &format!("echo {word}"));
        scratch.write("activate", format!("export WORD={word}"));
        flow(&scratch, "-resume auto main.swift").env("PATH", &search_path).ok();
        assert_eq!(scratch.read("all"), format!("{word}\n").repeat(3));
    }
}

#[test]
fn a_module_in_a_folder_that_the_script_adds_to_its_search_path_counts() {
    need!("python3");
    let scratch = project(
        r#"app (file o) run(file s) { python3 @s stdout=@o; } file s <"s.py">; file o <"o"> = run(s);"#,
    );
    let add = "sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)) + '/lib')";
    scratch.write("s.py", format!("import os, sys\n{add}\nimport rates\nprint(rates.rate)"));
    for rate in ["1\n", "22\n"] {
        scratch.write("lib/rates.py", format!("rate = {rate}"));
        flow(&scratch, "-resume auto main.swift").ok();
        assert_eq!(scratch.read("o"), rate);
    }
}

#[test]
fn another_number_of_ranks_is_another_command() {
    let scratch = project(
        r#"app (file o) job() { profile "ranks" = arg("n"); echo stdout=@o; } file o <"o">= job();"#,
    );
    flow(&scratch, "main.swift -n=1").ok();
    assert_eq!(reasons(&scratch, "main.swift -n=2"), "1 command");
    assert_eq!(scratch.read("o"), "\n\n");
}
