//! `foreach` and `iterate`, and the limit on iterations in progress.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::task::Poll;

use super::node::{Claim, Node};
use super::statement::enter;
use super::strand::{Claims, Datum, Frame, Outcome, State, Strand};
use crate::digest::Digest;
use crate::program::{Block, Expr, ExprKind, Foreach, Region};
use crate::value::Key;

/// Counts the iterations in progress of one `foreach` statement, over all its executions.
pub(super) struct Gate {
    live: Cell<usize>,
    limit: Cell<usize>,
    parked: RefCell<VecDeque<Weak<State>>>,
}

impl Gate {
    pub(super) fn new(limit: usize) -> Self {
        Self { live: Cell::new(0), limit: Cell::new(limit.max(1)), parked: RefCell::default() }
    }

    /// Doubles the limit if it holds a loop back. Early iterations may be waiting for later ones.
    pub(super) fn widen(&self) -> bool {
        let parked = self.parked.take();
        if !parked.is_empty() && self.live.get() >= self.limit.get() {
            self.limit.update(|limit| limit.saturating_mul(2));
        }
        parked.iter().filter_map(Weak::upgrade).for_each(|state| state.wake());
        !parked.is_empty()
    }
}

/// One iteration. Every strand that is part of it holds it, so it ends when the last of them does.
pub(super) struct Turn {
    gate: Option<Rc<Gate>>,
    /// The `iterate` that waits for it.
    pub(super) waiter: Weak<State>,
    pub(super) outer: Option<Rc<Turn>>,
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut waiter = self.waiter.upgrade();
        if let Some(gate) = &self.gate {
            gate.live.update(|live| live - 1);
            waiter = gate.parked.borrow_mut().pop_front().and_then(|parked| parked.upgrade());
        }
        waiter.inspect(|state| state.wake());
        // Recursion through a loop makes the chain too long to drop recursively.
        let mut outer = self.outer.take();
        while let Some(mut last) = outer.and_then(Rc::into_inner) {
            outer = last.outer.take();
        }
    }
}

/// The claims of a loop that writes the array it walks.
///
/// The loop lets go of them whenever it has caught up, or the array could never close. Whoever adds
/// an element still holds the same claims, so the loop can take them back at that moment.
pub(super) struct Feed {
    released: Vec<(Region, Weak<Claim>)>,
    held: RefCell<Claims>,
}

impl Feed {
    pub(super) fn reclaim(&self) {
        let mut held = self.held.borrow_mut();
        if held.is_empty() {
            held.extend(
                self.released
                    .iter()
                    .filter_map(|(region, claim)| Some((*region, claim.upgrade()?))),
            );
        }
    }
}

impl<'p> Strand<'p> {
    pub(super) async fn foreach(&self, foreach: &'p Foreach, id: Digest) -> Outcome {
        if let ExprKind::Range(bounds) = &foreach.array.kind {
            for (index, item) in (0..).zip(self.range(bounds).await?) {
                self.begin_turn(foreach, id, Key::Int(index), Datum::Value(item), None).await;
            }
            return Ok(());
        }
        let array = match foreach.array.kind {
            ExprKind::Compose(_) => self.future(&foreach.array, &"[...]".into()),
            _ => self.datum(&foreach.array).await?,
        };
        match array {
            Datum::Node(array) => return self.walk(foreach, id, &array).await,
            Datum::Value(array) => {
                for (key, item) in array.entries() {
                    self.begin_turn(foreach, id, key.clone(), Datum::Value(item.clone()), None)
                        .await;
                }
            }
        }
        Ok(())
    }

    /// Starts an iteration for each element as it appears.
    async fn walk(&self, foreach: &'p Foreach, id: Digest, array: &Node) -> Outcome {
        let held: Claims = self
            .state
            .claims
            .borrow_mut()
            .extract_if(.., |(region, _)| foreach.feeds.contains(region))
            .collect();
        let released = held.iter().map(|(region, claim)| (*region, Rc::downgrade(claim))).collect();
        let feed = Rc::new(Feed { released, held: RefCell::new(held) });
        if !foreach.feeds.is_empty() {
            array.watch(&feed);
        }
        for position in 0.. {
            if position == array.count() {
                drop(feed.held.take());
            }
            let Some(element) = self
                .wait(array, foreach.array.span, |state| array.poll_element(position, state))
                .await?
            else {
                break;
            };
            self.begin_turn(foreach, id, element.key(), Datum::Node(element), Some(&feed)).await;
        }
        Ok(())
    }

    async fn begin_turn(
        &self,
        foreach: &'p Foreach,
        id: Digest,
        key: Key,
        item: Datum,
        feed: Option<&Feed>,
    ) {
        let gate = &self.shared.gates[foreach.number];
        let admitted = poll_fn(|_| {
            if gate.live.get() < gate.limit.get() {
                return Poll::Ready(());
            }
            gate.parked.borrow_mut().push_back(Rc::downgrade(&self.state));
            Poll::Pending
        });
        admitted.await;
        gate.live.update(|live| live + 1);
        let turn = Rc::new(Turn {
            gate: Some(gate.clone()),
            waiter: Weak::new(),
            outer: self.state.turn.clone(),
        });
        let mut claims = self.state.claims.borrow().clone();
        claims.extend(feed.map(|feed| feed.held.borrow().clone()).unwrap_or_default());
        let mut slots = Vec::with_capacity(foreach.body.variables.len());
        slots.extend([item, Datum::Value(key.value())].into_iter().take(foreach.body.bound));
        let frame = Frame {
            iteration: key.value().int(),
            ..self.frame.inner(&foreach.body, key.mix_into(id), slots)
        };
        enter(&self.shared, frame, claims, Some(turn));
        self.pause().await;
    }

    pub(super) async fn iterate(
        &self,
        body: &'p Block,
        test: &'p Block,
        until: &'p Expr,
        id: Digest,
    ) -> Outcome {
        let counter = |count: i32| vec![Datum::Value(count.into())];
        for count in 0..i32::MAX {
            let id = id.number(count as u64);
            let turn = Rc::new(Turn {
                gate: None,
                waiter: Rc::downgrade(&self.state),
                outer: self.state.turn.clone(),
            });
            let ended = Rc::downgrade(&turn);
            let frame = Frame { iteration: count, ..self.frame.inner(body, id, counter(count)) };
            let frame = enter(&self.shared, frame, self.state.claims.borrow().clone(), Some(turn));
            // An empty body ends at once, and still has to let other strands run.
            self.pause().await;
            poll_fn(|_| if ended.strong_count() == 0 { Poll::Ready(()) } else { Poll::Pending })
                .await;
            let frame = enter(
                &self.shared,
                frame.inner(test, id.number(0), counter(count + 1)),
                Vec::new(),
                self.state.turn.clone(),
            );
            let tester = Strand { shared: self.shared.clone(), frame, state: self.state.clone() };
            if tester.value(until).await?.is_true() {
                break;
            }
        }
        Ok(())
    }
}
