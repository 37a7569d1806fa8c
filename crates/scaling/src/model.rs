//! What a program's recordings show about how it scales.

use regatta_sim::{Machine, Options, Prediction, replay};
use regatta_trace::Trace;

use crate::error::{Error, MAX_EXTENDED_RANKS};
use crate::extension::Extension;
use crate::farm::Farm;
use crate::grid::Grid;
use crate::grid_fit::GridRule;
use crate::laws::{Laws, Sample};
use crate::mapping::Mapping;
use crate::pattern::Pattern;
use crate::recording::Recording;
use crate::steps::Steps;
use crate::templates::{self, Detail};
use crate::totals;
use crate::trend::Problem;

/// About the most messages that are replayed for one size, which takes some seconds.
const REPLAYED_MESSAGES: f64 = 2e6;
/// About the most messages of a trace that is written whole.
const WRITTEN_MESSAGES: f64 = 5e7;
/// Recordings are of one program only if this share of their communicating calls are in both.
const SHARED_CALLS: f64 = 0.6;

/// A program, as its recordings show it.
pub struct Model {
    /// From the smallest up, with one for each size. There is at least one.
    samples: Vec<Sample>,
    /// Each sample's trace as it was recorded.
    traces: Vec<Trace>,
    grid_rule: Option<GridRule>,
    steps: Steps,
    problem: Problem,
    /// Whether the second largest recording shows the laws of that problem.
    uses_previous: bool,
    pub(crate) caveats: Vec<String>,
}

/// A larger job, and what its replay gave.
pub(crate) struct Replayed {
    pub(crate) extension: Extension,
    pub(crate) prediction: Prediction,
}

impl Model {
    /// Learns from named traces. `problem` is what the user says, if she does.
    pub fn new(
        mut recorded: Vec<(String, Trace)>,
        problem: Option<Problem>,
    ) -> Result<Self, Error> {
        recorded.sort_by_key(|(_, trace)| trace.ranks());
        let mut samples: Vec<Sample> = Vec::new();
        let mut traces = Vec::new();
        let mut caveats = Vec::new();
        for (name, mut trace) in recorded {
            trace.steady();
            let recording = Recording::new(name, &trace)?;
            let sample = Sample { pattern: Pattern::of(&recording), recording, grid: None };
            if let Some(smaller) = samples.last() {
                check_same_program(smaller, &sample)?;
                if smaller.recording.ranks() == trace.ranks() {
                    let [kept, other] = [smaller, &sample].map(|sample| &sample.recording.name);
                    caveats.push(format!("{other} has as many ranks as {kept}, and is not used"));
                    continue;
                }
            }
            samples.push(sample);
            traces.push(trace);
        }
        let largest = &samples.last().ok_or(Error::NothingKnown)?.recording;
        if largest.ranks() == 1 {
            return Err(Error::OneRank(largest.name.clone()));
        }
        let steps = Steps::of(largest);
        let grid_rule = align_grids(&mut samples);
        let mut model = Self {
            samples,
            traces,
            grid_rule,
            steps,
            problem: Problem::Fixed,
            uses_previous: true,
            caveats,
        };
        model.settle_problem(problem);
        Ok(model)
    }

    fn settle_problem(&mut self, stated: Option<Problem>) {
        let seen = self.laws().compute_exponent().map(Problem::of_exponent);
        self.problem = stated.or(seen).unwrap_or(Problem::Fixed);
        let largest = self.template().recording.name.clone();
        if seen.is_some_and(|seen| seen != self.problem) {
            self.uses_previous = false;
            self.caveats.push(format!(
                "the recordings show the other kind of problem, so only {largest} is used"
            ));
        } else if self.samples.len() == 1 {
            let assumed = if stated.is_none() { ", and takes the problem to be fixed" } else { "" };
            self.caveats.push(format!(
                "one recording cannot show how the work changes with the ranks{assumed}"
            ));
        }
        if let Some(grid) = self.template().grid
            && grid.extents.contains(&2)
        {
            self.caveats.push(format!(
                "a grid of {grid} ranks hides part of its pattern; record one with at least 3 along each axis"
            ));
        }
    }

    fn template(&self) -> &Sample {
        &self.samples[self.samples.len() - 1]
    }

