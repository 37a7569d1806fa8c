//! The nodes of the tree: their arrival and loss, and growing and shrinking at a job's request.

use std::collections::BTreeMap;
use std::sync::Arc;

use regatta_batch::hostlist::{self, HostList};
use regatta_batch::{Host, Starter, leases::NodeRequest};
use regatta_pmix::engine::Answer;
use regatta_pmix::{Allocation, Info, Infos, Proc, Status, keys};

use super::{Asker, Caller, DONE, Directive, Granted, Head, SchedulerCall, Served};
use crate::message::{Order, Welcome};
use crate::placement::{Layout, Node};
use crate::session::Notice;
use crate::topology::Facts;
use crate::tree::{NodeId, Tree};

struct Member {
    host: Host,
    /// Its place in the order in which nodes take ranks.
    position: usize,
    /// Known once its agent is ready.
    facts: Option<Facts>,
    busy: u32,
    /// The Slurm job that we asked for to get it.
    lease: Option<String>,
}

/// New nodes whose agents are starting.
struct Growth {
    asker: Asker,
    nodes: Vec<NodeId>,
    failure: Option<String>,
}

pub(super) struct Nodes {
    tree: Tree,
    pub(super) starter: Starter,
    pub(super) names: Arc<HostList>,
    pub(super) are_ready: bool,
    members: BTreeMap<NodeId, Member>,
    growths: Vec<Growth>,
    lent: Vec<String>,
    /// The requests that processes made, by the ids that they gave them, and how each stands.
    pub(super) requests: Vec<(Caller, String, &'static str)>,
}

impl Nodes {
    pub(super) fn new(welcome: &Welcome, members: Vec<(NodeId, Host)>) -> Self {
        let member = |(position, (id, host))| {
            (id, Member { host, position, facts: None, busy: 0, lease: None })
        };
        Self {
            tree: welcome.tree,
            starter: welcome.starter.clone(),
            names: welcome.hosts.clone(),
            are_ready: false,
            members: members.into_iter().enumerate().map(member).collect(),
            growths: Vec::new(),
            lent: Vec::new(),
            requests: Vec::new(),
        }
    }

    /// The nodes that can take ranks, in order.
    pub(super) fn usable(&self) -> Vec<Node> {
        let mut members = Vec::from_iter(&self.members);
        members.sort_by_key(|(_, member)| member.position);
        let node = |(&id, member): (&NodeId, &Member)| {
            Some(Node { id, host: member.host.clone(), facts: member.facts?, busy: member.busy })
        };
        members.into_iter().filter_map(node).collect()
    }

    /// Counts a job's ranks as running, or as no longer running.
    pub(super) fn occupy(&mut self, layout: &Layout, starting: bool) {
        for node in layout.nodes() {
            let ranks = layout.ranks_on(node).len() as u32;
            let change = |member: &mut Member| {
                if starting { member.busy += ranks } else { member.busy -= ranks }
            };
            self.members.entry(node).and_modify(change);
        }
    }
}

impl Head {
    pub(super) fn ready(&mut self, census: Vec<(NodeId, Facts)>) {
        for (node, facts) in census {
            self.nodes.members.entry(node).and_modify(|member| member.facts = Some(facts));
        }
        self.nodes.are_ready = true;
        for (client, request) in std::mem::take(&mut self.early) {
            self.request(client, request);
        }
        self.settle_growths();
        self.start_queued();
    }

    pub(super) fn lose(&mut self, top: NodeId, cause: &str) {
        let tree = self.nodes.tree;
        let lost = Vec::from_iter(
            self.nodes.members.keys().copied().filter(|&node| tree.holds(top, node)),
        );
        let message = format!("node {} was lost: {cause}", self.nodes.names.name(top.0));
        if !self.nodes.are_ready {
            return self.close(1, message);
        }
        for node in &lost {
            self.remove(*node);
            let growth = self.nodes.growths.iter_mut().find(|growth| growth.nodes.contains(node));
            growth.into_iter().for_each(|growth| growth.failure = Some(message.clone()));
            self.stocked(*node, Err(message.clone()));
            self.metered(*node, None);
        }
        for id in Vec::from_iter(self.jobs.keys().copied()) {
            let Some(job) = self.jobs.get_mut(&id) else { continue };
            let before = job.unfinished.len();
            job.unfinished.retain(|&node| !tree.holds(top, node));
            let (session, left) = (job.session, job.unfinished.len());
            if left < before {
                self.fail(session, 1, message.clone());
            }
            if left == 0 {
                self.retire(id);
            }
        }
        self.settle_growths();
        self.start_queued();
    }

