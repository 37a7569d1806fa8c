//! A running statement: what it can see, what it may write, and how it waits.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::task::Poll;

use super::Shared;
use super::loops::Turn;
use super::node::{Absence, Claim, Conflict, Node};
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::program::{Block, Region, Slot};
use crate::request::{Action, Refusal, Reply, Request, Ticket};
use crate::source::Span;
use crate::value::Value;

/// Why a strand ends early.
pub(super) enum Stop {
    Error(Box<Diagnostic>),
    /// An error that ends the run even when errors are lazy.
    Fatal(Box<Diagnostic>),
    /// Something it needs has failed, which is already known.
    Poisoned,
}

pub(super) type Outcome<T = ()> = Result<T, Stop>;

impl From<Diagnostic> for Stop {
    fn from(error: Diagnostic) -> Self {
        Self::Error(Box::new(error))
    }
}

/// Turns a plain message into an error at `span`.
pub(super) fn at(span: Span) -> impl Fn(String) -> Stop {
    move |message| Diagnostic::at(span, message).into()
}

/// What a variable or expression stands for.
#[derive(Clone)]
pub(super) enum Datum {
    Value(Value),
    Node(Node),
}

pub(super) type Claims = Vec<(Region, Rc<Claim>)>;

/// One entry into a block.
pub(super) struct Frame<'p> {
    pub(super) block: &'p Block,
    pub(super) slots: Vec<Datum>,
    pub(super) parent: Option<Rc<Frame<'p>>>,
    /// The top level, unless this is it.
    pub(super) globals: Option<Rc<Frame<'p>>>,
    pub(super) id: Digest,
    pub(super) call_depth: u32,
    /// The innermost loop's count or index, which orders appended elements.
    pub(super) iteration: i32,
    /// File names are those within the task's directory.
    pub(super) is_app: bool,
}

impl<'p> Frame<'p> {
    pub(super) fn top(self: &Rc<Self>) -> &Rc<Self> {
        self.globals.as_ref().unwrap_or(self)
    }

    /// A frame for `block` within this one, with only its bound variables so far.
    pub(super) fn inner(self: &Rc<Self>, block: &'p Block, id: Digest, slots: Vec<Datum>) -> Self {
        Self {
            block,
            slots,
            parent: Some(self.clone()),
            globals: Some(self.top().clone()),
            id,
            ..**self
        }
    }

    pub(super) fn get(self: &Rc<Self>, slot: Slot) -> &Datum {
        match slot {
            Slot::Global(slot) => &self.top().slots[slot],
            Slot::Local { up, slot } => {
                &(0..up).fold(self, |frame, _| frame.parent.as_ref().unwrap_or(frame)).slots[slot]
            }
        }
    }

    /// `i = 2, name = "a"`: the parameters and loop variables that tell this frame from its
    /// siblings.
    fn bindings(&self) -> Vec<String> {
        let mut all = self.parent.as_ref().map(|parent| parent.bindings()).unwrap_or_default();
        for (variable, datum) in self.block.variables.iter().zip(&self.slots).take(self.block.bound)
        {
            let value = match datum {
                Datum::Value(value) => Some(value.clone()),
                Datum::Node(node) => node.peek(),
            };
            all.extend(value.map(|value| format!("{} = {:.80}", variable.name, value.summary())));
        }
        all
    }
}

/// The part of a strand that the executor and the deadlock report see.
pub(super) struct State {
    pub(super) number: Cell<usize>,
    pub(super) statement: u32,
    ready: Rc<RefCell<VecDeque<usize>>>,
    pub(super) is_queued: Cell<bool>,
    /// It wants to go on right after the strands it has just started.
    pub(super) yields: Cell<bool>,
    pub(super) claims: RefCell<Claims>,
    pub(super) awaited: RefCell<Option<Node>>,
    pub(super) answer: Cell<Option<Box<Result<Reply, Refusal>>>>,
    /// The iteration it is part of.
    pub(super) turn: Option<Rc<Turn>>,
}

impl State {
    pub(super) fn wake(&self) {
        if !self.is_queued.replace(true) {
            self.ready.borrow_mut().push_back(self.number.get());
        }
    }
}

#[derive(Default)]
pub(super) struct Waiters(Vec<Weak<State>>);

impl Waiters {
    pub(super) fn add<T>(&mut self, waiter: &Rc<State>) -> Poll<T> {
        self.0.push(Rc::downgrade(waiter));
        Poll::Pending
    }

    pub(super) fn wake_all(&mut self) {
        std::mem::take(&mut self.0).iter().filter_map(Weak::upgrade).for_each(|state| state.wake());
    }
}

