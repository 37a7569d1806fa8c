//! Merges the results of all nodes into a run's record.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use regatta_record::Writer;
use regatta_record::io::{Io, Source, add_gap};
use regatta_record::profile::Profile;
use regatta_record::usage::Usage;
use regatta_trace::Summary;

use crate::node_result::NodeResult;
use crate::options::Options;
use crate::{searches, trace};

/// Stacks that a record keeps of all nodes together.
pub(crate) const MOST_STACKS: usize = 10_000;
/// Warnings that the user is shown.
const MOST_WARNINGS: usize = 5;

/// What the observers of several nodes, or of several tasks, add up to.
#[derive(Default)]
pub struct Results {
    /// The I/O account.
    pub io: Io,
    /// The time, processors and memory of the ranks.
    pub usage: Usage,
    /// The sampled stacks, if any were asked for and taken.
    pub profile: Option<Profile>,
    trace: Option<Summary>,
    pub(crate) warnings: BTreeSet<String>,
    /// How many results were added, and how many of them had an I/O account.
    nodes: usize,
    nodes_with_account: usize,
}

impl Results {
    /// Adds up what observers gave. Those with nothing to tell are passed over.
    pub fn of(observed: &[String]) -> Self {
        let mut results = Self::default();
        for result in observed.iter().filter_map(|text| serde_json::from_str(text).ok()) {
            results.add_node(result);
        }
        results
    }

    fn add_node(&mut self, result: NodeResult) {
        self.nodes += 1;
        self.nodes_with_account += usize::from(result.io.source != Source::Proc);
        self.io.merge(result.io);
        self.usage.merge(result.usage);
        self.warnings.extend(result.warnings);
        if let Some(summary) = result.trace {
            self.trace.get_or_insert_default().merge(summary);
        }
        if let Some(profile) = result.profile {
            self.profile.get_or_insert_default().merge(profile, MOST_STACKS);
        }
    }

    /// Writes the sections of a run that has ended, and returns what the user must be warned of.
    pub fn record(mut self, options: &Options, writer: &Writer) -> Vec<String> {
        if self.nodes == 0 {
            return Vec::new();
        }
        for (program, search) in &mut self.io.searches {
            let store = searches::store_to_bind(Path::new(program), search);
            search.store = store.map(|path| path.to_string_lossy().into());
            search.despite_bind = options.bind;
        }
        self.io.is_preloaded = options.is_preloaded;
        let mut warnings = Vec::from_iter(self.unseen(options));
        warnings.extend(std::mem::take(&mut self.warnings).into_iter().take(MOST_WARNINGS));
        self.put_sections(writer);
        warnings
    }

    /// Why a trace or spans are missing, or incomplete. A report says so by itself.
    fn unseen(&self, options: &Options) -> Option<String> {
        if !options.trace && options.otlp.is_none() {
            return None;
        }
        let why = self.usage.gaps.first();
        if self.usage.ranks.iter().all(|rank| !rank.uses_mpi) {
            return Some(match why {
                Some(why) => format!("nothing was traced. {why}"),
                None => {
                    "nothing was traced: no rank started a shared MPI or OpenSHMEM library".into()
                }
            });
        }
        let trace = self.trace.as_ref();
        let missing =
            trace.and_then(|all| (0..all.ranks).find(|rank| !all.compute.contains_key(rank)));
        missing.map(|rank| format!("the trace of rank {rank} is missing")).or_else(|| why.cloned())
    }

    fn put_sections(mut self, writer: &Writer) {
        if (1..self.nodes).contains(&self.nodes_with_account) {
            let gap = format!(
                "Only {} of {} nodes are counted here.",
                self.nodes_with_account, self.nodes
            );
            add_gap(&mut self.io.gaps, gap);
        }
        self.usage.sort();
        writer.put(self.io);
        writer.put(self.usage);
        if let Some(profile) = self.profile {
            writer.put(profile);
        }
        if let Some(summary) = &self.trace {
            writer.put(trace::section(summary));
        }
    }
}

/// Keeps the record of a live run up to date, from a thread of its own, so that there is a report
/// while the job runs and after a kill. Clones share the thread.
#[derive(Clone)]
pub struct Progress(Sender<Update>);

enum Update {
    /// What an observer has seen so far.
    Seen(String),
    /// Asks the thread to write no more. It drops the sender when it has stopped.
    Stop(Sender<()>),
}

impl Progress {
    /// The nodes' results arrive at about the same time, and are merged this long after the first.
    const GATHERING: Duration = Duration::from_millis(500);

    /// Starts the thread. If it cannot start, the record is only written at the run's end.
    pub fn start(writer: Writer) -> Self {
        let (updates, inbox) = mpsc::channel();
        let thread = std::thread::Builder::new().name("progress".into());
        if let Err(error) = thread.spawn(move || Self::keep_record(&writer, &inbox)) {
            tracing::warn!("the record will not be kept up to date: {error}");
        }
        Self(updates)
    }

    /// Takes what an observer has seen so far, in place of what it sent before.
    pub fn update(&self, observed: String) {
        let _ = self.0.send(Update::Seen(observed));
    }

    /// Returns once nothing more will be written, so that the last results are not overwritten.
    pub fn stop(&self) {
        let (sender, stopped) = mpsc::channel();
        if self.0.send(Update::Stop(sender)).is_ok() {
            let _ = stopped.recv();
        }
    }

    fn keep_record(writer: &Writer, inbox: &Receiver<Update>) {
        // By the first rank of each node.
        let mut latest: BTreeMap<u32, NodeResult> = BTreeMap::new();
        let mut due: Option<Instant> = None;
        let mut gathering = Self::GATHERING;
        loop {
            let pause =
                due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
            match inbox.recv_timeout(pause) {
                Ok(Update::Seen(observed)) => {
                    let Ok(result) = serde_json::from_str::<NodeResult>(&observed) else {
                        continue;
                    };
                    latest.insert(result.usage.ranks.first().map_or(0, |first| first.rank), result);
                    due.get_or_insert(Instant::now() + gathering);
                }
                Ok(Update::Stop(_stopped)) => return,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {}
            }
            if due.take_if(|due| Instant::now() >= *due).is_some() {
                let began = Instant::now();
                let mut results = Results::default();
                for result in latest.values() {
                    results.add_node(result.clone());
                }
                results.put_sections(writer);
                // With very many nodes, merging takes at most a tenth of the time.
                gathering = Self::GATHERING.max(began.elapsed() * 10);
            }
        }
    }
}
