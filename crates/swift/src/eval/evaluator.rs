//! The executor that polls a script's coroutines.

use std::rc::Rc;
use std::task::{Context, Waker};

use super::block::enter_script;
use super::coroutine::{CoroutineState, Runtime, Spawned};
use super::deadlock;
use crate::program::Program;
use crate::request::{Action, Reply, RequestError, RequestId};
use crate::settings::Settings;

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

/// One run of a [`Program`].
pub struct Evaluator<'p> {
    runtime: Rc<Runtime<'p>>,
    /// Every coroutine that has not ended, at its number.
    coroutines: Vec<Option<Spawned<'p>>>,
    /// The numbers that no coroutine has.
    vacant: Vec<usize>,
    /// Coroutines that are new or have yielded. They run before the woken ones, latest first.
    stack: Vec<usize>,
    /// How many woken coroutines go first all the same. Without this a long loop would start
    /// thousands of iterations before any that had been answered could end.
    urgent: usize,
    is_deadlocked: bool,
}

impl<'p> Evaluator<'p> {
    /// Prepares to run `program`.
    pub fn new(program: &'p Program, settings: Settings) -> Self {
        let runtime = Rc::new(Runtime::new(program, settings));
        enter_script(&runtime);
        let mut evaluator = Self {
            runtime,
            coroutines: Vec::new(),
            vacant: Vec::new(),
            stack: Vec::new(),
            urgent: 0,
            is_deadlocked: false,
        };
        evaluator.take_started();
        evaluator
    }

    /// Takes at most `steps` steps. Afterwards, drain [`Self::next_action`].
    pub fn advance(&mut self, steps: usize) -> Status {
        for _ in 0..steps {
            match self.next_coroutine() {
                _ if self.is_deadlocked => return Status::Finished,
                Some(number) => self.poll(number),
                None if self.vacant.len() == self.coroutines.len() => return Status::Finished,
                None if self.runtime.unanswered.get() > 0 => return Status::Waiting,
                None => self.resolve_stall(),
            }
        }
        Status::Busy
    }

    /// The oldest action not yet taken. Dropping a [`File`](crate::File) can add one.
    pub fn next_action(&mut self) -> Option<Action> {
        self.runtime.next_action()
    }

    /// Answers a request, once.
    pub fn answer(&mut self, request: RequestId, answer: Result<Reply, RequestError>) {
        if let Some(Some(Spawned { state, .. })) = self.coroutines.get(request.0 as usize) {
            state.answer.set(Some(Box::new(answer)));
            state.waker.wake();
            self.urgent = self.runtime.ready.borrow().len();
            self.runtime.unanswered.update(|count| count.saturating_sub(1));
        }
    }

    fn states(&self) -> impl Iterator<Item = &CoroutineState> {
        self.coroutines.iter().flatten().map(|spawned| &*spawned.state)
    }

    /// Every coroutine waits for another. Lifts what the evaluator itself holds back, and if there
    /// is nothing, reports the deadlock.
    fn resolve_stall(&mut self) {
        if self.name_awaited_files() || self.widen_loops() {
            return;
        }
        let states: Vec<_> = self.states().collect();
        let error = deadlock::explain(&states, &self.runtime.program.spans);
        self.runtime.emit(Action::Fail { error, is_fatal: true });
        self.is_deadlocked = true;
    }

    /// A call may need the name of its own unmapped output, which then cannot come from the call.
    /// Such files are named by their position. Says whether there were any.
    fn name_awaited_files(&self) -> bool {
        let mut has_named = false;
        for state in self.states().filter(|state| state.awaits_name.get()) {
            if let Some(node) = &*state.awaited.borrow() {
                has_named |= !node.address().instance().is_named_by_position.replace(true);
                state.waker.wake();
            }
        }
        has_named
    }

    /// Says whether any loop was held back by its limit on iterations.
    fn widen_loops(&self) -> bool {
        let mut has_widened = false;
        for limit in &self.runtime.iteration_limits {
            has_widened |= limit.widen();
        }
        has_widened
    }

    fn next_coroutine(&mut self) -> Option<usize> {
        let stacked = if self.urgent == 0 { self.stack.pop() } else { None };
        self.urgent = self.urgent.saturating_sub(1);
        stacked.or_else(|| self.runtime.ready.borrow_mut().pop_front())
    }

    fn poll(&mut self, number: usize) {
        let Some(Spawned { state, future }) = &mut self.coroutines[number] else { return };
        state.waker.is_queued.set(false);
        if future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready() {
            self.coroutines[number] = None;
            self.vacant.push(number);
        } else if state.yields.take() && !state.waker.is_queued.replace(true) {
            self.stack.push(number);
        }
        self.take_started();
    }

    /// New coroutines run first and in order. Going depth first keeps few of them alive.
    fn take_started(&mut self) {
        for spawned in self.runtime.started.borrow_mut().drain(..).rev() {
            let number = self.vacant.pop().unwrap_or_else(|| {
                self.coroutines.push(None);
                self.coroutines.len() - 1
            });
            spawned.state.waker.number.set(number);
            self.coroutines[number] = Some(spawned);
            self.stack.push(number);
        }
    }
}
