//! Turns the microbenchmarks' timings into a machine file.

use std::collections::HashMap;

use regatta_sim::Time;
use regatta_sim::units::{Bytes, Rate};

/// What Ethernet and TCP add to each byte, in the framing that the simulator assumes for TCP.
const TCP_FRAMING: f64 = 1538.0 / 1448.0;

/// The probe's figures, by key.
struct Timings<'a>(HashMap<&'a str, f64>);

/// The model's parameters for one link, in seconds and bytes.
struct Link {
    latency: f64,
    overhead: f64,
    /// The rate of the program's own bytes, one way and both ways together.
    goodput: f64,
    both_ways: f64,
    eager_limit: f64,
    /// The processor's time for each byte beyond the first `small`.
    copy: f64,
    small: f64,
    burst: f64,
    send_buffer: f64,
    over_ip: bool,
}

impl Timings<'_> {
    fn link(&self, name: &str) -> Option<Link> {
        let get = |key: &str| self.0.get(format!("{name}.{key}").as_str()).copied();
        let (large, medium, trip) = (get("large")?, get("medium")?, get("empty_trip")?);
        let calls = get("empty_send")? + get("empty_receive")?;
        let overhead = calls.min(trip / 2.0) / 2.0;
        let goodput = large / (get("large_trip")? - trip).max(1e-9);
        let small = get("small")?;
        let copy = (get("medium_send")? + get("medium_receive")? - calls).max(0.0)
            / (medium - small).max(1.0);
        Some(Link {
            latency: trip / 2.0 - 2.0 * overhead,
            overhead,
            goodput,
            both_ways: 2.0 * large / (get("large_exchange")? - trip).max(1e-9),
            eager_limit: get("eager_limit")?,
            copy,
            small,
            burst: get("burst")?,
            send_buffer: ((get("large_trip")? - trip - get("large_send")?) * goodput)
                .clamp(0.0, large),
            over_ip: get("over_ip")? > 0.0,
        })
    }
}

impl Link {
    fn table(&self, name: &str, bandwidth: &str) -> String {
        format!(
            "\n[{name}]\nbandwidth = \"{bandwidth}\"\nlatency = \"{}\"\noverhead = \"{}\"\neager_limit = \"{} B\"\n",
            Time::from_seconds(self.latency),
            Time::from_seconds(self.overhead),
            self.eager_limit,
        )
    }

    fn network(&self) -> String {
        let framing = if self.over_ip { TCP_FRAMING } else { 1.0 };
        let mut table = self.table("network", &Rate(self.goodput * framing).to_string());
        if self.both_ways < 2.0 * self.goodput {
            table +=
                &format!("duplex = \"{}\"\n", Rate(self.both_ways.max(self.goodput) * framing));
        }
        if self.copy > 0.0 {
            table += &format!("copy = \"{}\"\n", Rate(1.0 / self.copy));
            table += &format!("copy_threshold = \"{} B\"\n", self.small);
        }
        if self.over_ip {
            table += &format!("burst = \"{:.0} B\"\n", self.burst * framing);
            table += &format!("send_buffer = \"{:.0} B\"\nprotocol = \"tcp\"\n", self.send_buffer);
        }
        table
    }
}

/// A rate as memory's are given.
fn in_bytes(rate: f64) -> String {
    format!("{}/s", Bytes(rate as u64))
}

/// The machine file for the probe's `output`, unless it measured no link.
pub(super) fn machine(output: &str, name: &str) -> Option<String> {
    let figure = |line| {
        let (key, value) = str::strip_prefix(line, "regatta ")?.split_once(' ')?;
        Some((key, value.trim().parse().ok()?))
    };
    let timings = Timings(output.lines().filter_map(figure).collect());
    let (memory, network) = (timings.link("memory"), timings.link("network"));
    memory.as_ref().or(network.as_ref())?;
    let get = |key| timings.0.get(key).copied();
    let library = if get("node.open_mpi")? > 0.0 { "openmpi" } else { "mpich" };
    let mut file = format!(
        "format = 1\nname = {}\nsource = \"Measured by regatta calibrate.\"\n\n[mpi]\nlibrary = \"{library}\"\n\n\
         [node]\n# As many as the measuring job had ranks on its first node.\ncores = {}\n\
         # Relative to the machine that a trace is recorded on.\nspeed = 1.0\n",
        serde_json::json!(name),
        get("node.ranks")?,
    );
    file += &memory.map_or_else(
        || "\n[memory]\n".to_owned(),
        |memory| memory.table("memory", &in_bytes(memory.goodput)),
    );
    file += &format!("reduce = \"{}\"\n", in_bytes(get("node.reduce")?));
    Some(file + &network.as_ref().map_or(String::new(), Link::network))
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
    let file = machine(&output, "a \"test\"").unwrap();
    let expected = "[network]\nbandwidth = \"8 Gb/s\"\nlatency = \"10 µs\"\noverhead = \"1 µs\"\n\
                    eager_limit = \"8192 B\"\nduplex = \"12 Gb/s\"\n";
    assert!(file.ends_with(expected), "{file}");
    regatta_sim::machine::MachineFile::parse(&file, "test").unwrap();
}