    pub(crate) fn laws(&self) -> Laws<'_> {
        let previous = if self.uses_previous { self.samples.iter().rev().nth(1) } else { None };
        Laws { template: self.template(), previous, problem: self.problem }
    }

    /// Whether the problem is fixed or grows with the ranks.
    pub fn problem(&self) -> Problem {
        self.problem
    }

    /// Who talks to whom, in a few words, such as `periodic grid of 3 dimensions`.
    pub fn pattern(&self) -> String {
        self.template().pattern.to_string()
    }

    /// The traces that the model uses, from the smallest up.
    pub(crate) fn traces(&self) -> &[Trace] {
        &self.traces[if self.uses_previous { 0 } else { self.traces.len() - 1 }..]
    }

    /// The grid for `ranks` ranks if the pattern has one, or else why it cannot have that many.
    pub(crate) fn fit(&self, ranks: u32) -> Result<Option<Grid>, Error> {
        let fits = |ranks: u32| match (&self.template().pattern, &self.grid_rule) {
            (Pattern::Butterfly, _) => ranks.is_power_of_two(),
            (_, Some(rule)) => rule.grid(ranks).is_some(),
            _ => true,
        };
        if ranks > MAX_EXTENDED_RANKS {
            return Err(Error::TooManyRanks(ranks));
        }
        if ranks == 1 && matches!(self.template().pattern, Pattern::Star) {
            return Err(Error::NoWorkers);
        }
        if !fits(ranks) {
            let below = (1..ranks).rev().find(|&size| fits(size)).unwrap_or(1);
            let above = (ranks..=2 * MAX_EXTENDED_RANKS).find(|&size| fits(size)).unwrap_or(below);
            return Err(Error::NoFit { pattern: self.pattern(), ranks, below, above });
        }
        Ok(self.grid_rule.as_ref().and_then(|rule| rule.grid(ranks)))
    }

    /// The whole trace of the program on `ranks` ranks, checked by a replay on `machine`.
    pub fn extend(&self, ranks: u32, machine: &Machine) -> Result<Extension, Error> {
        let (extension, _) =
            self.first_that_runs(ranks, WRITTEN_MESSAGES, machine, Options::default())?;
        if extension.stretch > 1.0 && !extension.by_totals {
            return Err(Error::TooLargeToWrite(ranks));
        }
        Ok(extension)
    }

    /// Replays the program on `ranks` ranks: a recording of that size, or else an extension.
    pub(crate) fn replay(
        &self,
        ranks: u32,
        machine: &Machine,
        options: Options,
    ) -> Result<Replayed, Error> {
        let (extension, prediction) =
            self.first_that_runs(ranks, REPLAYED_MESSAGES, machine, options)?;
        Ok(Replayed { extension, prediction })
    }

    /// Tries ways to write the job, from the most faithful down, until one can finish.
    fn first_that_runs(
        &self,
        ranks: u32,
        budget: f64,
        machine: &Machine,
        options: Options,
    ) -> Result<(Extension, Prediction), Error> {
        let failed = |cause| Error::Replay { ranks, cause };
        let run = |extension: Extension| {
            replay(&extension.trace, machine, options).map(|prediction| (extension, prediction))
        };
        if let Some(recorded) = self.traces().iter().find(|trace| trace.ranks() == ranks) {
            return run(Extension::whole(recorded.clone())).map_err(failed);
        }
        let grid = self.fit(ranks)?;
        let laws = self.laws();
        let pattern = &laws.template.pattern;
        if ranks > 1 && !matches!(pattern, Pattern::Unknown) {
            let farm = matches!(pattern, Pattern::Star).then(|| Farm::find(&laws)).flatten();
            let recorded_ranks = laws.template.recording.ranks();
            let mapping =
                Mapping::new(pattern, recorded_ranks, ranks, grid, laws.root_has_own_duties());
            let details = [Detail::Everything, Detail::NoTags, Detail::NoTagsOrBlocking];
            let copies = details.into_iter().filter_map(|detail| {
                templates::extend(&laws, &self.steps, &mapping, budget, detail)
            });
            for extension in farm.map(|farm| farm.extend(&laws, ranks)).into_iter().chain(copies) {
                match run(extension) {
                    Err(regatta_sim::Error::Deadlock(_)) => {}
                    outcome => return outcome.map_err(failed),
                }
            }
        }
        run(totals::extend(&laws, ranks, budget)).map_err(failed)
    }
}

/// Gives each sample its grid, with the axes of the largest, and returns the rule that they follow.
fn align_grids(samples: &mut [Sample]) -> Option<GridRule> {
    let grid_of = |sample: &Sample| match &sample.pattern {
        Pattern::Grid(fit) => Some(fit.grid),
        _ => None,
    };
    let (largest, smaller) = samples.split_last()?;
    let smaller: Vec<_> = smaller.iter().filter_map(grid_of).collect();
    let template = grid_of(largest)?;
    let rule = GridRule::new(template, &smaller);
    for sample in samples {
        // The largest recording shows best which axes wrap round.
        sample.grid =
            grid_of(sample).map(|grid| Grid { periodic: template.periodic, ..rule.aligned(grid) });
    }
    Some(rule)
}

fn check_same_program(smaller: &Sample, larger: &Sample) -> Result<(), Error> {
    let different = |difference| {
        let [first, second] = [smaller, larger].map(|sample| sample.recording.name.clone());
        Err(Error::DifferentPrograms { first, second, difference })
    };
    if smaller.recording.trace.in_flops != larger.recording.trace.in_flops {
        return different("one counts flops and the other time".to_owned());
    }
    if smaller.recording.ranks() == 1 {
        return Ok(());
    }
    let [before, after] = [smaller, larger].map(|sample| sample.recording.communicating_calls());
    if (before.intersection(&after).count() as f64)
        < SHARED_CALLS * before.union(&after).count() as f64
    {
        let in_one: Vec<_> = before.symmetric_difference(&after).copied().take(4).collect();
        return different(format!("only one of them calls {}", in_one.join(", ")));
    }
    if !larger.pattern.could_grow_from(&smaller.pattern, smaller.recording.ranks()) {
        return different(format!(
            "one is a {} and the other a {}",
            smaller.pattern, larger.pattern
        ));
    }
    Ok(())
}
