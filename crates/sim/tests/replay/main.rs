//! Small cases whose times are worked out by hand. Unless a test says otherwise, a link carries a
//! byte a nanosecond with a latency of 1 us, and messages over 4096 bytes need a handshake.

mod devices;
mod hostile;
mod real_machines;

use regatta_sim::machine::{BUILT_IN, MachineFile, Setting};
use regatta_sim::{
    Activity, Error, Fidelity, Machine, Options, Prediction, Time, collective, replay,
};
use regatta_trace::{ANY, Collective, Event, Library, Mode, Op, Outcome, Trace};

const LINK: &str = "[network]\nbandwidth = '1 GB/s'\nlatency = '1 us'\neager_limit = 4096";

/// The test machine, with `KEY=VALUE` settings.
fn machine(settings: &str) -> Machine {
    let settings: Vec<_> =
        settings.split_whitespace().map(|setting| setting.parse().unwrap()).collect();
    MachineFile::parse(LINK, "test").unwrap().machine(&settings).unwrap()
}

/// A job in which each rank computes for so many nanoseconds before each of its operations.
fn job(ranks: u32, program: impl Fn(u32) -> Vec<(u64, Op)>) -> Trace {
    let mut trace = Trace::new(ranks);
    for rank in 0..ranks {
        for (compute, op) in program(rank).into_iter().chain([(0, Op::End)]) {
            let name = format!("{op:?}");
            let call = trace.call(name.split([' ', '(']).next().unwrap());
            trace.programs[rank as usize].push(&Event { call, compute, ..op.into() });
        }
    }
    trace
}

fn listed(programs: &[&[(u64, Op)]]) -> Trace {
    job(programs.len() as u32, |rank| programs[rank as usize].to_vec())
}

fn isend(peer: u32, bytes: u64, request: u32) -> Op {
    Op::Send { comm: 0, peer, tag: 0, bytes, mode: Mode::Standard, request }
}

fn irecv(peer: u32, request: u32) -> Op {
    Op::Recv { comm: 0, peer, tag: 0, bytes: 0, request }
}

fn send(peer: u32, bytes: u64) -> Op {
    isend(peer, bytes, 0)
}

fn recv(peer: u32) -> Op {
    irecv(peer, 0)
}

fn wait(request: u32) -> Op {
    Op::Wait { request, outcome: Outcome::Done }
}

fn all(kind: Collective, bytes: u64) -> Op {
    Op::Collective { kind, comm: 0, root: 0, bytes, sizes: Vec::new(), request: 0 }
}

fn predict(trace: &Trace, settings: &str) -> Prediction {
    replay(trace, &machine(settings), Options::default()).unwrap()
}

fn nanos(trace: &Trace, settings: &str) -> f64 {
    predict(trace, settings).time.0 as f64 / 1000.0
}

fn one_message(bytes: u64) -> Trace {
    listed(&[&[(0, send(1, bytes))], &[(0, recv(0))]])
}

/// Each sender sends 4000 bytes, eagerly, to its receiver.
fn flows(ranks: u32, pairs: &[(u32, u32)]) -> Trace {
    job(ranks, |rank| {
        let sends = pairs.iter().filter(|pair| pair.0 == rank).map(|pair| (0, send(pair.1, 4000)));
        sends
            .chain(pairs.iter().filter(|pair| pair.1 == rank).map(|pair| (0, recv(pair.0))))
            .collect()
    })
}

#[test]
fn an_eager_message_takes_its_overheads_its_bytes_and_the_latency() {
    assert_eq!(nanos(&one_message(1000), ""), 2000.0);
    assert_eq!(nanos(&one_message(1000), "network.overhead=100ns"), 2200.0);
    assert_eq!(nanos(&one_message(1000), "network.mtu=300 network.header=25"), 2100.0);
    assert_eq!(nanos(&one_message(1000), "network.burst=400"), 1600.0);
}

