//! The keys for messages within a node.

use crate::assumed::{self, TYPICAL};
use crate::draft::{Draft, Value};
use crate::table::{Table, merged, names};

/// Buffers are taken to be in cache while they move this many times faster than the largest do.
const CACHED_SPEED_UP: f64 = 1.4;

/// Sets the cost of a message on an idle node, from ping-pongs within one.
pub(crate) fn idle_node(draft: &mut Draft, ping_pongs: &[&Table]) {
    let times = if ping_pongs.is_empty() {
        assumed::PING_PONG_WITHIN_NODE.to_vec()
    } else {
        merged(ping_pongs)
    };
    let (_, empty) = times[0];
    let peak = times.iter().map(|&(bytes, seconds)| bytes as f64 / seconds).fold(0.0, f64::max);
    if ping_pongs.is_empty() {
        draft.assume("memory.times", Value::Curve(times), TYPICAL);
    } else {
        draft.take(&names(ping_pongs), [("memory.times", Value::Curve(times))]);
    }
    // Most of such a message's time is a core copying it, which cannot overlap with other messages.
    draft.set("memory.latency", Value::Seconds(empty / 4.0));
    draft.set("memory.overhead", Value::Seconds(empty / 8.0));
    draft.set("memory.bandwidth", Value::Rate(peak));
}

/// Sets the cost of a message while all of a node's `cores` send, from rings of that many ranks.
pub(crate) fn full_node(draft: &mut Draft, rings: &[&Table], cores: u32) {
    let cores = f64::from(cores);
    let times = merged(rings);
    if let Some(&(largest, seconds)) = times.last() {
        let rate = |bytes: u64, seconds: f64| cores * bytes as f64 / seconds;
        let uncached = rate(largest, seconds);
        let is_cached =
            |&&(bytes, time): &&(u64, f64)| rate(bytes, time) >= CACHED_SPEED_UP * uncached;
        // A ring never changes the buffer that it sends from, so only the one that it receives
        // into competes for the cache as a program's buffers do.
        let cache = times.iter().rfind(is_cached).map(|&(bytes, _)| cores * bytes as f64);
        let keys = [
            ("memory.full_node_times", Value::Curve(times)),
            ("memory.total_bandwidth", Value::Rate(uncached)),
        ];
        draft.take(&names(rings), keys);
        if let Some(cache) = cache.filter(|&cache| cache >= cores * assumed::CACHE_PER_CORE / 4.0) {
            draft.take(
                "the size at which that ring slows down",
                [("memory.cache", Value::Bytes(cache))],
            );
        }
    }
    if let Some(Value::Curve(idle)) = draft.get("memory.times") {
        let slower = |&(bytes, seconds)| (bytes, seconds * assumed::FULL_NODE_SLOWDOWN);
        let times = Value::Curve(idle.iter().map(slower).collect());
        draft.assume("memory.full_node_times", times, "no Sendrecv was run on a full node");
    }
    let total = Value::Rate(cores.max(8.0) * assumed::MEMORY_RATE_PER_CORE);
    draft.assume("memory.total_bandwidth", total, TYPICAL);
    draft.assume("memory.cache", Value::Bytes(cores * assumed::CACHE_PER_CORE), TYPICAL);
}
