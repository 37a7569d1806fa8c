//! Made-up programs are written at two small sizes and extended, and the result is compared with
//! the same program written at the larger size.

use std::collections::BTreeMap;

use regatta_scaling::{Advice, Error, Measurement, Model, Problem, Study};
use regatta_sim::machine::{MachineFile, Setting};
use regatta_sim::{Machine, Options, replay};
use regatta_trace::{ANY, Collective, Event, Mode, Op, Outcome, Trace};

/// The nanoseconds of work in each step of a fixed problem.
const WORK: u64 = 400_000_000;
const STEPS: u32 = 10;

/// Writes one rank's events.
struct Rank<'a> {
    trace: &'a mut Trace,
    me: u32,
    ranks: u32,
    open: u32,
}

impl Rank<'_> {
    fn push(&mut self, name: &str, compute: u64, op: Op) {
        let call = self.trace.call(name);
        self.trace.programs[self.me as usize].push(&Event { call, compute, ..op.into() });
    }

    fn compute(&mut self, nanos: u64) {
        self.push("MPI_Wtime", nanos, Op::Idle { calls: 1 });
    }

    fn send(&mut self, peer: u32, tag: u32, bytes: u64) {
        self.push(
            "MPI_Send",
            0,
            Op::Send { comm: 0, peer, tag, bytes, mode: Mode::Standard, request: 0 },
        );
    }

    fn recv(&mut self, peer: u32, tag: u32) {
        self.push("MPI_Recv", 0, Op::Recv { comm: 0, peer, tag, bytes: 0, request: 0 });
    }

    fn irecv(&mut self, peer: u32, tag: u32) {
        self.open += 1;
        self.push("MPI_Irecv", 0, Op::Recv { comm: 0, peer, tag, bytes: 0, request: self.open });
    }

    fn wait_all(&mut self) {
        for request in 1..=std::mem::take(&mut self.open) {
            self.push("MPI_Wait", 0, Op::Wait { request, outcome: Outcome::Done });
        }
    }

    fn shift(&mut self, to: u32, from: u32, bytes: u64) {
        self.irecv(from, 0);
        self.send(to, 0, bytes);
        self.wait_all();
    }

    fn collective(&mut self, kind: Collective, members: Vec<u32>, bytes: u64) {
        if !self.trace.comms.contains(&members) {
            self.trace.comms.push(members.clone());
        }
        let comm = self.trace.comms.iter().position(|known| *known == members).unwrap() as u32;
        self.push(
            kind.name(),
            0,
            Op::Collective { kind, comm, root: ANY, bytes, sizes: Vec::new(), request: 0 },
        );
    }

    fn share_work(&mut self) {
        self.compute(WORK / u64::from(self.ranks));
    }

    /// The extent of a grid of so many equal dimensions.
    fn side(&self, dimensions: u32) -> u32 {
        f64::from(self.ranks).powf(1.0 / f64::from(dimensions)).round() as u32
    }
}

