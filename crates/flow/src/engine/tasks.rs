//! A task's way through the engine: skipped or started, then committed or failed.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::{fs, io};

use regatta_record::flow::{Made, Stamp};
use regatta_swift::{
    Diagnostic, Digest, File, Glob, Location, Refusal, Reply, Task, Ticket, Work, sandbox_path,
};
use rustc_hash::FxHashSet;

use super::{Engine, cannot};
use crate::files;
use crate::restart::Entry;
use crate::scheduler::TaskId;
use crate::site::{Input, Landing, version_of};

/// Who is waiting for a task.
pub(super) enum Purpose {
    Script(Ticket),
    /// It finished in an earlier run, and these temporary outputs are needed again.
    Revival(Vec<String>),
}

/// A task that has been asked for and has not ended.
pub(super) struct Job {
    pub(super) task: Rc<Task>,
    pub(super) purpose: Purpose,
    /// How many of its inputs are still being fetched or made again.
    pub(super) missing: usize,
    /// Filled in once none is missing, with each file once.
    pub(super) inputs: Vec<(Input, Stamp)>,
    fingerprint: Digest,
    pub(super) failures: u32,
    pub(super) last_failure: Option<Refusal>,
}

/// What a task's provenance says about where it ran.
pub(super) struct Whereabouts {
    pub(super) site: String,
    pub(super) host: String,
    pub(super) commands: Vec<String>,
    /// Seconds since the run began.
    pub(super) started: f64,
}

/// Names a task in the restart log: by its outputs, which survives edits to the script, or else by
/// its call.
fn key_of(task: &Task) -> Digest {
    let start = if task.outputs.is_empty() { task.id } else { Digest::default() };
    task.outputs.iter().fold(start, |key, output| key.text(&output.name))
}

/// Changes if the task would do anything else, or would start from anything else.
fn fingerprint_of(task: &Task, versions: impl Iterator<Item = u64>) -> Digest {
    let work = match &task.work {
        Work::Commands(commands) => commands.iter().fold(key_of(task), |digest, command| {
            let words =
                [&command.program].into_iter().chain(&command.arguments).map(String::as_str);
            let streams =
                command.streams.iter().map(|stream| stream.as_deref().unwrap_or_default());
            words.chain(streams).fold(digest.number(command.arguments.len() as u64), Digest::text)
        }),
        Work::Copy => key_of(task),
        Work::Write(text) => key_of(task).text(text),
    };
    versions.chain(task.externals.iter().copied()).fold(work, Digest::number)
}

/// What stands for an input in a fingerprint, if not its size and time. A temporary file may be
/// gone, so it goes by the task that made it.
fn fixed_version(file: &File, name: &str) -> Option<u64> {
    match Location::of(name) {
        Location::Url(url) => Some(Digest::default().text(&url).short()),
        Location::Local(_) => file.is_temporary().then(|| file.version()),
    }
}

fn local_path(name: &str) -> Result<PathBuf, Refusal> {
    match Location::of(name) {
        Location::Local(path) => Ok(path),
        Location::Url(url) => Err(format!("an output cannot be written to the URL `{url}`").into()),
    }
}

fn missing_input(task: &Task, name: &str, cause: &io::Error) -> Refusal {
    let mut refusal =
        Refusal::from(format!("`{}` cannot read its input `{name}`: {cause}", task.procedure));
    let path = Path::new(name);
    let siblings = fs::read_dir(Path::new(".").join(path.with_file_name("")))
        .into_iter()
        .flatten()
        .take(10_000);
    let names = siblings.filter_map(|entry| {
        Some(path.with_file_name(entry.ok()?.file_name()).display().to_string())
    });
    refusal.notes.extend(
        regatta_swift::closest(name, names).map(|near| format!("help: did you mean `{near}`?")),
    );
    refusal
}

