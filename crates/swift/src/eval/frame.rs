//! Frames: the variables of one entry into a block.

use std::rc::Rc;

use super::node::DataNode;
use crate::digest::Digest;
use crate::program::{Block, Slot};
use crate::value::Value;

/// What a variable or expression stands for: a complete value, or a node that may still be filling.
#[derive(Clone)]
pub(super) enum Operand {
    Value(Value),
    Node(DataNode),
}

/// One entry into a block.
pub(super) struct Frame<'p> {
    pub(super) block: &'p Block,
    /// One for each of the block's variables.
    pub(super) slots: Vec<Operand>,
    pub(super) parent: Option<Rc<Frame<'p>>>,
    /// The top level, unless this is it.
    pub(super) globals: Option<Rc<Frame<'p>>>,
    /// A hash of the calls and iterations that lead here. It is the same in every run.
    pub(super) id: Digest,
    pub(super) call_depth: u32,
    /// The innermost loop's count or index, which orders appended elements.
    pub(super) iteration: i32,
    /// Whether this is the body of an app, where file names are those within the task's directory.
    pub(super) is_app: bool,
    /// A hash of the elements that the enclosing `foreach` loops are at, without their keys.
    pub(super) loop_items: Digest,
}

impl<'p> Frame<'p> {
    /// The frame of the script's top level.
    pub(super) fn top(self: &Rc<Self>) -> &Rc<Self> {
        self.globals.as_ref().unwrap_or(self)
    }

    /// A frame for `block` within this one, with only its supplied variables so far.
    pub(super) fn inner(
        self: &Rc<Self>,
        block: &'p Block,
        id: Digest,
        slots: Vec<Operand>,
    ) -> Self {
        Self {
            block,
            slots,
            parent: Some(self.clone()),
            globals: Some(self.top().clone()),
            id,
            ..**self
        }
    }

    pub(super) fn get(self: &Rc<Self>, slot: Slot) -> &Operand {
        match slot {
            Slot::Global(slot) => &self.top().slots[slot],
            Slot::Local { up, slot } => {
                &(0..up).fold(self, |frame, _| frame.parent.as_ref().unwrap_or(frame)).slots[slot]
            }
        }
    }

    /// `i = 2, name = "a"`: the parameters and loop variables that tell this frame from its
    /// siblings.
    pub(super) fn bindings(&self) -> Vec<String> {
        let mut all = self.parent.as_ref().map(|parent| parent.bindings()).unwrap_or_default();
        for (variable, operand) in
            self.block.variables.iter().zip(&self.slots).take(self.block.supplied_count)
        {
            let value = match operand {
                Operand::Value(value) => Some(value.clone()),
                Operand::Node(node) => node.peek(),
            };
            all.extend(value.map(|value| format!("{} = {:.80}", variable.name, value.summary())));
        }
        all
    }
}
