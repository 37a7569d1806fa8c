//! Each finding is raised by the figures that it is about, and not by those of a healthy job.

use regatta_record::io::{Counts, File, FileCounts, Folder, Io, Mount, Op, Search, Slowest};
use regatta_record::job::{Job, Rank};
use regatta_record::usage::{Load, NodeUsage, RankUsage, Tally, Usage};
use regatta_record::{Header, Kind};

use super::of_job;
use crate::finding::{Finding, Fix};
use crate::observed::Observed;

/// The fix of each finding, after its kind.
fn found(ranks: usize, wall: f64, io: Io) -> Vec<String> {
    let header =
        Header { wall_s: Some(wall), ..Header::now(Kind::Run, vec!["lmp".into(), "a b".into()]) };
    let job = Job { ranks: vec![Rank::default(); ranks], ..Job::default() };
    let fix = |finding: &Finding| match &finding.fix {
        Fix::Command(command) => format!("{}: {command}", finding.kind.name()),
        Fix::Advice(_) => finding.kind.name().into(),
    };
    of_job(&Observed { job, io: Some(io), ..Observed::blank(header) }).iter().map(fix).collect()
}

fn searching(search: Search) -> Io {
    Io { searches: [("/opt/my apps/lmp".into(), search)].into(), ..Io::default() }
}

fn writing(opens: u64, writes: u64, each: u64, slowest: Slowest) -> Io {
    let mut counts = FileCounts { write_bytes: writes * each, ..FileCounts::default() };
    counts.calls[Op::Open] = opens;
    counts.calls[Op::Write] = writes;
    let mounts = [("/".into(), Mount { slowest, ..Mount::default() })].into();
    Io {
        files: [("/out".into(), File { counts, slowest, ..File::default() })].into(),
        mounts,
        ..Io::default()
    }
}

#[test]
fn a_long_library_search_is_found_but_not_a_short_one_by_many_ranks() {
    let search = |library_paths, writable| Search {
        library_misses: 400_000,
        library_paths,
        writable,
        ..Search::default()
    };
    assert_eq!(
        found(4, 1.0, searching(search(900, true))),
        ["library-search: regatta bind '/opt/my apps/lmp'"]
    );
    assert_eq!(
        found(4, 1.0, searching(search(900, false))),
        ["library-search: regatta run --bind -n 4 lmp 'a b'"]
    );
    assert!(found(10_000, 1.0, searching(search(40, true))).is_empty());
}

#[test]
fn many_slow_imports_are_found_but_not_one_after_a_walk_of_folders() {
    let search = |slow_modules| Search {
        slow_modules,
        module_stats: 6000,
        invoked: "/v/bin/python".into(),
        ..Search::default()
    };
    assert_eq!(
        found(1, 1.0, searching(search(60))),
        ["python-import: regatta bind --python /v/bin/python"]
    );
    assert!(found(1, 1.0, searching(search(1))).is_empty());
}

#[test]
fn preloading_is_recommended_to_many_ranks_on_a_shared_file_system() {
    let on = |kind: &str, is_preloaded| {
        let imports = Folder { opens: 2000, stats: 6000, ..Folder::default() };
        Io {
            mounts: [("/opt".into(), Mount { kind: kind.into(), ..Mount::default() })].into(),
            folders: [("/opt/env/lib/python3.12".into(), imports)].into(),
            is_preloaded,
            ..searching(Search { library_paths: 900, ..Search::default() })
        }
    };
    let fix = |flag: &str, ranks: u32| format!("regatta run {flag} -n {ranks} lmp 'a b'");
    let mut both = found(16, 1.0, on("lustre", false));
    both.sort();
    let kinds = ["library-search", "python-import"];
    assert_eq!(both, kinds.map(|kind| format!("{kind}: {}", fix("--preload", 16))));
    assert_eq!(
        found(16, 1.0, on("xfs", false)),
        [format!("library-search: {}", fix("--bind", 16))]
    );
    assert_eq!(found(2, 1.0, on("nfs4", false)), [format!("library-search: {}", fix("--bind", 2))]);
    assert!(found(16, 1.0, on("lustre", true)).is_empty());
}

#[test]
fn a_stream_of_small_writes_is_found_but_not_large_rare_or_single_ones() {
    let quick = Slowest::default();
    assert_eq!(found(1, 1.0, writing(1, 50_000, 100, quick)), ["small-io"]);
    assert!(found(1, 1.0, writing(1, 50_000, 1 << 20, quick)).is_empty());
    assert!(found(1, 86_400.0, writing(1, 50_000, 100, quick)).is_empty());
    assert!(found(50_000, 1.0, writing(50_000, 50_000, 100, quick)).is_empty());
}

