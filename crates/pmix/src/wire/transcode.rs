//! Copies a value of any type from one encoding to another, without making a [`Value`] of it.
//!
//! [`Value`]: crate::Value

use super::fields::{Blob, Encoding, Int, Size, kind};
use super::reader::{Reader, narrow};
use super::writer::Writer;
use crate::status::Status;

/// One piece of a value's payload.
#[derive(Clone, Copy)]
enum Part {
    /// The payload of a value of this type.
    Of(u16),
    /// A 32-bit count, and so many strings.
    Strings,
    /// The same, with a count that is an `int`.
    Arguments,
    /// A size, and so many payloads of this type.
    List(u16),
}

/// What the payload of a type is made of, unless that is a single number, string or array.
fn parts_of(compound: u16) -> Option<&'static [Part]> {
    use Part::{Arguments, List, Of, Strings};
    use kind::*;
    Some(match compound {
        UNDEFINED => &[],
        BOOL | BYTE | I8 | PERSISTENCE | POINTER | SCOPE | RANGE | COMMAND => &[Of(U8)],
        PROC_STATE | ALLOCATION | JOB_STATE | LINK_STATE => &[Of(U8)],
        KIND | CHANNELS | LOCALITY => &[Of(U16)],
        RANK | INFO_FLAGS => &[Of(U32)],
        TIME | DEVICE_TYPE | STORAGE_MEDIUM..=STORAGE_ACCESS => &[Of(U64)],
        STATUS => &[Of(I32)],
        TIMEVAL => &[Of(I64), Of(I64)],
        FLOAT | DOUBLE | CPUSET | NSPACE => &[Of(STRING)],
        COMPRESSED_STRING | COMPRESSED_BYTES | BUFFER => &[Of(BYTES)],
        PROC => &[Of(STRING), Of(RANK)],
        APP => &[Of(STRING), Arguments, Strings, Of(STRING), Of(INT), List(INFO)],
        INFO => &[Of(STRING), Of(INFO_FLAGS), Of(VALUE)],
        PUBLISHED => &[Of(PROC), Of(KEY_VALUE)],
        KEY_VALUE => &[Of(STRING), Of(VALUE)],
        PROC_INFO => &[Of(PROC), Of(STRING), Of(STRING), Of(PID), Of(PROC_STATE)],
        QUERY => &[Strings, List(INFO)],
        ENVAR => &[Of(STRING), Of(STRING), Of(U8)],
        COORDINATES => &[Of(U8), List(U32)],
        ATTRIBUTE => &[Of(STRING), Of(STRING), Of(KIND), Strings],
        GEOMETRY => &[Of(SIZE), Of(STRING), Of(STRING), List(COORDINATES)],
        DEVICE_DISTANCE => &[Of(STRING), Of(STRING), Of(DEVICE_TYPE), Of(U16), Of(U16)],
        ENDPOINT => &[Of(STRING), Of(STRING), Of(BYTES)],
        _ => return None,
    })
}

/// For a type whose width depends on the machine, the type that it is on ours.
fn fixed_width_of(native: u16) -> Option<u16> {
    match native {
        kind::SIZE => Some(kind::U64),
        kind::INT => Some(kind::I32),
        kind::UINT | kind::PID => Some(kind::U32),
        _ => None,
    }
}

/// Copies so many payloads of one type. It fails on a type that either encoding lacks.
pub(super) fn copy(
    from: &mut Reader<'_>,
    to: &mut Writer,
    of: u16,
    count: u64,
) -> Result<(), Status> {
    if to.encoding() == Encoding::V3 && of > kind::ENVAR {
        return Err(Status::NOT_SUPPORTED);
    }
    let fixed = if count > 0 { fixed_width_of(of) } else { None };
    if let Some(fixed) = fixed {
        // The code of the type of fixed width stands once, before all the numbers.
        let has_code = |encoding| encoding == Encoding::V3 || of == kind::PID;
        if has_code(from.encoding()) {
            from.item::<u16>()?;
        }
        if has_code(to.encoding()) {
            to.item(&fixed);
        }
    }
    from.repeat(count, |from| copy_one(from, to, fixed.unwrap_or(of)))?;
    Ok(())
}

fn copy_one(from: &mut Reader<'_>, to: &mut Writer, of: u16) -> Result<(), Status> {
    match of {
        kind::U8 => to.item(&from.item::<u8>()?),
        kind::U16 => to.item(&from.item::<u16>()?),
        kind::U32 => to.item(&from.item::<u32>()?),
        kind::U64 => to.item(&from.item::<u64>()?),
        kind::I16 => to.signed::<2>(from.signed::<2>()?),
        kind::I32 => to.item(&from.item::<i32>()?),
        kind::I64 => to.signed::<8>(from.signed::<8>()?),
        kind::STRING => to.c_string(from.c_string()?),
        kind::BYTES => to.item(&from.item::<Blob>()?),
        kind::VALUE => {
            let inner: u16 = from.item()?;
            return copy(from, to.item(&inner), inner, 1);
        }
        kind::ARRAY => {
            let element: u16 = from.item()?;
            return copy_part(from, to.item(&element), Part::List(element));
        }
        _ => {
            for &part in parts_of(of).ok_or(Status::NOT_SUPPORTED)? {
                copy_part(from, to, part)?;
            }
            to
        }
    };
    Ok(())
}

fn copy_part(from: &mut Reader<'_>, to: &mut Writer, part: Part) -> Result<(), Status> {
    match part {
        Part::Of(of) => copy(from, to, of, 1),
        Part::Strings => {
            let count: i32 = from.item()?;
            copy(from, to.item(&count), kind::STRING, narrow(count)?)
        }
        Part::Arguments => {
            let Int(count) = from.item()?;
            copy(from, to.item(&Int(count)), kind::STRING, narrow(count)?)
        }
        Part::List(of) => {
            let Size(count) = from.item()?;
            copy(from, to.item(&Size(count)), of, if of == kind::UNDEFINED { 0 } else { count })
        }
    }
}