type Program = fn(&mut Rank<'_>);

/// `steps` repeats of `step` on `ranks` ranks.
fn written(step: Program, ranks: u32, steps: u32) -> Trace {
    let mut trace = Trace::new(ranks);
    for me in 0..ranks {
        let mut rank = Rank { trace: &mut trace, me, ranks, open: 0 };
        for _ in 0..steps {
            step(&mut rank);
        }
        rank.push("MPI_Finalize", 0, Op::End);
    }
    trace
}

/// A periodic box whose ghost cells are passed on from axis to axis, as in LAMMPS.
fn molecules(rank: &mut Rank<'_>) {
    let side = rank.side(3);
    rank.share_work();
    for axis in 0..3 {
        let stride = side.pow(axis);
        let at = rank.me / stride % side;
        let [up, down] = [1, side - 1].map(|by| rank.me - at * stride + (at + by) % side * stride);
        let length = 240.0 / f64::from(side);
        let bytes = (8.0 * length.powi(2 - axis as i32) * (length + 30.0).powi(axis as i32)) as u64;
        rank.shift(down, up, bytes);
        rank.shift(up, down, bytes);
    }
    rank.collective(Collective::Allreduce, (0..rank.ranks).collect(), 8);
}

/// A square with edges, whose messages carry `tag`, given their sender.
fn plate_with_tags(rank: &mut Rank<'_>, tag: fn(u32) -> u32) {
    let side = rank.side(2);
    let mut neighbours = Vec::new();
    for stride in [side, 1] {
        let at = rank.me / stride % side;
        neighbours.extend((at > 0).then(|| rank.me - stride));
        neighbours.extend((at + 1 < side).then(|| rank.me + stride));
    }
    for &peer in &neighbours {
        rank.irecv(peer, tag(peer));
    }
    for &peer in &neighbours {
        rank.send(peer, tag(rank.me), 480_000 / u64::from(side));
    }
    rank.wait_all();
    rank.share_work();
}

fn plate(rank: &mut Rank<'_>) {
    plate_with_tags(rank, |_| 0);
}

/// The plate, whose rank 0 also collects a result from every other.
fn plate_with_output(rank: &mut Rank<'_>) {
    for _ in 0..20 {
        plate(rank);
    }
    if rank.me > 0 {
        return rank.send(0, 9, 1000);
    }
    for peer in 1..rank.ranks {
        rank.recv(peer, 9);
    }
}

fn growing_ring(rank: &mut Rank<'_>) {
    rank.compute(WORK / 100);
    rank.shift((rank.me + 1) % rank.ranks, (rank.me + rank.ranks - 1) % rank.ranks, 50_000);
}

/// Every rank's block goes all the way round.
fn systolic_ring(rank: &mut Rank<'_>) {
    for _ in 1..rank.ranks {
        rank.compute(WORK / u64::from(rank.ranks * (rank.ranks - 1)));
        let bytes = 6_400_000 / u64::from(rank.ranks);
        rank.shift((rank.me + 1) % rank.ranks, (rank.me + rank.ranks - 1) % rank.ranks, bytes);
    }
}

fn binary_tree(rank: &mut Rank<'_>) {
    rank.share_work();
    let children: Vec<_> =
        [1, 2].into_iter().map(|by| 2 * rank.me + by).filter(|&c| c < rank.ranks).collect();
    for &child in &children {
        rank.recv(child, 0);
    }
    if rank.me > 0 {
        rank.send((rank.me - 1) / 2, 0, 4000);
        rank.recv((rank.me - 1) / 2, 1);
    }
    for child in children {
        rank.send(child, 1, 800);
    }
}

fn binomial_tree(rank: &mut Rank<'_>) {
    rank.share_work();
    for bit in (0..rank.ranks.ilog2()).map(|bit| 1 << bit) {
        if rank.me & bit != 0 {
            return rank.send(rank.me - bit, 0, 4000);
        }
        rank.recv(rank.me + bit, 0);
    }
}

fn butterfly(rank: &mut Rank<'_>) {
    rank.share_work();
    for bit in 0..rank.ranks.ilog2() {
        rank.shift(rank.me ^ 1 << bit, rank.me ^ 1 << bit, 4000);
    }
}

fn all_pairs(rank: &mut Rank<'_>) {
    rank.share_work();
    for distance in 1..rank.ranks {
        let from = (rank.me + rank.ranks - distance) % rank.ranks;
        rank.shift(
            (rank.me + distance) % rank.ranks,
            from,
            (1 << 24) / u64::from(rank.ranks.pow(2)),
        );
    }
}

fn transpose(rank: &mut Rank<'_>) {
    rank.share_work();
    rank.collective(
        Collective::Alltoall,
        (0..rank.ranks).collect(),
        (1 << 28) / u64::from(rank.ranks).pow(2),
    );
}

/// Transposes within the rows and then the columns of a square.
fn pencils(rank: &mut Rank<'_>) {
    let side = rank.side(2);
    let bytes = (1 << 28) / u64::from(rank.ranks * side);
    rank.share_work();
    rank.collective(
        Collective::Alltoall,
        (0..side).map(|at| rank.me / side * side + at).collect(),
        bytes,
    );
    rank.collective(
        Collective::Alltoall,
        (0..side).map(|at| at * side + rank.me % side).collect(),
        bytes,
    );
}

/// Rank 0 gives each worker a share of the data, and takes any result as it comes.
fn shares(rank: &mut Rank<'_>) {
    let workers = u64::from(rank.ranks - 1);
    if rank.me > 0 {
        rank.recv(0, 0);
        rank.compute(WORK / workers);
        return rank.send(0, 1, 800);
    }
    for worker in 1..rank.ranks {
        rank.send(worker, 0, 6_300_000 / workers);
    }
    for _ in 1..rank.ranks {
        rank.recv(ANY, 1);
    }
}

/// Rank 0 deals 630 tasks in turn, and then tells each worker to stop.
fn tasks(rank: &mut Rank<'_>) {
    let workers = rank.ranks - 1;
    for task in 0..630 + workers {
        let worker = 1 + task % workers;
        if rank.me == 0 {
            if task >= workers {
                rank.recv(worker, 1);
            }
            rank.send(worker, 0, if task < 630 { 2000 } else { 0 });
        } else if rank.me == worker {
            rank.recv(0, 0);
            if task < 630 {
                rank.compute(1_000_000);
                rank.send(0, 1, 30_000);
            }
        }
    }
}

/// Partners that follow no rule that is known.
fn irregular(rank: &mut Rank<'_>) {
    rank.share_work();
    for factor in [7, 11] {
        let to = |from| (from * factor + 3) % rank.ranks;
        let from = (0..rank.ranks).find(|&from| to(from) == rank.me).unwrap();
        rank.shift(to(rank.me), from, 3_200_000 / u64::from(rank.ranks));
    }
}

fn machine() -> Machine {
    MachineFile::built_in("slingshot-11")
        .unwrap()
        .machine(&[Setting::new("node.cores", 16)])
        .unwrap()
}

fn model(program: Program, sizes: &[u32], steps: u32) -> Model {
    let recorded =
        sizes.iter().map(|&ranks| (format!("run{ranks}"), written(program, ranks, steps)));
    Model::new(recorded.collect(), None).unwrap()
}

fn study(model: &Model, measured: &[Measurement], sizes: &[u32]) -> Study {
    Study::of_model(model, measured, sizes, &machine(), Options::default()).unwrap()
}

fn seconds(trace: &Trace) -> f64 {
    replay(trace, &machine(), Options::default()).unwrap().time.seconds()
}

/// Bytes by sender and receiver.
fn traffic(trace: &Trace) -> BTreeMap<(u32, u32), f64> {
    let mut traffic = BTreeMap::new();
    for (rank, program) in (0..).zip(&trace.programs) {
        for event in program.events() {
            if let Op::Send { peer, bytes, .. } = event.op {
                *traffic.entry((rank, peer)).or_default() += bytes as f64;
            }
        }
    }
    traffic
}

#[track_caller]
fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found / expected - 1.0).abs() <= tolerance, "{found} is not {expected}");
}

