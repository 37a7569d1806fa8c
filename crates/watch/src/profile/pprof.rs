//! pprof's format: a gzipped `perftools.profiles.Profile`, of whose fields we write these.

use std::collections::HashMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use regatta_probe::SAMPLE_HERTZ;
use regatta_record::profile::Profile;

const PERIOD_NS: u64 = 1_000_000_000 / SAMPLE_HERTZ as u64;

#[derive(Message)]
struct Pprof {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Pair>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
    #[prost(message, optional, tag = "11")]
    period_type: Option<Pair>,
    #[prost(uint64, tag = "12")]
    period: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    value: Vec<u64>,
    #[prost(message, required, tag = "3")]
    label: Pair,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, required, tag = "4")]
    line: Pair,
}

/// A value's type and unit, a label's key and text, a function's id and name, or a line's function
/// and number.
#[derive(Clone, Copy, Message)]
struct Pair(#[prost(uint64, tag = "1")] u64, #[prost(uint64, tag = "2")] u64);

/// A profile being written. Each string is also a function and a location, all of one number.
#[derive(Default)]
struct Writer<'a> {
    pprof: Pprof,
    numbers: HashMap<&'a str, u64>,
}

impl<'a> Writer<'a> {
    fn number(&mut self, text: &'a str) -> u64 {
        let id = self.numbers.len() as u64;
        *self.numbers.entry(text).or_insert_with(|| {
            self.pprof.string_table.push(text.into());
            if id > 0 {
                self.pprof.function.push(Pair(id, id));
                self.pprof.location.push(Location { id, line: Pair(id, 0) });
            }
            id
        })
    }

    fn pair(&mut self, first: &'a str, second: &'a str) -> Pair {
        Pair(self.number(first), self.number(second))
    }
}

/// Encodes the profiles of jobs, each sample labelled with its `job_id`.
pub(crate) fn encode(jobs: &[(String, Profile)]) -> io::Result<Vec<u8>> {
    let mut writer = Writer::default();
    writer.number("");
    let time = writer.pair("cpu", "nanoseconds");
    writer.pprof.sample_type = vec![writer.pair("samples", "count"), time];
    writer.pprof.period_type = Some(time);
    writer.pprof.period = PERIOD_NS;
    for (id, profile) in jobs {
        let label = writer.pair("job_id", id);
        for (stack, &samples) in profile.stacks.iter().filter(|(_, samples)| **samples > 0) {
            let names = stack.rsplit('\n').filter(|name| !name.is_empty());
            let location_id = names.map(|name| writer.number(name)).collect();
            let value = vec![samples, samples * PERIOD_NS];
            writer.pprof.sample.push(Sample { location_id, value, label });
        }
    }
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&writer.pprof.encode_to_vec())?;
    gzip.finish()
}
