//! The library of `import "stdlib.v2";`.

use std::ops::Range;

use super::tables::{BLANKS, convert, read_paths, read_table, write_paths, write_table};
use super::{Body, Computed, Function, built_in, join_array, pure, regex, require};
use crate::digest::Digest;
use crate::types::Type;
use crate::value::{Value, bounded};

macro_rules! real {
    ($name:literal, $function:expr) => {
        pure(concat!($name, "(float) float"), |a| Ok($function(a[0].float()).into()))
    };
}

const EQUAL: Body = Body::Assert(|a| compare(a, a[0].key() == a[1].key(), "is not equal to"));
const LESS: Body = Body::Assert(|a| compare(a, a[0].float() < a[1].float(), "is not less than"));
const AT_MOST: Body = Body::Assert(|a| compare(a, a[0].float() <= a[1].float(), "is more than"));

pub(super) static FUNCTIONS: &[Function] = &[
    real!("sin", f64::sin),
    real!("cos", f64::cos),
    real!("tan", f64::tan),
    real!("asin", f64::asin),
    real!("acos", f64::acos),
    real!("atan", f64::atan),
    real!("exp", f64::exp),
    real!("ln", f64::ln),
    real!("log10", f64::log10),
    real!("sqrt", f64::sqrt),
    real!("cbrt", f64::cbrt),
    real!("ceil", f64::ceil),
    real!("floor", f64::floor),
    real!("round", round),
    real!("abs", f64::abs),
    pure("atan2(float, float) float", |a| Ok(a[0].float().atan2(a[1].float()).into())),
    pure("log(float, float) float", |a| Ok(a[0].float().log(a[1].float()).into())),
    pure("pow(float, float) float", |a| Ok(a[0].float().powf(a[1].float()).into())),
    pure("min(int, int) int", |a| Ok(a[0].int().min(a[1].int()).into())),
    pure("min(float, float) float", |a| Ok(a[0].float().min(a[1].float()).into())),
    pure("max(int, int) int", |a| Ok(a[0].int().max(a[1].int()).into())),
    pure("max(float, float) float", |a| Ok(a[0].float().max(a[1].float()).into())),
    pure("abs(int) int", |a| Ok(a[0].int().wrapping_abs().into())),
    pure("isNaN(float) boolean", |a| Ok(a[0].float().is_nan().into())),
    pure("randomInt(int, int, int, int) int", |a| {
        Ok(((a[2].float() + uniform(a, 0) * (a[3].float() - a[2].float() + 1.0)).floor() as i32)
            .into())
    }),
    pure("randomFloat(int, int, float, float) float", |a| {
        Ok((a[2].float() + uniform(a, 0) * (a[3].float() - a[2].float())).into())
    }),
    pure("randomGaussian(int, int) float", |a| {
        Ok(((-2.0 * (1.0 - uniform(a, 0)).ln()).sqrt()
            * (std::f64::consts::TAU * uniform(a, 1)).cos())
        .into())
    }),
    pure("sum(int[any]) int", |a| {
        Ok(a[0].entries().iter().fold(0, |sum, (_, item)| item.int().wrapping_add(sum)).into())
    }),
    pure("sum(float[any]) float", |a| {
        Ok(a[0].entries().iter().fold(0.0, |sum, (_, item)| sum + item.float()).into())
    }),
    pure("avg(int[any]) float", moment),
    pure("avg(float[any]) float", moment),
    pure("moment(int[any], int, float) float", moment),
    pure("moment(float[any], int, float) float", moment),
    pure("toInt(float) int", |a| Ok((round(a[0].float()) as i32).into())),
    pure("parseInt(string, base=int) int", parse_int),
    pure("parseFloat(string) float", |a| convert(&Type::Float, a[0].text())),
    pure("split(string, string, maxSplit=int) string[]", split),
    pure("splitRe(string, string, maxSplit=int) string[]", |a| {
        regex::split(a[0].text(), a[1].text(), limit(&a[2])).map(Value::list)
    }),
    pure("trim(string) string", |a| Ok(a[0].text().trim().into())),
    pure("substring(string, int, end=int) string", |a| {
        Ok(a[0].text()[region(&a[0], &a[1], &a[2])?].into())
    }),
    pure("toUpper(string) string", |a| Ok(a[0].text().to_uppercase().into())),
    pure("toLower(string) string", |a| Ok(a[0].text().to_lowercase().into())),
    pure("join(any[any], string) string", join_array),
    pure("replaceAll(string, string, string, start=int, end=int) string", |a| {
        within(a, |text| Ok(text.replace(a[1].text(), a[2].text())))
    }),
    pure("replaceAllRe(string, string, string, start=int, end=int) string", |a| {
        within(a, |text| regex::replace(text, a[1].text(), a[2].text(), usize::MAX))
    }),
    pure("indexOf(string, string, start=int, end=int) int", |a| {
        search(a, region(&a[0], &a[2], &a[3])?, false)
    }),
    pure("lastIndexOf(string, string, start=int, end=int) int", last_index_of),
    pure("matches(string, string) boolean", |a| {
        regex::matches(a[0].text(), a[1].text()).map(Value::from)
    }),
    pure("findAllRe(string, string) string[]", |a| {
        regex::all_groups(a[0].text(), a[1].text()).map(Value::list)
    }),
    built_in("read(any, format=string, options=any[string]) any", Body::Read(read)),
    built_in("write(any, format=string, options=any[string]) file", Body::Write(write)),
    built_in("getEnv(string) string", Body::Environment),
    built_in("assertEqual(string, string, msg=string)", EQUAL),
    built_in("assertEqual(int, int, msg=string)", EQUAL),
    built_in("assertEqual(float, float, msg=string)", EQUAL),
    built_in("assertEqual(boolean, boolean, msg=string)", EQUAL),
    built_in("assertLT(int, int, msg=string)", LESS),
    built_in("assertLT(float, float, msg=string)", LESS),
    built_in("assertLTE(int, int, msg=string)", AT_MOST),
    built_in("assertLTE(float, float, msg=string)", AT_MOST),
    built_in(
        "assertAlmostEqual(float, float, tolerance=float, msg=string)",
        Body::Assert(|a| {
            compare(a, (a[0].float() - a[1].float()).abs() <= a[2].float(), "is not close to")
        }),
    ),
];

