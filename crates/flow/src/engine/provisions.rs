//! Which sites can give a task what it asks for, and its software there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};
use std::{fs, io};

use regatta_swift::{AppProfile, Diagnostic, Digest, RequestError, Task};

use super::active_task::{AdmittedTask, Provision};
use super::describe::{RANK_OPTIONS, options_of, ranks_of};
use super::error::TaskError;
use super::state::{Engine, HashedConda, Message};
use crate::config::keys::profile_key;
use crate::config::requirements::Requirements;
use crate::config::{Provider, SiteConfig};
use crate::identity::fingerprint::commands_of;
use crate::local::mark_of_run;
use crate::resources::Resources;
use crate::scheduler::{self, SiteId, TaskId};
use crate::site::Software;
use crate::software::{self, Conda, CondaDefinition};

/// How long the start of a run waits to hear what the sites' nodes have.
const NODES_PATIENCE: Duration = Duration::from_secs(30);
/// How many attempts beyond its cores a run's only site is given, if that is a single node. Its
/// packer then has small tasks at hand to fill gaps with.
const LOOKAHEAD: usize = 1000;
/// Where a task finds its container's image.
const IMAGE: &str = "_image.sif";
/// The options with which an app leaves the nodes that its site has reported.
const QUEUE_OPTIONS: [&str; 2] = ["jobQueue", "queue"];

