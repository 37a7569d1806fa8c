//! Places a job, and orders the agents to start it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use regatta_pmix::Rank;

use super::interface::Caller;
use super::session::{SessionId, TimeLimit};
use super::state::{Head, Lifetime};
use super::tracked_job::TrackedJob;
use crate::fabric::PortPool;
use crate::message::Order;
use crate::placement::{Assignment, BindTo, Demand, Layout, Node, Unplaceable, Unplaced, spread};
use crate::session::Notice;
use crate::spec::{JobId, JobSpec, Launch, Rendezvous, StdinTo};
use crate::topology::{Hardware, Level, list};
use crate::tree::NodeId;

/// How many bytes of output all of a job's nodes together may have on their way.
const JOB_OUTPUT_WINDOW: u32 = 64 << 20;
/// The least that one node gets of [`JOB_OUTPUT_WINDOW`].
const MIN_NODE_OUTPUT_WINDOW: u32 = 4 << 10;
/// The most that one node gets of [`JOB_OUTPUT_WINDOW`].
const MAX_NODE_OUTPUT_WINDOW: u32 = 512 << 10;
/// The user is told of nodes that take longer than this to start their ranks.
const SLOW_START: Duration = Duration::from_secs(8);

impl Head {
    /// Starts a session's job. One that a process spawns does not wait for free slots.
    pub(super) fn launch(
        &mut self,
        session: SessionId,
        spec: &JobSpec,
        spawner: Option<&Caller>,
    ) -> Result<JobId, Unplaced> {
        let launch = self.place(spec, spawner)?;
        let stdin_readers = stdin_readers(&launch)?;
        let id = launch.job;
        self.track_and_order_launch(session, Arc::new(launch));
        if let Some(job) = self.jobs.get_mut(&id) {
            job.stdin_readers = stdin_readers;
            job.spawner = spawner.cloned();
        }
        Ok(id)
    }

    fn place(&mut self, spec: &JobSpec, spawner: Option<&Caller>) -> Result<Launch, Unplaced> {
        let mut nodes = self.nodes.usable();
        let demands = spec.apps.iter().map(|app| Demand { count: app.count, hosts: &app.hosts });
        let Assignment { layout, counts } =
            spread(&spec.placement, &Vec::from_iter(demands), &nodes, spawner.is_none())?;
        let all_slots = nodes.iter().map(Node::slots).fold(0, u32::saturating_add);
        let used = layout.nodes();
        nodes.retain(|node| used.binary_search(&node.id).is_ok());

        let mut spec = spec.clone();
        let shares_nodes = self.lifetime == Lifetime::Pool || spawner.is_some();
        // Jobs that share nodes would all be bound to the same cores.
        if shares_nodes && spec.placement.map.width.is_none() && spec.placement.pins.is_empty() {
            spec.placement.bind.get_or_insert(BindTo::level(Level::Node));
        }
        if let Some(ports) = spec.endpoints {
            spec.endpoints = Some(self.reserve_ports(ports, &layout)?);
        }
        let job = JobId(self.next_serial());
        let output_window = JOB_OUTPUT_WINDOW / nodes.len() as u32;
        Ok(Launch {
            job,
            nspace: format!("{}@{}", self.name, job.0),
            hosts: self.nodes.names.clone(),
            universe_size: all_slots.max(layout.size()),
            parent: spawner.map(|caller| caller.proc.clone()),
            hardware: nodes
                .iter()
                .fold(Hardware::default(), |all, node| all.or(node.summary.hardware)),
            output_window: output_window.clamp(MIN_NODE_OUTPUT_WINDOW, MAX_NODE_OUTPUT_WINDOW),
            rendezvous: self.rendezvous(&layout, &nodes),
            fabric_key: self.fabric_key(&spec.run),
            spec,
            layout,
            counts,
        })
    }

