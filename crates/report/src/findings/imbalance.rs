//! The finding that one rank has far more work or memory than the others.

use regatta_record::job::Rank;
use regatta_record::usage::Habit;

use crate::finding::{Finding, FindingKind, Fix};
use crate::observed::Observed;
use crate::unit::Unit;

/// The busiest rank must have this many times the mean.
const UNEVEN: f64 = 1.5;
/// It must also exceed the mean by this much useful time, processor time or memory.
const LEAST_USEFUL_S: f64 = 0.5;
const LEAST_CPU_S: f64 = 1.0;
const LEAST_BYTES: f64 = (1 << 30) as f64;

const SHARE_WORK: &str =
    "Share the work evenly, or use fewer ranks: the job lasts as long as its busiest rank.";
const SHARE_IO: &str = "Spread the I/O over the ranks, as with collective MPI-IO: the others wait while this one does it.";
const SHARE_DATA: &str = "Spread the data over the ranks instead of gathering it on one.";

/// How one quantity is spread over the ranks.
struct Spread<'a> {
    /// The quantity's name in a sentence.
    name: &'static str,
    unit: Unit,
    loads: Vec<(&'a Rank, f64)>,
    /// By how much the busiest rank must exceed the mean.
    least_excess: f64,
}

impl Spread<'_> {
    fn finding(&self, advice: impl FnOnce(&Rank) -> &'static str) -> Option<Finding> {
        let mean = self.loads.iter().map(|(_, load)| load).sum::<f64>() / self.loads.len() as f64;
        let is_excessive = |load: f64| load >= UNEVEN * mean && load - mean >= self.least_excess;
        let &(busiest, most) = self.loads.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        let &(idlest, least) = self.loads.iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
        if !is_excessive(most) {
            return None;
        }
        let text = format!(
            "Rank {} used {} of {}, {:.1} times the mean of {}.",
            busiest.rank,
            self.unit.format(most),
            self.name,
            most / mean,
            self.unit.format(mean)
        );
        let line = |rank: &Rank, load| {
            format!("rank {} on {}: {}", rank.rank, rank.host, self.unit.format(load))
        };
        Some(Finding {
            evidence: vec![line(busiest, most), line(idlest, least)],
            ranks: self
                .loads
                .iter()
                .filter(|(_, load)| is_excessive(*load))
                .map(|(rank, _)| rank.rank)
                .collect(),
            saves_s: (self.unit == Unit::Seconds).then_some(most - mean),
            ..Finding::new(FindingKind::Imbalance, text, Fix::Advice(advice(busiest).into()))
        })
    }
}

pub(super) fn find(observed: &Observed) -> Option<Finding> {
    if !observed.has_succeeded() {
        return None;
    }
    let spread = |name, unit, least_excess, load_of: fn(&Rank) -> f64| {
        let loads = observed.job.ranks.iter().map(|rank| (rank, load_of(rank))).collect();
        Spread { name, unit, loads, least_excess }
    };
    let of_work = match useful_time(observed) {
        Some(useful) => of_useful_time(observed, &useful),
        None => spread("CPU time", Unit::Seconds, LEAST_CPU_S, |rank| rank.user_s + rank.system_s)
            .finding(|_| SHARE_WORK),
    };
    let memory = spread("memory", Unit::Bytes, LEAST_BYTES, |rank| rank.peak_memory_bytes as f64);
    of_work.or_else(|| memory.finding(|_| SHARE_DATA))
}

/// Each rank's time outside MPI, if that is known. Ranks spin while they wait in MPI, so their
/// processor time would not show an imbalance.
fn useful_time(observed: &Observed) -> Option<Spread<'_>> {
    let load_of = |rank: &Rank| match observed
        .observed(rank)
        .filter(|counted| counted.used.uses_mpi)
    {
        Some(counted) => Some(counted.time.useful_s() * (1.0 - counted.used.load.waiting_share)),
        None => observed
            .trace
            .as_ref()
            .filter(|trace| trace.complete)?
            .compute_s
            .get(rank.rank as usize)
            .copied(),
    };
    let loads = observed
        .job
        .ranks
        .iter()
        .map(|rank| Some((rank, load_of(rank)?)))
        .collect::<Option<_>>()?;
    Some(Spread {
        name: "time outside MPI",
        unit: Unit::Seconds,
        loads,
        least_excess: LEAST_USEFUL_S,
    })
}

fn of_useful_time(observed: &Observed, useful: &Spread<'_>) -> Option<Finding> {
    let is_in_io =
        |rank: &Rank| observed.observed(rank).is_some_and(|it| it.time.io_s > it.time.compute_s);
    let mut finding =
        useful.finding(|busiest| if is_in_io(busiest) { SHARE_IO } else { SHARE_WORK })?;
    finding.at = observed.commonest_site(Habit::MpiTime, |_| true);
    if let Some(at) = &finding.at {
        finding.text += &format!(" The others wait for it in {}.", at.function);
    }
    Some(finding)
}
