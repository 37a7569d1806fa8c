//! Works out what each of a node's ranks executes, where, and with what environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use regatta_pmix::{Rank, engine};

use crate::agent::NodeDetails;
use crate::cache::Cache;
use crate::hints::{Environment, Settings};
use crate::message::Cause;
use crate::placement;
use crate::spec::Launch;
use crate::topology::{Cpus, Vendor};
use crate::tree::NodeId;

/// Variables that describe a node and not the job: a rank gets its own agent's, or none.
const OF_THE_NODE: [&str; 10] = [
    "HOSTNAME",
    "SLURMD_NODENAME",
    "SLURM_NODEID",
    "SLURM_TOPOLOGY_ADDR",
    "SLURM_CPUS_ON_NODE",
    "SLURM_GPUS_ON_NODE",
    "SSH_AUTH_SOCK",
    "SSH_CLIENT",
    "SSH_CONNECTION",
    "XDG_RUNTIME_DIR",
];
/// Variables by which an outer launcher would draw our ranks into its own job.
const OF_ANOTHER_JOB: [&str; 7] = [
    "PMI_",
    "PMIX_SERVER_",
    "PMIX_DSTORE_",
    "PMIX_SYSTEM_TMPDIR",
    "OMPI_COMM_WORLD_",
    "OMPI_MCA_orte_",
    "OMPI_MCA_ess",
];
const GPU_LISTS: [(Vendor, &str); 3] = [
    (Vendor::Nvidia, "CUDA_VISIBLE_DEVICES"),
    (Vendor::Amd, "ROCR_VISIBLE_DEVICES"),
    (Vendor::Intel, "ZE_AFFINITY_MASK"),
];

/// One program as this node will start it.
pub(crate) struct Program {
    pub(crate) path: PathBuf,
    pub(crate) env: Environment,
}

/// A node's share of a job, ready to start.
pub(super) struct Plan {
    pub(super) ranks: Vec<Rank>,
    /// By position in the job; only those that have ranks here.
    pub(super) programs: BTreeMap<usize, Program>,
    pub(super) bindings: Vec<Option<Cpus>>,
    /// For each rank, the variable that shows it its GPU.
    gpus: Vec<Option<(&'static str, String)>>,
}

fn not_started(code: i32, reason: String) -> Cause {
    Cause::NotStarted { code, reason }
}

/// Why a program could not be executed, with the status that a shell would give.
pub(super) fn failed_to_execute(program: &Path, error: &io::Error) -> Cause {
    match error.kind() {
        io::ErrorKind::NotFound => {
            not_started(127, format!("{}: its interpreter was not found", program.display()))
        }
        _ if error.raw_os_error() == Some(libc::EMFILE) => {
            not_started(1, format!("{error}; each rank needs four within `ulimit -Hn`"))
        }
        _ => not_started(126, format!("{}: {error}", program.display())),
    }
}

impl Plan {
    pub(super) fn new(
        launch: &Launch,
        me: NodeId,
        details: &NodeDetails,
        shared_memory: &Path,
    ) -> Result<Self, Cause> {
        let (spec, ranks) = (&launch.spec, launch.layout.ranks_on(me));
        let bindings =
            placement::bind(&details.topology, &spec.placement, &ranks, launch.layout.size());
        let bindings = bindings.map_err(|reason| not_started(1, reason))?;
        let (folder, cache) = (details.job_folder(launch.job), Cache::beside(&details.folder));
        let files = folder.join("files");
        let prepared = std::fs::create_dir(&folder).and_then(|()| cache.lay_out(spec, &files));
        prepared.map_err(|error| not_started(1, format!("{}: {error}", folder.display())))?;

        let mut programs = BTreeMap::new();
        for index in
            std::collections::BTreeSet::from_iter(ranks.iter().map(|&rank| launch.app_of(rank).0))
        {
            let (app, mut env) = (&spec.apps[index], inherited(launch, me));
            env.extend(app.env.iter().cloned());
            let cwd = Path::new(&app.cwd);
            if let Err(error) = cwd.join(".").metadata() {
                let reason = format!("the working directory {}: {error}", cwd.display());
                return Err(not_started(1, reason));
            }
            env.insert("PWD".into(), cwd.into());
            env.insert("REGATTA_CACHE".into(), cache.dir.clone().into());
            env.extend(
                (!spec.preloaded.is_empty())
                    .then(|| ("REGATTA_FILES".into(), files.clone().into())),
            );
            let path = match spec.preloaded.iter().find(|file| file.program_of == Some(index)) {
                Some(file) => files.join(&file.name),
                None => find_program(
                    &app.argv[0],
                    cwd,
                    env.get(OsStr::new("PATH")).map(OsString::as_os_str),
                )?,
            };
            advise(launch, &mut env, &path, details.is_oversubscribed(ranks.len()), shared_memory);
            programs.insert(index, Program { path, env });
        }
        if spec.placement.nearest_gpu {
            for program in programs.values_mut() {
                program.env.entry("CUDA_DEVICE_ORDER".into()).or_insert("PCI_BUS_ID".into());
            }
        }
        let env = programs
            .values()
            .next()
            .map(|program| &program.env)
            .filter(|_| spec.placement.nearest_gpu);
        let gpus = env.map_or(vec![None; ranks.len()], |env| gpus(details, &bindings, env));
        Ok(Self { ranks, programs, bindings, gpus })
    }

