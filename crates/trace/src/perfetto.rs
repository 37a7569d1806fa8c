//! Timelines in the JSON trace event format, which Perfetto and `chrome://tracing` open.

use std::io::{self, Write};

use crate::trace::Trace;

/// A stretch of one rank's time, in microseconds.
#[derive(Clone, Copy, Debug)]
pub struct Slice<'a> {
    /// The rank whose time it is.
    pub rank: u32,
    /// The call that the rank was in, or `compute`.
    pub name: &'a str,
    /// When it began.
    pub start: f64,
    /// How long it lasted.
    pub length: f64,
}

/// The calls and compute of a trace, as they were recorded.
pub fn recorded(trace: &Trace) -> impl Iterator<Item = Slice<'_>> {
    (0..).zip(&trace.programs).flat_map(move |(rank, program)| {
        program.timed_events().flat_map(move |(entered, event)| {
            let name = trace.names[event.call as usize].as_str();
            [("compute", entered - event.compute, event.compute), (name, entered, event.time)]
                .into_iter()
                .filter(|&(.., nanos)| nanos > 0)
                .map(move |(name, start, nanos)| Slice {
                    rank,
                    name,
                    start: start as f64 / 1e3,
                    length: nanos as f64 / 1e3,
                })
        })
    })
}

/// Writes a track for each of `ranks` ranks, holding its slices.
pub fn write<'a>(
    ranks: u32,
    slices: impl Iterator<Item = Slice<'a>>,
    mut out: impl Write,
) -> io::Result<()> {
    write!(out, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
    write!(out, r#"{{"ph":"M","pid":1,"name":"process_name","args":{{"name":"job"}}}}"#)?;
    // Thread 0 is the idle task to Perfetto, so threads are numbered from 1.
    for (rank, tid) in (0..ranks).zip(1..) {
        write!(out, ",\n{{\"ph\":\"M\",\"pid\":1,\"tid\":{tid},\"name\":\"thread_name\",")?;
        write!(out, r#""args":{{"name":"rank {rank}"}}}}"#)?;
    }
    for Slice { rank, name, start, length } in slices {
        write!(out, ",\n{{\"ph\":\"X\",\"pid\":1,\"tid\":{},", rank + 1)?;
        write!(out, r#""ts":{start:.3},"dur":{length:.3},"name":"#)?;
        serde_json::to_writer(&mut out, name)?;
        write!(out, "}}")?;
    }
    writeln!(out, "]}}")?;
    out.flush()
}