    fn reserve_ports(&self, ports: PortPool, layout: &Layout) -> Result<PortPool, Unplaceable> {
        let ranks_on = |node| layout.ranks_on(node).len() as u32;
        let most_on_a_node = layout.nodes().into_iter().map(ranks_on).max().unwrap_or(0);
        let taken: Vec<_> =
            self.jobs.values().filter_map(|job| job.launch.spec.endpoints).collect();
        ports.reserve(most_on_a_node, &taken).map_err(|cause| Unplaceable::Other(cause.into()))
    }

    /// An address on the node of rank 0 that all of `nodes` can reach, and no other job was given.
    fn rendezvous(&self, layout: &Layout, nodes: &[Node]) -> Rendezvous {
        let first =
            nodes.iter().find(|node| Some(node.id) == layout.node_of(Rank(0))).unwrap_or(&nodes[0]);
        let is_loopback = |node: &Node| regatta_host::is_loopback(&node.host.name);
        let host = if nodes.len() == 1 {
            "127.0.0.1".to_owned()
        } else if is_loopback(first) && !nodes.iter().all(is_loopback) {
            regatta_host::name()
        } else {
            first.host.name.clone()
        };
        let is_unused =
            |port: &u16| self.jobs.values().all(|job| job.launch.rendezvous.port != *port);
        Rendezvous { host, port: (0..=first.summary.free_port).rev().find(is_unused).unwrap_or(0) }
    }

    /// The key that admits ranks to the network. All jobs of one run get the same key, since they
    /// may connect to each other.
    fn fabric_key(&self, run: &str) -> [u64; 2] {
        let hash = blake3::keyed_hash(&self.secret, run.as_bytes());
        let (halves, _) = hash.as_bytes().as_chunks();
        [u64::from_le_bytes(halves[0]), u64::from_le_bytes(halves[1])]
    }

    /// Enters a placed job in the head's tables, and broadcasts the order to launch it.
    fn track_and_order_launch(&mut self, id: SessionId, launch: Arc<Launch>) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        session.jobs_launched += 1;
        if let Some(length) = launch.spec.timeout {
            session.time_limit.get_or_insert(TimeLimit { length, due: self.now + length });
        }
        let mut job = TrackedJob::new(launch.clone(), id, session.jobs_launched);
        job.slow_start_due = Some(self.now + SLOW_START);
        tracing::info!(
            job = launch.nspace,
            ranks = launch.layout.size(),
            nodes = job.unstarted.len(),
            "launching"
        );
        if job.number == 1 {
            self.schedule_snapshots(id, &launch.spec);
        }
        self.jobs.insert(launch.job, job);
        self.nodes.occupy(&launch.layout);
        self.define_psets(&launch);
        if launch.spec.display_map {
            for node in launch.layout.nodes() {
                let ranks = list(launch.layout.ranks_on(node).into_iter().map(|rank| rank.0));
                self.inform(id, Notice::Remark(format!("{} has ranks {ranks}", launch.host(node))));
            }
        }
        self.broadcast(Order::Launch(launch));
    }

    fn define_psets(&mut self, launch: &Launch) {
        for (position, app) in launch.spec.apps.iter().enumerate() {
            let Some(pset) = &app.pset else { continue };
            let first = launch.first_rank_of(position).0;
            let members =
                (first..first + launch.counts[position]).map(|rank| launch.proc(Rank(rank)));
            self.psets.entry(pset.clone()).or_default().extend(members);
        }
    }
}

/// The nodes that have a rank which reads standard input.
fn stdin_readers(launch: &Launch) -> Result<BTreeSet<NodeId>, Unplaceable> {
    Ok(match launch.spec.stdin {
        StdinTo::Nobody => BTreeSet::new(),
        StdinTo::All => launch.layout.nodes().into_iter().collect(),
        StdinTo::Rank(rank) => BTreeSet::from([launch
            .layout
            .node_of(rank)
            .ok_or(Unplaceable::NoSuchReader(rank.0))?]),
    })
}
