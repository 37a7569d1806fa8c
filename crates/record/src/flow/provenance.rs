//! Questions about how files came to be, across all the runs of a home.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;

use serde::Serialize;

use super::catalogue::{Entry, Key, flows};
use super::{Made, NEXT_LOG_EXTENSION, RESTART_LOG, Stamp};
use crate::{Error, Home, Record, RunId};

/// Records kept open at once, well under the usual limit on descriptors.
const MAX_OPEN: usize = 64;

/// How a file compares with the stamp that a run took of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    Unchanged,
    /// Its size or modification time differs.
    Changed,
    Missing,
    /// It is a URL, and is not checked.
    Remote,
}

impl Condition {
    fn of(stamp: &Stamp) -> Self {
        match fs::metadata(&stamp.path) {
            _ if !stamp.path.starts_with('/') => Self::Remote,
            Ok(now) if Stamp::of(stamp.path.clone(), &now) == *stamp => Self::Unchanged,
            Ok(_) => Self::Changed,
            Err(_) => Self::Missing,
        }
    }
}

/// One version of one file.
#[derive(Clone, Debug)]
pub struct Origin {
    pub stamp: Stamp,
    pub condition: Condition,
    /// The position of the step that made it; an input from outside has none.
    pub step: Option<usize>,
}

/// A task in a history.
#[derive(Clone, Debug)]
pub struct Step {
    pub run: RunId,
    pub made: Made,
    /// Positions among the history's files.
    pub inputs: Vec<usize>,
}

/// How one file was made, back to the inputs. The file itself is first, and nearer ones follow.
#[derive(Debug, Default)]
pub struct History {
    pub files: Vec<Origin>,
    pub steps: Vec<Step>,
    /// Records that might have had a part in it and could not be read.
    pub unreadable: Vec<Error>,
}

struct Search {
    flows: Vec<Entry>,
    open: HashMap<usize, Record>,
    unreadable: BTreeMap<usize, Error>,
}

impl Search {
    /// The latest task with an output at `path` that `accepts`, and that output.
    fn maker(
        &mut self,
        path: &str,
        accepts: impl Fn(&Stamp) -> bool,
    ) -> Option<(RunId, Made, Stamp)> {
        let key = Key::output(path);
        for (at, flow) in self.flows.iter().enumerate().rev().filter(|(_, flow)| flow.may_hold(key))
        {
            if self.unreadable.contains_key(&at) {
                continue;
            }
            if self.open.len() >= MAX_OPEN {
                self.open.clear();
            }
            let record = self.open.remove(&at).map_or_else(|| flow.open(), Ok);
            let makers =
                record.and_then(|record| flow.makers(self.open.entry(at).or_insert(record), path));
            for made in
                makers.map_err(|error| self.unreadable.insert(at, error)).unwrap_or_default()
            {
                if let Some(output) = made
                    .outputs
                    .iter()
                    .find(|output| output.path == path && accepts(output))
                    .cloned()
                {
                    return Some((flow.run.clone(), made, output));
                }
            }
        }
        None
    }
}

