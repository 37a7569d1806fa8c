//! PMI-2, in which a request is its length in six characters, and then fields such as
//! `cmd=kvs-put;key=a;value=b;`. A semicolon within a value is doubled.

use super::interface::{Connection, Request};
use super::peer::ReplyTo;
use super::pmi::{Fields, ProgramFields};
use super::state::Engine;
use super::waiting::ReplyForm;
use crate::keys;
use crate::process::Proc;
use crate::status::Status;
use crate::structures::App;
use crate::value::{Info, Infos, Value};

const LENGTH_FIELD: usize = 6;
const SUCCESS: (&str, &str) = ("rc", "0");

const PROGRAM_FIELDS: ProgramFields = ProgramFields {
    command: "subcmd",
    count: "maxprocs",
    argument: "argv",
    info: ["infokey", "infoval"],
};

fn fields_of(request: &[u8]) -> Fields {
    // No request holds a zero byte, so one can stand for a doubled semicolon meanwhile.
    let text = String::from_utf8_lossy(request).replace(";;", "\0");
    let pairs = text.split(';').filter_map(|field| field.split_once('='));
    Fields(pairs.map(|(name, value)| (name.to_owned(), value.replace('\0', ";"))).collect())
}

/// The programs of a spawn. The fields of each begin with its `subcmd`.
fn programs_of(fields: &Fields) -> Result<Vec<App>, Status> {
    let groups = fields.0.chunk_by(|_, (name, _)| name != PROGRAM_FIELDS.command);
    groups.skip(1).map(|group| PROGRAM_FIELDS.read(&Fields(group.to_vec()))).collect()
}

impl Engine {
    /// Serves the first request in `bytes`, if it is whole, and returns its length.
    pub(super) fn serve_pmi2(
        &mut self,
        connection: Connection,
        from: &Proc,
        bytes: &[u8],
    ) -> Result<Option<usize>, Status> {
        let Some((length, rest)) = bytes.split_at_checked(LENGTH_FIELD) else { return Ok(None) };
        let length: usize =
            String::from_utf8_lossy(length).trim().parse().map_err(|_| Status::UNPACK_FAILURE)?;
        let Some(request) = rest.get(..length) else { return Ok(None) };
        let fields = fields_of(request);
        let command = fields.need("cmd")?;
        let mut header = format!("cmd={command}-response;");
        // A threaded client tells its replies apart by this.
        if let Some(thread) = fields.get("thrid") {
            header += &format!("thrid={thread};");
        }
        let to = self.begin_pmi_reply(connection, header);
        self.serve_pmi2_command(to, from, command, &fields)?;
        Ok(Some(LENGTH_FIELD + length))
    }

    fn serve_pmi2_command(
        &mut self,
        to: ReplyTo,
        from: &Proc,
        command: &str,
        fields: &Fields,
    ) -> Result<(), Status> {
        match command {
            "fullinit" => self.send_pmi2_identity(to, from)?,
            "job-getid" => self.send_pmi(to, &[("jobid", &from.nspace), SUCCESS]),
            "kvs-put" => {
                self.pmi_put(from, fields)?;
                self.send_pmi(to, &[SUCCESS]);
            }
            "kvs-fence" => self.pmi_barrier(to, from)?,
            "kvs-get" | "info-getjobattr" => {
                let value = self.pmi_get(from, fields.need("key")?)?;
                self.send_pmi2_value(to, value.as_deref());
            }
            "info-putnodeattr" => self.put_node_value(to, from, fields)?,
            "info-getnodeattr" => self.get_node_value(to, from, fields)?,
            "spawn" => {
                self.pmi_spawn(to, from, programs_of(fields)?, fields.pairs(["ppkey", "ppval"]))
            }
            "finalize" => {
                self.finalize(from);
                self.send_pmi(to, &[SUCCESS]);
            }
            "abort" => self.pmi_abort(from, fields),
            _ => match name_service_request(command, fields)? {
                Some(request) => self.call_host(from, request, ReplyForm::Pmi(to)),
                None => self.send_pmi(to, &[("rc", "-1"), ("errmsg", "not supported")]),
            },
        }
        Ok(())
    }

    fn send_pmi2_identity(&mut self, to: ReplyTo, from: &Proc) -> Result<(), Status> {
        let rank = from.rank.to_string();
        let app = self.pmi_app_number(from)?;
        let job = self.job_of(from)?;
        let size = job.size.to_string();
        let description = job.description.rank(from.rank);
        let mut fields = vec![
            ("pmi-version", "2"),
            ("pmi-subversion", "0"),
            ("rank", &rank),
            ("size", &size),
            ("appnum", &app),
        ];
        if let Some(Value::Proc(parent)) = description.value(keys::PARENT_ID) {
            fields.push(("spawner-jobid", &parent.nspace));
        }
        fields.extend([("debugged", "FALSE"), ("pmiverbose", "FALSE"), SUCCESS]);
        self.send_pmi(to, &fields);
        Ok(())
    }

    fn send_pmi2_value(&mut self, to: ReplyTo, value: Option<&str>) {
        match value {
            Some(value) => self.send_pmi(to, &[("found", "TRUE"), ("value", value), SUCCESS]),
            None => self.send_pmi(to, &[("found", "FALSE"), SUCCESS]),
        }
    }

    fn put_node_value(&mut self, to: ReplyTo, from: &Proc, fields: &Fields) -> Result<(), Status> {
        let key = fields.need("key")?;
        let value = fields.need("value")?;
        let store = &mut self.job_of(from)?.pmi;
        store.node_values.insert(key.to_owned(), value.to_owned());
        let waiting: Vec<_> = store.waiting.extract_if(.., |(wanted, _)| wanted == key).collect();
        self.send_pmi(to, &[SUCCESS]);
        for (_, waiter) in waiting {
            self.send_pmi2_value(waiter, Some(value));
        }
        Ok(())
    }

    fn get_node_value(&mut self, to: ReplyTo, from: &Proc, fields: &Fields) -> Result<(), Status> {
        let key = fields.need("key")?;
        let waits = fields.get("wait").is_some_and(|wait| wait.eq_ignore_ascii_case("true"));
        let store = &mut self.job_of(from)?.pmi;
        match store.node_values.get(key).cloned() {
            None if waits => store.waiting.push((key.to_owned(), to)),
            value => self.send_pmi2_value(to, value.as_deref()),
        }
        Ok(())
    }
}

fn name_service_request(command: &str, fields: &Fields) -> Result<Option<Request>, Status> {
    let keys = || Ok(vec![fields.need("name")?.to_owned()]);
    Ok(match command {
        "name-publish" => {
            Some(Request::Publish(vec![Info::new(fields.need("name")?, fields.need("port")?)]))
        }
        "name-unpublish" => Some(Request::Unpublish { keys: keys()? }),
        "name-lookup" => Some(Request::Lookup { keys: keys()?, directives: Vec::new() }),
        _ => None,
    })
}
