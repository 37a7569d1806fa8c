//! The client of `regatta-pmix`, against our server and against OpenPMIx's. Each test starts itself
//! again as the ranks of a job.

use std::process::Command;
use std::time::Duration;

use regatta_pmix::{App, Client, Info, Proc, Range, Rank, Status, Value, keys};
use regatta_testkit::{Run, Scratch, have, scratch, tool};

use crate::programs::{Mpi, example, live_ranks, run_on_loopback, world};

const RANKS: u32 = 3;
const PATIENCE: Duration = Duration::from_secs(200);

/// The command line that runs the present test alone.
fn this_test() -> Vec<String> {
    let program = std::env::current_exe().unwrap().to_str().unwrap().to_owned();
    let name = std::thread::current().name().unwrap().to_owned();
    vec![program, "--exact".into(), name, "--nocapture".into()]
}

fn as_ranks_under(launchers: impl Fn(&Scratch) -> Vec<Command>, rank: impl Fn(&Client)) {
    if let Ok(pmix) = Client::connect() {
        rank(&pmix);
        pmix.fence(&[pmix.job()], &[]).unwrap();
        println!("rank done");
        return pmix.finalize().unwrap();
    }
    let scratch = scratch!();
    for mut launcher in launchers(&scratch) {
        let ran = launcher.args(this_test()).ok();
        assert!(ran.stdout.matches("rank done").count() >= RANKS as usize, "{ran:?}");
    }
}

fn regatta(scratch: &Scratch) -> Command {
    run_on_loopback(scratch, "localhost:2,127.0.0.2:1", "")
}

fn as_ranks(rank: impl Fn(&Client)) {
    let launchers = |scratch: &Scratch| {
        let mut mpirun = scratch.command(tool("openmpi5/bin/mpirun"));
        mpirun.args(["--allow-run-as-root", "--oversubscribe", "-n", &RANKS.to_string()]);
        [regatta(scratch)].into_iter().chain(have(mpirun.get_program()).then_some(mpirun)).collect()
    };
    as_ranks_under(launchers, rank);
}

fn peer(pmix: &Client, rank: u32) -> Proc {
    Proc::new(&*pmix.me().nspace, Rank(rank % RANKS))
}

#[test]
fn a_rank_knows_its_job() {
    as_ranks(|pmix| {
        assert_eq!(pmix.get(&pmix.job(), keys::JOB_SIZE, &[]), Ok(Value::U32(RANKS)));
        let position = std::env::var("OMPI_COMM_WORLD_LOCAL_RANK").unwrap().parse().unwrap();
        assert_eq!(pmix.get(pmix.me(), keys::LOCAL_RANK, &[]), Ok(Value::U16(position)));
        let jobs = pmix.query(keys::QUERY_NAMESPACES, &[]).unwrap();
        assert!(jobs.as_str().unwrap().contains(&pmix.me().nspace));
    });
}

#[test]
fn values_of_every_kind_travel() {
    let values = |rank: u32| -> [Value; 6] {
        let long = "x".repeat(100_000);
        [
            rank.into(),
            (-1i64 << 40).into(),
            true.into(),
            long.into(),
            vec![0u8, 255].into(),
            0.5.into(),
        ]
    };
    as_ranks(|pmix| {
        let next = peer(pmix, pmix.me().rank.0 + 1);
        for (key, value) in values(pmix.me().rank.0).into_iter().enumerate() {
            pmix.put(&format!("key{key}"), value);
        }
        pmix.commit().unwrap();
        pmix.fence(&[pmix.job()], &[Info::new(keys::COLLECT_DATA, true)]).unwrap();
        for (key, value) in values(next.rank.0).into_iter().enumerate() {
            assert_eq!(pmix.get(&next, &format!("key{key}"), &[]), Ok(value));
        }
        let at_once = [Info::new(keys::IMMEDIATE, true)];
        assert_eq!(pmix.get(&next, "absent", &at_once), Err(Status::NOT_FOUND));
    });
}

#[test]
fn a_lookup_waits_for_its_publisher() {
    as_ranks(|pmix| {
        if pmix.me().rank == Rank(2) {
            pmix.publish(&[Info::new("port", "harbour")]).unwrap();
        }
        let found = pmix.lookup(&["port"], &[Info::new(keys::WAIT, true)]).unwrap();
        assert_eq!(
            (&found[0].owner, found[0].info.value.as_str()),
            (&peer(pmix, 2), Some("harbour"))
        );
        pmix.fence(&[pmix.job()], &[]).unwrap();
        if pmix.me().rank == Rank(2) {
            pmix.unpublish(&["port"]).unwrap();
            assert_eq!(pmix.lookup(&["port"], &[]), Err(Status::NOT_FOUND));
        }
    });
}

