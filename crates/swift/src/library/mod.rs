//! The built-in functions of both standard libraries.

pub(crate) mod arguments;
mod format;
mod legacy;
pub(crate) mod regex;
pub(crate) mod tables;
mod v2;

use std::rc::Rc;

use crate::types::Type;
use crate::value::{Value, bounded};

/// `import "stdlib.v2";` replaces the legacy library.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Library {
    #[default]
    Legacy,
    V2,
}

pub(crate) struct Function {
    /// `name(type, optional=type, ...) result`, as errors show it.
    pub(crate) signature: &'static str,
    pub(crate) body: Body,
}

type Computed<T = Value> = Result<T, String>;

/// What a function does with its arguments. All but the first four wait until those are complete.
pub(crate) enum Body {
    Filename,
    Filenames,
    Dirname,
    Length,
    Pure(fn(&[Value]) -> Computed),
    Print(fn(&[Value]) -> Computed<String>),
    /// Appends to the file that the first argument names.
    Append(fn(&[Value]) -> Computed<String>),
    /// An error ends the run even when errors are lazy.
    Assert(fn(&[Value]) -> Computed<()>),
    /// Parses the text of the file that the first argument is or names.
    Read(fn(&Type, &str, &[Value]) -> Computed),
    /// Gives the text of the file that the call returns.
    Write(fn(&[Value]) -> Computed<String>),
    Argument,
    Arguments,
    Environment,
    Exists,
    System,
}

const fn built_in(signature: &'static str, body: Body) -> Function {
    Function { signature, body }
}

const fn pure(signature: &'static str, compute: fn(&[Value]) -> Computed) -> Function {
    built_in(signature, Body::Pure(compute))
}

fn joined(values: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(separator)
}

/// Here alone, Swift/K writes a whole float without its `.0`.
fn concatenate(a: &[Value]) -> Computed {
    let piece = |value: &Value| match value {
        Value::Float(number) if number.fract() == 0.0 && number.abs() < 9e18 => {
            (*number as i64).to_string()
        }
        other => other.to_string(),
    };
    bounded(a.iter().map(piece).collect())
}

fn join_array(a: &[Value]) -> Computed {
    bounded(joined(a[0].entries().iter().map(|(_, item)| item), a[1].text()))
}

/// Gives `message`, if there is one, or else `otherwise`, unless the condition holds.
fn require(
    holds: bool,
    message: Option<&Value>,
    otherwise: impl FnOnce() -> String,
) -> Computed<()> {
    if holds {
        return Ok(());
    }
    Err(message
        .and_then(Value::given)
        .map_or_else(otherwise, |message| format!("assert failed: {message}")))
}

static COMMON: &[Function] = &[
    built_in("arg(string) string", Body::Argument),
    built_in("arg(string, string) string", Body::Argument),
    built_in("args(string) string[string]", Body::Arguments),
    built_in("filename(any) string", Body::Filename),
    built_in("filenames(any) string[]", Body::Filenames),
    built_in("dirname(any) string", Body::Dirname),
    built_in("length(any) int", Body::Length),
    built_in(
        "trace(...)",
        Body::Print(|a| Ok(format!("SwiftScript trace: {}\n", joined(a, ", ")))),
    ),
    built_in(
        "assert(boolean, msg=string)",
        Body::Assert(|a| require(a[0].is_true(), a.get(1), || "assert failed".into())),
    ),
    pure("strcat(...) string", concatenate),
    pure("toString(any) string", |a| Ok(a[0].to_string().into())),
    pure("toFloat(float) float", |a| Ok(a[0].clone())),
];

impl Library {
    fn functions(self) -> impl Iterator<Item = &'static Function> {
        COMMON.iter().chain(if self == Library::V2 { v2::FUNCTIONS } else { legacy::FUNCTIONS })
    }

    pub(crate) fn named(self, name: &str) -> impl Iterator<Item = &'static Function> {
        self.functions().filter(move |function| {
            function.signature.strip_prefix(name).is_some_and(|rest| rest.starts_with('('))
        })
    }

    pub(crate) fn names<'a>(self) -> impl Iterator<Item = &'a str> {
        self.functions().map(|function| function.name())
    }
}

fn parse_type(text: &str) -> Type {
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
    fn piece(&self, number: usize) -> &'static str {
        self.signature.split(['(', ')']).nth(number).unwrap_or_default().trim()
    }

    pub(crate) fn name(&self) -> &'static str {
        self.piece(0)
    }

    /// Each parameter's type, with a name if it is optional.
    pub(crate) fn parameters(&self) -> impl Iterator<Item = (&'static str, Type)> {
        let written = self.piece(1).split(", ").filter(|text| *text != "...");
        written
            .map(|text| text.split_once('=').unwrap_or(("", text)))
            .map(|(name, ty)| (name, parse_type(ty)))
    }

    /// `any` is whatever type the call is assigned to.
    pub(crate) fn result(&self) -> Option<Type> {
        Some(self.piece(2)).filter(|text| !text.is_empty()).map(parse_type)
    }

    pub(crate) fn has_effects(&self) -> bool {
        matches!(self.body, Body::Read(_) | Body::Write(_) | Body::Exists | Body::System)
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
