//! The second stage of a task: hashing what it is, and deciding whether it has to run.

use std::path::Path;
use std::rc::Rc;
use std::{fs, io};

use regatta_record::flow::{ContentHash, Reason};
use regatta_swift::{Digest, Reply};

use super::active_task::{AdmittedTask, FileKind, InputState, TaskFile};
use super::background::ReadResults;
use super::claims::OutputStage;
use super::describe::{ranks_of, task_options};
use super::error::TaskError;
use super::ownership::is_untouched_since;
use super::products::{Presence, Product, ProductId};
use super::state::{Engine, Step};
use crate::identity::contents::{Content, FolderFile, ReadAs, hash_of_folder};
use crate::identity::fingerprint::{self, Fingerprint, commands_of};
use crate::identity::paths::{PathId, RealPath};
use crate::identity::programs::InputPath;
use crate::restart::{FinishedTask, FolderKey, NameId};
use crate::scheduler::{SiteId, TaskId};
use crate::shell::command_line;
use crate::site::version_of;

/// What is kept while a task's files are read in the background, to match each result to its file.
/// The inputs are read first, then the new programs, and then the outputs.
struct Examined {
    /// For each input, whether it was read.
    read_inputs: Vec<bool>,
    /// The program files that no task had read before.
    new_programs: Vec<PathId>,
    /// The outputs as an earlier run left them, if one finished the task.
    outputs: Vec<TaskFile>,
    /// Every program file of the task, for each of its sites.
    programs: Vec<Vec<PathId>>,
}

/// An output of an earlier run.
struct EarlierOutput {
    file: TaskFile,
    /// What is there now, if anything is.
    content: Option<Content>,
}

/// What to do with a task.
enum Decision {
    /// An earlier run finished it, as this entry of the restart log says, and its results stand.
    Skip(FinishedTask),
    Run(Reason),
}

