//! Sends files down the tree to the nodes' caches, a piece at a time.

use regatta_pmix::engine::Answer;
use regatta_pmix::{Info, Status};

use super::interface::{Caller, ClientId, Reply, Served};
use super::pending::PieceUnderWay;
use super::session::Submitter;
use super::state::Head;
use crate::message::Order;
use crate::session::Notice;
use crate::spec::Preloaded;
use crate::tree::NodeId;

impl Head {
    /// Gives every node an order, in its turn, that each answers with `Report::Cached`.
    pub(super) fn order_all_caches(&mut self, client: ClientId, order: Order) {
        self.preloading.queue.push_back((client, order));
        self.continue_preloading();
    }

    /// Takes a node's answer to the piece that is under way.
    pub(super) fn piece_cached(&mut self, node: NodeId, outcome: Result<bool, String>) {
        let Some(piece) = &mut self.preloading.under_way else { return };
        if !piece.awaited_nodes.remove(&node) {
            return;
        }
        if let Ok(all_have_it) = piece.outcome {
            piece.outcome = match outcome {
                Ok(has_it) => Ok(all_have_it && has_it),
                Err(cause) => Err(format!("on {}: {cause}", self.nodes.name(node))),
            };
        }
        self.continue_preloading();
    }

    fn continue_preloading(&mut self) {
        if let Some(done) =
            self.preloading.under_way.take_if(|piece| piece.awaited_nodes.is_empty())
        {
            self.preloading.sending_time += self.now - done.sent_at;
            self.tell(done.client, Notice::Cached(done.outcome));
        }
        if self.preloading.under_way.is_none()
            && let Some((client, order)) = self.preloading.queue.pop_front()
        {
            let awaited_nodes = self.nodes.usable().iter().map(|node| node.id).collect();
            self.preloading.under_way =
                Some(PieceUnderWay { client, sent_at: self.now, awaited_nodes, outcome: Ok(true) });
            if let Order::Cache(piece) = &order {
                self.preloading.sent_bytes += piece.bytes.len() as u64;
            }
            self.broadcast(order);
            self.continue_preloading();
        }
    }

    /// A running job asks for files, which its client reads and sends.
    pub(super) fn want_files(&mut self, caller: &Caller, files: &str) -> Served {
        let id = self.session_of_caller(caller).ok_or(Status::NOT_SUPPORTED)?;
        let session =
            self.sessions.get_mut(&id).filter(|it| matches!(it.submitter, Submitter::Client(_)));
        session.ok_or(Status::NOT_SUPPORTED)?.wanting_files.push_back(caller.clone());
        self.inform(id, Notice::FilesWanted(files.split(',').map(str::to_owned).collect()));
        Ok(Reply::Later)
    }

    pub(super) fn files_sent(&mut self, client: ClientId, files: Result<Vec<Preloaded>, String>) {
        let Some(id) = self.session_of(client) else { return };
        let caller =
            self.sessions.get_mut(&id).and_then(|session| session.wanting_files.pop_front());
        let Some(caller) = caller else { return };
        match files {
            Ok(files) => {
                let cached = |file: &Preloaded| {
                    Info::new(file.name.to_string_lossy(), file.digest.file_name())
                };
                self.answer(&caller, Ok(Answer::Infos(files.iter().map(cached).collect())));
            }
            Err(cause) => {
                self.inform(id, Notice::Warning(cause));
                self.answer(&caller, Err(Status::NOT_FOUND));
            }
        }
    }
}
