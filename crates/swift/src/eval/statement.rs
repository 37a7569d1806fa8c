//! Starting a statement, and the statements that enter a block once: procedure calls and choices.

use super::block::enter;
use super::claim::Claims;
use super::coroutine::{Coroutine, Outcome, Stop, at};
use super::frame::{Frame, Operand};
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::limits::MAX_CALL_DEPTH;
use crate::program::{Block, Expr, Procedure, Statement, StatementKind, Target};
use crate::syntax::ast::Operator;

impl<'p> Coroutine<'p> {
    /// Each kind starts a future of its own, so that none is as large as all of them together.
    pub(super) fn execute(self, statement: &'p Statement) {
        let id = self.frame.id.number(statement.stable_id);
        match &statement.kind {
            StatementKind::Map(mapper) => {
                self.start(async move |coroutine| coroutine.map(mapper).await)
            }
            StatementKind::Assign(target, value) => self.start(async move |coroutine| {
                let node = coroutine.find_target(target, id).await?;
                coroutine.assign(&node, value).await
            }),
            StatementKind::Write(target, text) => {
                self.start(async move |coroutine| coroutine.write(target, text, id).await)
            }
            StatementKind::Evaluate(call) => {
                self.start(async move |coroutine| coroutine.value(call).await.map(drop))
            }
            StatementKind::Call { procedure, outputs, inputs } => {
                let procedure = &self.runtime.program.procedures[*procedure];
                match &procedure.app {
                    Some(app) => self.start(async move |coroutine| {
                        coroutine.run_app(procedure, app, outputs, inputs, id).await
                    }),
                    None => self.start(async move |coroutine| {
                        coroutine.call(procedure, outputs, inputs, id).await
                    }),
                }
            }
            StatementKind::Choose { subject, arms, otherwise } => {
                self.start(async move |coroutine| {
                    coroutine.choose(subject.as_ref(), arms, otherwise, id).await
                });
            }
            StatementKind::Foreach(foreach) => {
                self.start(async move |coroutine| coroutine.foreach(foreach, id).await)
            }
            StatementKind::Iterate { body, test, until } => {
                self.start(async move |coroutine| coroutine.iterate(body, test, until, id).await)
            }
        }
    }

    /// `if` or `switch`: enters the first block whose test holds.
    async fn choose(
        &self,
        subject: Option<&'p Expr>,
        arms: &'p [(Expr, Block)],
        otherwise: &'p Block,
        id: Digest,
    ) -> Outcome {
        let subject = match subject {
            Some(subject) => self.value(subject).await?,
            None => true.into(),
        };
        let mut chosen = otherwise;
        for (test, block) in arms {
            let value = self.value(test).await?;
            let is_equal = subject.apply(Operator::Equal, &value).map_err(at(test.span))?;
            if is_equal.is_true() {
                chosen = block;
                break;
            }
        }
        enter(
            &self.runtime,
            self.frame.inner(chosen, id, Vec::new()),
            self.state.claims.take(),
            self.state.iteration.clone(),
        );
        Ok(())
    }

    /// Enters the body of a procedure that is written in Swift, without waiting for its inputs.
    async fn call(
        &self,
        procedure: &'p Procedure,
        outputs: &'p [Target],
        inputs: &'p [Expr],
        id: Digest,
    ) -> Outcome {
        if self.frame.call_depth >= MAX_CALL_DEPTH {
            let error = Diagnostic::at(
                self.span(),
                format!("calls are nested more than {MAX_CALL_DEPTH} deep"),
            );
            return Err(Stop::Fatal(Box::new(
                error.help(format!("does the recursion of `{}` ever end?", procedure.name)),
            )));
        }
        let mut slots = Vec::new();
        let mut claims = Claims::new();
        let targets = self.find_targets(outputs, id).await?;
        for (target, variable) in targets.into_iter().zip(&procedure.block.variables) {
            slots.push(Operand::Node(target.node));
            claims.extend(variable.regions.clone().zip(target.claims));
        }
        let parameters = &procedure.block.variables[procedure.output_count..];
        slots.extend(
            inputs
                .iter()
                .zip(parameters)
                .map(|(input, parameter)| self.operand_or_future(input, &parameter.name)),
        );
        let frame = self.frame.top().inner(&procedure.block, id, slots);
        let frame = Frame {
            call_depth: self.frame.call_depth + 1,
            iteration: self.frame.iteration,
            loop_items: self.frame.loop_items,
            ..frame
        };
        enter(&self.runtime, frame, claims, self.state.iteration.clone());
        Ok(())
    }
}
