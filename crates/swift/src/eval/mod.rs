//! Lazy dataflow evaluation.
//!
//! Every running statement is a *strand*: a Rust future that waits on [`Node`]s, polled by the
//! small executor here. A strand holds a *claim* on whatever it may still write, and a variable
//! closes when the last claim on it is dropped. Loops start iterations only as earlier ones finish,
//! so no graph is built ahead of the work.

mod app;
mod assign;
mod deadlock;
mod expression;
mod functions;
mod loops;
mod mappers;
mod node;
mod statement;
mod strand;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Waker};

pub(crate) use node::Node;

use crate::digest::Digest;
use crate::file::Outbox;
use crate::program::Program;
use crate::request::{Action, Refusal, Reply, Ticket};
use loops::Gate;
use strand::State;

/// How many procedure calls may be nested. Calls live on the heap; this stops endless recursion.
pub const MAX_CALL_DEPTH: u32 = 100_000;

/// What a run of a script is given.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The words after the script's name.
    pub arguments: Vec<String>,
    /// What `getEnv` sees.
    pub environment: Vec<(String, String)>,
    /// How many iterations of one `foreach` are in progress at once, unless that would stall the
    /// run.
    pub max_iterations: usize,
    /// Sets this run's unmapped file names and task identities apart from those of other scripts.
    pub seed: Digest,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            arguments: Vec::new(),
            environment: Vec::new(),
            max_iterations: 16_384,
            seed: Digest::default(),
        }
    }
}

/// Why [`Evaluator::advance`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// There is more to do at once.
    Busy,
    /// Nothing can happen until a request is answered.
    Waiting,
    /// The script has ended.
    Finished,
}

type Task<'p> = (Rc<State>, Pin<Box<dyn Future<Output = ()> + 'p>>);

/// What all strands share.
struct Shared<'p> {
    program: &'p Program,
    settings: Settings,
    gates: Vec<Rc<Gate>>,
    outbox: Outbox,
    /// The numbers of the strands that have been woken, oldest first.
    ready: Rc<RefCell<VecDeque<usize>>>,
    /// Strands started by the one that is running.
    started: RefCell<Vec<Task<'p>>>,
    unanswered: Cell<usize>,
}

/// One run of a [`Program`].
pub struct Evaluator<'p> {
    shared: Rc<Shared<'p>>,
    strands: Vec<Option<Task<'p>>>,
    vacant: Vec<usize>,
    /// Strands that are new or have yielded. They run before the woken ones, latest first.
    stack: Vec<usize>,
    /// How many woken strands go first all the same. Without this a long loop would start thousands
    /// of iterations before any that had been answered could end.
    urgent: usize,
    has_stopped: bool,
}

impl<'p> Evaluator<'p> {
    /// Prepares to run `program`.
    pub fn new(program: &'p Program, settings: Settings) -> Self {
        let shared = Rc::new(Shared {
            program,
            gates: (0..program.loops)
                .map(|_| Rc::new(Gate::new(settings.max_iterations)))
                .collect(),
            settings,
            outbox: Outbox::default(),
            ready: Rc::default(),
            started: RefCell::default(),
            unanswered: Cell::new(0),
        });
        statement::start(&shared);
        let mut evaluator = Self {
            shared,
            strands: Vec::new(),
            vacant: Vec::new(),
            stack: Vec::new(),
            urgent: 0,
            has_stopped: false,
        };
        evaluator.admit();
        evaluator
    }

    /// Takes at most `steps` steps. Afterwards, drain [`Self::next_action`].
    pub fn advance(&mut self, steps: usize) -> Status {
        for _ in 0..steps {
            match self.next_strand() {
                _ if self.has_stopped => return Status::Finished,
                Some(number) => self.poll(number),
                None if self.vacant.len() == self.strands.len() => return Status::Finished,
                None if self.shared.unanswered.get() > 0 => return Status::Waiting,
                None if self.shared.gates.iter().filter(|gate| gate.widen()).count() > 0 => {}
                None => {
                    let states: Vec<_> =
                        self.strands.iter().flatten().map(|(state, _)| &**state).collect();
                    let error = deadlock::explain(&states, &self.shared.program.spans);
                    self.shared
                        .outbox
                        .borrow_mut()
                        .push_back(Action::Fail { error, is_fatal: true });
                    self.has_stopped = true;
                }
            }
        }
        Status::Busy
    }

    fn next_strand(&mut self) -> Option<usize> {
        let stacked = self.stack.pop_if(|_| self.urgent == 0);
        self.urgent = self.urgent.saturating_sub(1);
        stacked.or_else(|| self.shared.ready.borrow_mut().pop_front())
    }

    /// The oldest action not yet taken. Dropping a [`File`](crate::File) can add one.
    pub fn next_action(&mut self) -> Option<Action> {
        self.shared.outbox.borrow_mut().pop_front()
    }

    /// Answers a request, once.
    pub fn answer(&mut self, ticket: Ticket, answer: Result<Reply, Refusal>) {
        if let Some(Some((state, _))) = self.strands.get(ticket.0 as usize) {
            state.answer.set(Some(Box::new(answer)));
            state.wake();
            self.urgent = self.shared.ready.borrow().len();
            self.shared.unanswered.update(|count| count.saturating_sub(1));
        }
    }

    fn poll(&mut self, number: usize) {
        let Some((state, future)) = &mut self.strands[number] else { return };
        state.is_queued.set(false);
        if future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready() {
            self.strands[number] = None;
            self.vacant.push(number);
        } else if state.yields.take() && !state.is_queued.replace(true) {
            self.stack.push(number);
        }
        self.admit();
    }

    /// New strands run first and in order. Going depth first keeps few of them alive.
    fn admit(&mut self) {
        for task in self.shared.started.borrow_mut().drain(..).rev() {
            let number = self.vacant.pop().unwrap_or_else(|| {
                self.strands.push(None);
                self.strands.len() - 1
            });
            task.0.number.set(number);
            self.strands[number] = Some(task);
            self.stack.push(number);
        }
    }
}
