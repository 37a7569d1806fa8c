//! The last stage of a task: checking that its inputs are as they were, moving its outputs to their
//! names, and only then writing down that it is done.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use regatta_record::flow::{Made, Outcome, Stamp};
use regatta_swift::{Diagnostic, Digest, Glob, Reply, RequestError, Work};
use rustc_hash::FxHashSet;

use super::active_task::{AdmittedTask, Execution, FileKind, Purpose, TaskFile};
use super::background::ReadResults;
use super::error::TaskError;
use super::products::{Presence, Product};
use super::state::Engine;
use crate::files::{self, Replacing};
use crate::identity::contents::{Content, ReadAs};
use crate::restart::{FinishedTask, FolderKey, NameId, Search};
use crate::scheduler::TaskId;
use crate::site::AttemptDirectory;

/// A task's outputs, once they have their names.
struct PlacedOutputs {
    /// The declared ones, and then those that the task's scans have found.
    outputs: Vec<TaskFile>,
    /// The attributes of each just before it was moved, if it is a plain file that was moved.
    before: Vec<Option<Metadata>>,
}

impl Engine<'_> {
    /// Runs a task that copies or writes its one output.
    pub(super) fn make_file(&mut self, id: TaskId, task: &AdmittedTask) {
        let (Some(files), Some(output)) = (&self.run_files, task.outputs.first().cloned()) else {
            return;
        };
        let directory = files.directory.join(format!("made-{}", id.0));
        let text =
            if let Work::Write(text) = &task.task.work { text.clone() } else { String::new() };
        let source = task.inputs.first().map(|input| input.real.path.clone());
        // A file that is about to be removed can give its contents away.
        let may_link = task
            .inputs
            .iter()
            .all(|it| it.kind == FileKind::Temporary && self.is_removed_after_use(&it.name));
        let make = move |path: &Path| match &source {
            Some(source) if may_link && fs::hard_link(source, path).is_ok() => Ok(()),
            Some(source) => files::copy(source, path),
            None => fs::write(path, &text),
        };
        let work = move || {
            let made = AttemptDirectory::create(directory).and_then(|attempt_directory| {
                files::with_parents(&attempt_directory.directory().join(&output.in_sandbox), make)?;
                Ok(attempt_directory)
            });
            made.map_err(TaskError::io("make", &output.name))
        };
        let started = self.now().as_secs_f64();
        self.in_background(work, move |engine, made| match made {
            Ok(attempt_directory) => {
                let ended = engine.now().as_secs_f64();
                let host = regatta_host::name();
                let commands = Vec::new();
                let execution = Execution {
                    software: Vec::new(),
                    site: None,
                    host,
                    commands,
                    started,
                    ended,
                    attempt: None,
                };
                engine.commit(id, attempt_directory, execution);
            }
            Err(error) => engine.conclude(id, Err(error.into())),
        });
    }

    /// Takes the outputs of a task that has succeeded, which lie in `attempt_directory`.
    pub(super) fn commit(
        &mut self,
        id: TaskId,
        attempt_directory: AttemptDirectory,
        execution: Execution,
    ) {
        let Some(active) = self.tasks.get_mut(&id) else { return };
        active.execution = Some(Box::new(execution));
        let inputs = self.inputs_to_verify(id);
        self.read_contents(inputs, move |engine, contents| {
            let placed = engine
                .verify_inputs(id, contents)
                .and_then(|()| engine.place_all(id, &attempt_directory));
            engine.sweep(attempt_directory);
            match placed {
                Ok(placed) => engine.hash_outputs(id, placed),
                Err(error) => engine.conclude(id, Err(error.into())),
            }
        });
    }

    fn place_all(
        &mut self,
        id: TaskId,
        attempt_directory: &AttemptDirectory,
    ) -> Result<PlacedOutputs, TaskError> {
        let mut placed = PlacedOutputs { outputs: Vec::new(), before: Vec::new() };
        let Some(active) = self.tasks.get(&id) else { return Ok(placed) };
        let task = active.admitted.clone();
        let is_remake = matches!(active.purpose, Purpose::Remake);
        placed.outputs.clone_from(&task.outputs);
        let found = match self.resumed_log.tasks.get(&task.key) {
            Some(earlier) if is_remake => earlier.found.clone(),
            _ => attempt_directory.found.iter().map(|path| Glob::mapped_name(path)).collect(),
        };
        placed.outputs.extend(found.into_iter().map(|name| self.locate(name)));
        if !is_remake {
            self.claim_found(&task, &placed.outputs[task.outputs.len()..])?;
        }
        let moved = self.outputs_to_move(&placed.outputs, is_remake);
        let mut sources = Vec::new();
        // Every output is checked before any is moved, so that a refusal changes nothing.
        for (output, is_moved) in placed.outputs.iter().zip(moved) {
            let source = attempt_directory.directory().join(&output.in_sandbox);
            sources.push(if is_moved {
                Some(self.check_place(&task, output, source)?)
            } else {
                None
            });
        }
        for (output, source) in placed.outputs.iter().zip(sources) {
            let before = match source {
                Some(source) => self.place(&task, output, source),
                None => Ok(None),
            };
            let before = before.map_err(TaskError::io("put in place the output", &output.name))?;
            placed.before.push(before);
        }
        Ok(placed)
    }

    /// Claims the outputs that a scan found. Those within a declared output are claimed with it.
    fn claim_found(&mut self, task: &AdmittedTask, found: &[TaskFile]) -> Result<(), TaskError> {
        let is_apart = |file: &&TaskFile| {
            !task.outputs.iter().any(|it| file.real.path.starts_with(&it.real.path))
        };
        self.claim_outputs(task, &found.iter().filter(is_apart).cloned().collect::<Vec<_>>())
    }

    /// Whether each output has to be moved. One within another moves with it, and a task that only
    /// makes a removed file again leaves its other outputs as they are.
    fn outputs_to_move(&self, outputs: &[TaskFile], is_remake: bool) -> Vec<bool> {
        let all: FxHashSet<&Path> = outputs.iter().map(|it| Path::new(&it.in_sandbox)).collect();
        let mut seen = FxHashSet::default();
        let has_to_move = |output: &TaskFile| {
            let presence = self.product(output.product()).map(|product| product.presence);
            let is_nested =
                Path::new(&output.in_sandbox).ancestors().skip(1).any(|it| all.contains(it));
            seen.insert(output.real.id)
                && !is_nested
                && !(is_remake && presence == Some(Presence::OnDisk))
        };
        outputs.iter().map(has_to_move).collect()
    }

    /// Checks again, now that it is about to happen, that an output may take its place.
    fn check_place(
        &mut self,
        task: &AdmittedTask,
        output: &TaskFile,
        path: PathBuf,
    ) -> Result<PendingMove, TaskError> {
        let made = fs::metadata(&path).map_err(TaskError::io("find the output", &output.name))?;
        let existing = fs::symlink_metadata(&output.real.path).ok();
        if existing.is_some() && output.kind == FileKind::Mapped && !output.real.is_device() {
            self.check_against_inputs(task, output, existing.as_ref())?;
            self.check_folder(task, output)?;
        }
        Ok(PendingMove { path, made, existing })
    }

    /// Moves one output to its name. If it is a plain file, gives the attributes that it had before.
    fn place(
        &mut self,
        task: &AdmittedTask,
        output: &TaskFile,
        PendingMove { path, made, existing }: PendingMove,
    ) -> std::io::Result<Option<Metadata>> {
        let place = &output.real.path;
        let followed = existing.as_ref().and_then(|_| fs::metadata(place).ok());
        if output.real.is_device()
            || followed.as_ref().is_some_and(|it| !it.is_file() && !it.is_dir())
        {
            return files::append_to_device(&path, place).map(|()| None);
        }
        if made.is_dir() {
            // A kill must not leave a folder that no log explains, so this comes first.
            let names: Vec<_> =
                files::files_below(&path)?.iter().map(|it| NameId::of(it)).collect();
            self.log_folder(FolderKey { path: output.real.id, maker: task.maker() }, &names);
        } else if output.kind == FileKind::Mapped
            && followed.as_ref().is_some_and(Metadata::is_file)
        {
            self.set_aside(task, output);
        }
        let replaces_folder = followed.is_some_and(|it| {
            (it.is_dir() && made.is_dir())
                || (output.kind == FileKind::Temporary && it.is_dir() != made.is_dir())
        });
        let replacing = if replaces_folder { Replacing::Anything } else { Replacing::File };
        files::place(&path, place, replacing)?;
        Ok(Some(made).filter(Metadata::is_file))
    }

    /// Keeps the file that `output` is about to replace until the run ends, unless its app made it.
    fn set_aside(&mut self, task: &AdmittedTask, output: &TaskFile) {
        if self.was_made_by(task, &output.real, Search::Latest) {
            return;
        }
        let Some(files) = &self.run_files else { return };
        let aside = files.directory.join(format!("replaced-{:x}", output.real.id));
        if fs::hard_link(&output.real.path, &aside).is_ok() {
            self.claims.displaced.insert(output.real.id, aside);
        }
    }

    fn hash_outputs(&mut self, id: TaskId, placed: PlacedOutputs) {
        let Some(active) = self.tasks.get(&id) else { return };
        let reading = ReadAs::NewOutput(active.admitted.maker());
        let paths = placed.outputs.iter().map(|output| (output.real.clone(), reading)).collect();
        self.read_contents(paths, move |engine, contents| {
            let result = engine.record_success(id, placed, contents);
            engine.conclude(id, result.map_err(RequestError::from));
        });
    }

    /// Writes down that a task is done: for the tasks after it, for `why`, and for a resume.
    fn record_success(
        &mut self,
        id: TaskId,
        placed: PlacedOutputs,
        contents: ReadResults,
    ) -> Result<Reply, TaskError> {
        let Some(active) = self.tasks.get(&id) else { return Ok(Reply::Unknown) };
        let task = active.admitted.clone();
        let is_forced = active.is_forced;
        let is_remake = matches!(active.purpose, Purpose::Remake);
        let site = active.execution.as_ref().and_then(|execution| execution.site);
        let position = task.sites.iter().position(|own| Some(*own) == site).unwrap_or(0);
        let fingerprint = active.fingerprints[position];
        let mut outputs = Vec::new();
        for ((file, before), content) in placed.outputs.iter().zip(placed.before).zip(contents) {
            let content = content.map_err(TaskError::io("read the output", &file.name))?;
            self.check_new_output(&task, file, before, &content)?;
            outputs.push((file, content));
        }
        let execution_id = match self.resumed_log.tasks.get(&task.key) {
            Some(earlier) if is_remake => earlier.execution_id,
            _ => fastrand::u64(..),
        };
        for (file, content) in &outputs {
            let presence = Presence::OnDisk;
            self.add_output(
                file,
                Product { hash: content.hash, execution_id, presence, is_forced },
            );
            self.programs.forget(file.real.id);
            self.program_hashes.remove(&file.real.id);
        }
        if !is_remake {
            self.add_external(&task, Product { is_forced, ..Product::external(execution_id) });
        }
        if let Some(output) = task.outputs.iter().find(|output| output.kind == FileKind::Mapped) {
            self.latest_output = Some(output.name.clone());
        }
        self.record_provenance(id, &outputs);
        let found: Vec<_> =
            placed.outputs[task.outputs.len()..].iter().map(|it| it.name.clone()).collect();
        let outputs = outputs.iter().map(|(_, content)| content.hash).collect();
        let finished = FinishedTask { fingerprint, execution_id, outputs, found };
        self.log_task(task.key, &finished);
        Ok(Reply::Made { found: finished.found })
    }

    /// Checks that what was hashed is what the task made, and that no task has read an older
    /// version in its place.
    fn check_new_output(
        &self,
        task: &AdmittedTask,
        output: &TaskFile,
        before: Option<Metadata>,
        content: &Content,
    ) -> Result<(), TaskError> {
        let now = &content.metadata;
        if before.is_some_and(|it| {
            it.len() != now.len() || (it.dev() == now.dev() && it.ino() != now.ino())
        }) {
            return Err(TaskError::ChangedDuringRun { name: output.name.clone() });
        }
        let inner = content.files.iter().flat_map(|files| files.iter());
        for (id, hash) in inner.map(|it| (it.id, it.hash)).chain([(output.real.id, content.hash)]) {
            if self.claims.inputs.get(&id).copied().flatten().is_some_and(|read| read != hash) {
                return Err(TaskError::ReadTooEarly { app: task.app(), name: output.name.clone() });
            }
        }
        Ok(())
    }

    fn record_provenance(&mut self, id: TaskId, outputs: &[(&TaskFile, Content)]) {
        let (Some(active), Some(files)) = (self.tasks.get(&id), &mut self.run_files) else {
            return;
        };
        let Some(execution) = &active.execution else { return };
        let task = &active.admitted.task;
        let stamp = |file: &TaskFile, content: &Content| match file.kind {
            FileKind::Url => Stamp::of(file.name.clone(), &content.metadata),
            _ => Stamp {
                content: Some(content.hash),
                ..Stamp::of(file.real.path.display().to_string(), &content.metadata)
            },
        };
        let mut seen = FxHashSet::default();
        let inputs = active.input_contents().filter(|(file, _)| seen.insert(file.real.id));
        let unmapped = outputs.iter().filter(|(file, _)| file.kind == FileKind::Temporary);
        files.recorder.made(&Made {
            unmapped: unmapped.map(|(file, _)| file.real.path.display().to_string()).collect(),
            procedure: task.procedure.to_string(),
            place: self.sources.place(task.span),
            arguments: task
                .arguments
                .iter()
                .map(|(name, it)| (name.to_string(), it.clone()))
                .collect(),
            commands: execution.commands.clone(),
            software: execution.software.clone(),
            site: execution
                .site
                .map(|site| self.config.sites[site.0].name.clone())
                .unwrap_or_default(),
            host: execution.host.clone(),
            started: files.started + execution.started,
            ended: files.started + execution.ended,
            inputs: inputs.map(|(file, content)| stamp(file, content)).collect(),
            outputs: outputs.iter().map(|(file, content)| stamp(file, content)).collect(),
        });
    }

    pub(super) fn log_task(&mut self, key: Digest, finished: &FinishedTask) {
        self.log_files();
        let log = self.run_files.as_mut().and_then(|files| files.log.as_mut());
        let result = log.map(|log| log.add_task(key, finished));
        self.warn_if_unlogged(result);
        if let Some(earlier) = self.resumed_log.tasks.get_mut(&key) {
            earlier.clone_from(finished);
        }
    }

    pub(super) fn log_folder(&mut self, key: FolderKey, names: &[NameId]) {
        let log = self.run_files.as_mut().and_then(|files| files.log.as_mut());
        let result = log.map(|log| log.add_folder(key, names));
        self.warn_if_unlogged(result);
        self.resumed_log.folders.entry(key).or_default().extend(names);
    }

    /// Logs the hashes that have been taken, so that no resume has to take them again.
    pub(super) fn log_files(&mut self) {
        let hashed = self.contents.take_unlogged();
        let log = self.run_files.as_mut().and_then(|files| files.log.as_mut());
        let result = log.map(|log| log.add_files(&hashed));
        self.warn_if_unlogged(result);
    }

    fn warn_if_unlogged(&mut self, result: Option<std::io::Result<()>>) {
        if let Some(Err(cause)) = result {
            let message =
                format!("cannot add to the restart log, so a resume would repeat work: {cause}");
            self.warn("log", Diagnostic::new(message));
        }
    }

    /// Ends a task that had to run, for good or ill.
    pub(super) fn conclude(&mut self, id: TaskId, result: Result<Reply, RequestError>) {
        let Some(active) = self.tasks.get_mut(&id) else { return };
        // One that still waits for an input has failed only because that did.
        let is_counted = active.admitted.is_app() && active.awaited == 0;
        let mut attempt = active.execution.take().and_then(|execution| execution.attempt);
        match &result {
            Ok(_) if is_counted => self.tally.done += 1,
            Ok(_) => {}
            Err(error) => {
                if is_counted {
                    self.tally.failed += 1;
                }
                // Its error comes by way of the evaluator, and no task may start in the meantime.
                self.has_stopped_submitting |= !self.config.lazy_errors;
                if let Some(attempt) = &mut attempt {
                    attempt.outcome = Outcome::Failed;
                    attempt.log.clone_from(&error.message);
                }
            }
        }
        if let Some((files, attempt)) = self.run_files.as_mut().zip(attempt) {
            files.recorder.attempt(attempt);
        }
        self.end_task(id, result);
    }

    /// Tells whoever waits for a task how it ended.
    pub(super) fn end_task(&mut self, id: TaskId, result: Result<Reply, RequestError>) {
        let Some(active) = self.tasks.remove(&id) else { return };
        if active.admitted.is_app() {
            let counts =
                self.ended_by_app.entry(active.admitted.task.procedure.clone()).or_default();
            match result {
                Ok(_) => counts.done += 1,
                Err(_) => counts.failed += 1,
            }
        }
        match active.purpose {
            Purpose::Script(request) => self.answer(request, result),
            Purpose::Target | Purpose::Remake => {
                for product in active.admitted.products() {
                    self.announce(product, result.as_ref().map(drop));
                }
            }
        }
    }
}

/// An output that is about to be moved to its name.
struct PendingMove {
    /// Where the task left it.
    path: PathBuf,
    /// The attributes of what is at that path.
    made: Metadata,
    /// What has its name now.
    existing: Option<Metadata>,
}
