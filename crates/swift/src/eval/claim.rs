//! Claims: who may still write a variable. It is complete when nobody may.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};

use super::node::{Absence, DataNode, GrowthWatcher, NodeKind};
use crate::program::Region;

/// Claims, each with the region of the script's variables that it covers.
pub(super) type Claims = Vec<(Region, Rc<Claim>)>;

/// The right to write a node. The node closes when the last holder lets go.
pub(super) struct Claim {
    pub(super) node: DataNode,
    /// Keeps the enclosing array open for as long as this part of it is.
    pub(super) parent: Option<Rc<Claim>>,
    /// Whether a holder failed, so that readers need not report a missing value again.
    pub(super) has_failed: Cell<bool>,
}

impl Claim {
    /// One claim for each field of a struct, or one for anything else.
    pub(super) fn on(node: &DataNode, parent: Option<&Rc<Claim>>) -> Vec<Rc<Claim>> {
        let claim = |node: &DataNode| {
            Rc::new(Claim {
                node: node.clone(),
                parent: parent.cloned(),
                has_failed: Cell::new(false),
            })
        };
        match node.kind() {
            NodeKind::Struct(structure) => structure.fields.iter().map(claim).collect(),
            _ => vec![claim(node)],
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.node.close(if self.has_failed.get() { Absence::Failed } else { Absence::Unassigned });
    }
}

/// The claims of a loop that writes the array it walks.
///
/// The loop lets go of them whenever it has caught up, or the array could never close. Whoever adds
/// an element still holds the same claims, so the loop can take them back at that moment.
pub(super) struct SelfFeedingLoop {
    all: Vec<(Region, Weak<Claim>)>,
    held: RefCell<Claims>,
}

impl SelfFeedingLoop {
    pub(super) fn new(claims: Claims) -> Self {
        let all = claims.iter().map(|(region, claim)| (*region, Rc::downgrade(claim))).collect();
        Self { all, held: RefCell::new(claims) }
    }

    pub(super) fn held(&self) -> Claims {
        self.held.borrow().clone()
    }

    pub(super) fn let_go(&self) {
        drop(self.held.take());
    }
}

impl GrowthWatcher for SelfFeedingLoop {
    fn element_added(&self) {
        let mut held = self.held.borrow_mut();
        if held.is_empty() {
            let alive = self.all.iter().filter_map(|(region, it)| Some((*region, it.upgrade()?)));
            held.extend(alive);
        }
    }
}
