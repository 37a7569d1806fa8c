//! What a node lets a job use.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use regatta_record::NumberSet;
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};

/// The processors that a thread may run on. Thread 0 is the calling one.
pub(crate) fn allowed_cpus(thread: u32) -> NumberSet {
    let Ok(allowed) = sched_getaffinity(Pid::from_raw(thread as i32)) else {
        return NumberSet::default();
    };
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    cpus.take(allowed.count() as usize).map(|cpu| cpu as u32).collect()
}

/// The processors that a batch job holds on this node. Outside a batch job there are none.
pub(crate) fn batch_cpus(env: &[(OsString, OsString)]) -> NumberSet {
    let number = |name: &str| {
        let (_, value) = env.iter().rfind(|(key, _)| key == name)?;
        value.to_str()?.parse::<usize>().ok()
    };
    // Not every site confines a job to the processors that it was given.
    let count = ["SLURM_CPUS_ON_NODE", "NCPUS", "PBS_NUM_PPN"].into_iter().find_map(number);
    let is_batch_job = env.iter().any(|(key, _)| key == "SLURM_JOB_ID" || key == "PBS_JOBID");
    let granted = if is_batch_job { count.unwrap_or(0) } else { 0 };
    allowed_cpus(0).iter().take(granted).collect()
}

/// The cores that some processors belong to, each named by its first processor.
pub(crate) fn cores_of(cpus: &NumberSet) -> NumberSet {
    let first_sibling = |cpu: u32| {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        fs::read_to_string(path).ok()?.split([',', '-', '\n']).next()?.parse().ok()
    };
    cpus.iter().map(|cpu| first_sibling(cpu).unwrap_or(cpu)).collect()
}

/// The memory that this process and its children may use: the least limit of the cgroups that it is
/// in, or else all that the node has.
pub(crate) fn memory_limit() -> u64 {
    let system = rustix::system::sysinfo();
    let mut least = system.totalram.saturating_mul(system.mem_unit.into());
    for line in fs::read_to_string("/proc/self/cgroup").unwrap_or_default().lines() {
        let (top, file, group) = match Vec::from_iter(line.splitn(3, ':'))[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        for folder in Path::new(group.trim_start_matches('/')).ancestors() {
            let text = fs::read_to_string(Path::new(top).join(folder).join(file));
            least =
                least.min(text.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(u64::MAX));
        }
    }
    least
}