    /// Forgets a node, and gives its lease back if it was the last on it.
    fn remove(&mut self, node: NodeId) {
        let lease = self.nodes.members.remove(&node).and_then(|member| member.lease);
        if lease.is_some() && self.nodes.members.values().all(|member| member.lease != lease) {
            self.directives
                .extend(lease.map(|lease| Directive::Scheduler(SchedulerCall::Release(lease))));
        }
    }

    pub(super) fn release_leases(&mut self) {
        let leased = self.nodes.members.iter().filter(|(_, member)| member.lease.is_some());
        for node in Vec::from_iter(leased.map(|(&node, _)| node)) {
            self.remove(node);
        }
    }

    pub(super) fn acquire(&mut self, asker: Asker, mut wish: NodeRequest) {
        if matches!(self.nodes.starter, Starter::Slurm { .. }) {
            wish.excluded =
                self.nodes.members.values().map(|member| member.host.name.clone()).collect();
        }
        self.directives.push_back(Directive::Scheduler(SchedulerCall::Acquire(asker, wish)));
    }

    pub(super) fn scheduled(&mut self, asker: Asker, outcome: Result<Granted, String>) {
        match outcome {
            Ok(Granted::Nodes { lease, .. }) if self.closed.is_some() => {
                self.directives.push_back(Directive::Scheduler(SchedulerCall::Release(lease)));
            }
            Ok(Granted::Nodes { lease, hosts }) => self.adopt(asker, hosts, Some(lease)),
            Ok(Granted::Time) => self.conclude_growth(asker, Ok(Vec::new())),
            Ok(Granted::Partitions(partitions)) => self.partitions_listed(&asker, partitions),
            Err(cause) => self.conclude_growth(asker, Err(cause)),
        }
    }

    pub(super) fn adopt(&mut self, asker: Asker, hosts: Vec<Host>, lease: Option<String>) {
        let is_member =
            |host: &&Host| self.nodes.members.values().any(|member| member.host.name == host.name);
        if let Some(host) = hosts.iter().find(is_member).filter(|_| lease.is_none()) {
            return self.conclude_growth(asker, Err(format!("{} is already there", host.name)));
        }
        let starter =
            lease.clone().map_or(self.nodes.starter.clone(), |job| Starter::Slurm { job });
        let (names, mut nodes) = (Arc::make_mut(&mut self.nodes.names), Vec::new());
        for host in hosts {
            let id = NodeId(names.len());
            names.push(&host.name);
            let member = Member {
                host,
                position: id.0 as usize,
                facts: None,
                busy: 0,
                lease: lease.clone(),
            };
            self.nodes.members.insert(id, member);
            nodes.push(id);
        }
        self.directives.push_back(Directive::Adopt(
            nodes.clone(),
            self.nodes.names.clone(),
            starter,
        ));
        // They must know the running jobs, whose ranks their own may connect to.
        for (&node, job) in
            nodes.iter().flat_map(|node| self.jobs.values().map(move |job| (node, job)))
        {
            self.directives.push_back(Directive::To(node, Order::Launch(job.launch.clone())));
        }
        self.nodes.growths.push(Growth { asker, nodes, failure: None });
    }

    fn settle_growths(&mut self) {
        let members = &self.nodes.members;
        let starting =
            |node: &NodeId| members.get(node).is_some_and(|member| member.facts.is_none());
        let settled = Vec::from_iter(
            self.nodes.growths.extract_if(.., |growth| !growth.nodes.iter().any(starting)),
        );
        for Growth { asker, nodes, failure } in settled {
            let names = nodes.iter().map(|node| self.nodes.names.name(node.0)).collect();
            self.conclude_growth(asker, failure.map_or(Ok(names), Err));
        }
    }

    fn conclude_growth(&mut self, asker: Asker, outcome: Result<Vec<String>, String>) {
        let caller = match asker {
            Asker::Process(caller) => caller,
            Asker::Client(client) => {
                return self.tell(
                    client,
                    Notice::Done(outcome.map(|names| format!("added {}", names.join(", ")))),
                );
            }
        };
        self.inquiries.retain(|inquiry| inquiry.caller != caller);
        let request = self.nodes.requests.iter_mut().find(|request| request.0 == caller);
        let id = request.map(|(_, id, state)| {
            *state = if outcome.is_ok() { "granted" } else { "refused" };
            Info::new(keys::ALLOC_ID, id.as_str())
        });
        match outcome {
            Ok(names) => {
                let infos = Vec::from_iter(
                    id.into_iter().chain([Info::new(keys::ALLOC_NODE_LIST, names.join(","))]),
                );
                self.raise(
                    Status::ALLOCATION_COMPLETE,
                    infos.clone(),
                    vec![Proc::all(&*caller.proc.nspace)],
                );
                self.answer(&caller, Ok(Answer::Infos(infos)));
            }
            Err(cause) => {
                if let Some(session) = self.job_named(&caller.proc.nspace).map(|job| job.session) {
                    self.inform(
                        session,
                        Notice::Warning(format!("a request to the scheduler failed: {cause}")),
                    );
                }
                self.answer(&caller, Err(Status::OUT_OF_RESOURCE));
            }
        }
    }

