//! The library that scripts get unless they import `stdlib.v2`.

use super::both_versions::{join_array, require};
use super::format::{java_format, swift_format};
use super::function::{Body, Function, built_in, pure};
use super::regex;
use crate::error::{Computed, ValueError};
use crate::formats::paths::read_paths;
use crate::formats::table::{BLANKS, read_table, write_table};
use crate::types::Type;
use crate::value::Value;

const READ_DATA: Body = Body::Read(|ty, text, _| read_table(ty, text, BLANKS));
const READ_STRUCTURED: Body = Body::Read(|ty, text, _| read_paths(ty, text));
const WRITE_DATA: Body = Body::Write(|args| write_table(&args[0], "\t "));
const EXTRACT: Body = Body::Read(|ty, text, _| {
    Value::parse(ty, text.trim_start().lines().next().unwrap_or_default())
});

pub(super) static FUNCTIONS: &[Function] = &[
    built_in("readData(any) any", READ_DATA),
    built_in("readdata(any) any", READ_DATA),
    built_in("readData2(any) any", READ_STRUCTURED),
    built_in("readdata2(any) any", READ_STRUCTURED),
    built_in("readStructured(any) any", READ_STRUCTURED),
    built_in("readstructured(any) any", READ_STRUCTURED),
    built_in("writeData(any) file", WRITE_DATA),
    built_in("writedata(any) file", WRITE_DATA),
    built_in("extractInt(any) int", EXTRACT),
    built_in("extractint(any) int", EXTRACT),
    built_in("extractFloat(any) float", EXTRACT),
    built_in("tracef(string, ...)", Body::Print(swift_format)),
    built_in("printf(string, ...)", Body::Print(swift_format)),
    built_in("fprintf(string, string, ...)", Body::Append(|args| swift_format(&args[1..]))),
    built_in(
        "assert(int, msg=string)",
        Body::Assert(|args| require(args[0].is_true(), args.get(1), || ValueError::Assertion)),
    ),
    built_in("system(string) string[]", Body::System),
    built_in("exists(any) boolean", Body::Exists),
    pure("sprintf(string, ...) string", |args| swift_format(args).map(Value::from)),
    pure("format(string, ...) string", |args| java_format(args).map(Value::from)),
    pure("pad(int, int) string", |args| {
        Ok(format!("{:0width$}", args[1].int(), width = args[0].int().clamp(0, 4096) as usize)
            .into())
    }),
    pure("regexp(string, string, string) string", |args| {
        regex::replace(args[0].text(), args[1].text(), args[2].text(), 1).map(Value::from)
    }),
    pure("strcut(string, string) string", |args| {
        regex::first_group(args[0].text(), args[1].text()).map(Value::from)
    }),
    pure("strstr(string, string) int", |args| {
        Ok(super::v2::position(args[0].text(), args[0].text().find(args[1].text())))
    }),
    pure("strsplit(string, string) string[]", |args| {
        regex::split(args[0].text(), args[1].text(), None).map(Value::list)
    }),
    pure("strjoin(any[any], string) string", join_array),
    pure("toInt(string) int", to_int),
    pure("toInt(float) int", to_int),
    pure("toint(any) int", to_int),
    pure("toFloat(string) float", to_float),
    pure("tofloat(any) float", to_float),
    pure("tostring(any) string", |args| Ok(args[0].to_string().into())),
];

fn to_int(args: &[Value]) -> Computed<Value> {
    if let Value::Float(number) = args[0] {
        Ok((number as i32).into())
    } else {
        Value::parse(&Type::Int, args[0].text())
    }
}

fn to_float(args: &[Value]) -> Computed<Value> {
    Value::parse(&Type::Float, &args[0].to_string())
}