impl Engine<'_> {
    pub(super) fn admit(&mut self, ticket: Ticket, task: Rc<Task>) {
        let is_app = u64::from(matches!(task.work, Work::Commands(_)));
        if let Err(refusal) = self.check(&task) {
            self.tally.failed += is_app;
            return self.answer(ticket, Err(refusal));
        }
        if let Some(reply) = self.recall(&task) {
            self.tally.skipped += is_app;
            return self.answer(ticket, Ok(reply));
        }
        if self.books.is_none() {
            self.tally.done += is_app;
            if let Work::Commands(commands) = &task.work {
                commands.iter().for_each(|command| {
                    self.console.detail(|| super::attempts::command_line(command))
                });
            }
            return self.answer(ticket, Ok(Reply::Made { version: 1, found: Vec::new() }));
        }
        let id = self.add_job(task, Purpose::Script(ticket));
        self.gather_inputs(id);
    }

    pub(super) fn add_job(&mut self, task: Rc<Task>, purpose: Purpose) -> TaskId {
        self.jobs_made += 1;
        let job = Job {
            task,
            purpose,
            missing: 0,
            inputs: Vec::new(),
            fingerprint: Digest::default(),
            failures: 0,
            last_failure: None,
        };
        self.jobs.insert(TaskId(self.jobs_made), job);
        TaskId(self.jobs_made)
    }

    /// The faults that need no file to be looked at.
    fn check(&mut self, task: &Task) -> Result<(), Refusal> {
        self.sites_for(task)?;
        for output in task.outputs.iter().filter(|output| !output.is_temporary) {
            let (name, path) = (&output.name, local_path(&output.name)?);
            if !self.claimed.insert(Digest::default().text(&sandbox_path(name)).short())
                && !path.starts_with("/dev")
            {
                let warning = Diagnostic::at(
                    task.span,
                    format!("`{name}` is the output of more than one task"),
                );
                self.warn(
                    "shared output",
                    warning.note("whichever ends last replaces the others' work"),
                );
            }
        }
        Ok(())
    }

    /// The answer that an earlier run gave, if it still holds.
    fn recall(&mut self, task: &Rc<Task>) -> Option<Reply> {
        let entry = self
            .finished
            .remove(&Some(task).filter(|_| !self.finished.is_empty()).map(|task| key_of(task))?)?;
        let version = |file: &File| {
            let name = file.name();
            fixed_version(file, &name)
                .or_else(|| Some(version_of(&fs::metadata(local_path(&name).ok()?).ok()?)))
        };
        let versions: Vec<u64> = task.inputs.iter().map(version).collect::<Option<_>>()?;
        let is_gone = |name: &String| !local_path(name).is_ok_and(|path| path.exists());
        let gone: Vec<_> = task.outputs.iter().filter(|output| is_gone(&output.name)).collect();
        let is_current = entry.fingerprint == fingerprint_of(task, versions.into_iter());
        if !is_current
            || gone.iter().any(|output| !output.is_temporary)
            || entry.found.iter().any(is_gone)
        {
            return None;
        }
        gone.iter().for_each(|output| self.supply.owe(&output.name, task));
        Some(Reply::Made { version: entry.fingerprint.short(), found: entry.found })
    }

    /// Starts a job whose inputs are all on this host.
    pub(super) fn launch(&mut self, id: TaskId) {
        let Some(task) = self.jobs.get(&id).map(|job| job.task.clone()) else { return };
        let started = self.stamp_inputs(id, &task).and_then(|()| match &task.work {
            Work::Commands(_) => self.offer(id, &task),
            _ => self.produce(id, &task),
        });
        started.unwrap_or_else(|refusal| self.conclude(id, Err(refusal)));
    }

    fn stamp_inputs(&mut self, id: TaskId, task: &Task) -> Result<(), Refusal> {
        let (mut inputs, mut versions, mut paths) = (Vec::new(), Vec::new(), FxHashSet::default());
        for file in &task.inputs {
            let name = file.name();
            let (source, url) = match Location::of(&name) {
                Location::Local(path) => (path, None),
                Location::Url(url) => (self.download_path(&url), Some(url)),
            };
            let metadata =
                fs::metadata(&source).map_err(|cause| missing_input(task, &name, &cause))?;
            let source = self.resolver.absolute(&source);
            let stamp = Stamp::of(url.unwrap_or_else(|| source.display().to_string()), &metadata);
            versions.push(fixed_version(file, &name).unwrap_or_else(|| version_of(&metadata)));
            let path = sandbox_path(&name);
            if paths.insert(path.clone()) {
                inputs.push((
                    Input { source, path, bytes: stamp.bytes, version: version_of(&metadata) },
                    stamp,
                ));
            }
        }
        if let Some(output) = task
            .outputs
            .iter()
            .find(|output| !paths.is_empty() && paths.contains(&sandbox_path(&output.name)))
        {
            return Err(format!(
                "`{}` is both an input and an output of `{}`",
                output.name, task.procedure
            )
            .into());
        }
        if let Some(job) = self.jobs.get_mut(&id) {
            (job.inputs, job.fingerprint) = (inputs, fingerprint_of(task, versions.into_iter()));
        }
        Ok(())
    }

    /// Moves the outputs to their names, and only then writes down that the task is done.
    pub(super) fn commit(
        &mut self,
        id: TaskId,
        landing: &Landing,
        whereabouts: Whereabouts,
    ) -> Result<Reply, Refusal> {
        let now = self.now().as_secs_f64();
        let (Some(job), Some(books)) = (self.jobs.get(&id), &mut self.books) else {
            return Ok(Reply::Unknown);
        };
        let task = &job.task;
        let found: Vec<String> = landing.found.iter().map(|path| Glob::mapped_name(path)).collect();
        let names: Vec<&String> = match &job.purpose {
            Purpose::Script(_) => {
                task.outputs.iter().map(|output| &output.name).chain(&found).collect()
            }
            Purpose::Revival(names) => names.iter().collect(),
        };
        let (mut outputs, mut placed) = (Vec::new(), FxHashSet::default());
        for name in names.into_iter().filter(|name| placed.insert(sandbox_path(name))) {
            let path = local_path(name)?;
            let moved = files::place(&landing.directory().join(sandbox_path(name)), &path)
                .and_then(|()| fs::metadata(&path));
            let metadata = moved.map_err(cannot("put in place the output", name))?;
            outputs.push(Stamp::of(self.resolver.absolute(&path).display().to_string(), &metadata));
        }
        if let Some(output) = task.outputs.iter().find(|output| !output.is_temporary) {
            self.latest_output = Some(output.name.clone());
        }
        books.recorder.made(&Made {
            procedure: task.procedure.to_string(),
            place: self.sources.place(task.span),
            arguments: task
                .arguments
                .iter()
                .map(|(name, value)| (name.to_string(), value.clone()))
                .collect(),
            commands: whereabouts.commands,
            site: whereabouts.site,
            host: whereabouts.host,
            started: books.started + whereabouts.started,
            ended: books.started + now,
            inputs: job.inputs.iter().map(|(_, stamp)| stamp.clone()).collect(),
            outputs,
        });
        let entry = Entry { fingerprint: job.fingerprint, found };
        if let Some(Err(cause)) = books.log.as_mut().map(|log| log.add(key_of(task), &entry)) {
            self.warn(
                "log",
                Diagnostic::new(format!(
                    "cannot add to the restart log, so a resume would repeat work: {cause}"
                )),
            );
        }
        Ok(Reply::Made { version: entry.fingerprint.short(), found: entry.found })
    }

    /// Ends a job, for good or ill.
    pub(super) fn conclude(&mut self, id: TaskId, result: Result<Reply, Refusal>) {
        let Some(job) = self.jobs.remove(&id) else { return };
        if matches!(job.task.work, Work::Commands(_)) {
            *(if result.is_ok() { &mut self.tally.done } else { &mut self.tally.failed }) += 1;
        }
        match job.purpose {
            Purpose::Script(ticket) => self.answer(ticket, result),
            Purpose::Revival(names) => {
                names.into_iter().for_each(|name| self.arrive(name, result.clone().map(drop)))
            }
        }
    }
}
