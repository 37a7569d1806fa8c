//! Turns the timings of regatta's own microbenchmarks into a machine file.

use std::collections::{BTreeMap, HashMap};

use crate::draft::{Calibrated, Draft, Known, Value};
use crate::error::Error;
use crate::table::{Benchmark, Table, is_plausible_time, merged};
use crate::{assumed, memory, network, storage, tuning};

/// What Ethernet and TCP add to each byte, in the framing that the simulator assumes for TCP.
const TCP_FRAMING: f64 = 1538.0 / 1448.0;
/// A measurement is disturbed if a rank spent more than this share of it waiting for a core.
const MOST_WAITING: f64 = 0.1;
/// A measurement is also disturbed if a usual empty trip took this many times as long as the
/// fastest.
const MOST_SPREAD: f64 = 5.0;
/// The most of an empty message's time that is put down to its calls. The rest is latency.
const MOST_OVERHEAD: f64 = 0.9;
/// Collectives among fewer ranks say little about those of a real job.
const FEWEST_TO_TUNE: u32 = 4;

/// All that the probe printed.
struct Timings<'a> {
    /// The lines `regatta KEY VALUE`.
    figures: HashMap<&'a str, f64>,
    /// The lines `regatta table NAME RANKS NODES BYTES SECONDS`.
    tables: Vec<Table>,
}

/// The model's parameters for the link between two ranks, in seconds and bytes.
struct Link {
    latency: f64,
    overhead: f64,
    /// The rate of the program's own bytes, one way.
    goodput: f64,
    /// The rate of the program's own bytes, both ways together.
    both_ways: f64,
    eager_limit: f64,
    /// The processor's time for each byte beyond the first `copy_threshold`.
    copy: f64,
    copy_threshold: f64,
    burst: f64,
    send_buffer: f64,
    over_ip: bool,
}

/// The machine for the probe's `output`, beginning with `draft`.
pub(crate) fn machine(output: &str, mut draft: Draft, known: &Known) -> Result<Calibrated, Error> {
    let timings = Timings::read(output);
    let within_node = timings.link("memory");
    let between_nodes = timings.link("network");
    if within_node.is_none() && between_nodes.is_none() {
        return Err(Error::OneRank);
    }
    let ranks_on_node = timings.get("node.ranks").ok_or(Error::OneRank)? as u32;
    let cores = known.ranks_per_node.or(draft.given("node.cores")).unwrap_or(ranks_on_node);
    draft.set("node.cores", Value::count(cores));
    draft.set("node.speed", Value::Number(1.0));
    draft.note(
        "Assumed node.speed = 1: cores as fast as those that a trace is recorded on.".to_owned(),
    );
    let nodes = timings.get("job.nodes").map_or(1, |nodes| nodes as u32);
    draft.set("calibration.nodes", Value::count(nodes));
    timings.set_processor(&mut draft);
    if let Some(link) = within_node {
        link.set_common(&mut draft, "memory", Value::Rate(link.goodput));
        let times = Value::Curve(merged(&timings.of(Benchmark::PingPong, |nodes| nodes == 1)));
        draft.set("memory.times", times);
        let rings = timings.of(Benchmark::Ring, |_| true);
        if !rings.is_empty() {
            memory::full_node(&mut draft, &rings, ranks_on_node);
        }
    }
    if let Some(link) = between_nodes {
        link.set_network(&mut draft);
        timings.set_shared_network(&mut draft, &link, nodes);
    }
    storage::from_writes(&mut draft, &timings.of(Benchmark::Write { striped: true }, |_| true));
    let disturbances: Vec<_> = ["memory", "network", "group"]
        .iter()
        .filter_map(|link| timings.disturbance(link))
        .collect();
    if disturbances.is_empty() {
        let is_used = |table: &&Table| {
            matches!(table.benchmark, Benchmark::Collective(_))
                && table.ranks >= Some(FEWEST_TO_TUNE)
        };
        let collectives: Vec<_> = timings.tables.iter().filter(is_used).collect();
        tuning::tune(&mut draft, &collectives, cores)?;
    }
    for disturbance in disturbances {
        draft.set("calibration.disturbed", Value::Toml("true".to_owned()));
        draft.warn(format!(
            "the measurement was disturbed, so the machine may look far slower than it is: \
             {disturbance}; give each rank a core of its own on idle nodes, and measure again"
        ));
    }
    draft.finish()
}

