//! Futures: variables and their parts while they are being filled.

use std::cell::{Cell, RefCell};
use std::hash::{Hash, Hasher};
use std::rc::{Rc, Weak};
use std::task::Poll;

use rustc_hash::FxHashSet;

use super::loops::Feed;
use super::strand::{State, Waiters};
use crate::file::{Address, Container};
use crate::types::{StructType, Type};
use crate::value::{Key, Value};

#[derive(Clone)]
pub(crate) struct Node(Rc<Inner>);

struct Inner {
    address: Address,
    /// One more than the number of the statement that has begun to write this leaf, or zero.
    writer: Cell<u32>,
    /// An element that has only been read is a placeholder, and no part of its array.
    is_present: Cell<bool>,
    body: RefCell<Body>,
}

enum Body {
    Pending(Waiters),
    Set(Value),
    Empty(Absence),
    Array(Box<Array>),
    Struct(Rc<(Rc<StructType>, Vec<Node>)>),
}

/// Why a value will never come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Absence {
    Unassigned,
    /// Its writer failed, and that has been reported.
    Failed,
}

struct Array {
    item: Type,
    container: Rc<Container>,
    by_key: FxHashSet<ByKey>,
    /// The present elements, in the order they appeared.
    order: Vec<Node>,
    /// Once closed, why any other element is absent.
    closed: Option<Absence>,
    /// Kept apart so that a million additions do not wake those who wait for the close.
    awaiting_growth: Waiters,
    awaiting_close: Waiters,
    feeds: Vec<Weak<Feed>>,
}

/// Lets a set of nodes serve as a map without a second copy of each key.
struct ByKey(Node);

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

pub(super) enum Shape {
    Leaf,
    Array,
    Struct(Rc<(Rc<StructType>, Vec<Node>)>),
}

/// Why a write was refused.
pub(super) enum Conflict {
    /// The statement of this number wrote it first.
    Written(u32),
    Closed(Absence),
}

impl Node {
    pub(super) fn new(address: Address, ty: &Type) -> Self {
        let body = match ty {
            Type::Array(array) => Body::Array(Box::new(Array {
                item: array.item.clone(),
                container: address.as_container(),
                by_key: FxHashSet::default(),
                order: Vec::new(),
                closed: None,
                awaiting_growth: Waiters::default(),
                awaiting_close: Waiters::default(),
                feeds: Vec::new(),
            })),
            Type::Struct(shape) => {
                let container = address.as_container();
                let field = |(name, ty): &(Rc<String>, Type)| {
                    Node::new(Address::within(&container, Key::Field(name.clone())), ty)
                };
                Body::Struct(Rc::new((shape.clone(), shape.fields.iter().map(field).collect())))
            }
            _ => Body::Pending(Waiters::default()),
        };
        Self(Rc::new(Inner {
            address,
            writer: Cell::new(0),
            is_present: Cell::new(true),
            body: RefCell::new(body),
        }))
    }

    pub(super) fn address(&self) -> &Address {
        &self.0.address
    }

    /// The key under which this lies in its array or struct.
    pub(super) fn key(&self) -> Key {
        self.address().key.clone().unwrap_or(Key::Int(0))
    }

    pub(super) fn is_present(&self) -> bool {
        self.0.is_present.get()
    }

    pub(super) fn shape(&self) -> Shape {
        match &*self.0.body.borrow() {
            Body::Array(_) => Shape::Array,
            Body::Struct(record) => Shape::Struct(record.clone()),
            _ => Shape::Leaf,
        }
    }

