//! Scales with round ticks.

use maud::{Markup, html};

use super::drawing::{HEIGHT, percent};
use crate::unit::Unit;

/// How one direction of a plot is measured.
#[derive(Clone, Debug)]
pub struct Axis {
    pub(super) unit: Unit,
    pub(super) label: String,
    log: bool,
}

/// Where a linear axis ends.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ends {
    /// At the outermost values.
    AtValues,
    /// At the next ticks beyond the values.
    AtTicks,
}

impl Axis {
    /// A linear axis with no label, whose numbers are in `unit`.
    pub fn new(unit: Unit) -> Self {
        Self { unit, label: String::new(), log: false }
    }

    /// Names the axis, where its unit and the chart's title do not.
    pub fn label(self, label: impl Into<String>) -> Self {
        Self { label: label.into(), ..self }
    }

    /// Makes it logarithmic. Values that are not positive are left out.
    pub fn log(self) -> Self {
        Self { log: true, ..self }
    }

    pub(super) fn shows(&self, value: f64) -> bool {
        value.is_finite() && (!self.log || value > 0.0)
    }

    /// Fits the axis to `values`.
    pub(super) fn fit(&self, values: impl Iterator<Item = f64>, ends: Ends) -> Scale {
        let (low, high) = values.fold((f64::MAX, f64::MIN), |(a, b), v| (a.min(v), b.max(v)));
        let (low, high) = if low > high { (1.0, 1.0) } else { (low, high) };
        let (low, high, ticks) =
            if self.log { self.log_ticks(low, high) } else { self.even_ticks(low, high, ends) };
        Scale { axis: self.clone(), low, high, ticks }
    }

    fn is_binary(&self) -> bool {
        matches!(self.unit, Unit::Bytes | Unit::BytesPerSecond)
    }

    fn even_ticks(&self, low: f64, high: f64, ends: Ends) -> (f64, f64, Vec<f64>) {
        let low = low.min(0.0);
        let high = if high > low { high.max(0.0) } else { 1.0 };
        let step = self.step((high - low) / if ends == Ends::AtTicks { 4.0 } else { 7.0 });
        let (first, last) = if ends == Ends::AtTicks {
            ((low / step).floor(), (high / step).ceil())
        } else {
            ((low / step).ceil(), (high / step).floor())
        };
        let ticks = (first as i32..=last as i32).map(|index| f64::from(index) * step).collect();
        (low.min(first * step), high.max(last * step), ticks)
    }

    /// The smallest round step that is at least `least`.
    fn step(&self, least: f64) -> f64 {
        if self.is_binary() {
            return least.log2().ceil().exp2().max(1.0);
        }
        let base = match self.unit {
            Unit::Seconds if least > 1800.0 => 3600.0,
            Unit::Seconds if least > 20.0 => 60.0,
            _ => 1.0,
        };
        let decade = base * 10f64.powf((least / base).log10().floor());
        let step = [1.0, 2.0, 5.0].iter().map(|m| m * decade).find(|&step| step >= least);
        let step = step.unwrap_or(10.0 * decade);
        if self.unit == Unit::Count { step.max(1.0) } else { step }
    }

    fn log_ticks(&self, low: f64, high: f64) -> (f64, f64, Vec<f64>) {
        let base: f64 = if self.is_binary() || high / low < 100.0 { 2.0 } else { 10.0 };
        let first = (low.log(base) + 1e-9).floor() as i32;
        let last = ((high.log(base) - 1e-9).ceil() as i32).max(first + 1);
        let ticks = (first..=last).step_by(((last - first) as usize).div_ceil(6));
        (base.powi(first), base.powi(last), ticks.map(|power| base.powi(power)).collect())
    }
}

/// An axis fitted to its data.
pub(super) struct Scale {
    axis: Axis,
    low: f64,
    high: f64,
    ticks: Vec<f64>,
}

impl Scale {
    /// Where `value` lies, from 0 to 1.
    pub(super) fn share(&self, value: f64) -> f64 {
        if self.axis.log {
            (value / self.low).ln() / (self.high / self.low).ln()
        } else {
            (value - self.low) / (self.high - self.low)
        }
    }

    /// Pixels from the top, on a vertical axis.
    pub(super) fn y(&self, value: f64) -> f64 {
        HEIGHT * (1.0 - self.share(value))
    }

    fn text(&self, tick: f64) -> String {
        if tick == 0.0 {
            return "0".into();
        }
        match self.axis.unit {
            Unit::Count if self.high >= 1e5 => Unit::Number.format(tick),
            unit => unit.format(tick),
        }
    }

    /// Grid lines with their labels.
    pub(super) fn vertical(&self) -> Markup {
        html! {
            @for &tick in &self.ticks {
                @let y = self.y(tick).round();
                line.grid x1="0" x2="100%" y1=(y) y2=(y) {}
                text x="-8" y=(y + 4.0) text-anchor="end" { (self.text(tick)) }
            }
            @if !self.axis.label.is_empty() {
                text transform="rotate(-90)" x=(-HEIGHT / 2.0) y="-58" text-anchor="middle" { (self.axis.label) }
            }
        }
    }

    /// Labels under marks that end at `top`, and the height of the chart with them.
    pub(super) fn horizontal(&self, top: f64) -> (Markup, f64) {
        let crowded = self.ticks.len() > 4;
        let named = !self.axis.label.is_empty();
        let labels = html! {
            @for (index, &tick) in self.ticks.iter().enumerate() {
                text.minor[crowded && index % 2 == 1] x=(percent(self.share(tick))) y=(top + 17.0)
                    text-anchor="middle" { (self.text(tick)) }
            }
            @if named { text x="50%" y=(top + 33.0) text-anchor="middle" { (self.axis.label) } }
        };
        (labels, top + if named { 38.0 } else { 22.0 })
    }
}
