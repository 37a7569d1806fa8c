//! No workflow loses or mixes up the user's files.

use std::fs;
use std::os::unix::fs::symlink;

use super::*;

#[test]
fn an_output_never_replaces_an_input_however_it_is_spelt() {
    let scratch =
        project(r#"file i <"sub/in">; file o <arg("to")> = cat([sh("echo new > $1"), i]);"#);
    scratch.write("sub/in", "mine");
    symlink("sub", scratch.path("folder-link")).unwrap();
    symlink("sub/in", scratch.path("link")).unwrap();
    fs::hard_link(scratch.path("sub/in"), scratch.path("hard")).unwrap();
    let absolute = scratch.path("sub/in").display().to_string();
    for name in [
        &absolute,
        "none/../sub/in",
        "folder-link/in",
        "link",
        "hard",
        "sub",
        "sub/..",
        "..",
        "main.swift",
    ] {
        flow(&scratch, &format!("main.swift -to={name}"))
            .run()
            .exits(2)
            .says("give the output another name");
        assert_eq!(scratch.read("sub/in"), "mine", "{name}");
    }
}

#[test]
fn nor_that_of_another_task_even_one_that_is_mapped_later() {
    for mapping in [
        r#"file i <"in">;"#,
        r#"string name = readData(cat([sh("echo in > $1"), o])); file i <strcut(name, "(in)")>;"#,
    ] {
        let scratch = project(&format!(
            r#"file o <"in"> = sh("echo > $1"); {mapping} file r <"r"> = cat([i]);"#
        ));
        scratch.write("in", "mine");
        flow(&scratch, "main.swift").run().exits(2).says("an input of this run");
        assert_eq!(scratch.read("in"), "mine");
    }
}

#[test]
fn a_file_that_the_script_makes_and_then_maps_again_can_be_made_again() {
    let scratch = project(
        r#"file o <"o"> = sh("echo o > $1"); string name = readData(o); file i <name>; file r <"r"> = cat([i]);"#,
    );
    for flags in ["", "", "-force sh"] {
        flow(&scratch, &format!("{flags} main.swift")).ok();
    }
}

#[test]
fn a_stream_never_empties_an_input() {
    let scratch = project(
        r#"app (file o) f(file i[]) { echo stdout=@o stderr=arg("log"); }
        file i <"in">; file d <"d">; file other <"other">; file o <"o"> = f([i, d]);"#,
    );
    for name in ["in", "other", "d/in"] {
        scratch.write(name, "mine");
    }
    fs::hard_link(scratch.path("in"), scratch.path("hard")).unwrap();
    let absolute = |name| scratch.path(name).display().to_string();
    for name in ["./in", "d/in", "x/../in", "../../other", &absolute("other"), &absolute("hard")] {
        flow(&scratch, &format!("main.swift -log={name}"))
            .run()
            .exits(2)
            .says("would change an input");
    }
    flow(&scratch, "main.swift -log=/dev/null").ok();
    assert_eq!(["in", "other", "d/in"].map(|name| scratch.read(name)), ["mine"; 3]);
}

#[test]
fn a_folder_output_replaces_only_what_its_app_made() {
    let scratch = project(r#"file o <"plots"> = sh("mkdir $1; echo > $1/" + arg("n"));"#);
    flow(&scratch, "main.swift -n=a").ok();
    flow(&scratch, "main.swift -n=b").ok();
    assert!(!scratch.path("plots/a").exists());
    scratch.write("plots/notes/mine", "mine");
    flow(&scratch, "-resume last main.swift -n=b").ok().says("Nothing had to run");
    for flags in ["", "-dryrun", "-resume last"] {
        flow(&scratch, &format!("{flags} main.swift -n=c"))
            .run()
            .exits(2)
            .says("in the way: plots/notes/mine\n");
    }
    assert_eq!([scratch.read("plots/notes/mine"), scratch.read("plots/b")], ["mine", "\n"]);
}

#[test]
fn two_tasks_cannot_share_an_output() {
    for (second, expected) in
        [("./d/../a", "more than one task"), ("a/inside", "output of another task")]
    {
        let script =
            format!(r#"file a <"a"> = sh("mkdir $1"); file b <"{second}"> = sh("touch $1");"#);
        flow(&project(&script), "main.swift").run().exits(2).says(expected);
    }
}

#[test]
fn an_app_that_writes_to_its_input_fails_and_the_original_is_kept() {
    let scratch = project(
        r#"app (file o) tag(file i) { sh "-c" arg("do") @i stdout=@o; } file i <arg("i")>; file o <"o"> = tag(i);"#,
    );
    scratch.write("in", "mine");
    scratch.write("d/in", "mine");
    let run = |input: &str, code: &str| {
        flow(&scratch, &format!("main.swift -i={input}")).arg(format!("-do={code}")).run()
    };
    let failed = run("in", "echo MINE > $0").exits(2).says("the input `in` changed while `tag`");
    let saved =
        failed.stderr.split("what it held before is in ").nth(1).unwrap().lines().next().unwrap();
    assert_eq!(scratch.read(saved), "mine");
    run("in", "echo more >> $0; exit 1").exits(2).says("the input `in` changed");
    run("d", "rm $0/in").exits(2).says("the input `d/in` changed");
    assert!(!scratch.path("o").exists());
    run("d", "echo > $0/index").exits(0).says("`d/index` appeared within an input of `tag`");
    run("in", "touch $0").exits(0);
}

#[test]
fn runs_in_one_folder_never_see_each_others_unmapped_files() {
    let scratch = project(
        r#"import "stdlib.v2"; file middle = sh("echo $WHO > $1");
        app (file o) later(file i) { sh "-c" "echo > ~/$WHO.held; until test -e ~/go; do sleep 0.02; done; test -z $FAIL && cat $0" @i stdout=@o; }
        file o <getEnv("WHO")> = later(middle);"#,
    );
    let runs = ["a", "b"].map(|who| {
        let running = flow(&scratch, "main.swift").env("WHO", who).start();
        wait_for_line(&scratch, &format!("{who}.held"));
        running
    });
    scratch.write("go", "");
    for running in runs {
        running.wait().exits(0);
    }
    assert_eq!([scratch.read("a"), scratch.read("b")], ["a\n", "b\n"]);
}

#[test]
fn a_run_that_is_resumed_after_another_makes_its_own_unmapped_files_again() {
    let scratch = project(
        r#"file middle = sh("echo $WHO > $1");
        app (file o) later(file i) { sh "-c" "test -z $FAIL && cat $0" @i stdout=@o; } file o <"o"> = later(middle);"#,
    );
    let failed = flow(&scratch, "main.swift").env("WHO", "a").env("FAIL", "1").run().exits(2);
    flow(&scratch, "main.swift").env("WHO", "b").ok();
    flow(&scratch, failed.stderr.rsplit("regatta flow").next().unwrap()).env("WHO", "a").ok();
    assert_eq!(scratch.read("o"), "a\n");
}

#[test]
fn output_that_cannot_be_written_fails_the_run() {
    let scratch = project("trace(1);");
    for line in ["main.swift > /dev/full", "-logfile /dev/full main.swift", "-version > /dev/full"]
    {
        super::manual::shell(&scratch, &format!("regatta flow {line}"))
            .run()
            .exits(2)
            .says("No space left");
    }
}

#[test]
fn a_name_that_is_not_utf8_is_not_passed_over() {
    use std::os::unix::ffi::OsStrExt;
    let scratch = project(r#"file parts[] <filesys_mapper; suffix=".txt">; trace(length(parts));"#);
    fs::write(scratch.dir().join(std::ffi::OsStr::from_bytes(b"caf\xe9.txt")), "").unwrap();
    flow(&scratch, "main.swift").run().exits(2).says(r#""caf\xE9.txt" is not UTF-8"#);
}

#[test]
fn a_failed_try_is_kept_with_a_script_that_repeats_it() {
    for conf in [
        "",
        "keepSiteDir: true",
        "site.local.execution { type: coaster, jobManager: \"local:local\" }",
    ] {
        let scratch = project(
            r#"app (file o) f(file i) { "./sim" @i stdout=@o; } file i <"in">; file o <"deep/o"> = f(i);"#,
        );
        scratch.script("sim", "cat $1; echo $WORD >&2; exit 3");
        scratch.write("in", "text");
        scratch.write(
            "swift.conf",
            format!("executionRetries: 1\napp.ALL.env.WORD: \"it's\"\n{conf}"),
        );
        let failed = flow(&scratch, "main.swift").run().exits(2);
        let after = |label| failed.stderr.split(label).nth(1).unwrap().lines().next().unwrap();
        let kept = |name: &str| scratch.read(&format!("{}/{name}", after("kept in: ")));
        assert_eq!([kept("deep/o"), kept("_stderr.txt")], ["text", "it's\n"], "{conf}");
        scratch.write("in", "mended");
        super::manual::shell(&scratch, after("to repeat it: ")).run().exits(3).says("it's");
        assert_eq!(kept("deep/o"), "mended", "{conf}");
    }
}

#[test]
fn an_argument_list_that_is_too_long_says_how_to_pass_a_list() {
    let long =
        r#"string long = pad(4096, 0); string words[]; foreach i in [1:2000] { words[i] = long; }"#;
    let scratch = project(&format!("app f(string w[]) {{ echo w; }} {long} f(words);"));
    flow(&scratch, "main.swift").run().exits(2).says("writeData(filenames(parts))");
    let scratch = project(
        r#"app (file o) all(file list, file parts[]) { xargs "cat" stdin=@list stdout=@o; }
        file parts[] = [sh("echo a > $1"), sh("echo b > $1")];
        file list = writeData(filenames(parts)); file o <"o"> = all(list, parts);"#,
    );
    flow(&scratch, "main.swift").ok();
    assert_eq!(scratch.read("o"), "a\nb\n");
}

#[test]
fn links_within_an_output_folder_outlive_the_tasks_directory() {
    let scratch = project(
        r#"app (file o) link_with(file script, file i, file made) { sh @script @o @made; }
        file script <"link.sh">; file i <"in">; file o <"out">;
        o = link_with(script, i, sh("echo unmapped > $1"));"#,
    );
    scratch.write("in", "input\n");
    scratch.write(
        "link.sh",
        "mkdir -p out/sub; echo own > out/own; echo stray > stray; cd out/sub
        ln -s $OLDPWD/in a; ln -s ../../in b; ln -s $OLDPWD/out/own c; ln -s ../own d
        ln -s ../../stray e; ln -s ../../$2 f",
    );
    flow(&scratch, "main.swift").ok();
    std::fs::remove_dir_all(scratch.path("_concurrent")).unwrap();
    let held = ["a", "b", "c", "d", "e", "f"].map(|name| scratch.read(&format!("out/sub/{name}")));
    assert_eq!(held.concat(), "input\ninput\nown\nown\nstray\nunmapped\n");
    assert!(["a", "b", "c", "d"].iter().all(|it| scratch.path("out/sub").join(it).is_symlink()));
}

#[test]
fn a_file_that_stdin_names_by_its_absolute_path_is_watched_and_never_replaced() {
    let scratch = project(
        r#"app (file o) copy() { cat stdin=(arg("home") + "/in") stdout=@o; }
        file o <single_file_mapper; file=arg("to")>; o = copy();"#,
    );
    let run = |to: &str| {
        let home = format!("-home={}", scratch.dir().display());
        flow(&scratch, &format!("-resume auto main.swift -to={to}")).arg(home).run()
    };
    for text in ["first", "second"] {
        scratch.write("in", text);
        run("out").exits(0);
        assert_eq!(scratch.read("out"), text);
    }
    run("in").exits(2).says("would replace an input");
}

#[test]
fn a_log_is_not_added_to_a_script() {
    let scratch = project("");
    flow(&scratch, "-logfile main.swift").run().exits(1).says("would write to a script");
    assert_eq!(scratch.read("main.swift"), SHELL);
}

#[test]
fn a_log_is_taken_out_of_an_input_again_and_added_to_any_other_file() {
    let scratch = project(r#"file i <"in">; file o <"out"> = cat([i]);"#);
    scratch.write("in", "mine\n");
    symlink("in", scratch.path("link")).unwrap();
    for name in ["in", "link"] {
        let words = format!("-logfile {name} main.swift");
        flow(&scratch, &words).ok().says("`-logfile` names the input `in`");
        assert_eq!([scratch.read("in"), scratch.read("out")], ["mine\n", "mine\n"]);
    }
    scratch.write("log", "earlier\n");
    flow(&scratch, "-logfile log main.swift").ok();
    let log = scratch.read("log");
    assert!(log.starts_with("earlier\n") && log.contains("Final status"), "{log}");
}

#[test]
fn an_empty_cell_names_no_input() {
    let scratch = project(
        r#"type row { string id; file reads; } row rows[] <csv_mapper; file="sheet.csv">;
        file o <"o"> = cat([rows[0].reads]);"#,
    );
    scratch.write("sheet.csv", "id,reads\na,\n");
    flow(&scratch, "main.swift").run().exits(2).says("an input of `cat` has an empty file name");
}

#[test]
fn an_output_never_replaces_a_mappers_program() {
    let scratch = project(r#"file i[] <ext; exec="map">; file o <"map"> = cat(i);"#);
    scratch.script("map", "echo '[0] main.swift'");
    flow(&scratch, "main.swift").run().exits(2).says("would replace an input of this run");
    assert!(scratch.read("map").contains("echo"));
}

#[test]
fn a_stream_never_empties_another_tasks_output() {
    let scratch = project(
        r#"app (file o) f(file i) { touch @o stdout=arg("log"); }
        file a <"a"> = sh("echo made > $1"); file b <"b"> = f(a);"#,
    );
    let words = format!("main.swift -log={}", scratch.path("a").display());
    flow(&scratch, &words).run().exits(2).says("the output of more than one task");
    assert_eq!(scratch.read("a"), "made\n");
}
