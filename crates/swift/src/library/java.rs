//! The static methods of Java that scripts reach through `java("class", "method", ...)`.
//!
//! There is no Java here. Each method is a built-in function with the name `class.method`.

use super::function::{Body, Function, built_in, pure};
use super::v2::{parse_int, round};
use crate::types::Type;
use crate::value::Value;

/// A method of `Math` from one float to another.
macro_rules! math {
    ($name:literal, $function:expr) => {
        pure(concat!("Math.", $name, "(float) float"), |args| Ok($function(args[0].float()).into()))
    };
}

static METHODS: &[Function] = &[
    built_in("System.getProperty(string, default=string) string", Body::Property),
    built_in("System.getenv(string) string", Body::Environment),
    built_in("Math.random() float", Body::Random),
    math!("sin", f64::sin),
    math!("cos", f64::cos),
    math!("tan", f64::tan),
    math!("asin", f64::asin),
    math!("acos", f64::acos),
    math!("atan", f64::atan),
    math!("sinh", f64::sinh),
    math!("cosh", f64::cosh),
    math!("tanh", f64::tanh),
    math!("exp", f64::exp),
    math!("expm1", f64::exp_m1),
    math!("log", f64::ln),
    math!("log10", f64::log10),
    math!("log1p", f64::ln_1p),
    math!("sqrt", f64::sqrt),
    math!("cbrt", f64::cbrt),
    math!("ceil", f64::ceil),
    math!("floor", f64::floor),
    math!("rint", f64::round_ties_even),
    math!("abs", f64::abs),
    math!("signum", |number: f64| if number == 0.0 { number } else { number.signum() }),
    math!("toRadians", f64::to_radians),
    math!("toDegrees", f64::to_degrees),
    pure("Math.round(float) int", |args| Ok((round(args[0].float()) as i32).into())),
    pure("Math.abs(int) int", |args| Ok(args[0].int().wrapping_abs().into())),
    pure("Math.min(int, int) int", |args| Ok(args[0].int().min(args[1].int()).into())),
    pure("Math.max(int, int) int", |args| Ok(args[0].int().max(args[1].int()).into())),
    pure("Math.min(float, float) float", |args| Ok(args[0].float().min(args[1].float()).into())),
    pure("Math.max(float, float) float", |args| Ok(args[0].float().max(args[1].float()).into())),
    pure("Math.pow(float, float) float", |args| Ok(args[0].float().powf(args[1].float()).into())),
    pure("Math.atan2(float, float) float", |args| {
        Ok(args[0].float().atan2(args[1].float()).into())
    }),
    pure("Math.hypot(float, float) float", |args| {
        Ok(args[0].float().hypot(args[1].float()).into())
    }),
    pure("Integer.parseInt(string, base=int) int", parse_int),
    pure("Double.parseDouble(string) float", |args| Value::parse(&Type::Float, args[0].text())),
    pure("Float.parseFloat(string) float", |args| Value::parse(&Type::Float, args[0].text())),
];

/// The overloads of a method. `class` may have `java.lang.` in front.
pub(crate) fn overloads(class: &str, method: &str) -> impl Iterator<Item = &'static Function> {
    let name = format!("{}.{method}", class.trim_start_matches("java.lang."));
    METHODS.iter().filter(move |function| function.name() == name)
}

/// Every method, as `class.method`.
pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    METHODS.iter().map(Function::name)
}
