//! What agents and consoles send each other, once it is decrypted.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| regatta_launch::exercise(input));
