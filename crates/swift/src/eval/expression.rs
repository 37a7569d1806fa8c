//! Reading: from expressions to the nodes and values they stand for.

use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use super::block::new_variable;
use super::claim::Claim;
use super::coroutine::{BoxedOutcome, Coroutine, Outcome, at};
use super::frame::Operand;
use super::node::{DataNode, NodeKind};
use crate::diagnostic::Diagnostic;
use crate::key::Key;
use crate::program::{Expr, ExprKind, Step};
use crate::source::Span;
use crate::syntax::ast::Operator;
use crate::types::Type;
use crate::value::Value;

/// The most elements in a range that is stored or passed, since all of them are then in memory. A
/// range that `foreach` walks is not stored.
const MAX_STORED_RANGE: usize = 20_000_000;

/// The array of one field of each element of `array`.
fn column_of(array: &Value, field: &Key) -> Value {
    let column = array.entries().filter_map(|(key, item)| Some((key, item.part(field)?)));
    Value::Array(Rc::new(column.collect()))
}

impl<'p> Coroutine<'p> {
    /// What `expr` refers to, without waiting for its contents.
    pub(super) async fn operand(&self, expr: &'p Expr) -> Outcome<Operand> {
        match &expr.kind {
            ExprKind::Constant(value) => Ok(Operand::Value(value.clone())),
            ExprKind::Variable(slot) => Ok(self.frame.get(*slot).clone()),
            ExprKind::Part(base, step) => self.select(base, step, expr.span).await,
            _ => self.compute(expr).await.map(Operand::Value),
        }
    }

    /// The whole value of `expr`, once every part of it is there.
    pub(super) async fn value(&self, expr: &'p Expr) -> Outcome<Value> {
        let operand = self.operand(expr).await?;
        self.complete(operand, expr.span).await
    }

    /// Like [`Self::operand`], but never waits: if it would have to, a new coroutine does.
    pub(super) fn operand_or_future(&self, expr: &'p Expr, name: &Rc<str>) -> Operand {
        // Whatever has an effect was made a statement of its own, so an attempt can be abandoned.
        if let Poll::Ready(Ok(operand)) =
            pin!(self.operand(expr)).poll(&mut Context::from_waker(Waker::noop()))
        {
            return operand;
        }
        self.state.awaited.take();
        self.state.awaits_name.set(false);
        let node = new_variable(&self.runtime, name.clone(), &expr.ty, self.frame.id, None);
        let target = node.clone();
        self.sibling(Claim::on(&node, None))
            .start(async move |coroutine| coroutine.assign(&target, expr).await);
        Operand::Node(node)
    }

    /// The whole value of `operand`, once every part of it is there.
    pub(super) async fn complete(&self, operand: Operand, span: Span) -> Outcome<Value> {
        match operand {
            Operand::Value(value) => Ok(value),
            Operand::Node(node) if matches!(node.kind(), NodeKind::Leaf) => {
                self.wait(&node, span, |waker| node.poll_value(waker)).await
            }
            Operand::Node(node) => self.gather(node, None, span).await,
        }
    }

    /// The elements of an array by key, once it has closed.
    pub(super) async fn elements(&self, array: &DataNode, span: Span) -> Outcome<Vec<DataNode>> {
        self.wait(array, span, |waker| array.poll_length(waker)).await?;
        Ok(array.elements())
    }

