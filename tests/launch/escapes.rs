//! A name from a file, a host or a program reaches no terminal with its escapes, and no spreadsheet
//! as a formula.

use regatta_testkit::{Run, Scratch, need, scratch};

/// It would clear the screen.
const NAME: &str = "x\u{1b}[2Jy";

/// Runs `regatta` with these words, in which `NAME` stands for the name, which it must then show.
#[track_caller]
fn shows_harmlessly(scratch: &Scratch, words: &str) {
    let done = scratch.regatta(&words.replace("NAME", NAME)).run();
    let shown = done.stdout + &done.stderr;
    assert!(!shown.contains('\u{1b}'), "{words}: {shown:?}");
    assert!(shown.contains("[2Jy"), "{words}: {shown:?}");
}

#[test]
fn in_the_name_of_a_program_or_library() {
    need!("cc");
    let scratch = scratch!();
    scratch.write("a.c", "int main(void) { return 3; }");
    let library = format!("lib{NAME}.so");
    scratch.command("cc").args(["-shared", "a.c", "-o", &library]).ok();
    let needs = ["-Wl,--no-as-needed,-rpath,$ORIGIN", "-L.", &format!("-l{NAME}")];
    scratch.command("cc").args(["a.c", "-o", NAME]).args(needs).ok();
    for words in [
        "run -n 1 --report ./NAME",
        "runs",
        "report",
        "bind --check ./NAME",
        "bind --dry-run ./NAME",
        "bind --undo ./NAME",
        "run -n 1 ./absent-NAME",
    ] {
        shows_harmlessly(&scratch, words);
    }
}

#[test]
fn in_a_file_that_is_read() {
    let scratch = scratch!();
    scratch.write("hosts", format!("node {NAME}\n"));
    scratch.write("bad.swift", format!("int n = \"{NAME}\";\n"));
    scratch.write("idle.txt", "0 compute 1\n");
    scratch.write("m.toml", "name = \"x\\u001b[2Jy\"\n");
    scratch.write(NAME, "nothing that calibrate knows\n");
    for words in [
        "run --hostfile hosts true",
        "flow bad.swift",
        "predict idle.txt --machine m.toml",
        "calibrate --from NAME -o out.toml",
    ] {
        shows_harmlessly(&scratch, words);
    }
}

#[test]
fn in_a_cell_of_a_sweep() {
    let scratch = scratch!();
    scratch.write("idle.txt", "0 compute 1\n");
    scratch.write("@SUM.toml", "[node]\n");
    scratch.regatta("predict idle.txt --sweep machine=@SUM.toml,sci --csv out.csv").ok();
    assert!(scratch.read("out.csv").contains("\n'@SUM.toml,"));
}
