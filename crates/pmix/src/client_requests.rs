//! The forms of the requests that a client sends.

use crate::process::Proc;
use crate::value::Info;
use crate::wire::{Blob, PLAIN_BUFFER, SCOPE_LOCAL, SCOPE_REMOTE, Writer, command};

/// The release of libpmix whose forms of request we use.
pub(crate) const VERSION: &str = "5.0.8";

/// The beginning of a request.
pub(crate) fn request(command: u8) -> Writer {
    let mut writer = Writer::new();
    writer.field(&command);
    writer
}

/// Commits values for the ranks of all nodes.
pub(crate) fn commit_request(infos: &[Info]) -> Writer {
    let mut commit = request(command::COMMIT);
    if !infos.is_empty() {
        let values = Blob(Writer::new().key_values(infos).finish());
        for scope in [SCOPE_LOCAL, SCOPE_REMOTE] {
            commit.field(&scope).field(&PLAIN_BUFFER).item(&values);
        }
    }
    commit
}

pub(crate) fn get_request(proc: &Proc, key: &str, directives: &[Info]) -> Writer {
    let mut get = request(command::GET);
    get.field(&proc.nspace).field(&proc.rank).list(directives).field(key);
    get
}
