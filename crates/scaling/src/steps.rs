//! Cuts a recording into steps, which can be repeated or left out.
//!
//! A *step* ends at a point where every rank has no request open, has made the same number of
//! collectives, and has done the same share of both its sends and its receives. In a program whose
//! ranks all do alike, no message crosses such a point.

use std::ops::Range;

use regatta_trace::{Event, Op, Program};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::recording::Recording;

/// So many bytes take about as long as a message does by itself.
const BYTES_PER_MESSAGE: f64 = 8192.0;
/// A sample has at most so many stretches of steps, spread evenly over the run.
const MOST_STRETCHES: f64 = 16.0;
/// A stretch has about so many messages a rank at the least, so that ranks can drift apart in it.
const SHORTEST_STRETCH: f64 = 24.0;

/// What the mean rank communicates in one step of the program.
#[derive(Clone, Copy, Default)]
pub(crate) struct StepTraffic {
    pub(crate) messages: f64,
    pub(crate) collectives: f64,
    pub(crate) bytes: f64,
}

/// A recording's steps.
pub(crate) struct Steps {
    pub(crate) steps: Vec<StepTraffic>,
    /// For each rank, the index of the event that starts each step, and the number of its events.
    starts: Vec<Vec<usize>>,
}

/// How far a rank has come: its collectives, and its share of its messages in 2^40ths.
type Progress = (u64, u64);

/// The points at which a step could end for one rank, as the index of the next event.
fn quiet_points(program: &Program) -> FxHashMap<Progress, usize> {
    let count =
        |is: fn(&Op) -> bool| program.events().filter(|event| is(&event.op)).count() as u128;
    let all_sends = count(|op| matches!(op, Op::Send { .. } | Op::Put { .. } | Op::Get { .. }));
    let all_receives = count(|op| matches!(op, Op::Recv { .. }));
    let share = |done: u128, all: u128| (done << 40).checked_div(all).map(|share| share as u64);
    let mut points = FxHashMap::default();
    let mut open = FxHashSet::default();
    let [mut sends, mut receives] = [0, 0];
    let mut collectives = 0;
    for (index, Event { mut op, .. }) in program.events().enumerate() {
        match op {
            Op::Send { .. } | Op::Put { .. } | Op::Get { .. } => sends += 1,
            Op::Recv { .. } => receives += 1,
            Op::Collective { .. } => collectives += 1,
            Op::Wait { request, .. } => drop(open.remove(&request)),
            _ => continue,
        }
        if let Some(&mut request @ 1..) = op.request_mut() {
            open.insert(request);
        }
        let sent = share(sends, all_sends);
        let received = share(receives, all_receives);
        if open.is_empty() && sent.zip(received).is_none_or(|(sent, received)| sent == received) {
            points.entry((collectives, sent.or(received).unwrap_or(0))).or_insert(index + 1);
        }
    }
    points
}

impl Steps {
    pub(crate) fn of(recording: &Recording) -> Self {
        let programs = &recording.trace.programs;
        let mut common: Vec<_> = quiet_points(&programs[0]).into_keys().collect();
        for program in &programs[1..] {
            let points = quiet_points(program);
            common.retain(|progress| points.contains_key(progress));
        }
        common.sort_unstable();
        let mut steps = vec![StepTraffic::default(); common.len() + 1];
        let mut starts = Vec::new();
        let of_mean_rank = 1.0 / programs.len() as f64;
        for program in programs {
            let points = quiet_points(program);
            let mut own = vec![0];
            own.extend(common.iter().map(|progress| points[progress]));
            own.push(program.events().count());
            let mut events = program.events();
            for (step, bounds) in steps.iter_mut().zip(own.windows(2)) {
                for event in events.by_ref().take(bounds[1] - bounds[0]) {
                    step.add(&event.op, of_mean_rank);
                }
            }
            starts.push(own);
        }
        Self { steps, starts }
    }

    /// The indexes of the events that `rank` has in a step.
    pub(crate) fn events(&self, rank: u32, step: usize) -> Range<usize> {
        let starts = &self.starts[rank as usize];
        starts[step]..starts[step + 1]
    }

    /// The steps of a run with so many times more steps that have messages, and steps that have
    /// only collectives. Each is repeated in its place.
    pub(crate) fn repeated(&self, with_messages: f64, with_collectives: f64) -> Vec<usize> {
        let mut order = Vec::new();
        let mut owed = [0.5, 0.5];
        for (index, step) in self.steps.iter().enumerate() {
            let (owed, repeats) = if step.messages > 0.0 {
                (&mut owed[0], with_messages)
            } else if step.collectives > 0.0 {
                (&mut owed[1], with_collectives)
            } else {
                order.push(index);
                continue;
            };
            *owed += repeats;
            order.extend(std::iter::repeat_n(index, *owed as usize));
            *owed = owed.fract();
        }
        order
    }
}

impl StepTraffic {
    fn add(&mut self, op: &Op, share: f64) {
        let (count, bytes) = match *op {
            Op::Send { bytes, .. } | Op::Put { bytes, .. } | Op::Get { bytes, .. } => {
                (&mut self.messages, bytes)
            }
            Op::Collective { bytes, .. } => (&mut self.collectives, bytes),
            _ => return,
        };
        *count += share;
        self.bytes += share * bytes as f64;
    }
}

/// The steps that are replayed, out of a run that may be too long to replay whole.
pub(crate) struct Selection {
    pub(crate) order: Vec<usize>,
    /// How many times more the whole run communicates than these steps do.
    pub(crate) stretch: f64,
    /// The messages that each rank sends in these steps.
    pub(crate) messages: f64,
}

impl Selection {
    /// Evenly spread stretches of the steps in `order`, with about `budget` messages a rank in all.
    /// `messages` says how many a step has in the larger job.
    pub(crate) fn within(
        budget: f64,
        order: Vec<usize>,
        steps: &[StepTraffic],
        messages: impl Fn(&StepTraffic) -> f64,
    ) -> Self {
        let weight = |step: &StepTraffic| messages(step) + step.bytes / BYTES_PER_MESSAGE;
        let sum = |order: &[usize], of: &dyn Fn(&StepTraffic) -> f64| {
            order.iter().map(|&at| of(&steps[at])).sum::<f64>()
        };
        let all_messages = sum(&order, &messages);
        if all_messages <= budget {
            return Self { order, stretch: 1.0, messages: all_messages };
        }
        let all_weight = sum(&order, &weight);
        let stretches = (budget / SHORTEST_STRETCH).clamp(1.0, MOST_STRETCHES).floor();
        let share = budget / all_messages;
        let mut chosen = Vec::new();
        let mut passed = 0.0;
        // How much more the stretches that have begun should hold.
        let mut owed = 0.0;
        let mut begun = 0.0;
        for &index in &order {
            let own = weight(&steps[index]);
            passed += own;
            while begun < stretches
                && passed / all_weight * stretches >= begun + (1.0 - share) / 2.0
            {
                begun += 1.0;
                owed += share * all_weight / stretches;
            }
            if owed > 0.0 {
                owed -= own;
                chosen.push(index);
            }
        }
        Self {
            stretch: all_weight / sum(&chosen, &weight),
            messages: sum(&chosen, &messages),
            order: chosen,
        }
    }
}
