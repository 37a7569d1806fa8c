//! Answers to `PMIx_Query_info`, and to `regatta ps`.

use std::collections::{BTreeMap, BTreeSet};

use regatta_batch::leases::Partition;
use regatta_pmix::engine::Answer;
use regatta_pmix::keys::*;
use regatta_pmix::{Info, Infos, Proc, ProcInfo, Query, Rank, Status, Value};

use super::interface::{BatchSystemCall, Caller, Directive, Reply, Requester, Served};
use super::pending::PendingQuery;
use super::state::Head;
use super::tracked_job::TrackedJob;
use crate::message::{Order, Traffic};
use crate::placement::Node;
use crate::session::{self, NodeStatus, RankStatus};
use crate::topology::Level;
use crate::tree::NodeId;

/// Our own keys, for what the standard has none.
const TRAFFIC: &str = "regatta.qry.traffic";
const CACHE_TIME: &str = "regatta.qry.cache.time";
const BYTES: &str = "regatta.bytes";

const KEYS: &[&str] = &[
    QUERY_SUPPORTED_KEYS,
    QUERY_NAMESPACES,
    QUERY_NAMESPACE_INFO,
    QUERY_JOB_STATUS,
    JOB_SIZE,
    QUERY_PROC_TABLE,
    QUERY_LOCAL_PROC_TABLE,
    QUERY_RESOLVE_PEERS,
    QUERY_RESOLVE_NODE,
    QUERY_QUEUE_LIST,
    QUERY_QUEUE_STATUS,
    QUERY_ALLOCATION,
    QUERY_ALLOC_STATUS,
    QUERY_NUM_PSETS,
    QUERY_PSET_NAMES,
    QUERY_PSET_MEMBERSHIP,
    QUERY_NUM_GROUPS,
    QUERY_GROUP_NAMES,
    QUERY_GROUP_MEMBERSHIP,
    TRAFFIC,
    CACHE_TIME,
];
const QUALIFIERS: &[&str] =
    &[NSPACE, HOSTNAME, ALLOC_ID, ALLOC_REQ_ID, PSET_NAME, GROUP_ID, QUERY_REFRESH_CACHE, BYTES];

/// `PMIX_PROC_STATE_*`.
const LAUNCHING: u8 = 2;
const RUNNING: u8 = 5;
const TERMINATED: u8 = 20;

impl Head {
    pub(super) fn status(&self) -> session::Status {
        let node =
            |node: Node| NodeStatus { slots: node.slots(), host: node.host.name, busy: node.busy };
        let queued = self.sessions.values().filter(|session| session.queued.is_some());
        session::Status {
            nodes: self.nodes.usable().into_iter().map(node).collect(),
            starting_nodes: self.nodes.awaited(),
            jobs: self.jobs.values().map(TrackedJob::status).collect(),
            starting_runs: self.announced_runs.values().cloned().collect(),
            queued_runs: queued.map(|session| session.run.clone()).collect(),
        }
    }

    pub(super) fn query(&mut self, caller: &Caller, queries: Vec<Query>) -> Served {
        for query in &queries {
            query.qualifiers.require_only(QUALIFIERS)?;
        }
        let asks =
            |key: &str| queries.iter().flat_map(|query| &query.keys).any(|asked| asked == key);
        let awaits_partitions =
            (asks(QUERY_QUEUE_LIST) || asks(QUERY_QUEUE_STATUS)) && self.nodes.starter.is_slurm();
        if awaits_partitions {
            let requester = Requester::Process(caller.clone());
            self.direct(Directive::AskBatchSystem(BatchSystemCall::ListPartitions(requester)));
        }
        let mut awaited_nodes = BTreeSet::new();
        if asks(TRAFFIC) {
            awaited_nodes.extend(self.nodes.usable().iter().map(|node| node.id));
            self.broadcast(Order::CountTraffic);
        }
        self.queries.push(PendingQuery {
            caller: caller.clone(),
            queries,
            awaits_partitions,
            partitions: Vec::new(),
            awaited_nodes,
            traffic: BTreeMap::new(),
        });
        self.answer_complete_queries();
        Ok(Reply::Later)
    }

