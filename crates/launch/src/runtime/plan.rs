//! Works out what each of a node's ranks executes, and on which processors.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use regatta_batch::Starter;
use regatta_node::{Environment, Namespace, Program};
use regatta_pmix::{Rank, engine};

use super::cache;
use super::environment::{self, GpuVariable, RankPlace};
use crate::agent::ThisNode;
use crate::message::RankFailure;
use crate::mpi::{self, NodeConditions};
use crate::placement;
use crate::program::locate;
use crate::spec::Launch;
use crate::topology::Cpus;
use crate::tree::NodeId;

/// The folder, within a job's own, that holds its preloaded files.
const PRELOADED_FOLDER: &str = "files";

/// A node's share of a job, ready to start.
pub(super) struct NodePlan {
    pub(super) launch: Arc<Launch>,
    /// The node's name.
    pub(super) host: String,
    /// The node's position among those of the job.
    node_rank: u32,
    /// The node's ranks, in order.
    pub(super) ranks: Vec<Rank>,
    /// Each rank's processors, or `None` for a rank that is not bound.
    pub(super) bindings: Vec<Option<Cpus>>,
    /// For each rank, the variable that shows it its GPU. The list is empty if no GPUs were asked
    /// for.
    gpus: Vec<Option<GpuVariable>>,
    /// The programs that the ranks run, by position in the job, with the variables that all their
    /// ranks get.
    pub(super) programs: BTreeMap<usize, Program>,
    is_oversubscribed: bool,
    /// The job's folder for shared-memory files, if it has one.
    shared_memory: Option<PathBuf>,
}

/// What a plan depends on, besides the job.
pub(super) struct NodeContext<'a> {
    pub(super) me: NodeId,
    pub(super) node: &'a ThisNode,
    /// How this node's agent was started.
    pub(super) starter: &'a Starter,
    /// The job's folder for shared-memory files, if it has one.
    pub(super) shared_memory: Option<&'a Path>,
}

fn not_started(reason: impl Display) -> RankFailure {
    RankFailure::NotStarted { code: 1, reason: reason.to_string() }
}

impl NodePlan {
    /// Also makes the job's folder on this node, with its preloaded files.
    pub(super) fn new(launch: Arc<Launch>, here: &NodeContext<'_>) -> Result<Self, RankFailure> {
        let spec = &launch.spec;
        let topology = &here.node.topology;
        let ranks = launch.layout.ranks_on(here.me);
        let bindings = placement::bind(topology, &spec.placement, &ranks, launch.layout.size());
        let bindings = bindings.map_err(not_started)?;

        let folder = here.node.job_folder(launch.job);
        std::fs::create_dir(&folder)
            .and_then(|()| cache::lay_out(&here.node.folder, spec, &folder.join(PRELOADED_FOLDER)))
            .map_err(|error| not_started(format!("{}: {error}", folder.display())))?;

        let mut programs = BTreeMap::new();
        for &rank in &ranks {
            if let Entry::Vacant(entry) = programs.entry(launch.app_of(rank)) {
                let program = resolve(&launch, *entry.key(), here)?;
                entry.insert(program);
            }
        }
        let gpus = match programs.values().next() {
            Some(program) if spec.placement.nearest_gpu => {
                environment::nearest_gpu_variables(topology, &bindings, &program.env)
            }
            _ => Vec::new(),
        };
        for program in programs.values_mut() {
            for gpu in gpus.iter().flatten() {
                environment::prepare_for_gpu(&mut program.env, gpu);
            }
        }
        let node_rank = launch.layout.node_position(here.me);
        let mut plan = Self {
            host: launch.host(here.me),
            is_oversubscribed: here.node.is_oversubscribed(ranks.len()),
            shared_memory: here.shared_memory.map(Path::to_owned),
            launch,
            node_rank,
            ranks,
            bindings,
            gpus,
            programs,
        };
        // A job whose trees are served is advised once they are.
        if plan.launch.spec.served.is_none() {
            plan.advise(None);
        }
        Ok(plan)
    }

