//! Decodes each PMIx request and hands it to whoever serves it.

use super::call::Expects;
use super::{Asker, CollectiveKind, Engine, Request};
use crate::wire::{HEARTBEAT_TAG, Reader, Size, Writer, command};
use crate::{Allocation, Event, Info, Proc, Query, Status, keys};

impl Engine {
    /// Fails only on a malformed message. Every other refusal is a reply, since silence would hang
    /// the client.
    pub(super) fn dispatch(
        &mut self,
        asker: Asker,
        from: &Proc,
        body: &[u8],
    ) -> Result<(), Status> {
        if asker.tag == HEARTBEAT_TAG {
            self.heartbeat(from);
            return Ok(());
        }
        match self.serve(asker, from, &mut Reader::new(body)) {
            Err(Status::UNPACK_FAILURE) => return Err(Status::UNPACK_FAILURE),
            Err(status) => self.send_status(asker, status),
            Ok(()) => {}
        }
        Ok(())
    }

    fn serve(&mut self, asker: Asker, from: &Proc, r: &mut Reader<'_>) -> Result<(), Status> {
        match r.field()? {
            command::JOB_INFO => {
                let alone = [Info::new(keys::JOB_SIZE, 1u32)];
                let mut reply = Writer::new();
                match self.jobs.get_mut(&from.nspace) {
                    Some(job) => reply.field(&from.nspace).raw(job.packed()),
                    None => reply.field(&from.nspace).key_values(&alone),
                };
                self.send(asker, &mut reply);
                return Ok(());
            }
            command::COMMIT => self.commit(from, r)?,
            command::FINALIZE => self.finalize(from),
            command::GET => return self.get(asker, r),
            command::REFRESH => return self.refresh(asker, r),
            command::FENCE => return self.enter(asker, from, CollectiveKind::Fence, r),
            command::CONNECT => return self.enter(asker, from, CollectiveKind::Connect, r),
            command::DISCONNECT => return self.enter(asker, from, CollectiveKind::Disconnect, r),
            command::GROUP_CONSTRUCT => {
                return self.enter(asker, from, CollectiveKind::Construct(r.field()?), r);
            }
            command::GROUP_DESTRUCT => {
                return self.enter(asker, from, CollectiveKind::Destruct(r.field()?), r);
            }
            command::REGISTER_EVENTS => return self.register_events(asker, r),
            command::DEREGISTER_EVENTS => {
                // The one request whose sender complains of a reply.
                self.deregister_events(asker, r.remaining()?);
                return Ok(());
            }
            command::MONITOR => self.monitor(from, r)?,
            other => {
                let request = host_request(other, from, r)?;
                let resolves = matches!(other, command::RESOLVE_PEERS | command::RESOLVE_NODES);
                let expects = if resolves { Expects::Resolution } else { Expects::Reply };
                self.call(from, request, expects(asker));
                return Ok(());
            }
        }
        self.send_status(asker, Status::SUCCESS);
        Ok(())
    }
}

fn host_request(command: u8, from: &Proc, r: &mut Reader<'_>) -> Result<Request, Status> {
    let query = |key: &str, qualifiers| {
        Request::Query(vec![Query { keys: vec![key.to_owned()], qualifiers }])
    };
    Ok(match command {
        command::ABORT => Request::Abort { status: r.field()?, message: r.field()? },
        command::PUBLISH => Request::Publish(r.field::<u32>().and_then(|_user| r.list())?),
        command::LOOKUP => Request::Lookup { keys: named_keys(r)?, directives: r.list()? },
        command::UNPUBLISH => Request::Unpublish { keys: named_keys(r)? },
        command::SPAWN => Request::Spawn { directives: r.list()?, apps: r.list()? },
        command::NOTIFY => Request::Notify(Event {
            source: from.clone(),
            code: r.field()?,
            range: r.field()?,
            infos: r.list()?,
        }),
        command::QUERY => Request::Query(r.list()?),
        command::LOG => {
            let _time: Size = r.field()?;
            Request::Log { entries: r.list()?, directives: r.list()? }
        }
        command::ALLOCATE => {
            use Allocation::*;
            let wanted: u8 = r.field()?;
            let kind = [New, Extend, Release, Reacquire].into_iter().find(|&k| k as u8 == wanted);
            Request::Allocate(kind.ok_or(Status::NOT_SUPPORTED)?, r.list()?)
        }
        command::JOB_CONTROL => Request::Control { targets: r.list()?, directives: r.list()? },
        command::RESOLVE_PEERS => {
            let host = Info::new(keys::HOSTNAME, r.field::<String>()?);
            let job = Info::new(keys::NSPACE, r.field::<String>()?);
            query(keys::QUERY_RESOLVE_PEERS, vec![host, job])
        }
        command::RESOLVE_NODES => {
            query(keys::QUERY_RESOLVE_NODE, vec![Info::new(keys::NSPACE, r.field::<String>()?)])
        }
        _ => return Err(Status::NOT_SUPPORTED),
    })
}

/// The caller's user id, which is not trusted, a count, and a field for each key.
fn named_keys(r: &mut Reader<'_>) -> Result<Vec<String>, Status> {
    let (_user, Size(count)): (u32, _) = (r.field()?, r.field()?);
    r.repeat(count, Reader::field)
}
