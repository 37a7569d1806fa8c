//! A rank's commonest messages, for driving an [`Engine`](super::Engine) with no socket.

use crate::client_requests::{VERSION, commit_request, get_request, request};
use crate::process::Proc;
use crate::value::Info;
use crate::wire::{Encoding, Frame, Hello, Writer, command};

fn framed(body: &mut Writer) -> Vec<u8> {
    Frame::wrap(0, 101, &body.finish())
}

/// The greeting of a rank.
pub fn hello(name: Proc) -> Vec<u8> {
    Hello { name: Some(name), is_tool: false, version: VERSION.to_owned(), encoding: Encoding::V41 }
        .encode()
}

/// `PMIx_Commit` of these values.
pub fn commit(infos: &[Info]) -> Vec<u8> {
    framed(&mut commit_request(infos))
}

/// `PMIx_Fence`.
pub fn fence(procs: &[Proc], directives: &[Info]) -> Vec<u8> {
    framed(request(command::FENCE).list(procs).list(directives))
}

/// `PMIx_Get`.
pub fn get(proc: &Proc, key: &str) -> Vec<u8> {
    framed(&mut get_request(proc, key, &[]))
}

/// `PMIx_Finalize`.
pub fn finalize() -> Vec<u8> {
    framed(&mut request(command::FINALIZE))
}
