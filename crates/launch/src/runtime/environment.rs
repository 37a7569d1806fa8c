//! The variables that a rank starts with.

use std::ffi::{OsStr, OsString};

use regatta_batch::Starter;
use regatta_node::Environment;
use regatta_pmix::Rank;

use crate::placement;
use crate::spec::Launch;
use crate::topology::{Cpus, Topology, Vendor};
use crate::tree::NodeId;

/// Variables that describe a node and not the job. A rank gets its own agent's, or none.
const OF_THE_NODE: [&str; 15] = [
    "HOSTNAME",
    "PBS_NODENUM",
    "SLINGSHOT_DEVICES",
    "SLINGSHOT_SVC_IDS",
    "SLINGSHOT_TCS",
    "SLINGSHOT_VNIS",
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
/// The variables in which a batch system lists the GPUs that a job has on one node.
const GPU_LISTS: [&str; 5] = [
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
];
/// The beginnings of the variables by which an outer launcher would draw our ranks into its own job.
const OF_ANOTHER_JOB: [&str; 14] = [
    "PMI_",
    "PMIX_SERVER_",
    "PMIX_DSTORE_",
    "PMIX_SYSTEM_TMPDIR",
    "OMPI_COMM_WORLD_",
    "OMPI_MCA_ess",
    "OMPI_MCA_orte_ess_",
    "OMPI_MCA_orte_hnp_uri",
    "OMPI_MCA_orte_local_daemon_uri",
    "OMPI_MCA_orte_launch",
    "OMPI_MCA_orte_app_num",
    "OMPI_MCA_orte_num_",
    "OMPI_MCA_orte_top_session_dir",
    "OMPI_MCA_orte_jobfam_session_dir",
];
/// Lists the variables that we have set for want of the user's. A launcher that a rank starts
/// thereby knows that they are not hers.
const OUR_DEFAULTS: &str = "REGATTA_DEFAULTS";

/// The user's environment, as it should be on this node.
pub(super) fn inherited(launch: &Launch, me: NodeId, starter: &Starter) -> Environment {
    let mut env = Environment::from_iter(launch.spec.env.iter().cloned());
    if launch.spec.foreign_launcher {
        return env;
    }
    let outer_defaults = env.remove(OsStr::new(OUR_DEFAULTS)).unwrap_or_default();
    for name in outer_defaults.to_string_lossy().split(',') {
        env.remove(OsStr::new(name));
    }
    let begins =
        |name: &OsString, prefix: &str| name.as_encoded_bytes().starts_with(prefix.as_bytes());
    env.retain(|name, _| !OF_ANOTHER_JOB.iter().any(|prefix| begins(name, prefix)));
    if me != NodeId::ROOT {
        let is_in_batch_job = !matches!(starter, Starter::RemoteShell(_));
        let gpu_lists = if is_in_batch_job { &GPU_LISTS[..] } else { &[] };
        for name in OF_THE_NODE.iter().chain(gpu_lists) {
            env.remove(OsStr::new(name));
            env.extend(std::env::var_os(name).map(|value| (name.into(), value)));
        }
    }
    env
}

/// A rank's place in its job.
pub(super) struct RankPlace {
    pub(super) rank: Rank,
    /// Its position among the ranks of its node.
    pub(super) local_rank: u32,
    /// How many ranks its node has.
    pub(super) local_size: u32,
    /// The position of its node among those of the job.
    pub(super) node_rank: u32,
}

/// Adds the variables by which MPI libraries learn a rank's place. `pmi_socket` is the descriptor
/// on which it reaches the PMI server.
pub(super) fn add_mpi_variables(
    env: &mut Environment,
    launch: &Launch,
    place: &RankPlace,
    pmi_socket: i32,
) {
    let numbers = [
        ("PMI_FD", pmi_socket as u32),
        ("PMI_RANK", place.rank.0),
        ("PMI_SIZE", launch.layout.size()),
        ("MPI_LOCALRANKID", place.local_rank),
        ("MPI_LOCALNRANKS", place.local_size),
        ("OMPI_COMM_WORLD_RANK", place.rank.0),
        ("OMPI_COMM_WORLD_SIZE", launch.layout.size()),
        ("OMPI_COMM_WORLD_LOCAL_RANK", place.local_rank),
        ("OMPI_COMM_WORLD_NODE_RANK", place.local_rank),
        ("OMPI_COMM_WORLD_LOCAL_SIZE", place.local_size),
        ("OMPI_UNIVERSE_SIZE", launch.universe_size),
    ];
    for (name, number) in numbers {
        env.insert(name.into(), number.to_string().into());
    }
    if launch.parent.is_some() {
        env.insert("PMI_SPAWNED".into(), "1".into());
    }
}

/// Adds what torchrun would set, and the job's key for Omni-Path, where the user has set nothing.
/// `job_env` holds the variables that all ranks of the program get.
pub(super) fn add_defaults(
    env: &mut Environment,
    job_env: &Environment,
    launch: &Launch,
    place: &RankPlace,
) {
    let [high, low] = launch.fabric_key;
    let defaults = [
        ("RANK", place.rank.to_string()),
        ("WORLD_SIZE", launch.layout.size().to_string()),
        ("LOCAL_RANK", place.local_rank.to_string()),
        ("LOCAL_WORLD_SIZE", place.local_size.to_string()),
        ("GROUP_RANK", place.node_rank.to_string()),
        ("MASTER_ADDR", launch.rendezvous.host.clone()),
        ("MASTER_PORT", launch.rendezvous.port.to_string()),
        ("PYTHONUNBUFFERED", "1".to_owned()),
        ("OMPI_MCA_orte_precondition_transports", format!("{high:016x}-{low:016x}")),
    ];
    let mut added = Vec::new();
    for (name, value) in defaults {
        if !job_env.contains_key(OsStr::new(name)) {
            env.insert(name.into(), value.into());
            added.push(name);
        }
    }
    env.insert(OUR_DEFAULTS.into(), added.join(",").into());
}

/// The variable that shows a rank one GPU, and its value.
pub(super) type GpuVariable = (&'static str, String);

/// For each rank, the variable that shows it only its nearest GPU. `env` holds those that the user
/// or the batch system has granted.
pub(super) fn nearest_gpu_variables(
    topology: &Topology,
    bindings: &[Option<Cpus>],
    env: &Environment,
) -> Vec<Option<GpuVariable>> {
    let variable = |position: usize, gpu: usize| {
        let vendor = topology.gpus[gpu].vendor;
        let name = match vendor {
            Vendor::Nvidia => "CUDA_VISIBLE_DEVICES",
            Vendor::Amd => "ROCR_VISIBLE_DEVICES",
            Vendor::Intel => "ZE_AFFINITY_MASK",
        };
        let count_before =
            |end: usize| topology.gpus[..end].iter().filter(|it| it.vendor == vendor).count();
        let Some(granted) = env.get(OsStr::new(name)) else {
            return Some((name, count_before(gpu).to_string()));
        };
        let granted: Vec<_> = granted.to_str()?.split(',').collect();
        // Of a part of the node's GPUs we cannot tell which is which, so ranks take them in turn.
        let has_all = granted.len() == count_before(topology.gpus.len());
        let index = if has_all { count_before(gpu) } else { position % granted.len() };
        Some((name, granted[index].to_owned()))
    };
    let nearest = placement::nearest_gpus(topology, bindings).into_iter().enumerate();
    nearest.map(|(position, gpu)| variable(position, gpu?)).collect()
}

/// Sets or removes the variables that could make a rank's GPU variable choose another GPU.
pub(super) fn prepare_for_gpu(env: &mut Environment, (name, _): &GpuVariable) {
    match *name {
        "CUDA_VISIBLE_DEVICES" => {
            env.entry("CUDA_DEVICE_ORDER".into()).or_insert("PCI_BUS_ID".into());
        }
        // These two would choose again among the GPUs that are left.
        "ROCR_VISIBLE_DEVICES" => {
            env.remove(OsStr::new("HIP_VISIBLE_DEVICES"));
            env.remove(OsStr::new("GPU_DEVICE_ORDINAL"));
        }
        _ => {}
    }
}
