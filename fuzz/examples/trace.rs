//! Traces: recorded ones, GOAL schedules, SimGrid's, and those of addresses.
#![no_main]

use std::path::Path;

use regatta_trace::{goal, native, perfetto, simgrid};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (path, text) = (Path::new("trace"), String::from_utf8_lossy(input));
    let _ = regatta_cache::Accesses::read(input, "addresses");
    let traces = [
        native::parse(vec![(input.to_vec(), path.into())], path),
        goal::parse(&text, path),
        // After an action, no line is taken for the name of a file to read.
        simgrid::parse(&format!("0 init\n{text}"), path),
    ];
    for trace in traces.iter().flatten() {
        trace.summary();
        perfetto::recorded(trace).count();
    }
});
