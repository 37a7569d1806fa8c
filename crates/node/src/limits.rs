//! Resource limits: those that ranks inherit from the user's shell, and our own on descriptors.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

/// The resources whose limits go from the user's shell to her ranks on every node.
const INHERITED: [u32; 8] = [
    libc::RLIMIT_CORE,
    libc::RLIMIT_CPU,
    libc::RLIMIT_DATA,
    libc::RLIMIT_FSIZE,
    libc::RLIMIT_MEMLOCK,
    libc::RLIMIT_NOFILE,
    libc::RLIMIT_STACK,
    libc::RLIMIT_AS,
];

/// Enough for the ranks of any node, and for the mirror of most environments.
const RESERVED_DESCRIPTORS: u64 = 16 << 10;

/// A soft limit on one resource.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limit {
    /// The kernel's number for the resource.
    resource: u32,
    soft: u64,
}

impl Limit {
    /// The limits of this process that its ranks should have too.
    pub fn inherited() -> Vec<Self> {
        let read = |resource| Some(Self { resource, soft: present(resource)?.rlim_cur });
        INHERITED.into_iter().filter_map(read).collect()
    }

    /// Takes on this limit, as far as the hard limit allows. It does not allocate.
    pub(crate) fn apply(self) {
        let Some(mut limit) = present(self.resource) else { return };
        // A login node's limit on locked memory is often too low for RDMA, so sites give their
        // compute nodes a higher one.
        let keeps_its_own = self.resource == libc::RLIMIT_MEMLOCK && limit.rlim_cur > self.soft;
        if limit.rlim_cur == self.soft || keeps_its_own {
            return;
        }
        limit.rlim_cur = self.soft.min(limit.rlim_max);
        // SAFETY: the pointer is to our own structure.
        unsafe { libc::setrlimit(self.resource, &limit) };
    }
}

fn present(resource: u32) -> Option<libc::rlimit> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the pointer is to our own structure.
    let result = unsafe { libc::getrlimit(resource, &mut limit) };
    (result == 0).then_some(limit)
}

/// Lets this process open as many descriptors as its hard limit allows, and returns that number.
pub fn raise_descriptor_limit() -> u64 {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this fails, opening a descriptor will, and says why.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// Has the kernel make its table of this process's descriptors large, while there is only one thread.
/// With more, each doubling of the table blocks for about ten milliseconds.
pub(crate) fn reserve_descriptors() {
    let limit = getrlimit(Resource::Nofile);
    let last = raise_descriptor_limit().min(RESERVED_DESCRIPTORS).saturating_sub(1);
    // The table keeps its size when the descriptor is closed. If this fails, it grows as needed.
    drop(rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), last as i32));
    let _ = setrlimit(Resource::Nofile, limit);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reserving_descriptors_grows_the_table_and_keeps_the_limit() {
        let before = getrlimit(Resource::Nofile);
        reserve_descriptors();
        assert_eq!(getrlimit(Resource::Nofile), before);
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let size = status.lines().find_map(|line| line.strip_prefix("FDSize:")).unwrap();
        let wanted = RESERVED_DESCRIPTORS.min(before.maximum.unwrap());
        assert!(size.trim().parse::<u64>().unwrap() >= wanted);
    }
}
