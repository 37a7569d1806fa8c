//! The commands, such as ssh and `srun`, by which an agent has started those below it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsFd;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use regatta_batch::HostGroup;
use regatta_node::link::Contact;
use regatta_node::log::{Few, Relay};
use regatta_node::{Child, Guard, Leftover, command, terminal};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use tokio::task::AbortHandle;

use super::links::UnsentMessages;
use crate::message::TreeSettings;
use crate::tree::NodeId;

/// The message that tells a new agent who it is and how to reach its parent. The message holds a
/// key, so it never stands on a command line.
#[derive(Serialize, Deserialize)]
pub(super) struct Invitation {
    pub(super) parent: Contact,
    /// The nodes that it was sent to, by name.
    pub(super) nodes: Vec<(String, NodeId)>,
    /// What the agent should log.
    pub(super) log_filter: String,
}

/// A command that runs the agents of some nodes.
pub(super) struct RunningStarter {
    pub(super) process: Child,
    program: String,
    pub(super) nodes: Vec<NodeId>,
    /// The names of those nodes.
    hosts: Vec<String>,
    /// The port to which their agents should connect.
    port: u16,
    stderr: Relay,
    relay_thread: JoinHandle<()>,
    /// The invitation, where standard input cannot bring it. It is removed with the starter.
    _invitation_file: Option<NamedTempFile>,
}

impl RunningStarter {
    /// Starts the agents of `nodes`, which are the hosts of `group`.
    pub(super) fn start(
        nodes: Vec<NodeId>,
        group: &HostGroup,
        settings: &TreeSettings,
        parent: &Contact,
        guard: &Guard,
    ) -> io::Result<Self> {
        let invitation = Invitation {
            parent: parent.clone(),
            nodes: group.hosts.iter().cloned().zip(nodes.iter().copied()).collect(),
            log_filter: regatta_node::log::filter(),
        };
        let mut words = settings.agent_command.clone();
        let mut stdin = tempfile::tempfile_in(guard.folder())?;
        let mut invitation_file = None;
        if settings.starter.forwards_input() {
            write_invitation(&mut stdin, &invitation)?;
        } else {
            // Such clusters share the home folder.
            let mut file = NamedTempFile::with_prefix_in(
                ".regatta-",
                std::env::home_dir().unwrap_or_default(),
            )?;
            guard.note_leftover(&Leftover::Entry(file.path().into()));
            write_invitation(file.as_file_mut(), &invitation)?;
            file.as_file().sync_all()?;
            words.push(file.path().to_string_lossy().into_owned());
            invitation_file = Some(file);
        }
        let command = settings.starter.command(group, &words);
        let program = command.get_program().to_string_lossy().into_owned();
        tracing::info!("starting agents on {} with {program}", Few(&group.hosts));
        let (our_stderr, its_stderr) = io::pipe()?;
        let stderr = Relay::new(format!("{program} {}", Few(&group.hosts)));
        let relay_thread = stderr.follow(our_stderr)?;
        let null = terminal::null_device()?;
        let process = command::start(&command, [stdin.as_fd(), null.as_fd(), its_stderr.as_fd()]);
        Ok(Self {
            process: process.map_err(io::Error::other)?,
            program,
            nodes,
            hosts: group.hosts.clone(),
            port: parent.port(),
            stderr,
            relay_thread,
            _invitation_file: invitation_file,
        })
    }

    /// Says at what step those of its nodes are that `is_awaited`, if there are any.
    pub(super) fn describe_wait(&self, is_awaited: impl Fn(NodeId) -> bool) -> Option<String> {
        let named = self.nodes.iter().zip(&self.hosts);
        let hosts: Vec<_> =
            named.filter(|(node, _)| is_awaited(**node)).map(|(_, host)| host).collect();
        let step = match (hosts.len(), self.stderr.has_logged()) {
            (0, _) => return None,
            (_, false) => format!("`{}` has not started the agent", self.program),
            (awaited, true) if awaited == self.nodes.len() => {
                format!(
                    "the agent runs, and has not connected to port {} of {}",
                    self.port,
                    regatta_host::name()
                )
            }
            (_, true) => {
                format!("`{}` has started other agents, but none there has connected", self.program)
            }
        };
        Some(with_last_words(format!("waiting for {}: {step}", Few(&hosts)), &self.stderr))
    }

    /// Collects a starter that has ended, and says how it did.
    pub(super) fn collect(self, needs_last_words: bool) -> String {
        let status = self.process.wait().map_or(1, |ended| ended.exit.code());
        // A process that it left behind may keep the pipe open, so the wait is short.
        let deadline = Instant::now() + Duration::from_millis(200);
        while needs_last_words && !self.relay_thread.is_finished() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        with_last_words(format!("{} exited with status {status}", self.program), &self.stderr)
    }
}

fn write_invitation(file: &mut File, invitation: &Invitation) -> io::Result<()> {
    file.write_all(format!("{}\n", serde_json::to_string(invitation)?).as_bytes())?;
    file.rewind()
}

fn with_last_words(line: String, stderr: &Relay) -> String {
    let last_words = stderr.last_words();
    if last_words.is_empty() { line } else { format!("{line}: {last_words}") }
}

/// An agent's running starters, and the children that it waits for.
#[derive(Default)]
pub(super) struct Starters {
    /// The starters, by pid.
    pub(super) running: BTreeMap<u32, RunningStarter>,
    /// The children whose agents have not connected yet.
    pub(super) awaited: BTreeMap<NodeId, UnsentMessages>,
    /// The listeners to which they connect.
    pub(super) listeners: Vec<AbortHandle>,
}

impl Starters {
    pub(super) fn has_pid(&self, pid: u32) -> bool {
        self.running.contains_key(&pid)
    }

    /// Stops waiting for a child. The listeners close once none is awaited.
    pub(super) fn stop_awaiting(&mut self, node: NodeId) -> Option<UnsentMessages> {
        let unsent = self.awaited.remove(&node);
        if self.awaited.is_empty() {
            for listener in self.listeners.drain(..) {
                listener.abort();
            }
        }
        unsent
    }

    /// Ends the starters whose agents have no link by which to be told to exit.
    pub(super) fn end_unlinked(&self) {
        for starter in self.running.values() {
            if starter.nodes.iter().any(|node| self.awaited.contains_key(node)) {
                starter.process.signal_group(libc::SIGTERM);
            }
        }
    }
}
