//! File systems and FPGAs.

use regatta_trace::FileOp;

use super::*;

const DISKS: &str =
    "storage.bandwidth=100MB/s storage.latency=100us storage.metadata_time=20us storage.stripe=1MB";

#[test]
fn a_stat_storm_queues_at_the_metadata_server() {
    let stats = job(1, |_| vec![(0, Op::File { op: FileOp::Stat, bytes: 0 }); 5]);
    let micros =
        |settings: &str| nanos(&stats, &format!("{DISKS} job.copies=10000 {settings}")) / 1000.0;
    assert_eq!(micros("storage.servers=4"), 50_000.0 * 20.0 + 100.0);
    assert_eq!(micros("storage.servers=4 storage.metadata_servers=4"), 12_500.0 * 20.0 + 100.0);
    assert_eq!(micros("storage.servers=0"), 5.0 * 120.0);
}

#[test]
fn data_is_gathered_striped_and_shared() {
    let write = |bytes| (0, Op::File { op: FileOp::Write, bytes });
    let micros = |trace: Trace, servers| {
        nanos(&trace, &format!("{DISKS} storage.servers={servers}")) / 1000.0
    };
    assert_eq!(micros(job(1, |_| vec![write(4_000_000)]), 4), 10_100.0);
    assert_eq!(micros(job(2, |_| vec![write(4_000_000)]), 4), 20_100.0);
    assert_eq!(micros(job(2, |_| vec![write(4_000_000)]), 0), 40_100.0);
    assert_eq!(micros(job(1, |_| vec![write(100); 10]), 4), 110.0);
}

const FPGA: &str = "[fpga]\nbandwidth = '10 GB/s'\nlatency = '1 us'\nconfigure = '1 ms'\nlink_bandwidth = '100 GB/s'";

/// The microseconds that each of `ranks` takes for 10 ms in each of `regions`, with two kernels.
fn offloaded(ranks: u32, regions: &[u32], nodes: &str, kernel: &str) -> f64 {
    let sizes = "speedup = 10\ninput = '1 MB'\noutput = '100 kB'";
    let text = format!(
        "{LINK}\n{FPGA}\n{nodes}\n[[kernel]]\nregion = 1\n{sizes}\n{kernel}\n[[kernel]]\nregion = 2\n{sizes}\narea = 0.5"
    );
    let machine = MachineFile::parse(&text, "fpga").unwrap().machine(&[]).unwrap();
    let marked =
        regions.iter().flat_map(|&region| [(0, Op::Region(region)), (10_000_000, Op::Region(0))]);
    let program: Vec<_> = marked.collect();
    replay(&job(ranks, |_| program.clone()), &machine, Options::default()).unwrap().time.0 as f64
        / 1e6
}

#[test]
fn units_stay_configured_while_there_is_area_for_them() {
    let (node, call) = ("[node]\nfpgas = 1", 101.0 + 1000.0 + 11.0);
    assert_eq!(offloaded(1, &[1, 2, 1, 2], node, "area = 0.5"), 4.0 * call + 2.0 * 500.0);
    assert_eq!(
        offloaded(1, &[1, 2, 1, 2], node, "area = 0.75"),
        4.0 * call + 2.0 * (750.0 + 500.0)
    );
    assert_eq!(
        offloaded(1, &[1, 2, 1, 2], "[node]\nfpgas = 2", "area = 0.75"),
        4.0 * call + 750.0 + 500.0
    );
}

#[test]
fn fabrics_pass_data_without_the_host_and_are_reached_over_the_network() {
    // The second kernel gets its input from the other fabric, in 10 us and the latency.
    let chained = 101.0 + (1000.0 + 1000.0) + 11.0 + (500.0 + 1000.0) + 11.0;
    assert_eq!(offloaded(1, &[1, 2], "[node]\nfpgas = 2", "keep = true"), chained);
    let remote = "[[node]]\ncount = 1\ncores = 0\nfpgas = 1\n[[node]]";
    assert_eq!(
        offloaded(1, &[1, 2], remote, "area = 0.5"),
        2.0 * (1001.0 + 500.0 + 1000.0 + 101.0)
    );
}