#[test]
fn a_sender_works_on_its_bytes_while_they_travel() {
    assert_eq!(nanos(&one_message(1000), "network.copy=10GB/s"), 2000.0);
    assert_eq!(
        nanos(&one_message(1000), "network.copy=100MB/s network.copy_threshold=200"),
        8000.0
    );
    let buffered = "network.copy=100MB/s network.send_buffer=4000";
    assert_eq!(nanos(&one_message(10_000), buffered), 2000.0 + 6000.0 + 40_000.0);
}

#[test]
fn a_large_message_waits_for_its_receive_and_a_round_trip() {
    assert_eq!(nanos(&one_message(10_000), ""), 13_000.0);
    let late = listed(&[&[(0, send(1, 10_000)), (5000, Op::Sleep)], &[(50_000, recv(0))]]);
    assert_eq!(nanos(&late, ""), 50_000.0 + 1000.0 + 10_000.0 + 5000.0);
    assert_eq!(nanos(&late, "network.send_buffer=4000"), 50_000.0 + 1000.0 + 6000.0 + 5000.0);
}

#[test]
fn a_handshake_is_answered_only_in_a_call_unless_progress_is_in_the_background() {
    let overlap = listed(&[&[(0, send(1, 10_000))], &[(0, irecv(0, 1)), (50_000, wait(1))]]);
    assert_eq!(nanos(&overlap, ""), 62_000.0);
    assert_eq!(nanos(&overlap, "mpi.progress=background"), 50_000.0);
    let polled = [(0, irecv(0, 1)), (50_000, Op::Idle { calls: 100 }), (0, wait(1))];
    assert_eq!(nanos(&listed(&[&[(0, send(1, 10_000))], &polled]), ""), 50_000.0);
}

#[test]
fn compute_scales_and_a_node_uses_its_memory() {
    let trace = listed(&[&[(8000, send(1, 3000))], &[(0, recv(0))]]);
    assert_eq!(nanos(&trace, "node.speed=4"), 2000.0 + 4000.0);
    assert_eq!(nanos(&trace, "node.cores=2 memory.latency=200ns memory.bandwidth=10GB/s"), 8500.0);
}

#[test]
fn flows_share_links_max_min_fairly() {
    assert_eq!(nanos(&flows(3, &[(0, 2), (1, 2)]), ""), 9000.0);
    assert_eq!(nanos(&flows(2, &[(0, 1), (1, 0)]), ""), 5000.0);
    assert_eq!(nanos(&flows(2, &[(0, 1), (1, 0)]), "network.duplex=1GB/s"), 9000.0);
    assert_eq!(nanos(&flows(3, &[(0, 1), (0, 2)]), "network.ports=2"), 5000.0);
    // Three flows into node 3 get a third each, which leaves two thirds of node 0's link for 0 to 4.
    let mut trace = flows(5, &[(0, 3), (1, 3), (2, 3), (0, 4)]);
    trace.programs[4].push(&Event { compute: 100_000, ..Op::Sleep.into() });
    assert_eq!(nanos(&trace, ""), 6000.0 + 1000.0 + 100_000.0);
}

#[test]
fn each_topology_has_its_distances_and_its_bottlenecks() {
    let on = |topology: &str, pairs: &[(u32, u32)]| {
        nanos(&flows(16, pairs), &format!("network.hop_latency=100ns network.topology={topology}"))
    };
    let across = [(0, 4), (1, 5), (2, 6), (3, 7)];
    assert_eq!(on("fat-tree network.shape=4x4", &[(0, 1)]), 5000.0);
    assert_eq!(on("fat-tree network.shape=4x4", &across), 5200.0);
    assert_eq!(on("fat-tree network.shape=4x4 network.uplinks=2", &across), 9200.0);
    assert_eq!(on("fat-tree network.shape=4x2x2", &[(0, 15)]), 5400.0);
    assert_eq!(on("torus network.shape=4x4", &[(0, 15)]), 5200.0);
    assert_eq!(on("torus network.shape=16", &[(0, 2), (1, 3)]), 9200.0);
    assert_eq!(on("dragonfly network.shape=1x4x4", &[(0, 15)]), 5300.0);
    assert_eq!(on("dragonfly network.shape=4x1x4", &across), 17_100.0);
}

