//! A program's addresses under every policy of bypass, and the source lines that matter.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;

use rayon::prelude::*;
use regatta_sim::machine::Cache;
use serde::Serialize;

use crate::accesses::Accesses;
use crate::bypass::Policy;
use crate::error::Error;
use crate::model::{Outcome, simulate, worth_bypassing};
use crate::valgrind::places;

/// What `regatta cache` finds. The names of the fields are the keys of its JSON.
#[derive(Debug, Serialize)]
pub struct Study {
    /// How many instructions ran.
    pub instructions: u64,
    /// How many loads and stores they made.
    pub accesses: u64,
    /// What each policy gives. The first bypasses nothing.
    pub policies: Vec<PolicyResult>,
    /// The places whose accesses the static policy bypasses, those with most misses first.
    pub lines: Vec<SourceLine>,
}

/// What the program does under one policy.
#[derive(Debug, Serialize)]
pub struct PolicyResult {
    /// The policy's name.
    pub name: &'static str,
    /// How long the program takes.
    pub cycles: u64,
    /// The data accesses that miss each level.
    pub misses: Vec<u64>,
    /// The accesses that go to memory and are not cached.
    pub bypassed: u64,
}

/// One place in the program, as it behaves with no bypass.
#[derive(Debug, Default, Serialize)]
pub struct SourceLine {
    /// A file and line, or else an object and offset, or else an address.
    pub place: String,
    /// Its loads and stores.
    pub accesses: u64,
    /// Those of them that go to memory.
    pub misses: u64,
}

impl Study {
    /// Simulates every policy. The static one bypasses the places of `bypass`, each `FILE:LINE` or
    /// `0xADDRESS`, or if there are none, the instructions whose bypass saves time.
    pub fn new(accesses: &Accesses, cache: &Cache, bypass: &[String]) -> Result<Self, Error> {
        if accesses.data() == 0 {
            return Err(Error::NoData);
        }
        let plain = simulate(accesses, cache, &Policy::None);
        let chosen = match bypass {
            [] => worth_bypassing(accesses, cache, &plain),
            names => instructions_at(names, accesses, &plain)?,
        };
        let lines = source_lines(&chosen, accesses, &plain);
        let others =
            [Policy::Static(chosen), Policy::ByInstruction, Policy::ByAddress, Policy::Recovering];
        let mut policies = vec![PolicyResult::new(&Policy::None, plain)];
        let result = |policy| PolicyResult::new(policy, simulate(accesses, cache, policy));
        policies.par_extend(others.par_iter().map(result));
        Ok(Self { instructions: accesses.instructions, accesses: accesses.data(), policies, lines })
    }
}

impl PolicyResult {
    fn new(policy: &Policy, Outcome { cycles, misses, bypassed, .. }: Outcome) -> Self {
        Self { name: policy.name(), cycles, misses, bypassed }
    }
}

/// The addresses of the instructions at the places that the user named.
fn instructions_at(
    names: &[String],
    accesses: &Accesses,
    plain: &Outcome,
) -> Result<Vec<u64>, Error> {
    let instructions: Vec<_> = plain.uses.keys().copied().collect();
    let places = places(accesses, &instructions);
    let mut chosen = Vec::new();
    for name in names {
        let address =
            name.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let before = chosen.len();
        for (&pc, place) in &places {
            if address == Some(pc) || Path::new(place).ends_with(name) {
                chosen.push(pc);
            }
        }
        if chosen.len() == before {
            return Err(Error::NoSuchPlace(name.clone()));
        }
    }
    Ok(chosen)
}

fn source_lines(instructions: &[u64], accesses: &Accesses, plain: &Outcome) -> Vec<SourceLine> {
    let mut by_place = BTreeMap::new();
    for (pc, place) in places(accesses, instructions) {
        let line =
            by_place.entry(place.clone()).or_insert(SourceLine { place, ..SourceLine::default() });
        line.accesses += plain.uses[&pc].accesses;
        line.misses += plain.uses[&pc].misses;
    }
    let mut lines: Vec<_> = by_place.into_values().collect();
    lines.sort_by_key(|line| Reverse(line.misses));
    lines
}
