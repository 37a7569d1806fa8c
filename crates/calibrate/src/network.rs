//! The keys for messages between nodes.

use regatta_sim::Time;
use regatta_sim::units::Rate;

use crate::assumed::{self, TYPICAL};
use crate::draft::{Draft, Value};
use crate::table::{Benchmark, Table, median, merged, names};

/// No network carries an MPI message in less time than this.
const FASTEST_NETWORK: f64 = 0.8e-6;
/// No message within a node takes longer than this, even on slow cores.
const SLOWEST_MEMORY: f64 = 1.5e-6;
/// The sizes at which an adapter's cost for each message shows, beside the time of the bytes.
const SMALL_SIZES: std::ops::RangeInclusive<u64> = 1..=1024;

/// What all of a node's links carry each way, if the user gave their rate.
fn given_node_rate(draft: &Draft) -> Option<f64> {
    let ports: u32 = draft.given("network.ports").unwrap_or(1);
    draft.given("network.bandwidth").map(|Rate(rate)| rate * f64::from(ports))
}

/// The evidence that both ranks of a ping-pong were on one node, if there is any.
pub(crate) fn sign_of_one_node(ping_pong: &Table, draft: &Draft, cores: u32) -> Option<String> {
    let latency = Time::from_seconds(ping_pong.shortest());
    let waiting = ping_pong.idle_ranks;
    let neighbours_waited = waiting > 0 && cores > 1;
    let network_latency = draft.given("network.latency").map_or(0.0, Time::seconds);
    let too_fast = latency.seconds() < SLOWEST_MEMORY.max(0.8 * network_latency);
    if neighbours_waited && (too_fast || waiting + 2 <= cores) {
        Some(format!(
            "it paired ranks 0 and 1 while {waiting} others waited, and took only {latency}"
        ))
    } else if latency.seconds() < FASTEST_NETWORK {
        Some(format!("its {latency} is less than any network takes"))
    } else if given_node_rate(draft).is_some_and(|rate| ping_pong.peak_rate() > 1.1 * rate) {
        Some(format!("its {} is more than the network carries", Rate(ping_pong.peak_rate())))
    } else {
        None
    }
}

/// Sets the network's keys from the `ping_pongs` that crossed it and from `streams` of messages. If
/// neither the ping-pongs nor the user tell of a network, the machine has none.
pub(crate) fn between_nodes(draft: &mut Draft, ping_pongs: &[&Table], streams: &[&Table]) {
    if ping_pongs.is_empty() && !draft.has_table("network") {
        return draft.warn(
            "no ping-pong crossed the network, so the machine is one node; run one with a rank on \
             each of two nodes, or give --set network.bandwidth=RATE --set network.latency=TIME"
                .to_owned(),
        );
    }
    let streams = plausible_streams(draft, ping_pongs, streams);
    let of = |benchmark| -> Vec<&Table> {
        streams.iter().copied().filter(|table| table.benchmark == benchmark).collect()
    };
    let one_way = of(Benchmark::OneWay);
    let bandwidth = bandwidth(draft, &[ping_pongs, &one_way].concat());
    let gap = message_gap(draft, &one_way, bandwidth);
    latency(draft, ping_pongs, bandwidth, gap);
    draft.assume("network.eager_limit", Value::Bytes(assumed::EAGER_LIMIT), TYPICAL);
    duplex(draft, &of(Benchmark::BothWays), bandwidth);
    assumed::switches(draft, bandwidth);
}

/// The streams that are not so fast that they must have stayed inside a node.
fn plausible_streams<'a>(
    draft: &mut Draft,
    ping_pongs: &[&Table],
    streams: &[&'a Table],
) -> Vec<&'a Table> {
    let of_ping_pongs = ping_pongs.iter().map(|table| 2.0 * table.peak_rate()).reduce(f64::max);
    let limit = given_node_rate(draft).map(|rate| 1.05 * rate).or(of_ping_pongs);
    let mut plausible = Vec::new();
    for &stream in streams {
        let ways = if stream.benchmark == Benchmark::BothWays { 2.0 } else { 1.0 };
        if limit.is_some_and(|limit| stream.peak_rate() <= ways * limit) {
            plausible.push(stream);
        } else {
            draft.warn(format!("{stream} seems to have stayed inside one node, and is not used"));
        }
    }
    plausible
}

