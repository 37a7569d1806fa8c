//! Swift scripts: parsed, checked, and run for a while. What follows a zero byte is the text of
//! every file that the script reads. No request is carried out.
#![no_main]

use regatta_fuzz::evaluate;
use regatta_swift::{Import, Sources, compile, decode};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let input = decode(input);
    let (script, text) = input.split_once('\0').unwrap_or((&input, ""));
    let mut sources = Sources::default();
    let main = sources.add("main.swift", script.into());
    match compile(&mut sources, main, &mut |name, _| {
        Ok(Import { name: name.into(), text: text.into() })
    }) {
        Ok(program) => evaluate(&program, &sources, text),
        Err(errors) => errors.iter().for_each(|error| drop(error.render(&sources))),
    }
});
