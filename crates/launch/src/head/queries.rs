//! Answers to `PMIx_Query_info`, and to `regatta ps`.

use std::collections::{BTreeMap, BTreeSet};

use regatta_batch::Starter;
use regatta_pmix::engine::Answer;
use regatta_pmix::keys::*;
use regatta_pmix::{Info, Infos, Proc, ProcInfo, Query, Rank, Status, Value};

use super::jobs::Job;
use super::{Asker, Caller, Directive, Head, SchedulerCall, Served};
use crate::message::Order;
use crate::placement::Node;
use crate::session::{self, NodeStatus};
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

/// A query, with what had to be fetched for it.
pub(super) struct Inquiry {
    pub(super) caller: Caller,
    queries: Vec<Query>,
    /// None while Slurm is being asked.
    partitions: Option<Vec<(String, String)>>,
    unmetered: BTreeSet<NodeId>,
    traffic: BTreeMap<NodeId, (u64, u64)>,
}

impl Head {
    pub(super) fn status(&self) -> session::Status {
        let node = |node: Node| NodeStatus {
            slots: node.capacity(&Default::default(), None).0,
            host: node.host.name,
            busy: node.busy,
        };
        session::Status {
            nodes: self.nodes.usable().into_iter().map(node).collect(),
            jobs: self.jobs.values().map(Job::status).collect(),
            queued: self.sessions.values().filter(|session| session.queued.is_some()).count(),
        }
    }

    pub(super) fn query(&mut self, caller: &Caller, queries: Vec<Query>) -> Served {
        queries.iter().try_for_each(|query| query.qualifiers.require_only(QUALIFIERS))?;
        let asks =
            |key: &str| queries.iter().any(|query| query.keys.iter().any(|asked| asked == key));
        let (mut partitions, mut unmetered) = (Some(Vec::new()), BTreeSet::new());
        if (asks(QUERY_QUEUE_LIST) || asks(QUERY_QUEUE_STATUS))
            && matches!(self.nodes.starter, Starter::Slurm { .. })
        {
            partitions = None;
            self.directives.push_back(Directive::Scheduler(SchedulerCall::Partitions(
                Asker::Process(caller.clone()),
            )));
        }
        if asks(TRAFFIC) {
            unmetered.extend(self.nodes.usable().iter().map(|node| node.id));
            self.broadcast(Order::Meter);
        }
        self.inquiries.push(Inquiry {
            caller: caller.clone(),
            queries,
            partitions,
            unmetered,
            traffic: BTreeMap::new(),
        });
        self.answer_inquiries();
        Ok(None)
    }

    pub(super) fn partitions_listed(&mut self, asker: &Asker, partitions: Vec<(String, String)>) {
        let inquiry = self
            .inquiries
            .iter_mut()
            .find(|inquiry| *asker == Asker::Process(inquiry.caller.clone()));
        inquiry.into_iter().for_each(|inquiry| inquiry.partitions = Some(partitions.clone()));
        self.answer_inquiries();
    }

    /// Takes a node's traffic; none if the node is lost.
    pub(super) fn metered(&mut self, node: NodeId, traffic: Option<(u64, u64)>) {
        for inquiry in &mut self.inquiries {
            if inquiry.unmetered.remove(&node) {
                inquiry.traffic.extend(traffic.map(|traffic| (node, traffic)));
            }
        }
        self.answer_inquiries();
    }

    fn answer_inquiries(&mut self) {
        let complete =
            |inquiry: &mut Inquiry| inquiry.partitions.is_some() && inquiry.unmetered.is_empty();
        for inquiry in Vec::from_iter(self.inquiries.extract_if(.., complete)) {
            let (mut results, mut refusal) = (Vec::new(), Status::NOT_SUPPORTED);
            for (query, key) in inquiry
                .queries
                .iter()
                .flat_map(|query| query.keys.iter().map(move |key| (query, key)))
            {
                match self.result(&inquiry, key, &query.qualifiers) {
                    Some(value) => results.push(Info::new(key, value)),
                    None if KEYS.contains(&key.as_str()) => refusal = Status::NOT_FOUND,
                    None => {}
                }
            }
            self.answer(
                &inquiry.caller,
                if results.is_empty() { Err(refusal) } else { Ok(Answer::Infos(results)) },
            );
        }
    }

