//! Passes requests to the host, and its answers back to the clients.

use super::interface::{Answer, CallId, Output, Request};
use super::peer::ReplyTo;
use super::state::Engine;
use super::waiting::{PendingCall, ReplyForm};
use crate::process::Proc;
use crate::status::Status;
use crate::value::{Info, Value};
use crate::wire::{Size, Writer};

impl Engine {
    pub(super) fn call_host(&mut self, from: &Proc, request: Request, reply: ReplyForm) {
        let id = CallId(self.next_serial());
        self.calls.insert(id, PendingCall { from: from.clone(), reply });
        self.outputs.push_back(Output::Call(id, from.clone(), request));
    }

    /// Completes a call.
    pub fn answer(&mut self, id: CallId, answer: Result<Answer, Status>) {
        let Some(call) = self.calls.remove(&id) else { return };
        match (call.reply, answer) {
            (ReplyForm::None, _) => {}
            (ReplyForm::Release(members), answer) => self.release(&members, answer),
            (ReplyForm::Pmi(to), answer) => self.send_pmi_answer(to, answer),
            (ReplyForm::Pmix(to) | ReplyForm::FirstValue(to), Err(status)) => {
                self.send_status(to, status)
            }
            (ReplyForm::FirstValue(to), Ok(Answer::Infos(results))) => {
                self.send_first_value(to, &results)
            }
            (ReplyForm::Pmix(to) | ReplyForm::FirstValue(to), Ok(answer)) => {
                self.send_answer(to, answer)
            }
        }
    }

    fn send_answer(&mut self, to: ReplyTo, answer: Answer) {
        let mut reply = self.success(to);
        match answer {
            Answer::Done | Answer::Released { .. } => &mut reply,
            Answer::Infos(infos) => reply.list(&infos),
            Answer::Found(found) => reply.list(&found),
            Answer::OutputHandler(handler) => reply.field(&Size(handler)),
            Answer::Spawned(nspace) => self.describe_job(&nspace, &mut reply),
        };
        self.send(to, &mut reply);
    }

    /// Replies with a list of nodes, or of processes.
    fn send_first_value(&mut self, to: ReplyTo, results: &[Info]) {
        let mut reply = self.success(to);
        match results.first().map_or(&Value::Undefined, |info| &info.value) {
            Value::String(nodes) => self.send(to, reply.field(nodes)),
            peers => self.send(to, reply.list(&peers.as_procs())),
        }
    }

    /// Writes a job's name and, if it is known, its description.
    pub(super) fn describe_job<'a>(
        &mut self,
        nspace: &str,
        message: &'a mut Writer,
    ) -> &'a mut Writer {
        let description =
            self.jobs.get_mut(nspace).map(|job| job.encoded_description(message.encoding()));
        message.field(nspace).raw(description.unwrap_or_default())
    }

    /// Fails the collectives that the host is completing and that need `proc`.
    pub(super) fn fail_calls_awaiting(&mut self, proc: &Proc) {
        let needs_it = |call: &PendingCall| match &call.reply {
            ReplyForm::Release(members) => members.collective.involves(proc),
            _ => false,
        };
        let failed: Vec<_> =
            self.calls.iter().filter(|(_, call)| needs_it(call)).map(|(&id, _)| id).collect();
        for id in failed {
            self.answer(id, Err(Status::PROC_ABORTED));
        }
    }
}
