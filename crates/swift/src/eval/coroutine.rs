//! A running statement: what it can see, what it may write, and how it waits.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;

use rustc_hash::FxHashMap;

use super::claim::{Claim, Claims};
use super::frame::Frame;
use super::iteration::{Iteration, IterationLimit};
use super::node::{Absence, Conflict, DataNode};
use super::waking::{ReadyQueue, Waker};
use crate::diagnostic::Diagnostic;
use crate::error::ValueError;
use crate::file::ReleasedFiles;
use crate::program::Program;
use crate::request::{Action, Reply, Request, RequestError, RequestId};
use crate::settings::Settings;
use crate::source::Span;

/// Why a coroutine ends early.
pub(super) enum Stop {
    Error(Box<Diagnostic>),
    /// An error that ends the run even when errors are lazy.
    Fatal(Box<Diagnostic>),
    /// Something it needs has failed, which is already known.
    AlreadyReported,
}

/// What a step of a coroutine gives.
pub(super) type Outcome<T = ()> = Result<T, Stop>;

/// A step that is boxed, so that it can recurse.
pub(super) type BoxedOutcome<'a, T> = Pin<Box<dyn Future<Output = Outcome<T>> + 'a>>;

impl From<Diagnostic> for Stop {
    fn from(error: Diagnostic) -> Self {
        Self::Error(Box::new(error))
    }
}

/// Gives an error its place in the script.
pub(super) fn at(span: Span) -> impl Fn(ValueError) -> Stop {
    move |error| Diagnostic::at(span, error.to_string()).into()
}

/// What all the coroutines of a run share.
pub(super) struct Runtime<'p> {
    pub(super) program: &'p Program,
    pub(super) settings: Settings,
    /// One for each `foreach` statement.
    pub(super) iteration_limits: Vec<Rc<IterationLimit>>,
    /// What the evaluator's caller has still to take.
    actions: RefCell<VecDeque<Action>>,
    pub(super) released: ReleasedFiles,
    pub(super) ready: ReadyQueue,
    /// The coroutines that the running one has started.
    pub(super) started: RefCell<Vec<Spawned<'p>>>,
    /// How many requests have not been answered.
    pub(super) unanswered: Cell<usize>,
    /// How many calls so far had each id, which keeps equal calls apart.
    pub(super) call_counts: RefCell<FxHashMap<u64, u32>>,
}

impl<'p> Runtime<'p> {
    pub(super) fn new(program: &'p Program, settings: Settings) -> Self {
        let limit = |_| Rc::new(IterationLimit::new(settings.max_iterations));
        Self {
            program,
            iteration_limits: (0..program.loops).map(limit).collect(),
            settings,
            actions: RefCell::default(),
            released: ReleasedFiles::default(),
            ready: ReadyQueue::default(),
            started: RefCell::default(),
            unanswered: Cell::new(0),
            call_counts: RefCell::default(),
        }
    }

    pub(super) fn emit(&self, action: Action) {
        self.pass_on_released_files();
        self.actions.borrow_mut().push_back(action);
    }

    pub(super) fn next_action(&self) -> Option<Action> {
        self.pass_on_released_files();
        self.actions.borrow_mut().pop_front()
    }

    fn pass_on_released_files(&self) {
        let mut actions = self.actions.borrow_mut();
        for file in self.released.borrow_mut().drain(..) {
            if file.is_announced {
                actions.push_back(Action::Print(format!("Cleaning file {}\n", file.name)));
            }
            actions.push_back(Action::Remove(file.name));
        }
    }
}

/// A coroutine as the evaluator keeps it.
pub(super) struct Spawned<'p> {
    pub(super) state: Rc<CoroutineState>,
    pub(super) future: Pin<Box<dyn Future<Output = ()> + 'p>>,
}

/// The part of a coroutine that the executor and the deadlock report see.
pub(super) struct CoroutineState {
    pub(super) waker: Rc<Waker>,
    /// The number of its statement.
    pub(super) statement: u32,
    /// Whether it has paused only to let the coroutines that it has just started run first.
    pub(super) yields: Cell<bool>,
    /// What it may still write.
    pub(super) claims: RefCell<Claims>,
    /// The node that it waits for.
    pub(super) awaited: RefCell<Option<DataNode>>,
    /// Whether it wants no more of that node than its file's name.
    pub(super) awaits_name: Cell<bool>,
    /// The answer to its request, from when that arrives until it is read.
    pub(super) answer: Cell<Option<Box<Result<Reply, RequestError>>>>,
    /// The iteration it is part of.
    pub(super) iteration: Option<Rc<Iteration>>,
    /// How many random numbers it has drawn.
    pub(super) draws: Cell<u32>,
}

/// A statement that is running. Its methods for each kind of work have files of their own.
pub(super) struct Coroutine<'p> {
    pub(super) runtime: Rc<Runtime<'p>>,
    /// The variables that it can see.
    pub(super) frame: Rc<Frame<'p>>,
    pub(super) state: Rc<CoroutineState>,
}

