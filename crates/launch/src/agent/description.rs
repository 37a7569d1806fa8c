//! What a job's ranks are told about it through PMIx. All of it follows from the launch message.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use regatta_pmix::engine::Describe;
use regatta_pmix::{Info, Rank, Value, keys};

use crate::fabric::Fabric;
use crate::spec::{JobId, Launch};
use crate::topology::{Cpus, Facts, Level, Topology};
use crate::tree::{NodeId, Tree};
use crate::{hwloc, placement};

/// What only a node's own agent knows of it.
pub(crate) struct NodeDetails {
    pub(crate) topology: Topology,
    pub(crate) facts: Facts,
    /// The agent's private folder.
    pub(crate) folder: PathBuf,
}

impl NodeDetails {
    pub(crate) fn new(topology: Topology, folder: PathBuf) -> Self {
        Self { facts: topology.facts(), topology, folder }
    }

    pub(crate) fn job_folder(&self, job: JobId) -> PathBuf {
        self.folder.join(job.0.to_string())
    }

    pub(crate) fn is_oversubscribed(&self, ranks: usize) -> bool {
        ranks as u32 > self.facts.count(Level::Thread)
    }
}

pub(super) struct Description {
    launch: Arc<Launch>,
    me: NodeId,
    tree: Tree,
    details: Arc<NodeDetails>,
    nodes: OnceLock<Vec<NodeId>>,
    bindings: OnceLock<Vec<Option<Cpus>>>,
}

impl Description {
    pub(super) fn new(
        launch: Arc<Launch>,
        me: NodeId,
        tree: Tree,
        details: Arc<NodeDetails>,
    ) -> Self {
        Self { launch, me, tree, details, nodes: OnceLock::new(), bindings: OnceLock::new() }
    }

    /// The node's place in the tree that carries the job's messages: its parent, and itself.
    fn coordinates(&self, node: NodeId) -> Info {
        let place = vec![self.tree.parent(node).unwrap_or(node).0, node.0];
        Info::new(keys::FABRIC_COORDINATES, Value::Array(vec![Value::Coordinates(place)]))
    }

    fn node(&self, node: NodeId) -> Info {
        let ranks = self.launch.layout.ranks_on(node);
        let mut infos = vec![
            Info::new(keys::HOSTNAME, self.launch.host(node)),
            Info::new(keys::NODEID, node.0),
            Info::new(keys::LOCAL_SIZE, ranks.len() as u32),
            Info::new(keys::NODE_SIZE, ranks.len() as u32),
            self.coordinates(node),
        ];
        if let Some(&leader) = ranks.first() {
            let peers = Vec::from_iter(ranks.iter().map(Rank::to_string)).join(",");
            infos.extend([Info::new(keys::LOCAL_PEERS, peers), Info::new(keys::LOCALLDR, leader)]);
        }
        if node == self.me {
            let procs = Vec::from_iter(ranks.iter().map(|&rank| self.launch.proc(rank)));
            infos.extend((!procs.is_empty()).then(|| Info::new(keys::LOCAL_PROCS, procs)));
            infos.push(Info::new(
                keys::NODE_OVERSUBSCRIBED,
                self.details.is_oversubscribed(ranks.len()),
            ));
        }
        Info::new(keys::NODE_INFO_ARRAY, infos)
    }

    fn app(&self, index: usize) -> Info {
        let Launch { spec, counts, .. } = &*self.launch;
        let infos = vec![
            Info::new(keys::APPNUM, index as u32),
            Info::new(keys::APP_SIZE, counts[index]),
            Info::new(keys::APPLDR, Rank(counts[..index].iter().sum())),
            Info::new(keys::WDIR, &*spec.apps[index].cwd.to_string_lossy()),
            Info::new(keys::APP_ARGV, self.launch.command_line(index)),
        ];
        Info::new(keys::APP_INFO_ARRAY, infos)
    }