pub(super) struct Strand<'p> {
    pub(super) shared: Rc<Shared<'p>>,
    pub(super) frame: Rc<Frame<'p>>,
    pub(super) state: Rc<State>,
}

impl<'p> Strand<'p> {
    pub(super) fn new(
        shared: &Rc<Shared<'p>>,
        frame: &Rc<Frame<'p>>,
        statement: u32,
        turn: Option<Rc<Turn>>,
        claims: Claims,
    ) -> Self {
        let state = State {
            number: Cell::new(0),
            statement,
            ready: shared.ready.clone(),
            is_queued: Cell::new(true),
            yields: Cell::new(false),
            claims: RefCell::new(claims),
            awaited: RefCell::new(None),
            answer: Cell::new(None),
            turn,
        };
        Self { shared: shared.clone(), frame: frame.clone(), state: Rc::new(state) }
    }

    /// Another strand for a part of the same statement.
    pub(super) fn helper(&self, claims: Vec<Rc<Claim>>) -> Self {
        Self::new(
            &self.shared,
            &self.frame,
            self.state.statement,
            self.state.turn.clone(),
            (0..).zip(claims).collect(),
        )
    }

    pub(super) fn start(self, work: impl AsyncFnOnce(&Self) -> Outcome + 'p) {
        let (shared, state) = (self.shared.clone(), self.state.clone());
        let future = async move {
            if let Err(stop) = work(&self).await {
                self.fail(stop);
            }
        };
        shared.started.borrow_mut().push((state, Box::pin(future)));
    }

    fn fail(&self, stop: Stop) {
        self.state.claims.borrow().iter().for_each(|(_, claim)| claim.has_failed.set(true));
        let is_fatal = matches!(stop, Stop::Fatal(_));
        let (Stop::Error(mut error) | Stop::Fatal(mut error)) = stop else { return };
        let bindings = self.frame.bindings();
        if let Some((_, label)) = error.labels.first_mut().filter(|_| !bindings.is_empty()) {
            *label = format!("with {}", bindings.join(", "));
        }
        self.emit(Action::Fail { error: *error, is_fatal });
    }

    pub(super) fn span(&self) -> Span {
        self.shared.program.spans[self.state.statement as usize]
    }

    pub(super) fn emit(&self, action: Action) {
        self.shared.outbox.borrow_mut().push_back(action);
    }

    pub(super) async fn ask(&self, request: Request, span: Span) -> Outcome<Reply> {
        self.shared.unanswered.update(|count| count + 1);
        self.emit(Action::Ask(Ticket(self.state.number.get() as u64), request));
        match *poll_fn(|_| self.state.answer.take().map_or(Poll::Pending, Poll::Ready)).await {
            Ok(Reply::Unknown) => Err(Stop::Poisoned),
            Ok(reply) => Ok(reply),
            Err(Refusal { message, notes }) => {
                Err(Diagnostic { notes, ..Diagnostic::at(span, message) }.into())
            }
        }
    }

    /// Asks a question whose answer is text.
    pub(super) async fn ask_text(&self, request: Request, span: Span) -> Outcome<String> {
        if let Reply::Text(text) = self.ask(request, span).await? {
            Ok(text)
        } else {
            Err(Stop::Poisoned)
        }
    }

    /// Waits until `poll` has an answer about `node`. `span` is where the script reads it.
    pub(super) async fn wait<T>(
        &self,
        node: &Node,
        span: Span,
        mut poll: impl FnMut(&Rc<State>) -> Poll<Result<T, Absence>>,
    ) -> Outcome<T> {
        let result = poll_fn(|_| {
            let result = poll(&self.state);
            *self.state.awaited.borrow_mut() = result.is_pending().then(|| node.clone());
            result
        });
        result.await.map_err(|absence| match absence {
            Absence::Failed => Stop::Poisoned,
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

    /// Lets the strands just started run before going on.
    pub(super) async fn pause(&self) {
        let mut has_paused = false;
        self.state.yields.set(true);
        poll_fn(|_| {
            if std::mem::replace(&mut has_paused, true) { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    pub(super) fn conflict(&self, node: &Node, conflict: Conflict) -> Stop {
        let error = Diagnostic::at(self.span(), format!("`{}` is assigned twice", node.address()));
        match conflict {
            Conflict::Written(first) if first == self.state.statement => {
                error.note("this statement has assigned it before").into()
            }
            Conflict::Written(first) => {
                error.label(self.shared.program.spans[first as usize], "first assigned here").into()
            }
            Conflict::Closed(Absence::Unassigned) => {
                error.note("it was assigned as a whole, and is complete").into()
            }
            Conflict::Closed(Absence::Failed) => Stop::Poisoned,
        }
    }
}
