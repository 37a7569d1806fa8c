//! Machines from the outputs of benchmarks on a made-up cluster, whose nodes have 8 cores.

use regatta_calibrate::{Calibrated, Error, Known, from_texts};
use regatta_sim::machine::{MachineFile, Setting};
use regatta_sim::{Machine, Options, replay};
use regatta_trace::{Collective, Mode, Op, Trace};

fn sizes() -> impl Iterator<Item = u64> {
    (0..=22).map(|power| 1 << power)
}

/// The microseconds of a message between nodes.
fn across(bytes: u64) -> f64 {
    2.0 + bytes as f64 / 1e4 + if bytes > 128 { 6.0 } else { 0.0 }
}

fn within(bytes: u64) -> f64 {
    0.3 + bytes as f64 / 2e4
}

fn imb(name: &str, ranks: u32, waiting: u32, micros: impl Fn(u64) -> f64) -> String {
    let mut text = format!(
        "#-----\n#    Intel(R) MPI Benchmarks 2021.3, MPI-1 part\n#-----\n\n\
         #-----\n# Benchmarking {name} \n# #processes = {ranks} \n"
    );
    if waiting > 0 {
        text += &format!("# ( {waiting} additional processes waiting in MPI_Barrier)\n");
    }
    let columns: &[_] = if name == "PingPong" { &["t"] } else { &["t_min", "t_max", "t_avg"] };
    let headings: String = columns.iter().map(|column| format!("  {column}[usec]")).collect();
    text += &format!("#-----\n       #bytes #repetitions{headings}   Mbytes/sec\n");
    for bytes in sizes() {
        let times = format!("{:13.2}", micros(bytes)).repeat(columns.len());
        text += &format!("{bytes:13}{:13}{times}{:13.2}\n", 1000, bytes as f64 / micros(bytes));
    }
    text + "\n\n# All processes entering MPI_Finalize\n\n"
}

fn osu(title: &str, headings: &str, figure: impl Fn(u64) -> f64) -> String {
    let rows: String =
        sizes().map(|bytes| format!("{bytes:<10}{:18.2}\n", figure(bytes))).collect();
    format!("# OSU MPI {title}\n{headings}\n{rows}")
}

fn outputs() -> Vec<String> {
    vec![
        imb("PingPong", 2, 6, within),
        imb("Sendrecv", 8, 0, |bytes| 3.0 * within(bytes)),
        imb("PingPong", 2, 0, across),
    ]
}

fn calibrate(texts: &[String], settings: &str) -> Result<Calibrated, Error> {
    let files: Vec<_> =
        (1..).zip(texts).map(|(at, text)| (format!("{at}.out"), text.clone())).collect();
    let settings = settings.split_whitespace().map(|setting| setting.parse().unwrap()).collect();
    from_texts(&files, &Known { name: "ours".to_owned(), ranks_per_node: Some(8), settings })
}

fn machine(calibrated: &Calibrated, settings: &[Setting]) -> Machine {
    MachineFile::parse(&calibrated.text, "ours").unwrap().machine(settings).unwrap()
}

/// The machine file without its notes, which name files and lines.
fn keys(texts: &[String]) -> String {
    let text = calibrate(texts, "").unwrap().text;
    text.lines().filter(|line| !line.starts_with('#')).collect()
}

fn seconds(machine: &Machine, ranks: u32, op: impl Fn(u32) -> Option<Op>) -> f64 {
    let mut trace = Trace::new(ranks);
    for (rank, program) in (0..).zip(&mut trace.programs) {
        if let Some(op) = op(rank) {
            program.push(&op.into());
        }
    }
    replay(&trace, machine, Options::default()).unwrap().time.seconds()
}

/// The microseconds of one message from rank 0 to the last of `ranks`.
fn message_micros(machine: &Machine, ranks: u32, bytes: u64) -> f64 {
    let op = |rank| match rank {
        0 => Some(Op::Send {
            comm: 0,
            peer: ranks - 1,
            tag: 0,
            bytes,
            mode: Mode::Standard,
            request: 0,
        }),
        _ => {
            (rank == ranks - 1).then_some(Op::Recv { comm: 0, peer: 0, tag: 0, bytes, request: 0 })
        }
    };
    1e6 * seconds(machine, ranks, op)
}

