//! Questions about how files came to be, across all the runs of a home.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs;

use serde::Serialize;

use super::catalogue::{Entry, Key, flows};
use super::rows::{Made, NEXT_LOG_EXTENSION, RESTART_LOG};
use super::stamp::{Condition, Stamp, Version};
use crate::{Error, Home, Record, RunId};

/// Records kept open at once, well under the usual limit on descriptors.
const MAX_OPEN: usize = 64;

/// One version of one file.
#[derive(Clone, Debug)]
pub struct Origin {
    /// The file as it was then.
    pub stamp: Stamp,
    /// How it compares now.
    pub condition: Condition,
    /// The position of the step that made it; an input from outside has none.
    pub step: Option<usize>,
}

/// A task in a history.
#[derive(Clone, Debug)]
pub struct HistoryTask {
    /// The run that it was part of.
    pub run: RunId,
    /// What it did.
    pub made: Made,
    /// The positions of its inputs among the history's files.
    pub inputs: Vec<usize>,
}

/// How one file was made, back to the inputs. The file itself is first, and nearer ones follow.
#[derive(Debug, Default)]
pub struct History {
    /// Every file that had a part in it.
    pub files: Vec<Origin>,
    /// Every task that did.
    pub steps: Vec<HistoryTask>,
    /// Records that might have had a part in it and could not be read.
    pub unreadable: Vec<Error>,
}

/// Looks through a home's flows for the tasks that made files, and keeps their records open.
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

    /// The task that made this very version of a file or, failing that, the latest that made one
    /// with the same contents.
    fn maker_of(&mut self, stamp: &Stamp) -> Option<(RunId, Made, Stamp)> {
        self.maker(&stamp.path, |other| other.has_attributes_of(stamp))
            .or_else(|| self.maker(&stamp.path, |other| other.has_content_of(stamp)))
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
        let restored = restored.and_then(|now| search.maker_of(&now)).map(|(.., stamp)| stamp);
        let mut stamps: Vec<Stamp> = restored.or(latest).into_iter().collect();
        let mut positions: HashMap<Stamp, usize> = stamps.iter().cloned().zip(0..).collect();
        let mut history = Self::default();
        let mut steps = HashMap::new();
        while let Some(stamp) = stamps.get(history.files.len()).cloned() {
            if !steps.contains_key(&stamp)
                && let Some((run, made, output)) = search.maker_of(&stamp)
            {
                if let Some(step) = steps.get(&output).copied() {
                    steps.insert(stamp.clone(), step);
                } else {
                    steps.insert(stamp.clone(), history.steps.len());
                    steps.extend(
                        made.outputs.iter().map(|output| (output.clone(), history.steps.len())),
                    );
                    let position = |input: &Stamp| {
                        *positions.entry(input.clone()).or_insert_with(|| {
                            stamps.push(input.clone());
                            stamps.len() - 1
                        })
                    };
                    history.steps.push(HistoryTask {
                        run,
                        inputs: made.inputs.iter().map(position).collect(),
                        made,
                    });
                }
            }
            history.files.push(Origin {
                condition: stamp.condition(),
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
    /// Its absolute path.
    pub path: String,
    /// The run that made it.
    pub run: RunId,
    /// The app that made it.
    pub procedure: String,
    /// Whether its own task ran there.
    pub direct: bool,
    /// Whether the script gave it no name.
    #[serde(skip)]
    pub is_unmapped: bool,
    /// How it compares now with what was made.
    pub condition: Condition,
}

/// Every file whose latest version depended on `site`, by path, and the records that could not be
/// read.
pub fn dependents_of_site(home: &Home, site: &str) -> Result<(Vec<Dependent>, Vec<Error>), Error> {
    let mut tainted = HashSet::<Version>::new();
    let mut watched = HashSet::from([Key::site(site)]);
    let mut latest = BTreeMap::new();
    let mut unreadable = Vec::new();
    for flow in flows(home)? {
        if !flow.may_hold_any(|key| watched.contains(&key)) {
            continue;
        }
        let visited = flow.each_task(false, |made| {
            let direct = made.site == site;
            let depends = direct
                || made.inputs.iter().flat_map(Stamp::versions).any(|it| tainted.contains(&it));
            for output in &made.outputs {
                latest.remove(&output.path);
                if depends {
                    watched.extend([Key::input(&output.path), Key::output(&output.path)]);
                    tainted.extend(output.versions());
                    let dependent = Dependent {
                        path: output.path.clone(),
                        run: flow.run.clone(),
                        procedure: made.procedure.clone(),
                        direct,
                        is_unmapped: made.unmapped.contains(&output.path),
                        condition: Condition::Unchanged,
                    };
                    latest.insert(output.path.clone(), (output.clone(), dependent));
                }
            }
        });
        unreadable.extend(visited.err());
    }
    let as_it_is_now =
        |(stamp, dependent): (Stamp, _)| Dependent { condition: stamp.condition(), ..dependent };
    Ok((latest.into_values().map(as_it_is_now).collect(), unreadable))
}

/// The flows that pruning must keep: those that can be resumed, and those that the history of a
/// file that still exists passes through. One whose record cannot be read is kept.
pub fn runs_to_keep(home: &Home) -> Result<BTreeSet<RunId>, Error> {
    let mut kept = BTreeSet::new();
    let mut wanted = HashSet::<Version>::new();
    let mut seen = HashSet::new();
    for flow in flows(home)?.into_iter().rev() {
        let log = home.dir(&flow.run).join(RESTART_LOG);
        let has_succeeded = home.header(&flow.run).is_ok_and(|header| header.exit_code == Some(0));
        let mut is_needed =
            !has_succeeded && log.exists() && !log.with_extension(NEXT_LOG_EXTENSION).exists();
        let visited = flow.each_task(true, |made| {
            let mut matters = false;
            for output in &made.outputs {
                let is_latest = seen.insert(Key::output(&output.path));
                let is_result = is_latest && !made.unmapped.contains(&output.path);
                matters |= is_result && fs::exists(&output.path).unwrap_or(true);
                for version in output.versions() {
                    matters |= wanted.remove(&version);
                }
            }
            if matters {
                is_needed = true;
                wanted.extend(made.inputs.iter().flat_map(Stamp::versions));
            }
        });
        if is_needed || visited.is_err() {
            kept.insert(flow.run);
        }
    }
    Ok(kept)
}
