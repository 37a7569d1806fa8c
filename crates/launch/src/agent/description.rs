//! What a job's ranks are told about it through PMIx and PMI.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use regatta_pmix::engine::Describe;
use regatta_pmix::{Info, Rank, Value, keys};

use super::this_node::ThisNode;
use crate::placement;
use crate::spec::Launch;
use crate::topology::{Cpus, Level, list};
use crate::tree::NodeId;

/// Answers a node's PMIx server's questions about one job. Each part is worked out when it is first
/// wanted, from the job's launch order and the node's own topology.
pub(super) struct Description {
    launch: Arc<Launch>,
    me: NodeId,
    node: Arc<ThisNode>,
    /// The nodes that have ranks of the job.
    job_nodes: OnceLock<Vec<NodeId>>,
    /// The processors of each of this node's ranks, or none where a rank is not bound.
    bindings: OnceLock<Vec<Option<Cpus>>>,
    /// Each host's place among the site's switches.
    coordinates: OnceLock<BTreeMap<String, Vec<u32>>>,
}

impl Description {
    pub(super) fn new(launch: Arc<Launch>, me: NodeId, node: Arc<ThisNode>) -> Self {
        Self {
            launch,
            me,
            node,
            job_nodes: OnceLock::new(),
            bindings: OnceLock::new(),
            coordinates: OnceLock::new(),
        }
    }

    /// A host's fabric coordinates, if the site's topology names it.
    fn coordinates(&self, host: &str) -> Option<Info> {
        let place =
            self.coordinates.get_or_init(|| self.launch.spec.switches.coordinates()).get(host)?;
        let geometry = Value::Geometry { device: host.to_owned(), coordinates: place.clone() };
        Some(Info::new(keys::FABRIC_COORDINATES, Value::Array(vec![geometry])))
    }

    fn node_info(&self, node: NodeId) -> Info {
        let ranks = self.launch.layout.ranks_on(node);
        let host = self.launch.host(node);
        let mut infos = vec![
            Info::new(keys::HOSTNAME, &*host),
            Info::new(keys::NODEID, node.0),
            Info::new(keys::LOCAL_SIZE, ranks.len() as u32),
            Info::new(keys::NODE_SIZE, ranks.len() as u32),
        ];
        infos.extend(self.coordinates(&host));
        if let Some(&leader) = ranks.first() {
            let peers: Vec<_> = ranks.iter().map(Rank::to_string).collect();
            infos.push(Info::new(keys::LOCAL_PEERS, peers.join(",")));
            infos.push(Info::new(keys::LOCALLDR, leader));
        }
        if node == self.me {
            let procs: Vec<_> = ranks.iter().map(|&rank| self.launch.proc(rank)).collect();
            infos.push(Info::new(keys::LOCAL_PROCS, procs));
            infos.push(Info::new(
                keys::NODE_OVERSUBSCRIBED,
                self.node.is_oversubscribed(ranks.len()),
            ));
        }
        Info::new(keys::NODE_INFO_ARRAY, infos)
    }

    fn app_info(&self, app: usize) -> Info {
        let launch = &self.launch;
        let infos = vec![
            Info::new(keys::APPNUM, app as u32),
            Info::new(keys::APP_SIZE, launch.counts[app]),
            Info::new(keys::APPLDR, launch.first_rank_of(app)),
            Info::new(keys::WDIR, &*launch.spec.apps[app].cwd.to_string_lossy()),
            Info::new(keys::APP_ARGV, launch.command_line(app)),
        ];
        Info::new(keys::APP_INFO_ARRAY, infos)
    }

    /// Where the rank at a position among this node's `ranks` is bound.
    fn binding_infos(&self, ranks: &[Rank], position: usize) -> Vec<Info> {
        let topology = &self.node.topology;
        let bind = || {
            placement::bind(topology, &self.launch.spec.placement, ranks, self.launch.layout.size())
        };
        let bindings = self.bindings.get_or_init(|| bind().unwrap_or_default());
        let Some(Some(cpus)) = bindings.get(position) else {
            return vec![Info::new(keys::LOCALITY_STRING, topology.locality(topology.allowed()))];
        };
        let package_of = |cpus: &Cpus| topology.touched(Level::Package, cpus).first().copied();
        let earlier = bindings[..position].iter().flatten();
        let earlier_in_package =
            earlier.filter(|other| package_of(other) == package_of(cpus)).count();
        vec![
            Info::new(keys::LOCALITY_STRING, topology.locality(cpus)),
            Info::new(keys::CPUSET, format!("hwloc:{}", list(cpus.iter().copied()))),
            Info::new(keys::PACKAGE_RANK, earlier_in_package as u16),
        ]
    }
}

