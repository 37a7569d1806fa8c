//! `--preload` and `--bind`, with programs from a store.

use regatta_testkit::{Run, Scratch, need, root_dir, scratch};

use crate::programs::run_on_loopback;

/// Builds `store/app/bin/app`, which finds `libanswer.so` in the last of many folders.
fn build_store(scratch: &Scratch) {
    let folders = (0..40).map(|prefix| format!("{}/store/p{prefix}/lib", scratch.dir().display()));
    let folders = Vec::from_iter(folders);
    folders.iter().for_each(|folder| std::fs::create_dir_all(folder).unwrap());
    scratch.write(
        "store/app/bin/app.c",
        "#include <stdio.h>\nint answer(void);\nint main(void) { printf(\"%d\\n\", answer()); }",
    );
    scratch.write("answer.c", "int answer(void) { return 42; }");
    let gcc = |words: &str| scratch.command("gcc").args(words.split(' ')).ok();
    gcc("-shared -fPIC answer.c -o store/p39/lib/libanswer.so");
    gcc(&format!(
        "store/app/bin/app.c -o store/app/bin/app -Lstore/p39/lib -lanswer -Wl,-rpath,{}",
        folders.join(":")
    ));
}

#[test]
fn a_preloaded_program_runs_with_its_store_hidden_from_the_nodes() {
    need!(root, "gcc", "unshare");
    let scratch = scratch!();
    build_store(&scratch);
    scratch.script("rsh", "shift; exec unshare -m sh -c \"mount -t tmpfs none store && exec $*\"");
    let run = |flag: &str| {
        let words = format!("{flag} store/app/bin/app");
        run_on_loopback(&scratch, "127.0.0.2,127.0.0.3", &words).env("TMPDIR", scratch.dir()).run()
    };
    run("").exits(127);
    assert_eq!(run("--preload").exits(0).stdout, "42\n42\n");
    scratch.regatta("bind store").ok();
    assert_eq!(run("--preload").exits(0).stdout, "42\n42\n");
}

#[test]
fn files_are_cached_by_their_content() {
    let scratch = scratch!();
    let show = |content: &str| {
        scratch.write("input/mesh.dat", content);
        let mut run =
            run_on_loopback(&scratch, "127.0.0.2", "--preload-files input/mesh.dat sh -c");
        run.env("TMPDIR", scratch.dir())
            .arg("cat $REGATTA_FILES/mesh.dat; ls $REGATTA_CACHE | wc -l")
            .ok()
            .stdout
    };
    assert_eq!([show("a"), show("a"), show("b"), show("")], ["a1\n", "a1\n", "b2\n", "3\n"]);
    scratch.regatta("run --preload-files absent true").run().exits(1).says("preloading absent");
}

fn library_search(scratch: &Scratch, words: &str) -> Option<String> {
    scratch.regatta(&format!("run -n 2 --report {words}")).ok();
    let report = scratch.regatta("report --json").ok().json();
    let mut findings = report["findings"].as_array().unwrap().iter();
    Some(findings.find(|finding| finding["kind"] == "library-search")?["fix"].as_str()?.to_owned())
}

#[test]
fn the_library_search_is_gone_with_bind_and_after_the_findings_command() {
    need!(root, "patchelf", "lmp");
    let scratch = scratch!();
    let made = scratch
        .command(root_dir().join("tests/rigs/make-store"))
        .args(["/usr/bin/lmp", "store"])
        .ok();
    let program = made.stdout.trim();
    let (words, original) = (format!("{program} -in /dev/null"), std::fs::read(program).unwrap());
    let fix = library_search(&scratch, &words).unwrap();
    assert_eq!(library_search(&scratch, &format!("--bind {words}")), None);
    assert!(std::fs::read(program).unwrap() == original);
    let arguments = shlex::split(fix.strip_prefix("regatta ").unwrap()).unwrap();
    scratch.regatta("").args(arguments).ok();
    assert_eq!(library_search(&scratch, &words), None);
}

#[test]
fn bind_for_one_run_ends_the_search_or_says_why_not() {
    need!("gcc");
    let scratch = scratch!();
    build_store(&scratch);
    let searches = |flag: &str| {
        let ran =
            scratch.regatta(&format!("run -n 1 {flag} -x LD_DEBUG=libs store/app/bin/app")).ok();
        ran.prints("42").stderr.matches("trying file=").count()
    };
    assert!(searches("") >= 40);
    assert_eq!(searches("--bind"), 0);
    scratch.script("script", "true");
    scratch.regatta("run -n 1 --bind ./script").ok().says("--bind saves nothing").says("script");
}

#[test]
fn bind_for_one_run_indexes_a_long_pythonpath() {
    need!("python3", "strace");
    let scratch = scratch!();
    let folders = (0..30)
        .map(|prefix| scratch.write(&format!("p{prefix}/m{prefix}.py"), "print('imported')"));
    let path = std::env::join_paths(folders.map(|file| file.parent().unwrap().to_owned())).unwrap();
    let touches = |flag: &str| {
        let mut run =
            scratch.regatta(&format!("run -n 1 {flag} strace -e trace=%file python3 -B -c"));
        let ran = run.arg("import json, csv, decimal, m29").env("PYTHONPATH", &path).ok();
        ran.prints("imported").stderr.matches("/p7").count()
    };
    let (plain, indexed) = (touches(""), touches("--bind"));
    assert!(indexed * 3 < plain, "{indexed} and {plain}");
}