fn collective_seconds(machine: &Machine, kind: Collective, ranks: u32, bytes: u64) -> f64 {
    let op = Op::Collective { kind, comm: 0, root: 0, bytes, sizes: Vec::new(), request: 0 };
    seconds(machine, ranks, |_| Some(op.clone()))
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found / expected - 1.0).abs() <= tolerance, "{found} is not {expected}");
}

#[test]
fn the_machine_gives_the_measured_times_back_and_says_where_they_came_from() {
    let calibrated = calibrate(&outputs(), "").unwrap();
    let ours = machine(&calibrated, &[Setting::new("noise.length", 0)]);
    for bytes in [8, 1024, 65536, 1 << 22] {
        assert_near(message_micros(&ours, 2, bytes), within(bytes), 0.02);
        assert_near(message_micros(&ours, 9, bytes), across(bytes), 0.02);
    }
    assert_near(message_micros(&ours, 8, 1024), 3.0 * within(1024), 0.02);
    assert_eq!(calibrated.warnings, [""; 0]);
    for note in ["Took network.latency, network.times from 3.out:6", "Assumed network.duplex"] {
        assert!(calibrated.text.contains(note), "{}", calibrated.text);
    }
}

#[test]
fn osu_s_versions_read_like_imb() {
    let expected = keys(&outputs());
    for (title, headings) in [
        ("Latency Test v3.1.1", "# Size            Latency (us)"),
        ("Latency Test", "# Size\t\tLatency (us)"),
        ("Latency Test v7.5", "# Datatype: MPI_CHAR.\n# Size       Avg Latency(us)"),
    ] {
        let mut texts = outputs();
        texts[2] = osu(title, headings, across);
        assert_eq!(keys(&texts), expected, "{title}");
    }
}

#[test]
fn streams_give_the_duplex_and_the_message_rate() {
    let mut texts = outputs();
    texts
        .push(osu("Bi-Directional Bandwidth Test v5.6.2", "# Size Bandwidth (MB/s)", |_| 15_000.0));
    let headings = "# [ pairs: 8 ] [ window size: 64 ]\n# Size MB/s Messages/s";
    let rate = |bytes| bytes as f64 / (0.05 + bytes as f64 / 1e4);
    texts.push(osu("Multiple Bandwidth / Message Rate Test v5.6.2", headings, rate));
    let network = machine(&calibrate(&texts, "").unwrap(), &[]).network.unwrap();
    assert_near(network.duplex.unwrap().0, 15e9, 0.01);
    assert_near(network.message_rate.unwrap(), 20e6, 0.01);
}

#[test]
fn a_ping_pong_that_stayed_in_one_node_is_not_the_network() {
    let stayed = imb("PingPong", 2, 14, |bytes| within(bytes) + 0.7);
    let alone = calibrate(std::slice::from_ref(&stayed), "").unwrap();
    assert!(
        alone.warnings[0].contains("1.out:6 (pingpong) stayed inside one node"),
        "{:?}",
        alone.warnings
    );
    assert!(machine(&alone, &[]).network.is_none());
    assert_eq!(keys(&[outputs(), vec![stayed]].concat()), keys(&outputs()));
    let unmarked =
        calibrate(&[osu("Latency Test v5.6", "# Size Latency (us)", within)], "").unwrap();
    assert!(machine(&unmarked, &[]).network.is_none());
}

#[test]
fn joined_shuffled_and_windows_files_give_the_same_machine() {
    let expected = keys(&outputs());
    let joined = outputs().into_iter().rev().collect::<String>();
    let noisy = joined.replace("\n         1024", "\n[node7:123] a warning\n         1024");
    let windows = format!("\u{feff}{}", joined.to_uppercase().replace('\n', "\r\n\r\n"));
    for text in [joined.repeat(2), noisy, windows, joined] {
        assert_eq!(keys(&[text]), expected);
    }
}

