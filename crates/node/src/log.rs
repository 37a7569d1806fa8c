//! The log: what this process does, step by step, one line to an entry.
//!
//! Code writes entries with `tracing`. They are shown on standard error if the user asks for that,
//! and always go to a *destination*: the run's folder, or in an agent, service or worker the process
//! that started it. Entries wait in memory until there is a destination.

use std::collections::VecDeque;
use std::fmt::{self, Write};
use std::io::{BufRead, BufReader, Read};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::JoinHandle;

use regatta_text::printable;
use tracing::{Event, Subscriber};
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::{EnvFilter, Registry, reload};

use crate::terminal::say;

/// The variable that holds a filter, and asks for the log to be shown.
pub const FILTER_VARIABLE: &str = "REGATTA_LOG";
/// What is logged unless the user asks for more or less.
const DEFAULT_FILTER: &str = "info";
/// How many entries wait for a destination. Older ones are dropped.
const MAX_WAITING_ENTRIES: usize = 1000;
/// A longer line of a helper's standard error becomes several entries.
const MAX_LINE_BYTES: u64 = 4096;

type Destination = Arc<dyn Fn(&str) + Send + Sync>;

struct State {
    filter: String,
    is_shown: bool,
    destination: Option<Destination>,
    waiting: VecDeque<String>,
}

static STATE: Mutex<State> = Mutex::new(State {
    filter: String::new(),
    is_shown: false,
    destination: None,
    waiting: VecDeque::new(),
});
static FILTER: OnceLock<reload::Handle<EnvFilter, Registry>> = OnceLock::new();

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts the log. `verbosity` is the number of `-v` flags, which [`FILTER_VARIABLE`] outranks.
pub fn start(verbosity: u8) {
    let from_flags = match verbosity {
        0 => None,
        1 => Some("info"),
        2 => Some("debug"),
        _ => Some("trace"),
    };
    let from_variable = std::env::var(FILTER_VARIABLE).ok().filter(|text| !text.is_empty());
    let asked = from_variable.as_deref().or(from_flags);
    let mut text = asked.unwrap_or(DEFAULT_FILTER);
    let filter = EnvFilter::try_new(text).unwrap_or_else(|error| {
        say(&format!("warning: {FILTER_VARIABLE} is no filter such as `debug`: {error}"));
        text = DEFAULT_FILTER;
        EnvFilter::new(text)
    });
    let (filter, handle) = reload::Layer::new(filter);
    let subscriber = Registry::default().with(filter).with(Entries);
    if tracing::subscriber::set_global_default(subscriber).is_ok() && FILTER.set(handle).is_ok() {
        let mut state = state();
        state.filter = text.to_owned();
        state.is_shown = asked.is_some();
    }
}

/// The filter in force, for the agents, services and workers that this process starts.
pub fn filter() -> String {
    state().filter.clone()
}

/// Logs as the process that started this one does, and leaves showing the entries to that process.
pub fn follow(filter: &str) {
    let mut state = state();
    state.filter = filter.to_owned();
    state.is_shown = false;
    drop(state);
    if let Some(handle) = FILTER.get() {
        // It fails only if the log has been shut down.
        let _ = handle.reload(EnvFilter::new(filter));
    }
}

/// Gives every entry to `destination`, beginning with those that have waited. It must neither block
/// nor log.
pub fn send_to(destination: impl Fn(&str) + Send + Sync + 'static) {
    let mut state = state();
    for entry in std::mem::take(&mut state.waiting) {
        destination(&entry);
    }
    state.destination = Some(Arc::new(destination));
}

/// Writes every entry to standard error, for a helper whose standard error is relayed.
pub fn send_to_stderr() {
    send_to(say);
}

/// Takes an entry that another of our processes has made.
pub fn add_entry(entry: &str) {
    let entry = printable(entry);
    let mut state = state();
    let is_shown = state.is_shown;
    let destination = state.destination.clone();
    if destination.is_none() {
        if state.waiting.len() == MAX_WAITING_ENTRIES {
            state.waiting.pop_front();
        }
        state.waiting.push_back(entry.clone());
    }
    drop(state);
    if is_shown {
        say(&entry);
    }
    if let Some(destination) = destination {
        destination(&entry);
    }
}