    fn locality(&self, ranks: &[Rank], position: usize) -> String {
        let (topology, launch) = (&self.details.topology, &self.launch);
        let bindings = self.bindings.get_or_init(|| {
            placement::bind(topology, &launch.spec.placement, ranks, launch.layout.size())
                .unwrap_or_default()
        });
        let bound = bindings.get(position).and_then(Option::as_ref);
        topology.locality(bound.unwrap_or(&topology.parts(Level::Node)[0].cpus))
    }
}

impl Describe for Description {
    fn job(&self, every_node: bool) -> Vec<Info> {
        let launch = &self.launch;
        let nodes = self.nodes.get_or_init(|| launch.layout.nodes());
        let mut infos = vec![
            Info::new(keys::JOBID, &*launch.nspace),
            Info::new(keys::RM_NAME, "regatta"),
            Info::new(keys::JOB_SIZE, launch.layout.size()),
            Info::new(keys::MAX_PROCS, launch.universe),
            Info::new(keys::UNIV_SIZE, launch.universe),
            Info::new(keys::JOB_NUM_APPS, launch.counts.len() as u32),
            Info::new(keys::NUM_NODES, nodes.len() as u32),
            Info::new(keys::TMPDIR, &*self.details.folder.to_string_lossy()),
            Info::new(keys::NSDIR, &*self.details.job_folder(launch.job).to_string_lossy()),
            Info::new(keys::TDIR_RMCLEAN, true),
        ];
        if every_node {
            let names = Vec::from_iter(nodes.iter().map(|&node| launch.host(node)));
            infos.push(Info::new(keys::NODE_LIST, names.join(",")));
        }
        let described = nodes.iter().filter(|&&node| every_node || node == self.me);
        infos.extend(described.map(|&node| self.node(node)));
        infos.extend((0..launch.counts.len()).map(|index| self.app(index)));
        // Ours lists no devices, which Open MPI needs to choose among adapters.
        if launch.spec.hints && launch.plain_hardware {
            infos.push(Info::new(keys::HWLOC_XML_V2, hwloc::xml(&self.details.topology)));
        }
        if launch.spec.hold {
            infos.push(Info::new(keys::DEBUG_STOP_IN_INIT, true));
        }
        infos
    }

    fn rank(&self, rank: Rank) -> Vec<Info> {
        let launch = &self.launch;
        let Some(node) = launch.layout.node_of(rank) else { return Vec::new() };
        let (neighbours, host) = (launch.layout.ranks_on(node), launch.host(node));
        let position = neighbours.partition_point(|&other| other < rank);
        let (app, first) = launch.app_of(rank);
        let mut infos = vec![
            Info::new(keys::RANK, rank),
            Info::new(keys::GLOBAL_RANK, rank),
            Info::new(keys::APP_RANK, Rank(rank.0 - first.0)),
            Info::new(keys::APPNUM, app as u32),
            Info::new(keys::LOCAL_RANK, position as u16),
            Info::new(keys::NODE_RANK, position as u16),
            Info::new(keys::NODEID, node.0),
            Info::new(keys::HOSTNAME, &*host),
            self.coordinates(node),
        ];
        if node == self.me {
            infos.push(Info::new(keys::LOCALITY_STRING, self.locality(&neighbours, position)));
        }
        if let Some(fabric) = &launch.spec.endpoints {
            let endpoints = Value::Array(vec![fabric.endpoint(&host, position as u32)]);
            infos.push(Info::new(keys::FABRIC_ENDPT, endpoints));
        }
        if let Some(pset) = &launch.spec.apps[app].pset {
            infos.push(Info::new(keys::PSET_NAMES, Value::Array(vec![pset.as_str().into()])));
        }
        if let Some(parent) = &launch.parent {
            infos.extend([
                Info::new(keys::PARENT_ID, parent.clone()),
                Info::new(keys::SPAWNED, true),
            ]);
        }
        infos
    }

    fn process_mapping(&self) -> Option<String> {
        self.launch.layout.process_mapping()
    }
}