#[test]
fn output_that_is_cut_off_anywhere_gives_the_same_machine_or_says_so() {
    let whole = imb("PingPong", 2, 0, across);
    let expected = keys(std::slice::from_ref(&whole));
    for length in (0..whole.len()).step_by(7).chain(whole.len() - 150..whole.len()) {
        let cut = [whole[..length].to_owned()];
        match calibrate(&cut, "") {
            Ok(found) if found.warnings.concat().contains("cut off") => {}
            Ok(_) => assert_eq!(keys(&cut), expected, "at {length}"),
            Err(error) => assert!(error.to_string().contains("1.out"), "{error}"),
        }
    }
}

#[test]
fn damaged_output_is_read_or_refused() {
    let mut random = fastrand::Rng::with_seed(2);
    let whole = outputs().concat() + "striping,nodes,ranks,bytes,seconds\nstriped,1,8,1e9,2\n";
    let junk = ["nan", "inf", "-1", "0", "1e300", "1e-300", "4294967295", "#", "\n", ",", "é"];
    let mut read = 0;
    for _ in 0..200 {
        let mut words: Vec<_> = whole.split(' ').filter(|word| !word.is_empty()).collect();
        for _ in 0..random.usize(1..30) {
            let at = random.usize(..words.len());
            words[at] = junk[random.usize(..junk.len())];
        }
        read += u32::from(calibrate(&[words.join(" ")], "").is_ok());
    }
    assert!(read > 100, "{read}");
}

#[test]
fn mistakes_are_named() {
    let refusal =
        |text: &str, settings| calibrate(&[text.to_owned()], settings).unwrap_err().to_string();
    assert!(refusal("hello\n", "").starts_with("1.out: there are no timings"));
    let csv = "benchmark,nodes,ranks,bytes,seconds\nalltoall,2,16,8,fast\n";
    assert!(refusal(csv, "").starts_with("1.out:2: `seconds` must be a time"));
    let typo = refusal(&outputs()[2], "network.bandwith=1Gb/s");
    assert!(typo.contains("network.bandwith=1Gb/s: unknown field"), "{typo}");
}

#[test]
fn tuning_on_two_nodes_finds_a_machine_that_holds_on_eight() {
    let truth = [
        Setting::new("network.duplex", "70 Gb/s"),
        Setting::new("mpi.block_time", "60 ns"),
        Setting::new("mpi.algorithms.alltoall", "[{ up_to = 4096, algorithm = 'bruck' }]"),
    ];
    let real = machine(&calibrate(&outputs(), "mpi.library=mpich").unwrap(), &truth);
    let mut csv = "Benchmark;Nodes;Ranks;Bytes;Seconds\r\n".to_owned();
    for (nodes, bytes) in sizes().step_by(2).flat_map(|bytes| [(1, bytes), (2, bytes)]) {
        let seconds = collective_seconds(&real, Collective::Alltoall, 8 * nodes, bytes);
        csv += &format!("Alltoall;{nodes};{};{bytes};{seconds:e}\r\n", 8 * nodes).replace('.', ",");
    }
    let calibrated = calibrate(&[outputs(), vec![csv]].concat(), "mpi.library=mpich").unwrap();
    assert!(calibrated.text.contains("The median error that is left on 24 collectives"));
    let tuned = machine(&calibrated, &[]);
    assert!(tuned.calibration.as_ref().unwrap().error < Some(0.05), "{}", calibrated.text);
    for bytes in [8, 1 << 20] {
        let time = |machine| collective_seconds(machine, Collective::Alltoall, 64, bytes);
        assert_near(time(&tuned), time(&real), 0.2);
    }
}

#[test]
fn writes_give_the_client_and_the_servers() {
    let csv = "nodes,ranks,striping,bytes,seconds\n1,8,striped,1e9,2\n16,128,unstriped,4e9,10\n16,128,striped,4e9,1\n";
    let storage = machine(&calibrate(&[csv.to_owned()], "").unwrap(), &[]).storage.unwrap();
    assert_eq!(
        (storage.client_bandwidth().0, storage.bandwidth.0, storage.servers),
        (5e8, 4e8, 10)
    );
}
