//! The private clusters of `tests/rigs`, taken down when dropped. Both need root.

use std::ffi::OsStr;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use tempfile::TempDir;

use crate::needs::root_dir;
use crate::process::Run;
use crate::scratch::Scratch;

/// Keeps apart the rigs of tests that run at once.
static SERIAL: AtomicU16 = AtomicU16::new(0);

fn rig(name: &str) -> PathBuf {
    root_dir().join("tests/rigs").join(name)
}

/// Two network namespaces that reach only each other.
pub struct TwoHosts {
    name: String,
}

impl TwoHosts {
    /// The addresses of host 0 and host 1.
    pub const ADDRESSES: [&str; 2] = ["192.0.2.1", "192.0.2.2"];

    /// Makes the hosts.
    pub fn up() -> Self {
        let name = format!("rt{}x{}", std::process::id(), SERIAL.fetch_add(1, Relaxed));
        Command::new(rig("two-hosts")).args(["up", &name]).ok();
        Self { name }
    }

    /// The name of host 0 or 1, which is also that of its namespace.
    pub fn host_name(&self, host: usize) -> String {
        format!("{}-{host}", self.name)
    }

    /// The remote shell between the hosts.
    pub fn rsh() -> PathBuf {
        rig("two-hosts")
    }

    /// Any program, to be run on host 0 or 1.
    pub fn command(&self, scratch: &Scratch, host: usize, program: impl AsRef<OsStr>) -> Command {
        let mut command = scratch.command(Self::rsh());
        command.args(["exec", &self.name, &host.to_string()]).arg(program);
        command.env("TWO_HOSTS_SHELL", &self.name);
        command
    }
}

impl Drop for TwoHosts {
    fn drop(&mut self) {
        let _ = Command::new(rig("two-hosts")).args(["down", &self.name]).output();
    }
}

/// A Slurm cluster on loopback, with nodes `n1`, `n2`... of two CPUs each.
pub struct Slurm {
    dir: TempDir,
}

impl Slurm {
    /// Starts a cluster of so many nodes.
    pub fn up(nodes: u16) -> Self {
        Self::with_gpus(nodes, 0)
    }

    /// Starts a cluster whose nodes each have so many made-up GPUs.
    pub fn with_gpus(nodes: u16, gpus: u16) -> Self {
        // Below the ephemeral range, so that no connection takes one of them meanwhile.
        let block = |serial: u16| 20_000 + (std::process::id() as u16 % 90 + serial) % 100 * 100;
        let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
        let port = std::iter::repeat_with(|| block(SERIAL.fetch_add(1, Relaxed)))
            .take(100)
            .find(|&first| (first..=first + nodes).all(is_free))
            .expect("free ports for Slurm");
        let slurm = Self { dir: TempDir::with_prefix_in("slurm", "/tmp").expect("a folder") };
        let mut up = Command::new(rig("slurm-local"));
        up.arg("up").arg(slurm.dir.path()).arg(nodes.to_string());
        up.env("SLURM_LOCAL_GPUS", gpus.to_string());
        up.env("SLURM_LOCAL_PORT", port.to_string()).ok();
        slurm
    }

    /// The value of `SLURM_CONF` that leads commands here.
    pub fn conf(&self) -> PathBuf {
        self.dir.path().join("slurm.conf")
    }

    /// Any program, with this cluster as its Slurm.
    pub fn command(&self, scratch: &Scratch, program: impl AsRef<OsStr>) -> Command {
        let mut command = scratch.command(program);
        command.env("SLURM_CONF", self.conf());
        command
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        let _ = Command::new(rig("slurm-local")).arg("down").arg(self.dir.path()).output();
    }
}
