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

/// How ranks learn each other's addresses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Exchange {
    Assigned,
    OnDemand,
    Collected,
}

impl Exchange {
    pub(super) const ALL: [Self; 3] = [Self::Assigned, Self::OnDemand, Self::Collected];

    fn script(self) -> &'static [ScriptStep] {
        match self {
            Self::Assigned => &[ScriptStep::Hello, ScriptStep::GetEndpoint, ScriptStep::Finalize],
            Self::OnDemand => {
                &[ScriptStep::Hello, ScriptStep::Commit, ScriptStep::GetCard, ScriptStep::Finalize]
            }
            Self::Collected => &[
                ScriptStep::Hello,
                ScriptStep::Commit,
                ScriptStep::Fence,
                ScriptStep::GetCard,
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
    GetCard,
    GetEndpoint,
    Finalize,
}

/// What a rank commits: 32 bytes that do not compress.
fn card(rank: Rank) -> Vec<u8> {
    blake3::hash(&rank.0.to_le_bytes()).as_bytes().to_vec()
}

fn peer(launch: &Launch, rank: Rank) -> Rank {
    Rank((rank.0 + launch.layout.size() / 2) % launch.layout.size())
}

/// The simulated ranks of one node, each of which follows a script of PMIx requests.
#[derive(Default)]
pub(super) struct Ranks {
    launch: Option<Arc<Launch>>,
    /// Each with what is left of its script, of which it has sent the first step.
    running: BTreeMap<Connection, (Rank, &'static [ScriptStep])>,
    ends: Vec<RankEnd>,
    /// How many of them found their peer.
    pub(super) wired: u32,
    /// Whether they never exit.
    pub(super) lingers: bool,
}

impl Ranks {
    pub(super) fn perform(
        &mut self,
        agent: &mut Agent,
        node: NodeId,
        order: &Order,
        exchange: Exchange,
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
                while let Some((connection, (rank, _))) = self.running.pop_first() {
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
            Some(ScriptStep::Commit) => requests::commit(&[Info::new("card", card(rank))]),
            Some(ScriptStep::Fence) => requests::fence(
                &[launch.proc(Rank::WILDCARD)],
                &[Info::new(keys::COLLECT_DATA, true)],
            ),
            Some(ScriptStep::GetCard) => requests::get(&launch.proc(peer(launch, rank)), "card"),
            Some(ScriptStep::GetEndpoint) => {
                requests::get(&launch.proc(peer(launch, rank)), keys::FABRIC_ENDPT)
            }
            Some(ScriptStep::Finalize) => requests::finalize(),
            None if self.lingers => return,
            None => return self.exit(agent, connection, rank, Exit::Code(0)),
        };
        self.running.insert(connection, (rank, script));
        agent.pmix.receive(connection, &message);
    }

    pub(super) fn hear(&mut self, agent: &mut Agent, connection: Connection, reply: &[u8]) {
        let Some((rank, script)) = self.running.remove(&connection) else { return };
        let launch = self.launch.as_ref().unwrap();
        let peer = peer(launch, rank);
        let layout = &launch.layout;
        let address = match script[0] {
            ScriptStep::GetCard => card(peer),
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