impl Engine<'_> {
    /// The sites that can run a task, and what it gets on each. The second list is empty for a task
    /// that asks for nothing.
    pub(super) fn provide(
        &mut self,
        task: &Task,
    ) -> Result<(Rc<[SiteId]>, Vec<Provision>), TaskError> {
        let able = self.sites_for(task)?;
        let config = self.config.clone();
        let is_configured = config.sites.iter().any(|site| !site.requirements.is_empty());
        if commands_of(task).is_empty() || (task.profile.is_empty() && !is_configured) {
            return Ok((able, Vec::new()));
        }
        let programs: Vec<&str> = commands_of(task).iter().map(|it| it.program.as_str()).collect();
        let mut sites = Vec::new();
        let mut provisions = Vec::new();
        for (site, requirements) in
            self.suitable(&task.procedure, &programs, &task.profile, &able)?
        {
            self.capabilities.has_gpu_tasks |= requirements.gpus.is_some_and(|gpus| gpus > 0);
            sites.push(site);
            provisions.push(self.provision(requirements, &config.sites[site.0])?);
        }
        Ok((sites.into(), provisions))
    }

    /// Those of `sites` that an app is pinned to, and whose nodes are not known to be too small.
    fn suitable(
        &self,
        app: &str,
        programs: &[&str],
        profile: &[(String, String)],
        sites: &[SiteId],
    ) -> Result<Vec<(SiteId, Requirements)>, TaskError> {
        let mut suitable = Vec::new();
        let mut pins = Vec::new();
        let mut too_small = Vec::new();
        let mut resources = Resources::default();
        for &id in sites {
            let site = &self.config.sites[id.0];
            let wanted =
                Requirements::of_app(app, programs.iter().copied(), profile, &site.requirements)?;
            if !wanted.allows(&site.name) {
                pins = wanted.sites;
                continue;
            }
            let options = options_of(app, programs.iter().copied(), profile, site);
            resources = wanted.resources(0).or(Resources::default());
            // Ranks that state no cores may outnumber a node's. A bad number is reported later.
            if let Ok(Some(ranks)) = ranks_of(&options) {
                resources.cores = resources.cores.saturating_mul(ranks);
            }
            let largest_if_too_small = match self.capabilities.nodes.get(&id) {
                Some(nodes)
                    if needs_one_usual_node(site, &options)
                        && !nodes.iter().any(|node| node.holds(resources)) =>
                {
                    nodes.iter().max()
                }
                _ => None,
            };
            match largest_if_too_small {
                Some(largest) => too_small.push((site.name.clone(), *largest)),
                None => suitable.push((id, wanted)),
            }
        }
        if !suitable.is_empty() {
            Ok(suitable)
        } else if too_small.is_empty() {
            Err(TaskError::PinnedElsewhere { app: app.into(), sites: pins })
        } else {
            Err(TaskError::TooLarge { app: app.into(), resources, largest: too_small })
        }
    }

    /// Refuses a run in which an app that will be called asks for what no site has. A resumed run
    /// may have done those calls elsewhere, and a `-target` may not need them.
    pub(super) fn check_profiles(&mut self, apps: &[AppProfile], inbox: &Receiver<Message>) {
        let config = self.config.clone();
        let configured = config.sites.iter().flat_map(|site| site.requirements.values().flatten());
        let written =
            apps.iter().flat_map(|app| &app.lines).filter_map(|(key, _)| profile_key(key));
        let keys: Vec<String> = configured.map(|(key, _)| key.clone()).chain(written).collect();
        self.capabilities.has_gpu_tasks = keys.iter().any(|key| key == "gpus");
        if keys.iter().any(|key| ["cores", "memory", "gpus"].contains(&key.as_str())) {
            self.capabilities.has_stated_resources = true;
            self.await_nodes(inbox);
        }
        if self.is_resumed || !self.selection.targets.is_empty() || self.stop.is_some() {
            return;
        }
        let all: Vec<SiteId> = (0..config.sites.len()).map(SiteId).collect();
        for app in apps {
            let Some(call) = app.certain_call else { continue };
            let Err(error) = self.suitable(app.app, &app.programs, &known_lines(app), &all) else {
                continue;
            };
            let RequestError { message, notes } = error.into();
            self.abort(&Diagnostic { notes, ..Diagnostic::at(call, message) });
        }
    }

    /// Waits until every site has said what its nodes have, or is down.
    fn await_nodes(&mut self, inbox: &Receiver<Message>) {
        let deadline = Instant::now() + NODES_PATIENCE;
        for site in (0..self.sites.open.len()).map(SiteId) {
            while self.stop.is_none()
                && !self.capabilities.nodes.contains_key(&site)
                && !self.sites.down.contains_key(&site)
            {
                let Ok(message) =
                    inbox.recv_timeout(deadline.saturating_duration_since(Instant::now()))
                else {
                    return;
                };
                self.receive(message);
            }
        }
    }

    /// Notes what a site's nodes have.
    pub(super) fn on_nodes(&mut self, site: SiteId, nodes: Vec<Resources>) {
        let cores = nodes.first().map_or(1, |node| node.cores as usize);
        self.capabilities.nodes.insert(site, nodes);
        let config = &self.config.sites[site.0];
        if self.capabilities.has_stated_resources
            && is_one_node(config)
            && config.max_parallel.or(config.initial_parallel).is_none()
        {
            // Among several sites, a task that waits at one could have run at another.
            let spare = if self.config.sites.len() == 1 { LOOKAHEAD } else { cores };
            self.capabilities.overfilled_sites.insert(site);
            self.schedule(scheduler::Event::Parallelism(site, cores.saturating_add(spare)));
        }
    }

    fn provision(
        &mut self,
        requirements: Requirements,
        site: &SiteConfig,
    ) -> Result<Provision, TaskError> {
        if requirements.conda.is_some() && requirements.container.is_some() {
            return Err(TaskError::CondaInContainer);
        }
        let mut provision = Provision {
            software: Software::default(),
            image: None,
            software_hash: None,
            requirements,
        };
        let mut digest = Digest::default();
        if let Some(name) = &provision.requirements.conda {
            let HashedConda { conda, hash } = self.conda(name, site)?;
            provision.software.conda = Some(conda);
            digest = digest.text("conda").number(hash);
        }
        if let Some(name) = &provision.requirements.container {
            let image = self.resolver.resolve(Path::new(name));
            if name.contains("://") || is_only_on_site(name, site) {
                provision.software.container = Some(name.clone());
            } else {
                fs::metadata(&image.path)
                    .map_err(TaskError::io("read the container image", name))?;
                provision.software.container = Some(IMAGE.into());
                provision.image = Some(image);
            }
            digest = digest.text("container").text(name);
        }
        if let Some(setup) = &provision.requirements.setup {
            provision.software.setup = Some(setup.clone());
            digest = digest.text("setup").text(setup);
        }
        if digest != Digest::default() {
            provision.software_hash = Some(digest.short());
        }
        Ok(provision)
    }

    /// The environment that `name` stands for on `site`.
    fn conda(&mut self, name: &str, site: &SiteConfig) -> Result<HashedConda, TaskError> {
        if let Some(known) = self.capabilities.environments.get(name) {
            return Ok(known.clone());
        }
        if is_only_on_site(name, site) {
            let conda = Conda { prefix: name.into(), definition: None };
            return Ok(HashedConda { conda, hash: Digest::default().text(name).short() });
        }
        let real = self.resolver.resolve(Path::new(name));
        self.protect(&real);
        let found = read_environment(real.path)
            .map_err(TaskError::io("read the conda environment", name))?;
        self.capabilities.environments.insert(name.into(), found.clone());
        Ok(found)
    }

    /// Hands a task to the scheduler, once this host has built its conda environments. Compute
    /// nodes often cannot download, and a build should not use up a task's time.
    pub(super) fn offer_when_built(&mut self, id: TaskId, task: &AdmittedTask) {
        let here = task
            .sites
            .iter()
            .zip(&task.provisions)
            .filter(|(site, _)| self.config.sites[site.0].login.is_none());
        let mut environments = here.filter_map(|(_, provision)| provision.software.conda.as_ref());
        let unbuilt =
            environments.find(|conda| conda.definition.is_some() && !conda.prefix.exists());
        let (Some(Conda { prefix, definition: Some(definition) }), Some(files)) =
            (unbuilt.cloned(), &self.run_files)
        else {
            return self.offer(id, task);
        };
        if let Some(error) = self.capabilities.failed_builds.get(&prefix) {
            return self.conclude(id, Err(error.clone()));
        }
        let waiters = self.capabilities.builds.entry(prefix.clone()).or_default();
        waiters.push(id);
        if waiters.len() > 1 {
            return;
        }
        let name = self.resolver.shown(&definition.path);
        let mark = mark_of_run(&files.run);
        self.console.say(&format!("Building the conda environment of {name}."));
        let build = move || {
            software::build(&definition, &mark).map_err(|cause| TaskError::Conda { name, cause })
        };
        self.in_background(build, move |engine, result| engine.on_built(prefix, result.map(drop)));
    }

    fn on_built(&mut self, prefix: PathBuf, result: Result<(), TaskError>) {
        let waiters = self.capabilities.builds.remove(&prefix).unwrap_or_default();
        if let Err(error) = result {
            self.capabilities.failed_builds.insert(prefix, error.into());
        }
        for id in waiters {
            if let Some(task) = self.tasks.get(&id).map(|active| active.admitted.clone()) {
                self.offer_when_built(id, &task);
            }
        }
    }
}

