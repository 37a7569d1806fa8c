//! Values that are complete, as opposed to variables that are still being filled.

use std::fmt::{self, Write};
use std::rc::Rc;

use crate::digest::Digest;
use crate::error::{Computed, ValueError};
use crate::file::File;
use crate::key::{AutoKey, FloatKey, Key};
use crate::limits::MAX_TEXT_BYTES;
use crate::literal::{JavaFloat, quote};
use crate::rows::Rows;
use crate::syntax::ast::Operator;
use crate::types::{StructType, Type};

/// A value of any type. It takes sixteen bytes, since arrays hold millions.
#[derive(Clone)]
pub(crate) enum Value {
    /// No value: an optional argument left out, or what a function without a result gives.
    Nothing,
    Int(i32),
    Float(f64),
    Bool(bool),
    Text(Rc<String>),
    /// The key that `<<` gave an element which it appended. Scripts call its type `auto`.
    Auto(Rc<AutoKey>),
    /// Says that a task has finished, and holds the id of that task.
    External(Rc<Digest>),
    File(File),
    /// The elements, sorted by key.
    Array(Rc<Vec<(Key, Value)>>),
    /// An array that was read from a table. Its keys count from zero.
    Rows(Rc<Rows>),
    Struct(Rc<StructValue>),
}

/// A struct's type, and the value of each of its fields in order.
pub(crate) struct StructValue {
    pub(crate) struct_type: Rc<StructType>,
    pub(crate) fields: Vec<Value>,
}

impl From<&Key> for Value {
    fn from(key: &Key) -> Value {
        match key {
            Key::Int(number) => Value::Int(*number),
            Key::Float(key) => Value::Float(key.number()),
            Key::Bool(truth) => Value::Bool(*truth),
            Key::Text(text) | Key::Field(text) => Value::Text(text.clone()),
            Key::Auto(key) => Value::Auto(key.clone()),
        }
    }
}

macro_rules! value_from {
    ($($from:ty => $make:expr),*) => {$(
        impl From<$from> for Value {
            fn from(plain: $from) -> Value {
                $make(plain)
            }
        }
    )*};
}

value_from!(i32 => Value::Int, f64 => Value::Float, bool => Value::Bool,
    String => |text| Value::Text(Rc::new(text)), &str => |text: &str| Value::Text(Rc::new(text.into())));

impl Value {
    /// The primitive value of type `ty` that `text` spells.
    pub(crate) fn parse(ty: &Type, text: &str) -> Computed<Value> {
        let word = text.trim();
        let word = word.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')).unwrap_or(word);
        let value = match ty {
            // `3.0` counts as an int: pandas writes that for 3 in a column with a missing value.
            Type::Int => word.strip_suffix(".0").unwrap_or(word).parse().ok().map(Value::Int),
            Type::Float => word.parse().ok().map(Value::Float),
            Type::Bool => word.to_lowercase().parse().ok().map(Value::Bool),
            Type::Text | Type::Unknown => Some(text.into()),
            _ => None,
        };
        value.ok_or_else(|| ValueError::WrongType { wanted: ty.clone(), found: word.into() })
    }

    pub(crate) fn structure(struct_type: &Rc<StructType>, fields: Vec<Value>) -> Value {
        Value::Struct(Rc::new(StructValue { struct_type: struct_type.clone(), fields }))
    }

    /// The row at `position`, which must exist.
    pub(crate) fn row(rows: &Rows, position: usize) -> Value {
        let parse = |ty, cell| Value::parse(ty, cell).unwrap_or(Value::Nothing);
        let mut cells = rows.cells(position);
        let Type::Struct(struct_type) = rows.item() else {
            return parse(rows.item(), cells.next().unwrap_or_default());
        };
        let fields = struct_type.fields.iter().zip(cells).map(|((_, ty), cell)| parse(ty, cell));
        Value::structure(struct_type, fields.collect())
    }

    /// An array of `items`, with keys that count from zero.
    pub(crate) fn list<T: Into<Value>>(items: impl IntoIterator<Item = T>) -> Value {
        Value::Array(Rc::new((0..).map(Key::Int).zip(items.into_iter().map(Into::into)).collect()))
    }

    // The checker has established the type wherever these accessors are used.

    pub(crate) fn int(&self) -> i32 {
        if let Value::Int(number) = self { *number } else { 0 }
    }

