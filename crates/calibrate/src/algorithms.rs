//! Finds out which algorithm a library uses for each size of block, from how long it takes.

use std::collections::BTreeMap;

use regatta_sim::machine::Algorithm;
use regatta_trace::Collective;

use crate::cases::{Case, errors};
use crate::draft::{Draft, Value};
use crate::error::Error;

/// An algorithm replaces the library's only where it takes this much off the mean logarithmic error.
const PREFERENCE_FOR_LIBRARY: f64 = 0.1;
/// The error that a change of algorithm from one size to the next must save. Libraries change seldom.
const COST_OF_A_CHANGE: f64 = 0.25;

/// An algorithm, or none for the library's own choice.
type Choice = Option<Algorithm>;

/// Sets rules for the sizes at which another algorithm than the library's explains `cases` better.
pub(crate) fn choose(draft: &mut Draft, cases: &[Case]) -> Result<(), Error> {
    for kind in Collective::ALL {
        let key = format!("mpi.algorithms.{}", kind.name());
        // On one node, algorithms that differ greatly on a network cannot be told apart.
        let of_kind: Vec<_> = cases.iter().copied().filter(|case| case.kind == kind).collect();
        if draft.is_given(&key) || of_kind.iter().all(|case| case.nodes == 1) {
            continue;
        }
        let others = Algorithm::all_for(kind).iter().copied().map(Some);
        let choices: Vec<Choice> = [None].into_iter().chain(others).collect();
        let mut costs: BTreeMap<u64, Vec<f64>> = BTreeMap::new();
        for &choice in &choices {
            let mut trial = draft.clone();
            trial.set(&key, rules(&[(0, choice)]));
            let handicap = if choice.is_some() { PREFERENCE_FOR_LIBRARY } else { 0.0 };
            for (bytes, error) in mean_by_size(&of_kind, &errors(&of_kind, &trial.machine()?)?) {
                costs.entry(bytes).or_default().push(error + handicap);
            }
        }
        let best = cheapest_sequence(costs.values());
        let by_size: Vec<_> =
            costs.keys().zip(best).map(|(&bytes, at)| (bytes, choices[at])).collect();
        if by_size.iter().any(|(_, choice)| choice.is_some()) || draft.get(&key).is_some() {
            draft.set(&key, rules(&by_size));
        }
    }
    Ok(())
}

/// The mean size of the errors at each size of block. Jobs on more nodes count for more.
fn mean_by_size(cases: &[Case], errors: &[f64]) -> BTreeMap<u64, f64> {
    let mut sums: BTreeMap<u64, (f64, f64)> = BTreeMap::new();
    for (case, error) in cases.iter().zip(errors) {
        let weight = f64::from(case.nodes);
        let (sum, weights) = sums.entry(case.bytes).or_default();
        *sum += weight * error.abs();
        *weights += weight;
    }
    sums.into_iter().map(|(bytes, (sum, weights))| (bytes, sum / weights)).collect()
}

/// Picks one column of each row, for the least sum of their costs and of changes of column.
fn cheapest_sequence<'a>(rows: impl Iterator<Item = &'a Vec<f64>>) -> Vec<usize> {
    let cheapest = |ways: &[(f64, Vec<usize>)]| {
        ways.iter().min_by(|a, b| a.0.total_cmp(&b.0)).cloned().unwrap_or_default()
    };
    // For each column, the cheapest sequence so far that ends in it, with its cost.
    let mut ways: Vec<(f64, Vec<usize>)> = Vec::new();
    for row in rows {
        ways.resize(row.len(), Default::default());
        let (least, best) = cheapest(&ways);
        for (column, (cost, sequence)) in ways.iter_mut().enumerate() {
            if least + COST_OF_A_CHANGE < *cost {
                *cost = least + COST_OF_A_CHANGE;
                sequence.clone_from(&best);
            }
            *cost += row[column];
            sequence.push(column);
        }
    }
    cheapest(&ways).1
}

/// The rules that make each choice from just above the size before it up to its own size.
fn rules(by_size: &[(u64, Choice)]) -> Value {
    let mut text = String::new();
    let mut from = 0;
    let mut runs = by_size.chunk_by(|a, b| a.1 == b.1).peekable();
    while let Some(run) = runs.next() {
        let (up_to, choice) = run[run.len() - 1];
        if let Some(name) = choice.and_then(|algorithm| toml::Value::try_from(algorithm).ok()) {
            let limit =
                if runs.peek().is_some() { format!("up_to = {up_to}, ") } else { String::new() };
            text += &format!("    {{ from = {from}, {limit}algorithm = {name} }},\n");
        }
        from = up_to + 1;
    }
    Value::Toml(format!("[\n{text}]"))
}