/// Checks the peers, their bytes, and the time of `program` extended from `sizes` to `ranks`.
#[track_caller]
fn assert_extends(program: Program, sizes: &[u32], ranks: u32, steps: u32, pattern: &str) {
    let model = model(program, sizes, steps);
    assert_eq!(model.pattern(), pattern);
    let extension = model.extend(ranks, &machine()).unwrap();
    assert!(!extension.by_totals);
    let real = written(program, ranks, steps);
    let [found, expected] = [&extension.trace, &real].map(traffic);
    assert_eq!(found.keys().collect::<Vec<_>>(), expected.keys().collect::<Vec<_>>());
    for (pair, &bytes) in &expected {
        assert!(
            (found[pair] / bytes - 1.0).abs() < 0.03,
            "{pair:?}: {} is not {bytes}",
            found[pair]
        );
    }
    let row = &study(&model, &[], &[ranks]).rows[0];
    assert_near(row.predicted_s, seconds(&real), 0.05);
    assert!((row.low_s..row.high_s).contains(&seconds(&real)));
}

#[test]
fn grids_keep_their_neighbours_and_their_faces() {
    assert_extends(molecules, &[8, 27], 216, STEPS, "periodic grid of 3 dimensions");
    assert_extends(plate, &[4, 9], 64, STEPS, "grid of 2 dimensions");
    assert_extends(
        |rank| plate_with_tags(rank, |sender| sender),
        &[9, 16],
        100,
        STEPS,
        "grid of 2 dimensions",
    );
    assert_extends(plate_with_output, &[9, 16], 64, 1, "grid of 2 dimensions");
}

