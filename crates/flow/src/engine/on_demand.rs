//! Inputs that are made only when something needs them: downloads, unmapped files that have been
//! removed since an earlier run, and with `-target`, every output.

use std::path::Path;
use std::rc::Rc;

use regatta_swift::{Diagnostic, Glob, Reply, RequestError, RequestId};

use super::active_task::{AdmittedTask, FileKind, Purpose, TaskFile};
use super::background::output_of;
use super::claims::OutputStage;
use super::error::TaskError;
use super::products::{Presence, ProductId};
use super::state::{Engine, HeldRequest, Step, Target, Waiter};
use crate::scheduler::TaskId;

/// What is needed of a product.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Demand {
    /// Only what it holds, which the restart log may know.
    Hash,
    /// The file itself.
    File,
}

impl Engine<'_> {
    /// Takes the steps that have become possible.
    pub(super) fn take_steps(&mut self) {
        while let Some(step) = self.steps.pop_front() {
            match step {
                _ if self.stop.is_some() => {}
                Step::Prepare(id) => self.prepare(id),
                Step::Fail(id, error) => self.conclude(id, Err(error)),
                Step::Serve(request_id, request) => self.serve(request_id, request),
            }
        }
    }

    /// Examines a task once its inputs are there. A task that has to run needs the files
    /// themselves.
    fn prepare(&mut self, id: TaskId) {
        let Some(active) = self.tasks.get(&id) else { return };
        let need = if active.reason.is_some() { Demand::File } else { Demand::Hash };
        let task = active.admitted.clone();
        match self.coming_inputs(&task, need) {
            Ok(coming) if coming.is_empty() => self.examine(id),
            Ok(coming) => {
                for product in &coming {
                    self.wait_for(*product, Waiter::Task(id));
                }
                if let Some(active) = self.tasks.get_mut(&id) {
                    active.awaited = coming.len();
                }
            }
            Err(error) => self.conclude(id, Err(error)),
        }
    }

    /// Starts fetching or making the inputs that are not there, and gives those to wait for.
    fn coming_inputs(
        &mut self,
        task: &AdmittedTask,
        need: Demand,
    ) -> Result<Vec<ProductId>, RequestError> {
        let mut coming = Vec::new();
        for file in &task.inputs {
            coming.extend(self.demand_file(file, need)?);
        }
        for external in &task.task.externals {
            coming.extend(self.demand(ProductId::of_external(*external), Demand::Hash)?);
        }
        Ok(coming)
    }

    /// Starts fetching or making a file that is not there, and gives the product to wait for.
    pub(super) fn demand_file(
        &mut self,
        file: &TaskFile,
        need: Demand,
    ) -> Result<Option<ProductId>, RequestError> {
        let product = file.product();
        if file.kind == FileKind::Url {
            if need == Demand::Hash || self.is_dry_run() {
                return Ok(None);
            }
            let on_demand = &self.on_demand;
            if !on_demand.outcomes.contains_key(&product)
                && !on_demand.waiters.contains_key(&product)
            {
                self.download(file)?;
                self.on_demand.waiters.insert(product, Vec::new());
            }
        }
        self.demand(product, need)
    }

    fn demand(
        &mut self,
        product: ProductId,
        need: Demand,
    ) -> Result<Option<ProductId>, RequestError> {
        if let Some(result) = self.on_demand.outcomes.get(&product) {
            return result.clone().map(|()| None);
        }
        let presence = self.product(product).map(|product| product.presence);
        if presence.is_some_and(|presence| presence != Presence::Removed || need == Demand::Hash) {
            return Ok(None);
        }
        if let Some(task) = self.on_demand.put_off_tasks.get(&product).cloned() {
            for own in task.products() {
                self.on_demand.put_off_tasks.remove(&own);
                self.on_demand.waiters.entry(own).or_default();
            }
            let is_remake = presence.is_some();
            if is_remake && task.is_app() {
                self.tally.skipped -= 1;
            }
            self.start_task(task, if is_remake { Purpose::Remake } else { Purpose::Target });
        }
        let is_coming = self.on_demand.waiters.contains_key(&product);
        Ok(if is_coming { Some(product) } else { None })
    }

    pub(super) fn wait_for(&mut self, product: ProductId, waiter: Waiter) {
        self.on_demand.waiters.entry(product).or_default().push(waiter);
    }

    /// Tells those who wait for a product that it is there, or never will be.
    pub(super) fn announce(&mut self, product: ProductId, result: Result<(), &RequestError>) {
        if let Err(error) = result {
            self.on_demand.outcomes.insert(product, Err(error.clone()));
        }
        for waiter in self.on_demand.waiters.remove(&product).unwrap_or_default() {
            match (waiter, result) {
                (Waiter::Request(id, request), _) => self.steps.push_back(Step::Serve(id, request)),
                (Waiter::Task(id), Err(error)) => {
                    self.steps.push_back(Step::Fail(id, error.clone()))
                }
                (Waiter::Task(id), Ok(())) => {
                    let Some(task) = self.tasks.get_mut(&id) else { continue };
                    task.awaited -= 1;
                    if task.awaited == 0 {
                        self.steps.push_back(Step::Prepare(id));
                    }
                }
            }
        }
    }

    /// `curl` knows the site's proxies and certificates, which a client of our own would not.
    fn download(&mut self, file: &TaskFile) -> Result<(), TaskError> {
        let url = file.name.clone();
        if !["http://", "https://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err(TaskError::UnknownScheme(url));
        }
        let mut curl = self.helper_command("curl");
        curl.args(["--fail", "--silent", "--show-error", "--location", "--globoff"]);
        curl.args(["--proto-redir", "=http,https", "--retry", "2", "--connect-timeout", "30"]);
        curl.args(["--speed-time", "120", "--speed-limit", "1"]);
        curl.arg("--output").arg(&file.real.path).arg("--url").arg(url.replace(' ', "%20"));
        let product = file.product();
        let fetch = move || {
            output_of(curl, "curl").map(drop).map_err(|error| RequestError {
                message: format!("cannot fetch `{url}`: {}", error.message),
                ..error
            })
        };
        let job = self.with_continuation(fetch, move |engine, result| {
            engine.announce(product, result.as_ref().copied());
            engine.on_demand.outcomes.insert(product, result);
        });
        self.helpers.downloads.add(job);
        Ok(())
    }

    /// Finds the files that `-target` names.
    pub(super) fn locate_targets(&mut self) {
        for name in self.selection.targets.clone() {
            let real = self.resolver.resolve(Path::new(&name));
            self.on_demand.unseen_targets.push(Target { name, real });
        }
    }

    /// Runs a task if it makes a target. Any other is taken as done, until its outputs are needed.
    pub(super) fn admit_for_targets(&mut self, request: RequestId, task: Rc<AdmittedTask>) {
        let unseen = &mut self.on_demand.unseen_targets;
        let count = unseen.len();
        unseen.retain(|target| {
            !task.outputs.iter().any(|it| target.real.path.starts_with(&it.real.path))
        });
        if unseen.len() < count || task.task.scans.iter().any(|scan| self.may_find_target(scan)) {
            self.start_task(task, Purpose::Script(request));
        } else if !task.task.scans.is_empty() {
            self.on_demand.held.push(HeldRequest::ScanningTask(request, task));
        } else {
            for output in &task.outputs {
                self.claims.outputs.insert(output.real.id, OutputStage::Finished);
            }
            for product in task.products() {
                self.on_demand.put_off_tasks.insert(product, task.clone());
            }
            self.answer(request, Ok(Reply::Made { found: Vec::new() }));
        }
    }

    fn may_find_target(&mut self, scan: &Glob) -> bool {
        let folder = self.resolver.resolve(Path::new(&Glob::mapped_name(&scan.directory)));
        self.on_demand.unseen_targets.iter().any(|target| {
            let within = target.real.path.strip_prefix(&folder.path);
            within.is_ok_and(|name| scan.matches(&name.to_string_lossy()))
        })
    }

    /// The script can go no further without the requests that are held. Carries them out if a
    /// target has yet to be reached, and drops them otherwise.
    pub(super) fn release_held(&mut self) {
        let is_needed = !self.on_demand.unseen_targets.is_empty();
        for held in std::mem::take(&mut self.on_demand.held) {
            match held {
                HeldRequest::ScanningTask(request, task) if is_needed => {
                    self.start_task(task, Purpose::Script(request))
                }
                HeldRequest::NeedsFile(request_id, request) if is_needed => {
                    self.serve(request_id, request)
                }
                HeldRequest::ScanningTask(request, _) | HeldRequest::NeedsFile(request, _) => {
                    self.answer(request, Ok(Reply::Unknown));
                }
            }
        }
    }

    /// Fails the run for each `-target` that the script turned out not to make.
    pub(super) fn report_unseen_targets(&mut self) {
        for Target { name, real } in std::mem::take(&mut self.on_demand.unseen_targets) {
            if self.product(real.id.into()).is_some() {
                continue;
            }
            let outputs = self.on_demand.put_off_tasks.values().flat_map(|task| &task.outputs);
            let error =
                Diagnostic::new(format!("no task of this script makes the target `{name}`"))
                    .suggest(&name, outputs.map(|output| &output.name));
            self.abort(&error);
        }
    }
}
