//! The protocols' promises and their well-known behaviour, without any MPI above them.

use super::tcp::Reno;
use super::*;
use crate::machine::MachineFile;
use crate::net::Notice;

const MB: u64 = 1_000_000;

fn machine(network: &str) -> Machine {
    let text = format!("[network]\n{}", network.replace("; ", "\n"));
    MachineFile::parse(&text, "test").and_then(|file| file.machine(&[])).unwrap()
}

/// Starts transfers of (from, to, bytes) at once, and returns when each arrived, in seconds.
fn run(machine: &Machine, transfers: &[(u32, u32, u64)]) -> (Vec<f64>, PacketCounts) {
    let network = machine.network.as_ref().unwrap();
    let (mut packets, mut notices) = (PacketModel::new(machine, network).unwrap(), Vec::new());
    for (token, &(from, to, bytes)) in (0..).zip(transfers) {
        let path = Path::Network { from, to, port: 0 };
        packets.send(
            Time::ZERO,
            Transfer {
                token,
                path,
                connection: None,
                bytes,
                load: Load::plain(bytes),
                tell_sent: false,
            },
        );
    }
    while packets.next_time().is_some() {
        packets.advance(&mut notices);
    }
    packets.fabric.assert_drained();
    let (mut arrivals, mut latest) = (vec![None; transfers.len()], FxHashMap::default());
    for (time, notice) in notices {
        let Notice::Arrived(token) = notice else { panic!("nobody asked for {notice:?}") };
        let (from, to, _) = transfers[token as usize];
        assert_eq!(arrivals[token as usize].replace(time.seconds()), None, "{token} came twice");
        assert!(latest.insert((from, to), token) < Some(token), "{token} was overtaken");
    }
    let cut: u64 = transfers.iter().map(|t| t.2.div_ceil(network.framing().mtu).max(1)).sum();
    assert_eq!(packets.counts().delivered, cut);
    (
        arrivals.into_iter().map(|time| time.expect("a transfer was lost")).collect(),
        packets.counts(),
    )
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found / expected - 1.0).abs() <= tolerance, "{found} is not {expected}");
}

#[test]
fn everything_arrives_once_and_in_order_on_every_topology() {
    let topologies = [
        "topology = 'torus'; shape = [16]",
        "topology = 'torus'; shape = [4, 4]",
        "topology = 'torus'; shape = [3, 2, 3]",
        "topology = 'switch'; backplane = '20 Gb/s'",
        "topology = 'fat-tree'; shape = [4, 2, 2]; uplinks = [2, 1]",
        "topology = 'dragonfly'; shape = [1, 4, 4]",
    ];
    let mut random = fastrand::Rng::with_seed(9);
    for protocol in ["infiniband", "rapidio", "tcp", "sci"] {
        let topologies = if protocol == "sci" { &topologies[..3] } else { &topologies };
        for topology in topologies.iter().cycle().take(12) {
            // Room for a packet or two is where cycles of full buffers would form.
            let machine = machine(&format!(
                "protocol = '{protocol}'; {topology}; bandwidth = '8 Gb/s'; latency = '1 us'; \
                 hop_latency = '50 ns'; mtu = 256; buffer = {}; window = {}; lanes = {:?}; loss = 0.02",
                random.u32(410..900),
                random.u32(1..40),
                &[3, 1, 2][..random.usize(1..4)],
            ));
            let pairs = std::iter::repeat_with(|| {
                (random.u32(0..16), random.u32(1..16), random.u64(0..5000))
            });
            let transfers: Vec<_> =
                pairs.map(|(from, by, bytes)| (from, (from + by) % 16, bytes)).take(120).collect();
            run(&machine, &transfers);
        }
    }
}

#[test]
fn an_unloaded_network_has_the_latency_and_rate_of_its_framing() {
    // The payload of a full packet, what is added to it, and the links that store it whole.
    for (protocol, mtu, header, stores) in [
        ("infiniband", 4096, 26, 1),
        ("rapidio", 256, 20, 1),
        ("sci", 256, 16, 2),
        ("tcp", 1448, 90, 3),
    ] {
        let machine = machine(&format!(
            "protocol = '{protocol}'; topology = 'torus'; shape = [4]; bandwidth = '1 GB/s'; \
             latency = '1 us'; hop_latency = '100 ns'"
        ));
        let small = 1.1e-6 + f64::from(stores * (8 + header)) * 1e-9;
        assert_near(run(&machine, &[(0, 1, 8)]).0[0], small, 1e-9);
        let large = 4e-3 * f64::from(mtu + header) / f64::from(mtu);
        assert_near(run(&machine, &[(0, 1, 4 * MB)]).0[0], large, 0.002);
    }
}

const TWO_SWITCHES: &str = "protocol = 'infiniband'; topology = 'dragonfly'; shape = [6, 2, 1]; \
                            bandwidth = '1 GB/s'; latency = '1 us'";

