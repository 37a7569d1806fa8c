//! ELF files, their editing and its undoing, and the loader's cache.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    regatta_bind::exercise(input);
});
