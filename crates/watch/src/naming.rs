//! Which watched job a cgroup belongs to, from its path alone.

/// What started a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Manager {
    Slurm,
    /// Its jobs are pods.
    Kubernetes,
    /// Its jobs are virtual machines.
    Libvirt,
    /// Its jobs are units.
    Systemd,
    /// A child of `--cgroup` that no other claims.
    Folder,
}

impl Manager {
    /// The first three are as CEEMS spells them.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Slurm => "slurm",
            Self::Kubernetes => "k8s",
            Self::Libvirt => "libvirt",
            Self::Systemd => "systemd",
            Self::Folder => "cgroup",
        }
    }
}

/// The job that a cgroup is part of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub(crate) manager: Manager,
    /// The job's name as far as the path tells it.
    pub(crate) id: String,
    /// The job's user, which only Slurm's paths on cgroup v1 tell.
    pub(crate) uid: Option<u32>,
    /// How many levels above the cgroup the job's own folder is.
    pub(crate) levels_up: usize,
}

/// What one manager makes of a path.
enum Verdict {
    /// The path is not this manager's.
    Foreign,
    /// The path is the manager's own cgroup, and no job's.
    NoJob,
    /// The part of the path at `index` is a job's folder.
    Job { index: usize, id: String },
}

/// Names the job of the cgroup at `path`, whose last `depth` parts lie below the watched root.
/// With `folders`, what no manager claims is named after the root's child.
pub(crate) fn claim(path: &str, depth: usize, folders: bool) -> Option<Claim> {
    let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    let first_below_root = parts.len().saturating_sub(depth);
    let by_folder = if folders { folder(&parts, first_below_root) } else { Verdict::Foreign };
    let verdicts = [
        (Manager::Slurm, slurm(&parts)),
        (Manager::Kubernetes, kubernetes(&parts)),
        (Manager::Libvirt, libvirt(&parts)),
        (Manager::Systemd, systemd(&parts, first_below_root)),
        (Manager::Folder, by_folder),
    ];
    for (manager, verdict) in verdicts {
        match verdict {
            Verdict::Foreign => {}
            Verdict::NoJob => return None,
            Verdict::Job { index, id } => {
                let parent = if manager == Manager::Slurm { parts[..index].last() } else { None };
                let uid = parent.and_then(|parent| parent.strip_prefix("uid_")?.parse().ok());
                return Some(Claim { manager, id, uid, levels_up: parts.len() - 1 - index });
            }
        }
    }
    None
}

pub(crate) fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether this is a *SLUID*, Slurm's unique id of a job: `s` and 13 characters of base 32.
fn is_sluid(text: &str) -> bool {
    let digit = |byte: u8| byte.is_ascii_digit() || byte.is_ascii_uppercase();
    text.strip_prefix('s').is_some_and(|rest| rest.len() == 13 && rest.bytes().all(digit))
}

fn slurm(parts: &[&str]) -> Verdict {
    for (index, &part) in parts.iter().enumerate() {
        if part.ends_with("slurmstepd.scope") {
            return slurm_job(parts, index + 1);
        }
        let next = parts.get(index + 1).copied().unwrap_or_default();
        let is_v1_top = part == "slurm" || part.starts_with("slurm_");
        if is_v1_top && (next == "system" || next.strip_prefix("uid_").is_some_and(is_number)) {
            return slurm_job(parts, index + 2);
        }
    }
    Verdict::Foreign
}

fn slurm_job(parts: &[&str], index: usize) -> Verdict {
    let part = parts.get(index).copied().unwrap_or_default();
    match part.strip_prefix("job_") {
        Some(id) if is_number(id) => Verdict::Job { index, id: id.into() },
        _ if is_sluid(part) => Verdict::Job { index, id: part.into() },
        _ => Verdict::NoJob,
    }
}

fn kubernetes(parts: &[&str]) -> Verdict {
    let is_top = |part: &&str| *part == "kubepods" || part.ends_with("kubepods.slice");
    let Some(top) = parts.iter().position(is_top) else { return Verdict::Foreign };
    // CRI-O's monitor copies the pod's output into logs, which is the runtime's I/O.
    if parts.iter().any(|part| part.starts_with("crio-conmon-")) {
        return Verdict::NoJob;
    }
    for (index, part) in parts.iter().enumerate().skip(top + 1).take(2) {
        let pod = match part.strip_suffix(".slice") {
            Some(slice) => slice.rsplit_once("-pod").map(|(_, pod)| pod),
            None => part.strip_prefix("pod"),
        };
        if let Some(pod) = pod {
            return Verdict::Job { index, id: pod.replace('_', "-") };
        }
    }
    Verdict::NoJob
}

