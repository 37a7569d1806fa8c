//! The messages and files between a workflow's engine, services and workers, once decrypted. The
//! input is frames, each after one byte that gives its length.
#![no_main]

use std::sync::LazyLock;

use tempfile::TempDir;

static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().expect("a folder"));

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut stream = Vec::new();
    let mut rest = input;
    while let [length, tail @ ..] = rest {
        let frame;
        (frame, rest) = tail.split_at(tail.len().min(usize::from(*length)));
        stream.extend((frame.len() as u32).to_le_bytes());
        stream.extend(frame);
    }
    regatta_flow::exercise(&stream, FOLDER.path());
    regatta_flow::exercise(input, FOLDER.path());
});