    pub(super) fn partitions_listed(&mut self, requester: &Requester, partitions: Vec<Partition>) {
        let Requester::Process(caller) = requester else { return };
        if let Some(query) = self.queries.iter_mut().find(|query| query.caller == *caller) {
            query.partitions = partitions;
            query.awaits_partitions = false;
        }
        self.answer_complete_queries();
    }

    /// Takes a node's traffic. There is none if the node is lost.
    pub(super) fn traffic_counted(&mut self, node: NodeId, traffic: Option<Traffic>) {
        for query in &mut self.queries {
            if query.awaited_nodes.remove(&node) {
                query.traffic.extend(traffic.map(|traffic| (node, traffic)));
            }
        }
        self.answer_complete_queries();
    }

    fn answer_complete_queries(&mut self) {
        let is_complete =
            |query: &mut PendingQuery| !query.awaits_partitions && query.awaited_nodes.is_empty();
        let complete: Vec<_> = self.queries.extract_if(.., is_complete).collect();
        for pending in complete {
            self.answer(&pending.caller, self.results(&pending).map(Answer::Infos));
        }
    }

    /// The values that are known. A request for which there is none is refused.
    fn results(&self, pending: &PendingQuery) -> Result<Vec<Info>, Status> {
        let mut results = Vec::new();
        let mut refusal = Status::NOT_SUPPORTED;
        for query in &pending.queries {
            for key in &query.keys {
                match self.result(pending, key, &query.qualifiers) {
                    Some(value) => results.push(Info::new(key, value)),
                    None if KEYS.contains(&key.as_str()) => refusal = Status::NOT_FOUND,
                    None => {}
                }
            }
        }
        if results.is_empty() { Err(refusal) } else { Ok(results) }
    }

    fn result(&self, pending: &PendingQuery, key: &str, qualifiers: &[Info]) -> Option<Value> {
        let named = |key| qualifiers.text(key).filter(|text| !text.is_empty());
        Some(match key {
            QUERY_SUPPORTED_KEYS => joined(KEYS),
            QUERY_NAMESPACES => joined(self.jobs.values().map(|job| &job.launch.nspace)),
            QUERY_NAMESPACE_INFO => rows(self.jobs.values().map(job_row)),
            QUERY_QUEUE_LIST => joined(pending.partitions.iter().map(|partition| &partition.name)),
            QUERY_QUEUE_STATUS => {
                let state = |partition: &Partition| Info::new(&partition.name, &*partition.state);
                Value::Infos(pending.partitions.iter().map(state).collect())
            }
            QUERY_ALLOCATION => rows(self.nodes.usable().iter().map(node_row)),
            QUERY_ALLOC_STATUS => {
                let id = named(ALLOC_REQ_ID).or(named(ALLOC_ID))?;
                let request = self.nodes.requests.iter().rfind(|request| request.id == id);
                request.map_or("unknown", |request| request.state.name()).into()
            }
            QUERY_NUM_PSETS => Value::Size(self.psets.len() as u64),
            QUERY_PSET_NAMES => joined(self.psets.keys()),
            QUERY_PSET_MEMBERSHIP => self.each_rank_of(self.psets.get(named(PSET_NAME)?)?),
            QUERY_NUM_GROUPS => Value::Size(self.groups.len() as u64),
            QUERY_GROUP_NAMES => {
                Value::Array(self.groups.keys().map(|name| name.as_str().into()).collect())
            }
            QUERY_GROUP_MEMBERSHIP => self.each_rank_of(self.groups.get(named(GROUP_ID)?)?),
            TRAFFIC => rows(
                pending
                    .traffic
                    .iter()
                    .map(|(&node, traffic)| traffic_row(self.nodes.name(node), traffic)),
            ),
            CACHE_TIME => self.preloading.seconds_for(qualifiers.integer(BYTES)?).into(),
            _ => {
                let job = self.job_named(named(NSPACE).unwrap_or(&pending.caller.proc.nspace))?;
                let host = named(HOSTNAME)
                    .map_or_else(|| self.nodes.name(pending.caller.node), str::to_owned);
                result_about_job(job, key, &host)?
            }
        })
    }