impl<'a> Timings<'a> {
    fn read(output: &'a str) -> Self {
        let mut figures = HashMap::new();
        let mut tables = BTreeMap::new();
        for line in output.lines() {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["regatta", key, value] => {
                    figures.extend(value.parse().map(|value: f64| (key, value)))
                }
                ["regatta", "table", name, ranks, nodes, bytes, seconds] => {
                    let Some(table) = empty_table(name, ranks, nodes) else { continue };
                    let table = tables.entry((name, table.ranks, table.nodes)).or_insert(table);
                    let seconds =
                        seconds.parse().ok().filter(|&seconds| is_plausible_time(seconds));
                    table.times.extend(bytes.parse::<u64>().ok().zip(seconds));
                }
                _ => {}
            }
        }
        Self { figures, tables: tables.into_values().collect() }
    }

    fn get(&self, key: &str) -> Option<f64> {
        self.figures.get(key).copied()
    }

    /// The tables of one benchmark whose number of nodes is `wanted`.
    fn of(&self, benchmark: Benchmark, wanted: fn(u32) -> bool) -> Vec<&Table> {
        let fits = |table: &&Table| table.benchmark == benchmark && table.nodes.is_some_and(wanted);
        self.tables.iter().filter(fits).collect()
    }

    fn link(&self, name: &str) -> Option<Link> {
        let get = |key: &str| self.get(&format!("{name}.{key}"));
        let large = get("large")?;
        let trip = get("empty_trip")?;
        let calls = get("empty_send")? + get("empty_receive")?;
        let overhead = calls.min(MOST_OVERHEAD * trip / 2.0) / 2.0;
        let large_on_way = (get("large_trip")? - trip).max(1e-9);
        let goodput = large / large_on_way;
        let copy_threshold = get("small")?;
        let copying = (get("medium_send")? + get("medium_receive")? - calls).max(0.0);
        Some(Link {
            latency: trip / 2.0 - 2.0 * overhead,
            overhead,
            goodput,
            both_ways: 2.0 * large / (get("large_exchange")? - trip).max(1e-9),
            eager_limit: get("eager_limit")?,
            copy: copying / (get("medium")? - copy_threshold).max(1.0),
            copy_threshold,
            burst: get("burst")?,
            send_buffer: ((large_on_way - get("large_send")?) * goodput).clamp(0.0, large),
            over_ip: get("over_ip")? > 0.0,
        })
    }

    /// The evidence that something else ran during the tests of a link or of groups, if there is any.
    fn disturbance(&self, link: &str) -> Option<String> {
        let get = |key: &str| self.get(&format!("{link}.{key}"));
        let waited = get("waited")?;
        let spread = get("busy_trip")
            .zip(get("fastest_trip"))
            .map_or(1.0, |(usual, fastest)| usual / fastest);
        if waited > MOST_WAITING {
            Some(format!(
                "a rank waited for a core during {:.0}% of the {link} tests",
                100.0 * waited
            ))
        } else if spread > MOST_SPREAD {
            Some(format!("a usual {link} message took {spread:.0} times as long as the fastest"))
        } else {
            None
        }
    }

    /// Sets the library, and what a core does besides sending.
    fn set_processor(&self, draft: &mut Draft) {
        let is_linked = |library: &&str| self.get(&format!("node.{library}")) > Some(0.0);
        let library = match ["open_mpi", "intel", "cray"].into_iter().find(is_linked) {
            Some("open_mpi") => "openmpi",
            other => other.unwrap_or("mpich"),
        };
        draft.set("mpi.library", Value::text(library));
        for (key, figure) in [("memory.reduce", "node.reduce"), ("memory.copy", "node.copy")] {
            if let Some(rate) = self.get(figure) {
                draft.set(key, Value::Rate(rate));
            }
        }
        if let Some((period, length)) =
            self.get("node.noise_period").zip(self.get("node.noise_length"))
        {
            draft.set("noise.period", Value::Seconds(period));
            draft.set("noise.length", Value::Seconds(length));
        }
        assumed::processor(draft);
    }

    /// Sets what shows only when many sizes, ranks or nodes use the network.
    fn set_shared_network(&self, draft: &mut Draft, link: &Link, nodes: u32) {
        // Over IP the processor sets the pace, and `overhead`, `copy` and `burst` already say how.
        if !link.over_ip {
            let ping_pongs = self.of(Benchmark::PingPong, |nodes| nodes > 1);
            if !ping_pongs.is_empty() {
                draft.set("network.times", Value::Curve(merged(&ping_pongs)));
                network::message_gap(draft, &self.of(Benchmark::OneWay, |_| true), link.goodput);
            }
        }
        if let Some((alone, together)) = self.get("job.one_pair").zip(self.get("job.all_pairs")) {
            if !draft.is_given("network.topology") && !draft.is_given("network.shape") {
                assumed::tree(draft, (nodes / 2).min(assumed::NODES_PER_SWITCH));
            }
            let congestion = Value::Number((1.0 - alone / together).clamp(0.01, 0.95));
            draft
                .take("an exchange between the job's halves", [("network.congestion", congestion)]);
        }
    }
}

