//! What a job's processes tell that its cgroup's path does not.

use std::fs;
use std::path::Path;

use crate::naming::Manager;

/// Processes of a job that are asked.
const MOST_PROCESSES: usize = 16;

#[derive(Clone, Debug, Default)]
pub(crate) struct Details {
    /// A better name than the path's: Slurm's job id for a SLUID, or a guest's UUID.
    pub(crate) id: Option<String>,
    pub(crate) partition: Option<String>,
}

pub(crate) fn look_up(manager: Manager, dir: &Path) -> Details {
    let mut pids = Vec::new();
    processes(dir, 4, &mut pids);
    let lists = |file| pids.iter().map(move |pid| words(&format!("/proc/{pid}/{file}")));
    let variable = |name: &str| {
        lists("environ")
            .flatten()
            .find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
    };
    let (id, partition) = match manager {
        Manager::Slurm => {
            // The step daemon's title is "slurmstepd: [JOB.STEP]"; unlike a variable, users cannot set it.
            let job_of = |title: &String| {
                Some(title.strip_prefix("slurmstepd: [")?.split_once('.')?.0.to_owned())
            };
            let is_number = |id: &String| id.parse::<u64>().is_ok();
            let id = lists("cmdline").find_map(|words| job_of(words.first()?)).filter(is_number);
            (
                id.or_else(|| variable("SLURM_JOB_ID").filter(is_number)),
                variable("SLURM_JOB_PARTITION"),
            )
        }
        Manager::Libvirt => (
            lists("cmdline")
                .find_map(|words| words.into_iter().skip_while(|word| word != "-uuid").nth(1)),
            None,
        ),
        _ => (None, None),
    };
    let short = |text: &String| text.len() <= 64;
    Details { id: id.filter(short), partition: partition.filter(short) }
}

fn words(path: &str) -> Vec<String> {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default())
        .split('\0')
        .map(String::from)
        .collect()
}

fn processes(dir: &Path, levels: usize, pids: &mut Vec<u32>) {
    let own = fs::read_to_string(dir.join("cgroup.procs")).unwrap_or_default();
    pids.extend(own.lines().filter_map(|line| line.parse::<u32>().ok()).take(4));
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        if levels > 0
            && pids.len() < MOST_PROCESSES
            && entry.file_type().is_ok_and(|kind| kind.is_dir())
        {
            processes(&entry.path(), levels - 1, pids);
        }
    }
}