#[test]
fn one_recording_of_two_ranks_an_axis_still_gives_every_neighbour() {
    assert_extends(plate, &[4], 64, STEPS, "grid of 2 dimensions");
    let extension = model(molecules, &[8], STEPS).extend(64, &machine()).unwrap();
    assert!(traffic(&extension.trace).keys().eq(traffic(&written(molecules, 64, 1)).keys()));
}

#[test]
fn rings_trees_and_butterflies_grow() {
    assert_extends(growing_ring, &[4, 8], 50, STEPS, "ring");
    assert_extends(systolic_ring, &[4, 8], 40, 2, "ring");
    assert_extends(binary_tree, &[7, 15], 100, STEPS, "tree with 2 children to a rank");
    assert_extends(binomial_tree, &[8, 16], 128, STEPS, "binomial tree");
    assert_extends(butterfly, &[8, 16], 128, STEPS, "butterfly");
}

#[test]
fn all_to_alls_grow() {
    assert_extends(all_pairs, &[4, 8], 32, 2, "job in which all pairs talk");
    assert_extends(transpose, &[4, 16], 256, STEPS, "job of collectives only");
    assert_extends(pencils, &[4, 16], 256, STEPS, "grid of 2 dimensions");
}

#[test]
fn a_master_shares_out_its_data_or_its_tasks() {
    assert_extends(shares, &[4, 8], 64, STEPS, "master with workers");
    assert_extends(tasks, &[4, 8], 64, 1, "master with workers");
}

#[test]
fn a_fixed_problem_is_told_from_one_that_grows_unless_the_user_says() {
    assert_eq!(model(plate, &[4, 9], 1).problem(), Problem::Fixed);
    assert_eq!(model(growing_ring, &[4, 8], 1).problem(), Problem::Growing);
    let recorded = vec![("small".to_owned(), written(plate, 16, STEPS))];
    let growing = Model::new(recorded, Some(Problem::Growing)).unwrap();
    let rows = study(&growing, &[], &[16, 256]).rows;
    assert_near(rows[1].predicted_s, rows[0].predicted_s, 0.05);
    assert_near(rows[1].efficiency, 1.0, 0.05);
}

#[test]
fn one_recording_gives_a_wider_range_than_two() {
    let width = |sizes| {
        let row = &study(&model(plate, sizes, STEPS), &[], &[256]).rows[0];
        row.high_s / row.low_s
    };
    assert!(width(&[16]) > 1.2 * width(&[9, 16]));
}

#[test]
fn an_unknown_pattern_is_said_to_be_so_and_scaled_by_its_totals() {
    let study = study(&model(irregular, &[20, 40], STEPS), &[], &[160]);
    assert_eq!(study.pattern.as_deref(), Some("pattern that is not understood"));
    assert!(study.caveats.concat().contains("scaled by its totals"));
    let real = written(irregular, 160, STEPS);
    assert_near(study.rows[0].predicted_s, seconds(&real), 0.1);
    assert_near(study.rows[0].bytes.unwrap() as f64, traffic(&real).values().sum(), 0.15);
}