#[test]
fn a_wildcard_takes_the_first_to_arrive_and_a_tag_picks_its_message() {
    let any = |tag| Op::Recv { comm: 0, peer: ANY, tag, bytes: 0, request: 0 };
    let senders =
        |first: &[(u64, Op)]| listed(&[first, &[(9000, send(0, 0))], &[(3000, send(0, 0))]]);
    assert_eq!(nanos(&senders(&[(0, any(ANY)), (20_000, recv(1))]), ""), 24_000.0);
    let tagged = Op::Send { comm: 0, peer: 0, tag: 5, bytes: 0, mode: Mode::Standard, request: 0 };
    let trace = listed(&[&[(0, any(5)), (2000, recv(1))], &[(0, send(0, 0)), (7000, tagged)]]);
    assert_eq!(nanos(&trace, ""), 10_000.0);
    let probe = Op::Probe { comm: 0, peer: 2, tag: 0 };
    assert_eq!(nanos(&senders(&[(0, probe), (20_000, recv(2)), (0, recv(1))]), ""), 24_000.0);
}

#[test]
fn puts_end_at_a_flush_and_gets_take_a_round_trip() {
    let put = Op::Put { peer: 1, bytes: 3000, blocking: false };
    assert_eq!(nanos(&listed(&[&[(0, put.clone())], &[]]), ""), 0.0);
    assert_eq!(
        nanos(&listed(&[&[(0, put.clone()), (0, put), (0, Op::Flush { peer: ANY })], &[]]), ""),
        8000.0
    );
    assert_eq!(
        nanos(&listed(&[&[(0, Op::Get { peer: 1, bytes: 3000, blocking: true })], &[]]), ""),
        5000.0
    );
}

#[test]
fn time_is_split_and_the_critical_path_follows_the_late_sender() {
    let prediction =
        predict(&listed(&[&[(8000, send(1, 1000))], &[(2000, recv(0)), (500, Op::Sleep)]]), "");
    let mean = |activity| prediction.split.of(activity).0 / 1000;
    assert_eq!(
        [Activity::Compute, Activity::Transfer, Activity::Waiting].map(mean),
        [5250, 1000, 4250]
    );
    let path = prediction.critical_path;
    assert_eq!(path.ranks, [(0, Time(8_000_000)), (1, Time(500_000))]);
    assert_eq!(path.calls, [("Recv".to_owned(), Time(2_000_000))]);
    assert_eq!(
        (prediction.links[0].name.as_str(), prediction.links[0].bytes),
        ("node 0 out", 1000)
    );
}

#[test]
fn a_deadlock_names_its_ranks_and_calls() {
    let head_on = |bytes| job(2, move |rank| vec![(0, send(1 - rank, bytes)), (0, recv(1 - rank))]);
    assert_eq!(nanos(&head_on(4096), ""), 5096.0);
    let error = replay(&head_on(4097), &machine(""), Options::default()).unwrap_err().to_string();
    assert!(error.ends_with("rank 0 waits in Send to send to rank 1 with tag 0\n  rank 1 waits in Send to send to rank 0 with tag 0"), "{error}");
    let disagree =
        listed(&[&[(0, all(Collective::Barrier, 0))], &[(0, all(Collective::Allreduce, 8))]]);
    assert!(
        matches!(replay(&disagree, &machine(""), Options::default()), Err(Error::Deadlock(both)) if both.len() == 2)
    );
}

#[test]
fn collectives_take_the_rounds_of_their_algorithms() {
    let time = |kind, bytes, library| {
        nanos(&job(8, |_| vec![(0, all(kind, bytes))]), &format!("mpi.library={library}"))
    };
    assert_eq!(time(Collective::Barrier, 0, "mpich"), 3.0 * 1000.0);
    assert_eq!(time(Collective::Allreduce, 1000, "openmpi"), 3.0 * 2000.0);
    assert_eq!(
        time(Collective::Allreduce, 8000, "mpich"),
        2.0 * (3000.0 + 4000.0 + 2000.0 + 1000.0)
    );
    assert_eq!(time(Collective::Allgather, 500, "openmpi"), 3000.0 + 500.0 + 1000.0 + 2000.0);
    assert_eq!(time(Collective::Alltoall, 1000, "openmpi"), 8000.0);
    assert_eq!(time(Collective::Alltoall, 100, "mpich"), 3.0 * 1400.0);
    assert_eq!(time(Collective::Gather, 1000, "mpich"), 3000.0 + 7000.0);
    assert_eq!(time(Collective::Scan, 1000, "openmpi"), 7.0 * 2000.0);
}

