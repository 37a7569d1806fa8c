//! The types of the language.

use std::fmt;
use std::rc::Rc;

use crate::key::Key;

/// The type of a variable or an expression.
#[derive(Clone, Debug)]
pub(crate) enum Type {
    Int,
    Float,
    Text,
    Bool,
    /// Carries no data, and only makes one app wait for another.
    External,
    /// The key of an array that is filled by `<<`.
    Auto,
    /// A type declared as `type NAME;`, with that name.
    File(Rc<String>),
    Array(Rc<ArrayType>),
    Struct(Rc<StructType>),
    /// Fits everywhere: the elements of `[]`, and whatever an error was already reported for.
    Unknown,
}

/// The types of an array's keys and of its elements.
#[derive(Debug)]
pub(crate) struct ArrayType {
    pub(crate) key: Type,
    pub(crate) item: Type,
}

/// A type declared as `type NAME { ... }`, with its fields in the order written.
#[derive(Debug)]
pub(crate) struct StructType {
    pub(crate) name: String,
    pub(crate) fields: Vec<(Rc<String>, Type)>,
}

impl StructType {
    /// The position and type of the field called `name`.
    pub(crate) fn field(&self, name: &str) -> Option<(usize, &Type)> {
        self.fields.iter().position(|(field, _)| **field == name).map(|at| (at, &self.fields[at].1))
    }

    pub(crate) fn field_names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|(name, _)| name.as_str())
    }
}

impl Type {
    pub(crate) fn array(key: Type, item: Type) -> Type {
        Type::Array(Rc::new(ArrayType { key, item }))
    }

    /// An array with `int` keys.
    pub(crate) fn list(item: Type) -> Type {
        Type::array(Type::Int, item)
    }

    /// Whether the two are the same type, as far as is known.
    pub(crate) fn matches(&self, other: &Type) -> bool {
        match (self, other) {
            (Type::Unknown, _) | (_, Type::Unknown) => true,
            // A nameless file type is that of a written file that is given no variable.
            (Type::File(a), Type::File(b)) => a == b || a.is_empty() || b.is_empty(),
            (Type::Array(a), Type::Array(b)) => a.key.matches(&b.key) && a.item.matches(&b.item),
            (Type::Struct(a), Type::Struct(b)) => Rc::ptr_eq(a, b),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }

    pub(crate) fn is_primitive(&self) -> bool {
        matches!(self, Type::Int | Type::Float | Type::Text | Type::Bool | Type::Unknown)
    }

    pub(crate) fn is_number(&self) -> bool {
        matches!(self, Type::Int | Type::Float | Type::Unknown)
    }

    pub(crate) fn is_composite(&self) -> bool {
        matches!(self, Type::Array(_) | Type::Struct(_))
    }

    /// Whether any leaf of this type passes `test`.
    pub(crate) fn has_leaf(&self, test: fn(&Type) -> bool) -> bool {
        match self {
            Type::Array(array) => array.item.has_leaf(test),
            Type::Struct(struct_type) => {
                struct_type.fields.iter().any(|(_, field)| field.has_leaf(test))
            }
            leaf => test(leaf),
        }
    }

    pub(crate) fn has_files(&self) -> bool {
        self.has_leaf(|leaf| matches!(leaf, Type::File(_) | Type::Unknown))
    }

    /// Whether `path` leads to a file.
    pub(crate) fn has_file_at(&self, path: &[Key]) -> bool {
        match (self, path) {
            (Type::File(_), []) => true,
            (Type::Struct(struct_type), [Key::Field(name), rest @ ..]) => {
                struct_type.field(name).is_some_and(|(_, field)| field.has_file_at(rest))
            }
            (Type::Array(array), [key, rest @ ..]) => {
                !matches!(key, Key::Field(_)) && array.item.has_file_at(rest)
            }
            _ => false,
        }
    }

    /// How many levels of arrays and structs the type has.
    pub(crate) fn depth(&self) -> usize {
        match self {
            Type::Array(array) => array.item.depth() + 1,
            Type::Struct(struct_type) => {
                struct_type.fields.iter().map(|(_, field)| field.depth() + 1).max().unwrap_or(0)
            }
            _ => 0,
        }
    }

    /// How many leaves the type has when every array has one element.
    pub(crate) fn leaf_count(&self) -> usize {
        match self {
            Type::Array(array) => array.item.leaf_count(),
            Type::Struct(struct_type) => {
                struct_type.fields.iter().map(|(_, field)| field.leaf_count()).sum()
            }
            _ => 1,
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut base = self;
        let mut dimensions = String::new();
        while let Type::Array(array) = base {
            match array.key {
                Type::Int | Type::Unknown => dimensions.push_str("[]"),
                _ => dimensions.push_str(&format!("[{}]", array.key)),
            }
            base = &array.item;
        }
        let name = match base {
            Type::Int => "int",
            Type::Float => "float",
            Type::Text => "string",
            Type::Bool => "boolean",
            Type::External => "external",
            Type::Auto => "auto",
            Type::File(name) if name.is_empty() => "file",
            Type::File(name) => name,
            Type::Struct(struct_type) => &struct_type.name,
            Type::Array(_) | Type::Unknown => "any",
        };
        write!(out, "{name}{dimensions}")
    }
}
