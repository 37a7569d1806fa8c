//! The local socket of `regatta watch`, through which any user gets an account of their own
//! processes, and `regatta top` its jobs.

mod client;
mod protocol;
mod server;

pub(crate) use client::{Connection, is_absent, snapshot};
pub(crate) use protocol::{Answer, CALL_INTERVAL, path};
pub(crate) use server::SocketServer;