/// The table that a line of the probe belongs to.
fn empty_table(name: &str, ranks: &str, nodes: &str) -> Option<Table> {
    let benchmark = match name {
        "ping-pong" => Benchmark::PingPong,
        "ring" => Benchmark::Ring,
        "stream" => Benchmark::OneWay,
        "write" => Benchmark::Write { striped: true },
        _ => Benchmark::collective(name)?,
    };
    let table = Table::new(format!("{ranks} ranks on {nodes} node(s)"), name, benchmark);
    Some(Table { ranks: Some(ranks.parse().ok()?), nodes: Some(nodes.parse().ok()?), ..table })
}

impl Link {
    /// Sets the keys that `memory` and `network` both have.
    fn set_common(&self, draft: &mut Draft, table: &str, bandwidth: Value) {
        draft.set(&format!("{table}.bandwidth"), bandwidth);
        draft.set(&format!("{table}.latency"), Value::Seconds(self.latency));
        draft.set(&format!("{table}.overhead"), Value::Seconds(self.overhead));
        draft.set(&format!("{table}.eager_limit"), Value::Bytes(self.eager_limit));
    }

    fn set_network(&self, draft: &mut Draft) {
        let framing = if self.over_ip { TCP_FRAMING } else { 1.0 };
        self.set_common(draft, "network", Value::LinkRate(self.goodput * framing));
        if self.both_ways < 2.0 * self.goodput {
            draft
                .set("network.duplex", Value::LinkRate(self.both_ways.max(self.goodput) * framing));
        }
        if self.copy > 0.0 {
            draft.set("network.copy", Value::LinkRate(1.0 / self.copy));
            draft.set("network.copy_threshold", Value::Bytes(self.copy_threshold));
        }
        if self.over_ip {
            draft.set("network.burst", Value::Bytes(self.burst * framing));
            draft.set("network.send_buffer", Value::Bytes(self.send_buffer));
            draft.set("network.protocol", Value::text("tcp"));
        }
    }
}

#[test]
fn timings_of_an_ideal_link_give_its_parameters_back() {
    // 1 GB/s, 10 us of latency, 1 us at each end, and no more than 1.5 GB/s both ways.
    let figures = "large 1e8,large_trip 0.100024,large_send 0.1,large_exchange 0.1333573,eager_limit 8192,\
                   empty_trip 24e-6,empty_send 1e-6,empty_receive 1e-6,medium 8192,\
                   medium_send 1e-6,medium_receive 1e-6,small 4096,burst 0,over_ip 0";
    let network: String =
        figures.split(',').map(|figure| format!("regatta network.{figure}\n")).collect();
    let output =
        network + "noise\nregatta node.ranks 1\nregatta node.reduce 1e9\nregatta node.open_mpi 0\n";
    let known = Known { name: "a \"test\"".to_owned(), ..Known::default() };
    let file = machine(&output, Draft::new(&known, "A test.").unwrap(), &known).unwrap().text;
    let expected = "[network]\nbandwidth = \"8 Gb/s\"\nlatency = \"10 µs\"\noverhead = \"1 µs\"\n\
                    eager_limit = \"8192 B\"\nduplex = \"12 Gb/s\"\n";
    assert!(file.ends_with(expected), "{file}");
    regatta_sim::machine::MachineFile::parse(&file, "test").unwrap();
}

#[test]
fn a_quiet_cluster_gives_its_message_rate_and_congestion_and_is_tuned() {
    let link = "large 1e8,large_trip 0.010003,large_send 0.01,large_exchange 0.010003,eager_limit 8192,\
                empty_trip 3e-6,empty_send 2e-7,empty_receive 2e-7,medium 8192,medium_send 2e-7,\
                medium_receive 2e-7,small 4096,burst 0,over_ip 0,waited 0.01";
    let rest = "node.ranks 2,job.nodes 4,job.one_pair 1e-4,job.all_pairs 2e-4,\
                table ping-pong 2 2 4 1.5e-6,table ping-pong 2 2 4194304 5e-4,\
                table stream 4 2 100 1.1e-7,table alltoall 8 4 65536 2e-4";
    let lines = link
        .split(',')
        .map(|figure| format!("network.{figure}"))
        .chain(rest.split(',').map(String::from));
    let output: String = lines.map(|line| format!("regatta {line}\n")).collect();
    let known = Known::default();
    let measured =
        |output: &str| machine(output, Draft::new(&known, "A test.").unwrap(), &known).unwrap();
    let quiet = measured(&output);
    assert!(
        quiet.warnings.is_empty() && quiet.text.contains("Tuned to 8 ranks on 4 node(s)"),
        "{}",
        quiet.text
    );
    let disturbed = measured(&output.replace("waited 0.01", "waited 0.5"));
    assert!(disturbed.warnings[0].contains("waited for a core during 50% of the network tests"));
    for key in ["message_rate = 1.00e7", "congestion = 0.500", "shape = [2, "] {
        assert!(disturbed.text.contains(key), "{}", disturbed.text);
    }
}