fn compare(a: &[Value], holds: bool, relation: &str) -> Computed<()> {
    require(holds, a.last(), || {
        format!("assert failed: {} {relation} {}", a[0].literal(), a[1].literal())
    })
}

/// Halves go up, as in Java.
fn round(number: f64) -> f64 {
    if number - number.floor() >= 0.5 { number.ceil() + 0.0 } else { number.floor() }
}

/// A number in [0, 1) that depends only on the seed, the sequence number and `draw`.
fn uniform(a: &[Value], draw: u64) -> f64 {
    let bits =
        Digest::default().number(a[0].int() as u64).number(a[1].int() as u64).number(draw).short();
    (bits >> 11) as f64 / (1u64 << 53) as f64
}

/// Without an order and a centre this is the mean.
fn moment(a: &[Value]) -> Computed {
    let (order, centre) = (a.get(1).map_or(1, Value::int), a.get(2).map_or(0.0, Value::float));
    let sum: f64 = a[0].entries().iter().map(|(_, item)| (item.float() - centre).powi(order)).sum();
    Ok((sum / a[0].entries().len() as f64).into())
}

fn parse_int(a: &[Value]) -> Computed {
    let base = a[1].given().map_or(10, Value::int);
    if !(2..=36).contains(&base) {
        return Err(format!("the base must be from 2 to 36, not {base}"));
    }
    let parsed = i32::from_str_radix(a[0].text().trim(), base as u32);
    parsed
        .map(Value::from)
        .map_err(|_| format!("{} is not an `int` in base {base}", a[0].summary()))
}

fn limit(most: &Value) -> Option<usize> {
    most.given().map(|most| most.int().max(1) as usize)
}

