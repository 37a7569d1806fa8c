//! What `/proc` says of this host's processes.

use std::fs;

/// A process as it was when it was read.
#[derive(Clone, Copy, Debug)]
pub struct Process {
    /// Its id.
    pub pid: u32,
    /// The id of its parent.
    pub parent: u32,
    /// The id of its process group.
    pub group: u32,
    /// The process group that is in the foreground of its terminal, if it has a terminal.
    pub foreground_group: Option<u32>,
    /// When it started, in clock ticks since boot. This tells apart two processes of one id.
    pub started: u64,
    /// Whether it has ended, and only waits for its parent to collect it.
    pub is_zombie: bool,
}

impl Process {
    /// Reads a process, if it exists.
    pub fn read(pid: u32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name before these fields may hold anything, even a parenthesis.
        let (_, after_name) = stat.rsplit_once(") ")?;
        let fields: Vec<&str> = after_name.split(' ').collect();
        Some(Self {
            pid,
            is_zombie: *fields.first()? == "Z",
            parent: fields.get(1)?.parse().ok()?,
            group: fields.get(2)?.parse().ok()?,
            foreground_group: fields.get(5)?.parse().ok(),
            started: fields.get(19)?.parse().ok()?,
        })
    }

    /// Every process of this host that this user may see.
    pub fn all() -> Vec<Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter_map(Self::read).collect()
    }

    /// Whether both are the same process, and not merely of the same id.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.pid == other.pid && self.started == other.started
    }

    /// The value that a variable had when the process executed its program.
    pub fn variable(&self, name: &str) -> Option<String> {
        let environment = fs::read(format!("/proc/{}/environ", self.pid)).ok()?;
        let mut entries = environment.split(|&byte| byte == 0);
        let value =
            entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
        Some(String::from_utf8_lossy(value).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn this_process_is_read_as_it_is() {
        let me = Process::read(std::process::id()).unwrap();
        assert_eq!(me.parent, std::os::unix::process::parent_id());
        assert_eq!(me.variable("PATH"), std::env::var("PATH").ok());
        assert_eq!(me.variable("PAT"), None);
        assert!(Process::all().iter().any(|process| process.is_same_as(&me)));
    }
}
