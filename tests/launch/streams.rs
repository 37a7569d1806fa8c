//! The ranks' input and output.

use std::io::{Read, Write};
use std::process::Stdio;

use regatta_testkit::{Run, eventually, scratch};

use crate::programs::{assert_nothing_survives, run_on_loopback};

#[test]
fn tagged_lines_arrive_whole_and_in_order_from_every_node() {
    let scratch = scratch!();
    scratch.script("count", "seq -f %0100g 5000");
    let ran = run_on_loopback(&scratch, "localhost:2,127.0.0.2:2", "--tag-output ./count").ok();
    assert_eq!(ran.stdout.lines().count(), 20_000);
    for rank in 0..4 {
        let tag = format!("[1,{rank}]<stdout>:");
        let own = ran.stdout.lines().filter_map(|line| line.strip_prefix(&tag));
        assert!(own.eq((1..=5000).map(|number| format!("{number:0100}"))), "rank {rank}");
    }
}

#[test]
fn a_prompt_shows_before_its_answer() {
    let scratch = scratch!();
    scratch.script("ask", "printf 'name? '; read -r name; echo \"hello $name\"");
    let mut run = scratch.regatta("run -n 1 ./ask").start_with(Stdio::piped());
    run.wait_for("name? ");
    run.child.stdin.take().unwrap().write_all(b"crew\n").unwrap();
    assert_eq!(run.wait().exits(0).stdout, "name? hello crew\n");
}

#[test]
fn large_input_arrives_exactly_once() {
    let scratch = scratch!();
    let mut input = vec![0; 8 << 20];
    fastrand::Rng::with_seed(1).fill(&mut input);
    scratch.script("keep", "cat >input.$PMI_RANK");
    for (who, readers) in [("0", [true, false]), ("1", [false, true]), ("all", [true, true])] {
        let words = format!("--stdin {who} ./keep");
        run_on_loopback(&scratch, "localhost,127.0.0.2", &words).run_on(&input).exits(0);
        for (rank, reads) in readers.into_iter().enumerate() {
            let kept = std::fs::read(scratch.path(&format!("input.{rank}"))).unwrap();
            assert!(kept == input[..if reads { input.len() } else { 0 }], "{who}: rank {rank}");
        }
    }
}

#[test]
fn a_slow_reader_slows_the_rank() {
    const TOTAL: usize = 64 << 20;
    let scratch = scratch!();
    scratch.script("flood", &format!("echo $$ >pid; exec head -c {TOTAL} /dev/zero"));
    let mut run = scratch.regatta("run -n 1 ./flood").stdout(Stdio::piped()).spawn().unwrap();
    let mut output = run.stdout.take().unwrap();
    output.read_exact(&mut [0]).unwrap();
    std::thread::sleep(std::time::Duration::from_secs(1));
    let counters =
        std::fs::read_to_string(format!("/proc/{}/io", scratch.read("pid").trim())).unwrap();
    let written = counters.lines().find_map(|line| line.strip_prefix("wchar: ")).unwrap();
    assert!(written.parse::<usize>().unwrap() < 2 << 20, "{written} bytes were taken unread");
    assert_eq!(std::io::copy(&mut output, &mut std::io::sink()).unwrap() as usize, TOTAL - 1);
    assert!(run.wait().unwrap().success());
}

#[test]
fn a_closed_pipe_ends_the_job_silently() {
    let scratch = scratch!();
    let mut run = scratch.regatta("run -n 2 yes");
    let mut run = run.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    run.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    eventually("the run ends", || run.try_wait().unwrap().is_some());
    let ended = run.wait_with_output().unwrap();
    assert_eq!((ended.status.code(), &ended.stderr[..]), (Some(141), &b""[..]));
    assert_nothing_survives(&scratch);
}