#[test]
fn a_storm_of_stats_is_found_but_not_the_start_of_many_ranks() {
    let mut counts = Counts::default();
    counts.calls[Op::Stat] = 100_000;
    let io =
        Io { mounts: [("/".into(), Mount { counts, ..Mount::default() })].into(), ..Io::default() };
    assert_eq!(found(2, 1.0, io.clone()), ["metadata-heavy"]);
    assert!(found(128, 1.0, io).is_empty());
}

#[test]
fn a_stalled_call_is_found_but_not_a_huge_write_or_its_sync() {
    assert_eq!(
        found(1, 9.0, writing(1, 10, 8192, Slowest::new(Op::Write, 3.0))),
        ["slow-operation"]
    );
    assert!(found(1, 9.0, writing(1, 10, 1 << 30, Slowest::new(Op::Write, 3.0))).is_empty());
    assert!(found(1, 9.0, writing(1, 10, 8192, Slowest::new(Op::Sync, 3.0))).is_empty());
}

/// The kinds of finding for a job of four ranks and ten seconds on a node of four cores, of which
/// each rank is healthy until `change` is applied to it.
fn kinds(exit_code: i32, change: impl Fn(&mut RankUsage)) -> Vec<&'static str> {
    let header = Header { wall_s: Some(10.0), ..Header::now(Kind::Run, Vec::new()) };
    let mut observed = Observed { io: Some(Io::default()), ..Observed::blank(header) };
    let node = NodeUsage { held_cores: (0..4).collect(), ..NodeUsage::default() };
    observed.usage = Usage { nodes: vec![node], ..Usage::default() };
    for rank in 0..4 {
        let load = Load { sampled_s: 10.0, busy_threads: 1.0, ..Load::default() };
        let mut used = RankUsage {
            rank,
            is_observed: true,
            uses_mpi: true,
            mpi_s: 1.0,
            load,
            ..RankUsage::default()
        };
        change(&mut used);
        observed.usage.ranks.push(used);
        observed.job.ranks.push(Rank {
            rank,
            exit_code: Some(exit_code),
            wall_s: 10.0,
            user_s: 10.0,
            ..Rank::default()
        });
    }
    of_job(&observed).iter().map(|finding| finding.kind.name()).collect()
}

fn calls(calls: u64) -> Tally {
    Tally { calls, bytes: 8 * calls, time_s: 1.0 }
}

#[test]
fn ranks_that_spin_in_mpi_do_not_hide_an_imbalance() {
    assert!(kinds(0, |_| {}).is_empty());
    assert_eq!(kinds(0, |rank| rank.mpi_s = if rank.rank == 0 { 0.0 } else { 8.0 }), ["imbalance"]);
}

#[test]
fn time_in_mpi_is_not_blamed_in_a_failed_job_or_on_a_busy_node() {
    assert_eq!(kinds(0, |rank| rank.mpi_s = 7.0), ["mpi-bound"]);
    assert!(kinds(1, |rank| rank.mpi_s = 7.0).is_empty());
    let on_a_busy_node = |rank: &mut RankUsage| {
        rank.mpi_s = 7.0;
        rank.load.waiting_share = 0.4;
    };
    assert!(kinds(0, on_a_busy_node).is_empty());
}

#[test]
fn small_messages_matter_only_if_mpi_takes_time() {
    let sending = |mpi_s| {
        move |rank: &mut RankUsage| {
            rank.messages = calls(1_000_000);
            rank.small_messages = rank.messages;
            rank.mpi_s = mpi_s;
        }
    };
    assert_eq!(kinds(0, sending(7.0)), ["small-messages"]);
    assert!(kinds(0, sending(0.5)).is_empty());
}

#[test]
fn one_ranks_storm_is_found_but_not_reading_many_files_once() {
    assert_eq!(
        kinds(0, |rank| rank.lookups = calls(if rank.rank == 0 { 9000 } else { 0 })),
        ["metadata-heavy"]
    );
    let reading = |files| {
        move |rank: &mut RankUsage| {
            rank.lookups = calls(2 * files);
            rank.files_read = files;
        }
    };
    assert!(kinds(0, reading(15_000)).is_empty());
    assert_eq!(kinds(0, reading(500_000)), ["metadata-heavy"]);
}

#[test]
fn a_short_spell_of_crowded_threads_is_no_finding() {
    let crowded = |crowded_s| {
        move |rank: &mut RankUsage| {
            rank.load = Load { crowded_s, threads_per_cpu: 4.0, ..rank.load }
        }
    };
    assert_eq!(kinds(0, crowded(8.0)), ["shared-cores"]);
    assert!(kinds(0, crowded(1.0)).is_empty());
}
