//! Decodes each PMIx request and hands it to whoever serves it.

use super::interface::{Channels, CollectiveKind, OutputRequest, Request};
use super::peer::ReplyTo;
use super::state::Engine;
use super::waiting::ReplyForm;
use crate::keys;
use crate::process::Proc;
use crate::status::Status;
use crate::structures::{Allocation, Event, Query};
use crate::value::{Info, Infos};
use crate::wire::{Blob, HEARTBEAT_TAG, Reader, Size, command};

impl Engine {
    /// Fails only on a malformed message. Every other refusal is a reply, since silence would hang
    /// the client.
    pub(super) fn serve_pmix(
        &mut self,
        reply_to: ReplyTo,
        from: &Proc,
        body: &[u8],
    ) -> Result<(), Status> {
        if reply_to.tag == HEARTBEAT_TAG {
            self.heartbeat(from);
            return Ok(());
        }
        match self.serve(reply_to, from, &mut Reader::with(self.encoding(reply_to), body)) {
            Err(Status::UNPACK_FAILURE) => return Err(Status::UNPACK_FAILURE),
            Err(status) => self.send_status(reply_to, status),
            Ok(()) => {}
        }
        Ok(())
    }

    fn serve(
        &mut self,
        reply_to: ReplyTo,
        from: &Proc,
        reader: &mut Reader<'_>,
    ) -> Result<(), Status> {
        match reader.field()? {
            command::JOB_INFO => {
                let mut reply = self.message(reply_to);
                self.describe_job(&from.nspace, &mut reply);
                // A tool is a job of one process.
                if !self.jobs.contains_key(&from.nspace) {
                    reply.key_values(&[Info::new(keys::JOB_SIZE, 1u32)]);
                }
                self.send(reply_to, &mut reply);
                return Ok(());
            }
            command::COMMIT => self.commit(from, reader)?,
            command::FINALIZE => self.finalize(from),
            command::GET => return self.get(reply_to, reader),
            command::REFRESH => return self.refresh(reply_to, reader),
            command::FENCE => return self.enter(reply_to, from, CollectiveKind::Fence, reader),
            command::CONNECT => return self.enter(reply_to, from, CollectiveKind::Connect, reader),
            command::DISCONNECT => {
                return self.enter(reply_to, from, CollectiveKind::Disconnect, reader);
            }
            command::GROUP_CONSTRUCT => {
                return self.enter(
                    reply_to,
                    from,
                    CollectiveKind::Construct(reader.field()?),
                    reader,
                );
            }
            command::GROUP_DESTRUCT => {
                return self.enter(
                    reply_to,
                    from,
                    CollectiveKind::Destruct(reader.field()?),
                    reader,
                );
            }
            command::REGISTER_EVENTS => return self.register_events(reply_to, reader),
            command::DEREGISTER_EVENTS => {
                // The one request whose sender complains of a reply.
                self.deregister_events(reply_to, reader.remaining()?);
                return Ok(());
            }
            command::MONITOR => self.monitor(from, reader)?,
            other => {
                let request = host_request(other, from, reader)?;
                let resolves = matches!(other, command::RESOLVE_PEERS | command::RESOLVE_NODES);
                let form = if resolves { ReplyForm::FirstValue } else { ReplyForm::Pmix };
                self.call_host(from, request, form(reply_to));
                return Ok(());
            }
        }
        self.send_status(reply_to, Status::SUCCESS);
        Ok(())
    }
}

fn host_request(command: u8, from: &Proc, reader: &mut Reader<'_>) -> Result<Request, Status> {
    let query = |key: &str, qualifiers| {
        Request::Query(vec![Query { keys: vec![key.to_owned()], qualifiers }])
    };
    Ok(match command {
        command::ABORT => Request::Abort { status: reader.field()?, message: reader.field()? },
        command::PUBLISH => {
            Request::Publish(reader.field::<u32>().and_then(|_user| reader.list())?)
        }
        command::LOOKUP => {
            Request::Lookup { keys: named_keys(reader)?, directives: reader.list()? }
        }
        command::UNPUBLISH => Request::Unpublish { keys: named_keys(reader)? },
        command::SPAWN => Request::Spawn { directives: reader.list()?, apps: reader.list()? },
        command::NOTIFY => Request::Notify(Event {
            source: from.clone(),
            code: reader.field()?,
            range: reader.field()?,
            infos: reader.list()?,
        }),
        command::QUERY => Request::Query(reader.list()?),
        command::LOG => {
            let _time: u64 = reader.field()?;
            Request::Log { entries: reader.list()?, directives: reader.list()? }
        }
        command::ALLOCATE => {
            use Allocation::*;
            let wanted: u8 = reader.field()?;
            let kind =
                [New, Extend, Release, Reacquire].into_iter().find(|&kind| kind as u8 == wanted);
            Request::Allocate(kind.ok_or(Status::NOT_SUPPORTED)?, reader.list()?)
        }
        command::JOB_CONTROL => {
            Request::Control { targets: reader.list()?, directives: reader.list()? }
        }
        command::PULL_OUTPUT => {
            let sources = reader.list()?;
            reader.list::<Info>()?.require_only(&[])?;
            let channels = Channels(reader.field()?);
            let Size(handler) = reader.field()?;
            Request::PullOutput(OutputRequest { sources, channels, handler })
        }
        command::STOP_OUTPUT => {
            let _directives: Vec<Info> = reader.list()?;
            Request::StopOutput { handler: reader.field::<Size>()?.0 }
        }
        command::PUSH_INPUT => {
            let targets = reader.list()?;
            let _directives: Vec<Info> = reader.list()?;
            Request::PushInput {
                targets,
                bytes: reader.remaining::<Blob>()?.pop().map(|blob| blob.0).unwrap_or_default(),
            }
        }
        command::RESOLVE_PEERS => {
            let host = Info::new(keys::HOSTNAME, reader.field::<String>()?);
            let job = Info::new(keys::NSPACE, reader.field::<String>()?);
            query(keys::QUERY_RESOLVE_PEERS, vec![host, job])
        }
        command::RESOLVE_NODES => query(
            keys::QUERY_RESOLVE_NODE,
            vec![Info::new(keys::NSPACE, reader.field::<String>()?)],
        ),
        _ => return Err(Status::NOT_SUPPORTED),
    })
}

/// The caller's user id, which is not trusted, a count, and a field for each key.
fn named_keys(reader: &mut Reader<'_>) -> Result<Vec<String>, Status> {
    let _user: u32 = reader.field()?;
    let Size(count) = reader.field()?;
    reader.repeat(count, Reader::field)
}
