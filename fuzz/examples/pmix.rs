//! The PMIx server. The input is pieces, each a byte that says whose it is, a length, and a body.
#![no_main]

use regatta_fuzz::{JOB, answer_all, server, wind_up};

fn greeting(body: &[u8]) -> Vec<u8> {
    [[u32::MAX, u32::MAX, body.len() as u32, 0].map(u32::to_ne_bytes).as_flattened(), body].concat()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut engine = server();
    let ranks = [0u32, 1].map(|rank| {
        let (connection, rank) = (engine.open(), rank.to_be_bytes());
        let hello =
            [b"native\0\0\0\0\0\0", JOB.as_bytes(), b"\0", &rank, b"5.0\0v41\0\x01"].concat();
        engine.receive(connection, &greeting(&hello));
        connection
    });
    assert!(engine.owes_finalize(&regatta_pmix::Proc::new(JOB, regatta_pmix::Rank(1))));
    let mut rest = input;
    while let [kind, length, tail @ ..] = rest {
        let body;
        (body, rest) = tail.split_at(tail.len().min(usize::from(*length)));
        let rank = ranks[usize::from(kind & 1)];
        let header = [0, u32::from(kind >> 3), body.len() as u32, 0].map(u32::to_be_bytes);
        let (connection, bytes) = match kind & 6 {
            2 => (rank, body.to_vec()),
            4 => (engine.open(), greeting(body)),
            _ => (rank, [header.as_flattened(), body].concat()),
        };
        engine.receive(connection, &bytes);
        answer_all(&mut engine);
    }
    wind_up(engine);
});
