//! The PMI-2 server. Each line is a request, which gets its length unless it starts with `!`. Each
//! zero byte passes the turn to the other rank.
#![no_main]

use regatta_fuzz::{JOB, answer_all, server, wind_up};
use regatta_pmix::{Proc, Rank};

fn framed(line: &[u8]) -> Vec<u8> {
    match line.strip_prefix(b"!") {
        Some(raw) => raw.to_vec(),
        None => [format!("{:<6}", line.len()).as_bytes(), line].concat(),
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut engine = server();
    let ranks = [0, 1].map(|rank| engine.open_pmi(Proc::new(JOB, Rank(rank))));
    for rank in ranks {
        engine.receive(rank, b"cmd=init pmi_version=2 pmi_subversion=0\n");
    }
    for (turn, &rank) in input.split(|&byte| byte == 0).zip(ranks.iter().cycle()) {
        for line in turn.split(|&byte| byte == b'\n').filter(|line| !line.is_empty()) {
            engine.receive(rank, &framed(line));
            answer_all(&mut engine);
        }
    }
    wind_up(engine);
});
