//! Times, sizes and rates, and how machine files spell them.

use std::fmt;
use std::ops::{Add, AddAssign, Sub};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Simulated time in whole picoseconds, so that sums are exact. It stops at [`Time::LIMIT`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub u64);

/// A size in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bytes(pub u64);

/// Bytes a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate(pub f64);

/// Floating-point operations a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flops(pub f64);

impl Time {
    /// No time at all, and the start of a replay.
    pub const ZERO: Self = Self(0);
    /// About 106 days.
    pub const LIMIT: Self = Self(u64::MAX / 2);

    /// The time nearest to `seconds`, from zero to the limit.
    pub fn from_seconds(seconds: f64) -> Self {
        Self::from_picos(seconds * 1e12)
    }

    pub(crate) fn from_picos(picos: f64) -> Self {
        Self((picos + 0.5) as u64).min(Self::LIMIT)
    }

    /// The time in seconds.
    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e12
    }

    /// The time multiplied by `factor`.
    pub fn scaled(self, factor: f64) -> Self {
        Self::from_picos(self.0 as f64 * factor)
    }
}

impl Add for Time {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0)).min(Self::LIMIT)
    }
}

impl AddAssign for Time {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Time {
    type Output = Self;

    /// The time from `other` to this, or zero if `other` is later.
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Rate {
    /// How long so many bytes take.
    pub fn time(self, bytes: u64) -> Time {
        Time::from_seconds(bytes as f64 / self.0)
    }
}

/// Splits `"1.2 us"` into its number and unit.
fn split(text: &str) -> Option<(f64, &str)> {
    let text = text.trim();
    let digits = text.find(|c: char| !(c.is_ascii_digit() || ".+-eE".contains(c)));
    let (number, unit) = text.split_at(digits.unwrap_or(text.len()));
    Some((number.parse().ok().filter(|n: &f64| n.is_finite() && *n >= 0.0)?, unit.trim_start()))
}

/// The value of a unit's prefix, and the rest of the unit.
fn prefixed(unit: &str) -> (f64, &str) {
    let mut letters = unit.chars();
    let power = letters.next().and_then(|first| "KMGTP".find(first.to_ascii_uppercase()));
    let Some(power) = power.map(|index| index as i32 + 1) else { return (1.0, unit) };
    match letters.as_str().strip_prefix('i') {
        Some(rest) => (1024f64.powi(power), rest),
        None => (1000f64.powi(power), letters.as_str()),
    }
}

/// The bytes in a unit of data. Only `b` and `B` depend on letter case.
fn data(unit: &str) -> Option<f64> {
    let (scale, base) = prefixed(unit);
    match base.to_ascii_lowercase().as_str() {
        "b" if base == "B" => Some(scale),
        "byte" | "bytes" => Some(scale),
        "b" | "bit" | "bits" => Some(scale / 8.0),
        _ => None,
    }
}

/// Text that does not spell the quantity that was wanted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its fields are")]
pub enum BadQuantity {
    #[error("`{text}` is not {kind}; write it like {like}")]
    NoNumber { text: String, kind: &'static str, like: &'static str },
    #[error("`{text}` needs a unit, like {like}")]
    NoUnit { text: String, like: &'static str },
    #[error("unknown unit `{unit}` for {kind}; write it like {like}")]
    UnknownUnit { unit: String, kind: &'static str, like: &'static str },
    #[error("`{0}` is not a rate that a machine can have")]
    ImpossibleRate(String),
    #[error("`{0}` is more than 1 PiB")]
    TooLarge(String),
}

/// The value of `text`, given the `scale` of each unit. `kind` and `like` are for the error.
fn quantity(
    text: &str,
    scale: fn(&str) -> Option<f64>,
    kind: &'static str,
    like: &'static str,
) -> Result<f64, BadQuantity> {
    let Some((number, unit)) = split(text) else {
        return Err(BadQuantity::NoNumber { text: text.to_owned(), kind, like });
    };
    match scale(unit) {
        Some(scale) => Ok(number * scale),
        None if unit.is_empty() && number == 0.0 => Ok(0.0),
        None if unit.is_empty() => Err(BadQuantity::NoUnit { text: text.to_owned(), like }),
        None => Err(BadQuantity::UnknownUnit { unit: unit.to_owned(), kind, like }),
    }
}

fn at_least_one(value: f64, text: &str) -> Result<f64, BadQuantity> {
    if !(1.0..1e24).contains(&value) {
        return Err(BadQuantity::ImpossibleRate(text.to_owned()));
    }
    Ok(value)
}

impl FromStr for Time {
    type Err = BadQuantity;

    fn from_str(text: &str) -> Result<Self, BadQuantity> {
        let unit = |name: &str| match name.to_lowercase().as_str() {
            "ps" => Some(1e-12),
            "ns" => Some(1e-9),
            "us" | "µs" | "μs" => Some(1e-6),
            "ms" => Some(1e-3),
            "s" => Some(1.0),
            "min" => Some(60.0),
            "h" => Some(3600.0),
            _ => None,
        };
        quantity(text, unit, "a time", r#""1.2 us" (ps, ns, us, ms, s, min, h)"#)
            .map(Self::from_seconds)
    }
}

impl FromStr for Bytes {
    type Err = BadQuantity;

