//! Values that are complete, and the keys that lead into them.

use std::fmt::{self, Write};
use std::rc::Rc;

use crate::digest::Digest;
use crate::file::File;
use crate::syntax::ast::Operator;
use crate::syntax::lexer::quote;
use crate::types::StructType;

/// Sixteen bytes, since arrays hold millions.
#[derive(Clone)]
pub(crate) enum Value {
    /// No value: an optional argument left out, or what a function without a result gives.
    Nothing,
    Int(i32),
    Float(f64),
    Bool(bool),
    Text(Rc<String>),
    Auto(Rc<AutoKey>),
    /// Carries the version of the task that set it.
    External(u64),
    File(File),
    /// Sorted by key.
    Array(Rc<Vec<(Key, Value)>>),
    Struct(Rc<(Rc<StructType>, Vec<Value>)>),
}

/// Where an element was appended. It does not depend on timing, so every run orders them alike.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AutoKey {
    pub(crate) statement: u32,
    pub(crate) iteration: i32,
    pub(crate) scope: Digest,
}

/// One step into an array or a struct.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Key {
    Int(i32),
    /// The bits of a float, rearranged to sort as the float does.
    Float(i64),
    Bool(bool),
    Text(Rc<String>),
    Auto(Rc<AutoKey>),
    Field(Rc<String>),
}

/// Its own inverse.
fn sortable(bits: i64) -> i64 {
    bits ^ (((bits >> 63) as u64) >> 1) as i64
}

impl Key {
    pub(crate) fn value(&self) -> Value {
        match self {
            Key::Int(number) => Value::Int(*number),
            Key::Float(bits) => Value::Float(f64::from_bits(sortable(*bits) as u64)),
            Key::Bool(truth) => Value::Bool(*truth),
            Key::Text(text) | Key::Field(text) => Value::Text(text.clone()),
            Key::Auto(key) => Value::Auto(key.clone()),
        }
    }

    pub(crate) fn mix_into(&self, digest: Digest) -> Digest {
        match self {
            Key::Int(number) => digest.number(*number as u64),
            other => digest.text(&other.value().to_string()),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Key::Field(name) => write!(out, ".{name}"),
            index => write!(out, "[{}]", index.value().literal()),
        }
    }
}

/// `[0].name`, or `$` for no step at all.
pub(crate) fn path_text(path: &[Key]) -> String {
    if path.is_empty() { "$".into() } else { path.iter().map(Key::to_string).collect() }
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

    pub(crate) fn entries(&self) -> &[(Key, Value)] {
        if let Value::Array(entries) = self { entries } else { &[] }
    }

    pub(crate) fn given(&self) -> Option<&Value> {
        (!matches!(self, Value::Nothing)).then_some(self)
    }

    pub(crate) fn key(&self) -> Key {
        match self {
            // Adding zero turns -0.0 into 0.0.
            Value::Float(number) => Key::Float(sortable((number + 0.0).to_bits() as i64)),
            Value::Bool(truth) => Key::Bool(*truth),
            Value::Text(text) => Key::Text(text.clone()),
            Value::Auto(key) => Key::Auto(key.clone()),
            other => Key::Int(other.int()),
        }
    }

    /// The elements or fields one step down.
    pub(crate) fn parts(&self) -> Vec<(Key, Value)> {
        let Value::Struct(record) = self else { return self.entries().to_vec() };
        let keys = record.0.fields.iter().map(|(name, _)| Key::Field(name.clone()));
        keys.zip(record.1.iter().cloned()).collect()
    }

    pub(crate) fn part(&self, key: &Key) -> Option<&Value> {
        if let (Value::Struct(record), Key::Field(name)) = (self, key) {
            return record.0.field(name).map(|(at, _)| &record.1[at]);
        }
        let entries = self.entries();
        entries.binary_search_by(|(other, _)| other.cmp(key)).ok().map(|at| &entries[at].1)
    }

    /// Visits every leaf, row by row.
    pub(crate) fn each_leaf(&self, visit: &mut impl FnMut(&Value)) {
        match self {
            Value::Array(entries) => entries.iter().for_each(|(_, item)| item.each_leaf(visit)),
            Value::Struct(record) => record.1.iter().for_each(|field| field.each_leaf(visit)),
            leaf => visit(leaf),
        }
    }

    /// Visits every leaf with the path that leads to it.
    pub(crate) fn each_path(&self, path: &mut Vec<Key>, visit: &mut impl FnMut(&[Key], &Value)) {
        if !matches!(self, Value::Array(_) | Value::Struct(_)) {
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
        const SHOWN: usize = 4;
        match self {
            Value::Array(entries) => {
                let mut shown: Vec<_> =
                    entries.iter().take(SHOWN).map(|(_, item)| item.summary()).collect();
                if entries.len() > SHOWN {
                    shown.push(format!("... {} in all", entries.len()));
                }
                format!("[{}]", shown.join(", "))
            }
            Value::Struct(_) => {
                let fields = self
                    .parts()
                    .into_iter()
                    .map(|(key, field)| format!("{}: {}", key.value(), field.summary()));
                format!("{{{}}}", fields.collect::<Vec<_>>().join(", "))
            }
            Value::Text(text) if text.len() > 1000 => format!("{:.1000}...", quote(text)),
            other => other.literal(),
        }
    }

    /// `self OPERATOR right`, for operands that the checker allowed.
    pub(crate) fn apply(&self, operator: Operator, right: &Value) -> Result<Value, String> {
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
                return Err("division by zero".into());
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

/// The longest string. A loop that doubles one gets an error, not the whole machine's memory.
pub(crate) const MAX_TEXT: usize = 256 << 20;

pub(crate) fn bounded(text: String) -> Result<Value, String> {
    if text.len() > MAX_TEXT {
        return Err(format!("this string is longer than {} MiB", MAX_TEXT >> 20));
    }
    Ok(text.into())
}

/// Writes a float as Java does, since the text ends up in file names and arguments.
fn write_float(out: &mut fmt::Formatter<'_>, number: f64) -> fmt::Result {
    if number.is_infinite() {
        return out.write_str(if number > 0.0 { "Infinity" } else { "-Infinity" });
    }
    if number.is_nan() || number == 0.0 || (1e-3..1e7).contains(&number.abs()) {
        return write!(out, "{number:?}");
    }
    let text = format!("{number:E}");
    out.write_str(&if text.contains('.') { text } else { text.replace('E', ".0E") })
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Nothing => Ok(()),
            Value::Int(number) => number.fmt(out),
            Value::Float(number) => write_float(out, *number),
            Value::Bool(truth) => truth.fmt(out),
            Value::Text(text) => out.write_str(text),
            Value::Auto(key) => write!(out, "{:016x}", key.scope.short()),
            Value::External(_) => out.write_str("<external>"),
            Value::File(file) => out.write_str(&file.name()),
            Value::Array(_) | Value::Struct(_) => {
                out.write_char('{')?;
                for (at, (key, part)) in self.parts().iter().enumerate() {
                    write!(out, "{}{} = {part}", if at == 0 { "" } else { ", " }, key.value())?;
                }
                out.write_char('}')
            }
        }
    }
}