impl<'p> Coroutine<'p> {
    pub(super) fn new(
        runtime: &Rc<Runtime<'p>>,
        frame: &Rc<Frame<'p>>,
        statement: u32,
        iteration: Option<Rc<Iteration>>,
        claims: Claims,
    ) -> Self {
        let state = CoroutineState {
            waker: Waker::new(&runtime.ready),
            statement,
            awaits_name: Cell::new(false),
            draws: Cell::new(0),
            yields: Cell::new(false),
            claims: RefCell::new(claims),
            awaited: RefCell::new(None),
            answer: Cell::new(None),
            iteration,
        };
        Self { runtime: runtime.clone(), frame: frame.clone(), state: Rc::new(state) }
    }

    /// Another coroutine for a part of the same statement.
    pub(super) fn sibling(&self, claims: Vec<Rc<Claim>>) -> Self {
        Self::new(
            &self.runtime,
            &self.frame,
            self.state.statement,
            self.state.iteration.clone(),
            (0..).zip(claims).collect(),
        )
    }

    /// Has the evaluator run `work`, once the running coroutine has paused.
    pub(super) fn start(self, work: impl AsyncFnOnce(&Self) -> Outcome + 'p) {
        let runtime = self.runtime.clone();
        let state = self.state.clone();
        let future = async move {
            if let Err(stop) = work(&self).await {
                self.fail(stop);
            }
        };
        runtime.started.borrow_mut().push(Spawned { state, future: Box::pin(future) });
    }

    fn fail(&self, stop: Stop) {
        for (_, claim) in self.state.claims.borrow().iter() {
            claim.has_failed.set(true);
        }
        let is_fatal = matches!(stop, Stop::Fatal(_));
        let (Stop::Error(mut error) | Stop::Fatal(mut error)) = stop else { return };
        let bindings = self.frame.bindings();
        if let Some((_, label)) = error.labels.first_mut()
            && !bindings.is_empty()
        {
            *label = format!("with {}", bindings.join(", "));
        }
        self.emit(Action::Fail { error: *error, is_fatal });
    }

    /// This coroutine, seeing the variables of another frame.
    pub(super) fn within(&self, frame: Rc<Frame<'p>>) -> Self {
        Self { runtime: self.runtime.clone(), frame, state: self.state.clone() }
    }

    /// Where its statement stands.
    pub(super) fn span(&self) -> Span {
        self.runtime.program.spans[self.state.statement as usize]
    }

    pub(super) fn emit(&self, action: Action) {
        self.runtime.emit(action);
    }

    /// Has the evaluator's caller carry out a request. `span` is where an error will point.
    pub(super) async fn ask(&self, request: Request, span: Span) -> Outcome<Reply> {
        self.runtime.unanswered.update(|count| count + 1);
        self.emit(Action::Ask(RequestId(self.state.waker.number.get() as u64), request));
        match *poll_fn(|_| self.state.answer.take().map_or(Poll::Pending, Poll::Ready)).await {
            Ok(Reply::Unknown) => Err(Stop::AlreadyReported),
            Ok(reply) => Ok(reply),
            Err(RequestError { message, notes }) => {
                Err(Diagnostic { notes, ..Diagnostic::at(span, message) }.into())
            }
        }
    }

    /// Asks a question whose answer is text.
    pub(super) async fn ask_text(&self, request: Request, span: Span) -> Outcome<String> {
        if let Reply::Text(text) = self.ask(request, span).await? {
            Ok(text)
        } else {
            Err(Stop::AlreadyReported)
        }
    }

    /// Waits until `poll` has an answer about `node`. `span` is where the script reads it.
    pub(super) async fn wait<T>(
        &self,
        node: &DataNode,
        span: Span,
        mut poll: impl FnMut(&Rc<Waker>) -> Poll<Result<T, Absence>>,
    ) -> Outcome<T> {
        let result = poll_fn(|_| {
            let result = poll(&self.state.waker);
            self.state.awaited.replace(if result.is_pending() { Some(node.clone()) } else { None });
            result
        });
        result.await.map_err(|absence| match absence {
            Absence::Failed => Stop::AlreadyReported,
            Absence::Unassigned => {
                let error = Diagnostic::at(
                    span,
                    format!("`{}` is read but never assigned", node.address()),
                );
                error
                    .note(if node.is_present() {
                        "every statement that could assign it has finished"
                    } else {
                        "its array is complete, and has no such element"
                    })
                    .into()
            }
        })
    }

    /// Lets the coroutines just started run before going on.
    pub(super) async fn pause(&self) {
        let mut has_paused = false;
        self.state.yields.set(true);
        poll_fn(|_| {
            if std::mem::replace(&mut has_paused, true) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// The error for a write to `node` that was refused.
    pub(super) fn conflict(&self, node: &DataNode, conflict: Conflict) -> Stop {
        let error = Diagnostic::at(self.span(), format!("`{}` is assigned twice", node.address()));
        match conflict {
            Conflict::Written(first) if first == self.state.statement => {
                error.note("this statement has assigned it before").into()
            }
            Conflict::Written(first) => error
                .label(self.runtime.program.spans[first as usize], "first assigned here")
                .into(),
            Conflict::Closed(Absence::Unassigned) => {
                error.note("it was assigned as a whole, and is complete").into()
            }
            Conflict::Closed(Absence::Failed) => Stop::AlreadyReported,
        }
    }
}
