//! PMI-1, in which a request is a line such as `cmd=put key=a value=b`. A spawn has a line for each
//! field instead, from `mcmd=spawn` to `endcmd`.

use super::interface::{Connection, Request};
use super::peer::Protocol;
use super::pmi::{Fields, ProgramFields};
use super::state::Engine;
use super::waiting::ReplyForm;
use crate::process::Proc;
use crate::status::Status;
use crate::value::Info;

/// Far more than the longest line that the limits which we state allow.
const MAX_LINE: usize = 16 << 10;
/// The most bytes that describe one program of a spawn.
const MAX_SPAWN: usize = 256 << 10;

const PROGRAM_FIELDS: ProgramFields = ProgramFields {
    command: "execname",
    count: "nprocs",
    argument: "arg",
    info: ["info_key_", "info_val_"],
};

fn fields_of(request: &[u8], separator: char) -> Fields {
    let text = String::from_utf8_lossy(request);
    let pairs = text.split(separator).filter_map(|field| field.split_once('='));
    Fields(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
}

/// The name of the reply to a command.
fn reply_name(command: &str) -> String {
    match command {
        "init" => "response_to_init".to_owned(),
        "barrier_in" => "barrier_out".to_owned(),
        "finalize" => "finalize_ack".to_owned(),
        _ => match command.strip_prefix("get_") {
            Some(what) => what.to_owned(),
            None => format!("{}_result", command.trim_end_matches("_name")),
        },
    }
}

impl Engine {
    /// Serves the first request in `bytes`, if it is whole, and returns its length.
    pub(super) fn serve_pmi1(
        &mut self,
        connection: Connection,
        from: &Proc,
        bytes: &[u8],
    ) -> Result<Option<usize>, Status> {
        let is_spawn = bytes.starts_with(b"mcmd=");
        let (terminator, limit): (&[u8], _) =
            if is_spawn { (b"\nendcmd\n", MAX_SPAWN) } else { (b"\n", MAX_LINE) };
        let Some(end) = bytes.windows(terminator.len()).position(|window| window == terminator)
        else {
            return if bytes.len() > limit { Err(Status::UNPACK_FAILURE) } else { Ok(None) };
        };
        if is_spawn {
            self.add_program_to_spawn(connection, from, &fields_of(&bytes[..end], '\n'))?;
        } else {
            self.serve_pmi1_line(connection, from, &fields_of(&bytes[..end], ' '))?;
        }
        Ok(Some(end + terminator.len()))
    }

    fn serve_pmi1_line(
        &mut self,
        connection: Connection,
        from: &Proc,
        fields: &Fields,
    ) -> Result<(), Status> {
        let command = fields.need("cmd")?;
        let to = self.begin_pmi_reply(connection, format!("cmd={}", reply_name(command)));
        match command {
            "init" => {
                let version = fields.get("pmi_version").unwrap_or_default();
                if !["1", "2"].contains(&version) {
                    self.send_pmi(
                        to,
                        &[("pmi_version", "1"), ("pmi_subversion", "1"), ("rc", "-1")],
                    );
                    return Ok(());
                }
                self.initialize(from)?;
                let subversion = if version == "1" { "1" } else { "0" };
                self.send_pmi(
                    to,
                    &[("pmi_version", version), ("pmi_subversion", subversion), ("rc", "0")],
                );
                if version == "2"
                    && let Some(peer) = self.peers.get_mut(&connection)
                {
                    peer.protocol = Protocol::Pmi2 { name: from.clone() };
                }
            }
            "get_maxes" => self.send_pmi(
                to,
                &[("kvsname_max", "256"), ("keylen_max", "64"), ("vallen_max", "1024")],
            ),
            "get_appnum" => {
                let number = self.pmi_app_number(from)?;
                self.send_pmi(to, &[("appnum", &number)]);
            }
            "get_universe_size" => {
                let job_size = self.job_of(from)?.size.to_string();
                let size = self.pmi_get(from, "universeSize")?.unwrap_or(job_size);
                self.send_pmi(to, &[("size", &size)]);
            }
            "get_my_kvsname" => self.send_pmi(to, &[("kvsname", &from.nspace)]),
            "put" => {
                self.pmi_put(from, fields)?;
                self.send_pmi(to, &[("rc", "0"), ("msg", "success")]);
            }
            "get" => match self.pmi_get(from, fields.need("key")?)? {
                Some(value) => {
                    self.send_pmi(to, &[("rc", "0"), ("msg", "success"), ("value", &value)])
                }
                None => self
                    .send_pmi(to, &[("rc", "-1"), ("msg", "key_not_found"), ("value", "unknown")]),
            },
            "barrier_in" => self.pmi_barrier(to, from)?,
            "finalize" => {
                self.finalize(from);
                self.send_pmi(to, &[]);
            }
            "abort" => self.pmi_abort(from, fields),
            _ => match name_service_request(command, fields)? {
                Some(request) => self.call_host(from, request, ReplyForm::Pmi(to)),
                None => self.send_pmi(to, &[("rc", "-1"), ("msg", "not_supported")]),
            },
        }
        Ok(())
    }

    /// Takes one program of a spawn. Only the last is answered.
    fn add_program_to_spawn(
        &mut self,
        connection: Connection,
        from: &Proc,
        fields: &Fields,
    ) -> Result<(), Status> {
        let peer = self.peers.get_mut(&connection).ok_or(Status::NOT_FOUND)?;
        peer.programs_to_spawn.push(PROGRAM_FIELDS.read(fields)?);
        peer.values_for_spawn.extend(fields.pairs(["preput_key_", "preput_val_"]));
        if fields.get("spawnssofar") == fields.get("totspawns") {
            let apps = std::mem::take(&mut peer.programs_to_spawn);
            let values = std::mem::take(&mut peer.values_for_spawn);
            let to = self.begin_pmi_reply(connection, "cmd=spawn_result".to_owned());
            self.pmi_spawn(to, from, apps, values);
        }
        Ok(())
    }
}

fn name_service_request(command: &str, fields: &Fields) -> Result<Option<Request>, Status> {
    let keys = || Ok(vec![fields.need("service")?.to_owned()]);
    Ok(match command {
        "publish_name" => {
            Some(Request::Publish(vec![Info::new(fields.need("service")?, fields.need("port")?)]))
        }
        "unpublish_name" => Some(Request::Unpublish { keys: keys()? }),
        "lookup_name" => Some(Request::Lookup { keys: keys()?, directives: Vec::new() }),
        _ => None,
    })
}
