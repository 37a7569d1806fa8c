//! The mechanisms that full nodes and large jobs need.

use regatta_sim::Uncertainty;
use regatta_trace::FileOp;

use super::*;

fn everyone(ranks: u32, op: Op) -> Trace {
    job(ranks, |_| vec![(0, op.clone())])
}

/// The bytes that left the first node.
fn sent_by_first_node(prediction: &Prediction) -> u64 {
    prediction.links.iter().find(|link| link.name == "node 0 out").unwrap().bytes
}

#[test]
fn a_message_takes_its_measured_time() {
    let network = "network.times=[[0,'1us'],[1000,'3us'],[3000,'6us']]";
    assert_eq!(nanos(&one_message(2000), network), 4500.0);
    assert_eq!(nanos(&one_message(30_000), network), 60_000.0);
    let memory =
        "memory.times=[[0,'1us'],[1000,'3us']] memory.full_node_times=[[0,'2us'],[1000,'8us']]";
    assert_eq!(nanos(&one_message(500), &format!("{memory} node.cores=64")), 2000.0);
    assert_eq!(nanos(&one_message(500), &format!("{memory} node.cores=2")), 5000.0);
}

#[test]
fn the_ranks_of_a_node_share_its_message_rate_and_its_ports() {
    let across = flows(8, &[(0, 4), (1, 5), (2, 6), (3, 7)]);
    assert_eq!(nanos(&across, "node.cores=4"), 1000.0 + 4.0 * 4000.0);
    assert_eq!(nanos(&across, "node.cores=4 network.message_rate=1e6"), 1000.0 + 4.0 * 5000.0);
    assert_eq!(nanos(&across, "node.cores=4 network.ports=2"), 1000.0 + 2.0 * 4000.0);
}

#[test]
fn only_buffers_that_outgrow_the_cache_are_held_to_the_memory_s_rate() {
    let pairs = flows(4, &[(0, 1), (1, 0), (2, 3), (3, 2)]);
    let node = "node.cores=4 memory.latency=0 memory.bandwidth=10GB/s memory.total_bandwidth=4GB/s";
    assert_eq!(nanos(&pairs, &format!("{node} memory.cache=32kB")), 400.0);
    assert_eq!(nanos(&pairs, &format!("{node} memory.cache=16kB")), 3000.0);
    assert_eq!(nanos(&pairs, &format!("{node} memory.cache=0")), 4000.0);
}

#[test]
fn congestion_slows_only_what_crosses_switches() {
    let tree = "network.topology=fat-tree network.shape=2x2 network.congestion=0.5";
    assert_eq!(nanos(&flows(4, &[(0, 1)]), tree), 5000.0);
    assert_eq!(nanos(&flows(4, &[(0, 2)]), tree), 9000.0);
}

#[test]
fn a_library_that_knows_of_nodes_crosses_the_network_once_for_each() {
    let allreduce = everyone(16, all(Collective::Allreduce, 1000));
    let crossing = |library| {
        sent_by_first_node(&predict(&allreduce, &format!("node.cores=8 mpi.library={library}")))
    };
    assert_eq!(["openmpi", "mpich", "intel", "cray"].map(crossing), [8000, 1000, 1000, 1000]);
    let rule = "mpi.algorithms.allreduce=[{up_to=1000,algorithm='by-node'}]";
    assert_eq!(sent_by_first_node(&predict(&allreduce, &format!("node.cores=8 {rule}"))), 1000);
}

#[test]
fn every_algorithm_ends_on_any_layout_and_with_any_root() {
    let mut random = fastrand::Rng::with_seed(4);
    for kind in Collective::ALL.into_iter().cycle().take(100) {
        for algorithm in regatta_sim::machine::Algorithm::all_for(kind) {
            let ranks = random.u32(2..40);
            let rooted = matches!(kind, Collective::Bcast | Collective::Reduce);
            let root = if rooted { random.u32(0..ranks) } else { ANY };
            let bytes = 1 << random.u32(0..20);
            let op = Op::Collective { kind, comm: 0, root, bytes, sizes: Vec::new(), request: 0 };
            let settings = format!(
                "node.cores={} job.placement={} mpi.library=intel mpi.algorithms.{}=[{{algorithm={}}}]",
                random.u32(1..12),
                ["block", "random"][random.usize(..2)],
                kind.name(),
                toml::Value::try_from(algorithm).unwrap(),
            );
            assert!(predict(&everyone(ranks, op), &settings).messages >= u64::from(ranks) - 1);
        }
    }
}