    /// The field or element under `key`, for reading. It may be a placeholder.
    pub(super) fn part(&self, key: Key) -> Node {
        match (&mut *self.0.body.borrow_mut(), key) {
            (Body::Struct(record), Key::Field(name)) => {
                record.1[record.0.field(&name).map_or(0, |(at, _)| at)].clone()
            }
            (Body::Array(array), key) => {
                if let Some(found) = array.by_key.get(&Some(key.clone())) {
                    return found.0.clone();
                }
                let placeholder = Node::new(Address::within(&array.container, key), &array.item);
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
    pub(super) fn add(&self, key: Key) -> Result<Node, Conflict> {
        let part = self.part(key);
        if let Body::Array(array) = &mut *self.0.body.borrow_mut()
            && !part.is_present()
        {
            if let Some(absence) = array.closed {
                return Err(Conflict::Closed(absence));
            }
            part.0.is_present.set(true);
            array.order.push(part.clone());
            array.feeds.retain(|feed| feed.upgrade().inspect(|feed| feed.reclaim()).is_some());
            array.awaiting_growth.wake_all();
        }
        Ok(part)
    }

    /// Tells `feed` of each element as it is added.
    pub(super) fn watch(&self, feed: &Rc<Feed>) {
        if let Body::Array(array) = &mut *self.0.body.borrow_mut() {
            array.feeds.push(Rc::downgrade(feed));
        }
    }

    /// Makes `statement` the one writer of this leaf.
    pub(super) fn reserve(&self, statement: u32) -> Result<(), Conflict> {
        match (&mut *self.0.body.borrow_mut(), self.0.writer.get()) {
            (Body::Pending(waiters), 0) => waiters.wake_all(),
            (Body::Empty(absence), 0) => return Err(Conflict::Closed(*absence)),
            (_, writer) => return Err(Conflict::Written(writer.saturating_sub(1))),
        }
        self.0.writer.set(statement + 1);
        Ok(())
    }

    pub(super) fn is_reserved(&self) -> bool {
        self.0.writer.get() != 0
    }

    pub(super) fn set(&self, value: Value) {
        if let Body::Pending(mut waiters) = self.0.body.replace(Body::Set(value)) {
            waiters.wake_all();
        }
    }

    /// Declares that nothing more will be written here or below.
    fn close(&self, absence: Absence) {
        let mut body = self.0.body.borrow_mut();
        match &mut *body {
            Body::Pending(waiters) => {
                waiters.wake_all();
                *body = Body::Empty(absence);
            }
            Body::Struct(record) => record.1.iter().for_each(|field| field.close(absence)),
            Body::Array(array) if array.closed.is_none() => {
                array.closed = Some(absence);
                array.awaiting_growth.wake_all();
                array.awaiting_close.wake_all();
                let placeholders = array
                    .by_key
                    .iter()
                    .map(|entry| &entry.0)
                    .take(if array.by_key.len() > array.order.len() { usize::MAX } else { 0 });
                array.order.iter().chain(placeholders).for_each(|element| element.close(absence));
            }
            _ => {}
        }
    }

    /// A leaf's value, if it has one yet.
    pub(super) fn peek(&self) -> Option<Value> {
        if let Body::Set(value) = &*self.0.body.borrow() { Some(value.clone()) } else { None }
    }

    pub(super) fn poll_value(&self, waiter: &Rc<State>) -> Poll<Result<Value, Absence>> {
        match &mut *self.0.body.borrow_mut() {
            Body::Set(value) => Poll::Ready(Ok(value.clone())),
            Body::Pending(waiters) => waiters.add(waiter),
            Body::Empty(absence) => Poll::Ready(Err(*absence)),
            _ => Poll::Ready(Err(Absence::Unassigned)),
        }
    }

    /// The element that appeared at `position`, or nothing once the array has closed without one.
    pub(super) fn poll_element(
        &self,
        position: usize,
        waiter: &Rc<State>,
    ) -> Poll<Result<Option<Node>, Absence>> {
        let Body::Array(array) = &mut *self.0.body.borrow_mut() else {
            return Poll::Ready(Ok(None));
        };
        match (array.order.get(position), array.closed) {
            (Some(element), _) => Poll::Ready(Ok(Some(element.clone()))),
            (None, Some(absence)) => Poll::Ready(self.completeness(absence).map(|()| None)),
            (None, None) => array.awaiting_growth.add(waiter),
        }
    }

    /// The number of elements, once the array has closed.
    pub(super) fn poll_length(&self, waiter: &Rc<State>) -> Poll<Result<usize, Absence>> {
        let Body::Array(array) = &mut *self.0.body.borrow_mut() else { return Poll::Ready(Ok(0)) };
        match array.closed {
            Some(absence) => Poll::Ready(self.completeness(absence).map(|()| array.order.len())),
            None => array.awaiting_close.add(waiter),
        }
    }

    fn completeness(&self, absence: Absence) -> Result<(), Absence> {
        if absence == Absence::Failed || !self.is_present() { Err(absence) } else { Ok(()) }
    }

    /// The elements so far, by key.
    pub(super) fn elements(&self) -> Vec<Node> {
        let Body::Array(array) = &*self.0.body.borrow() else { return Vec::new() };
        let mut elements = array.order.clone();
        elements.sort_by(|a, b| a.address().key.cmp(&b.address().key));
        elements
    }

    /// How many elements have appeared so far.
    pub(super) fn count(&self) -> usize {
        if let Body::Array(array) = &*self.0.body.borrow() { array.order.len() } else { 0 }
    }
}

/// The right to write a node. The node closes when the last holder lets go.
pub(super) struct Claim {
    pub(super) node: Node,
    /// Keeps the enclosing array open for as long as this part of it is.
    pub(super) parent: Option<Rc<Claim>>,
    pub(super) has_failed: Cell<bool>,
}

impl Claim {
    /// One claim for each field of a struct, or one for anything else.
    pub(super) fn on(node: &Node, parent: Option<&Rc<Claim>>) -> Vec<Rc<Claim>> {
        let claim = |node: &Node| {
            Rc::new(Claim {
                node: node.clone(),
                parent: parent.cloned(),
                has_failed: Cell::new(false),
            })
        };
        match node.shape() {
            Shape::Struct(record) => record.1.iter().map(claim).collect(),
            _ => vec![claim(node)],
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.node.close(if self.has_failed.get() { Absence::Failed } else { Absence::Unassigned });
    }
}
