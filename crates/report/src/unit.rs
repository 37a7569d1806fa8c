//! Numbers as people read them.

/// What a number measures, which decides how it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// Whole things: `12,345`.
    Count,
    /// Any other plain number, to three figures: `0.125`, `12.3k`.
    Number,
    /// A size, in powers of 1024: `1.5 MiB`.
    Bytes,
    /// A rate of data: `1.5 MiB/s`.
    BytesPerSecond,
    /// Any other rate: `12k/s`.
    PerSecond,
    /// A duration, in the unit that suits it: `250 µs`, `90 min`.
    Seconds,
    /// A share of 1, written as a percentage.
    Share,
}

impl Unit {
    /// Writes a value. One that is not finite becomes a dash.
    pub fn format(self, value: f64) -> String {
        if !value.is_finite() {
            return "–".into();
        }
        if value < 0.0 {
            return format!("-{}", self.format(-value));
        }
        match self {
            Self::Count => grouped(value.round() as u64),
            Self::Number => scaled(value, 1000.0, &["", "k", "M", "G", "T", "P"]),
            Self::Bytes => scaled(value, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB", " PiB"]),
            Self::BytesPerSecond => format!("{}/s", Self::Bytes.format(value)),
            Self::PerSecond => format!("{}/s", Self::Number.format(value)),
            Self::Seconds => duration(value),
            Self::Share => format!("{}%", three_figures(value * 100.0)),
        }
    }

    /// Formats a counter.
    pub fn of(self, value: u64) -> String {
        self.format(value as f64)
    }
}

fn grouped(value: u64) -> String {
    let digits = value.to_string();
    let mut text = String::new();
    for (index, digit) in digits.char_indices() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

fn three_figures(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 9.0) as usize;
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').into() }
}

fn scaled(mut value: f64, base: f64, suffixes: &[&str]) -> String {
    let mut index = 0;
    while value.round() >= base && index + 1 < suffixes.len() {
        value /= base;
        index += 1;
    }
    three_figures(value) + suffixes[index]
}

fn duration(seconds: f64) -> String {
    let (value, suffix) = match seconds {
        0.0 => (0.0, "s"),
        ..0.9995e-6 => (seconds * 1e9, "ns"),
        ..0.9995e-3 => (seconds * 1e6, "µs"),
        ..0.9995 => (seconds * 1e3, "ms"),
        ..120.0 => (seconds, "s"),
        ..7200.0 => (seconds / 60.0, "min"),
        _ => (seconds / 3600.0, "h"),
    };
    format!("{} {suffix}", three_figures(value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_people_write_them() {
        for (unit, value, text) in [
            (Unit::Count, 1_234_567.0, "1,234,567"),
            (Unit::Count, 0.0, "0"),
            (Unit::Number, 0.125, "0.125"),
            (Unit::Number, 999.9, "1k"),
            (Unit::Bytes, 0.0, "0 B"),
            (Unit::Bytes, 100.0, "100 B"),
            (Unit::BytesPerSecond, 1_572_864.0, "1.5 MiB/s"),
            (Unit::Seconds, 0.000_25, "250 µs"),
            (Unit::Seconds, 0.9999, "1 s"),
            (Unit::Seconds, 5400.0, "90 min"),
            (Unit::Share, -0.5, "-50%"),
            (Unit::Seconds, f64::NAN, "–"),
        ] {
            assert_eq!(unit.format(value), text);
        }
    }
}