#[test]
fn segments_overlap_the_hops_of_a_chain() {
    let bcast = everyone(5, all(Collective::Bcast, 4000));
    let chain = "mpi.algorithms.bcast=[{algorithm='chain'}]";
    assert_eq!(nanos(&bcast, chain), 4.0 * 5000.0);
    assert_eq!(nanos(&bcast, &format!("{chain} mpi.segment=1000")), 4.0 * 2000.0 + 3.0 * 1000.0);
}

#[test]
fn noise_costs_more_the_more_ranks_wait_for_each_other() {
    let slowdown = |ranks| {
        let steps = job(ranks, |_| vec![(50_000, all(Collective::Barrier, 0)); 40]);
        nanos(&steps, "noise.period=1ms noise.length=20us") / nanos(&steps, "")
    };
    assert!((1.01..1.03).contains(&slowdown(1)), "{}", slowdown(1));
    assert!(slowdown(64) > 1.25, "{}", slowdown(64));
}

#[test]
fn a_storage_client_limits_its_node_and_not_the_others() {
    let writes = everyone(4, Op::File { op: FileOp::Write, bytes: 8 << 20 });
    let lustre = "storage.bandwidth=1GB/s storage.latency=0 storage.servers=8 storage.client_bandwidth=100MB/s";
    let on_one_node = nanos(&writes, &format!("{lustre} node.cores=4"));
    assert_eq!(on_one_node, 4.0 * 10.0 * f64::from(8 << 20));
    assert_eq!(nanos(&writes, lustre), on_one_node / 4.0);
}

#[test]
fn rounds_take_about_as_long_as_their_messages_and_move_the_same_bytes() {
    let cases = [
        (Collective::Alltoall, [1000, 20_000, 100_000]),
        (Collective::Allgather, [4000, 20_000, 100_000]),
    ];
    for (kind, sizes) in cases {
        for (bytes, cores) in sizes.into_iter().flat_map(|bytes| [(bytes, 1), (bytes, 12)]) {
            let op = all(kind, bytes);
            let whole = Trace { library: Library::Mpich, ..everyone(48, op.clone()) };
            let messages =
                |rank| collective::expand(&whole, rank, &op).into_iter().map(|op| (0, op));
            let settings = format!("node.cores={cores} network.overhead=100ns");
            let by_rounds = predict(&whole, &settings);
            let by_messages = predict(&job(48, |rank| messages(rank).collect()), &settings);
            assert_eq!(
                [by_rounds.messages, by_rounds.bytes],
                [by_messages.messages, by_messages.bytes]
            );
            let ratio = by_rounds.time.seconds() / by_messages.time.seconds();
            assert!((0.85..1.15).contains(&ratio), "{op:?} on {cores} cores: {ratio}");
        }
    }
}

#[test]
fn an_alltoall_of_thousands_of_ranks_takes_the_time_of_a_node_s_link() {
    let prediction = predict(&everyone(2560, all(Collective::Alltoall, 1024)), "node.cores=40");
    assert_eq!(prediction.messages, 2560 * 2559);
    let leaving = 40.0 * 2520.0 * 1024.0;
    assert!((prediction.time.seconds() * 1e9 / leaving - 1.0).abs() < 0.02, "{}", prediction.time);
}

#[test]
fn the_range_narrows_with_calibration_and_widens_beyond_what_was_measured() {
    let trace = everyone(64, all(Collective::Allreduce, 8));
    let range = |settings| {
        let prediction = predict(&trace, settings);
        let range =
            Uncertainty::new(&trace, &machine(settings), prediction.nodes).range(&prediction);
        assert!(range.low < prediction.time && prediction.time < range.high);
        (range.high, range.reasons.concat())
    };
    let unmeasured = range("");
    let tuned = range("calibration.nodes=64 calibration.error=0.1");
    let beyond = range("calibration.nodes=2 calibration.error=0.1");
    assert!(unmeasured.1.contains("not calibrated") && beyond.1.contains("far more than the 2"));
    assert!(tuned.0 < beyond.0 && beyond.0 < unmeasured.0 && tuned.1.is_empty());
}
