//! Sends files down the tree to the nodes' caches, a piece at a time.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use regatta_pmix::engine::Answer;
use regatta_pmix::{Info, Status};

use super::sessions::Sink;
use super::{Caller, ClientId, Head, Served};
use crate::message::{Order, Stock};
use crate::session::Notice;
use crate::spec::Preloaded;
use crate::tree::NodeId;

/// What estimates assume before any file has been sent: a second of gigabit Ethernet, weighted as a
/// tenth of a second of measurement.
const PRIOR: (f64, f64) = (1e7, 0.1);

#[derive(Default)]
pub(super) struct Stocking {
    queue: VecDeque<(ClientId, Stock)>,
    round: Option<Round>,
    sent_bytes: u64,
    sending_time: Duration,
}

struct Round {
    client: ClientId,
    began: Duration,
    waiting: BTreeSet<NodeId>,
    outcome: Result<bool, String>,
}

impl Stocking {
    /// How long it would take to bring this many bytes to every node.
    pub(super) fn seconds_for(&self, bytes: i64) -> f64 {
        bytes as f64 * (PRIOR.1 + self.sending_time.as_secs_f64())
            / (PRIOR.0 + self.sent_bytes as f64)
    }
}

impl Head {
    pub(super) fn stock(&mut self, client: ClientId, stock: Stock) {
        self.stocking.queue.push_back((client, stock));
        self.continue_stocking();
    }

    pub(super) fn stocked(&mut self, node: NodeId, outcome: Result<bool, String>) {
        if let Some(round) = &mut self.stocking.round
            && round.waiting.remove(&node)
        {
            let outcome =
                outcome.map_err(|cause| format!("on {}: {cause}", self.nodes.names.name(node.0)));
            round.outcome = round.outcome.clone().and_then(|all| Ok(outcome? && all));
            self.continue_stocking();
        }
    }

    fn continue_stocking(&mut self) {
        if let Some(round) = self.stocking.round.take_if(|round| round.waiting.is_empty()) {
            self.stocking.sending_time += self.now - round.began;
            self.tell(round.client, Notice::Stocked(round.outcome));
        }
        if self.stocking.round.is_none()
            && let Some((client, stock)) = self.stocking.queue.pop_front()
        {
            let waiting = self.nodes.usable().iter().map(|node| node.id).collect();
            self.stocking.round =
                Some(Round { client, began: self.now, waiting, outcome: Ok(true) });
            self.stocking.sent_bytes += stock.bytes.len() as u64;
            self.broadcast(Order::Stock(stock));
            self.continue_stocking();
        }
    }

    /// A running job asks for files, which its client reads and sends.
    pub(super) fn want_files(&mut self, caller: &Caller, files: &str) -> Served {
        let id = self.job_named(&caller.proc.nspace).ok_or(Status::NOT_SUPPORTED)?.session;
        let session =
            self.sessions.get_mut(&id).filter(|session| matches!(session.sink, Sink::Client(_)));
        session.ok_or(Status::NOT_SUPPORTED)?.wanting_files.push(caller.clone());
        self.inform(id, Notice::FilesWanted(files.split(',').map(str::to_owned).collect()));
        Ok(None)
    }

    pub(super) fn files_sent(&mut self, client: ClientId, files: Result<Vec<Preloaded>, String>) {
        let Some(id) = self.session_of(client) else { return };
        let session =
            self.sessions.get_mut(&id).filter(|session| !session.wanting_files.is_empty());
        let Some(caller) = session.map(|session| session.wanting_files.remove(0)) else { return };
        let cached = |file: Preloaded| {
            Info::new(file.name.to_string_lossy(), crate::cache::name(&file.digest))
        };
        match files {
            Ok(files) => {
                self.answer(&caller, Ok(Answer::Infos(files.into_iter().map(cached).collect())))
            }
            Err(cause) => {
                self.inform(id, Notice::Warning(cause));
                self.answer(&caller, Err(Status::NOT_FOUND));
            }
        }
    }
}
