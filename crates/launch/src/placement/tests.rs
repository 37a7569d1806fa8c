use std::path::Path;
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use regatta_pmix::Rank;

use super::*;
use crate::topology::{Topology, list, parse_list};
use crate::tree::NodeId;

/// A node of two packages, whose second hardware threads are numbered after all the first ones.
struct Shape {
    cores: u32,
    threads: u32,
    cores_per_numa: u32,
    cores_per_l3: u32,
    /// The NUMA node of each GPU.
    gpus: &'static [u32],
}

/// Two 64-core EPYCs with four NUMA nodes each.
const EPYC: Shape =
    Shape { cores: 128, threads: 2, cores_per_numa: 16, cores_per_l3: 8, gpus: &[3, 1, 7, 5] };
/// Two 56-core Xeons, each of whose caches spans four NUMA nodes.
const XEON: Shape =
    Shape { cores: 112, threads: 1, cores_per_numa: 14, cores_per_l3: 56, gpus: &[] };

impl Shape {
    /// Stores it as the kernel's files, and reads what `allowed` covers.
    fn read(&self, allowed: &str) -> Topology {
        let root = tempfile::tempdir().unwrap();
        let write = |path: String, text: String| {
            let path = root.path().join("sys").join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text + "\n").unwrap();
        };
        let cpus = 0..self.cores * self.threads;
        let sharing = |cpu: u32, cores: u32| {
            list(
                cpus.clone().filter(|other| other % self.cores / cores == cpu % self.cores / cores),
            )
        };
        for cpu in cpus.clone() {
            let dir = format!("devices/system/cpu/cpu{cpu}");
            write(format!("{dir}/topology/core_siblings_list"), sharing(cpu, self.cores / 2));
            write(format!("{dir}/topology/thread_siblings_list"), sharing(cpu, 1));
            write(format!("{dir}/cache/index3/shared_cpu_list"), sharing(cpu, self.cores_per_l3));
        }
        let numas = 0..self.cores / self.cores_per_numa;
        write("devices/system/node/online".to_owned(), list(numas.clone()));
        for numa in numas {
            let cpus = sharing(numa * self.cores_per_numa, self.cores_per_numa);
            write(format!("devices/system/node/node{numa}/cpulist"), cpus);
        }
        for (slot, numa) in self.gpus.iter().enumerate() {
            for (name, text) in
                [("class", "0x030200"), ("vendor", "0x10de"), ("numa_node", &numa.to_string())]
            {
                write(format!("bus/pci/devices/0000:0{slot}:00.0/{name}"), text.to_owned());
            }
        }
        Topology::read(root.path(), &parse_list(allowed).unwrap())
    }
}

fn ranks(count: u32) -> Vec<Rank> {
    (0..count).map(Rank).collect()
}

fn map_by(text: &str) -> Placement {
    Placement { map: text.parse().unwrap(), ..Placement::default() }
}

fn bound(topology: &Topology, placement: &Placement, count: u32) -> Vec<String> {
    let bindings = bind(topology, placement, &ranks(count), count).unwrap();
    bindings.into_iter().map(|cpus| cpus.map_or("free".to_owned(), list)).collect()
}

#[test]
fn hybrid_ranks_get_their_cores_within_a_numa_node() {
    let placement = map_by("ppr:2:numa:PE=8");
    let epyc = bound(&EPYC.read("0-255"), &placement, 16);
    assert_eq!(epyc[..3], ["0-7,128-135", "8-15,136-143", "16-23,144-151"]);
    assert_eq!(epyc[15], "120-127,248-255");
    assert_eq!(
        bound(&XEON.read("0-111"), &map_by("ppr:1:numa:PE=4"), 3),
        ["0-3", "14-17", "28-31"]
    );
    let too_wide = bind(&XEON.read("0-111"), &placement, &ranks(16), 16);
    assert!(too_wide.unwrap_err().to_string().contains("do not fit"));
}

#[test]
fn the_defaults_are_those_of_mpirun() {
    let xeon = XEON.read("0-111");
    let placement = Placement::default();
    assert_eq!(bound(&xeon, &placement, 2), ["0", "1"]);
    assert_eq!(bound(&xeon, &placement, 3), ["0-13", "14-27", "28-41"]);
    assert_eq!(bound(&xeon, &placement, 113)[0], "free");
    assert_eq!(bound(&xeon, &map_by("socket"), 3), ["0-55", "56-111", "0-55"]);
    let from_slurm = Placement {
        cpus_per_task: Some(regatta_batch::CpusPerTask {
            count: 4,
            on_this_node: None,
            are_whole_cores: false,
        }),
        ..placement
    };
    assert_eq!(bound(&xeon, &from_slurm, 2), ["0-3", "4-7"]);
}

#[test]
fn a_rankfile_counts_cores_within_a_package() {
    let text = "\u{feff}RANK 1 = a\tslot = 1:0-1 # last\r\n\r\nrank 0=+n0 slot=3;1:63\r\n";
    let placement = Placement { pins: parse_rankfile(text).unwrap(), ..Placement::default() };
    assert_eq!(bound(&EPYC.read("0-255"), &placement, 2), ["3,127,131,255", "64-65,192-193"]);
    let twice = parse_rankfile("rank 0=a slot=0\nrank 0=a slot=1").unwrap_err();
    assert_eq!(twice.to_string(), "line 2: rank 0 is placed twice");
}