impl Engine<'_> {
    /// Reads all that the decision on a task depends on, and then makes it.
    pub(super) fn examine(&mut self, id: TaskId) {
        let Some(active) = self.tasks.get(&id) else { return };
        let task = active.admitted.clone();
        let must_run = active.reason.is_some();
        let found_earlier = if must_run { None } else { self.found_earlier(&task) };
        let was_finished_earlier = found_earlier.is_some();
        let needs_hashes = was_finished_earlier || !self.is_dry_run();
        let mut paths = Vec::new();
        let mut read_inputs = Vec::new();
        for input in &task.inputs {
            let reading = match self.product(input.product()).map(|it| it.presence) {
                _ if input.kind == FileKind::Url && must_run && !self.is_dry_run() => {
                    Some(ReadAs::Presence)
                }
                _ if input.kind == FileKind::Url => None,
                None if !needs_hashes => Some(ReadAs::Presence),
                None => Some(ReadAs::Input),
                // Another task of this run has made it.
                Some(Presence::OnDisk) => Some(ReadAs::Output),
                Some(_) => None,
            };
            read_inputs.push(reading.is_some());
            paths.extend(reading.map(|reading| (input.real.clone(), reading)));
        }
        let programs = if needs_hashes { self.program_files(&task) } else { Vec::new() };
        let mut new_programs = Vec::new();
        for file in programs.iter().flatten() {
            if !self.program_hashes.contains_key(&file.id) {
                self.protect(file);
                new_programs.push(file.id);
                paths.push((file.clone(), ReadAs::Input));
            }
        }
        let mut outputs = Vec::new();
        if let Some(found) = found_earlier {
            outputs.clone_from(&task.outputs);
            outputs.extend(found.into_iter().map(|name| self.locate(name)));
            paths.extend(outputs.iter().map(|output| (output.real.clone(), ReadAs::Output)));
        }
        let programs =
            programs.iter().map(|files| files.iter().map(|it| it.id).collect()).collect();
        let examined = Examined { read_inputs, new_programs, outputs, programs };
        self.read_contents(paths, move |engine, contents| {
            if let Err(error) = engine.decide(id, examined, contents) {
                engine.conclude(id, Err(error.into()));
            }
        });
    }

    /// What the task's scans found in an earlier run, if one finished it.
    fn found_earlier(&self, task: &AdmittedTask) -> Option<Vec<String>> {
        if let Some(finished) = self.resumed_log.tasks.get(&task.key) {
            return Some(finished.found.clone());
        }
        let old = Some(&self.resumed_log.format_1_tasks).filter(|old| !old.is_empty())?;
        Some(old.get(&fingerprint::format_1_key(&task.task))?.found.clone())
    }

    /// The task's program files on each of its sites.
    fn program_files(&mut self, task: &AdmittedTask) -> Vec<Vec<RealPath>> {
        let is_there = |input: &&TaskFile| input.kind != FileKind::Url;
        let inputs = task.inputs.iter().filter(is_there);
        let inputs: Vec<_> =
            inputs.map(|it| InputPath { in_sandbox: &it.in_sandbox, real: &it.real }).collect();
        let on_site = |&site: &SiteId| {
            let provision = task.provision_on(site);
            let software = provision.map(|it| &it.software);
            let config = &self.config.sites[site.0];
            let mut files =
                self.programs.files_of(&task.task, config, software, &inputs, &mut self.resolver);
            files.extend(provision.and_then(|it| it.image.clone()));
            files
        };
        task.sites.iter().map(on_site).collect()
    }

    fn decide(
        &mut self,
        id: TaskId,
        examined: Examined,
        contents: ReadResults,
    ) -> Result<(), TaskError> {
        let Some(task) = self.tasks.get(&id).map(|active| active.admitted.clone()) else {
            return Ok(());
        };
        let mut contents = contents.into_iter();
        let mut inputs = Vec::with_capacity(task.inputs.len());
        for (file, was_read) in task.inputs.iter().zip(examined.read_inputs) {
            let content = if was_read { contents.next() } else { None };
            let content = content.transpose().map_err(|cause| missing_input(&task, file, cause))?;
            inputs.push(self.input_state(file, content)?);
        }
        for (path, content) in examined.new_programs.into_iter().zip(&mut contents) {
            self.program_hashes.insert(path, content.map_or(ContentHash(0), |it| it.hash));
        }
        let mut outputs = Vec::new();
        for (file, content) in examined.outputs.into_iter().zip(contents) {
            outputs.push(EarlierOutput { file, content: content.ok() });
        }
        let fingerprints = self.fingerprints(&task, &inputs, &examined.programs);
        let is_forced = self.is_forced(&task);
        let decision = match self.tasks.get(&id).and_then(|active| active.reason) {
            Some(reason) => Decision::Run(reason),
            None => self.compare(&task, &inputs, &fingerprints, &outputs, is_forced),
        };
        let is_ready = self.is_dry_run() || inputs.iter().all(|input| input.content.is_some());
        let lacks_files =
            task.inputs.iter().any(|it| self.on_demand.put_off_tasks.contains_key(&it.product()));
        let Some(active) = self.tasks.get_mut(&id) else { return Ok(()) };
        match decision {
            Decision::Skip(finished) => return self.skip(id, &task, finished, &outputs),
            Decision::Run(reason) => {
                active.reason = Some(reason);
                active.is_forced = is_forced;
                active.inputs = inputs;
                active.fingerprints = fingerprints;
                if is_ready && !lacks_files {
                    return self.launch(id, &task, reason);
                }
                self.steps.push_back(Step::Prepare(id));
            }
        }
        Ok(())
    }

    /// What an input holds. It is an error if this run has seen it hold something else.
    fn input_state(
        &mut self,
        file: &TaskFile,
        content: Option<Content>,
    ) -> Result<InputState, TaskError> {
        if file.kind == FileKind::Url {
            let hash = ContentHash(Digest::default().text(&file.name).short());
            return Ok(InputState { hash: Some(hash), content });
        }
        let product = self.product(file.product());
        let Some(on_disk) = &content else {
            let foreseen = product.filter(|product| product.presence != Presence::Unforeseeable);
            return Ok(InputState { hash: foreseen.map(|product| product.hash), content });
        };
        // Other tasks may add files to a folder, and a dry run does not hash every input.
        if on_disk.files.is_none() && !self.is_dry_run() {
            let first_seen = match product {
                Some(product) => product.hash,
                None => {
                    *self.claims.inputs.entry(file.real.id).or_default().get_or_insert(on_disk.hash)
                }
            };
            if first_seen != on_disk.hash && !self.claims.appended.contains(&file.real.id) {
                return Err(TaskError::ChangedDuringRun { name: file.name.clone() });
            }
        }
        // A folder that a task made counts by what that task put in it.
        let hash = product.map_or(on_disk.hash, |product| product.hash);
        Ok(InputState { hash: Some(hash), content })
    }

    /// What the task is on each of its sites.
    fn fingerprints(
        &self,
        task: &AdmittedTask,
        inputs: &[InputState],
        programs: &[Vec<PathId>],
    ) -> Vec<Fingerprint> {
        let mut digest = Digest::default();
        for (file, state) in task.inputs.iter().zip(inputs) {
            digest = digest.text(&file.in_sandbox).number(state.hash.map_or(0, |hash| hash.0));
        }
        for external in self.externals_of(task) {
            digest = digest.number(external.execution_id);
        }
        let on_site = |(site, files): (&SiteId, &Vec<PathId>)| {
            let software = task.provision_on(*site).and_then(|it| it.software_hash);
            let site = &self.config.sites[site.0];
            // A bad number is reported when the task is sent to the site.
            let ranks = ranks_of(&task_options(&task.task, site)).unwrap_or_default();
            let hashes = files.iter().filter_map(|id| Some((*id, *self.program_hashes.get(id)?)));
            Fingerprint {
                inputs: digest.short(),
                command: fingerprint::command_hash(&task.task, ranks),
                program: fingerprint::program_hash(&task.task, site, hashes),
                environment: fingerprint::environment_hash(&task.task, site, software),
            }
        };
        task.sites.iter().zip(programs).map(on_site).collect()
    }

    fn externals_of(&self, task: &AdmittedTask) -> impl Iterator<Item = Product> {
        let externals = task.task.externals.iter();
        externals.filter_map(|external| self.product(ProductId::of_external(*external)))
    }

    fn is_forced(&self, task: &AdmittedTask) -> bool {
        let forced = &self.selection.forced_apps;
        let files = task.inputs.iter().filter_map(|input| self.product(input.product()));
        !forced.is_empty()
            && (forced.iter().any(|app| **app == *task.task.procedure)
                || files.chain(self.externals_of(task)).any(|product| product.is_forced))
    }

    /// Compares a task with what the restart log says of it.
    fn compare(
        &mut self,
        task: &AdmittedTask,
        inputs: &[InputState],
        fingerprints: &[Fingerprint],
        outputs: &[EarlierOutput],
        is_forced: bool,
    ) -> Decision {
        if is_forced && self.found_earlier(task).is_some() {
            return Decision::Run(Reason::Forced);
        }
        let Some(finished) = self.resumed_log.tasks.get(&task.key) else {
            return self.adopt_from_format_1(task, inputs, fingerprints, outputs);
        };
        // It is enough that one of its sites would run it as it was run.
        let differences = fingerprints.iter().map(|it| it.difference(&finished.fingerprint));
        if let Some(reason) = differences.min().flatten() {
            return Decision::Run(reason);
        }
        let is_intact = |(output, hash): (&EarlierOutput, &ContentHash)| match &output.content {
            Some(content) => self.own_part(task, &output.file, content) == *hash,
            None => output.file.kind == FileKind::Temporary,
        };
        if outputs.len() == finished.outputs.len()
            && outputs.iter().zip(&finished.outputs).all(is_intact)
        {
            Decision::Skip(finished.clone())
        } else {
            Decision::Run(Reason::Output)
        }
    }

    /// The hash of an output, without the files that others have added to it if it is a folder.
    fn own_part(&self, task: &AdmittedTask, output: &TaskFile, content: &Content) -> ContentHash {
        let key = || FolderKey { path: output.real.id, maker: task.maker() };
        let made = content
            .files
            .as_ref()
            .and_then(|files| Some((files, self.resumed_log.folders.get(&key())?)));
        let Some((files, made)) = made else { return content.hash };
        // The app may have made a link to a folder, whose files count too.
        let is_own =
            |file: &&FolderFile| file.name.ancestors().any(|it| made.contains(&NameId::of(it)));
        hash_of_folder(files.iter().filter(is_own))
    }

    /// Decides as the release that wrote format 1 did, by sizes and times. A task that is skipped
    /// gets an entry of the present format, with its files as they are now.
    fn adopt_from_format_1(
        &mut self,
        task: &AdmittedTask,
        inputs: &[InputState],
        fingerprints: &[Fingerprint],
        outputs: &[EarlierOutput],
    ) -> Decision {
        if self.resumed_log.format_1_tasks.is_empty() {
            return Decision::Run(Reason::New);
        }
        let old =
            self.resumed_log.format_1_tasks.get(&fingerprint::format_1_key(&task.task)).cloned();
        let Some((old, fingerprint)) = old.zip(fingerprints.first().copied()) else {
            return Decision::Run(Reason::New);
        };
        let version = |(file, state): (&TaskFile, &InputState)| match file.kind {
            FileKind::Url => state.hash.map_or(0, |hash| hash.0),
            FileKind::Temporary => self.product(file.product()).map_or(0, |it| it.execution_id),
            FileKind::Mapped => state.content.as_ref().map_or(0, |it| version_of(&it.metadata)),
        };
        let externals = self.externals_of(task).map(|external| external.execution_id);
        let versions = task.inputs.iter().zip(inputs).map(version).chain(externals);
        if fingerprint::format_1_fingerprint(&task.task, versions) != old.fingerprint {
            return Decision::Run(Reason::Input);
        }
        if outputs
            .iter()
            .any(|output| output.content.is_none() && output.file.kind != FileKind::Temporary)
        {
            return Decision::Run(Reason::Output);
        }
        let execution_id = old.fingerprint.short();
        let mut hashes = Vec::new();
        for EarlierOutput { file, content } in outputs {
            let files = content.as_ref().and_then(|content| content.files.as_deref());
            let is_old = |it: &&FolderFile| {
                is_untouched_since(&file.real.path.join(&it.name), old.logged_ns)
            };
            let made: Vec<_> = files
                .unwrap_or_default()
                .iter()
                .filter(is_old)
                .map(|it| NameId::of(&it.name))
                .collect();
            if !made.is_empty() {
                self.log_folder(FolderKey { path: file.real.id, maker: task.maker() }, &made);
            }
            hashes.push(
                content
                    .as_ref()
                    .map_or(ContentHash(execution_id), |it| self.own_part(task, file, it)),
            );
        }
        let finished =
            FinishedTask { fingerprint, execution_id, outputs: hashes, found: old.found };
        self.log_task(task.key, &finished);
        Decision::Skip(finished)
    }

    /// Answers for a task with what an earlier run made.
    fn skip(
        &mut self,
        id: TaskId,
        task: &Rc<AdmittedTask>,
        finished: FinishedTask,
        outputs: &[EarlierOutput],
    ) -> Result<(), TaskError> {
        let execution_id = finished.execution_id;
        for (EarlierOutput { file, content }, hash) in outputs.iter().zip(finished.outputs) {
            let presence = if content.is_some() { Presence::OnDisk } else { Presence::Removed };
            self.add_output(file, Product { hash, execution_id, presence, is_forced: false });
            if presence == Presence::Removed {
                self.on_demand.put_off_tasks.insert(file.product(), task.clone());
            }
        }
        self.add_external(task, Product::external(execution_id));
        if task.is_app() {
            self.tally.skipped += 1;
        }
        self.end_task(id, Ok(Reply::Made { found: finished.found }));
        Ok(())
    }

    /// What a task of this run has made, or is taken to have made, under an id.
    pub(super) fn product(&self, id: ProductId) -> Option<Product> {
        if self.is_dry_run()
            && self.claims.outputs.get(&id.as_path()) == Some(&OutputStage::Unforeseeable)
        {
            return Some(Product::UNFORESEEABLE);
        }
        self.products.get(&id).copied()
    }

    pub(super) fn add_output(&mut self, output: &TaskFile, product: Product) {
        if output.real.is_device() {
            self.products.insert(output.product(), product);
        } else if product == Product::UNFORESEEABLE {
            self.claims.outputs.insert(output.real.id, OutputStage::Unforeseeable);
        } else {
            self.products.insert(output.product(), product);
            self.claims.outputs.insert(output.real.id, OutputStage::Finished);
        }
    }

    /// Notes that a task has ended, for those that wait for it by an `external`.
    pub(super) fn add_external(&mut self, task: &AdmittedTask, product: Product) {
        if task.task.has_external_output {
            self.products.insert(ProductId::of_external(task.task.id), product);
        }
    }

    /// Starts a task that has to run, and whose inputs are all on this host.
    fn launch(&mut self, id: TaskId, task: &AdmittedTask, reason: Reason) -> Result<(), TaskError> {
        for output in &task.outputs {
            // A folder that has appeared since is found when the output is about to take its place.
            if self.claims.occupied_outputs.contains(&output.real.id) {
                self.check_folder(task, output)?;
            }
        }
        if task.is_app() {
            *self.reasons.entry(reason).or_default() += 1;
            self.explain(task, reason);
        }
        if self.is_dry_run() {
            self.foresee(id, task, reason);
        } else if task.is_app() {
            self.keep_originals(id);
            self.offer_when_built(id, task);
        } else {
            self.make_file(id, task);
        }
        Ok(())
    }

    /// Says why a resumed run does not skip a task.
    fn explain(&mut self, task: &AdmittedTask, reason: Reason) {
        if !self.is_resumed {
            return;
        }
        let line = || {
            let arguments = task.task.arguments.iter().map(|(_, value)| value.as_str());
            let call = format!("{}({:.200})", task.app(), arguments.collect::<Vec<_>>().join(", "));
            match task.outputs.iter().find(|output| output.kind == FileKind::Mapped) {
                Some(output) => format!("{}: {} = {call}", reason.name(), output.name),
                None => format!("{}: {call}", reason.name()),
            }
        };
        if self.is_dry_run() { self.console.say(&line()) } else { self.console.detail(line) }
    }

    /// Takes a task as done, in a dry run. One that only makes a lost output again is expected to
    /// make it as it was.
    fn foresee(&mut self, id: TaskId, task: &AdmittedTask, reason: Reason) {
        for command in commands_of(&task.task) {
            self.console.detail(|| command_line(command));
        }
        let is_forced = self.tasks.get(&id).is_some_and(|active| active.is_forced);
        let earlier = self.resumed_log.tasks.get(&task.key).cloned();
        let found = earlier.as_ref().map(|it| it.found.clone()).unwrap_or_default();
        let hashes = match earlier {
            Some(earlier) if reason == Reason::Output => earlier.outputs,
            _ => Vec::new(),
        };
        let found_files: Vec<_> = found.iter().map(|name| self.locate(name.clone())).collect();
        let execution_id = fastrand::u64(..);
        for (position, output) in task.outputs.iter().chain(&found_files).enumerate() {
            let product = match hashes.get(position) {
                Some(&hash) => {
                    Product { hash, execution_id, presence: Presence::Foreseen, is_forced }
                }
                None => Product { is_forced, ..Product::UNFORESEEABLE },
            };
            self.add_output(output, product);
        }
        self.add_external(task, Product { is_forced, ..Product::external(execution_id) });
        self.conclude(id, Ok(Reply::Made { found }));
    }
}

fn missing_input(task: &AdmittedTask, input: &TaskFile, cause: io::Error) -> TaskError {
    let path = Path::new(&input.name);
    let siblings = fs::read_dir(input.real.path.with_file_name("")).into_iter().flatten().flatten();
    let names =
        siblings.take(10_000).map(|it| path.with_file_name(it.file_name()).display().to_string());
    let near = regatta_text::nearest(&input.name, names);
    TaskError::MissingInput { app: task.app(), name: input.name.clone(), cause, near }
}
