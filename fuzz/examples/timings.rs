//! The output of benchmarks, and CSVs of timings. Each zero byte begins another file.
#![no_main]

use regatta_calibrate::{Known, from_texts};
use regatta_sim::machine::MachineFile;

libfuzzer_sys::fuzz_target!(|input: &str| {
    // Collectives on larger nodes are left out of tuning, which would take seconds for them.
    let known = Known { ranks_per_node: Some(2), ..Known::default() };
    let files = Vec::from_iter(input.split('\0').map(|text| ("timings".into(), text.into())));
    if let Ok(calibrated) = from_texts(&files, &known) {
        let file = MachineFile::parse(&calibrated.text, "machine").expect("a readable file");
        file.machine(&[]).expect("a sound machine");
    }
});
