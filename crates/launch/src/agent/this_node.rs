//! What only a node's own agent knows of it.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::placement::NodeSummary;
use crate::spec::JobId;
use crate::topology::{Level, Topology, hwloc};

/// The node that an agent runs on.
pub(crate) struct ThisNode {
    pub(crate) topology: Topology,
    /// What the launcher is told of it.
    pub(crate) summary: NodeSummary,
    /// The agent's private folder.
    pub(crate) folder: PathBuf,
    /// The topology as hwloc reads it, once a rank has asked for it.
    xml: OnceLock<String>,
    /// The file that holds `xml`, or none if it could not be written.
    xml_file: OnceLock<Option<PathBuf>>,
}

impl ThisNode {
    /// A node with no limits on its processes, and no port that is known to be free.
    pub(crate) fn new(topology: Topology, folder: PathBuf) -> Self {
        let summary = NodeSummary {
            counts: Level::ALL.map(|level| topology.parts(level).len() as u32),
            gpus: topology.gpus.len() as u32,
            hardware: topology.hardware,
            ranks_by_descriptors: u32::MAX,
            ranks_by_processes: u32::MAX,
            free_port: 0,
        };
        Self { topology, summary, folder, xml: OnceLock::new(), xml_file: OnceLock::new() }
    }

    /// The folder for one job's files on this node.
    pub(crate) fn job_folder(&self, job: JobId) -> PathBuf {
        self.folder.join(job.0.to_string())
    }

    /// Whether so many ranks must share hardware threads.
    pub(crate) fn is_oversubscribed(&self, ranks: usize) -> bool {
        ranks as u32 > self.summary.count(Level::Thread)
    }

    /// The topology as hwloc reads it. It is made when the first rank asks, and serves all.
    pub(super) fn topology_xml(&self) -> &str {
        self.xml.get_or_init(|| hwloc::xml(&self.topology))
    }

    /// A file that holds the topology's XML, which is how MPICH takes it.
    pub(super) fn topology_file(&self) -> Option<&Path> {
        let write = || {
            let path = self.folder.join("topology.xml");
            std::fs::write(&path, self.topology_xml()).ok().map(|()| path)
        };
        self.xml_file.get_or_init(write).as_deref()
    }
}