#[test]
fn an_event_reaches_those_who_subscribed() {
    const OURS: Status = Status(-4000);
    as_ranks(|pmix| {
        let payload = Info::new("payload", vec![0u8, 1, 255]);
        pmix.subscribe(&[OURS]).unwrap();
        pmix.fence(&[pmix.job()], &[]).unwrap();
        if pmix.me().rank == Rank(0) {
            pmix.notify(OURS, Range::Namespace, &[payload]).unwrap();
        } else {
            let event = pmix.next_event(PATIENCE).unwrap();
            assert_eq!((event.code, event.source), (OURS, peer(pmix, 0)));
            assert!(event.infos.contains(&payload));
        }
    });
}

#[test]
fn a_group_forms_and_dissolves() {
    as_ranks(|pmix| {
        let members = [peer(pmix, 0), peer(pmix, 2)];
        if members.contains(pmix.me()) {
            pmix.construct_group("ends", &members, &[]).unwrap();
            pmix.fence(&members, &[]).unwrap();
            pmix.destruct_group("ends", &members).unwrap();
        }
    });
}

#[test]
fn a_spawned_job_connects_to_its_parent() {
    as_ranks(|pmix| {
        let family = if let Ok(parent) = std::env::var("PARENT") {
            [Proc::new(parent, Rank(0)), pmix.job()]
        } else if pmix.me().rank == Rank(0) {
            let (argv, env) = (this_test(), vec![format!("PARENT={}", pmix.me().nspace)]);
            let app = App { command: argv[0].clone(), argv, env, count: 2, ..App::default() };
            let children = pmix.spawn(&[app], &[]).unwrap();
            assert_eq!(pmix.get(&children, keys::JOB_SIZE, &[]), Ok(Value::U32(2)));
            [pmix.me().clone(), children]
        } else {
            return;
        };
        pmix.connect_to(&family, &[]).unwrap();
        pmix.disconnect_from(&family, &[]).unwrap();
    });
}

#[test]
fn a_running_job_has_files_cached_on_its_nodes() {
    let launchers = |scratch: &Scratch| {
        scratch.write("table.dat", "content");
        let mut run = regatta(scratch);
        run.env("TMPDIR", scratch.dir());
        vec![run]
    };
    as_ranks_under(launchers, |pmix| {
        let time = pmix.query("regatta.qry.cache.time", &[Info::new("regatta.bytes", 1u64 << 30)]);
        assert!(matches!(time, Ok(Value::Double(seconds)) if seconds > 0.0), "{time:?}");
        let cached = pmix.control(&[], &[Info::new(keys::PRELOAD_FILES, "table.dat")]).unwrap();
        let path = format!(
            "{}/{}",
            std::env::var("REGATTA_CACHE").unwrap(),
            cached[0].value.as_str().unwrap()
        );
        assert_eq!(std::fs::read_to_string(path).unwrap(), "content");
        let missing = pmix.control(&[], &[Info::new(keys::PRELOAD_FILES, "absent.dat")]);
        assert_eq!(missing, Err(Status::NOT_FOUND));
    });
}

#[test]
fn the_tool_example_lists_a_live_job() {
    let scratch = scratch!();
    let run = scratch.regatta("run -n 2 sleep 600").start();
    let pid = live_ranks(&scratch)[1];
    let listed = scratch.command(example(&scratch, "tool")).arg(run.child.id().to_string()).ok();
    listed.prints(&format!("pid {pid}")).prints("rank 1 ");
}

#[test]
fn the_embedded_server_runs_open_mpi() {
    let scratch = scratch!();
    for mpi in Mpi::all().filter(|&mpi| mpi != Mpi::Mpich) {
        let (manager, program) = (example(&scratch, "manager"), mpi.build(&scratch, "world.c"));
        assert_eq!(scratch.command(&manager).arg("2").arg(&program).ok().stdout, world(2));
        scratch.command(&manager).arg("2").arg(&program).arg("abort").run().exits(7);
    }
}

#[test]
fn a_preempted_example_checkpoints_and_restarts() {
    let scratch = scratch!();
    let (hosts, program) = ("localhost,127.0.0.2", example(&scratch, "checkpoint"));
    let mut run = run_on_loopback(&scratch, hosts, "").arg(&program).arg("1000000").start();
    run.wait_for("starting at step 0");
    live_ranks(&scratch);
    scratch.regatta("preempt last").ok().says("every rank acknowledged");
    run.wait().exits(143).says("preempted");
    let step: u32 = scratch.read("checkpoint.0").parse().unwrap();
    let again = run_on_loopback(&scratch, hosts, "").arg(&program).arg((step + 2).to_string()).ok();
    assert!(step > 0);
    again.prints(&format!("starting at step {step}\n")).prints("finished");
}
