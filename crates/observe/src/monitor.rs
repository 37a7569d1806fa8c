//! The thread that reads a node's counters and looks at its ranks. It reads the job's programs too,
//! so a hung file system can hold it, and the agent never waits for it without a deadline.

use std::io;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use regatta_node::ProgressSink;
use regatta_record::NumberSet;
use regatta_record::io::{File, Folder, add_gap, keep_heaviest};
use regatta_record::usage::{NodeUsage, Usage};
use regatta_watch::SpanExport;
use rustix::time::{ClockId, clock_gettime};
use serde_json::json;

use crate::call_sites::CallSites;
use crate::node_result::NodeResult;
use crate::rank::{ObservedRank, RankSettings, seconds, unix_nanos};
use crate::searches::Searches;
use crate::threads::Demand;
use crate::{account, limits, spans};

/// How long a finished job waits for its result.
const PATIENCE: Duration = Duration::from_secs(30);
const FIRST_LOOK: Duration = Duration::from_millis(20);
/// Looks are an eighth of the job's age apart, within these limits.
const SHORTEST_LOOK_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_LOOK_INTERVAL: Duration = Duration::from_secs(2);
/// Looks are further apart if they would take more than one part in so many of one processor.
const LOOK_SHARE: u32 = 200;
const FIRST_PROGRESS: Duration = Duration::from_secs(1);
/// With the two seconds between a record's snapshots, a kill loses less than ten.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// The files, and as many folders, that each node lists while the job runs.
const PROGRESS_PATHS: usize = 200;
/// A rank's queue holds what it can call in this time, at three million calls a second.
const SPAN_INTERVAL: Duration = Duration::from_millis(20);

/// What the monitor is told of its workload.
pub(crate) struct Scope {
    pub(crate) host: String,
    /// The folder of the observers' own files.
    pub(crate) own_folder: PathBuf,
    pub(crate) settings: RankSettings,
    /// The processors that a batch job holds on the node.
    pub(crate) batch_cpus: NumberSet,
    /// Whether the ranks hold the cores that they are bound to.
    pub(crate) has_asked_for_cores: bool,
    pub(crate) export: Option<SpanExport>,
}

enum Message {
    Rank(Box<ObservedRank>),
    ProgressSink(ProgressSink),
}

/// The agent's handle on the thread.
pub(crate) struct Monitor {
    /// Dropping this tells the thread that the workload has ended.
    messages: Sender<Message>,
    result: Receiver<NodeResult>,
}

impl Monitor {
    pub(crate) fn start(scope: Scope) -> io::Result<Self> {
        let (messages, inbox) = mpsc::channel();
        let (outbox, result) = mpsc::channel();
        std::thread::Builder::new().name("monitor".into()).spawn(move || {
            let mut node = Node::new(scope);
            node.watch(&inbox);
            // The agent may have given up waiting.
            let _ = outbox.send(node.finish());
        })?;
        Ok(Self { messages, result })
    }

    /// Adds a rank that has started.
    pub(crate) fn add(&self, rank: ObservedRank) {
        let _ = self.messages.send(Message::Rank(Box::new(rank)));
    }

    /// Has a result sent to `sink` every few seconds.
    pub(crate) fn report_progress_to(&self, sink: ProgressSink) {
        let _ = self.messages.send(Message::ProgressSink(sink));
    }

    /// The last result, unless the thread is stuck.
    pub(crate) fn finish(self) -> Option<NodeResult> {
        drop(self.messages);
        self.result.recv_timeout(PATIENCE).ok()
    }
}

/// The thread's own state.
struct Node {
    scope: Scope,
    ranks: Vec<ObservedRank>,
    sink: Option<ProgressSink>,
    searches: Searches,
    call_sites: CallSites,
}

fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl Node {
    fn new(scope: Scope) -> Self {
        Self {
            searches: Searches::new(scope.own_folder.clone()),
            scope,
            ranks: Vec::new(),
            sink: None,
            call_sites: CallSites::default(),
        }
    }

    /// Returns when the workload has ended.
    fn watch(&mut self, inbox: &Receiver<Message>) {
        let began = Instant::now();
        let mut look_due = began + FIRST_LOOK;
        let mut progress_due = began + FIRST_PROGRESS;
        loop {
            let mut pause = look_due.min(progress_due).saturating_duration_since(Instant::now());
            if let Some(export) = &self.scope.export {
                spans::forward(&self.ranks, export);
                pause = pause.min(SPAN_INTERVAL);
            }
            match inbox.recv_timeout(pause) {
                Ok(Message::Rank(rank)) => {
                    let position = self.ranks.partition_point(|other| other.rank < rank.rank);
                    self.ranks.insert(position, *rank);
                }
                Ok(Message::ProgressSink(sink)) => self.sink = Some(sink),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if Instant::now() >= look_due {
                let before = thread_time();
                self.look();
                let least = (thread_time() - before) * LOOK_SHARE;
                let usual =
                    (began.elapsed() / 8).clamp(SHORTEST_LOOK_INTERVAL, LONGEST_LOOK_INTERVAL);
                look_due = Instant::now() + usual.max(least);
                self.searches.model_new_programs(&self.ranks);
            }
            if Instant::now() >= progress_due {
                self.report_progress();
                progress_due = Instant::now() + began.elapsed().min(PROGRESS_INTERVAL);
            }
        }
    }

    fn look(&mut self) {
        let looks = Vec::from_iter(self.ranks.iter().map(|rank| rank.threads.look()));
        let demand = Demand::of(&looks);
        for (rank, look) in self.ranks.iter_mut().zip(&looks) {
            let age_s = rank.age_s();
            rank.threads.add(look, &demand, age_s);
        }
    }

    fn report_progress(&mut self) {
        if self.ranks.is_empty() {
            return;
        }
        let Some(sink) = self.sink.clone() else { return };
        let mut result = self.result();
        result.io.more_files |= keep_heaviest(&mut result.io.files, PROGRESS_PATHS, File::weight);
        keep_heaviest(&mut result.io.folders, PROGRESS_PATHS, Folder::weight);
        sink(json!(result).to_string());
    }

    fn finish(mut self) -> NodeResult {
        let export = self.scope.export.take();
        let mut result = self.result();
        if let Some(export) = export {
            result.warnings = spans::finish(&self.ranks, export);
        }
        result
    }

    /// What has been seen so far.
    fn result(&mut self) -> NodeResult {
        let mut usage = self.usage();
        let mut io =
            account::of_ranks(&self.ranks, &self.scope.settings.mounts, &self.scope.own_folder);
        io.searches = self.searches.of_ranks(&self.ranks);
        self.call_sites.add_to(&mut usage, &self.ranks, &io);
        NodeResult { io, usage, ..NodeResult::default() }
    }

    fn usage(&self) -> Usage {
        let mut usage = Usage { read_at: seconds(unix_nanos()), ..Usage::default() };
        let mut held_cpus = self.scope.batch_cpus.clone();
        for rank in &self.ranks {
            let used = rank.usage(&self.scope.host);
            for call in rank.calls(used.wall_s) {
                usage.add_call(call);
            }
            for gap in rank.gaps() {
                add_gap(&mut usage.gaps, gap);
            }
            if self.scope.has_asked_for_cores {
                held_cpus.merge(rank.threads.cpus());
            }
            usage.ranks.push(used);
        }
        usage.mpi_library = self.ranks.iter().find_map(ObservedRank::mpi_library);
        usage.nodes.push(NodeUsage {
            host: self.scope.host.clone(),
            memory_limit_bytes: limits::memory_limit(),
            held_cores: limits::cores_of(&held_cpus),
            is_oversubscribed: self.scope.settings.is_oversubscribed,
        });
        usage
    }
}
