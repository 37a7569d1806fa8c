use regatta_testkit::{Slurm, need, root_dir};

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

/// A line of output without what differs from run to run: its numbers, dates and run ids.
fn without_numbers(line: &str) -> String {
    let line = line.split_once("+0000").map_or(line, |(_, rest)| rest);
    let has_no_digit = |word: &&str| !word.contains(|c: char| c.is_ascii_digit());
    Vec::from_iter(line.split_whitespace().filter(has_no_digit)).join(" ")
}

#[test]
fn the_commands_for_many_samples_print_what_their_page_shows() {
    need!(root, "sbatch");
    let scratch = scratch!();
    let slurm = Slurm::up(1);
    scratch.write("count.swift", &blocks("many-samples.md", "swift")[0]);
    let mut sheet = "name,reads\n".to_owned();
    for number in 1..=12 {
        sheet += &format!("s{number},reads/s{number}.fa\n");
        scratch.write(&format!("reads/s{number}.fa"), if number == 7 { "" } else { ">r\nAC\n" });
    }
    scratch.write("samples.csv", sheet);
    let commands = blocks("many-samples.md", "sh");
    let outputs = blocks("many-samples.md", "text");
    assert_eq!([commands.len(), outputs.len()], [4, 4]);
    for ((lines, shown), status) in commands.iter().zip(outputs).zip([0, 2, 0, 0]) {
        let said =
            shell(&scratch, lines).env("SLURM_CONF", slurm.conf()).run().exits(status).stderr;
        let printed = Vec::from_iter(said.lines().map(without_numbers));
        for line in shown.lines() {
            assert!(printed.contains(&without_numbers(line)), "{line}\nis not in\n{said}");
        }
    }
    assert_eq!(scratch.read("counts.txt").lines().count(), 12);
}

#[test]
fn the_procedure_of_the_language_page_works() {
    let scratch = project(&(blocks("swift-language.md", "swift").concat() + "trace(x, y, u, v);"));
    flow(&scratch, "main.swift").ok().prints("2, 1, 3, 1");
}

#[test]
fn the_pipeline_for_nextflows_users_is_valid() {
    let scratch = scratch!();
    scratch.write("main.swift", &blocks("from-nextflow.md", "swift")[0]);
    flow(&scratch, "-typecheck main.swift").ok();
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
