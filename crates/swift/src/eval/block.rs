//! Entering a block: making its variables and starting its statements.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::claim::{Claim, Claims};
use super::coroutine::{Coroutine, Runtime};
use super::frame::{Frame, Operand};
use super::iteration::Iteration;
use super::node::DataNode;
use crate::digest::Digest;
use crate::file::{Address, VariableInstance};
use crate::mapping::Mapping;
use crate::settings::Naming;
use crate::types::Type;

/// Enters the script's top level.
pub(super) fn enter_script(runtime: &Rc<Runtime>) {
    let frame = Frame {
        block: &runtime.program.main,
        slots: Vec::new(),
        parent: None,
        globals: None,
        id: runtime.settings.seed,
        call_depth: 0,
        iteration: 0,
        is_app: false,
        loop_items: Digest::default(),
    };
    enter(runtime, frame, Vec::new(), None);
}

/// An empty variable. If it has a mapper, `mapper_ready` will be set once that has been applied.
pub(super) fn new_variable(
    runtime: &Runtime,
    name: Rc<str>,
    ty: &Type,
    position_hash: Digest,
    mapper_ready: Option<&DataNode>,
) -> DataNode {
    let instance = VariableInstance {
        name,
        ty: ty.clone(),
        position_hash,
        mapping: RefCell::new(Mapping::Temporary),
        is_named_by_position: Cell::new(runtime.settings.naming == Naming::ByPosition),
        released: runtime.released.clone(),
    };
    DataNode::new(Address::of(instance), ty, mapper_ready)
}

/// Creates a block's variables and starts its statements, each with the claims it needs.
pub(super) fn enter<'p>(
    runtime: &Rc<Runtime<'p>>,
    mut frame: Frame<'p>,
    mut claims: Claims,
    iteration: Option<Rc<Iteration>>,
) -> Rc<Frame<'p>> {
    let block = frame.block;
    // Backwards, since a mapped variable needs the hidden one that follows it.
    let mut nodes: Vec<DataNode> = Vec::with_capacity(block.variables.len());
    for variable in block.variables[block.supplied_count..].iter().rev() {
        let mapped = variable.mapped.map(|slot| &nodes[block.variables.len() - 1 - slot]);
        let node = new_variable(
            runtime,
            variable.name.clone(),
            &variable.ty,
            frame.id.number(variable.stable_id),
            mapped,
        );
        claims.extend(variable.regions.clone().zip(Claim::on(&node, None)));
        nodes.push(node);
    }
    frame.slots.extend(nodes.into_iter().rev().map(Operand::Node));
    claims.sort_unstable_by_key(|(region, _)| *region);
    let frame = Rc::new(frame);
    for statement in &block.statements {
        let held = statement
            .writes
            .iter()
            .filter_map(|region| claims.binary_search_by_key(region, |(region, _)| *region).ok());
        let held = held.map(|at| claims[at].clone()).collect();
        Coroutine::new(runtime, &frame, statement.number, iteration.clone(), held)
            .execute(statement);
    }
    frame
}
