//! A node's GPUs and fabric adapters.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The maker of a GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Vendor {
    Nvidia,
    Amd,
    Intel,
}

/// One of a node's GPUs.
#[derive(Clone, Debug)]
pub(crate) struct Gpu {
    pub(crate) vendor: Vendor,
    /// The kernel's number for the NUMA node that it is attached to.
    pub(crate) numa: Option<u32>,
}

/// A set of the kinds of hardware for which an MPI library has components of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hardware(u8);

impl Hardware {
    /// Any adapter that the verbs library drives: InfiniBand, RoCE, iWARP, EFA, Omni-Path and more.
    pub(crate) const VERBS: Self = Self(1);
    pub(crate) const OMNI_PATH: Self = Self(2);
    pub(crate) const TRUE_SCALE: Self = Self(4);
    pub(crate) const USNIC: Self = Self(8);
    pub(crate) const SLINGSHOT: Self = Self(16);
    pub(crate) const ARIES: Self = Self(32);
    pub(crate) const BXI: Self = Self(64);
    pub(crate) const GPU: Self = Self(128);

    /// The kinds that are in either set.
    pub(crate) const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(crate) fn has_any(self, kinds: Self) -> bool {
        self.0 & kinds.0 != 0
    }

    pub(crate) fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The fabric adapters that the `sys` under `root` lists.
    pub(super) fn adapters(root: &Path) -> Self {
        let mut found = Self::default();
        for adapter in entries(&root.join("sys/class/infiniband")) {
            let name = adapter.file_name().unwrap_or_default().to_string_lossy();
            // A site may rename an adapter, but not its driver.
            let driver = fs::read_link(adapter.join("device/driver")).unwrap_or_default();
            let is = |kind: &str| name.contains(kind) || driver.to_string_lossy().contains(kind);
            found = found.or(Self::VERBS);
            for (kind, hardware) in
                [("hfi", Self::OMNI_PATH), ("qib", Self::TRUE_SCALE), ("usnic", Self::USNIC)]
            {
                if is(kind) {
                    found = found.or(hardware);
                }
            }
        }
        for (class, hardware) in
            [("cxi", Self::SLINGSHOT), ("gni", Self::ARIES), ("bxi", Self::BXI)]
        {
            if !entries(&root.join("sys/class").join(class)).is_empty() {
                found = found.or(hardware);
            }
        }
        found
    }
}

/// Whether this node is on a Slingshot fabric, where only processes of one Slurm step can talk.
pub fn has_slingshot() -> bool {
    std::env::var_os("SLINGSHOT_VNIS").is_some()
        || Hardware::adapters(Path::new("/")).has_any(Hardware::SLINGSHOT)
}

/// The entries of a folder in order. There are none if it is absent.
pub(super) fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// The text of one of the kernel's small files.
pub(super) fn attribute(folder: &Path, name: &str) -> Option<String> {
    Some(fs::read_to_string(folder.join(name)).ok()?.trim().to_owned())
}

/// The GPUs that the `sys` under `root` lists, in the order of their bus addresses.
pub(super) fn gpus(root: &Path) -> Vec<Gpu> {
    let gpu = |device: &PathBuf| {
        let class = attribute(device, "class")?;
        let is_display_or_accelerator = class.starts_with("0x03") || class.starts_with("0x12");
        if !is_display_or_accelerator {
            return None;
        }
        let vendor = match attribute(device, "vendor")?.as_str() {
            "0x10de" => Vendor::Nvidia,
            "0x1002" => Vendor::Amd,
            // Intel's other display controllers are those built into processors.
            "0x8086" if class.starts_with("0x0380") => Vendor::Intel,
            _ => return None,
        };
        Some(Gpu {
            vendor,
            numa: attribute(device, "numa_node").and_then(|numa| numa.parse().ok()),
        })
    };
    entries(&root.join("sys/bus/pci/devices")).iter().filter_map(gpu).collect()
}