fn libvirt(parts: &[&str]) -> Verdict {
    for (index, part) in parts.iter().enumerate() {
        let part = part.replace(r"\x2d", "-");
        let scope = part.strip_prefix("machine-qemu-").and_then(|rest| rest.strip_suffix(".scope"));
        let folder =
            part.strip_suffix(".libvirt-qemu").map(|rest| rest.trim_start_matches("qemu-"));
        let Some(domain) = scope.or(folder) else { continue };
        // The number before the name changes each time the guest starts.
        let name = match domain.split_once('-') {
            Some((number, name)) if is_number(number) => name,
            _ => domain,
        };
        return Verdict::Job { index, id: name.into() };
    }
    Verdict::Foreign
}

fn systemd(parts: &[&str], first_below_root: usize) -> Verdict {
    for (index, &part) in parts.iter().enumerate().skip(first_below_root) {
        if part.ends_with(".service") || part.ends_with(".scope") {
            return Verdict::Job { index, id: part.into() };
        }
    }
    Verdict::Foreign
}

/// The root's child, or for the root's own processes the root.
fn folder(parts: &[&str], first_below_root: usize) -> Verdict {
    let index = first_below_root.min(parts.len().saturating_sub(1));
    match parts.get(index) {
        Some(&name) => Verdict::Job { index, id: name.into() },
        None => Verdict::NoJob,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(path: &str, folders: bool) -> String {
        let claim = claim(&format!("/root/{path}"), path.split('/').count(), folders);
        claim.map_or("-".into(), |c| format!("{} {} {}", c.manager.name(), c.id, c.levels_up))
    }

    #[test]
    fn each_layout_names_its_job() {
        for (path, job) in [
            ("slurm/uid_1000/job_42/step_0/task_3", "slurm 42 2"),
            ("slurm_node-1/uid_0/job_42", "slurm 42 0"),
            ("slurm/system", "-"),
            ("system.slice/slurmstepd.scope/job_7/step_batch/user/task_0", "slurm 7 3"),
            ("system.slice/n2_slurmstepd.scope/job_7/step_extern/slurm", "slurm 7 2"),
            ("system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0/user", "slurm s5K1KKYAYG5D00 2"),
            ("system.slice/slurmstepd.scope/system", "-"),
            ("kubepods/burstable/pod1a-2b/0123abc", "k8s 1a-2b 1"),
            ("kubepods/pod1a-2b/crio-0123abc", "k8s 1a-2b 1"),
            ("kubepods/besteffort", "-"),
            ("kubepods.slice/kubepods-pod1a_2b.slice/docker-0123.scope", "k8s 1a-2b 1"),
            (
                "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1a_2b.slice/crio-01.scope",
                "k8s 1a-2b 1",
            ),
            ("kubepods.slice/kubepods-pod1a_2b.slice/crio-conmon-01.scope", "-"),
            (
                r"machine.slice/machine-qemu\x2d3\x2dinstance\x2d0000002a.scope/libvirt/vcpu0",
                "libvirt instance-0000002a 2",
            ),
            ("machine/qemu-3-web.libvirt-qemu/emulator", "libvirt web 1"),
            ("system.slice/nfs-server.service", "systemd nfs-server.service 0"),
            ("user.slice/user-1000.slice/session-4.scope", "systemd session-4.scope 0"),
            ("slurm_like/inner", "cgroup slurm_like 1"),
        ] {
            assert_eq!(name(path, true), job, "{path}");
        }
        assert_eq!(name("unclaimed/inner", false), "-");
    }

    #[test]
    fn a_unit_above_the_watched_root_claims_nothing() {
        assert_eq!(claim("/user.slice/session-1.scope/mine/a", 1, true).unwrap().id, "a");
    }

    #[test]
    fn any_path_is_named_within_its_own_length() {
        let words = [
            "slurm",
            "uid_1",
            "job_2",
            "kubepods",
            "pod",
            ".slice",
            "x.scope",
            "slurmstepd.scope",
            "",
            "é",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let parts: Vec<_> =
                (0..random.usize(..6)).filter_map(|_| random.choice(words)).collect();
            let found = claim(&parts.join("/"), random.usize(..8), random.bool());
            assert!(found.is_none_or(|claim| claim.levels_up < parts.len()));
        }
    }
}
