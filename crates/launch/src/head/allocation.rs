//! Asks Slurm for more nodes or time, for a pool's user or for `PMIx_Allocation_request`.

use regatta_batch::leases::NodeRequest;
use regatta_batch::{Starter, hostlist};
use regatta_pmix::engine::Answer;
use regatta_pmix::keys::*;
use regatta_pmix::{Allocation, Info, Infos, Proc, Status};

use super::interface::{
    BatchSystemCall, Caller, DONE, Directive, Granted, Reply, Requester, Served,
};
use super::node_table::{AllocationRequest, RequestState};
use super::state::Head;
use crate::session::Notice;

const SERVED: &[&str] = &[
    ALLOC_ID,
    ALLOC_REQ_ID,
    ALLOC_NUM_NODES,
    ALLOC_NODE_LIST,
    ALLOC_TIME,
    ALLOC_QUEUE,
    ALLOC_LEND,
];

impl Head {
    pub(super) fn allocate(&mut self, caller: &Caller, kind: Allocation, infos: &[Info]) -> Served {
        infos.require_only(SERVED)?;
        let named = hostlist::expand(infos.text(ALLOC_NODE_LIST).unwrap_or_default());
        let mut named = named.map_err(|_| Status::BAD_PARAMETER)?;
        let count = infos.integer(ALLOC_NUM_NODES).map(u32::try_from);
        let count = count.transpose().map_err(|_| Status::BAD_PARAMETER)?;
        if kind == Allocation::Release {
            let names = self.shrink(&named, count.unwrap_or(1)).map_err(|cause| cause.status())?;
            if infos.flag(ALLOC_LEND) {
                self.nodes.lent_by_jobs.extend(names);
            }
            return DONE;
        }
        let Starter::Slurm { job: batch_job } = self.nodes.starter.clone() else {
            return Err(Status::NOT_SUPPORTED);
        };
        if kind == Allocation::Reacquire {
            let is_meant = |lent: &mut String| named.is_empty() || named.contains(lent);
            named = self.nodes.lent_by_jobs.extract_if(.., is_meant).collect();
            if named.is_empty() {
                return Err(Status::NOT_FOUND);
            }
        }
        let id = infos.text(ALLOC_REQ_ID).or(infos.text(ALLOC_ID)).map(str::to_owned);
        let id = id.unwrap_or_else(|| format!("request-{}", self.next_serial()));
        self.nodes.requests.push(AllocationRequest {
            caller: caller.clone(),
            id,
            state: RequestState::Pending,
        });
        let requester = Requester::Process(caller.clone());
        match infos.seconds(ALLOC_TIME) {
            Some(time) if kind == Allocation::Extend && count.is_none() && named.is_empty() => {
                self.direct(Directive::AskBatchSystem(BatchSystemCall::Prolong(
                    requester, batch_job, time,
                )));
            }
            time => {
                let nodes = count.unwrap_or(1).max(named.len() as u32);
                let partition = infos.text(ALLOC_QUEUE).map(str::to_owned);
                self.acquire(
                    requester,
                    NodeRequest { nodes, named, excluded: Vec::new(), partition, time },
                );
            }
        }
        Ok(Reply::Later)
    }

    pub(super) fn acquire(&mut self, requester: Requester, mut request: NodeRequest) {
        if self.nodes.starter.is_slurm() {
            request.excluded = self.nodes.names_of(self.nodes.entries.keys());
        }
        self.direct(Directive::AskBatchSystem(BatchSystemCall::Acquire(requester, request)));
    }

    /// Takes Slurm's answer.
    pub(super) fn batch_system_answered(
        &mut self,
        requester: Requester,
        outcome: Result<Granted, regatta_batch::Error>,
    ) {
        match outcome {
            Ok(Granted::Nodes(lease)) if self.shutdown.is_some() => {
                self.direct(Directive::AskBatchSystem(BatchSystemCall::Release(lease.job)));
            }
            Ok(Granted::Nodes(lease)) => self.adopt(requester, lease.hosts, Some(lease.job)),
            Ok(Granted::Time) => self.answer_requester(requester, Ok(Vec::new())),
            Ok(Granted::Partitions(partitions)) => self.partitions_listed(&requester, partitions),
            Err(cause) => self.answer_requester(requester, Err(cause.to_string())),
        }
    }

    /// Gives a requester the names of its new nodes, or the line that says why there are none.
    pub(super) fn answer_requester(
        &mut self,
        requester: Requester,
        outcome: Result<Vec<String>, String>,
    ) {
        match requester {
            Requester::Client(client) => {
                let line = outcome.map(|names| format!("added {}", names.join(", ")));
                self.tell(client, Notice::Done(line));
            }
            Requester::Process(caller) => match outcome {
                Ok(names) => self.grant(&caller, &names),
                Err(cause) => self.refuse(&caller, &cause),
            },
        }
    }

    fn grant(&mut self, caller: &Caller, names: &[String]) {
        let mut infos = Vec::new();
        if let Some(request) = self.nodes.requests.iter_mut().find(|it| it.caller == *caller) {
            request.state = RequestState::Granted;
            infos.push(Info::new(ALLOC_ID, &*request.id));
        }
        infos.push(Info::new(ALLOC_NODE_LIST, names.join(",")));
        self.raise(
            Status::ALLOCATION_COMPLETE,
            infos.clone(),
            vec![Proc::all(&*caller.proc.nspace)],
        );
        self.answer(caller, Ok(Answer::Infos(infos)));
    }

    fn refuse(&mut self, caller: &Caller, cause: &str) {
        self.queries.retain(|query| query.caller != *caller);
        if let Some(request) = self.nodes.requests.iter_mut().find(|it| it.caller == *caller) {
            request.state = RequestState::Refused;
        }
        if let Some(session) = self.session_of_caller(caller) {
            self.inform(
                session,
                Notice::Warning(format!("a request to the scheduler failed: {cause}")),
            );
        }
        self.answer(caller, Err(Status::OUT_OF_RESOURCE));
    }
}
