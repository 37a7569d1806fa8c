use regatta_testkit::{eventually, is_alive, need};
use rustix::process::Signal;

use super::*;

#[test]
fn a_run_leaves_its_outputs_and_nothing_else() {
    let scratch = project(
        r#"file o <"deep/er/out"> = cat([sh("echo a > $1; touch stray"), sh("echo b > $1")]);"#,
    );
    flow(&scratch, "main.swift")
        .ok()
        .says("RunID: ")
        .says("Progress: ")
        .says("Finished successfully:3")
        .says("regatta why deep/er/out\n");
    assert_eq!(scratch.read("deep/er/out"), "a\nb\n");
    assert_eq!(listing(&scratch), ["deep", "main.swift"]);
}

#[test]
fn names_and_arguments_never_meet_a_shell() {
    let scratch = project(
        r#"app (file o) say(string s, file i) { printf "[%s]" s "" @i stdout=@o; }
        file i <"in 'é' $(touch bad) *">; file o <"out \"ü\" `touch bad`;"> = cat([i, say("a  b; $HOME", i)]);"#,
    );
    scratch.write("in 'é' $(touch bad) *", "text");
    flow(&scratch, "main.swift").ok();
    assert_eq!(
        scratch.read("out \"ü\" `touch bad`;"),
        "text[a  b; $HOME][][in 'é' $(touch bad) *]"
    );
    assert_eq!(listing(&scratch).len(), 3);
}