    fn from_str(text: &str) -> Result<Self, BadQuantity> {
        // "64 kb" more likely means bytes than bits, so it is refused and not guessed at.
        let unit = |name: &str| {
            if name.is_empty() {
                Some(1.0)
            } else if name.ends_with('b') {
                None
            } else {
                data(name)
            }
        };
        let bytes = quantity(text, unit, "a size", r#""64 KiB" (B, kB, KiB, MB, MiB, GB, GiB)"#)?;
        if bytes > (1u64 << 50) as f64 {
            return Err(BadQuantity::TooLarge(text.to_owned()));
        }
        Ok(Self(bytes.round() as u64))
    }
}

impl FromStr for Rate {
    type Err = BadQuantity;

    fn from_str(text: &str) -> Result<Self, BadQuantity> {
        let unit = |name: &str| {
            let bare = name.ends_with("bit").then_some(name);
            data(name.strip_suffix("/s").or(name.strip_suffix("ps")).or(bare)?)
        };
        let rate = quantity(text, unit, "a rate", r#""100 Gb/s" (bits) or "12.5 GB/s" (bytes)"#)?;
        at_least_one(rate, text).map(Self)
    }
}

impl FromStr for Flops {
    type Err = BadQuantity;

    fn from_str(text: &str) -> Result<Self, BadQuantity> {
        let unit = |name: &str| {
            let (scale, base) = prefixed(name);
            ["f", "flops", "flop/s"]
                .iter()
                .any(|known| known.eq_ignore_ascii_case(base))
                .then_some(scale)
        };
        at_least_one(quantity(text, unit, "a speed", r#""2 Gflop/s""#)?, text).map(Self)
    }
}

/// Reads a quantity from its text, or from a bare number so that it can say what is missing.
struct Spelled<T>(std::marker::PhantomData<T>);

impl<T: FromStr<Err = BadQuantity>> de::Visitor<'_> for Spelled<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number and its unit, in quotes")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

macro_rules! spelled {
    ($($type:ty),*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                from.deserialize_any(Spelled(std::marker::PhantomData))
            }
        }
    )*};
}

spelled!(Time, Bytes, Rate, Flops);

impl Serialize for Time {
    /// In seconds.
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_f64(self.seconds())
    }
}

/// Writes four significant digits of `value`, in the largest of `units` that leaves one before the point.
fn scaled(f: &mut fmt::Formatter<'_>, mut value: f64, units: &[&str]) -> fmt::Result {
    let mut unit = 0;
    while value >= 999.95 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = [9.9995, 99.995, 999.95].iter().filter(|&&limit| value < limit).count();
    let number = format!("{value:.decimals$}");
    let number =
        if decimals > 0 { number.trim_end_matches('0').trim_end_matches('.') } else { &number };
    f.pad(&format!("{number} {}", units[unit]))
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 {
            f.pad("0 s")
        } else {
            scaled(f, self.0 as f64 / 1e3, &["ns", "µs", "ms", "s"])
        }
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        scaled(f, self.0 as f64, &["B", "kB", "MB", "GB", "TB"])
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        scaled(f, self.0 * 8.0, &["b/s", "kb/s", "Mb/s", "Gb/s", "Tb/s"])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_tell_bits_from_bytes() {
        for text in ["100 Gb/s", "100Gbps", "100gbit", "100 Gbit/s", "12.5 GB/s", "1.25e4 MBps"] {
            assert_eq!(text.parse(), Ok(Rate(12.5e9)), "{text}");
        }
    }

    #[test]
    fn times_and_sizes_are_exact() {
        assert_eq!("1.2 us".parse(), Ok(Time(1_200_000)));
        assert_eq!(" 1.2µs ".parse(), Ok(Time(1_200_000)));
        assert_eq!("64 KiB".parse(), Ok(Bytes(65536)));
        assert_eq!("4096".parse(), Ok(Bytes(4096)));
    }

    #[test]
    fn what_is_unclear_is_refused() {
        assert!("5".parse::<Time>().unwrap_err().to_string().contains("needs a unit"));
        assert!(
            "5 parsecs".parse::<Time>().unwrap_err().to_string().contains("unknown unit `parsecs`")
        );
        assert!("64 kb".parse::<Bytes>().is_err());
        for text in ["0 Gb/s", "-1 Gb/s", "1,5 Gb/s", "1e999 Gb/s", "100 Gb", "", "é"] {
            assert!(text.parse::<Rate>().is_err(), "{text}");
        }
    }

    #[test]
    fn what_is_printed_reads_back() {
        assert_eq!(Time(1_234_567).to_string(), "1.235 µs");
        assert_eq!(Time(999_999_999).to_string(), "1 ms");
        assert_eq!(Rate(12.5e9).to_string().parse(), Ok(Rate(12.5e9)));
    }
}
