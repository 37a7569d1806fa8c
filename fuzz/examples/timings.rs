//! The output of benchmarks, and CSVs of timings.
#![no_main]

use regatta_calibrate::{Known, from_texts};

libfuzzer_sys::fuzz_target!(|input: &str| {
    // Collectives on larger nodes are left out of tuning, which would take seconds for them.
    let known = Known { ranks_per_node: Some(2), ..Known::default() };
    let _ = from_texts(&[("timings".to_owned(), input.to_owned())], &known);
});
