//! The library that scripts get unless they import `stdlib.v2`.

use super::format::{java_format, swift_format};
use super::tables::{BLANKS, convert, read_paths, read_table, write_table};
use super::{Body, Computed, Function, built_in, join_array, pure, regex, require};
use crate::types::Type;
use crate::value::Value;

const READ_DATA: Body = Body::Read(|ty, text, _| read_table(ty, text, BLANKS));
const READ_STRUCTURED: Body = Body::Read(|ty, text, _| read_paths(ty, text));
const WRITE_DATA: Body = Body::Write(|a| write_table(&a[0], "\t "));
const EXTRACT: Body =
    Body::Read(|ty, text, _| convert(ty, text.trim_start().lines().next().unwrap_or_default()));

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
    built_in("fprintf(string, string, ...)", Body::Append(|a| swift_format(&a[1..]))),
    built_in(
        "assert(int, msg=string)",
        Body::Assert(|a| require(a[0].is_true(), a.get(1), || "assert failed".into())),
    ),
    built_in("system(string) string[]", Body::System),
    built_in("exists(any) boolean", Body::Exists),
    pure("sprintf(string, ...) string", |a| swift_format(a).map(Value::from)),
    pure("format(string, ...) string", |a| java_format(a).map(Value::from)),
    pure("pad(int, int) string", |a| {
        Ok(format!("{:0width$}", a[1].int(), width = a[0].int().clamp(0, 4096) as usize).into())
    }),
    pure("regexp(string, string, string) string", |a| {
        regex::replace(a[0].text(), a[1].text(), a[2].text(), 1).map(Value::from)
    }),
    pure("strcut(string, string) string", |a| {
        regex::first_group(a[0].text(), a[1].text()).map(Value::from)
    }),
    pure("strstr(string, string) int", |a| {
        Ok(super::v2::position(a[0].text(), a[0].text().find(a[1].text())))
    }),
    pure("strsplit(string, string) string[]", |a| {
        regex::split(a[0].text(), a[1].text(), None).map(Value::list)
    }),
    pure("strjoin(any[any], string) string", join_array),
    pure("toInt(string) int", to_int),
    pure("toInt(float) int", to_int),
    pure("toint(any) int", to_int),
    pure("toFloat(string) float", to_float),
    pure("tofloat(any) float", to_float),
    pure("tostring(any) string", |a| Ok(a[0].to_string().into())),
];

fn to_int(a: &[Value]) -> Computed {
    if let Value::Float(number) = a[0] {
        Ok((number as i32).into())
    } else {
        convert(&Type::Int, a[0].text())
    }
}

fn to_float(a: &[Value]) -> Computed {
    convert(&Type::Float, &a[0].to_string())
}
