use regatta_testkit::root_dir;

use super::*;

/// The fenced blocks of a page that are in `language`.
pub(crate) fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(root_dir().join("docs").join(page)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| Some(block.strip_prefix(&format!("{language}\n"))?.into())).collect()
}

/// A shell that runs `lines` with the binary under test as `regatta`.
pub(crate) fn shell(scratch: &Scratch, lines: &str) -> std::process::Command {
    let bin = scratch.binary().parent().unwrap().display();
    let mut shell = scratch.command("sh");
    shell.env("PATH", format!("{bin}:{}", std::env::var("PATH").unwrap()));
    shell.env("HOME", scratch.dir()).args(["-ec", lines]);
    shell
}

#[test]
fn the_commands_in_the_manual_work() {
    let scratch = scratch!();
    scratch.write("words.swift", &blocks("flow.md", "swift")[0]);
    scratch.write("swift.conf", &blocks("flow.md", "hocon")[0]);
    scratch.write("a.txt", "one two");
    scratch.write("b.txt", "three");
    let lines = [blocks("flow.md", "sh"), blocks("from-swift.md", "sh")].concat().concat();
    let done = shell(&scratch, &lines).ok().prints("b.txt (an input)");
    assert!(!done.stderr.contains("warning"), "{}", done.stderr);
    assert_eq!(scratch.read("counts.out"), "2\n1\n");
    assert_eq!(report(&scratch)["tasks"]["skipped"], 3);
}

#[test]
fn a_changed_input_reruns_as_much_as_the_manual_says() {
    for (flags, done) in [("-fileGCEnabled true", 3), ("-fileGCEnabled false", 2), ("", 2)] {
        let scratch = scratch!();
        scratch.write("words.swift", &blocks("flow.md", "swift")[0]);
        scratch.write("a.txt", "one two");
        scratch.write("b.txt", "three");
        flow(&scratch, &format!("{flags} words.swift")).ok();
        scratch.write("b.txt", "three four five");
        flow(&scratch, "-resume last").ok();
        assert_eq!(scratch.read("counts.out"), "2\n3\n");
        assert_eq!(report(&scratch)["tasks"]["done"], done, "{flags}");
    }
}

#[test]
fn a_script_that_only_a_shell_can_find_is_not_part_of_a_task() {
    let scratch = project(
        r#"app (file o) run(file program) { sh @program stdout=@o; }
        file sim <"sim">; file a <"a"> = run(sim); file b <"b"> = sh("sh ~/sim > $1");"#,
    );
    scratch.write("sim", "echo old");
    flow(&scratch, "main.swift").ok();
    scratch.write("sim", "echo newer");
    flow(&scratch, "-resume last").ok();
    assert_eq!([scratch.read("a"), scratch.read("b")], ["newer\n", "old\n"]);
}

#[test]
fn only_a_stream_sent_to_a_mapped_output_is_kept() {
    let scratch = project(
        r#"app (file log) f() { sh "-c" "echo said >&2" stdout="plain" stderr=@log; }
        file kept <"f.log"> = f(); file unmapped = f();"#,
    );
    flow(&scratch, "main.swift").ok();
    assert_eq!(scratch.read("f.log"), "said\n");
    assert_eq!(listing(&scratch), ["f.log", "main.swift"]);
}