#[test]
fn a_failed_app_is_explained_and_leaves_no_output() {
    let scratch = project(r#"file o <"out"> = sh("echo half > $1; echo no luck >&2; exit 3");"#);
    scratch.write("out", "earlier");
    let failed = flow(&scratch, "main.swift -x=1").run().exits(2);
    let failed = failed
        .says("app `sh` exited with status 3")
        .says("main.swift:4:")
        .says("command: sh -c 'echo half")
        .says("stderr: no luck");
    assert!(failed.says("regatta flow -resume 2").stderr.ends_with(" main.swift -x=1\n"));
    assert_eq!(scratch.read("out"), "earlier");
    assert_eq!(report(&scratch)["tasks"]["failed"], 1);
}

#[test]
fn each_way_to_fail_is_named() {
    for (script, expected) in [
        (r#"file o <"out"> = sh("true");"#, "did not make its output `out`"),
        (r#"file o = sh("kill -SEGV $$");"#, "killed by signal 11 (SIGSEGV)"),
        (r#"app f() { no_such_program; } f();"#, "`no_such_program` was not found on PATH"),
        (r#"file i <"main.swif">; file o = cat([i]);"#, "did you mean `main.swift`?"),
        (
            r#"file i <"main.swift">; file o <"./main.swift"> = cat([i]);"#,
            "both an input and an output",
        ),
        (r#"string s[] = system("echo why >&2; exit 4");"#, "why"),
    ] {
        flow(&project(script), "main.swift").run().exits(2).says(expected);
    }
}

#[test]
fn a_retry_starts_in_a_new_directory() {
    let scratch = project(
        r#"file o <"out"> = sh("ls > $1; touch litter; echo >> ~/tries; test $(wc -l < ~/tries) = 3");"#,
    );
    flow(&scratch, "-executionRetries 1 main.swift").run().exits(2).says("the last of 2 attempts");
    scratch.write("tries", "");
    flow(&scratch, "-execution.retries 2 main.swift").ok();
    assert_eq!(
        (scratch.read("out").as_str(), &report(&scratch)["tasks"]["retried"]),
        ("out\n", &2.into())
    );
}

#[test]
fn lazy_errors_let_the_rest_finish() {
    let scratch = project(
        r#"file bad = sh("exit 1"); file after <"after"> = cat([bad]); file other <"other"> = sh("touch $1");"#,
    );
    scratch.write("swift.conf", "site.local.maxParallelTasks: 1");
    flow(&scratch, "-lazyErrors false main.swift").run().exits(2);
    assert_eq!(listing(&scratch), ["main.swift", "swift.conf"]);
    flow(&scratch, "main.swift").run().exits(2);
    assert_eq!(listing(&scratch), ["main.swift", "other", "swift.conf"]);
}

/// Leaves a child, a grandchild in a session of its own, and itself, none of which heeds SIGTERM.
const STUBBORN: &str = r#"file o = sh("trap '' TERM; sleep 600 & a=$!; b=$(setsid sleep 600 > /dev/null & echo $!); echo $$ $a $b > ~/pids; wait");"#;

fn assert_all_end(pids: &str) {
    pids.split_whitespace().for_each(|pid| {
        eventually("the app's processes to end", || !is_alive(pid.parse().unwrap()))
    });
}

#[test]
fn an_app_and_its_descendants_are_stopped_at_twice_its_walltime() {
    let scratch = project(STUBBORN);
    scratch.write("swift.conf", "site.local.app.ALL.maxWallTime: \"00:00:01\"");
    flow(&scratch, "main.swift").run().exits(2).says("twice its maxWallTime of 1 s");
    assert_all_end(&scratch.read("pids"));
    assert_eq!(report(&scratch)["findings"][0]["kind"], "walltime");
}

#[test]
fn no_app_outlives_an_interrupted_or_killed_run() {
    for signal in [Signal::INT, Signal::KILL] {
        let scratch = project(STUBBORN);
        let running = flow(&scratch, "main.swift").start();
        let pids = wait_for_line(&scratch, "pids");
        running.signal(signal);
        running.wait().exits(128 + signal.as_raw());
        assert_all_end(&pids);
        eventually("the work directory to go", || listing(&scratch) == ["main.swift", "pids"]);
    }
}

#[test]
fn outputs_can_be_found_afterwards_and_can_be_directories_or_links() {
    let scratch = project(
        r#"app (file o[]) several() { sh "-c" "mkdir parts; echo 1 > parts/p1.x; echo 2 > parts/p2.x; touch parts/other"; }
        file parts[] <filesys_mapper; location="parts", suffix=".x"> = several(); file all <"all"> = cat(parts);
        file tree <"tree"> = sh("mkdir $1; echo leaf > $1/f"); file link <"link"> = sh("echo real > r; ln -s r $1");"#,
    );
    (0..2).for_each(|_| drop(flow(&scratch, "main.swift").ok()));
    assert_eq!(
        ["all", "tree/f", "link"].map(|name| scratch.read(name)),
        ["1\n2\n", "leaf\n", "real\n"]
    );
    assert!(!scratch.path("parts/other").exists());
}

#[test]
fn an_http_input_is_fetched_once() {
    use std::io::{BufRead, BufReader, Write};
    need!("curl");
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server = std::thread::spawn(move || {
        for (stream, status) in listener.incoming().flatten().zip(["200 OK", "404 Not Found"]) {
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            write!(&stream, "HTTP/1.0 {status}\r\nContent-Length: 3\r\n\r\n42\n").unwrap();
            if status != "200 OK" {
                return;
            }
        }
    });
    let scratch = project(&format!(
        r#"file i <"http://{address}/n">; file o <"out"> = cat([i, cat([i])]); trace(extractInt(i));"#
    ));
    flow(&scratch, "main.swift").env("no_proxy", "*").ok().prints("trace: 42");
    assert_eq!(scratch.read("out"), "42\n42\n");
    scratch.regatta("why out").ok().prints(&format!("http://{address}/n (an input)"));
    flow(&scratch, "main.swift")
        .env("no_proxy", "*")
        .run()
        .exits(2)
        .says("cannot fetch")
        .says("404");
    server.join().unwrap();
}

#[test]
fn a_full_disk_leaves_an_earlier_output_as_it_was() {
    need!(root);
    let scratch = project(
        r#"file big <"big"> = sh("head -c 2000000 /dev/zero > $1");
        file copied <"small/copied"> = big; file made <"small/made"> = cat([big]);"#,
    );
    let lines =
        "mkdir small; mount -t tmpfs -o size=1m none small; echo old | tee small/made small/copied
        regatta flow main.swift || echo status $?; cat small/*; ls -A small";
    let mut shell = super::manual::shell(&scratch, "exec unshare --mount sh -ec \"$0\"");
    let done = shell.arg(lines).ok().says("No space left");
    assert_eq!(done.stdout, "old\nstatus 2\nold\nold\ncopied\nmade\n");
}