/// An app's `profile` lines, as far as they limit it whatever its arguments are.
fn known_lines(app: &AppProfile) -> Vec<(String, String)> {
    let mut lines = Vec::new();
    for (key, value) in &app.lines {
        let Some(key) = profile_key(key) else { continue };
        let least = match key.as_str() {
            "cores" | "memory" => "1",
            "gpus" => "0",
            _ => "",
        };
        lines.push((key, value.clone().unwrap_or_else(|| least.into())));
    }
    lines
}

/// Whether a site is a single node with no batch system.
fn is_one_node(site: &SiteConfig) -> bool {
    site.provider == Provider::Local && site.pilots.is_none()
}

/// Whether an app with these `options` has to fit on one of the nodes that its site has reported.
fn needs_one_usual_node(site: &SiteConfig, options: &BTreeMap<String, String>) -> bool {
    let mut keys = options.keys().map(String::as_str);
    is_one_node(site)
        || !keys.any(|key| QUEUE_OPTIONS.contains(&key) || RANK_OPTIONS.contains(&key))
}

/// Whether `name` is an absolute path that this host lacks, and that `site` may have.
fn is_only_on_site(name: &str, site: &SiteConfig) -> bool {
    let path = Path::new(name);
    !site.is_local() && path.is_absolute() && !path.exists()
}

/// The environment in a folder or described by a file, and a hash of its packages or its text.
fn read_environment(path: PathBuf) -> io::Result<HashedConda> {
    if path.is_dir() {
        if !path.join("conda-meta").is_dir() {
            return Err(io::Error::other("it is a folder with no `conda-meta`"));
        }
        let entries = fs::read_dir(path.join("conda-meta"))?.flatten();
        let mut packages: Vec<String> =
            entries.map(|entry| entry.file_name().to_string_lossy().into()).collect();
        packages.sort_unstable();
        let digest = packages.iter().fold(Digest::default(), |digest, name| digest.text(name));
        let conda = Conda { prefix: path, definition: None };
        return Ok(HashedConda { conda, hash: digest.short() });
    }
    let definition = CondaDefinition::read(path)?;
    let hash = definition.hash();
    let prefix = software::environments_folder().join(definition.environment_name());
    Ok(HashedConda { conda: Conda { prefix, definition: Some(definition) }, hash })
}
