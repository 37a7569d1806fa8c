//! Every reader, on good input and on damaged input.

use std::fs;
use std::path::{Path, PathBuf};

use regatta_trace::{
    ANY, Collective, Error, Event, FileOp, Header, Library, Mode, Op, Outcome, Trace,
};
use regatta_trace::{goal, native, perfetto, simgrid};

/// One of each kind of event, for rank 0 of 2.
fn events() -> Vec<Event> {
    let ops = [
        Op::Comm { local: vec![1, 0], remote: Vec::new() },
        Op::Send { comm: 1, peer: 1, tag: 7, bytes: 300, mode: Mode::Ready, request: 0 },
        Op::Recv { comm: 0, peer: ANY, tag: ANY, bytes: 0, request: 1 },
        Op::Wait { request: 1, outcome: Outcome::Received { peer: 1, tag: 9, bytes: 8 } },
        Op::Probe { comm: 0, peer: 1, tag: 2 },
        Op::Collective {
            kind: Collective::Allgather,
            comm: 0,
            root: ANY,
            bytes: 4,
            sizes: vec![4, 8],
            request: 0,
        },
        Op::Exchange { comm: 0, sends: vec![(1, 16)], sources: vec![1], request: 0 },
        Op::Put { peer: 1, bytes: 1 << 33, blocking: true },
        Op::Get { peer: 1, bytes: 8, blocking: false },
        Op::Flush { peer: ANY },
        Op::File { op: FileOp::Write, bytes: 4096 },
        Op::Region(3),
        Op::Idle { calls: 1000 },
        Op::Sleep,
        Op::Unmodelled,
        Op::End,
    ];
    let timed = ops.into_iter().map(|op| Event { call: 1, compute: 1000, lost: 5, time: 200, op });
    [Op::Name("upc_memput".into()).into()].into_iter().chain(timed).collect()
}

fn encode(rank: u32, events: &[Event]) -> Vec<u8> {
    let mut bytes = Vec::new();
    Header { rank, ranks: 2, library: Library::Mpich }.encode(&mut bytes);
    events.iter().for_each(|event| event.encode(&mut bytes));
    bytes
}

fn parse(first: &[u8]) -> Result<Trace, Error> {
    let second = encode(1, &[Op::End.into()]);
    native::parse(
        vec![(first.to_vec(), "rank-0.trace".into()), (second, "rank-1.trace".into())],
        Path::new("."),
    )
}

fn stored() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored")
}

#[test]
fn a_stored_trace_of_version_1_reads_back_with_its_wildcards_settled() {
    let trace = Trace::open(&stored()).unwrap();
    let mut expected = events().split_off(2);
    expected[1].op = Op::Recv { comm: 0, peer: 1, tag: 9, bytes: 8, request: 1 };
    assert_eq!(trace.programs[0].events().collect::<Vec<_>>(), expected);
    assert_eq!(trace.comms, [[0, 1], [1, 0]]);
    assert_eq!((trace.names[1].as_str(), trace.library), ("upc_memput", Library::Mpich));
    assert!(!trace.programs[0].wildcards && !trace.programs[0].cut_short);
    assert_eq!(fs::read(stored().join("rank-0.trace")).unwrap(), encode(0, &events()));
}

#[test]
fn a_killed_rank_reads_up_to_where_it_stops() {
    let mut bytes = encode(0, &events()[..4]);
    bytes.resize(4096, 0);
    let program = &parse(&bytes).unwrap().programs[0];
    assert!(program.cut_short && program.wildcards && program.events().count() == 2);
}

#[test]
fn damage_is_named_by_file_and_place() {
    let error = |op: Op| parse(&encode(0, &[op.into()])).unwrap_err().to_string();
    assert_eq!(
        error(Op::Flush { peer: 2 }),
        "rank-0.trace: damaged at byte 12: there is no rank 2 among 2"
    );
    assert!(
        error(Op::Probe { comm: 1, peer: 0, tag: 0 }).ends_with("the communicator is not defined")
    );
    assert!(
        error(Op::Wait { request: 4, outcome: Outcome::Done }).ends_with("request 4 is not open")
    );
    let mut newer = encode(0, &[]);
    newer[8] = 2;
    assert!(parse(&newer).unwrap_err().to_string().contains("newer format"));
    let alone = native::parse(vec![(encode(1, &[]), "one".into())], Path::new("here"));
    assert_eq!(alone.unwrap_err().to_string(), "here: the trace of rank 0 is missing");
}