    /// Adds the settings for each program's MPI library. That means looking through its installation,
    /// which costs the shared file system nothing from within the ranks' namespace.
    pub(super) fn advise(&mut self, namespace: Option<&Namespace>) {
        if self.launch.spec.foreign_launcher {
            return;
        }
        let conditions = NodeConditions {
            hardware: self.launch.spec.hints.then_some(self.launch.hardware),
            is_oversubscribed: self.is_oversubscribed,
            allows_single_copy: mpi::can_read_others_memory(),
            shared_memory: self.shared_memory.as_deref(),
        };
        for program in self.programs.values_mut() {
            let advised = || -> Environment {
                let mut env = program.env.clone();
                mpi::advise(&mut env, &program.path, &conditions);
                env
            };
            let within = namespace.and_then(|namespace| namespace.run(|| Ok(advised())).ok());
            program.env = within.unwrap_or_else(advised);
        }
    }

    /// What a rank executes.
    pub(super) fn program_of(&self, rank: Rank) -> &Program {
        &self.programs[&self.launch.app_of(rank)]
    }

    /// The variables that the rank at a position gets, besides those of its program. `pmi_socket`
    /// is the descriptor that it will inherit.
    pub(super) fn variables_of(
        &self,
        position: usize,
        server_uri: &str,
        pmi_socket: i32,
    ) -> Environment {
        let rank = self.ranks[position];
        let mut env = Environment::new();
        if let Some(Some((name, gpu))) = self.gpus.get(position) {
            env.insert(name.into(), gpu.into());
        }
        if self.launch.spec.foreign_launcher {
            return env;
        }
        let place = RankPlace {
            rank,
            local_rank: position as u32,
            local_size: self.ranks.len() as u32,
            node_rank: self.node_rank,
        };
        environment::add_mpi_variables(&mut env, &self.launch, &place, pmi_socket);
        environment::add_defaults(&mut env, &self.program_of(rank).env, &self.launch, &place);
        for (name, value) in engine::environment(server_uri, &self.launch.proc(rank), &self.host) {
            env.insert(name.into(), value.into());
        }
        env
    }
}

/// Finds the file of the job's program at a position, and the variables that all its ranks get.
fn resolve(
    launch: &Launch,
    position: usize,
    here: &NodeContext<'_>,
) -> Result<Program, RankFailure> {
    let spec = &launch.spec;
    let app = &spec.apps[position];
    let cwd = Path::new(&app.cwd);
    if let Err(error) = cwd.join(".").metadata() {
        return Err(not_started(format!("the working directory {}: {error}", cwd.display())));
    }
    let preloaded = here.node.job_folder(launch.job).join(PRELOADED_FOLDER);
    let mut env = environment::inherited(launch, here.me, here.starter);
    env.extend(app.env.iter().cloned());
    env.insert("PWD".into(), cwd.into());
    env.insert("REGATTA_CACHE".into(), cache::folder(&here.node.folder).into());
    if !spec.preloaded.is_empty() {
        env.insert("REGATTA_FILES".into(), preloaded.clone().into());
    }
    let copy = spec.preloaded.iter().find(|file| file.program_of == Some(position));
    let copy = copy.filter(|_| cache::why_no_programs(&here.node.folder, spec).is_none());
    let name = &app.argv[0];
    let search_path = env.get(OsStr::new("PATH")).map(OsString::as_os_str);
    let served = spec.served_programs.iter().find(|it| it.answers(name, cwd, search_path));
    let path = match (copy, served) {
        (Some(file), _) => preloaded.join(&file.name),
        (None, Some(program)) => program.path().to_owned(),
        (None, None) => locate(name, cwd, search_path).map_err(|cause| {
            RankFailure::NotStarted { code: cause.status(), reason: cause.to_string() }
        })?,
    };
    Ok(Program { path, argv: app.argv.clone(), env })
}
