//! `run --trace`: preloads the recorder on each node, and sums up what it wrote.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use regatta_node::{Observer, Setup, Workload};
use regatta_record::mpi::{Call, Mpi, Traffic};
use regatta_record::{Home, RunId};
use regatta_recorder::{CROWDED_VARIABLE, FOLDER_VARIABLE, LIBRARY};
use regatta_trace::{CallTotal, native};
use rustix::fs::MemfdFlags;

/// Traces the ranks of one node.
#[derive(Default)]
pub(crate) struct Tracer {
    folder: PathBuf,
    /// The recorder, where it lives in memory and not in a file.
    in_memory: Option<File>,
}

impl Tracer {
    /// Puts the recorder where the loader can map it, and returns its path.
    fn install(&mut self, dir: &Path) -> io::Result<PathBuf> {
        let executable = regatta_host::allows_execution(dir)?;
        // `LD_PRELOAD` has no way to quote its separators.
        if executable && !dir.to_string_lossy().contains([' ', ':']) {
            let path = dir.join("regatta-recorder.so");
            return fs::write(&path, LIBRARY).map(|()| path);
        }
        let file = File::from(rustix::fs::memfd_create("regatta-recorder", MemfdFlags::CLOEXEC)?);
        let file = self.in_memory.insert(file);
        file.write_all(LIBRARY)?;
        Ok(format!("/proc/{}/fd/{}", std::process::id(), std::os::fd::AsRawFd::as_raw_fd(file))
            .into())
    }
}

impl Observer for Tracer {
    fn prepare(&mut self, job: &Workload<'_>) -> Setup {
        self.folder = job.dir.join(Workload::KEPT_FOLDER);
        let mut setup = Setup::default();
        match fs::create_dir_all(&self.folder).and_then(|()| self.install(job.dir)) {
            Ok(library) => {
                setup.env.push(("LD_PRELOAD".into(), library.into()));
                setup.env.push((FOLDER_VARIABLE.into(), self.folder.clone().into()));
                setup.env.extend(
                    job.oversubscribed.then(|| (CROWDED_VARIABLE.into(), OsString::from("1"))),
                );
            }
            Err(cause) => {
                setup.warnings.push(format!("cannot trace in {}: {cause}", job.dir.display()))
            }
        }
        setup
    }

    fn finish(self: Box<Self>) -> serde_json::Value {
        // A file that cannot be compressed is still a trace.
        native::files(&self.folder)
            .unwrap_or_default()
            .par_iter()
            .for_each(|file| drop(native::seal(file)));
        serde_json::Value::Null
    }
}

/// The record's section for the traces that the nodes sent to `files`.
pub(crate) fn section(files: &Path) -> anyhow::Result<Mpi> {
    let none = "nothing was traced: no rank called MPI_Init or shmem_init in a shared library";
    anyhow::ensure!(native::files(files).is_ok_and(|files| !files.is_empty()), none);
    let trace = native::read(files)?;
    let (summary, seconds) = (trace.summary(), |nanos: u64| nanos as f64 / 1e9);
    let parallel =
        |call: &CallTotal| call.name.starts_with("MPI_") || call.name.starts_with("shmem_");
    let call = |CallTotal { name, count, bytes, nanos, .. }| Call {
        name,
        count,
        bytes,
        time_s: seconds(nanos),
    };
    let cells = summary.matrix.into_iter();
    let percentages =
        |row: &Vec<f32>| row.iter().map(|share| (share * 100.0).round() as u8).collect();
    Ok(Mpi {
        calls: summary.calls.into_iter().filter(parallel).map(call).collect(),
        span_s: seconds(summary.nanos),
        compute_s: summary.compute.into_iter().map(seconds).collect(),
        complete: trace.programs.iter().all(|program| !program.cut_short),
        ranks_per_row: summary.ranks_per_row,
        matrix: cells
            .map(|((from, to), t)| Traffic { from, to, messages: t.messages, bytes: t.bytes })
            .collect(),
        timeline: summary.timeline.iter().map(percentages).collect(),
    })
}

/// Whether a run has left a trace.
pub fn has_trace(home: &Home, run: &RunId) -> bool {
    native::files(&home.dir(run).join("files")).is_ok_and(|files| !files.is_empty())
}
