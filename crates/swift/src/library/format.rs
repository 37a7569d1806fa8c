//! Format strings: Swift's own, and the part of Java's that `format` offers.

use super::both_versions::joined;
use crate::error::{Computed, ValueError};
use crate::value::Value;

/// A width or precision past this is a mistake, and would only waste memory.
const MAX_WIDTH: usize = 4096;

/// The sign of a number that is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Sign {
    Plus,
    Minus,
}

/// One `%...` of a format string.
#[derive(Default)]
struct Conversion<'a> {
    /// Which argument it shows, if it says so as in `%2$s`.
    argument: Option<usize>,
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    letter: char,
}

impl<'a> Conversion<'a> {
    /// Reads what follows a `%`, and gives the rest.
    fn parse(text: &'a str) -> Computed<(Self, &'a str)> {
        let invalid = || ValueError::BadConversion(text.into());
        let (at, letter) = text
            .char_indices()
            .find(|(_, c)| !"0123456789$-+ ,.".contains(*c))
            .ok_or_else(invalid)?;
        let number = |digits: &str| {
            digits.parse().ok().filter(|number| *number <= MAX_WIDTH).ok_or_else(invalid)
        };
        let (argument, options) = text[..at]
            .split_once('$')
            .map_or((None, &text[..at]), |(index, rest)| (Some(index), rest));
        let (options, precision) =
            options.split_once('.').map_or((options, None), |(rest, digits)| (rest, Some(digits)));
        let (flags, width) = options
            .split_at(options.len() - options.trim_start_matches(['-', '+', ' ', ',', '0']).len());
        let conversion = Self {
            argument: argument.map(number).transpose()?,
            flags,
            width: if width.is_empty() { 0 } else { number(width)? },
            precision: precision.map(number).transpose()?,
            letter,
        };
        Ok((conversion, &text[at + letter.len_utf8()..]))
    }

    fn pad(&self, text: String) -> String {
        let width = self.width;
        if self.flags.contains('-') { format!("{text:<width$}") } else { format!("{text:>width$}") }
    }

    /// Adds the sign, the separators of thousands and the leading zeros that the flags ask for.
    fn signed(&self, sign: Sign, mut digits: String) -> String {
        if self.flags.contains(',') {
            let whole = digits.find('.').unwrap_or(digits.len());
            for group in 1..whole.div_ceil(3) {
                digits.insert(whole - 3 * group, ',');
            }
        }
        let sign = if sign == Sign::Minus {
            "-"
        } else {
            ["+", " "].into_iter().find(|flag| self.flags.contains(flag)).unwrap_or("")
        };
        let width =
            if self.flags.contains('0') { self.width.saturating_sub(sign.len()) } else { 0 };
        format!("{sign}{digits:0>width$}")
    }

    /// Shows `value` as Java's `String.format` does.
    fn java(&self, value: &Value) -> Computed<String> {
        let precision = self.precision.unwrap_or(6);
        let text = match (self.letter.to_ascii_lowercase(), value) {
            ('s', _) => {
                value.to_string().chars().take(self.precision.unwrap_or(usize::MAX)).collect()
            }
            ('b', Value::Bool(truth)) => truth.to_string(),
            ('c', Value::Int(code)) => {
                char::from_u32(*code as u32).unwrap_or(char::REPLACEMENT_CHARACTER).into()
            }
            ('d' | 'i', Value::Int(number)) => {
                let sign = if *number < 0 { Sign::Minus } else { Sign::Plus };
                self.signed(sign, number.unsigned_abs().to_string())
            }
            ('x', Value::Int(number)) => self.signed(Sign::Plus, format!("{number:x}")),
            ('o', Value::Int(number)) => self.signed(Sign::Plus, format!("{number:o}")),
            ('f' | 'e' | 'g', Value::Float(number)) if !number.is_finite() => value.to_string(),
            (style @ ('f' | 'e' | 'g'), Value::Float(_) | Value::Int(_)) => {
                let number = value.float();
                let sign = if number.is_sign_negative() { Sign::Minus } else { Sign::Plus };
                self.signed(sign, decimal(number.abs(), style, precision))
            }
            _ => {
                return Err(ValueError::WrongConversion {
                    letter: self.letter,
                    value: value.summary(),
                });
            }
        };
        Ok(if self.letter.is_ascii_uppercase() { text.to_uppercase() } else { text })
    }

    /// Shows `value` as `tracef` does, which has a few letters more than Java.
    fn swift(&self, value: &Value) -> Computed<String> {
        Ok(match (self.letter, value) {
            // `%k` shows nothing. Like any argument, its value has been waited for.
            ('k', _) => String::new(),
            // `%p` shows the value and its state, which is always closed by now.
            ('p', _) => format!("{value} - Closed"),
            // `%q` shows an array as `[1,2,3]`.
            ('q', Value::Array(_) | Value::Rows(_)) => compact(value),
            // `%M` shows the names of files, with spaces between them.
            ('M', _) => {
                let mut names = Vec::new();
                value.each_leaf(&mut |leaf| names.push(leaf.to_string()));
                names.join(" ")
            }
            ('f', Value::Float(_)) if self.precision.is_none() => value.to_string(),
            _ => return self.java(value),
        })
    }
}

/// Java rounds the shortest decimal form half up, where Rust rounds the exact value half to even.
fn decimal(number: f64, style: char, precision: usize) -> String {
    let is_tie = |shortest: String| {
        shortest
            .split_once('.')
            .is_some_and(|(_, digits)| digits.len() == precision + 1 && digits.ends_with('5'))
    };
    match style {
        'f' if is_tie(number.to_string()) => format!("{:.precision$}", number.next_up()),
        'f' => format!("{number:.precision$}"),
        'g' if number == 0.0 || (1e-4..10f64.powi(precision as i32)).contains(&number) => {
            let whole = if number == 0.0 { 1 } else { number.log10().floor() as i32 + 1 };
            decimal(number, 'f', (precision as i32 - whole).max(0) as usize)
        }
        'g' => decimal(number, 'e', precision.saturating_sub(1)),
        _ => {
            let text = format!("{number:.precision$e}");
            let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
            format!("{mantissa}e{:+03}", exponent.parse().unwrap_or(0))
        }
    }
}

fn compact(value: &Value) -> String {
    match value {
        Value::Array(_) | Value::Rows(_) => {
            format!("[{}]", joined(value.entries().map(|(_, item)| compact(&item)), ","))
        }
        other => other.to_string(),
    }
}

/// Fills in the format that is the first argument with the others.
fn fill(args: &[Value], show: fn(&Conversion, &Value) -> Computed<String>) -> Computed<String> {
    let mut result = String::new();
    let mut rest = args[0].text();
    let mut unused_arguments = 1..;
    while let Some((before, after)) = rest.split_once('%') {
        let conversion;
        (conversion, rest) = Conversion::parse(after)?;
        let text = match conversion.letter {
            '%' => "%".into(),
            'n' => "\n".into(),
            letter => {
                let value = conversion
                    .argument
                    .or_else(|| unused_arguments.next())
                    .and_then(|at| args.get(at));
                show(&conversion, value.ok_or(ValueError::NoArgumentLeft(letter))?)?
            }
        };
        result.extend([before, &conversion.pad(text)]);
    }
    Ok(result + rest)
}

pub(super) fn swift_format(args: &[Value]) -> Computed<String> {
    fill(args, |conversion, value| conversion.swift(value))
}

pub(super) fn java_format(args: &[Value]) -> Computed<String> {
    fill(args, |conversion, value| conversion.java(value))
}
