//! The process that a launcher starts on each other node.

use std::io::{self, BufRead};
use std::path::Path;

use regatta_node::link::block_on;
use regatta_node::{Guard, MakeObservers, log, signals};

use super::event_loop::AgentRuntime;
use super::starters::Invitation;
use crate::message::{Report, TreeSettings};
use crate::tree::NodeId;

/// Serves as an agent of the launcher that has invited it, until that ends. The invitation is in a
/// file, or else on standard input.
pub fn run_agent(invitation_file: Option<&Path>, make_observers: MakeObservers) -> io::Result<()> {
    let invitation = read_invitation(invitation_file)?;
    let me = own_node(&invitation)?;
    log::follow(&invitation.log_filter);
    // Where the starter brings no input, it puts standard error in the user's own output.
    if invitation_file.is_none() {
        log::send_to_stderr();
    }
    let guard = Guard::for_ranks()?;
    block_on(async move {
        // Until the runtime catches them, signals should simply end us.
        signals::allow([libc::SIGTERM, libc::SIGHUP, signals::GUARD_DIED]);
        tracing::info!("an agent has started, and connects to port {}", invitation.parent.port());
        let (mut sender, mut receiver) = invitation.parent.connect().await?;
        sender.send(&me).await?;
        let settings: TreeSettings = receiver.receive().await?;
        let parent = settings.tree.parent(me).unwrap_or(NodeId::ROOT);
        let (mut runtime, mut inputs) =
            AgentRuntime::new(me, settings, guard, make_observers, None)?;
        let unsent = runtime.links.add_parent(parent);
        runtime.unfinished_work.spawn(unsent.carry(sender, receiver, runtime.inbox.clone()));
        let inbox = runtime.inbox.clone();
        log::send_to(move |entry| inbox.report(Report::Logged(entry.to_owned())));
        runtime.run(&mut inputs).await;
        Ok(())
    })
}

fn read_invitation(file: Option<&Path>) -> io::Result<Invitation> {
    let text = match file {
        Some(path) => std::fs::read_to_string(path)?,
        None => io::stdin().lock().lines().next().transpose()?.unwrap_or_default(),
    };
    serde_json::from_str(&text)
        .map_err(|_| io::Error::other("no invitation came: only regatta itself starts agents"))
}

/// Which of the invited nodes this is. Only `srun` takes one invitation to several.
fn own_node(invitation: &Invitation) -> io::Result<NodeId> {
    if let [(_, only)] = invitation.nodes[..] {
        return Ok(only);
    }
    let name = std::env::var("SLURMD_NODENAME").unwrap_or_default();
    let own = invitation.nodes.iter().find(|(invited, _)| *invited == name);
    own.map(|&(_, node)| node)
        .ok_or_else(|| io::Error::other(format!("node `{name}` is not among those expected")))
}