    /// Processes with each wildcard replaced by its ranks.
    fn each_rank_of(&self, procs: &[Proc]) -> Value {
        let mut each = Vec::new();
        for proc in procs {
            match self.job_named(&proc.nspace) {
                Some(job) if proc.rank == Rank::WILDCARD => {
                    each.extend(
                        (0..job.launch.layout.size()).map(|rank| job.launch.proc(Rank(rank))),
                    );
                }
                _ => each.push(proc.clone()),
            }
        }
        each.into()
    }
}

/// Answers a query about a job, or about its ranks on `host`.
fn result_about_job(job: &TrackedJob, key: &str, host: &str) -> Option<Value> {
    let launch = &job.launch;
    let ranks_on_host = || job.ranks().into_iter().filter(|rank| rank.host == host);
    Some(match key {
        QUERY_JOB_STATUS => job.pmix_status.into(),
        JOB_SIZE => launch.layout.size().into(),
        QUERY_PROC_TABLE => {
            Value::Array(job.ranks().into_iter().map(|rank| process_row(job, rank)).collect())
        }
        QUERY_LOCAL_PROC_TABLE => {
            Value::Array(ranks_on_host().map(|rank| process_row(job, rank)).collect())
        }
        QUERY_RESOLVE_PEERS => {
            Value::Array(ranks_on_host().map(|status| launch.proc(status.rank).into()).collect())
        }
        QUERY_RESOLVE_NODE => {
            joined(launch.layout.nodes().into_iter().map(|node| launch.host(node)))
        }
        _ => return None,
    })
}

fn joined(words: impl IntoIterator<Item = impl ToString>) -> Value {
    let words: Vec<_> = words.into_iter().map(|word| word.to_string()).collect();
    words.join(",").into()
}

/// A table, in which each row is keyed by its first value.
fn rows(rows: impl Iterator<Item = Vec<Info>>) -> Value {
    let keyed =
        |row: Vec<Info>| Info::new(row[0].value.as_str().unwrap_or_default().to_owned(), row);
    Value::Infos(rows.map(keyed).collect())
}

fn job_row(job: &TrackedJob) -> Vec<Info> {
    vec![Info::new(NSPACE, &*job.launch.nspace), Info::new(CMD_LINE, job.launch.command_line(0))]
}

fn traffic_row(host: String, traffic: &Traffic) -> Vec<Info> {
    vec![
        Info::new(HOSTNAME, host),
        Info::new("regatta.sent", traffic.sent),
        Info::new("regatta.received", traffic.received),
    ]
}

fn node_row(node: &Node) -> Vec<Info> {
    vec![
        Info::new(HOSTNAME, &*node.host.name),
        Info::new(NODEID, node.id.0),
        Info::new(NUM_SLOTS, node.slots()),
        Info::new("regatta.packages", node.summary.count(Level::Package)),
        Info::new("regatta.cores", node.summary.count(Level::Core)),
        Info::new("regatta.threads", node.summary.count(Level::Thread)),
        Info::new("regatta.gpus", node.summary.gpus),
    ]
}

fn process_row(job: &TrackedJob, rank: RankStatus) -> Value {
    let state = match (&rank.end, rank.pid) {
        (Some(_), _) => TERMINATED,
        (None, Some(_)) => RUNNING,
        (None, None) => LAUNCHING,
    };
    let app = &job.launch.spec.apps[rank.app];
    Value::ProcInfo(Box::new(ProcInfo {
        proc: job.launch.proc(rank.rank),
        executable: app.argv[0].to_string_lossy().into_owned(),
        state,
        pid: rank.pid.unwrap_or(0),
        host: rank.host,
    }))
}