#[test]
fn each_rank_gets_the_nearest_gpu() {
    let topology = EPYC.read("0-255");
    let bindings = bind(&topology, &map_by("ppr:1:numa"), &ranks(8), 8).unwrap();
    let gpus = Vec::from_iter(nearest_gpus(&topology, &bindings).into_iter().flatten());
    assert_eq!([gpus[1], gpus[3], gpus[5], gpus[7]], [1, 0, 3, 2]);
    assert!(gpus[..4].iter().all(|&gpu| gpu < 2) && gpus[4..].iter().all(|&gpu| gpu >= 2));
}

#[test]
fn no_gpu_of_a_real_node_is_idle_while_another_is_shared() {
    // The cores and the GPUs' NUMA nodes are those of LLNL's Lassen, Corona and Tioga, and of a DGX A100.
    let node = |cores, threads, cores_per_numa, gpus| Shape {
        cores,
        threads,
        cores_per_numa,
        cores_per_l3: 1,
        gpus,
    };
    let lassen = node(40, 4, 20, &[0, 0, 1, 1]);
    let corona = node(48, 2, 6, &[1, 2, 5, 7]);
    let tioga = node(64, 2, 16, &[3, 3, 1, 1, 0, 0, 2, 2]);
    let dgx = node(128, 2, 16, &[3, 3, 1, 1, 7, 7, 5, 5]);
    for shape in [lassen, corona, tioga, dgx] {
        let topology = shape.read(&format!("0-{}", shape.cores * shape.threads - 1));
        for map in ["numa", "package", "core"] {
            for count in 1..=17 {
                let bindings = bind(&topology, &map_by(map), &ranks(count), count).unwrap();
                let mut users = vec![0; shape.gpus.len()];
                for gpu in nearest_gpus(&topology, &bindings) {
                    users[gpu.unwrap()] += 1;
                }
                let spread = users.iter().max().unwrap() - users.iter().min().unwrap();
                assert!(spread <= 1, "{:?}, {count} ranks by {map}: {users:?}", shape.gpus);
            }
        }
    }
    let tioga = node(64, 2, 16, &[3, 3, 1, 1, 0, 0, 2, 2]).read("0-127");
    let bindings = bind(&tioga, &map_by("ppr:2:numa:PE=8"), &ranks(8), 8).unwrap();
    assert_eq!(nearest_gpus(&tioga, &bindings), [4, 5, 2, 3, 6, 7, 0, 1].map(Some));
}

#[test]
fn hwloc_reads_our_topologies() {
    regatta_testkit::need!("hwloc-calc");
    let cases = [(EPYC, "0-255", [2, 8, 16, 128, 256]), (XEON, "10-59", [2, 5, 2, 50, 50])];
    for (shape, allowed, expected) in cases {
        let file = tempfile::Builder::new().suffix(".xml").tempfile().unwrap();
        std::fs::write(&file, crate::topology::hwloc::xml(&shape.read(allowed))).unwrap();
        let count = |kind| count_in(file.path(), kind);
        assert_eq!(["package", "numa", "l3", "core", "pu"].map(count), expected);
    }
}

fn count_in(xml: &Path, kind: &str) -> u32 {
    use regatta_testkit::Run;
    let counted = Command::new("hwloc-calc").arg("-i").arg(xml).args(["-N", kind, "all"]).ok();
    assert_eq!(counted.stderr, "");
    counted.stdout.trim().parse().unwrap()
}

#[test]
fn binding_stays_inside_the_cpuset() {
    let allowed = "5-20,70-75,133-140";
    let topology = EPYC.read(allowed);
    let allowed = parse_list(allowed).unwrap();
    for map in ["slot", "numa", "package:PE=3", "hwthread", "ppr:2:l3cache:PE=2:oversubscribe"] {
        for count in 1..=6 {
            for cpus in
                bind(&topology, &map_by(map), &ranks(count), count).unwrap().iter().flatten()
            {
                assert!(!cpus.is_empty() && cpus.is_subset(&allowed), "{map}: {cpus:?}");
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_layout_gives_back_each_ranks_node(nodes in prop::collection::vec(0..4u32, 1..40)) {
        let nodes = Vec::from_iter(nodes.into_iter().map(NodeId));
        let layout = Layout::new(&nodes);
        prop_assert_eq!(layout.size() as usize, nodes.len());
        for (rank, &node) in (0..).map(Rank).zip(&nodes) {
            prop_assert_eq!(layout.node_of(rank), Some(node));
            prop_assert!(layout.ranks_on(node).contains(&rank));
        }
    }

    #[test]
    fn a_hostfile_reads_alike_however_it_was_saved(
        slots in prop::collection::vec(1..99u32, 1..6),
        (start, gap, key, end) in ("\u{feff}?", "[ \t]{1,3}", "slots|SLOTS|Slots ", "( # note)?(\r\n|\n){1,2}"),
    ) {
        let lines = |form: &dyn Fn(usize, u32) -> String| String::from_iter(slots.iter().enumerate().map(|(node, &count)| form(node, count)));
        let clean = parse_hostfile(&lines(&|node, count| format!("n{node}:{count}\n"))).unwrap();
        let saved = start + &lines(&|node, count| format!("n{node}{gap}{key}={count}{end}"));
        prop_assert_eq!(parse_hostfile(&saved).unwrap(), clean);
    }

    #[test]
    fn an_error_names_a_line_of_the_file(text in "(rank |slot|[=:;*,+n0-9 \n#-]){0,30}") {
        for error in [parse_hostfile(&text).err(), parse_rankfile(&text).err()].into_iter().flatten() {
            let line: usize = error.to_string().split([' ', ':']).nth(1).unwrap().parse().unwrap();
            prop_assert!((1..=text.split('\n').count()).contains(&line));
        }
    }
}
