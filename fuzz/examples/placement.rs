//! Host lists, hostfiles, rankfiles, and the values of `--map-by` and `--bind-to`.
#![no_main]

use regatta_launch::PortPool;
use regatta_launch::placement::{BindTo, MapBy, parse_hostfile, parse_hosts, parse_rankfile};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = (parse_hosts(text), parse_hostfile(text), parse_rankfile(text));
    let _ = (text.parse::<MapBy>(), text.parse::<BindTo>(), text.parse::<PortPool>());
});
