//! The observer behind `--report`, `--trace`, `--profile` and `--otlp`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use regatta_node::{MemoryFolder, Namespace, Observer, ProgressSink, Setup, Workload};
use regatta_record::io::add_gap;
use regatta_recorder::RankMemory;
use regatta_recorder::counters::{COUNTERS_VARIABLE, MEMORY_NAME};
use regatta_stacks::Sampler;
use serde_json::{Value, json};

use crate::monitor::{Monitor, Scope};
use crate::mounts::Mounts;
use crate::node_result::NodeResult;
use crate::options::Options;
use crate::preload::Preload;
use crate::probe::Probe;
use crate::rank::{ObservedRank, RankSettings};
use crate::{limits, spans, trace};

/// Observes the ranks of one node, or one task.
pub(crate) struct NodeObserver {
    options: Options,
    /// None until it is prepared, and if the recorder could not be put in place.
    recording: Option<Recording>,
    /// None unless the options need it.
    probe: Option<Probe>,
    sampler: Option<Sampler>,
}

/// The recorder at work.
struct Recording {
    /// Keeps the recorder's file in place.
    _preload: Preload,
    settings: RankSettings,
    monitor: Monitor,
    /// The ranks that have their counters, and whose processes are being started.
    starting: BTreeMap<u32, ObservedRank>,
    /// The workload's own folder.
    folder: PathBuf,
    /// Holds the counters of ranks that cannot open our descriptors.
    counters_folder: Option<MemoryFolder>,
}

impl Recording {
    /// Makes counters that a rank can open, in `namespace` too.
    fn new_counters(&mut self, rank: u32, namespace: Option<&Namespace>) -> io::Result<RankMemory> {
        let namespace = match namespace {
            Some(namespace) if namespace.hides_our_descriptors() => namespace,
            _ => return RankMemory::new(),
        };
        let folder = match &mut self.counters_folder {
            Some(folder) => folder,
            None => {
                let path = self.folder.canonicalize()?.join("counters");
                let folder = namespace.memory_folder(path)?;
                self.counters_folder.insert(folder)
            }
        };
        let name = format!("{MEMORY_NAME}-{rank}");
        let file = folder.create(&name)?;
        RankMemory::in_file(file.into(), folder.path.join(name))
    }
}

impl NodeObserver {
    pub(crate) fn new(options: Options) -> Self {
        Self { options, recording: None, probe: None, sampler: None }
    }

    fn start_recording(&self, workload: &Workload<'_>, setup: &mut Setup) -> io::Result<Recording> {
        let preload = Preload::install(workload)?;
        let trace_folder: Option<PathBuf> =
            self.options.trace.then(|| workload.dir.join(Workload::KEPT_FOLDER));
        if let Some(folder) = &trace_folder {
            std::fs::create_dir_all(folder)?;
        }
        let export = self.options.otlp.clone().and_then(|collector| {
            spans::start_export(collector, workload)
                .inspect_err(|error| setup.warnings.push(format!("no spans will be sent: {error}")))
                .ok()
        });
        let settings = RankSettings {
            mounts: Mounts::read(),
            trace_folder,
            wants_spans: export.is_some(),
            is_oversubscribed: workload.oversubscribed,
        };
        let monitor = Monitor::start(Scope {
            host: workload.host.into(),
            own_folder: workload.dir.into(),
            settings: settings.clone(),
            batch_cpus: limits::batch_cpus(workload.env),
            has_asked_for_cores: self.options.has_asked_for_cores,
            export,
        })?;
        setup.env.extend(preload.variables());
        Ok(Recording {
            _preload: preload,
            settings,
            monitor,
            starting: BTreeMap::new(),
            folder: workload.dir.into(),
            counters_folder: None,
        })
    }
}

impl Observer for NodeObserver {
    fn prepare(&mut self, workload: &Workload<'_>) -> Setup {
        let mut setup = Setup::default();
        match self.start_recording(workload, &mut setup) {
            Ok(recording) => self.recording = Some(recording),
            Err(cause) => {
                let folder = workload.dir.display();
                setup
                    .warnings
                    .push(format!("the job runs without the recorder: {folder}: {cause}"));
            }
        }
        if self.options.needs_probe() {
            self.probe = Some(Probe::open(&mut setup));
        }
        if self.options.profile {
            self.sampler =
                Sampler::start().map_err(|error| setup.warnings.push(error.to_string())).ok();
        }
        setup
    }

    fn report_progress_to(&mut self, sink: ProgressSink) {
        if let Some(recording) = &self.recording {
            recording.monitor.report_progress_to(sink);
        }
    }

    fn variables_of(
        &mut self,
        rank: u32,
        namespace: Option<&Namespace>,
    ) -> Vec<(OsString, OsString)> {
        let Some(recording) = &mut self.recording else { return Vec::new() };
        match recording.new_counters(rank, namespace) {
            Ok(counters) => {
                let observed = ObservedRank::new(rank, counters, &recording.settings);
                recording.starting.insert(rank, observed);
            }
            Err(error) => tracing::warn!("rank {rank} has no counters: {error}"),
        }
        // An empty path keeps the rank from counting in the memory of a run that this one is inside.
        let path = recording.starting.get(&rank).map_or("".as_ref(), |rank| rank.counters.path());
        let name = std::ffi::OsStr::from_bytes(COUNTERS_VARIABLE.to_bytes());
        vec![(name.into(), path.into())]
    }

    fn started(&mut self, rank: u32, pid: u32) {
        if let Some(sampler) = &self.sampler {
            sampler.add(rank, pid);
        }
        if let Some(recording) = &mut self.recording
            && let Some(mut rank) = recording.starting.remove(&rank)
        {
            rank.threads.follow(pid);
            recording.monitor.add(rank);
        }
    }

    fn finish(self: Box<Self>) -> Value {
        let mut result = NodeResult::default();
        if let Some(recording) = self.recording {
            match recording.monitor.finish() {
                Some(finished) => result = finished,
                None => add_gap(
                    &mut result.io.gaps,
                    "A node's counters could not be read in time.".into(),
                ),
            }
            if let Some(folder) = &recording.settings.trace_folder {
                trace::sum_up_and_seal(folder, &mut result);
            }
        }
        if let Some(probe) = self.probe {
            probe.add_to(&mut result);
        }
        match self.sampler.map(Sampler::finish).transpose() {
            Ok(profile) => result.profile = profile,
            Err(error) => result.warnings.push(error.to_string()),
        }
        json!(result)
    }
}
