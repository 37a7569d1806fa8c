//! What PMI-1 and PMI-2, the text protocols of the MPICH family, have in common.

use super::interface::{Answer, CollectiveKind, Connection, Output, PMI_VALUES, Request};
use super::peer::{Protocol, ReplyTo};
use super::state::Engine;
use super::waiting::ReplyForm;
use crate::keys;
use crate::process::Proc;
use crate::status::Status;
use crate::structures::App;
use crate::value::{Info, Infos};

/// A request's fields, as names and values in order.
pub(super) struct Fields(pub(super) Vec<(String, String)>);

impl Fields {
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// A field without which the request is malformed.
    pub(super) fn need(&self, name: &str) -> Result<&str, Status> {
        self.get(name).ok_or(Status::UNPACK_FAILURE)
    }

    /// The values of the fields whose names are `prefix` and a number.
    pub(super) fn numbered<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        let is_numbered = move |key: &str| {
            key.strip_prefix(prefix).is_some_and(|rest| rest.parse::<u32>().is_ok())
        };
        self.0.iter().filter(move |(key, _)| is_numbered(key)).map(|(_, value)| value.as_str())
    }

    /// The pairs whose keys and values stand in numbered fields with these prefixes.
    pub(super) fn pairs(&self, [key, value]: [&str; 2]) -> Vec<Info> {
        self.numbered(key)
            .zip(self.numbered(value))
            .map(|(key, value)| Info::new(key, value))
            .collect()
    }
}

/// What a version of PMI calls the fields that describe a program to spawn.
pub(super) struct ProgramFields {
    pub(super) command: &'static str,
    pub(super) count: &'static str,
    pub(super) argument: &'static str,
    /// The keys and values of its `MPI_Info`.
    pub(super) info: [&'static str; 2],
}

impl ProgramFields {
    pub(super) fn read(&self, fields: &Fields) -> Result<App, Status> {
        let command = fields.need(self.command)?;
        let mut infos = fields.pairs(self.info);
        for info in &mut infos {
            match info.key.as_str() {
                "host" | "hosts" => info.key = keys::HOST.to_owned(),
                "wdir" => info.key = keys::WDIR.to_owned(),
                _ => {}
            }
        }
        Ok(App {
            command: command.to_owned(),
            argv: [command]
                .into_iter()
                .chain(fields.numbered(self.argument))
                .map(str::to_owned)
                .collect(),
            count: fields.need(self.count)?.parse().map_err(|_| Status::UNPACK_FAILURE)?,
            infos,
            ..App::default()
        })
    }
}

impl Engine {
    /// Notes the fields that will begin the reply to a request.
    pub(super) fn begin_pmi_reply(&mut self, connection: Connection, header: String) -> ReplyTo {
        let tag = self.next_serial() as u32;
        if let Some(peer) = self.peers.get_mut(&connection) {
            peer.reply_headers.insert(tag, header);
        }
        ReplyTo { connection, tag }
    }

    /// Replies with these further fields, in the version of PMI that the client speaks.
    pub(super) fn send_pmi(&mut self, to: ReplyTo, fields: &[(&str, &str)]) {
        let Some(peer) = self.peers.get_mut(&to.connection) else { return };
        let Some(mut text) = peer.reply_headers.remove(&to.tag) else { return };
        if let Protocol::Pmi2 { .. } = peer.protocol {
            for (name, value) in fields {
                text += &format!("{name}={};", value.replace(';', ";;"));
            }
            text = format!("{:6}{text}", text.len());
        } else {
            for (name, value) in fields {
                text += &format!(" {name}={value}");
            }
            text.push('\n');
        }
        self.outputs.push_back(Output::Send(to.connection, text.into_bytes()));
    }

    pub(super) fn send_pmi_answer(&mut self, to: ReplyTo, answer: Result<Answer, Status>) {
        let is_pmi2 = matches!(self.protocol(to.connection), Some(Protocol::Pmi2 { .. }));
        match answer {
            Ok(Answer::Found(found)) => {
                let port =
                    found.first().and_then(|entry| entry.info.value.as_str()).unwrap_or_default();
                if is_pmi2 {
                    self.send_pmi(
                        to,
                        &[("port", port), ("value", port), ("found", "TRUE"), ("rc", "0")],
                    );
                } else {
                    self.send_pmi(
                        to,
                        &[("port", port), ("info", "ok"), ("rc", "0"), ("msg", "success")],
                    );
                }
            }
            Ok(Answer::Spawned(nspace)) => self.send_pmi(to, &[("rc", "0"), ("jobid", &nspace)]),
            Ok(_) => self.send_pmi(to, &[("info", "ok"), ("rc", "0"), ("msg", "success")]),
            Err(status) => {
                let reason =
                    (if is_pmi2 { "errmsg" } else { "msg" }, &*format!("pmix_status_{}", status.0));
                self.send_pmi(to, &[("info", "failed"), ("rc", "1"), reason]);
            }
        }
    }

    pub(super) fn pmi_put(&mut self, from: &Proc, fields: &Fields) -> Result<(), Status> {
        let key = fields.need("key")?;
        let value = fields.need("value")?;
        let store = &mut self.job_of(from)?.pmi;
        store.unshared.push(Info::new(key, value));
        store.values.insert(key.to_owned(), value.to_owned());
        Ok(())
    }

    pub(super) fn pmi_get(&mut self, from: &Proc, key: &str) -> Result<Option<String>, Status> {
        let job = self.job_of(from)?;
        Ok(job.pmi.values.get(key).cloned().or_else(|| job.description.pmi_value(key)))
    }

    /// The position in its job of the program that a rank runs.
    pub(super) fn pmi_app_number(&mut self, from: &Proc) -> Result<String, Status> {
        Ok(self
            .job_of(from)?
            .description
            .rank(from.rank)
            .integer(keys::APPNUM)
            .unwrap_or(0)
            .to_string())
    }

    pub(super) fn pmi_barrier(&mut self, to: ReplyTo, from: &Proc) -> Result<(), Status> {
        self.arrive(to, from, CollectiveKind::Barrier, &[Proc::all(&*from.nspace)], &[])
    }

    pub(super) fn pmi_abort(&mut self, from: &Proc, fields: &Fields) {
        let status = fields.get("exitcode").and_then(|code| code.parse().ok()).unwrap_or(1);
        self.call_host(from, Request::Abort { status, message: String::new() }, ReplyForm::None);
    }

    /// Starts a job. `values` are what its ranks can get before any has put anything.
    pub(super) fn pmi_spawn(
        &mut self,
        to: ReplyTo,
        from: &Proc,
        apps: Vec<App>,
        values: Vec<Info>,
    ) {
        let directives = vec![Info::new(PMI_VALUES, values)];
        self.call_host(from, Request::Spawn { directives, apps }, ReplyForm::Pmi(to));
    }
}
