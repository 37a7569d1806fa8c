//! Machine files and SimGrid platforms. What follows a zero byte is a `KEY=VALUE` setting.
#![no_main]

use regatta_sim::machine::MachineFile;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (text, setting) = input.split_once('\0').unwrap_or((input, ""));
    if let Ok(file) = MachineFile::parse(text, "machine")
        && let Ok(setting) = setting.parse()
    {
        let _ = file.machine(&[setting]);
    }
});
