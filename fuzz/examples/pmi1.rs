//! The PMI-1 server. Each zero byte passes the turn to the other rank.
#![no_main]

use regatta_fuzz::{JOB, answer_all, server, wind_up};
use regatta_pmix::{Proc, Rank};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut engine = server();
    let ranks = [0, 1].map(|rank| engine.open_pmi(Proc::new(JOB, Rank(rank))));
    for (bytes, &rank) in input.split(|&byte| byte == 0).zip(ranks.iter().cycle()) {
        engine.receive(rank, bytes);
        answer_all(&mut engine);
    }
    wind_up(engine);
});