fn split(a: &[Value]) -> Computed {
    let (mut rest, delimiter) = (a[0].text(), a[1].text());
    if delimiter.is_empty() {
        return Err("the delimiter is empty".into());
    }
    let mut pieces = Vec::new();
    while let Some((piece, after)) =
        rest.split_once(delimiter).filter(|_| limit(&a[2]) != Some(pieces.len() + 1))
    {
        pieces.extend(Some(piece).filter(|piece| !piece.is_empty()));
        rest = after.trim_start_matches(delimiter);
    }
    pieces.extend(Some(rest).filter(|rest| !rest.is_empty() || a[0].text().is_empty()));
    Ok(Value::list(pieces))
}

fn byte_offset(text: &str, index: i32) -> Computed<usize> {
    let mut offsets = text.char_indices().map(|(at, _)| at).chain([text.len()]);
    let offset = usize::try_from(index).ok().and_then(|index| offsets.nth(index));
    offset.ok_or_else(|| {
        format!("the index {index} is outside a string of {} characters", text.chars().count())
    })
}

/// The bytes between two character indices, either of which may be left out.
fn region(text: &Value, start: &Value, end: &Value) -> Computed<Range<usize>> {
    let text = text.text();
    let range = byte_offset(text, start.int())?
        ..end.given().map_or(Ok(text.len()), |end| byte_offset(text, end.int()))?;
    if range.start > range.end {
        Err(format!("the start, {start}, is after the end, {end}"))
    } else {
        Ok(range)
    }
}

fn within(a: &[Value], change: impl Fn(&str) -> Computed<String>) -> Computed {
    let (text, range) = (a[0].text(), region(&a[0], &a[3], &a[4])?);
    bounded([&text[..range.start], &change(&text[range.clone()])?, &text[range.end..]].concat())
}

/// A byte offset as a character index, or -1.
pub(super) fn position(text: &str, offset: Option<usize>) -> Value {
    offset.map_or(-1, |offset| text[..offset].chars().count() as i32).into()
}

/// Looks for a match that begins within `starts`.
fn search(a: &[Value], starts: Range<usize>, backwards: bool) -> Computed {
    let text = a[0].text();
    let mut found =
        starts.filter(|at| text.is_char_boundary(*at) && text[*at..].starts_with(a[1].text()));
    Ok(position(text, if backwards { found.next_back() } else { found.next() }))
}

fn last_index_of(a: &[Value]) -> Computed {
    let text = a[0].text();
    let from = a[2]
        .given()
        .filter(|start| start.int() != -1)
        .map_or(Ok(text.len()), |start| byte_offset(text, start.int()))?;
    let down_to =
        a[3].given().map_or(Ok(0), |end| byte_offset(text, end.int()).map(|end| end + 1))?;
    search(a, down_to..from + 1, true)
}

fn separator(options: &Value) -> Option<&str> {
    options
        .part(&Value::from("separator").key())
        .map(Value::text)
        .filter(|separator| !separator.is_empty())
}

const PLAIN_ONLY: &str = "an array or struct needs `format = \"CSV\"` or `format = \"FV\"`";

fn unknown_format(format: &str) -> String {
    format!("there is no format `{format}`; there are None, CSV, FV and FieldAndValue")
}

fn read(ty: &Type, text: &str, a: &[Value]) -> Computed {
    match a[1].text() {
        "" | "None" if ty.is_composite() => Err(PLAIN_ONLY.into()),
        "" | "None" => convert(ty, text),
        "CSV" => read_table(ty, text, separator(&a[2]).unwrap_or(BLANKS)),
        "FV" | "FieldAndValue" => read_paths(ty, text),
        other => Err(unknown_format(other)),
    }
}

fn write(a: &[Value]) -> Computed<String> {
    match a[1].text() {
        "" | "None" if matches!(a[0], Value::Array(_) | Value::Struct(_)) => Err(PLAIN_ONLY.into()),
        "" | "None" => Ok(a[0].to_string()),
        "CSV" => write_table(
            &a[0],
            &separator(&a[2]).and_then(|all| all.chars().next()).unwrap_or(' ').to_string(),
        ),
        "FV" | "FieldAndValue" => Ok(write_paths(&a[0])),
        other => Err(unknown_format(other)),
    }
}
