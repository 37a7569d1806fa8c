//! Entering blocks, and the statements that do so: procedure calls and choices.

use std::cell::RefCell;
use std::rc::Rc;

use super::loops::Turn;
use super::node::{Claim, Node};
use super::strand::{Claims, Datum, Frame, Outcome, Stop, Strand, at};
use super::{MAX_CALL_DEPTH, Shared};
use crate::diagnostic::Diagnostic;
use crate::digest::Digest;
use crate::file::{Address, Instance};
use crate::mapping::Mapping;
use crate::program::{Block, Expr, Procedure, Statement, StatementKind, Target};
use crate::syntax::ast::Operator;
use crate::types::Type;

pub(super) fn start<'p>(shared: &Rc<Shared<'p>>) {
    let frame = Frame {
        block: &shared.program.main,
        slots: Vec::new(),
        parent: None,
        globals: None,
        id: shared.settings.seed,
        call_depth: 0,
        iteration: 0,
        is_app: false,
    };
    enter(shared, frame, Vec::new(), None);
}

pub(super) fn new_variable(
    shared: &Shared,
    name: Rc<str>,
    ty: &Type,
    id: Digest,
    mapped: Option<Node>,
) -> Node {
    let mapping = RefCell::new(Mapping::Temporary);
    Node::new(
        Address::of(Instance {
            name,
            ty: ty.clone(),
            id,
            mapping,
            mapped,
            outbox: shared.outbox.clone(),
        }),
        ty,
    )
}

/// Creates a block's variables and starts its statements, each with the claims it needs.
pub(super) fn enter<'p>(
    shared: &Rc<Shared<'p>>,
    mut frame: Frame<'p>,
    mut claims: Claims,
    turn: Option<Rc<Turn>>,
) -> Rc<Frame<'p>> {
    let block = frame.block;
    // Backwards, since a mapped variable needs the hidden one that follows it.
    let mut nodes: Vec<Node> = Vec::with_capacity(block.variables.len());
    for variable in block.variables[block.bound..].iter().rev() {
        let mapped = variable.mapped.map(|slot| nodes[block.variables.len() - 1 - slot].clone());
        let node = new_variable(
            shared,
            variable.name.clone(),
            &variable.ty,
            frame.id.number(variable.salt),
            mapped,
        );
        claims.extend(variable.regions.clone().zip(Claim::on(&node, None)));
        nodes.push(node);
    }
    frame.slots.extend(nodes.into_iter().rev().map(Datum::Node));
    claims.sort_unstable_by_key(|(region, _)| *region);
    let frame = Rc::new(frame);
    for statement in &block.statements {
        let held = statement
            .writes
            .iter()
            .filter_map(|region| claims.binary_search_by_key(region, |(region, _)| *region).ok());
        let held = held.map(|at| claims[at].clone()).collect();
        Strand::new(shared, &frame, statement.number, turn.clone(), held).execute(statement);
    }
    frame
}

impl<'p> Strand<'p> {
    /// Each kind starts a future of its own, so that none is as large as all of them together.
    fn execute(self, statement: &'p Statement) {
        let id = self.frame.id.number(statement.salt);
        match &statement.kind {
            StatementKind::Map(mapper) => self.start(async move |strand| strand.map(mapper).await),
            StatementKind::Assign(target, value) => self.start(async move |strand| {
                let node = strand.narrow(std::slice::from_ref(target), id).await?.remove(0).0;
                strand.assign(&node, value).await
            }),
            StatementKind::Write(target, text) => {
                self.start(async move |strand| strand.write(target, text, id).await)
            }
            StatementKind::Evaluate(call) => {
                self.start(async move |strand| strand.value(call).await.map(drop))
            }
            StatementKind::Call { procedure, outputs, inputs } => {
                let procedure = &self.shared.program.procedures[*procedure];
                match &procedure.app {
                    Some(app) => self.start(async move |strand| {
                        strand.run_app(procedure, app, outputs, inputs, id).await
                    }),
                    None => self.start(async move |strand| {
                        strand.call(procedure, outputs, inputs, id).await
                    }),
                }
            }
            StatementKind::Choose { subject, arms, otherwise } => {
                self.start(async move |strand| {
                    strand.choose(subject.as_ref(), arms, otherwise, id).await
                });
            }
            StatementKind::Foreach(foreach) => {
                self.start(async move |strand| strand.foreach(foreach, id).await)
            }
            StatementKind::Iterate { body, test, until } => {
                self.start(async move |strand| strand.iterate(body, test, until, id).await)
            }
        }
    }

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
            if subject
                .apply(Operator::Equal, &self.value(test).await?)
                .map_err(at(test.span))?
                .is_true()
            {
                chosen = block;
                break;
            }
        }
        enter(
            &self.shared,
            self.frame.inner(chosen, id, Vec::new()),
            self.state.claims.take(),
            self.state.turn.clone(),
        );
        Ok(())
    }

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
        let (mut slots, mut claims) = (Vec::new(), Claims::new());
        for ((node, held), variable) in
            self.narrow(outputs, id).await?.into_iter().zip(&procedure.block.variables)
        {
            slots.push(Datum::Node(node));
            claims.extend(variable.regions.clone().zip(held));
        }
        let parameters = &procedure.block.variables[procedure.outputs..];
        slots.extend(
            inputs
                .iter()
                .zip(parameters)
                .map(|(input, parameter)| self.future(input, &parameter.name)),
        );
        let frame = self.frame.top().inner(&procedure.block, id, slots);
        let frame = Frame {
            call_depth: self.frame.call_depth + 1,
            iteration: self.frame.iteration,
            ..frame
        };
        enter(&self.shared, frame, claims, self.state.turn.clone());
        Ok(())
    }
}