impl History {
    /// The history of the file at the absolute `path`. It has no files if no run made one there.
    pub fn of(home: &Home, path: &str) -> Result<Self, Error> {
        let mut search =
            Search { flows: flows(home)?, open: HashMap::new(), unreadable: BTreeMap::new() };
        // A file that is older than the latest one made may be an earlier version, put back.
        let now = fs::metadata(path).ok().map(|now| Stamp::of(path.into(), &now));
        let latest = search.maker(path, |_| true).map(|(.., stamp)| stamp);
        let restored = now.filter(|now| {
            latest.as_ref().is_some_and(|latest| now.modified_ns < latest.modified_ns)
        });
        let restored = restored.filter(|now| search.maker(path, |stamp| stamp == now).is_some());
        let mut stamps: Vec<Stamp> = restored.or(latest).into_iter().collect();
        let mut positions: HashMap<Stamp, usize> = stamps.iter().cloned().zip(0..).collect();
        let (mut history, mut steps) = (Self::default(), HashMap::new());
        while let Some(stamp) = stamps.get(history.files.len()).cloned() {
            if !steps.contains_key(&stamp)
                && let Some((run, made, _)) = search.maker(&stamp.path, |other| *other == stamp)
            {
                steps.extend(
                    made.outputs.iter().map(|output| (output.clone(), history.steps.len())),
                );
                let position = |input: &Stamp| {
                    *positions.entry(input.clone()).or_insert_with(|| {
                        stamps.push(input.clone());
                        stamps.len() - 1
                    })
                };
                history.steps.push(Step {
                    run,
                    inputs: made.inputs.iter().map(position).collect(),
                    made,
                });
            }
            history.files.push(Origin {
                condition: Condition::of(&stamp),
                step: steps.get(&stamp).copied(),
                stamp,
            });
        }
        history.unreadable = search.unreadable.into_values().collect();
        Ok(history)
    }
}

/// A file that was made on a site, or from something that was.
#[derive(Clone, Debug, Serialize)]
pub struct Dependent {
    pub path: String,
    pub run: RunId,
    pub procedure: String,
    /// Whether its own task ran there.
    pub direct: bool,
    pub condition: Condition,
}

/// Every file whose latest version depended on `site`, by path, and the records that could not be
/// read.
pub fn dependents_of_site(home: &Home, site: &str) -> Result<(Vec<Dependent>, Vec<Error>), Error> {
    let (mut tainted, mut watched) = (HashSet::<Stamp>::new(), HashSet::from([Key::site(site)]));
    let (mut latest, mut unreadable) = (BTreeMap::new(), Vec::new());
    for flow in flows(home)? {
        if !flow.may_hold_any(|key| watched.contains(&key)) {
            continue;
        }
        let visited = flow.each_task(false, |made| {
            let direct = made.site == site;
            let depends = direct || made.inputs.iter().any(|input| tainted.contains(input));
            for output in &made.outputs {
                latest.remove(&output.path);
                if depends {
                    watched.extend([Key::input(&output.path), Key::output(&output.path)]);
                    tainted.insert(output.clone());
                    latest.insert(
                        output.path.clone(),
                        (output.clone(), flow.run.clone(), made.procedure.clone(), direct),
                    );
                }
            }
        });
        unreadable.extend(visited.err());
    }
    let dependent = |(stamp, run, procedure, direct): (Stamp, _, _, _)| Dependent {
        condition: Condition::of(&stamp),
        path: stamp.path,
        run,
        procedure,
        direct,
    };
    Ok((latest.into_values().map(dependent).collect(), unreadable))
}

/// The flows that pruning must keep: those that can be resumed, and those that the history of a
/// file that still exists passes through. One whose record cannot be read is kept.
pub fn runs_to_keep(home: &Home) -> Result<BTreeSet<RunId>, Error> {
    let (mut kept, mut wanted, mut seen) =
        (BTreeSet::new(), HashSet::<Stamp>::new(), HashSet::new());
    for flow in flows(home)?.into_iter().rev() {
        let log = home.dir(&flow.run).join(RESTART_LOG);
        let has_succeeded = home.header(&flow.run).is_ok_and(|header| header.exit_code == Some(0));
        let mut is_needed =
            !has_succeeded && log.exists() && !log.with_extension(NEXT_LOG_EXTENSION).exists();
        let visited = flow.each_task(true, |made| {
            let mut matters = false;
            for output in &made.outputs {
                let is_latest = seen.insert(Key::output(&output.path));
                matters |= wanted.remove(output)
                    || (is_latest && fs::exists(&output.path).unwrap_or(true));
            }
            if matters {
                is_needed = true;
                wanted.extend(made.inputs.iter().cloned());
            }
        });
        if is_needed || visited.is_err() {
            kept.insert(flow.run);
        }
    }
    Ok(kept)
}
