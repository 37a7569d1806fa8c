//! Connects this node's supply of preloaded files to those of its neighbours.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use regatta_preload::{Server, Supply};

use super::cache;
use super::event_loop::AgentRuntime;
use super::inbox::{Inbox, Input};
use crate::message::{JobReport, Message, Report};
use crate::spec::Launch;
use crate::tree::NodeId;

impl AgentRuntime {
    /// The supply of an agent with this parent and this folder.
    pub(super) fn new_supply(parent: Option<NodeId>, folder: &Path, inbox: &Inbox) -> Arc<Supply> {
        let inbox = inbox.clone();
        let uplink = parent.map(|parent| {
            Box::new(move |message| inbox.send(Input::Send(parent, Message::Supply(message)))) as _
        });
        Arc::new(Supply::new(cache::temporary_folder(folder), uplink))
    }

    /// Gives the supply a neighbour's message.
    pub(super) fn pass_to_supply(&self, from: NodeId, message: regatta_preload::Message) {
        // An answer must not queue behind the threads that wait for it.
        if let regatta_preload::Message::Piece(..) = message {
            self.supply.receive(message);
            return;
        }
        let supply = self.supply.clone();
        let inbox = self.inbox.clone();
        self.supply.in_background(move || {
            if let Some(answer) = supply.receive(message) {
                inbox.send(Input::Send(from, Message::Supply(answer)));
            }
        });
    }

    /// Reports whether this node could serve a job that needs these paths.
    pub(super) fn check_node(&self, paths: Vec<OsString>) {
        let inbox = self.inbox.clone();
        tokio::task::spawn_blocking(move || {
            let outcome = regatta_preload::check_node(&paths);
            inbox.report(Report::Cached(outcome.map(|()| true).map_err(|it| it.to_string())));
        });
    }

    /// The observer that serves a job's trees, if it has any.
    pub(super) fn tree_server(&self, launch: &Launch) -> Option<Server> {
        let listing = launch.spec.served.clone()?;
        let output = self.jobs[&launch.job].output.clone();
        let warn = move |text| output.report(JobReport::Warning(text));
        Some(Server::new(listing, self.supply.clone(), warn))
    }
}
