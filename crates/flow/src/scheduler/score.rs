//! How far a site is trusted, and so how much work it is given.

use std::f64::consts::PI;
use std::time::Duration;

/// A good site's score stops here, so that twenty failures undo any history.
const BOUND: f64 = 10.0;
/// What a success adds to a score.
const SUCCESS: f64 = 0.1;
/// What a failure adds to a score.
const FAILURE: f64 = -0.5;
/// The pause between submissions, in seconds, when a score has just fallen below zero.
const FIRST_DELAY_S: f64 = 0.1;
/// The longest pause, in seconds. A failing site must still be tried, or it could never recover.
const MAX_DELAY_S: f64 = 30.0;

/// Swift/K's weight of a score: 1 at zero, and tending to 100 and 0.01.
pub fn weight(score: f64) -> f64 {
    (2.0 * 100f64.ln() / PI * (0.2 * score).atan()).exp()
}

/// What the configuration allows a site.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Attempts at once before any has succeeded. Each success allows one more.
    pub initial: usize,
    /// Attempts at once, ever.
    pub max: usize,
    /// The pause between submissions is multiplied by this for each point of score below zero.
    pub delay_base: f64,
    /// Submissions a second.
    pub max_rate: Option<f64>,
}

impl Limits {
    /// Room for `count` attempts from the start.
    pub fn fixed(count: usize) -> Self {
        Self { initial: count, max: count, delay_base: 2.0, max_rate: None }
    }
}

/// What the scheduler knows of one site.
#[derive(Debug)]
pub(super) struct SiteState {
    limits: Limits,
    /// Rises with each success, and falls with each failure that may be the site's fault.
    pub(super) score: f64,
    /// How many attempts it may have while its score is good. Slow start widens this.
    window: usize,
    /// How many attempts it has.
    pub(super) load: usize,
    last_submission: Option<Duration>,
    /// Its latest failure was its own doing, not an app's.
    pub(super) is_losing: bool,
    pub(super) is_down: bool,
    /// How many of its attempts have started.
    pub(super) running: usize,
    /// It runs nothing, and has kept an attempt queued for too long.
    pub(super) is_stuck: bool,
}

impl SiteState {
    pub(super) fn new(limits: Limits) -> Self {
        let window = limits.initial.clamp(1, limits.max.max(1));
        Self {
            limits,
            score: 0.0,
            window,
            load: 0,
            last_submission: None,
            is_losing: false,
            is_down: false,
            running: 0,
            is_stuck: false,
        }
    }

    /// Sets a new limit on its attempts at once.
    pub(super) fn resize(&mut self, max: usize) {
        self.limits.max = max;
        self.window = self.window.max(self.limits.initial).clamp(1, max.max(1));
    }

    pub(super) fn reward(&mut self) {
        self.score = (self.score + SUCCESS).min(BOUND);
        self.window = (self.window + 1).min(self.limits.max.max(1));
        self.is_losing = false;
    }

    pub(super) fn penalise(&mut self) {
        self.score = (self.score + FAILURE).max(-BOUND);
    }

    /// Counts an attempt that it is given.
    pub(super) fn take(&mut self, now: Duration) {
        self.load += 1;
        self.last_submission = Some(now);
    }

    /// How many attempts it may have. A bad score counts only if it `is_held_back`.
    pub(super) fn permitted(&self, is_held_back: bool) -> usize {
        if self.is_down {
            0
        } else if is_held_back && self.score < 0.0 {
            ((self.window as f64 * weight(self.score)) as usize).max(1)
        } else {
            self.window
        }
    }
    /// When it may next be given an attempt, if it has room for one.
    pub(super) fn opening(&self, is_held_back: bool) -> Option<Duration> {
        let backs_off = is_held_back && self.score < 0.0;
        let back_off = if backs_off {
            (FIRST_DELAY_S * self.limits.delay_base.powf(-self.score)).min(MAX_DELAY_S)
        } else {
            0.0
        };
        let pause =
            Duration::from_secs_f64(back_off.max(self.limits.max_rate.map_or(0.0, f64::recip)));
        if self.load >= self.permitted(is_held_back) {
            return None;
        }
        Some(self.last_submission.map_or(Duration::ZERO, |last| last + pause))
    }
}
