//! Ranks that speak PMIx to their agent: each finds the address of the rank half the job away.

use std::collections::BTreeMap;
use std::sync::Arc;

use regatta_pmix::engine::{Connection, requests};
use regatta_pmix::{Info, Rank, keys};

use crate::agent::{Agent, Event};
use crate::message::{JobReport, Order, RankEnd, Report};
use crate::spec::Launch;
use crate::tree::NodeId;
use regatta_node::Exit;

/// The PMIx key under which a rank commits its address.
const ADDRESS_KEY: &str = "card";

/// How ranks learn each other's addresses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum AddressExchange {
    /// The launcher assigns each rank a port beforehand, so ranks commit nothing.
    Assigned,
    /// Each rank commits its address, and a get fetches it from the owner's node.
    OnDemand,
    /// Each rank commits its address, and a fence brings all addresses to every node.
    Collected,
}

impl AddressExchange {
    pub(super) const ALL: [Self; 3] = [Self::Assigned, Self::OnDemand, Self::Collected];

    fn script(self) -> &'static [ScriptStep] {
        match self {
            Self::Assigned => &[ScriptStep::Hello, ScriptStep::GetEndpoint, ScriptStep::Finalize],
            Self::OnDemand => &[
                ScriptStep::Hello,
                ScriptStep::Commit,
                ScriptStep::GetCommitted,
                ScriptStep::Finalize,
            ],
            Self::Collected => &[
                ScriptStep::Hello,
                ScriptStep::Commit,
                ScriptStep::Fence,
                ScriptStep::GetCommitted,
                ScriptStep::Finalize,
            ],
        }
    }
}

/// One PMIx request that a simulated rank makes.
#[derive(Clone, Copy, PartialEq)]
enum ScriptStep {
    Hello,
    Commit,
    Fence,
    /// Gets the address that the peer has committed.
    GetCommitted,
    /// Gets the host and port that the launcher has assigned to the peer.
    GetEndpoint,
    Finalize,
}

/// What a rank commits in place of a real network address: 32 bytes that do not compress.
fn committed_address(rank: Rank) -> Vec<u8> {
    blake3::hash(&rank.0.to_le_bytes()).as_bytes().to_vec()
}

fn peer(launch: &Launch, rank: Rank) -> Rank {
    Rank((rank.0 + launch.layout.size() / 2) % launch.layout.size())
}

/// A rank that waits for the reply to a PMIx request.
struct WaitingRank {
    rank: Rank,
    /// What is left of its script. The first step is the request that it has sent.
    script: &'static [ScriptStep],
}

/// The simulated ranks of one node, each of which follows a script of PMIx requests.
#[derive(Default)]
pub(super) struct Ranks {
    launch: Option<Arc<Launch>>,
    /// The ranks that have not come to the end of their scripts, by their connections.
    running: BTreeMap<Connection, WaitingRank>,
    ends: Vec<RankEnd>,
    /// How many ranks are wired up: they have been given their peer's correct address.
    pub(super) wired: u32,
    /// Whether the ranks stay when their scripts are done, and do not exit.
    pub(super) lingers: bool,
}

impl Ranks {
    pub(super) fn perform(
        &mut self,
        agent: &mut Agent,
        node: NodeId,
        order: &Order,
        exchange: AddressExchange,
    ) {
        match *order {
            Order::Launch(ref launch) => {
                self.launch = Some(launch.clone());
                let ranks = launch.layout.ranks_on(node);
                self.report(
                    agent,
                    JobReport::Started {
                        pids: ranks.iter().map(|rank| rank.0).collect(),
                        programs: Vec::new(),
                    },
                );
                for rank in ranks {
                    let connection = agent.pmix.open();
                    self.speak(agent, connection, rank, exchange.script());
                }
            }
            Order::Signal { signal, .. } => {
                while let Some((connection, WaitingRank { rank, .. })) = self.running.pop_first() {
                    self.exit(agent, connection, rank, Exit::Signal(signal));
                }
            }
            _ => {}
        }
    }

    fn speak(
        &mut self,
        agent: &mut Agent,
        connection: Connection,
        rank: Rank,
        script: &'static [ScriptStep],
    ) {
        let launch = self.launch.as_ref().unwrap();
        let message = match script.first() {
            Some(ScriptStep::Hello) => requests::hello(launch.proc(rank)),
            Some(ScriptStep::Commit) => {
                requests::commit(&[Info::new(ADDRESS_KEY, committed_address(rank))])
            }
            Some(ScriptStep::Fence) => requests::fence(
                &[launch.proc(Rank::WILDCARD)],
                &[Info::new(keys::COLLECT_DATA, true)],
            ),
            Some(ScriptStep::GetCommitted) => {
                requests::get(&launch.proc(peer(launch, rank)), ADDRESS_KEY)
            }
            Some(ScriptStep::GetEndpoint) => {
                requests::get(&launch.proc(peer(launch, rank)), keys::FABRIC_ENDPT)
            }
            Some(ScriptStep::Finalize) => requests::finalize(),
            None if self.lingers => return,
            None => return self.exit(agent, connection, rank, Exit::Code(0)),
        };
        self.running.insert(connection, WaitingRank { rank, script });
        agent.pmix.receive(connection, &message);
    }

    pub(super) fn hear(&mut self, agent: &mut Agent, connection: Connection, reply: &[u8]) {
        let Some(WaitingRank { rank, script }) = self.running.remove(&connection) else { return };
        let launch = self.launch.as_ref().unwrap();
        let peer = peer(launch, rank);
        let layout = &launch.layout;
        let address = match script[0] {
            ScriptStep::GetCommitted => committed_address(peer),
            ScriptStep::GetEndpoint => {
                let node = layout.node_of(peer).unwrap();
                format!("{}:{}", launch.host(node), 40_000 + peer.0 - layout.ranks_on(node)[0].0)
                    .into()
            }
            _ => return self.speak(agent, connection, rank, &script[1..]),
        };
        self.wired += u32::from(reply.windows(address.len()).any(|bytes| bytes == address));
        self.speak(agent, connection, rank, &script[1..]);
    }

    fn exit(&mut self, agent: &mut Agent, connection: Connection, rank: Rank, exit: Exit) {
        agent.pmix.closed(connection);
        agent.handle(Event::Exited(self.launch.as_ref().unwrap().job, rank, exit));
        self.ends.push(RankEnd { rank, exit, usage: Default::default() });
        if self.running.is_empty() {
            let ends = std::mem::take(&mut self.ends);
            self.report(agent, JobReport::Finished { ends, observed: Vec::new() });
        }
    }

    fn report(&self, agent: &mut Agent, report: JobReport) {
        agent.handle(Event::Local(Report::Job(self.launch.as_ref().unwrap().job, report)));
    }
}
