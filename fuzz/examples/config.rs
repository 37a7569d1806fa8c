//! A workflow's configuration, in each of its four forms.
#![no_main]

use regatta_swift::Sources;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // An include would read whichever file of this machine the fuzzer happened to name.
    if text.to_lowercase().contains("include") {
        return;
    }
    for name in ["swift.conf", "swift.properties", "sites.xml", "tc.data"] {
        let mut sources = Sources::default();
        let read = regatta_flow::config::from_text(name, text, &mut sources);
        for diagnostic in read.map_or_else(|errors| errors, |(_, warnings)| warnings) {
            diagnostic.render(&sources);
        }
    }
});