    /// The environment of the rank at a position.
    pub(super) fn environment(
        &self,
        launch: &Launch,
        position: usize,
        host: &str,
        server: &str,
        pmi_fd: i32,
    ) -> Environment {
        let rank = self.ranks[position];
        let mut env = self.programs[&launch.app_of(rank).0].env.clone();
        let variable = |(name, value): (&str, String)| (name.into(), value.into());
        env.extend(self.gpus[position].clone().map(variable));
        if launch.spec.foreign_launcher {
            return env;
        }
        let (size, local_size, position) =
            (launch.layout.size(), self.ranks.len() as u32, position as u32);
        let numbers = [
            ("PMI_FD", pmi_fd as u32),
            ("PMI_RANK", rank.0),
            ("PMI_SIZE", size),
            ("MPI_LOCALRANKID", position),
            ("MPI_LOCALNRANKS", local_size),
            ("OMPI_COMM_WORLD_RANK", rank.0),
            ("OMPI_COMM_WORLD_SIZE", size),
            ("OMPI_COMM_WORLD_LOCAL_RANK", position),
            ("OMPI_COMM_WORLD_NODE_RANK", position),
            ("OMPI_COMM_WORLD_LOCAL_SIZE", local_size),
            ("OMPI_UNIVERSE_SIZE", launch.universe),
        ];
        env.extend(numbers.map(|(name, number)| variable((name, number.to_string()))));
        env.extend(engine::environment(server, &launch.proc(rank), host).into_iter().map(variable));
        env
    }
}

/// The user's environment, as it should be on this node.
fn inherited(launch: &Launch, me: NodeId) -> Environment {
    let mut env = Environment::from_iter(launch.spec.env.iter().cloned());
    if launch.spec.foreign_launcher {
        return env;
    }
    env.retain(|name, _| {
        !OF_ANOTHER_JOB.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()))
    });
    if me != NodeId::ROOT {
        // Slurm lists the GPUs of each node for itself.
        let gpu_lists = GPU_LISTS
            .iter()
            .map(|pair| pair.1)
            .filter(|_| std::env::var_os("SLURM_STEP_ID").is_some());
        for name in OF_THE_NODE.into_iter().chain(gpu_lists) {
            env.remove(OsStr::new(name));
            env.extend(std::env::var_os(name).map(|value| (name.into(), value)));
        }
    }
    env
}

/// Adds the settings for Open MPI.
fn advise(
    launch: &Launch,
    env: &mut Environment,
    program: &Path,
    oversubscribed: bool,
    shared_memory: &Path,
) {
    if launch.spec.foreign_launcher {
        return;
    }
    let settings = Settings::find(env, program);
    if oversubscribed {
        settings.suggest(env, "mpi_oversubscribe", "1");
    }
    if shared_memory.is_dir() {
        for component in ["btl_vader", "osc_sm", "osc_rdma"] {
            if component != "btl_vader" || !settings.is_set("btl_sm_backing_directory") {
                settings.suggest(env, &format!("{component}_backing_directory"), shared_memory);
            }
        }
    }
    if launch.spec.hints && launch.plain_hardware {
        settings.spare_probing(env);
    }
}

fn gpus(
    details: &NodeDetails,
    bindings: &[Option<Cpus>],
    env: &Environment,
) -> Vec<Option<(&'static str, String)>> {
    let all = &details.topology.gpus;
    let choose = |(position, nearest): (usize, Option<usize>)| {
        let vendor = all[nearest?].vendor;
        let name = GPU_LISTS.iter().find(|pair| pair.0 == vendor)?.1;
        let index = all[..nearest?].iter().filter(|gpu| gpu.vendor == vendor).count();
        let Some(granted) = env.get(OsStr::new(name)) else {
            return Some((name, index.to_string()));
        };
        // Of a part of the node's GPUs we cannot tell which is which, so ranks take them in turn.
        let granted = Vec::from_iter(granted.to_str()?.split(','));
        let whole = granted.len() == all.iter().filter(|gpu| gpu.vendor == vendor).count();
        Some((name, granted[if whole { index } else { position % granted.len() }].to_owned()))
    };
    placement::nearest_gpus(&details.topology, bindings)
        .into_iter()
        .enumerate()
        .map(choose)
        .collect()
}

/// Looks on `PATH` and then, like mpirun, in the working directory.
pub(crate) fn find_program(
    name: &OsStr,
    cwd: &Path,
    path: Option<&OsStr>,
) -> Result<PathBuf, Cause> {
    let searches = !name.as_bytes().contains(&b'/');
    let dirs =
        std::env::split_paths(path.unwrap_or(OsStr::new("/usr/bin:/bin"))).filter(|_| searches);
    let mut refused = None;
    for candidate in dirs.chain([PathBuf::new()]).map(|dir| cwd.join(dir).join(name)) {
        if candidate.is_file()
            && rustix::fs::access(&candidate, rustix::fs::Access::EXEC_OK).is_ok()
        {
            return Ok(candidate.components().collect());
        } else if candidate.is_file() || (!searches && candidate.exists()) {
            refused.get_or_insert(candidate);
        }
    }
    Err(match refused {
        Some(path) => not_started(126, format!("{} is not executable", path.display())),
        None => not_started(127, format!("{}: no such program", name.display())),
    })
}