    fn result(&self, inquiry: &Inquiry, key: &str, qualifiers: &[Info]) -> Option<Value> {
        let named = |key| qualifiers.text(key).filter(|text| !text.is_empty());
        let job = || self.job_named(named(NSPACE).unwrap_or(&inquiry.caller.proc.nspace));
        let host = || {
            named(HOSTNAME)
                .map_or_else(|| self.nodes.names.name(inquiry.caller.node.0), str::to_owned)
        };
        let partitions = inquiry.partitions.iter().flatten();
        Some(match key {
            QUERY_SUPPORTED_KEYS => joined(KEYS),
            QUERY_NAMESPACES => joined(self.jobs.values().map(|job| &job.launch.nspace)),
            QUERY_NAMESPACE_INFO => rows(self.jobs.values().map(|job| {
                vec![
                    Info::new(NSPACE, &*job.launch.nspace),
                    Info::new(CMD_LINE, job.launch.command_line(0)),
                ]
            })),
            QUERY_JOB_STATUS => job().map(|_| Status::SUCCESS)?.into(),
            JOB_SIZE => job()?.launch.layout.size().into(),
            QUERY_PROC_TABLE => process_table(job()?, None),
            QUERY_LOCAL_PROC_TABLE => process_table(job()?, Some(&host())),
            QUERY_RESOLVE_PEERS => {
                let (job, host) = (job()?, host());
                let here = job.ranks().into_iter().filter(|rank| rank.host == host);
                Vec::from_iter(here.map(|status| job.launch.proc(status.rank))).into()
            }
            QUERY_RESOLVE_NODE => job().map(|job| {
                joined(job.launch.layout.nodes().into_iter().map(|node| job.launch.host(node)))
            })?,
            QUERY_QUEUE_LIST => joined(partitions.map(|(name, _)| name)),
            QUERY_QUEUE_STATUS => {
                Vec::from_iter(partitions.map(|(name, state)| Info::new(name, state.as_str())))
                    .into()
            }
            QUERY_ALLOCATION => rows(self.nodes.usable().iter().map(node_row)),
            QUERY_ALLOC_STATUS => {
                let id = named(ALLOC_REQ_ID).or(named(ALLOC_ID))?;
                self.nodes
                    .requests
                    .iter()
                    .rfind(|request| request.1 == id)
                    .map_or("unknown", |request| request.2)
                    .into()
            }
            QUERY_NUM_PSETS => Value::Size(self.psets.len() as u64),
            QUERY_PSET_NAMES => joined(self.psets.keys()),
            QUERY_PSET_MEMBERSHIP => self.spell_out(self.psets.get(named(PSET_NAME)?)?),
            QUERY_NUM_GROUPS => Value::Size(self.groups.len() as u64),
            QUERY_GROUP_NAMES => {
                Value::Array(self.groups.keys().map(|name| name.as_str().into()).collect())
            }
            QUERY_GROUP_MEMBERSHIP => self.spell_out(self.groups.get(named(GROUP_ID)?)?),
            TRAFFIC => rows(inquiry.traffic.iter().map(|(node, &(sent, received))| {
                let host = Info::new(HOSTNAME, self.nodes.names.name(node.0));
                vec![host, Info::new("regatta.sent", sent), Info::new("regatta.received", received)]
            })),
            CACHE_TIME => self.stocking.seconds_for(qualifiers.integer(BYTES)?).into(),
            _ => return None,
        })
    }

    /// Processes with each wildcard replaced by its ranks.
    fn spell_out(&self, procs: &[Proc]) -> Value {
        let each = procs.iter().flat_map(|proc| match self.job_named(&proc.nspace) {
            Some(job) if proc.rank == Rank::WILDCARD => {
                (0..job.launch.layout.size()).map(|rank| job.launch.proc(Rank(rank))).collect()
            }
            _ => vec![proc.clone()],
        });
        Vec::from_iter(each).into()
    }
}

fn joined(words: impl IntoIterator<Item = impl ToString>) -> Value {
    Vec::from_iter(words.into_iter().map(|word| word.to_string())).join(",").into()
}

/// A table, in which each row is keyed by its first value.
fn rows(rows: impl Iterator<Item = Vec<Info>>) -> Value {
    Vec::from_iter(
        rows.map(|row| Info::new(row[0].value.as_str().unwrap_or_default().to_owned(), row)),
    )
    .into()
}

fn node_row(node: &Node) -> Vec<Info> {
    vec![
        Info::new(HOSTNAME, &*node.host.name),
        Info::new(NODEID, node.id.0),
        Info::new(NUM_SLOTS, node.capacity(&Default::default(), None).0),
        Info::new("regatta.packages", node.facts.count(Level::Package)),
        Info::new("regatta.cores", node.facts.count(Level::Core)),
        Info::new("regatta.threads", node.facts.count(Level::Thread)),
        Info::new("regatta.gpus", node.facts.gpus),
    ]
}

fn process_table(job: &Job, host: Option<&str>) -> Value {
    let ranks = job.ranks().into_iter().filter(|rank| host.is_none_or(|host| host == rank.host));
    let table = ranks.map(|rank| ProcInfo {
        proc: job.launch.proc(rank.rank),
        executable: job.launch.spec.apps[job.launch.app_of(rank.rank).0].argv[0]
            .to_string_lossy()
            .into_owned(),
        state: if rank.end.is_some() {
            TERMINATED
        } else {
            rank.pid.map_or(LAUNCHING, |_| RUNNING)
        },
        pid: rank.pid.unwrap_or(0),
        host: rank.host,
    });
    Value::Array(table.map(|row| Value::ProcInfo(Box::new(row))).collect())
}
