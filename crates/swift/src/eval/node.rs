//! Nodes: variables and their parts while they are being filled.

use std::cell::{Cell, RefCell};
use std::hash::{Hash, Hasher};
use std::rc::{Rc, Weak};
use std::task::Poll;

use rustc_hash::FxHashSet;

use super::waking::{Waiters, Waker};
use crate::file::{Address, ParentPath};
use crate::key::Key;
use crate::rows::Rows;
use crate::types::{StructType, Type};
use crate::value::Value;

/// A variable, or an element or field of one. Clones refer to the same thing.
#[derive(Clone)]
pub(super) struct DataNode(Rc<NodeState>);

/// What the clones of a [`DataNode`] share.
struct NodeState {
    address: Address,
    /// Is set when the variable's mapper has its parameters. An unmapped variable has none.
    mapper_ready: Option<DataNode>,
    /// The number of the statement that has begun to write this leaf.
    writer: Cell<Option<u32>>,
    /// An element that has only been read is a placeholder, and no part of its array.
    is_present: Cell<bool>,
    body: RefCell<NodeContents>,
}

/// What a node holds. A leaf, which is anything but an array or struct, is one of the first three.
enum NodeContents {
    /// A leaf that has no value yet, with the coroutines that wait for one.
    Pending(Waiters),
    Set(Value),
    /// A leaf that will never have a value.
    Empty(Absence),
    Array(Box<Array>),
    Struct(Rc<StructNodes>),
}

/// A struct's type, and the node of each of its fields in order.
pub(super) struct StructNodes {
    pub(super) struct_type: Rc<StructType>,
    pub(super) fields: Vec<DataNode>,
}

/// Something that is told at once of each element that is added to an array.
pub(super) trait GrowthWatcher {
    fn element_added(&self);
}

/// The first elements of an array, when they are a table's rows. Each gets a node only while it is
/// in use.
#[derive(Clone)]
struct TableElements {
    rows: Rc<Rows>,
    /// The number of the statement that assigned them.
    writer: u32,
}

/// Why a value will never come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Absence {
    /// Nothing assigned it, and nothing can any more.
    Unassigned,
    /// Its writer failed, and that has been reported.
    Failed,
}

/// The elements of an array so far, and who waits for more.
struct Array {
    item: Type,
    /// The path to this array, which its elements' addresses share.
    own_path: Rc<ParentPath>,
    table: Option<TableElements>,
    /// The other elements, and the placeholders.
    by_key: FxHashSet<ByKey>,
    /// The nodes of `by_key` that are no placeholders, in the order in which they appeared.
    order: Vec<DataNode>,
    /// Once closed, why any other element is absent.
    closed: Option<Absence>,
    /// Kept apart so that a million additions do not wake those who wait for the close.
    awaiting_growth: Waiters,
    awaiting_close: Waiters,
    /// Those who are told at once when an element is added.
    watchers: Vec<Weak<dyn GrowthWatcher>>,
}

impl Array {
    fn row_count(&self) -> usize {
        self.table.as_ref().map_or(0, |table| table.rows.len())
    }

    fn len(&self) -> usize {
        self.row_count() + self.order.len()
    }

    /// The value and the writer of the element under `key`, if that is one of the table's rows.
    fn row(&self, key: &Key) -> Option<(Value, u32)> {
        let table = self.table.as_ref()?;
        Some((Value::Rows(table.rows.clone()).part(key)?, table.writer))
    }

    /// A new node for the element under `key`, if that is one of the table's rows.
    fn row_node(&self, key: &Key) -> Option<DataNode> {
        let (value, writer) = self.row(key)?;
        let node = DataNode::new(Address::within(&self.own_path, key.clone()), &self.item, None);
        node.fill(value, writer);
        Some(node)
    }

    /// The element that appeared at `position`.
    fn element(&self, position: usize) -> Option<DataNode> {
        match position.checked_sub(self.row_count()) {
            Some(after_rows) => self.order.get(after_rows).cloned(),
            None => self.row_node(&Key::Int(position as i32)),
        }
    }

    fn announce_growth(&mut self) {
        self.watchers.retain(|watcher| watcher.strong_count() > 0);
        for watcher in self.watchers.iter().filter_map(Weak::upgrade) {
            watcher.element_added();
        }
        self.awaiting_growth.wake_all();
    }
}

/// Lets a set of nodes serve as a map without a second copy of each key.
struct ByKey(DataNode);

impl std::borrow::Borrow<Option<Key>> for ByKey {
    fn borrow(&self) -> &Option<Key> {
        &self.0.address().key
    }
}

impl Hash for ByKey {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.address().key.hash(hasher);
    }
}

impl PartialEq for ByKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.address().key == other.0.address().key
    }
}

impl Eq for ByKey {}

/// Whether a node has parts.
pub(super) enum NodeKind {
    Leaf,
    Array,
    Struct(Rc<StructNodes>),
}

/// Why a write was refused.
pub(super) enum Conflict {
    /// The statement of this number wrote it first.
    Written(u32),
    /// The node has been closed, and takes no more writes.
    Closed(Absence),
}

