//! The library of `import "stdlib.v2";`.

use std::ops::Range;

use super::both_versions::{join_array, require};
use super::function::{Body, Function, built_in, pure};
use super::regex;
use crate::digest::Digest;
use crate::error::{Computed, ValueError};
use crate::formats::paths::{read_paths, write_paths};
use crate::formats::table::{BLANKS, read_table, write_table};
use crate::types::Type;
use crate::value::{Value, bounded};

/// A function from one float to another.
macro_rules! real {
    ($name:literal, $function:expr) => {
        pure(concat!($name, "(float) float"), |args| Ok($function(args[0].float()).into()))
    };
}

const EQUAL: Body =
    Body::Assert(|args| compare(args, args[0].key() == args[1].key(), "is not equal to"));
const LESS: Body =
    Body::Assert(|args| compare(args, args[0].float() < args[1].float(), "is not less than"));
const AT_MOST: Body =
    Body::Assert(|args| compare(args, args[0].float() <= args[1].float(), "is more than"));

pub(super) static FUNCTIONS: &[Function] =
    &[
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
        pure("atan2(float, float) float", |args| Ok(args[0].float().atan2(args[1].float()).into())),
        pure("log(float, float) float", |args| Ok(args[0].float().log(args[1].float()).into())),
        pure("pow(float, float) float", |args| Ok(args[0].float().powf(args[1].float()).into())),
        pure("min(int, int) int", |args| Ok(args[0].int().min(args[1].int()).into())),
        pure("min(float, float) float", |args| Ok(args[0].float().min(args[1].float()).into())),
        pure("max(int, int) int", |args| Ok(args[0].int().max(args[1].int()).into())),
        pure("max(float, float) float", |args| Ok(args[0].float().max(args[1].float()).into())),
        pure("abs(int) int", |args| Ok(args[0].int().wrapping_abs().into())),
        pure("isNaN(float) boolean", |args| Ok(args[0].float().is_nan().into())),
        pure("randomInt(int, int, int, int) int", |args| {
            Ok(((args[2].float() + uniform(args, 0) * (args[3].float() - args[2].float() + 1.0))
                .floor() as i32)
                .into())
        }),
        pure("randomFloat(int, int, float, float) float", |args| {
            Ok((args[2].float() + uniform(args, 0) * (args[3].float() - args[2].float())).into())
        }),
        pure("randomGaussian(int, int) float", |args| {
            Ok(((-2.0 * (1.0 - uniform(args, 0)).ln()).sqrt()
                * (std::f64::consts::TAU * uniform(args, 1)).cos())
            .into())
        }),
        pure("sum(int[any]) int", |args| {
            Ok(args[0].entries().fold(0, |sum, (_, item)| item.int().wrapping_add(sum)).into())
        }),
        pure("sum(float[any]) float", |args| {
            Ok(args[0].entries().fold(0.0, |sum, (_, item)| sum + item.float()).into())
        }),
        pure("avg(int[any]) float", moment),
        pure("avg(float[any]) float", moment),
        pure("moment(int[any], int, float) float", moment),
        pure("moment(float[any], int, float) float", moment),
        pure("toInt(float) int", |args| Ok((round(args[0].float()) as i32).into())),
        pure("parseInt(string, base=int) int", parse_int),
        pure("parseFloat(string) float", |args| Value::parse(&Type::Float, args[0].text())),
        pure("split(string, string, maxSplit=int) string[]", split),
        pure("splitRe(string, string, maxSplit=int) string[]", |args| {
            regex::split(args[0].text(), args[1].text(), limit(&args[2])).map(Value::list)
        }),
        pure("trim(string) string", |args| Ok(args[0].text().trim().into())),
        pure("substring(string, int, end=int) string", |args| {
            Ok(args[0].text()[region(&args[0], &args[1], &args[2])?].into())
        }),
        pure("toUpper(string) string", |args| Ok(args[0].text().to_uppercase().into())),
        pure("toLower(string) string", |args| Ok(args[0].text().to_lowercase().into())),
        pure("join(any[any], string) string", join_array),
        pure("replaceAll(string, string, string, start=int, end=int) string", |args| {
            within(args, |text| Ok(text.replace(args[1].text(), args[2].text())))
        }),
        pure("replaceAllRe(string, string, string, start=int, end=int) string", |args| {
            within(args, |text| regex::replace(text, args[1].text(), args[2].text(), usize::MAX))
        }),
        pure("indexOf(string, string, start=int, end=int) int", |args| {
            first_match_at(args, region(&args[0], &args[2], &args[3])?)
        }),
        pure("lastIndexOf(string, string, start=int, end=int) int", last_index_of),
        pure("matches(string, string) boolean", |args| {
            regex::matches(args[0].text(), args[1].text()).map(Value::from)
        }),
        pure("findAllRe(string, string) string[]", |args| {
            regex::all_groups(args[0].text(), args[1].text()).map(Value::list)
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
            Body::Assert(|args| {
                compare(
                    args,
                    (args[0].float() - args[1].float()).abs() <= args[2].float(),
                    "is not close to",
                )
            }),
        ),
    ];

fn compare(args: &[Value], holds: bool, relation: &str) -> Computed<()> {
    require(holds, args.last(), || {
        let claim = format!("{} {relation} {}", args[0].literal(), args[1].literal());
        ValueError::AssertionWithMessage(claim)
    })
}

/// Halves go up, as in Java.
pub(super) fn round(number: f64) -> f64 {
    if number - number.floor() >= 0.5 { number.ceil() + 0.0 } else { number.floor() }
}

/// A number in [0, 1) that depends only on the seed, the sequence number and `draw`.
fn uniform(args: &[Value], draw: u64) -> f64 {
    let seeded = Digest::default().number(args[0].int() as u64).number(args[1].int() as u64);
    seeded.number(draw).fraction()
}

/// Without an order and a centre this is the mean.
fn moment(args: &[Value]) -> Computed<Value> {
    let order = args.get(1).map_or(1, Value::int);
    let centre = args.get(2).map_or(0.0, Value::float);
    let sum: f64 = args[0].entries().map(|(_, item)| (item.float() - centre).powi(order)).sum();
    Ok((sum / args[0].element_count() as f64).into())
}

pub(super) fn parse_int(args: &[Value]) -> Computed<Value> {
    let base = args[1].given().map_or(10, Value::int);
    if !(2..=36).contains(&base) {
        return Err(ValueError::BadBase(base));
    }
    let parsed = i32::from_str_radix(args[0].text().trim(), base as u32);
    parsed.map(Value::from).map_err(|_| ValueError::NotInBase { text: args[0].summary(), base })
}

/// The most pieces that a split may give, if the script said.
fn limit(most: &Value) -> Option<usize> {
    most.given().map(|most| most.int().max(1) as usize)
}

fn split(args: &[Value]) -> Computed<Value> {
    let mut rest = args[0].text();
    let delimiter = args[1].text();
    if delimiter.is_empty() {
        return Err(ValueError::EmptyDelimiter);
    }
    let mut pieces = Vec::new();
    while limit(&args[2]) != Some(pieces.len() + 1)
        && let Some((piece, after)) = rest.split_once(delimiter)
    {
        if !piece.is_empty() {
            pieces.push(piece);
        }
        rest = after.trim_start_matches(delimiter);
    }
    if !rest.is_empty() || args[0].text().is_empty() {
        pieces.push(rest);
    }
    Ok(Value::list(pieces))
}

fn byte_offset(text: &str, index: i32) -> Computed<usize> {
    let mut offsets = text.char_indices().map(|(at, _)| at).chain([text.len()]);
    let offset = usize::try_from(index).ok().and_then(|index| offsets.nth(index));
    offset.ok_or_else(|| ValueError::OutsideString { index, length: text.chars().count() })
}

/// The bytes between two character indices, either of which may be left out.
fn region(text: &Value, start: &Value, end: &Value) -> Computed<Range<usize>> {
    let text = text.text();
    let range = byte_offset(text, start.int())?
        ..end.given().map_or(Ok(text.len()), |end| byte_offset(text, end.int()))?;
    if range.start > range.end {
        Err(ValueError::BackwardRange { start: start.int(), end: end.int() })
    } else {
        Ok(range)
    }
}

/// Applies `change` to the part of the first argument that the last two select.
fn within(args: &[Value], change: impl Fn(&str) -> Computed<String>) -> Computed<Value> {
    let text = args[0].text();
    let range = region(&args[0], &args[3], &args[4])?;
    bounded([&text[..range.start], &change(&text[range.clone()])?, &text[range.end..]].concat())
}

/// A byte offset as a character index, or -1.
pub(super) fn position(text: &str, offset: Option<usize>) -> Value {
    offset.map_or(-1, |offset| text[..offset].chars().count() as i32).into()
}

/// The first of the byte offsets `starts` at which the first argument holds the second.
fn first_match_at(args: &[Value], mut starts: impl Iterator<Item = usize>) -> Computed<Value> {
    let text = args[0].text();
    let wanted = args[1].text();
    let found = starts.find(|at| text.is_char_boundary(*at) && text[*at..].starts_with(wanted));
    Ok(position(text, found))
}

fn last_index_of(args: &[Value]) -> Computed<Value> {
    let text = args[0].text();
    let from = args[2]
        .given()
        .filter(|start| start.int() != -1)
        .map_or(Ok(text.len()), |start| byte_offset(text, start.int()))?;
    let down_to =
        args[3].given().map_or(Ok(0), |end| byte_offset(text, end.int()).map(|end| end + 1))?;
    first_match_at(args, (down_to..=from).rev())
}

/// The `separator` among the options of `read` or `write`, or else `default`.
fn separator(options: &Value, default: &str) -> String {
    let given = options.part(&Value::from("separator").key()).map(|value| value.text().to_owned());
    given.filter(|separator| !separator.is_empty()).unwrap_or_else(|| default.into())
}

fn read(ty: &Type, text: &str, args: &[Value]) -> Computed<Value> {
    match args[1].text() {
        "" | "None" if ty.is_composite() => Err(ValueError::NeedsFormat),
        "" | "None" => Value::parse(ty, text),
        "CSV" => read_table(ty, text, &separator(&args[2], BLANKS)),
        "FV" | "FieldAndValue" => read_paths(ty, text),
        other => Err(ValueError::UnknownFormat(other.into())),
    }
}

fn write(args: &[Value]) -> Computed<String> {
    match args[1].text() {
        "" | "None" if args[0].is_composite() => Err(ValueError::NeedsFormat),
        "" | "None" => Ok(args[0].to_string()),
        "CSV" => {
            write_table(&args[0], &String::from_iter(separator(&args[2], " ").chars().take(1)))
        }
        "FV" | "FieldAndValue" => Ok(write_paths(&args[0])),
        other => Err(ValueError::UnknownFormat(other.into())),
    }
}
