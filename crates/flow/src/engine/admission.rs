//! The first stage of a task: locating its files, and making sure that its outputs harm nothing.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};
use std::rc::Rc;
use std::{fs, iter};

use regatta_swift::{Diagnostic, Digest, Location, RequestError, RequestId, Task, sandbox_path};
use smallvec::SmallVec;

use super::active_task::{ActiveTask, AdmittedTask, FileKind, Purpose, TaskFile};
use super::claims::OutputStage;
use super::error::TaskError;
use super::state::{Engine, Step};
use crate::config::keys::{APP_OPTIONS, profile_key, suggest_key};
use crate::files::{self, Replacing};
use crate::identity::fingerprint::{commands_of, task_key};
use crate::identity::paths::{Inode, PathId, RealPath, is_within};
use crate::restart::Search;
use crate::scheduler::TaskId;

impl Engine<'_> {
    /// Takes on a task that the script has asked for.
    pub(super) fn admit(&mut self, request: RequestId, task: Box<Task>) {
        let is_app = !commands_of(&task).is_empty();
        match self.check_task(task) {
            Ok(admitted) if self.selection.targets.is_empty() => {
                self.start_task(admitted, Purpose::Script(request));
            }
            Ok(admitted) => self.admit_for_targets(request, admitted),
            Err(error) => {
                if is_app {
                    self.tally.failed += 1;
                }
                self.has_stopped_submitting |= !self.config.lazy_errors;
                self.answer(request, Err(error.into()));
            }
        }
    }

    pub(super) fn start_task(&mut self, admitted: Rc<AdmittedTask>, purpose: Purpose) {
        self.task_count += 1;
        let id = TaskId(self.task_count);
        self.tasks.insert(id, ActiveTask::new(admitted, purpose));
        self.steps.push_back(Step::Prepare(id));
    }

    /// Finds the file of a name that the script has chosen.
    pub(super) fn locate(&mut self, name: String) -> TaskFile {
        let (path, kind) = match Location::of(&name) {
            Location::Local(path) => (path, FileKind::Mapped),
            Location::Url(url) => {
                let directory = self.run_files.as_ref().map_or(Path::new(""), |it| &it.directory);
                (
                    directory.join(format!("download-{}", Digest::default().text(&url))),
                    FileKind::Url,
                )
            }
        };
        TaskFile { in_sandbox: sandbox_path(&name), real: self.resolver.resolve(&path), name, kind }
    }

    /// Finds a file that the script has left unmapped.
    pub(super) fn locate_temporary(&mut self, name: String) -> TaskFile {
        let mut file = self.locate(name);
        if file.kind == FileKind::Mapped {
            file.kind = FileKind::Temporary;
        }
        file
    }

    fn check_task(&mut self, mut task: Box<Task>) -> Result<Rc<AdmittedTask>, TaskError> {
        self.check_profile_keys(&mut task);
        let (sites, provisions) = self.provide(&task)?;
        let mut inputs = Vec::with_capacity(task.inputs.len());
        for input in &task.inputs {
            let name = input.name();
            // An empty name would stand for the whole folder where the flow runs.
            if name.is_empty() {
                return Err(TaskError::NamelessInput { app: task.procedure.to_string() });
            }
            inputs.push(if input.is_temporary() {
                self.locate_temporary(name)
            } else {
                self.locate(name)
            });
        }
        let mut outputs = Vec::with_capacity(task.outputs.len());
        for output in &task.outputs {
            let name = output.name.clone();
            outputs.push(if output.is_temporary {
                self.locate_temporary(name)
            } else {
                self.locate(name)
            });
        }
        let mapped =
            outputs.iter().filter(|it| it.kind == FileKind::Mapped && !it.real.is_device());
        let key = task_key(&task, mapped.map(|output| output.real.id));
        let admitted = AdmittedTask { task, inputs, outputs, key, sites, provisions };
        self.check_streams(&admitted)?;
        self.claim_outputs(&admitted, &admitted.outputs)?;
        Ok(Rc::new(admitted))
    }

    /// Gives the keys of a task's `profile` lines their usual spelling, and warns of unknown ones.
    fn check_profile_keys(&mut self, task: &mut Task) {
        for (key, _) in &mut task.profile {
            match profile_key(key) {
                Some(usual) => *key = usual,
                None if self.warned.contains(key) => {}
                None => {
                    let message = format!("the profile key `{key}` is not known, and is ignored");
                    self.warn(
                        key,
                        suggest_key(Diagnostic::at(task.span, message), key, APP_OPTIONS),
                    );
                }
            }
        }
    }

    /// Makes `outputs` the task's own, unless one of them would harm an input or another output.
    pub(super) fn claim_outputs(
        &mut self,
        task: &AdmittedTask,
        outputs: &[TaskFile],
    ) -> Result<(), TaskError> {
        let mut claims = SmallVec::<[_; 2]>::new();
        for output in outputs.iter().filter(|output| !output.real.is_device()) {
            if output.kind == FileKind::Url {
                return Err(TaskError::OutputIsUrl(output.name.clone()));
            }
            let folders = self.resolver.folders_above(&output.real);
            if output.kind == FileKind::Mapped {
                let existing = self.what_is_at(&output.real, folders.first());
                self.check_against_inputs(task, output, existing.as_ref())?;
                if existing.is_some() {
                    self.claims.occupied_outputs.insert(output.real.id);
                }
            }
            let stage_of = |folder| self.claims.outputs.get(folder).copied();
            if self.claims.outputs.contains_key(&output.real.id) {
                return Err(TaskError::SharedOutput { name: output.name.clone() });
            }
            if self.claims.folders_with_outputs.contains(&output.real.id)
                || folders.iter().any(|folder| stage_of(folder) == Some(OutputStage::Claimed))
            {
                return Err(TaskError::NestedOutput { name: output.name.clone() });
            }
            claims.push((output.real.id, folders));
        }
        for (id, folders) in claims {
            self.claims.outputs.insert(id, OutputStage::Claimed);
            if folders.iter().any(|folder| self.claims.inputs.contains_key(folder)) {
                self.contents.leave_out_of_inputs(id);
            }
            self.claims.folders_with_outputs.extend(folders);
        }
        Ok(())
    }

    /// What exists at an output's path now, with no link followed.
    /// `folder` is the id of the one above it.
    fn what_is_at(&mut self, output: &RealPath, folder: Option<&PathId>) -> Option<fs::Metadata> {
        // A dry run makes no folder, so one that is absent need not be asked for each of its outputs.
        if self.is_dry_run()
            && let Some(&folder) = folder
        {
            let exists = || output.path.parent().is_some_and(Path::exists);
            if !*self.claims.folder_exists.entry(folder).or_insert_with(exists) {
                return None;
            }
        }
        fs::symlink_metadata(&output.path).ok()
    }

    /// Checks that putting `output` in place would lose no input of its task or of the run.
    /// `existing` is what is at its path now, with no link followed.
    pub(super) fn check_against_inputs(
        &mut self,
        task: &AdmittedTask,
        output: &TaskFile,
        existing: Option<&fs::Metadata>,
    ) -> Result<(), TaskError> {
        if is_within(self.resolver.folder(), &output.real.path) {
            return Err(TaskError::SwallowsFlow { output: output.name.clone() });
        }
        let target = existing.filter(|it| it.is_symlink());
        let target = target.and_then(|_| self.resolver.link_target(&output.real));
        let paths = || iter::once(&output.real).chain(&target);
        let both = || TaskError::InputAndOutput { app: task.app(), name: output.name.clone() };
        let other_links = existing.filter(|it| it.is_file() && it.nlink() > 1);
        for input in &task.inputs {
            if paths().any(|real| real.id == input.real.id) {
                return Err(both());
            }
            if paths().any(|real| is_within(&input.real.path, &real.path)) {
                let output = output.name.clone();
                let input = input.name.clone();
                return Err(TaskError::SwallowsInput { app: task.app(), output, input });
            }
            if let Some(existing) = other_links
                && fs::metadata(&input.real.path)
                    .is_ok_and(|it| Inode::of(&it) == Inode::of(existing))
                && !self.was_made_by(task, &output.real, Search::All)
            {
                return Err(both());
            }
        }
        let is_input = |id| self.claims.inputs.contains_key(id);
        let is_input = existing.is_some()
            && (paths().any(|real| is_input(&real.id))
                || self.resolver.folders_above(&output.real).iter().any(is_input));
        if is_input && !self.was_made_by(task, &output.real, Search::All) {
            return Err(TaskError::ReplacesInput { app: task.app(), name: output.name.clone() });
        }
        Ok(())
    }

    /// A stream is opened in the task's directory, where each input is a link to the original.
    fn check_streams(&mut self, task: &AdmittedTask) -> Result<(), TaskError> {
        let commands = commands_of(&task.task).iter();
        for name in commands.flat_map(|command| command.streams[1..].iter().flatten()) {
            if task.outputs.iter().any(|output| output.in_sandbox == *name) {
                continue;
            }
            let path = Path::new(name);
            if path.is_absolute() || path.components().any(|step| step == Component::ParentDir) {
                // Two levels below the flow's folder is where a task's directory usually lies.
                let path = Path::new(".regatta-run/task").join(path);
                self.check_written(name, &path)?;
                if self.claims.outputs.contains_key(&self.resolver.resolve(&path).id) {
                    return Err(TaskError::SharedOutput { name: name.clone() });
                }
            }
            let inside = lexically_normal(path);
            if task.inputs.iter().any(|input| inside.starts_with(&input.in_sandbox)) {
                return Err(TaskError::WritesToInput { name: name.clone() });
            }
        }
        Ok(())
    }

    /// Checks that `path`, which is written to in place, is no input of the run.
    pub(super) fn check_written(&mut self, name: &str, path: &Path) -> Result<(), TaskError> {
        let real = self.resolver.resolve(path);
        let real = self.resolver.link_target(&real).unwrap_or(real);
        let Ok(existing) = fs::metadata(&real.path) else { return Ok(()) };
        let mut ids = self.resolver.folders_above(&real);
        ids.push(real.id);
        let is_input = ids.iter().any(|id| self.claims.inputs.contains_key(id))
            || self.claims.linked_inputs.contains(&Inode::of(&existing));
        if is_input && existing.is_file() {
            return Err(TaskError::WritesToInput { name: name.into() });
        }
        Ok(())
    }

    /// Notes that the script reads the file of this name, so that no task replaces it.
    pub(super) fn declare_input(&mut self, name: String) {
        let file = self.locate(name);
        if file.kind != FileKind::Url && !file.name.is_empty() {
            self.protect(&file.real);
        }
    }

    /// Counts `real`, and what it leads to, among the run's inputs.
    pub(super) fn protect(&mut self, real: &RealPath) {
        if self.claims.inputs.contains_key(&real.id) {
            return;
        }
        self.claims.inputs.insert(real.id, None);
        if let Some(displaced) = self.claims.displaced.remove(&real.id) {
            let is_restored = files::place(&displaced, &real.path, Replacing::File).is_ok();
            let name = self.resolver.shown(&real.path);
            let RequestError { message, notes } =
                TaskError::ReplacedInput { name, is_restored }.into();
            self.abort(&Diagnostic { notes, ..Diagnostic::new(message) });
        }
        match fs::symlink_metadata(&real.path) {
            Ok(link) if link.is_symlink() => {
                if let Some(target) = self.resolver.link_target(real) {
                    self.protect(&target);
                }
            }
            Ok(file) if file.is_file() => {
                if file.nlink() > 1 {
                    self.claims.linked_inputs.insert(Inode::of(&file));
                }
                self.keep_log_out_of(real, &file);
            }
            _ => {}
        }
    }

    /// If `-logfile` names this input, takes back what has been logged, and logs no more.
    fn keep_log_out_of(&mut self, input: &RealPath, file: &fs::Metadata) {
        let Some(log) = self.console.log.take_if(|log| log.adds_to(file)) else { return };
        let name = self.resolver.shown(&input.path);
        let message = format!("`-logfile` names the input `{name}`, so no log is written");
        let warning = match log.restore() {
            Ok(()) => Diagnostic::new(message),
            Err(cause) => {
                Diagnostic::new(message).note(format!("log lines may remain in it: {cause}"))
            }
        };
        self.warn("log file", warning);
    }
}

/// `path` without `.`, and without the steps that a `..` takes back.
fn lexically_normal(path: &Path) -> std::path::PathBuf {
    let mut normal = std::path::PathBuf::new();
    for step in path.components() {
        match step {
            Component::CurDir => {}
            Component::ParentDir if normal.file_name().is_some() => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}