impl DataNode {
    pub(super) fn new(address: Address, ty: &Type, mapper_ready: Option<&DataNode>) -> Self {
        let body = match ty {
            Type::Array(array) => NodeContents::Array(Box::new(Array {
                item: array.item.clone(),
                own_path: address.as_parent(),
                table: None,
                by_key: FxHashSet::default(),
                order: Vec::new(),
                closed: None,
                awaiting_growth: Waiters::default(),
                awaiting_close: Waiters::default(),
                watchers: Vec::new(),
            })),
            Type::Struct(struct_type) => {
                let own_path = address.as_parent();
                let field = |(name, ty): &(Rc<String>, Type)| {
                    DataNode::new(
                        Address::within(&own_path, Key::Field(name.clone())),
                        ty,
                        mapper_ready,
                    )
                };
                let fields = struct_type.fields.iter().map(field).collect();
                NodeContents::Struct(Rc::new(StructNodes {
                    struct_type: struct_type.clone(),
                    fields,
                }))
            }
            _ => NodeContents::Pending(Waiters::default()),
        };
        Self(Rc::new(NodeState {
            address,
            mapper_ready: mapper_ready.cloned(),
            writer: Cell::new(None),
            is_present: Cell::new(true),
            body: RefCell::new(body),
        }))
    }

    pub(super) fn address(&self) -> &Address {
        &self.0.address
    }

    /// The node that is set when this variable's mapper has its parameters, if it has a mapper.
    pub(super) fn mapper_ready(&self) -> Option<&DataNode> {
        self.0.mapper_ready.as_ref()
    }

    /// The key under which this lies in its array or struct.
    pub(super) fn key(&self) -> Key {
        self.address().key.clone().unwrap_or(Key::Int(0))
    }

    pub(super) fn is_present(&self) -> bool {
        self.0.is_present.get()
    }

    pub(super) fn kind(&self) -> NodeKind {
        match &*self.0.body.borrow() {
            NodeContents::Array(_) => NodeKind::Array,
            NodeContents::Struct(structure) => NodeKind::Struct(structure.clone()),
            _ => NodeKind::Leaf,
        }
    }

    /// The field or element under `key`, for reading. It may be a placeholder.
    pub(super) fn part(&self, key: Key) -> DataNode {
        match (&mut *self.0.body.borrow_mut(), key) {
            (NodeContents::Struct(structure), Key::Field(name)) => {
                structure.fields[structure.struct_type.field(&name).map_or(0, |(at, _)| at)].clone()
            }
            (NodeContents::Array(array), key) => {
                if let Some(row) = array.row_node(&key) {
                    return row;
                }
                if let Some(found) = array.by_key.get(&Some(key.clone())) {
                    return found.0.clone();
                }
                let address = Address::within(&array.own_path, key);
                let placeholder = DataNode::new(address, &array.item, self.mapper_ready());
                placeholder.0.is_present.set(false);
                match array.closed {
                    Some(absence) => placeholder.close(absence),
                    None => drop(array.by_key.insert(ByKey(placeholder.clone()))),
                }
                placeholder
            }
            _ => self.clone(),
        }
    }

    /// The field or element under `key`, for writing. An element appears in its array now.
    pub(super) fn add(&self, key: Key) -> Result<DataNode, Conflict> {
        let part = self.part(key);
        if let NodeContents::Array(array) = &mut *self.0.body.borrow_mut()
            && !part.is_present()
        {
            if let Some(absence) = array.closed {
                return Err(Conflict::Closed(absence));
            }
            part.0.is_present.set(true);
            array.order.push(part.clone());
            array.announce_growth();
        }
        Ok(part)
    }

    /// Makes `rows` the first elements of this array, if it has none yet. Says whether it did.
    pub(super) fn assign_rows(&self, rows: &Rc<Rows>, writer: u32) -> bool {
        let NodeContents::Array(array) = &mut *self.0.body.borrow_mut() else { return false };
        if array.len() > 0 || array.closed.is_some() || self.mapper_ready().is_some() {
            return false;
        }
        array.table = Some(TableElements { rows: rows.clone(), writer });
        for ByKey(placeholder) in &array.by_key {
            if let Some((value, writer)) = array.row(&placeholder.key()) {
                placeholder.0.is_present.set(true);
                placeholder.fill(value, writer);
            }
        }
        array.announce_growth();
        true
    }

    /// The table that this array starts with, if it does.
    pub(super) fn rows(&self) -> Option<Rc<Rows>> {
        let NodeContents::Array(array) = &*self.0.body.borrow() else { return None };
        array.table.as_ref().map(|table| table.rows.clone())
    }

    /// Gives a leaf, or each field of a struct of leaves, its value.
    fn fill(&self, value: Value, writer: u32) {
        if let (NodeKind::Struct(structure), Value::Struct(values)) = (self.kind(), &value) {
            for (field, value) in structure.fields.iter().zip(&values.fields) {
                field.fill(value.clone(), writer);
            }
        } else {
            self.0.writer.set(Some(writer));
            self.set(value);
        }
    }

