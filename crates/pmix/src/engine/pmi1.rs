//! PMI-1, the line protocol that MPICH speaks over an inherited socket.

use std::collections::HashMap;

use super::call::Expects;
use super::{Answer, Asker, CollectiveKind, Connection, Data, Engine, Output, Request};
use crate::{Info, Infos, Proc, Status, keys};

const MAXES: &str = "maxes kvsname_max=256 keylen_max=64 vallen_max=1024";
/// Far more than the longest line that those limits allow.
const MAX_LINE: usize = 16 << 10;

/// A job's key-value space.
#[derive(Default)]
pub(super) struct Store {
    values: HashMap<String, String>,
    /// Put on this node since the last barrier.
    news: Vec<Info>,
}

impl Store {
    pub(super) fn take_news(&mut self, carrier: &Proc) -> Option<(Proc, Vec<Info>)> {
        (!self.news.is_empty()).then(|| (carrier.clone(), std::mem::take(&mut self.news)))
    }

    pub(super) fn absorb(&mut self, data: &Data) {
        let pair = |info: &Info| Some((info.key.clone(), info.value.as_str()?.to_owned()));
        self.values.extend(data.values().flatten().filter_map(pair));
    }
}

/// The name of the reply to a request to the name service.
pub(super) struct Naming(&'static str);

impl Engine {
    pub(super) fn next_line(
        &mut self,
        connection: Connection,
        from: &Proc,
        bytes: &[u8],
    ) -> Result<Option<usize>, Status> {
        let Some(end) = bytes.iter().position(|&byte| byte == b'\n') else {
            return if bytes.len() > MAX_LINE { Err(Status::UNPACK_FAILURE) } else { Ok(None) };
        };
        let line = String::from_utf8_lossy(&bytes[..end]);
        if let Some(reply) = self.serve_line(Asker { connection, tag: 0 }, from, &line)? {
            self.send_line(connection, &reply);
        }
        Ok(Some(end + 1))
    }

    fn serve_line(
        &mut self,
        asker: Asker,
        from: &Proc,
        line: &str,
    ) -> Result<Option<String>, Status> {
        let word = |name: &str| {
            line.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
        };
        let need = |name| word(name).map(str::to_owned).ok_or(Status::UNPACK_FAILURE);
        let job = self.jobs.get_mut(&from.nspace).ok_or(Status::NOT_FOUND)?;
        let (request, naming) = match word("cmd") {
            Some("init") => {
                let rc = if word("pmi_version") == Some("1") {
                    self.join(from).map(|()| 0)?
                } else {
                    -1
                };
                return Ok(Some(format!(
                    "response_to_init pmi_version=1 pmi_subversion=1 rc={rc}"
                )));
            }
            Some("get_maxes") => return Ok(Some(MAXES.to_owned())),
            Some("get_appnum") => {
                let app = job.description.rank(from.rank).integer(keys::APPNUM).unwrap_or(0);
                return Ok(Some(format!("appnum appnum={app}")));
            }
            Some("get_universe_size") => {
                return Ok(Some(format!("universe_size size={}", job.size)));
            }
            Some("get_my_kvsname") => {
                return Ok(Some(format!("my_kvsname kvsname={}", from.nspace)));
            }
            Some("put") => {
                let (key, value) = (need("key")?, need("value")?);
                job.pmi1.news.push(Info::new(&*key, &*value));
                job.pmi1.values.insert(key, value);
                return Ok(Some("put_result rc=0 msg=success".to_owned()));
            }
            Some("get") => {
                let value = match need("key")?.as_str() {
                    "PMI_process_mapping" => job.description.process_mapping(),
                    key => job.pmi1.values.get(key).cloned(),
                };
                return Ok(Some(match value {
                    Some(value) => format!("get_result rc=0 msg=success value={value}"),
                    None => "get_result rc=-1 msg=key_not_found value=unknown".to_owned(),
                }));
            }
            Some("barrier_in") => {
                let everyone = [Proc::all(&*from.nspace)];
                self.arrive(asker, from, CollectiveKind::Barrier, &everyone, &[])?;
                return Ok(None);
            }
            Some("finalize") => {
                self.finalize(from);
                return Ok(Some("finalize_ack".to_owned()));
            }
            Some("abort") => {
                let status = word("exitcode").and_then(|code| code.parse().ok()).unwrap_or(1);
                self.call(
                    from,
                    Request::Abort { status, message: String::new() },
                    Expects::Nothing,
                );
                return Ok(None);
            }
            Some("publish_name") => {
                (Request::Publish(vec![Info::new(need("service")?, need("port")?)]), "publish")
            }
            Some("unpublish_name") => {
                (Request::Unpublish { keys: vec![need("service")?] }, "unpublish")
            }
            Some("lookup_name") => {
                (Request::Lookup { keys: vec![need("service")?], directives: Vec::new() }, "lookup")
            }
            Some(other) => return Ok(Some(format!("{other}_result rc=-1 msg=not_supported"))),
            // The lines of a spawn request, which is refused at its end.
            None if line == "endcmd" => {
                return Ok(Some("spawn_result rc=-1 msg=not_supported".to_owned()));
            }
            None if line.contains('=') => return Ok(None),
            None => return Err(Status::UNPACK_FAILURE),
        };
        self.call(from, request, Expects::Pmi1(asker, Naming(naming)));
        Ok(None)
    }

    pub(super) fn answer_naming(
        &mut self,
        asker: Asker,
        naming: Naming,
        answer: Result<Answer, Status>,
    ) {
        let outcome = match answer {
            Ok(Answer::Found(found)) => {
                let port = found.first().and_then(|entry| entry.info.value.as_str());
                format!("port={} info=ok rc=0 msg=success", port.unwrap_or_default())
            }
            Ok(_) => "info=ok rc=0 msg=success".to_owned(),
            Err(status) => format!("info=failed rc=1 msg=pmix_status_{}", status.0),
        };
        self.send_line(asker.connection, &format!("{}_result {outcome}", naming.0));
    }

    pub(super) fn send_line(&mut self, to: Connection, line: &str) {
        self.outputs.push_back(Output::Send(to, format!("cmd={line}\n").into_bytes()));
    }
}