#[test]
fn a_nonblocking_collective_overlaps_compute() {
    let started = Op::Collective {
        kind: Collective::Allreduce,
        comm: 0,
        root: ANY,
        bytes: 1000,
        sizes: Vec::new(),
        request: 1,
    };
    let overlapped =
        |compute| nanos(&job(4, |_| vec![(0, started.clone()), (compute, wait(1))]), "");
    assert_eq!((overlapped(100), overlapped(9000)), (4000.0, 9000.0));
}

/// Follows each member's data through the messages of every algorithm that a library can choose.
#[test]
fn every_collective_ends_and_brings_each_rank_what_it_needs() {
    use Collective::*;
    let mut random = fastrand::Rng::with_seed(5);
    for (case, kind) in Collective::ALL.into_iter().cycle().take(600).enumerate() {
        let ranks = if case % 7 == 0 { random.u32(1..128) } else { random.u32(1..20) };
        let (root, bytes) = (random.u32(0..ranks), 1 << random.u32(0..22));
        let root = if matches!(kind, Bcast | Reduce | Gather | Scatter) { root } else { ANY };
        let op = Op::Collective { kind, comm: 0, root, bytes, sizes: Vec::new(), request: 0 };
        let library = if random.bool() { Library::Mpich } else { Library::OpenMpi };
        let trace = Trace { library, ..Trace::new(ranks) };
        let heard = follow((0..ranks).map(|rank| collective::expand(&trace, rank, &op)).collect());
        for (rank, heard) in (0..).zip(heard) {
            let needed = match kind {
                Bcast | Scatter => 1 << root,
                Reduce | Gather if rank != root => 0,
                Scan => (1 << rank) - 1,
                _ => (1 << ranks) - 1,
            };
            assert_eq!(heard & needed, needed, "{op:?} on {ranks} with {library:?}, rank {rank}");
        }
    }
}

/// Runs rounds of messages, and returns the set of ranks that each has heard from, however indirectly.
fn follow(programs: Vec<Vec<Op>>) -> Vec<u128> {
    let mut heard: Vec<u128> = (0..programs.len()).map(|rank| 1 << rank).collect();
    let mut mail = std::collections::HashMap::<_, std::collections::VecDeque<_>>::new();
    let mut ranks: Vec<_> =
        programs.iter().map(|ops| (ops.iter().peekable(), Vec::new())).collect();
    while ranks.iter_mut().any(|(ops, _)| ops.peek().is_some()) {
        let mut moved = false;
        for (rank, (ops, sources)) in ranks.iter_mut().enumerate() {
            while let Some(op) = ops.peek() {
                match op {
                    Op::Send { peer, .. } => {
                        mail.entry((rank, *peer as usize)).or_default().push_back(heard[rank])
                    }
                    Op::Recv { peer, .. } => sources.push(*peer as usize),
                    _ => sources.retain(|&from| {
                        mail.entry((from, rank))
                            .or_default()
                            .pop_front()
                            .map(|news| heard[rank] |= news)
                            .is_none()
                    }),
                }
                if matches!(op, Op::Wait { .. }) && !sources.is_empty() {
                    break;
                }
                moved |= ops.next().is_some();
            }
        }
        assert!(moved, "the collective is stuck");
    }
    assert!(mail.values().all(|unread| unread.is_empty()));
    heard
}

