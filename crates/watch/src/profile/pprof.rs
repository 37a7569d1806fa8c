//! pprof's format: a gzipped `perftools.profiles.Profile`.

use std::collections::HashMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use regatta_probe::SAMPLE_HERTZ;
use regatta_record::profile::Profile;

use crate::protobuf::Message;

const PERIOD_NS: u64 = 1_000_000_000 / SAMPLE_HERTZ as u64;

/// A profile being written. Each string is also a function and a location, all of one number.
#[derive(Default)]
struct Writer<'a> {
    message: Message,
    numbers: HashMap<&'a str, u64>,
}

impl<'a> Writer<'a> {
    fn number(&mut self, text: &'a str) -> u64 {
        let next = self.numbers.len() as u64;
        *self.numbers.entry(text).or_insert_with(|| {
            self.message.bytes(6, text);
            if next > 0 {
                self.message.nested(5, |function| function.number(1, next).number(2, next));
                self.message.nested(4, |location| {
                    location.number(1, next).nested(4, |line| line.number(1, next))
                });
            }
            next
        })
    }

    fn value_type(&mut self, field: u64, kind: &'a str, unit: &'a str) {
        let (kind, unit) = (self.number(kind), self.number(unit));
        self.message.nested(field, |value| value.number(1, kind).number(2, unit));
    }
}

/// Encodes the profiles of jobs, each sample labelled with its `job_id`.
pub(crate) fn encode(jobs: &[(String, Profile)]) -> io::Result<Vec<u8>> {
    let mut writer = Writer::default();
    writer.number("");
    writer.value_type(1, "samples", "count");
    writer.value_type(1, "cpu", "nanoseconds");
    writer.value_type(11, "cpu", "nanoseconds");
    writer.message.number(12, PERIOD_NS);
    for (id, profile) in jobs {
        let (key, id) = (writer.number("job_id"), writer.number(id));
        for (stack, &samples) in profile.stacks.iter().filter(|(_, samples)| **samples > 0) {
            let mut sample = Message::default();
            for name in stack.rsplit('\n').filter(|name| !name.is_empty()) {
                sample.number(1, writer.number(name));
            }
            sample.number(2, samples).number(2, samples * PERIOD_NS);
            sample.nested(3, |label| label.number(1, key).number(2, id));
            writer.message.bytes(2, sample.0);
        }
    }
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(&writer.message.0)?;
    gzip.finish()
}
