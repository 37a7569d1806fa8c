//! The functions that the legacy library and `stdlib.v2` both have, and their shared helpers.

use super::function::{Body, Function, built_in, pure};
use crate::error::{Computed, ValueError};
use crate::value::{Value, bounded};

pub(super) fn joined(values: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(separator)
}

/// `strcat`. In this function alone, Swift/K writes a whole float without its `.0`.
fn concatenate(args: &[Value]) -> Computed<Value> {
    let piece = |value: &Value| match value {
        Value::Float(number) if number.fract() == 0.0 && number.abs() < 9e18 => {
            (*number as i64).to_string()
        }
        other => other.to_string(),
    };
    bounded(args.iter().map(piece).collect())
}

pub(super) fn join_array(args: &[Value]) -> Computed<Value> {
    bounded(joined(args[0].entries().map(|(_, item)| item), args[1].text()))
}

/// Fails unless the condition holds: with the script's `message` if it gave one.
pub(super) fn require(
    holds: bool,
    message: Option<&Value>,
    otherwise: impl FnOnce() -> ValueError,
) -> Computed<()> {
    match message.and_then(Value::given) {
        _ if holds => Ok(()),
        Some(message) => Err(ValueError::AssertionWithMessage(message.to_string())),
        None => Err(otherwise()),
    }
}

pub(super) static FUNCTIONS: &[Function] = &[
    built_in("arg(string) string", Body::Argument),
    built_in("arg(string, string) string", Body::Argument),
    built_in("args(string) string[string]", Body::Arguments),
    built_in("filename(any) string", Body::Filename),
    built_in("filenames(any) string[]", Body::Filenames),
    built_in("dirname(any) string", Body::Dirname),
    built_in("length(any) int", Body::Length),
    built_in(
        "trace(...)",
        Body::Print(|args| Ok(format!("SwiftScript trace: {}\n", joined(args, ", ")))),
    ),
    built_in(
        "assert(boolean, msg=string)",
        Body::Assert(|args| require(args[0].is_true(), args.get(1), || ValueError::Assertion)),
    ),
    pure("strcat(...) string", concatenate),
    pure("toString(any) string", |args| Ok(args[0].to_string().into())),
    pure("toFloat(float) float", |args| Ok(args[0].clone())),
];
