//! What a built-in function is: a signature and a body.

use std::rc::Rc;

use crate::error::Computed;
use crate::types::Type;
use crate::value::Value;

/// One overload of a built-in function.
pub(crate) struct Function {
    /// `name(type, optional=type, ...) result`, as errors show it.
    pub(crate) signature: &'static str,
    pub(crate) body: Body,
}

/// What a function does with its arguments. All but the first four wait until those are complete.
pub(crate) enum Body {
    Filename,
    Filenames,
    Dirname,
    Length,
    /// Computes the result from the arguments alone.
    Pure(fn(&[Value]) -> Computed<Value>),
    /// Gives the text to print.
    Print(fn(&[Value]) -> Computed<String>),
    /// Appends to the file that the first argument names.
    Append(fn(&[Value]) -> Computed<String>),
    /// An error ends the run even when errors are lazy.
    Assert(fn(&[Value]) -> Computed<()>),
    /// Parses the text of the file that the first argument is or names.
    Read(fn(&Type, &str, &[Value]) -> Computed<Value>),
    /// Gives the text of the file that the call returns.
    Write(fn(&[Value]) -> Computed<String>),
    /// `arg`: one of the script's command-line arguments.
    Argument,
    /// `args`: the script's command-line arguments, parsed by a format.
    Arguments,
    /// `getEnv`: an environment variable.
    Environment,
    /// Java's `System.getProperty`.
    Property,
    /// Java's `Math.random`.
    Random,
    /// `exists`: whether a file exists.
    Exists,
    /// `system`: runs a shell command, and gives what it prints.
    System,
}

pub(super) const fn built_in(signature: &'static str, body: Body) -> Function {
    Function { signature, body }
}

pub(super) const fn pure(
    signature: &'static str,
    compute: fn(&[Value]) -> Computed<Value>,
) -> Function {
    built_in(signature, Body::Pure(compute))
}

/// The type that a signature spells as `text`.
pub(super) fn parse_type(text: &str) -> Type {
    if let Some((item, key)) = text.strip_suffix(']').and_then(|text| text.split_once('[')) {
        return Type::array(
            if key.is_empty() { Type::Int } else { parse_type(key) },
            parse_type(item),
        );
    }
    match text {
        "int" => Type::Int,
        "float" => Type::Float,
        "string" => Type::Text,
        "boolean" => Type::Bool,
        "file" => Type::File(Rc::default()),
        _ => Type::Unknown,
    }
}

impl Function {
    /// The name, the parameters or the result, which are pieces 0, 1 and 2 of the signature.
    fn piece(&self, number: usize) -> &'static str {
        self.signature.split(['(', ')']).nth(number).unwrap_or_default().trim()
    }

    pub(crate) fn name(&self) -> &'static str {
        self.piece(0)
    }

    /// Each parameter's type, with a name if it is optional.
    pub(crate) fn parameters(&self) -> impl Iterator<Item = (&'static str, Type)> {
        let written = self.piece(1).split(", ").filter(|text| !matches!(*text, "" | "..."));
        written
            .map(|text| text.split_once('=').unwrap_or(("", text)))
            .map(|(name, ty)| (name, parse_type(ty)))
    }

    /// `any` is whatever type the call is assigned to.
    pub(crate) fn result(&self) -> Option<Type> {
        Some(self.piece(2)).filter(|text| !text.is_empty()).map(parse_type)
    }

    /// Whether a call must be a statement of its own, so that it is evaluated exactly once.
    pub(crate) fn has_effects(&self) -> bool {
        matches!(
            self.body,
            Body::Read(_) | Body::Write(_) | Body::Exists | Body::System | Body::Random
        )
    }

    /// What the first argument should be, if `ty` will not do in a way the signature cannot say.
    pub(crate) fn refuses(&self, ty: &Type) -> Option<&'static str> {
        match self.body {
            Body::Filename | Body::Filenames | Body::Dirname if !ty.has_files() => Some("files"),
            Body::Length if !matches!(ty, Type::Array(_) | Type::Text) => {
                Some("an array or a string")
            }
            Body::Read(_) | Body::Exists if !matches!(ty, Type::File(_) | Type::Text) => {
                Some("a file or its name")
            }
            _ if self.name() == "toint" && !matches!(ty, Type::Text | Type::Float) => {
                Some("a string or a float")
            }
            _ => None,
        }
    }
}