    /// The value of a struct or an array; with `column`, of that field of each element.
    fn gather<'a>(
        &'a self,
        node: DataNode,
        column: Option<&'a Key>,
        span: Span,
    ) -> BoxedOutcome<'a, Value> {
        Box::pin(async move {
            if let NodeKind::Struct(structure) = node.kind() {
                let mut fields = Vec::with_capacity(structure.fields.len());
                for field in &structure.fields {
                    fields.push(self.complete(Operand::Node(field.clone()), span).await?);
                }
                return Ok(Value::structure(&structure.struct_type, fields));
            }
            let length = self.wait(&node, span, |waker| node.poll_length(waker)).await?;
            if let Some(rows) = node.rows().filter(|rows| rows.len() == length) {
                let table = Value::Rows(rows);
                return Ok(column.map_or(table.clone(), |field| column_of(&table, field)));
            }
            let mut entries = Vec::new();
            for element in node.elements() {
                let wanted =
                    column.map_or_else(|| element.clone(), |field| element.part(field.clone()));
                entries.push((element.key(), self.complete(Operand::Node(wanted), span).await?));
            }
            Ok(Value::Array(Rc::new(entries)))
        })
    }

    pub(super) async fn key(&self, step: &'p Step) -> Outcome<Key> {
        match step {
            Step::Key(key) => Ok(self.value(key).await?.key()),
            Step::Field(key) => Ok(key.clone()),
            Step::Append => unreachable!("only a target appends"),
        }
    }

    /// The element or field of `base` that `step` leads to.
    fn select<'a>(
        &'a self,
        base: &'p Expr,
        step: &'p Step,
        span: Span,
    ) -> BoxedOutcome<'a, Operand> {
        Box::pin(async move {
            match (self.operand(base).await?, self.key(step).await?) {
                (Operand::Node(node), key) => Ok(Operand::Node(node.part(key))),
                (Operand::Value(value), key) => {
                    match value.part(&key).filter(|it| it.given().is_some()) {
                        Some(part) => Ok(Operand::Value(part)),
                        None => Err(Diagnostic::at(
                            span,
                            format!("there is no `{key}` in {:.200}", value.summary()),
                        )
                        .into()),
                    }
                }
            }
        })
    }

    fn compute<'a>(&'a self, expr: &'p Expr) -> BoxedOutcome<'a, Value> {
        match &expr.kind {
            ExprKind::Chain(first, rest) => Box::pin(self.chain(first, rest)),
            ExprKind::Function(function, arguments) => {
                Box::pin(self.apply(function, arguments, expr))
            }
            ExprKind::Compose(entries) => Box::pin(self.compose(entries, expr)),
            ExprKind::Column(array, field) => Box::pin(async move {
                match self.operand(array).await? {
                    Operand::Node(array) => self.gather(array, Some(field), expr.span).await,
                    Operand::Value(array) => Ok(column_of(&array, field)),
                }
            }),
            ExprKind::Range(bounds) => Box::pin(async move {
                let range = self.range(bounds).await?;
                if range.len() > MAX_STORED_RANGE {
                    let error = Diagnostic::at(
                        expr.span,
                        format!("this range has more than {MAX_STORED_RANGE} elements"),
                    );
                    return Err(error
                        .help("write it directly in the `foreach`, where it takes no memory")
                        .into());
                }
                Ok(Value::list(range))
            }),
            _ => Box::pin(self.value(expr)),
        }
    }

    async fn chain(&self, first: &'p Expr, rest: &'p [(Operator, Expr)]) -> Outcome<Value> {
        let mut result = self.value(first).await?;
        for (operator, operand) in rest {
            let is_decided = matches!(
                (operator, result.is_true()),
                (Operator::And, false) | (Operator::Or, true)
            );
            if !is_decided {
                result = result
                    .apply(*operator, &self.value(operand).await?)
                    .map_err(at(first.span.to(operand.span)))?;
            }
        }
        Ok(result)
    }

    /// The value of an array or struct literal.
    async fn compose(&self, entries: &'p [(Step, Expr)], expr: &'p Expr) -> Outcome<Value> {
        let mut parts = Vec::with_capacity(entries.len());
        for (step, part) in entries {
            parts.push((self.key(step).await?, self.value(part).await?));
        }
        if let Type::Struct(struct_type) = &expr.ty {
            let fields = parts.into_iter().map(|(_, field)| field).collect();
            return Ok(Value::structure(struct_type, fields));
        }
        parts.sort_by(|a, b| a.0.cmp(&b.0));
        match parts.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => {
                Err(Diagnostic::at(expr.span, format!("the key `{}` is given twice", pair[0].0))
                    .into())
            }
            None => Ok(Value::Array(Rc::new(parts))),
        }
    }

    /// The numbers of a range, which are computed as they are taken.
    pub(super) async fn range(
        &self,
        bounds: &'p [Expr; 3],
    ) -> Outcome<impl ExactSizeIterator<Item = Value> + use<>> {
        let first = self.value(&bounds[0]).await?;
        let last = self.value(&bounds[1]).await?.float();
        let step = self.value(&bounds[2]).await?.float();
        let is_whole = matches!(first, Value::Int(_));
        // The slack keeps 0.3 in [0.0:0.3:0.1], where the quotient is a hair under 3.
        let count =
            ((last - first.float()) / step + if is_whole { 0.0 } else { 1e-9 }).floor() + 1.0;
        if step == 0.0 || count.is_nan() || count > f64::from(i32::MAX) {
            let cause = if step == 0.0 {
                "a step of zero"
            } else {
                "more elements than an `int` can count"
            };
            return Err(Diagnostic::at(
                bounds[0].span.to(bounds[1].span),
                format!("this range has {cause}"),
            )
            .into());
        }
        let nth = move |index: i32| first.float() + f64::from(index) * step;
        Ok((0..count as i32).map(move |index| {
            if is_whole { Value::Int(nth(index) as i32) } else { Value::Float(nth(index)) }
        }))
    }
}