/// Sets the rate of one link, and returns it.
fn bandwidth(draft: &mut Draft, tables: &[&Table]) -> f64 {
    if let Some(Rate(given)) = draft.given("network.bandwidth") {
        return given;
    }
    let Some(&fastest) = tables.iter().max_by(|a, b| a.peak_rate().total_cmp(&b.peak_rate()))
    else {
        draft.assume("network.bandwidth", Value::LinkRate(12.5e9), TYPICAL);
        return 12.5e9;
    };
    let ports =
        if fastest.ranks > Some(2) { draft.given("network.ports").unwrap_or(1.0) } else { 1.0 };
    let rate = fastest.peak_rate() / f64::max(ports, 1.0);
    draft.take(&fastest.to_string(), [("network.bandwidth", Value::LinkRate(rate))]);
    rate
}

/// Sets the rate of messages, from streams of many pairs, and returns the time that each takes.
pub(crate) fn message_gap(draft: &mut Draft, one_way: &[&Table], bandwidth: f64) -> f64 {
    if let Some(given) = draft.given::<f64>("network.message_rate") {
        return 1.0 / given;
    }
    // One pair is held back by its two cores, and says nothing of the adapter.
    let many_pairs: Vec<_> =
        one_way.iter().copied().filter(|table| table.ranks > Some(2)).collect();
    let ports: f64 = draft.given("network.ports").unwrap_or(1.0);
    let small = many_pairs.iter().flat_map(|table| table.times.range(SMALL_SIZES));
    let gaps = small.map(|(&bytes, seconds)| seconds * ports - bytes as f64 / bandwidth);
    let Some(gap) = median(gaps).filter(|&gap| (1e-12..1.0).contains(&gap)) else {
        draft.assume("network.message_rate", Value::Number(assumed::MESSAGE_RATE), TYPICAL);
        return 1.0 / assumed::MESSAGE_RATE;
    };
    draft.take(&names(&many_pairs), [("network.message_rate", Value::Number(1.0 / gap))]);
    gap
}

/// Splits an empty message's time into overheads and latency, and sets the times of larger ones.
fn latency(draft: &mut Draft, ping_pongs: &[&Table], bandwidth: f64, gap: f64) {
    let times = merged(ping_pongs);
    let given_latency = draft.given("network.latency").map(Time::seconds);
    let empty = times.first().map(|&(_, seconds)| seconds).or(given_latency);
    let empty = empty.unwrap_or(assumed::NETWORK_PING_PONG);
    let overhead = draft.given("network.overhead").map(Time::seconds);
    let overhead = overhead.unwrap_or(assumed::NETWORK_OVERHEAD.min(empty / 3.0));
    draft.assume("network.overhead", Value::Seconds(overhead), TYPICAL);
    let latency = Value::Seconds((empty - 2.0 * overhead - gap).max(empty / 10.0));
    if !times.is_empty() {
        let keys = [("network.latency", latency), ("network.times", Value::Curve(times))];
        return draft.take(&names(ping_pongs), keys);
    }
    let reason = "no ping-pong crossed the network";
    draft.assume("network.latency", latency, reason);
    let time = |(bytes, delay): (u64, f64)| (bytes, empty + bytes as f64 / bandwidth + delay);
    draft.assume("network.times", Value::Curve(assumed::ADAPTER_DELAYS.map(time).to_vec()), reason);
}

/// Sets what a node sends and receives in all.
fn duplex(draft: &mut Draft, both_ways: &[&Table], bandwidth: f64) {
    let ports: f64 = draft.given("network.ports").unwrap_or(1.0);
    // One pair of ranks may use only one of several ports.
    if ports == 1.0
        && let Some(peak) = median(both_ways.iter().map(|table| table.peak_rate()))
    {
        draft.take(&names(both_ways), [("network.duplex", Value::LinkRate(peak))]);
    }
    let typical = 2.0 * ports * bandwidth * assumed::DUPLEX_SHARE;
    draft.assume("network.duplex", Value::LinkRate(typical), TYPICAL);
}