#[test]
fn a_second_lane_relieves_head_of_line_blocking() {
    // Node 6 is swamped. Node 1's data for the idle node 7 shares a trunk with node 0's for node 6.
    let mut transfers = vec![(1, 7, MB), (0, 6, 2 * MB)];
    transfers.extend((8..12).map(|node| (node, 6, 2 * MB)));
    let victim =
        |lanes| run(&machine(&format!("{TWO_SWITCHES}; lanes = {lanes}")), &transfers).0[0];
    assert_near(victim("[1]"), 5e-3, 0.05);
    assert_near(victim("[1, 1]"), 1.25e-3, 0.05);
}

#[test]
fn lanes_share_a_link_by_weight() {
    let (arrivals, _) = run(
        &machine(&format!("{TWO_SWITCHES}; lanes = [3, 1]")),
        &[(0, 6, 3 * MB), (1, 7, 3 * MB)],
    );
    assert_near(arrivals[0], 4e-3, 0.02);
    assert_near(arrivals[1], 6e-3, 0.02);
}

#[test]
fn too_few_credits_starve_a_long_link() {
    let network =
        "protocol = 'infiniband'; bandwidth = '1 GB/s'; latency = '100 us'; buffer = 8320";
    // Two packets, and then a wait of 100 us and one packet's time for the first credit.
    assert_near(run(&machine(network), &[(0, 1, 4096 * 400)]).0[0], 200.0 * 104.122e-6, 0.01);
}

#[test]
fn a_sender_stops_when_the_target_has_no_receives_left() {
    let network = "protocol = 'infiniband'; bandwidth = '100 GB/s'; latency = '10 us'; window = 2";
    assert_near(run(&machine(network), &[(0, 1, 8); 6]).0[5], 50e-6, 0.01);
}

#[test]
fn a_busy_sci_node_makes_senders_try_again() {
    let sci = machine(
        "protocol = 'sci'; topology = 'torus'; shape = [3, 3]; bandwidth = '1 GB/s'; latency = '1 us'",
    );
    assert_eq!(run(&sci, &[(1, 0, MB)]).1.resent, 0);
    let (arrivals, counts) = run(&sci, &[(1, 0, MB), (3, 0, MB)]);
    assert!(counts.resent > 1000, "{counts:?}");
    assert_near(arrivals[0].max(arrivals[1]), 2e-3 * 272.0 / 256.0, 0.01);
}

#[test]
fn reno_doubles_then_draws_a_sawtooth() {
    // Round trips over a path that loses one segment whenever more than 80 are in flight.
    let (mut reno, mut acked, mut windows) = (Reno::default(), 0, Vec::new());
    for _ in 0..90 {
        let sent = acked + reno.window as u64;
        windows.push(sent - acked);
        if sent - acked > 80 {
            let resends = (0..10).filter(|_| reno.acknowledged(acked, acked, sent)).count();
            assert_eq!(resends, 1);
            reno.acknowledged(acked, sent, sent);
        } else {
            (acked..sent).for_each(|before| assert!(!reno.acknowledged(before, before + 1, sent)));
        }
        acked = sent;
    }
    assert_eq!(windows[..6], [10, 20, 40, 80, 160, 80]);
    let falls: Vec<_> = windows[6..].windows(2).filter(|pair| pair[1] < pair[0]).collect();
    assert_eq!(falls, [[81, 40], [81, 40]]);
    assert!(windows[6..].windows(2).all(|pair| pair[1] <= pair[0] + 1));
}

#[test]
fn tcp_follows_the_square_root_law_on_a_wide_area_link() {
    for loss in [0.001, 0.004] {
        let wan = machine(&format!(
            "protocol = 'tcp'; bandwidth = '1 Gb/s'; latency = '20 ms'; loss = {loss}"
        ));
        let seconds = run(&wan, &[(0, 1, 100 * MB)]).0[0];
        // Mathis and others: segments a round trip = sqrt(3 / 2p).
        assert_near(100e6 / 1448.0 / seconds * 0.04, f64::sqrt(1.5 / loss), 0.2);
    }
}

#[test]
fn tcp_incast_overflows_a_small_buffer_and_times_out() {
    let transfers: Vec<_> = (1..17).map(|node| (node, 0, 64_000)).collect();
    let with = |buffer| {
        let network = format!(
            "protocol = 'tcp'; bandwidth = '1 Gb/s'; latency = '20 us'; buffer = '{buffer}'"
        );
        let (arrivals, counts) = run(&machine(&network), &transfers);
        (arrivals.into_iter().fold(0.0, f64::max), counts)
    };
    let (roomy, counts) = with("2 MB");
    assert!(roomy < 0.01 && counts.dropped == 0, "{roomy} {counts:?}");
    let (tight, counts) = with("32 kB");
    assert!(tight > 0.2 && counts.dropped > 0 && counts.timeouts > 0, "{tight} {counts:?}");
}
