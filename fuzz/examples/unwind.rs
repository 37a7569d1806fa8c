//! The symbols, debug information and unwind tables of the libraries that ranks have loaded.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| regatta_stacks::exercise(input));
