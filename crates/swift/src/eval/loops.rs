//! `foreach` and `iterate`.

use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use super::block::enter;
use super::claim::{Claims, SelfFeedingLoop};
use super::coroutine::{Coroutine, Outcome};
use super::frame::{Frame, Operand};
use super::iteration::{Iteration, Loop};
use super::node::DataNode;
use crate::digest::Digest;
use crate::key::Key;
use crate::program::{Block, Expr, ExprKind, Foreach};
use crate::value::Value;

impl<'p> Coroutine<'p> {
    pub(super) async fn foreach(&self, foreach: &'p Foreach, id: Digest) -> Outcome {
        if let ExprKind::Range(bounds) = &foreach.array.kind {
            for (index, item) in (0..).zip(self.range(bounds).await?) {
                self.start_iteration(foreach, id, Key::Int(index), Operand::Value(item), None)
                    .await;
            }
            return Ok(());
        }
        let array = match foreach.array.kind {
            ExprKind::Compose(_) => self.operand_or_future(&foreach.array, &"[...]".into()),
            _ => self.operand(&foreach.array).await?,
        };
        match array {
            Operand::Node(array) => return self.walk(foreach, id, &array).await,
            Operand::Value(array) => {
                for (key, item) in array.entries() {
                    self.start_iteration(foreach, id, key, Operand::Value(item), None).await;
                }
            }
        }
        Ok(())
    }

    /// Starts an iteration for each element as it appears.
    async fn walk(&self, foreach: &'p Foreach, id: Digest, array: &DataNode) -> Outcome {
        let held: Claims = self
            .state
            .claims
            .borrow_mut()
            .extract_if(.., |(region, _)| foreach.fed_regions.contains(region))
            .collect();
        let feed = Rc::new(SelfFeedingLoop::new(held));
        if !foreach.fed_regions.is_empty() {
            let watcher = Rc::downgrade(&feed);
            array.watch(watcher);
        }
        for position in 0.. {
            if position == array.count() {
                feed.let_go();
            }
            let Some(element) = self
                .wait(array, foreach.array.span, |waker| array.poll_element(position, waker))
                .await?
            else {
                break;
            };
            self.start_iteration(foreach, id, element.key(), Operand::Node(element), Some(&feed))
                .await;
        }
        Ok(())
    }

    /// Enters the loop's body for one element, as soon as the limit on iterations allows.
    async fn start_iteration(
        &self,
        foreach: &'p Foreach,
        id: Digest,
        key: Key,
        item: Operand,
        feed: Option<&SelfFeedingLoop>,
    ) {
        let limit = &self.runtime.iteration_limits[foreach.number];
        poll_fn(|_| limit.poll_room(&self.state.waker)).await;
        let outer = self.state.iteration.clone();
        let iteration = Rc::new(Iteration { of: Loop::Foreach(limit.clone()), outer });
        let given = match &item {
            Operand::Value(value) => Some(value.clone()),
            Operand::Node(node) => node.peek_given(),
        };
        let outer_items = self.frame.loop_items;
        let loop_items = given.map_or(outer_items, |value| value.mix_into(outer_items));
        let mut claims = self.state.claims.borrow().clone();
        claims.extend(feed.map(SelfFeedingLoop::held).unwrap_or_default());
        let mut slots = Vec::with_capacity(foreach.body.variables.len());
        slots.extend(
            [item, Operand::Value(Value::from(&key))].into_iter().take(foreach.body.supplied_count),
        );
        let frame = Frame {
            iteration: Value::from(&key).int(),
            loop_items,
            ..self.frame.inner(&foreach.body, key.mix_into(id), slots)
        };
        enter(&self.runtime, frame, claims, Some(iteration));
        self.pause().await;
    }

    pub(super) async fn iterate(
        &self,
        body: &'p Block,
        test: &'p Block,
        until: &'p Expr,
        id: Digest,
    ) -> Outcome {
        let counter = |count: i32| vec![Operand::Value(count.into())];
        for count in 0..i32::MAX {
            let id = id.number(count as u64);
            let iteration = Rc::new(Iteration {
                of: Loop::Iterate(Rc::downgrade(&self.state.waker)),
                outer: self.state.iteration.clone(),
            });
            let ended = Rc::downgrade(&iteration);
            let frame = Frame { iteration: count, ..self.frame.inner(body, id, counter(count)) };
            let frame =
                enter(&self.runtime, frame, self.state.claims.borrow().clone(), Some(iteration));
            // An empty body ends at once, and still has to let other coroutines run.
            self.pause().await;
            poll_fn(|_| if ended.strong_count() == 0 { Poll::Ready(()) } else { Poll::Pending })
                .await;
            let frame = enter(
                &self.runtime,
                frame.inner(test, id.number(0), counter(count + 1)),
                Vec::new(),
                self.state.iteration.clone(),
            );
            if self.within(frame).value(until).await?.is_true() {
                break;
            }
        }
        Ok(())
    }
}
