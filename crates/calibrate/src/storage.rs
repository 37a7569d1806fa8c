//! The keys for the file system.

use crate::draft::{Draft, Value};
use crate::table::{Benchmark, Table, median};

/// The most data servers that a machine may have.
const MAX_SERVERS: f64 = 4096.0;

/// Sets the rates of a client and of the servers, from timed `writes`.
pub(crate) fn from_writes(draft: &mut Draft, writes: &[&Table]) {
    let rates = |wanted: &dyn Fn(&Table) -> bool| -> Vec<f64> {
        writes.iter().filter(|table| wanted(table)).map(|table| table.peak_rate()).collect()
    };
    if let Some(fastest) = rates(&|_| true).into_iter().reduce(f64::max) {
        let source = format!("the writes at {} and after", writes[0].place);
        if let Some(client) = median(rates(&|table| table.nodes == Some(1))) {
            draft.take(&source, [("storage.client_bandwidth", Value::Rate(client))]);
        }
        let of_one_server =
            median(rates(&|table| table.benchmark == Benchmark::Write { striped: false }));
        let seen =
            of_one_server.map_or(1.0, |rate| (fastest / rate).round().clamp(1.0, MAX_SERVERS));
        let servers = draft.given("storage.servers").unwrap_or(seen).max(1.0);
        let keys = [
            ("storage.bandwidth", Value::Rate(of_one_server.unwrap_or(fastest / servers))),
            ("storage.servers", Value::count(servers as u32)),
        ];
        draft.take(&source, keys);
    }
    if draft.has_table("storage") {
        draft.assume("storage.latency", Value::Seconds(500e-6), "a round trip to a busy server");
    }
}
