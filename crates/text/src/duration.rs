//! Lengths of time, as users and batch systems write them.

use std::time::Duration;

const MINUTE: f64 = 60.0;
const HOUR: f64 = 60.0 * MINUTE;
const DAY: f64 = 24.0 * HOUR;
/// The longest time that is read. Adding it to any instant cannot overflow.
const LONGEST: f64 = 365.0 * DAY;

/// The text is no length of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a time of up to a year: write a number of seconds, or 90s, 5m, 2h or HH:MM:SS")]
pub struct BadDuration;

/// What a number without a unit counts, and so what the last field of `A:B` counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BareNumber {
    /// `90` is seconds and `1:30` is minutes and seconds, as on the command line and in `squeue`.
    Seconds,
    /// `90` is minutes and `1:30` is hours and minutes, as in Swift's wall times.
    Minutes,
}

/// Reads `90`, `90s`, `250ms`, `5m`, `2h`, `1d`, `1h30m`, `MM:SS`, `HH:MM:SS` or `D-HH:MM:SS`.
pub fn parse_duration(text: &str) -> Result<Duration, BadDuration> {
    parse_duration_as(text, BareNumber::Seconds)
}

/// As [`parse_duration`], with a choice of what a number without a unit counts.
pub fn parse_duration_as(text: &str, bare: BareNumber) -> Result<Duration, BadDuration> {
    let text = text.trim().to_ascii_lowercase();
    let bare_unit = match bare {
        BareNumber::Seconds => 1.0,
        BareNumber::Minutes => MINUTE,
    };
    let seconds = if let Ok(number) = text.parse::<f64>() {
        Some(number * bare_unit)
    } else if text.contains(':') {
        clock_seconds(&text, bare_unit)
    } else {
        unit_seconds(&text)
    };
    let seconds = seconds.filter(|seconds| (0.0..=LONGEST).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or(BadDuration)
}

/// Reads `A:B`, `HH:MM:SS` or `D-HH:MM:SS`, where `B` counts `bare_unit` seconds.
fn clock_seconds(text: &str, bare_unit: f64) -> Option<f64> {
    let whole = |field: &str| field.parse::<u32>().ok().map(f64::from);
    let (days, clock) = match text.split_once('-') {
        Some((days, clock)) => (Some(whole(days)?), clock),
        None => (None, text),
    };
    let fields: Vec<f64> = clock.split(':').map(whole).collect::<Option<_>>()?;
    match (days, &fields[..]) {
        (None, [large, small]) => Some((large * 60.0 + small) * bare_unit),
        (Some(days), [hours, minutes]) => Some(days * DAY + hours * HOUR + minutes * MINUTE),
        (days, [hours, minutes, seconds]) => {
            Some(days.unwrap_or(0.0) * DAY + hours * HOUR + minutes * MINUTE + seconds)
        }
        _ => None,
    }
}

/// Reads one or more numbers, each followed by its unit.
fn unit_seconds(text: &str) -> Option<f64> {
    let is_numeral = |character: char| character.is_ascii_digit() || character == '.';
    let mut total = None;
    let mut rest = text;
    while !rest.is_empty() {
        let (number, after_number) = rest.split_at(rest.find(|c| !is_numeral(c))?);
        let unit_length = after_number.find(is_numeral).unwrap_or(after_number.len());
        let (unit, after_unit) = after_number.split_at(unit_length);
        let unit = match unit.trim() {
            "ms" => 0.001,
            "s" | "sec" | "second" | "seconds" => 1.0,
            "m" | "min" | "minute" | "minutes" => MINUTE,
            "h" | "hour" | "hours" => HOUR,
            "d" | "day" | "days" => DAY,
            _ => return None,
        };
        total = Some(total.unwrap_or(0.0) + number.parse::<f64>().ok()? * unit);
        rest = after_unit;
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read() {
        let forms = [
            ("90", 90.0),
            ("0.5", 0.5),
            ("90s", 90.0),
            ("250ms", 0.25),
            (" 5 M ", 300.0),
            ("1.5h", 5400.0),
            ("1h30m", 5400.0),
            ("1:30", 90.0),
            ("01:00:05", 3605.0),
            ("2-01:00:00", 176_400.0),
        ];
        for (text, seconds) in forms {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs_f64(seconds)), "{text}");
        }
    }

    #[test]
    fn a_wall_time_counts_minutes() {
        for (text, seconds) in [("90", 5400), ("1:30", 5400), ("0:01:30", 90), ("90s", 90)] {
            let read = parse_duration_as(text, BareNumber::Minutes);
            assert_eq!(read, Ok(Duration::from_secs(seconds)), "{text}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "s", "-1", "nan", "inf", "5x", "1h30", "1:2:3:4", "1:", "366d", "é1s"] {
            assert_eq!(parse_duration(text), Err(BadDuration), "{text}");
        }
    }
}
