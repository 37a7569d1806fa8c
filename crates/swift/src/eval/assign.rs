//! Writing: finding a statement's targets, and filling them.

use std::rc::Rc;

use super::claim::Claim;
use super::coroutine::{BoxedOutcome, Coroutine, Outcome};
use super::frame::Operand;
use super::node::{DataNode, NodeKind};
use crate::digest::Digest;
use crate::key::{AutoKey, Key};
use crate::program::{Expr, ExprKind, Step, Target};
use crate::value::Value;

/// What a statement assigns to, once the keys that lead there are known.
pub(super) struct FoundTarget {
    /// The variable, element or field.
    pub(super) node: DataNode,
    /// The statement's rights to write it: one for each field of a struct, or else one. When no
    /// statement holds one any more, it is complete.
    pub(super) claims: Vec<Rc<Claim>>,
}

impl<'p> Coroutine<'p> {
    /// Does what [`Self::find_targets`] does, for a statement that has one target.
    pub(super) async fn find_target(&self, target: &'p Target, id: Digest) -> Outcome<DataNode> {
        let mut found = self.find_targets(std::slice::from_ref(target), id).await?;
        Ok(found.remove(0).node)
    }
    /// Finds each target, and trades this coroutine's claims on whole variables for claims on just
    /// those.
    pub(super) async fn find_targets(
        &self,
        targets: &'p [Target],
        id: Digest,
    ) -> Outcome<Vec<FoundTarget>> {
        let mut found = Vec::with_capacity(targets.len());
        for target in targets {
            let Operand::Node(mut node) = self.frame.get(target.variable).clone() else {
                unreachable!("inputs are never assigned")
            };
            for step in &target.steps {
                let key = match step {
                    Step::Append => Key::Auto(Rc::new(AutoKey {
                        statement: self.state.statement,
                        iteration: self.frame.iteration,
                        scope: id,
                    })),
                    other => self.key(other).await?,
                };
                node = self.add(&node, key)?;
            }
            let claims = self.state.claims.borrow();
            let mut held = claims
                .iter()
                .filter(|(region, _)| target.regions.contains(region))
                .map(|(_, claim)| claim);
            let claims = if target.steps.is_empty() {
                held.cloned().collect()
            } else {
                Claim::on(&node, held.next())
            };
            found.push(FoundTarget { node, claims });
        }
        let narrowed = found.iter().flat_map(|target| target.claims.iter().cloned());
        self.state.claims.replace((0..).zip(narrowed).collect());
        Ok(found)
    }

    /// The part of `node` under `key`, for writing.
    pub(super) fn add(&self, node: &DataNode, key: Key) -> Outcome<DataNode> {
        node.add(key).map_err(|conflict| self.conflict(node, conflict))
    }

    pub(super) fn add_path(&self, node: &DataNode, path: &[Key]) -> Outcome<DataNode> {
        path.iter().try_fold(node.clone(), |node, key| self.add(&node, key.clone()))
    }

    /// Makes this statement the one writer of `leaf`.
    pub(super) fn reserve(&self, leaf: &DataNode) -> Outcome {
        leaf.reserve(self.state.statement).map_err(|conflict| self.conflict(leaf, conflict))
    }

    pub(super) fn set(&self, leaf: &DataNode, value: Value) -> Outcome {
        self.reserve(leaf).map(|()| leaf.set(value))
    }

    /// A coroutine to fill one part of `whole`, which this coroutine holds the claims on.
    fn part_writer(&self, whole: &DataNode, part: &DataNode) -> Self {
        let position = match (whole.kind(), part.key()) {
            (NodeKind::Struct(structure), Key::Field(name)) => {
                structure.struct_type.field(&name).map_or(0, |(at, _)| at)
            }
            _ => 0,
        };
        self.sibling(Claim::on(
            part,
            self.state.claims.borrow().get(position).map(|(_, claim)| claim),
        ))
    }

    /// Fills `target` from `expr`. The parts of a literal, or of another variable, arrive one by
    /// one.
    pub(super) async fn assign(&self, target: &DataNode, expr: &'p Expr) -> Outcome {
        let ExprKind::Compose(entries) = &expr.kind else {
            let source = self.operand(expr).await?;
            return self.copy(target, source, expr).await;
        };
        for (step, part) in entries {
            let node = self.add(target, self.key(step).await?)?;
            match &part.kind {
                ExprKind::Constant(value) => self.set(&node, value.clone())?,
                _ => self.assign_later(target, node, part),
            }
        }
        Ok(())
    }

    fn assign_later(&self, whole: &DataNode, part: DataNode, expr: &'p Expr) {
        self.part_writer(whole, &part)
            .start(async move |coroutine| coroutine.assign(&part, expr).await);
    }

    /// Fills `target` from `source`, each part as soon as it is there.
    async fn copy(&self, target: &DataNode, source: Operand, expr: &'p Expr) -> Outcome {
        let source = match source {
            Operand::Node(node) if !matches!(node.kind(), NodeKind::Leaf) => node,
            leaf => return self.store(target, self.complete(leaf, expr.span).await?).await,
        };
        if let NodeKind::Struct(structure) = source.kind() {
            for field in &structure.fields {
                self.copy_part(target, field, expr)?;
            }
            return Ok(());
        }
        // Rows that `readData` has read are an array's first elements, and arrive together. So once
        // there is any element they are there, and the target can share them without a copy of each.
        self.wait(&source, expr.span, |waker| source.poll_element(0, waker)).await?;
        let passed_on = source.rows().filter(|rows| target.assign_rows(rows, self.state.statement));
        for position in passed_on.map_or(0, |rows| rows.len()).. {
            let Some(element) =
                self.wait(&source, expr.span, |waker| source.poll_element(position, waker)).await?
            else {
                break;
            };
            self.copy_part(target, &element, expr)?;
        }
        Ok(())
    }

    fn copy_part(&self, whole: &DataNode, source: &DataNode, expr: &'p Expr) -> Outcome {
        let part = self.add(whole, source.key())?;
        if let Some(value) = source.peek().filter(|value| !matches!(value, Value::File(_))) {
            return self.set(&part, value);
        }
        let source = Operand::Node(source.clone());
        self.part_writer(whole, &part)
            .start(async move |coroutine| coroutine.copy(&part, source, expr).await);
        Ok(())
    }

    /// Fills `target` from a value that is complete.
    async fn store(&self, target: &DataNode, value: Value) -> Outcome {
        match value {
            Value::Nothing => Ok(()),
            Value::Rows(rows) if target.assign_rows(&rows, self.state.statement) => Ok(()),
            Value::File(_) | Value::Array(_) | Value::Rows(_) | Value::Struct(_) => {
                self.store_parts(target, value).await
            }
            plain => self.set(target, plain),
        }
    }

    fn store_parts<'a>(&'a self, target: &'a DataNode, value: Value) -> BoxedOutcome<'a, ()> {
        Box::pin(async move {
            if let Value::File(file) = value {
                return self.store_file(target, file).await;
            }
            for (key, part) in value.parts() {
                self.store(&self.add(target, key)?, part).await?;
            }
            Ok(())
        })
    }
}
