//! A machine file from the outputs of benchmarks.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use regatta_sim::units::Bytes;

use crate::draft::{Calibrated, Draft, Known, Value};
use crate::error::Error;
use crate::read::read;
use crate::table::{Benchmark, Table};
use crate::{assumed, memory, network, storage, tuning};

/// The most that one file may hold, in bytes.
const MAX_SIZE: u64 = 16 << 20;
/// A point-to-point table that stops below this size does not show the rate of large messages.
const LEAST_LARGEST: u64 = 1 << 20;

/// Makes a machine from the benchmarks' outputs and the CSVs at `paths`.
pub fn from_files(paths: &[PathBuf], known: &Known) -> Result<Calibrated, Error> {
    let mut texts = Vec::new();
    for path in paths {
        texts.push((path.display().to_string(), read_file(path)?));
    }
    from_texts(&texts, known)
}

fn read_file(path: &Path) -> Result<String, Error> {
    let unreadable = |cause| Error::Unreadable { path: path.to_owned(), cause };
    let mut bytes = Vec::new();
    let file = File::open(path).map_err(unreadable)?;
    file.take(MAX_SIZE + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() as u64 > MAX_SIZE {
        return Err(Error::TooLarge { path: path.to_owned() });
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// As [`from_files`], from the name and the text of each file.
pub fn from_texts(files: &[(String, String)], known: &Known) -> Result<Calibrated, Error> {
    let mut draft = Draft::new(known, "Made by regatta calibrate from the output of benchmarks.")?;
    let tables = usable_tables(files, &mut draft)?;
    let of = |wanted: fn(Benchmark) -> bool| -> Vec<&Table> {
        tables.iter().filter(|table| wanted(table.benchmark)).collect()
    };
    let cores = cores(&tables, known, &mut draft);
    let ping_pongs = PingPongs::sort(&of(|b| b == Benchmark::PingPong), cores, &mut draft);
    memory::idle_node(&mut draft, &ping_pongs.within_node);
    let rings = fullest_rings(&of(|b| b == Benchmark::Ring), cores, &mut draft);
    let ring_ranks = rings.first().and_then(|ring| ring.ranks);
    memory::full_node(&mut draft, &rings, ring_ranks.unwrap_or(cores).min(cores));

    let collectives = of(|b| matches!(b, Benchmark::Collective(_)));
    let collective_nodes = collectives.iter().map(|table| table.layout(cores).1).max().unwrap_or(1);
    if collective_nodes > 1 && ping_pongs.across_nodes.is_empty() {
        draft.assume("network.eager_limit", Value::Bytes(assumed::EAGER_LIMIT), assumed::TYPICAL);
    }
    let streams = of(|b| matches!(b, Benchmark::OneWay | Benchmark::BothWays));
    network::between_nodes(&mut draft, &ping_pongs.across_nodes, &streams);
    storage::from_writes(&mut draft, &of(|b| matches!(b, Benchmark::Write { .. })));
    assumed::processor(&mut draft);
    if !draft.is_given("mpi.library") {
        let advice = "give --set mpi.library=openmpi, mpich, intel or cray";
        draft.note(format!("Assumed the MPI library that a trace was recorded with: {advice}."));
    }
    let crossed = !ping_pongs.across_nodes.is_empty() || draft.is_given("network.latency");
    draft.set("calibration.nodes", Value::count(collective_nodes.max(1 + u32::from(crossed))));
    tuning::tune(&mut draft, &collectives, cores)?;
    draft.finish()
}

/// The tables of all the files, less those that stop too early to be of use.
fn usable_tables(files: &[(String, String)], draft: &mut Draft) -> Result<Vec<Table>, Error> {
    let mut usable = Vec::new();
    let mut refusals = Vec::new();
    for (origin, text) in files {
        let found = read(text, origin)?;
        for benchmark in found.unused {
            draft.note(format!("Did not use {benchmark}: the model takes no key from it."));
            refusals.push(format!("{benchmark} is not a benchmark that calibration uses"));
        }
        for table in found.tables {
            let stop =
                format!("{table} is cut off, or was only run, up to {}", Bytes(table.largest()));
            let needs_large =
                !matches!(table.benchmark, Benchmark::Collective(_) | Benchmark::Write { .. });
            if table.times.is_empty() || needs_large && table.largest() < LEAST_LARGEST {
                draft.warn(format!("{stop}, and is not used"));
                refusals.push(format!("{stop}; messages of 1 MiB are needed"));
                continue;
            }
            if table.cut_off {
                draft.warn(format!("{stop}; the rows before that are used"));
            }
            usable.push(table);
        }
    }
    if usable.is_empty() { Err(Error::NothingUsable(refusals)) } else { Ok(usable) }
}

/// Sets the number of ranks that a full node has, and returns it.
fn cores(tables: &[Table], known: &Known, draft: &mut Draft) -> u32 {
    if let Some(given) = known.ranks_per_node.or(draft.given("node.cores")) {
        draft.set("node.cores", Value::count(given));
        return given.max(1);
    }
    let stated =
        tables.iter().filter_map(|table| Some((table.ranks?.div_ceil(table.nodes?), table)));
    if let Some((cores, table)) = stated.max_by_key(|&(cores, _)| cores) {
        draft.take(&table.to_string(), [("node.cores", Value::count(cores))]);
        return cores;
    }
    let on_one_node = |table: &Table| match table.benchmark {
        Benchmark::OneWay => table.ranks.map(|ranks| ranks / 2),
        _ => table.job_ranks(),
    };
    let cores = tables.iter().filter_map(on_one_node).filter(|&ranks| ranks > 2).min().unwrap_or(1);
    draft.set("node.cores", Value::count(cores));
    draft.warn(format!(
        "assumed {cores} rank(s) a node, as in the smallest job; give --ranks-per-node"
    ));
    cores
}

/// Ping-pongs, by where their two ranks were.
struct PingPongs<'a> {
    within_node: Vec<&'a Table>,
    across_nodes: Vec<&'a Table>,
}

impl<'a> PingPongs<'a> {
    fn sort(tables: &[&'a Table], cores: u32, draft: &mut Draft) -> Self {
        let mut sorted = Self { within_node: Vec::new(), across_nodes: Vec::new() };
        let mut of_larger_jobs = Vec::new();
        for &table in tables {
            let Some(sign) = network::sign_of_one_node(table, draft, cores) else {
                sorted.across_nodes.push(table);
                continue;
            };
            if table.job_ranks() > Some(cores) {
                draft.warn(format!(
                    "{table} stayed inside one node, and is not taken for the network: {sign}"
                ));
                of_larger_jobs.push(table);
            } else {
                draft.note(format!("Found that {table} stayed inside one node: {sign}."));
                sorted.within_node.push(table);
            }
        }
        if sorted.within_node.is_empty() {
            sorted.within_node = of_larger_jobs;
        }
        sorted
    }
}

/// The rings that come nearest to filling one node. A ring over several nodes will do, since all
/// but two of a node's messages stay inside it.
fn fullest_rings<'a>(rings: &[&'a Table], cores: u32, draft: &mut Draft) -> Vec<&'a Table> {
    let distance = |ring: &Table| {
        let ranks = ring.ranks.unwrap_or(0);
        (cores.saturating_sub(ranks), ranks.saturating_sub(cores))
    };
    let nearest = if cores > 1 { rings.iter().map(|ring| distance(ring)).min() } else { None };
    let (fullest, others): (Vec<_>, Vec<_>) =
        rings.iter().partition(|ring| Some(distance(ring)) == nearest);
    for ring in others {
        draft.note(format!("Did not need {ring}: only the ring that fills one node counts."));
    }
    fullest
}
