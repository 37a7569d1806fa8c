//! Requests that the host carries out, and how their answers go back to the client.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::collective::Gathering;
use super::{Asker, Engine, Output, pmi1};
use crate::wire::{Blob, Writer};
use crate::{Allocation, App, Event, Info, Proc, Published, Query, Status, Value};

/// Names a call until it is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallId(u64);

/// What processes have committed.
pub type Data = BTreeMap<Proc, Vec<Info>>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum CollectiveKind {
    Fence,
    /// PMI-1's fence.
    Barrier,
    Connect,
    Disconnect,
    Construct(String),
    Destruct(String),
}

/// A collective operation. Its members name it alike, however they listed each other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Collective {
    pub kind: CollectiveKind,
    /// Sorted, with a wildcard for each job that takes part whole.
    pub members: Vec<Proc>,
}

impl Collective {
    /// Whether some member is, or is part of, `proc`.
    pub fn involves(&self, proc: &Proc) -> bool {
        self.members.iter().any(|member| member.covers(proc) || proc.covers(member))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Abort {
        status: i32,
        message: String,
    },
    /// Every member on this node has arrived, and brings this data for the other nodes.
    Collective(Collective, Data),
    /// Data and directives, mixed.
    Publish(Vec<Info>),
    Lookup {
        keys: Vec<String>,
        directives: Vec<Info>,
    },
    /// No key means all of the caller's.
    Unpublish {
        keys: Vec<String>,
    },
    Spawn {
        directives: Vec<Info>,
        apps: Vec<App>,
    },
    Notify(Event),
    Query(Vec<Query>),
    Log {
        entries: Vec<Info>,
        directives: Vec<Info>,
    },
    Allocate(Allocation, Vec<Info>),
    Control {
        targets: Vec<Proc>,
        directives: Vec<Info>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Infos(Vec<Info>),
    Found(Vec<Published>),
    /// The new job's namespace, which the host has registered.
    Spawned(String),
    Released {
        data: Arc<Data>,
        context_id: u64,
    },
}

/// The form of reply that a client expects.
pub(super) enum Expects {
    Nothing,
    /// The status, and what the answer holds.
    Reply(Asker),
    /// The status, and the bare value of the first result.
    Resolution(Asker),
    Release(Gathering),
    Pmi1(Asker, pmi1::Naming),
}

pub(super) struct Pending {
    pub(super) from: Proc,
    pub(super) expects: Expects,
}

impl Engine {
    pub(super) fn call(&mut self, from: &Proc, request: Request, expects: Expects) {
        let id = CallId(self.next_serial());
        self.calls.insert(id, Pending { from: from.clone(), expects });
        self.outputs.push_back(Output::Call(id, from.clone(), request));
    }

    /// Completes a call.
    pub fn answer(&mut self, id: CallId, answer: Result<Answer, Status>) {
        let Some(call) = self.calls.remove(&id) else { return };
        match (call.expects, answer) {
            (Expects::Nothing, _) => {}
            (Expects::Release(gathering), answer) => self.release(gathering, answer),
            (Expects::Pmi1(asker, naming), answer) => self.answer_naming(asker, naming, answer),
            (Expects::Reply(asker) | Expects::Resolution(asker), Err(status)) => {
                self.send_status(asker, status);
            }
            (Expects::Reply(asker), Ok(answer)) => self.reply(asker, answer),
            (Expects::Resolution(asker), Ok(answer)) => {
                let Answer::Infos(infos) = answer else { return self.reply(asker, answer) };
                let mut reply = Writer::new();
                reply.field(&Status::SUCCESS);
                match infos.first().map_or(&Value::Undefined, |info| &info.value) {
                    Value::String(nodes) => self.send(asker, reply.field(nodes)),
                    peers => self.send(asker, reply.list(&peers.as_procs())),
                }
            }
        }
    }

    fn reply(&mut self, asker: Asker, answer: Answer) {
        let mut reply = Writer::new();
        reply.field(&Status::SUCCESS);
        match answer {
            Answer::Done | Answer::Released { .. } => &mut reply,
            Answer::Infos(infos) => reply.list(&infos),
            Answer::Found(found) => reply.list(&found),
            Answer::Spawned(nspace) => {
                let description = self.jobs.get_mut(&nspace).map(|job| job.packed());
                reply.field(&nspace).raw(description.unwrap_or_default())
            }
        };
        self.send(asker, &mut reply);
    }

    /// A job's name and description, as the reply to a connect carries them.
    pub(super) fn introduction(&mut self, nspace: &str) -> Option<Blob> {
        let job = self.jobs.get_mut(nspace)?;
        Some(Blob(Writer::new().field(nspace).raw(job.packed()).finish()))
    }

    /// Fails the collectives that the host is completing and that need `proc`.
    pub(super) fn abandon_calls(&mut self, proc: &Proc) {
        let needs = |call: &Pending| matches!(&call.expects, Expects::Release(gathering) if gathering.collective.involves(proc));
        let doomed: Vec<_> =
            self.calls.iter().filter(|(_, call)| needs(call)).map(|(&id, _)| id).collect();
        for id in doomed {
            self.answer(id, Err(Status::PROC_ABORTED));
        }
    }
}