#[test]
fn a_large_irregular_exchange_is_close_to_its_busiest_link_and_always_the_same() {
    // Far more paths than are shared out exactly, and all the bottleneck is in rank 0's link.
    let size = |from: u32, to: u32| {
        if to == 0 { 900_000 } else { 5000 + u64::from(from * 7919 + to * 104_729) % 90_000 }
    };
    let trace = job(24, |rank| {
        let others = || (0..24).filter(move |&peer| peer != rank);
        let sends = others().map(|peer| (peer, size(rank, peer))).collect();
        vec![(0, Op::Exchange { comm: 0, sends, sources: others().collect(), request: 0 })]
    });
    let time = nanos(&trace, "");
    assert!((time / (23.0 * 900_000.0 + 3000.0) - 1.0).abs() < 0.01, "{time}");
    assert_eq!(time, nanos(&trace, ""));
}

#[test]
fn packets_agree_with_flows_on_large_messages_on_every_built_in_machine() {
    for (name, _) in BUILT_IN {
        let one_a_node = [Setting::new("job.ranks_per_node", 1)];
        let machine = MachineFile::built_in(name).expect(name).machine(&one_a_node).unwrap();
        assert!(machine.name == *name && !machine.source.is_empty());
        let [flow, packet] = [Fidelity::Flow, Fidelity::Packet].map(|fidelity| {
            replay(&one_message(8 << 20), &machine, Options { fidelity, timeline_ranks: 0 })
                .unwrap()
                .time
                .seconds()
        });
        assert!((packet / flow - 1.0).abs() < 0.05, "{name}: {flow} by flows, {packet} by packets");
    }
}

#[test]
fn bandwidth_dips_at_the_protocol_switch_of_the_fase_testbed() {
    let fase = MachineFile::built_in("fase").unwrap().machine(&[]).unwrap();
    let rates = [512, 1024, 2047, 2048, 4096, 8192].map(|bytes| {
        let options = Options { fidelity: Fidelity::Packet, timeline_ranks: 0 };
        bytes as f64 / replay(&one_message(bytes), &fase, options).unwrap().time.seconds()
    });
    let rises: Vec<_> = rates.windows(2).map(|pair| pair[1] > pair[0]).collect();
    assert_eq!(rises, [true, true, false, true, true]);
}

#[test]
fn placement_decides_which_messages_cross_the_network() {
    let neighbours = flows(4, &[(0, 1), (2, 3)]);
    let nodes = "node.count=2 node.cores=2 memory.latency=0 memory.bandwidth=10GB/s";
    assert_eq!(nanos(&neighbours, nodes), 400.0);
    assert_eq!(nanos(&neighbours, &format!("{nodes} job.placement=cyclic")), 9000.0);
    let error = replay(&neighbours, &machine("node.count=3"), Options::default()).unwrap_err();
    assert_eq!(
        error.to_string(),
        "test: the trace has 4 ranks, but 3 node(s) have room for 3; raise `node.count` or `node.cores`"
    );
}

#[test]
fn kinds_of_node_mix_and_add_up_to_a_price() {
    let text = format!(
        "{LINK}\nprice = 1\n[[node]]\ncount = 1\nspeed = 4\nprice = 100\n[[node]]\nspeed = 2\nprice = 10"
    );
    let mixed = MachineFile::parse(&text, "mixed").unwrap().machine(&[]).unwrap();
    let trace = job(3, |rank| vec![(if rank == 0 { 8000 } else { 1000 }, Op::Sleep)]);
    let prediction = replay(&trace, &mixed, Options::default()).unwrap();
    assert_eq!((prediction.time, prediction.price), (Time(2_000_000), Some(123.0)));
}

#[test]
fn the_athena_alltoall_on_two_nodes_is_within_a_quarter_of_its_published_time() {
    // From the Intel MPI Benchmarks, in hpc-uk/archer-benchmarks. `make studies` has larger jobs.
    let athena = MachineFile::built_in("athena").unwrap().machine(&[]).unwrap();
    let trace = job(56, |_| vec![(0, all(Collective::Alltoall, 65536))]);
    let micros = replay(&trace, &athena, Options::default()).unwrap().time.seconds() * 1e6;
    assert!((micros / 5560.0 - 1.0).abs() < 0.25, "{micros}");
}