#[test]
#[ignore = "replays millions of messages"]
fn a_long_run_is_sampled_and_comes_to_the_same_time() {
    let study = study(&model(transpose, &[4, 16], 4000), &[], &[256]);
    assert!(study.caveats.concat().contains("a sample of"));
    assert_near(study.rows[0].predicted_s, 400.0 * seconds(&written(transpose, 256, 10)), 0.02);
    assert_eq!(study.rows[0].limits[0].call, "alltoall");
}

#[test]
fn different_programs_and_sizes_that_fit_no_grid_are_refused() {
    let refusal = |first: Program, second: Program| {
        let recorded =
            vec![("a".to_owned(), written(first, 9, 1)), ("b".to_owned(), written(second, 16, 1))];
        Model::new(recorded, None).err().unwrap().to_string()
    };
    assert!(refusal(plate, transpose).starts_with("a and b are recordings of different programs"));
    assert!(
        refusal(plate, growing_ring)
            .ends_with("one is a grid of 2 dimensions and the other a ring")
    );
    let error = model(molecules, &[8, 27], 1).extend(67, &machine()).err().unwrap();
    assert!(matches!(error, Error::NoFit { ranks: 67, below: 66, above: 70, .. }), "{error}");
}

#[test]
fn every_pattern_extends_to_any_size_or_says_why_not() {
    let programs: [(Program, &[u32]); 9] = [
        (molecules, &[8, 27]),
        (plate, &[4]),
        (systolic_ring, &[2, 3]),
        (binary_tree, &[3, 6]),
        (butterfly, &[16]),
        (all_pairs, &[1, 5]),
        (pencils, &[4, 9]),
        (tasks, &[2, 5]),
        (irregular, &[20]),
    ];
    for (program, sizes) in programs {
        let model = model(program, sizes, 1);
        for ranks in 1..=36 {
            match Study::of_model(&model, &[], &[ranks], &machine(), Options::default()) {
                Ok(study) => {
                    let row = &study.rows[0];
                    assert!(
                        0.0 < row.low_s
                            && row.low_s <= row.predicted_s
                            && row.predicted_s <= row.high_s,
                        "{row:?}"
                    );
                }
                Err(error) => {
                    assert!(matches!(error, Error::NoFit { .. } | Error::NoWorkers), "{error}")
                }
            }
        }
    }
}

#[test]
fn real_times_anchor_the_recordings() {
    let model = model(plate, &[4, 9], STEPS);
    let real = |ranks| Measurement { ranks, seconds: 3.0 * seconds(&written(plate, ranks, STEPS)) };
    let rows = study(&model, &[real(16), real(36)], &[36, 144]).rows;
    assert_near(rows[0].predicted_s, real(36).seconds, 1e-6);
    assert_near(rows[1].predicted_s, real(144).seconds, 0.03);
    assert!(rows[0].high_s < 1.05 * rows[0].predicted_s);
}

#[test]
fn real_times_alone_give_a_size_and_a_time_to_ask_for() {
    let amdahl = |ranks: u32| 400.0 + 819_200.0 / f64::from(ranks);
    let measured = [64, 128].map(|ranks| Measurement { ranks, seconds: amdahl(ranks) });
    let nodes_of_128 = MachineFile::built_in("slingshot-11").unwrap().machine(&[]).unwrap();
    let study =
        Study::of_measurements(&measured, &[2048, 256, 512], None, Some(&nodes_of_128)).unwrap();
    for row in &study.rows {
        assert!((row.low_s..row.high_s).contains(&amdahl(row.ranks)));
        assert_near(row.predicted_s, amdahl(row.ranks), 0.1);
    }
    let advice = Advice::new(&study, None).text;
    assert!(
        advice.starts_with("Up to 512 ranks stay above 70% efficient; ask for 4 nodes and "),
        "{advice}"
    );
    assert_eq!(Advice::new(&study, Some(3000.0)).nodes, Some(4));
    assert_eq!(Advice::new(&study, Some(60.0)).nodes, None);
}
