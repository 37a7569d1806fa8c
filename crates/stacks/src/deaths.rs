//! Why ranks died: the stacks at their faults, and the kernel's kills for memory.

use std::collections::HashMap;

use regatta_node::{Observer, Setup, Workload};
use regatta_record::{NumberSet, Section};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::capture::{Activity, Capture, Group, Place};
use crate::crash::{self, FaultListener};
use crate::frame::Frame;
use crate::memory_cgroup::MemoryCgroup;

/// The name under which a node's result travels, beside those of other observers.
const OBSERVER: &str = "deaths";
/// The most different crashes that are kept.
const MOST_CRASHES: usize = 20;

/// Ranks that died of the same signal in the same place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Crash {
    /// Which ranks.
    pub ranks: NumberSet,
    /// The signal.
    pub signal: i32,
    /// The stack at the fault, innermost first.
    pub frames: Vec<Frame>,
    /// The innermost of those in the user's own code.
    pub at: Option<Frame>,
}

/// A node on which the kernel killed a process for lack of memory while the job ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OutOfMemory {
    /// The node.
    pub host: String,
    /// The limit of the job's cgroup there. With none, the node itself ran out.
    pub limit_bytes: Option<u64>,
    /// The most that was used under that limit.
    pub peak_bytes: Option<u64>,
}

/// What is known of why a job's ranks died, as its record keeps it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Deaths {
    /// The rank whose failure ended the job.
    pub first_rank: Option<u32>,
    /// The last lines that it wrote.
    pub last_lines: Vec<String>,
    /// The faults whose stacks could be read.
    pub crashes: Vec<Crash>,
    /// Where memory ran out.
    pub out_of_memory: Vec<OutOfMemory>,
}

impl Section for Deaths {
    const NAME: &'static str = "deaths";
}

impl Deaths {
    /// Merges what each node's [`DeathObserver`] gave, among the results of all observers.
    pub fn gather(observed: &[String]) -> Self {
        let mut all = Self::default();
        let named =
            observed.iter().filter_map(|text| serde_json::from_str::<(&str, Self)>(text).ok());
        for (_, node) in named.filter(|(name, _)| *name == OBSERVER) {
            all.out_of_memory.extend(node.out_of_memory);
            for crash in node.crashes {
                all.add_crash(crash);
            }
        }
        all
    }

    /// The stacks at the faults, if there are any.
    pub fn to_capture(&self) -> Option<Capture> {
        let group = |Crash { ranks, frames, at, .. }| {
            let place = Place { frames, at, activity: Activity::Crashed, ..Place::default() };
            Group { ranks, place, steady_s: 0.0 }
        };
        let groups: Vec<_> = self.crashes.iter().cloned().map(group).collect();
        (!groups.is_empty()).then(|| Capture { groups, other_threads: Vec::new() })
    }

    fn add_crash(&mut self, new: Crash) {
        let is_alike = |crash: &Crash| crash.signal == new.signal && crash.frames == new.frames;
        match self.crashes.iter().position(is_alike) {
            Some(index) => self.crashes[index].ranks.merge(&new.ranks),
            None if self.crashes.len() < MOST_CRASHES => self.crashes.push(new),
            None => {}
        }
    }
}

/// Watches a node's ranks for faults and for kills for memory. It costs them nothing until they die.
#[derive(Default)]
pub struct DeathObserver {
    host: String,
    listener: Option<FaultListener>,
    /// With the kills that it had counted when the job began.
    cgroup: Option<(MemoryCgroup, u64)>,
    ranks_by_pid: HashMap<u32, u32>,
}

impl Observer for DeathObserver {
    fn prepare(&mut self, workload: &Workload<'_>) -> Setup {
        self.host = workload.host.into();
        self.cgroup = MemoryCgroup::own().map(|cgroup| {
            let kills = cgroup.kills();
            (cgroup, kills)
        });
        let mut setup = Setup::default();
        let all_take_it = || workload.programs.iter().all(|program| crash::takes_handler(program));
        // Reading a preloaded program from outside its mirror would cost the shared file system.
        let within = workload.namespace.and_then(|it| it.run(|| Ok(all_take_it())).ok());
        if !within.unwrap_or_else(all_take_it) {
            tracing::info!("a crash will have no stack: the program cannot take the handler");
            return setup;
        }
        match FaultListener::start(workload.dir) {
            Ok(listener) => {
                setup.env.push(("LD_PRELOAD".into(), listener.library.clone().into()));
                self.listener = Some(listener);
            }
            Err(error) => {
                tracing::info!("a crash will have no stack: {}: {error}", workload.dir.display());
            }
        }
        setup
    }

    fn started(&mut self, rank: u32, pid: u32) {
        self.ranks_by_pid.insert(pid, rank);
    }

    fn finish(self: Box<Self>) -> Value {
        let mut deaths = Deaths::default();
        for fault in self.listener.iter().flat_map(FaultListener::faults) {
            // A child that a rank forked is that rank's own affair.
            let Some(&rank) = self.ranks_by_pid.get(&fault.pid) else { continue };
            deaths.add_crash(Crash {
                ranks: NumberSet::from_iter([rank]),
                signal: fault.signal,
                frames: fault.stack.frames,
                at: fault.stack.own_frame,
            });
        }
        if let Some((cgroup, kills_before)) = &self.cgroup
            && cgroup.kills() > *kills_before
        {
            let limit = cgroup.limit();
            deaths.out_of_memory.push(OutOfMemory {
                host: self.host.clone(),
                limit_bytes: limit.as_ref().map(|limit| limit.bytes),
                peak_bytes: limit.and_then(|limit| limit.peak_bytes),
            });
        }
        json!([OBSERVER, deaths])
    }
}
