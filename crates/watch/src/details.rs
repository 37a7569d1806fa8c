//! What a watched job's processes, and the site's list of users, tell that a cgroup's path does not.
//!
//! Either may take for ever: a process that is stuck on a hung file system holds up whoever reads
//! its environment. So these run on threads that nothing depends on.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};
use std::{fs, ptr};

use crate::naming::{Manager, is_number};

/// Processes that are asked of a job, and of each of its cgroups; and levels of cgroups searched.
const MOST_PROCESSES: usize = 16;
const PROCESSES_OF_A_CGROUP: usize = 4;
const LEVELS: usize = 4;
/// A longer value is no name that a manager gave.
const LONGEST_VALUE: usize = 64;

/// What a job's processes say of it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Details {
    /// A better name than the path's: Slurm's job id for a SLUID, or a guest's UUID.
    pub(crate) id: Option<String>,
    pub(crate) partition: Option<String>,
    /// The Slurm account that the job is charged to.
    pub(crate) charged_to: Option<String>,
    /// The name that its user gave it.
    pub(crate) title: Option<String>,
    /// How many tasks Slurm starts for it.
    pub(crate) tasks: Option<u64>,
}

/// Something to find out.
#[derive(Clone, Debug)]
pub(crate) enum Query {
    /// The details of the job that its path calls `name`, and whose cgroup is `dir`.
    Details {
        name: String,
        manager: Manager,
        dir: PathBuf,
    },
    UserName(u32),
}

/// What a [`Query`] found.
pub(crate) enum Found {
    Details { name: String, details: Details },
    UserName { uid: u32, name: String },
}

impl Query {
    pub(crate) fn run(self) -> Found {
        match self {
            Self::Details { name, manager, dir } => {
                Found::Details { name, details: details_of(manager, &dir) }
            }
            Self::UserName(uid) => {
                Found::UserName { uid, name: user_name(uid).unwrap_or_else(|| uid.to_string()) }
            }
        }
    }
}

fn details_of(manager: Manager, dir: &Path) -> Details {
    let mut pids = Vec::new();
    add_processes(dir, LEVELS, &mut pids);
    let command_lines = pids.iter().map(|&pid| strings_of(pid, "cmdline"));
    match manager {
        Manager::Slurm => slurm_details(&pids),
        Manager::Libvirt => {
            let mut words = command_lines.flatten().skip_while(|word| word != "-uuid");
            let id = words.nth(1).filter(|uuid| uuid.len() <= LONGEST_VALUE);
            Details { id, ..Details::default() }
        }
        _ => Details::default(),
    }
}

fn slurm_details(pids: &[u32]) -> Details {
    let environments: Vec<_> = pids.iter().flat_map(|&pid| strings_of(pid, "environ")).collect();
    let variable = |name: &str| {
        let mut values =
            environments.iter().filter_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
        values.find(|value| value.len() <= LONGEST_VALUE).map(String::from)
    };
    // The step daemon's title is "slurmstepd: [JOB.STEP]". Unlike a variable, users cannot set it.
    let id_in_title = pids.iter().find_map(|&pid| {
        let title = strings_of(pid, "cmdline").into_iter().next()?;
        Some(title.strip_prefix("slurmstepd: [")?.split_once('.')?.0.to_owned())
    });
    let id = id_in_title.or_else(|| variable("SLURM_JOB_ID"));
    Details {
        id: id.filter(|id| is_number(id) && id.len() <= LONGEST_VALUE),
        partition: variable("SLURM_JOB_PARTITION"),
        charged_to: variable("SLURM_JOB_ACCOUNT"),
        title: variable("SLURM_JOB_NAME"),
        tasks: variable("SLURM_NTASKS").and_then(|tasks| tasks.parse().ok()),
    }
}

/// The strings in a process's `cmdline` or `environ`.
fn strings_of(pid: u32, file: &str) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split('\0').map(String::from).collect()
}

fn add_processes(dir: &Path, levels: usize, pids: &mut Vec<u32>) {
    let own = fs::read_to_string(dir.join("cgroup.procs")).unwrap_or_default();
    let own = own.lines().filter_map(|line| line.parse::<u32>().ok());
    pids.extend(own.take(PROCESSES_OF_A_CGROUP));
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let is_cgroup = entry.file_type().is_ok_and(|kind| kind.is_dir());
        if is_cgroup && levels > 0 && pids.len() < MOST_PROCESSES {
            add_processes(&entry.path(), levels - 1, pids);
        }
    }
}

fn user_name(uid: u32) -> Option<String> {
    let mut entry = MaybeUninit::uninit();
    let mut strings = vec![0; 16 << 10];
    let mut found = ptr::null_mut();
    // SAFETY: each pointer is to memory of ours, and the length is that of `strings`.
    unsafe {
        libc::getpwuid_r(uid, entry.as_mut_ptr(), strings.as_mut_ptr(), strings.len(), &mut found)
    };
    // SAFETY: `found` is null or points to `entry`, whose name is a C string inside `strings`.
    let name = unsafe { CStr::from_ptr(found.as_ref()?.pw_name) };
    Some(name.to_string_lossy().into())
}
