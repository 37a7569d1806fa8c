//! Sites on batch systems and other hosts.
//!
//! Each such site has a *service*: a process of ours on the host that submits its jobs, started
//! directly or through ssh. It runs tasks itself, or keeps batch jobs whose *workers* connect to it.
//!
//! ```text
//! engine --(pipe or ssh)--> service --(encrypted link)--> workers
//! ```
//!
//! Both connections work alike: a [`client`] on the left gives attempts and files to a [`server`] on
//! the right, which runs them on a site. A server clears up and leaves when its client
//! is gone, so even a killed engine leaves no job behind. Logs go the other way: a service writes
//! its own and its workers' to its standard error, which the engine relays to the run's folder.

mod batch_site;
mod client;
mod connection;
mod copies;
mod error;
mod fuzzing;
mod host_directory;
mod protocol;
mod remote_site;
mod server;
mod service;
mod threaded_site;
mod transfer;
mod wire;
mod worker;

pub(crate) use error::Error;
pub use fuzzing::exercise;
pub(crate) use remote_site::open;
pub(crate) use service::serve;
pub(crate) use worker::work;