    /// Lets idle nodes go, all or none of them, and gives their names.
    pub(super) fn shrink(
        &mut self,
        named: &[String],
        count: u32,
    ) -> Result<Vec<String>, (Status, String)> {
        let Nodes { members, tree, .. } = &self.nodes;
        let obstacle = |node: NodeId| {
            if members[&node].busy > 0 || members[&node].facts.is_none() {
                Some("is busy")
            } else if node == NodeId::ROOT
                || tree.children(node).any(|child| members.contains_key(&child))
            {
                Some("carries the links to other nodes")
            } else {
                None
            }
        };
        let find = |name: &String| {
            let found = members.iter().find(|(_, member)| member.host.name == *name);
            let (&node, _) =
                found.ok_or((Status::NOT_FOUND, format!("there is no node {name}")))?;
            obstacle(node).map_or(Ok(node), |why| Err((Status::BUSY, format!("node {name} {why}"))))
        };
        let mut chosen = named.iter().map(find).collect::<Result<Vec<_>, _>>()?;
        if named.is_empty() {
            chosen.extend(
                members.keys().rev().filter(|&&node| obstacle(node).is_none()).take(count as usize),
            );
            if chosen.len() < count as usize {
                return Err((
                    Status::BUSY,
                    format!("only {} of its nodes can leave now", chosen.len()),
                ));
            }
        }
        for &node in &chosen {
            self.order(node, Order::Exit);
            self.remove(node);
        }
        Ok(chosen.iter().map(|node| self.nodes.names.name(node.0)).collect())
    }

    pub(super) fn allocate(&mut self, caller: &Caller, kind: Allocation, infos: &[Info]) -> Served {
        use keys::*;
        infos.require_only(&[
            ALLOC_ID,
            ALLOC_REQ_ID,
            ALLOC_NUM_NODES,
            ALLOC_NODE_LIST,
            ALLOC_TIME,
            ALLOC_QUEUE,
            ALLOC_LEND,
        ])?;
        let mut named = hostlist::expand(infos.text(ALLOC_NODE_LIST).unwrap_or_default())
            .map_err(|_| Status::BAD_PARAMETER)?;
        let count = infos
            .integer(ALLOC_NUM_NODES)
            .map(u32::try_from)
            .transpose()
            .map_err(|_| Status::BAD_PARAMETER)?;
        if kind == Allocation::Release {
            let names = self.shrink(&named, count.unwrap_or(1)).map_err(|(status, _)| status)?;
            self.nodes.lent.extend(names.into_iter().filter(|_| infos.flag(ALLOC_LEND)));
            return DONE;
        }
        let Starter::Slurm { job } = self.nodes.starter.clone() else {
            return Err(Status::NOT_SUPPORTED);
        };
        if kind == Allocation::Reacquire {
            named = self
                .nodes
                .lent
                .extract_if(.., |lent| named.is_empty() || named.contains(lent))
                .collect();
            if named.is_empty() {
                return Err(Status::NOT_FOUND);
            }
        }
        let id = infos.text(ALLOC_REQ_ID).or(infos.text(ALLOC_ID)).map(str::to_owned);
        let id = id.unwrap_or_else(|| format!("request-{}", self.next_serial()));
        self.nodes.requests.push((caller.clone(), id, "pending"));
        let (asker, seconds) =
            (Asker::Process(caller.clone()), infos.seconds(ALLOC_TIME).map(|time| time.as_secs()));
        match seconds {
            Some(seconds) if kind == Allocation::Extend && count.is_none() && named.is_empty() => {
                self.directives
                    .push_back(Directive::Scheduler(SchedulerCall::Prolong(asker, job, seconds)));
            }
            _ => {
                let nodes = count.unwrap_or(1).max(named.len() as u32);
                let partition = infos.text(ALLOC_QUEUE).map(str::to_owned);
                self.acquire(
                    asker,
                    NodeRequest {
                        nodes,
                        named,
                        excluded: Vec::new(),
                        partition,
                        time: seconds.map(std::time::Duration::from_secs),
                    },
                );
            }
        }
        Ok(None)
    }
}