impl Describe for Description {
    fn job(&self, every_node: bool) -> Vec<Info> {
        let launch = &self.launch;
        let nodes = self.job_nodes.get_or_init(|| launch.layout.nodes());
        let mut infos = vec![
            Info::new(keys::JOBID, &*launch.nspace),
            Info::new(keys::RM_NAME, "regatta"),
            Info::new(keys::JOB_SIZE, launch.layout.size()),
            Info::new(keys::MAX_PROCS, launch.universe_size),
            Info::new(keys::UNIV_SIZE, launch.universe_size),
            Info::new(keys::JOB_NUM_APPS, launch.counts.len() as u32),
            Info::new(keys::NUM_NODES, nodes.len() as u32),
            Info::new(keys::TMPDIR, &*self.node.folder.to_string_lossy()),
            Info::new(keys::NSDIR, &*self.node.job_folder(launch.job).to_string_lossy()),
            Info::new(keys::TDIR_RMCLEAN, true),
            Info::new(keys::HWLOC_XML_V2, self.node.topology_xml()),
        ];
        if every_node {
            let names: Vec<_> = nodes.iter().map(|&node| launch.host(node)).collect();
            infos.push(Info::new(keys::NODE_LIST, names.join(",")));
        }
        let described = nodes.iter().filter(|&&node| every_node || node == self.me);
        infos.extend(described.map(|&node| self.node_info(node)));
        infos.extend((0..launch.counts.len()).map(|app| self.app_info(app)));
        if launch.spec.hold {
            infos.push(Info::new(keys::DEBUG_STOP_IN_INIT, true));
        }
        infos
    }

    fn rank(&self, rank: Rank) -> Vec<Info> {
        let launch = &self.launch;
        let Some(node) = launch.layout.node_of(rank) else { return Vec::new() };
        let host = launch.host(node);
        let ranks_on_node = launch.layout.ranks_on(node);
        let position = ranks_on_node.partition_point(|&other| other < rank);
        let app = launch.app_of(rank);
        let mut infos = vec![
            Info::new(keys::RANK, rank),
            Info::new(keys::GLOBAL_RANK, rank),
            Info::new(keys::APP_RANK, Rank(rank.0 - launch.first_rank_of(app).0)),
            Info::new(keys::APPNUM, app as u32),
            Info::new(keys::LOCAL_RANK, position as u16),
            Info::new(keys::NODE_RANK, position as u16),
            Info::new(keys::NODEID, node.0),
            Info::new(keys::HOSTNAME, &*host),
        ];
        infos.extend(self.coordinates(&host));
        if node == self.me {
            infos.extend(self.binding_infos(&ranks_on_node, position));
        }
        if let Some(ports) = launch.spec.endpoints {
            let endpoints = Value::Array(vec![ports.endpoint(&host, position as u32)]);
            infos.push(Info::new(keys::FABRIC_ENDPT, endpoints));
        }
        if let Some(pset) = &launch.spec.apps[app].pset {
            infos.push(Info::new(keys::PSET_NAMES, Value::Array(vec![pset.as_str().into()])));
        }
        if let Some(parent) = &launch.parent {
            infos.push(Info::new(keys::PARENT_ID, parent.clone()));
            infos.push(Info::new(keys::SPAWNED, true));
        }
        infos
    }

    fn pmi_value(&self, key: &str) -> Option<String> {
        match key {
            "PMI_process_mapping" => self.launch.layout.process_mapping(),
            "PMI_hwloc_xmlfile" => Some(self.node.topology_file()?.to_str()?.to_owned()),
            "universeSize" => Some(self.launch.universe_size.to_string()),
            _ => {
                let mut from_parent = self.launch.spec.pmi_values.iter();
                from_parent.find(|(name, _)| name == key).map(|(_, value)| value.clone())
            }
        }
    }
}
