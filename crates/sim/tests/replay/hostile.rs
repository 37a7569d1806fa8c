//! Whatever the readers accept gives a prediction or an error, never a panic.

use std::path::Path;

use regatta_trace::{FileOp, Header, native};

use super::*;

/// A well-formed operation of a job of three ranks, which need make no sense.
fn any_op(random: &mut fastrand::Rng, open: &mut Vec<u32>) -> Op {
    let (comm, peer, tag) = (random.u32(0..2), random.u32(0..3), random.u32(0..2));
    let bytes = [0, 8, 5000, 100_000, 1 << 50][random.usize(..5)];
    let (or_any, blocking) = (if random.bool() { ANY } else { peer }, random.bool());
    let choice = random.u8(0..12);
    let request = if choice < 6 && !blocking { open.last().map_or(1, |last| last + 1) } else { 0 };
    open.extend((request > 0).then_some(request));
    let (kind, sizes) = (Collective::ALL[random.usize(..10)], vec![bytes; 3 * random.usize(..2)]);
    match choice {
        0 | 1 => Op::Send { comm, peer, tag, bytes, mode: Mode::Standard, request },
        2 => Op::Recv { comm, peer: or_any, tag, bytes, request },
        3 | 4 => Op::Collective { kind, comm, root: or_any, bytes, sizes, request },
        5 => Op::Exchange { comm, sends: vec![(peer, bytes)], sources: vec![tag], request },
        6 => Op::Put { peer, bytes, blocking },
        7 => Op::Get { peer, bytes, blocking },
        8 => Op::Probe { comm, peer: or_any, tag },
        9 => Op::File { op: FileOp::Write, bytes },
        _ => {
            let outcome = [Outcome::Done, Outcome::Freed, Outcome::Cancelled][peer as usize];
            open.pop().map_or(Op::Flush { peer: or_any }, |request| Op::Wait { request, outcome })
        }
    }
}

#[test]
fn senseless_programs_end_or_are_refused() {
    let mut random = fastrand::Rng::with_seed(8);
    let machines = [
        "tcp network.send_buffer=9000",
        "infiniband node.cores=2 mpi.library=simgrid",
        "rapidio storage.bandwidth=1GB/s storage.latency=0",
    ]
    .map(|rest| machine(&format!("network.mtu=9000 network.protocol={rest}")));
    let (mut ended, mut refused) = (0, 0);
    for case in 0..3000 {
        // Ranks that do the same get further than ranks that do not.
        let seeds = [0; 3].map(|_| if case % 2 == 0 { case } else { random.u64(..) });
        let file = |(rank, seed)| {
            let (mut random, mut open) = (fastrand::Rng::with_seed(seed), Vec::new());
            let mut bytes = Vec::new();
            Header { rank, ranks: 3, library: Library::Mpich }.encode(&mut bytes);
            let comm = Op::Comm { local: vec![2, 0, 1], remote: Vec::new() };
            let ops = (0..random.u8(1..8)).map(|_| any_op(&mut random, &mut open));
            let ops = [comm].into_iter().chain(ops).chain([Op::End]);
            ops.for_each(|op| Event::from(op).encode(&mut bytes));
            (bytes, "rank".into())
        };
        let trace = native::parse((0..).zip(seeds).map(file).collect(), Path::new("")).unwrap();
        for fidelity in [Fidelity::Flow, Fidelity::Packet] {
            match replay(
                &trace,
                &machines[case as usize % 3],
                Options { fidelity, timeline_ranks: 3 },
            ) {
                Ok(_) => ended += 1,
                Err(_) => refused += 1,
            }
        }
    }
    assert!(ended > 300 && refused > 300, "{ended} ended and {refused} were refused");
}

#[test]
fn extreme_values_of_any_key_are_replayed_or_refused() {
    let file = MachineFile::parse(include_str!("../../machines/athena.toml"), "athena").unwrap();
    let keys = "node.count node.cores node.speed node.price memory.latency memory.bandwidth \
                memory.eager_limit memory.reduce network.bandwidth network.latency network.shape \
                network.uplinks network.hop_latency network.trunk_bandwidth network.duplex network.ports \
                network.burst network.overhead network.copy network.send_buffer network.mtu network.header \
                network.lanes network.buffer network.window network.loss network.message_rate \
                network.congestion memory.cache memory.copy mpi.segment mpi.block_time job.ranks_per_node";
    let keys: Vec<_> = keys.split_whitespace().collect();
    let values = [
        "0",
        "1",
        "-1",
        "0.5",
        "nan",
        "4294967295",
        "1e30s",
        "1B/s",
        "1e23B/s",
        "1e30B",
        "65536x65536",
        "2x2",
    ];
    let (trace, mut replayed) = (job(3, |_| vec![(5, all(Collective::Allreduce, 1000))]), 0);
    for changed in keys.iter().flat_map(|&key| values.map(|value| (key, value))) {
        for protocol in ["infiniband", "tcp"] {
            let settings = [
                ("node.cores", "1"),
                ("network.eager_limit", "500"),
                ("network.protocol", protocol),
                changed,
            ];
            let Ok(machine) = file.machine(&settings.map(|(key, value)| Setting::new(key, value)))
            else {
                continue;
            };
            for fidelity in [Fidelity::Flow, Fidelity::Packet] {
                replayed += u32::from(
                    replay(&trace, &machine, Options { fidelity, timeline_ranks: 0 }).is_ok(),
                );
            }
        }
    }
    assert!(replayed > 200, "{replayed}");
}