#[test]
fn any_changed_bit_of_a_sealed_file_is_noticed_or_harmless() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rank-0.trace");
    fs::write(&path, encode(0, &events())).unwrap();
    fs::write(folder.path().join("rank-1.trace"), encode(1, &[])).unwrap();
    native::seal(&path).unwrap();
    let read =
        || Trace::open(folder.path()).map(|trace| trace.programs[0].events().collect::<Vec<_>>());
    let (sealed, expected) = (fs::read(&path).unwrap(), read().unwrap());
    for at in 0..sealed.len() {
        let mut damaged = sealed.clone();
        damaged[at] ^= 1 << (at % 8);
        fs::write(&path, damaged).unwrap();
        match read() {
            Ok(events) => assert_eq!(events, expected, "byte {at}"),
            Err(error) => assert!(error.to_string().contains("rank-0.trace"), "{error}"),
        }
    }
}

const ACTIONS: &str = "0 init\n0 compute 1e3\n0 isend 1 4 10 0\n0 wait 0 1 4\n0 bcast 3 1 1\n0 allgatherv 1 1 2 0 0\n0 finalize\n\
                       1 irecv 0 4 10 0\n1 waitall\n1 bcast 3 1 1\n1 allgatherv 2 1 2 0 0\n1 alltoallv 3 1 2 3 0 3\n";
const SCHEDULE: &str = "num_ranks 2\nrank 0 {\na: calc 50\nb: send 8b to 1 tag 3 cpu 0\nb requires a\n}\n\
                        /* the other */ rank 1 {\nl1: recv 8b from -1 tag -1 // any\n}\n";

#[test]
fn simgrid_actions_are_read_and_written_back_the_same() {
    let trace = simgrid::parse(ACTIONS, Path::new("t")).unwrap();
    let first = trace.programs[0].events().next().unwrap();
    assert_eq!(first.compute, 1000);
    assert_eq!(
        first.op,
        Op::Send { comm: 0, peer: 1, tag: 4, bytes: 80, mode: Mode::Standard, request: 1 }
    );
    let folder = tempfile::tempdir().unwrap();
    simgrid::write(&trace, folder.path(), |_, _| Vec::new()).unwrap();
    let again = Trace::open(folder.path()).unwrap();
    assert!(again.programs[0].events().eq(trace.programs[0].events()));
    let error = simgrid::parse("0 init\n\n0 send 5 0 1\n", Path::new("t")).unwrap_err();
    assert_eq!(error.to_string(), "t:3: send: `5` is not a rank from 0 to 0");
}

#[test]
fn a_goal_schedule_keeps_its_dependences() {
    let trace = goal::parse(SCHEDULE, Path::new("g")).unwrap();
    assert_eq!(
        (trace.programs[0].schedule[0].event.compute, &trace.programs[0].schedule[0].on_finish),
        (50, &vec![1])
    );
    assert!(trace.programs[1].wildcards);
    let error =
        goal::parse(&SCHEDULE.replace("requires a", "requires z"), Path::new("g")).unwrap_err();
    assert_eq!(error.to_string(), "g:5: nothing has the label `z`");
}

#[test]
fn no_mutation_makes_a_reader_panic() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut mutate = |sample: &[u8]| {
        let mut bytes = sample.to_vec();
        for _ in 0..random.u8(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] =
                if random.bool() { sample[random.usize(..sample.len())] } else { random.u8(..) };
        }
        bytes.truncate(bytes.len() - random.usize(..3));
        bytes
    };
    let binary = encode(0, &events());
    let mut accepted = 0;
    for _ in 0..2000 {
        let actions = simgrid::parse(
            &String::from_utf8_lossy(&mutate(ACTIONS.as_bytes())),
            Path::new("/none/t"),
        );
        let schedule =
            goal::parse(&String::from_utf8_lossy(&mutate(SCHEDULE.as_bytes())), Path::new("g"));
        for trace in [parse(&mutate(&binary)), actions, schedule].into_iter().flatten() {
            accepted += trace.summary().compute.len().min(1);
        }
    }
    assert!((100..5900).contains(&accepted), "{accepted}");
}

#[test]
fn the_perfetto_timeline_is_json_with_each_call_in_its_place() {
    let (trace, mut json) = (parse(&encode(0, &events())).unwrap(), Vec::new());
    perfetto::write(2, perfetto::recorded(&trace), &mut json).unwrap();
    let json: serde_json::Value = serde_json::from_slice(&json).unwrap();
    let call = serde_json::json!({"ph": "X", "pid": 1, "tid": 1, "ts": 1.005, "dur": 0.2, "name": "upc_memput"});
    assert_eq!(json["traceEvents"][4], call);
}