fn entry(level: &str, source: &str, message: &str) -> String {
    let time = jiff::Timestamp::now();
    let host = regatta_host::name();
    format!("{time:.3} {host}[{}] {level} {source}: {message}", std::process::id())
}

/// Whether a line is an entry, and not something else that a process has printed.
fn is_entry(line: &str) -> bool {
    let mut words = line.split(' ');
    let has_time = words.next().is_some_and(|time| time.parse::<jiff::Timestamp>().is_ok());
    has_time && words.next().is_some_and(|process| process.ends_with(']'))
}

/// Turns `tracing`'s events into entries.
struct Entries;

impl<S: Subscriber> Layer<S> for Entries {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        // Writing to a string cannot fail.
        let _ = DefaultFields::new().format_fields(Writer::new(&mut message), event);
        let metadata = event.metadata();
        add_entry(&entry(metadata.level().as_str(), metadata.target(), &message));
    }
}

/// Puts a helper's standard error in the log, and remembers its last words for an error message.
/// Clones share what they remember.
#[derive(Clone)]
pub struct Relay {
    /// How the log names the helper.
    source: String,
    heard: Arc<Mutex<Heard>>,
}

#[derive(Default)]
struct Heard {
    has_logged: bool,
    /// The last lines that were no entries.
    last_lines: VecDeque<String>,
}

impl Relay {
    /// How many lines [`Relay::last_words`] gives at most.
    const LAST_LINES: usize = 12;

    /// A relay for the helper that the log should call `source`.
    pub fn new(source: impl Into<String>) -> Self {
        Self { source: source.into(), heard: Arc::default() }
    }

    fn heard(&self) -> MutexGuard<'_, Heard> {
        self.heard.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Relays a stream to its end.
    pub fn read_from(&self, stream: impl Read) {
        let mut stream = BufReader::new(stream);
        let mut line = Vec::new();
        while (&mut stream).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).unwrap_or(0) > 0 {
            self.add_line(String::from_utf8_lossy(&line).trim_end());
            line.clear();
        }
    }

    /// Relays a stream on a thread of its own, which ends with the stream.
    pub fn follow(&self, stream: impl Read + Send + 'static) -> std::io::Result<JoinHandle<()>> {
        let relay = self.clone();
        let thread = std::thread::Builder::new().name("relay".into()).stack_size(256 << 10);
        thread.spawn(move || relay.read_from(stream))
    }

    fn add_line(&self, line: &str) {
        if is_entry(line) {
            self.heard().has_logged = true;
            add_entry(line);
        } else if !line.is_empty() {
            add_entry(&entry("STDERR", &self.source, line));
            let last_lines = &mut self.heard().last_lines;
            if last_lines.len() == Self::LAST_LINES {
                last_lines.pop_front();
            }
            last_lines.push_back(printable(line));
        }
    }

    /// Whether an entry has come, which shows that regatta is running at the other end.
    pub fn has_logged(&self) -> bool {
        self.heard().has_logged
    }

    /// The last lines that the helper printed, other than entries.
    pub fn last_words(&self) -> String {
        self.heard().last_lines.make_contiguous().join("\n")
    }
}

/// Shows at most a few of many items, such as hosts, and how many more there are.
pub struct Few<'a, T>(pub &'a [T]);

impl<T: fmt::Display> fmt::Display for Few<'_, T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        for (position, item) in self.0.iter().take(SHOWN).enumerate() {
            if position > 0 {
                out.write_char(',')?;
            }
            item.fmt(out)?;
        }
        if self.0.len() > SHOWN {
            write!(out, " and {} more", self.0.len() - SHOWN)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_helpers_entries_are_not_among_its_last_words() {
        let relay = Relay::new("ssh far");
        relay.read_from(&b"Warning: \x1b[2J new host\r\n\n"[..]);
        assert!(!relay.has_logged());
        relay.read_from(format!("{}\nlost", entry("INFO", "regatta", "started")).as_bytes());
        assert!(relay.has_logged());
        assert_eq!(relay.last_words(), "Warning: \u{fffd}[2J new host\nlost");
    }
}
