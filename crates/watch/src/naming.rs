//! Which job a cgroup belongs to, from its path alone.

/// What started a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Manager {
    Slurm,
    Kubernetes,
    Libvirt,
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub(crate) manager: Manager,
    /// The job's name as far as the path tells it.
    pub(crate) id: String,
    /// How many levels above the cgroup the job's own folder is.
    pub(crate) levels_up: usize,
}

/// What a manager says of a path: not mine, mine but no job, or a job at this part of the path.
type Verdict = Option<Option<(usize, String)>>;

/// Names the job of the cgroup at `path`, whose last `depth` parts lie below the watched root.
/// With `folders`, what no manager claims is named after the root's child.
pub(crate) fn claim(path: &str, depth: usize, folders: bool) -> Option<Claim> {
    let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    let below = parts.len().saturating_sub(depth);
    let named = |index: usize| Some((index, parts.get(index)?.to_string()));
    let is_unit = |part: &&str| part.ends_with(".service") || part.ends_with(".scope");
    let verdicts = [
        (Manager::Slurm, slurm(&parts)),
        (Manager::Kubernetes, kubernetes(&parts)),
        (Manager::Libvirt, libvirt(&parts)),
        (
            Manager::Systemd,
            parts[below..].iter().position(is_unit).map(|index| named(below + index)),
        ),
        (Manager::Folder, folders.then(|| named(below.min(parts.len().saturating_sub(1))))),
    ];
    let (manager, verdict) =
        verdicts.into_iter().find_map(|(manager, verdict)| Some((manager, verdict?)))?;
    verdict.map(|(index, id)| Claim { manager, id, levels_up: parts.len() - 1 - index })
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Slurm's unique id of a job: `s` and 13 characters of Crockford's base 32.
fn is_sluid(text: &str) -> bool {
    let digit = |byte: u8| byte.is_ascii_digit() || byte.is_ascii_uppercase();
    text.strip_prefix('s').is_some_and(|rest| rest.len() == 13 && rest.bytes().all(digit))
}

fn slurm(parts: &[&str]) -> Verdict {
    let job = |index: usize| {
        let part = *parts.get(index)?;
        let id = part
            .strip_prefix("job_")
            .filter(|id| is_number(id))
            .or(is_sluid(part).then_some(part))?;
        Some((index, id.to_owned()))
    };
    parts.iter().enumerate().find_map(|(index, part)| {
        let next = parts.get(index + 1).copied().unwrap_or_default();
        if part.ends_with("slurmstepd.scope") {
            Some(job(index + 1))
        } else if *part == "slurm" || part.starts_with("slurm_") {
            (next == "system" || next.strip_prefix("uid_").is_some_and(is_number))
                .then(|| job(index + 2))
        } else {
            None
        }
    })
}

fn kubernetes(parts: &[&str]) -> Verdict {
    let top =
        parts.iter().position(|part| *part == "kubepods" || part.ends_with("kubepods.slice"))?;
    let pod = parts.iter().enumerate().skip(top + 1).take(2).find_map(|(index, part)| {
        let uid = match part.strip_suffix(".slice") {
            Some(slice) => slice.rsplit_once("-pod")?.1,
            None => part.strip_prefix("pod")?,
        };
        Some((index, uid.replace('_', "-")))
    });
    // CRI-O's monitor copies the pod's output into logs, which is the runtime's I/O.
    Some(pod.filter(|_| !parts.iter().any(|part| part.starts_with("crio-conmon-"))))
}

fn libvirt(parts: &[&str]) -> Verdict {
    parts.iter().enumerate().find_map(|(index, part)| {
        let part = part.replace(r"\x2d", "-");
        let scope = part.strip_prefix("machine-qemu-").and_then(|rest| rest.strip_suffix(".scope"));
        let folder =
            part.strip_suffix(".libvirt-qemu").map(|rest| rest.trim_start_matches("qemu-"));
        let domain = scope.or(folder)?;
        // The number before the name changes each time the guest starts.
        let name = domain
            .split_once('-')
            .filter(|(number, _)| is_number(number))
            .map_or(domain, |split| split.1);
        Some(Some((index, name.to_owned())))
    })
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
