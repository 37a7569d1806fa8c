//! `regatta cache`, with Cachegrind as the judge of its misses.

use regatta_testkit::{Run, Scratch, need, scratch};
use serde_json::json;

use crate::{assert_near, compile, items, number};

fn substitute() -> Scratch {
    let scratch = scratch!();
    compile(&scratch, "gcc", "examples/predict/substitute.c", &["-O2", "-g"]);
    scratch
}

#[test]
fn misses_without_bypass_are_within_1_percent_of_cachegrind() {
    need!("valgrind", "gcc");
    let scratch = substitute();
    let caches = "--set cache.l2.size=256KiB --set cache.l3.size=0";
    let ours = scratch.regatta(&format!("cache --json {caches} -- ./program 14 15000")).ok().json();
    let words = "--tool=cachegrind --cache-sim=yes --cachegrind-out-file=counts \
                 --I1=32768,8,64 --D1=32768,8,64 --LL=262144,16,64 ./program 14 15000";
    scratch.command("valgrind").args(words.split(' ')).ok();
    let counts = scratch.read("counts");
    let line = |label| counts.lines().find_map(|line| line.strip_prefix(label)).unwrap();
    let count = |names: [&str; 2]| -> f64 {
        let pairs = line("events:").split_whitespace().zip(line("summary:").split_whitespace());
        pairs
            .filter(|pair| names.contains(&pair.0))
            .map(|pair| pair.1.parse::<f64>().unwrap())
            .sum()
    };
    let misses = &ours["policies"][0]["misses"];
    assert_near(number(&ours["accesses"]), count(["Dr", "Dw"]), 0.01, "accesses");
    assert_near(number(&misses[0]), count(["D1mr", "D1mw"]), 0.01, "first level");
    assert_near(number(&misses[1]), count(["DLmr", "DLmw"]), 0.01, "last level");

    // The update of the main table is worth bypassing, and the load of the substitute is not.
    let places: Vec<_> =
        items(&ours["lines"]).iter().map(|line| line["place"].to_string()).collect();
    assert!(places[0].contains("substitute.c:20"), "{places:?}");
    assert!(!places.concat().contains("substitute.c:19"), "{places:?}");
}

#[test]
fn an_address_file_is_read_and_a_bad_line_is_named() {
    let scratch = scratch!();
    scratch.write("good.txt", "\u{feff}# a comment\r\nR 0x1000\r\n\r\nw\t1008\r\n2000\r\n");
    let json = scratch.regatta("cache good.txt --json").ok().json();
    assert_eq!((&json["accesses"], &json["policies"][0]["misses"]), (&json!(3), &json!([2, 2, 2])));
    scratch.regatta("cache good.txt --machine fase").ok().prints("recovering");
    scratch.write("bad.txt", "R 1000\nX 2000\n");
    scratch.regatta("cache bad.txt").run().exits(1).says("bad.txt:2: expected I, L, S or M");
    scratch.regatta("cache good.txt --bypass a.c:1").run().exits(1).says("--bypass a.c:1");
    scratch.regatta("cache good.txt --set cache.l1.ways=7").run().exits(1).says("whole sets");
}

#[test]
fn a_run_is_repeated_under_valgrind() {
    need!("valgrind");
    let scratch = scratch!();
    scratch.regatta("run -n 1 true").ok();
    scratch.regatta("cache last").ok().says("running `true` again").prints("data accesses");
    scratch.regatta("cache -- ./absent").run().exits(1).says("could not run the program");
}