    /// Tells `watcher` of each element as it is added.
    pub(super) fn watch(&self, watcher: Weak<dyn GrowthWatcher>) {
        if let NodeContents::Array(array) = &mut *self.0.body.borrow_mut() {
            array.watchers.push(watcher);
        }
    }

    /// Makes `statement` the one writer of this leaf.
    pub(super) fn reserve(&self, statement: u32) -> Result<(), Conflict> {
        match (&mut *self.0.body.borrow_mut(), self.0.writer.get()) {
            (_, Some(writer)) => return Err(Conflict::Written(writer)),
            (NodeContents::Pending(waiters), None) => waiters.wake_all(),
            (NodeContents::Empty(absence), None) => return Err(Conflict::Closed(*absence)),
            (_, None) => return Err(Conflict::Written(statement)),
        }
        self.0.writer.set(Some(statement));
        Ok(())
    }

    /// Whether a statement has begun to write this leaf.
    pub(super) fn is_reserved(&self) -> bool {
        self.0.writer.get().is_some()
    }

    pub(super) fn set(&self, value: Value) {
        if let NodeContents::Pending(mut waiters) = self.0.body.replace(NodeContents::Set(value)) {
            waiters.wake_all();
        }
    }

    /// Declares that nothing more will be written here or below.
    pub(super) fn close(&self, absence: Absence) {
        let mut body = self.0.body.borrow_mut();
        match &mut *body {
            NodeContents::Pending(waiters) => {
                waiters.wake_all();
                *body = NodeContents::Empty(absence);
            }
            NodeContents::Struct(structure) => {
                for field in &structure.fields {
                    field.close(absence);
                }
            }
            NodeContents::Array(array) if array.closed.is_none() => {
                array.closed = Some(absence);
                array.awaiting_growth.wake_all();
                array.awaiting_close.wake_all();
                for element in &array.order {
                    element.close(absence);
                }
                if array.by_key.len() > array.order.len() {
                    for ByKey(element) in &array.by_key {
                        element.close(absence);
                    }
                }
            }
            _ => {}
        }
    }

    /// A leaf's value, if it has one yet.
    pub(super) fn peek(&self) -> Option<Value> {
        if let NodeContents::Set(value) = &*self.0.body.borrow() {
            Some(value.clone())
        } else {
            None
        }
    }

    /// The value of a leaf or a struct of leaves, if all of it is there and no task made it.
    pub(super) fn peek_given(&self) -> Option<Value> {
        let NodeKind::Struct(structure) = self.kind() else {
            return self.peek().filter(|value| !matches!(value, Value::File(it) if it.is_made()));
        };
        let fields = structure.fields.iter().map(DataNode::peek_given).collect::<Option<_>>()?;
        Some(Value::structure(&structure.struct_type, fields))
    }

    /// A leaf's value, or why it will never have one.
    pub(super) fn poll_value(&self, waiter: &Rc<Waker>) -> Poll<Result<Value, Absence>> {
        match &mut *self.0.body.borrow_mut() {
            NodeContents::Set(value) => Poll::Ready(Ok(value.clone())),
            NodeContents::Pending(waiters) => waiters.add(waiter),
            NodeContents::Empty(absence) => Poll::Ready(Err(*absence)),
            _ => Poll::Ready(Err(Absence::Unassigned)),
        }
    }

    /// The element that appeared at `position`, or nothing once the array has closed without one.
    pub(super) fn poll_element(
        &self,
        position: usize,
        waiter: &Rc<Waker>,
    ) -> Poll<Result<Option<DataNode>, Absence>> {
        let NodeContents::Array(array) = &mut *self.0.body.borrow_mut() else {
            return Poll::Ready(Ok(None));
        };
        match (array.element(position), array.closed) {
            (Some(element), _) => Poll::Ready(Ok(Some(element))),
            (None, Some(absence)) => Poll::Ready(self.completeness(absence).map(|()| None)),
            (None, None) => array.awaiting_growth.add(waiter),
        }
    }

    /// The number of elements, once the array has closed.
    pub(super) fn poll_length(&self, waiter: &Rc<Waker>) -> Poll<Result<usize, Absence>> {
        let NodeContents::Array(array) = &mut *self.0.body.borrow_mut() else {
            return Poll::Ready(Ok(0));
        };
        match array.closed {
            Some(absence) => Poll::Ready(self.completeness(absence).map(|()| array.len())),
            None => array.awaiting_close.add(waiter),
        }
    }

    /// Whether an array that closed for this reason has all of its elements.
    fn completeness(&self, absence: Absence) -> Result<(), Absence> {
        if absence == Absence::Failed || !self.is_present() { Err(absence) } else { Ok(()) }
    }

    /// The elements so far, by key.
    pub(super) fn elements(&self) -> Vec<DataNode> {
        let NodeContents::Array(array) = &*self.0.body.borrow() else { return Vec::new() };
        let mut elements: Vec<_> = (0..array.len()).filter_map(|at| array.element(at)).collect();
        elements.sort_by(|a, b| a.address().key.cmp(&b.address().key));
        elements
    }

    /// How many elements have appeared so far.
    pub(super) fn count(&self) -> usize {
        if let NodeContents::Array(array) = &*self.0.body.borrow() { array.len() } else { 0 }
    }
}
