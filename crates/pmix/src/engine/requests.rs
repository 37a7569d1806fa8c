//! A rank's commonest messages, for driving an [`Engine`](super::Engine) with no socket.

use crate::client::{VERSION, commit_request, get_request, request};
use crate::wire::{Frame, Hello, Writer, command};
use crate::{Info, Proc};

fn framed(body: &mut Writer) -> Vec<u8> {
    Frame::wrap(0, 101, &body.finish())
}

pub fn hello(name: Proc) -> Vec<u8> {
    Hello { name: Some(name), is_tool: false, version: VERSION.to_owned() }.encode()
}

pub fn commit(infos: &[Info]) -> Vec<u8> {
    framed(&mut commit_request(infos))
}

pub fn fence(procs: &[Proc], directives: &[Info]) -> Vec<u8> {
    framed(request(command::FENCE).list(procs).list(directives))
}

pub fn get(proc: &Proc, key: &str) -> Vec<u8> {
    framed(&mut get_request(proc, key, &[]))
}

pub fn finalize() -> Vec<u8> {
    framed(&mut request(command::FINALIZE))
}