    pub(crate) fn float(&self) -> f64 {
        if let Value::Float(number) = self { *number } else { self.int().into() }
    }

    pub(crate) fn is_true(&self) -> bool {
        matches!(self, Value::Bool(true)) || self.int() != 0
    }

    pub(crate) fn text(&self) -> &str {
        if let Value::Text(text) = self { text } else { "" }
    }

    /// How many elements an array has.
    pub(crate) fn element_count(&self) -> usize {
        match self {
            Value::Array(entries) => entries.len(),
            Value::Rows(rows) => rows.len(),
            _ => 0,
        }
    }

    /// The elements of an array, in the order of their keys.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (Key, Value)> {
        (0..self.element_count()).map(move |position| match self {
            Value::Array(entries) => entries[position].clone(),
            Value::Rows(rows) => (Key::Int(position as i32), Value::row(rows, position)),
            _ => unreachable!("only arrays have elements"),
        })
    }

    pub(crate) fn is_composite(&self) -> bool {
        matches!(self, Value::Array(_) | Value::Rows(_) | Value::Struct(_))
    }

    /// This value, unless it is an optional argument that was left out.
    pub(crate) fn given(&self) -> Option<&Value> {
        match self {
            Value::Nothing => None,
            given => Some(given),
        }
    }

    /// This primitive as the key of an array.
    pub(crate) fn key(&self) -> Key {
        match self {
            Value::Float(number) => Key::Float(FloatKey::new(*number)),
            Value::Bool(truth) => Key::Bool(*truth),
            Value::Text(text) => Key::Text(text.clone()),
            Value::Auto(key) => Key::Auto(key.clone()),
            other => Key::Int(other.int()),
        }
    }

    /// The elements or fields one step down.
    pub(crate) fn parts(&self) -> Vec<(Key, Value)> {
        let Value::Struct(structure) = self else { return self.entries().collect() };
        let keys = structure.struct_type.fields.iter().map(|(name, _)| Key::Field(name.clone()));
        keys.zip(structure.fields.iter().cloned()).collect()
    }

    /// The element or field under `key`, if there is one.
    pub(crate) fn part(&self, key: &Key) -> Option<Value> {
        match (self, key) {
            (Value::Struct(structure), Key::Field(name)) => {
                let (position, _) = structure.struct_type.field(name)?;
                Some(structure.fields[position].clone())
            }
            (Value::Array(entries), _) => {
                let position = entries.binary_search_by(|(other, _)| other.cmp(key)).ok()?;
                Some(entries[position].1.clone())
            }
            (Value::Rows(rows), Key::Int(index)) => {
                let position = usize::try_from(*index).ok().filter(|it| *it < rows.len())?;
                Some(Value::row(rows, position))
            }
            _ => None,
        }
    }

    /// Visits every value within this one that is neither an array nor a struct: elements in the
    /// order of their keys, and fields in the order of their declaration.
    pub(crate) fn each_leaf(&self, visit: &mut impl FnMut(&Value)) {
        match self {
            Value::Array(_) | Value::Rows(_) => {
                for (_, item) in self.entries() {
                    item.each_leaf(visit);
                }
            }
            Value::Struct(structure) => {
                for field in &structure.fields {
                    field.each_leaf(visit);
                }
            }
            leaf => visit(leaf),
        }
    }

    /// Extends the hash `digest` with this value. A file is hashed by its name, not its contents.
    /// An array's keys are left out, since an app's commands see only its elements.
    pub(crate) fn mix_into(&self, digest: Digest) -> Digest {
        let mut digest = digest.number(self.element_count() as u64);
        self.each_leaf(&mut |leaf| {
            digest = match leaf {
                Value::External(task) => digest.number(task.short()),
                Value::Text(text) => digest.text(text),
                Value::File(file) => digest.text(&file.name()),
                other => digest.text(&other.to_string()),
            };
        });
        digest
    }

    /// Visits every leaf with the path that leads to it.
    pub(crate) fn each_path(&self, path: &mut Vec<Key>, visit: &mut impl FnMut(&[Key], &Value)) {
        if !self.is_composite() {
            return visit(path, self);
        }
        for (key, part) in self.parts() {
            path.push(key);
            part.each_path(path, visit);
            path.pop();
        }
    }

    /// As a script would write it.
    pub(crate) fn literal(&self) -> String {
        if let Value::Text(text) = self { quote(text) } else { self.to_string() }
    }

    /// A short form for people: long arrays and strings are cut.
    pub(crate) fn summary(&self) -> String {
        const ELEMENTS_SHOWN: usize = 4;
        match self {
            Value::Array(_) | Value::Rows(_) => {
                let mut shown: Vec<_> =
                    self.entries().take(ELEMENTS_SHOWN).map(|(_, item)| item.summary()).collect();
                if self.element_count() > ELEMENTS_SHOWN {
                    shown.push(format!("... {} in all", self.element_count()));
                }
                format!("[{}]", shown.join(", "))
            }
            Value::Struct(_) => {
                let fields = self
                    .parts()
                    .into_iter()
                    .map(|(key, field)| format!("{}: {}", key.plain_text(), field.summary()));
                format!("{{{}}}", fields.collect::<Vec<_>>().join(", "))
            }
            Value::Text(text) if text.len() > 1000 => format!("{:.1000}...", quote(text)),
            Value::File(file) => file.name(),
            other => other.literal(),
        }
    }

    /// `self OPERATOR right`, for operands that the checker allowed.
    pub(crate) fn apply(&self, operator: Operator, right: &Value) -> Computed<Value> {
        use Operator::*;
        let order = || match (self, right) {
            (Value::Int(_) | Value::Float(_), _) => self.float().partial_cmp(&right.float()),
            _ => Some(self.key().cmp(&right.key())),
        };
        Ok(match (operator, self, right) {
            (Or, ..) => (self.is_true() || right.is_true()).into(),
            (And, ..) => (self.is_true() && right.is_true()).into(),
            (Equal, ..) => order().is_some_and(|order| order.is_eq()).into(),
            (NotEqual, ..) => order().is_none_or(|order| order.is_ne()).into(),
            (Less, ..) => order().is_some_and(|order| order.is_lt()).into(),
            (Greater, ..) => order().is_some_and(|order| order.is_gt()).into(),
            (AtMost, ..) => order().is_some_and(|order| order.is_le()).into(),
            (AtLeast, ..) => order().is_some_and(|order| order.is_ge()).into(),
            (Add, Value::Text(_), _) | (Add, _, Value::Text(_)) => {
                bounded(format!("{self}{right}"))?
            }
            (Quotient | Remainder, ..) if right.float() == 0.0 => {
                return Err(ValueError::DivisionByZero);
            }
            (Add, Value::Int(a), Value::Int(b)) => a.wrapping_add(*b).into(),
            (Subtract, Value::Int(a), Value::Int(b)) => a.wrapping_sub(*b).into(),
            (Multiply, Value::Int(a), Value::Int(b)) => a.wrapping_mul(*b).into(),
            (Quotient, Value::Int(a), Value::Int(b)) => a.wrapping_div(*b).into(),
            (Remainder, Value::Int(a), Value::Int(b)) => a.wrapping_rem(*b).into(),
            (Add, ..) => (self.float() + right.float()).into(),
            (Subtract, ..) => (self.float() - right.float()).into(),
            (Multiply, ..) => (self.float() * right.float()).into(),
            (Divide, ..) => (self.float() / right.float()).into(),
            (Quotient, ..) => ((self.float() / right.float()) as i32).into(),
            (Remainder, ..) => (self.float() % right.float()).into(),
        })
    }
}

/// `text` as a value, unless it is longer than a string may be.
pub(crate) fn bounded(text: String) -> Computed<Value> {
    if text.len() > MAX_TEXT_BYTES {
        return Err(ValueError::TextTooLong);
    }
    Ok(text.into())
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Nothing => Ok(()),
            Value::Int(number) => number.fmt(out),
            Value::Float(number) => JavaFloat(*number).fmt(out),
            Value::Bool(truth) => truth.fmt(out),
            Value::Text(text) => out.write_str(text),
            Value::Auto(key) => key.fmt(out),
            Value::External(_) => out.write_str("<external>"),
            Value::File(file) => out.write_str(&file.name()),
            Value::Array(_) | Value::Rows(_) | Value::Struct(_) => {
                out.write_char('{')?;
                for (at, (key, part)) in self.parts().iter().enumerate() {
                    write!(
                        out,
                        "{}{} = {part}",
                        if at == 0 { "" } else { ", " },
                        key.plain_text()
                    )?;
                }
                out.write_char('}')
            }
        }
    }
}
