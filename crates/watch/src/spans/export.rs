//! The queue of one job's spans, and the thread that empties it.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use regatta_probe::MpiCall;

use super::client::{CollectorClient, Delivery};
use super::collector::Collector;
use super::encode::Span;
use super::settings::{Environment, ExportError};
use super::trace::Trace;

/// Spans that may wait for the collector. Later ones are dropped and counted.
const MOST_WAITING: usize = 200_000;
/// Spans in a request, which keeps it under a megabyte or so.
const BATCH: usize = 4096;
/// The pause after a request that failed. It doubles with each failure, up to the second.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(32);
/// How long a finished job waits for its last spans to leave.
const LAST_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    JobRuns,
    /// The job waits a little for its last spans.
    JobHasEnded,
    /// Nothing more is sent.
    Closed,
}

#[derive(Default)]
struct Queue {
    phase: Phase,
    /// Spans stay here until the collector has answered for them.
    waiting: VecDeque<Span>,
    /// Spans that found no room there.
    dropped: usize,
    /// Why the last request is to be tried again, if it is.
    failure: Option<String>,
    /// Spans that the collector would not take, and the last that it said.
    rejected: usize,
    message: String,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits while `holds`, for at most `limit`.
    fn wait_while(
        &self,
        limit: Duration,
        holds: impl FnMut(&mut Queue) -> bool,
    ) -> MutexGuard<'_, Queue> {
        let waited = self.changed.wait_timeout_while(self.queue(), limit, holds);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

/// The spans of one job on their way out. Clones share the queue.
#[derive(Clone)]
pub struct SpanExport {
    shared: Arc<Shared>,
    collector: Collector,
    trace: Trace,
    /// When the job began, in nanoseconds of Unix time.
    started: u64,
    /// A setting that is not followed.
    warning: Option<String>,
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

impl SpanExport {
    /// Starts the sending thread. `env` is the job's environment, with OpenTelemetry's variables.
    pub fn start(
        collector: Collector,
        mut trace: Trace,
        env: &[(OsString, OsString)],
    ) -> Result<Self, ExportError> {
        let environment = Environment(env);
        if let Some(name) = environment.get("OTEL_SERVICE_NAME") {
            trace.service = name.to_string_lossy().into();
        }
        let client = CollectorClient::new(collector.clone(), trace.clone(), &environment)?;
        let shared = Arc::<Shared>::default();
        let threads_share = shared.clone();
        let thread = thread::Builder::new().name("spans".into());
        thread.spawn(move || send_all(&threads_share, &client)).map_err(ExportError::Thread)?;
        Ok(Self { shared, collector, trace, started: now(), warning: environment.other_protocol() })
    }

    /// Queues calls in the order in which they ended. It never waits.
    pub fn push(&self, mut calls: Vec<MpiCall>) {
        calls.sort_by_key(|call| call.ended);
        let parent = Some(self.trace.root_span_id());
        let mut queue = self.shared.queue();
        let room = MOST_WAITING.saturating_sub(queue.waiting.len());
        queue.dropped += calls.len().saturating_sub(room);
        for call in calls.into_iter().take(room) {
            queue.waiting.push_back(Span { id: fastrand::u64(1..), parent, call });
        }
        self.shared.changed.notify_all();
    }

    /// Sends what is left, and with `root` the span of the whole job. Returns what went wrong.
    pub fn finish(self, root: bool) -> Option<String> {
        let mut queue = self.shared.queue();
        if root {
            let function = self.trace.service.clone();
            let call =
                MpiCall { function, started: self.started, ended: now(), ..MpiCall::default() };
            queue.waiting.push_back(Span { id: self.trace.root_span_id(), parent: None, call });
        }
        queue.phase = Phase::JobHasEnded;
        drop(queue);
        self.shared.changed.notify_all();

        let is_sending =
            |queue: &mut Queue| !queue.waiting.is_empty() && queue.phase != Phase::Closed;
        let mut queue = self.shared.wait_while(LAST_WAIT, is_sending);
        queue.phase = Phase::Closed;
        self.shared.changed.notify_all();
        let warnings = self.warnings(&queue);
        (!warnings.is_empty()).then(|| warnings.join("; "))
    }

    fn warnings(&self, queue: &Queue) -> Vec<String> {
        let Self { collector, .. } = self;
        let mut warnings = Vec::from_iter(self.warning.clone());
        let unsent = queue.dropped + queue.waiting.len();
        if unsent > 0 {
            let cause = queue.failure.as_deref().unwrap_or("it was too slow");
            warnings.push(format!("{unsent} spans did not reach {collector}: {cause}"));
        }
        match (queue.rejected, queue.message.as_str()) {
            (0, "") => {}
            (0, message) => warnings.push(format!("{collector} says: {message}")),
            (count, "") => warnings.push(format!("{collector} rejected {count} spans")),
            (count, why) => warnings.push(format!("{collector} rejected {count} spans: {why}")),
        }
        warnings
    }
}

fn send_all(shared: &Shared, client: &CollectorClient) {
    let mut pause = FIRST_PAUSE;
    loop {
        let is_idle = |queue: &mut Queue| queue.waiting.is_empty() && queue.phase != Phase::Closed;
        let queue = shared.changed.wait_while(shared.queue(), is_idle);
        let queue = queue.unwrap_or_else(PoisonError::into_inner);
        let phase_at_start = queue.phase;
        if phase_at_start == Phase::Closed {
            return;
        }
        let batch: Vec<_> = queue.waiting.iter().take(BATCH).cloned().collect();
        drop(queue);

        match client.send(&batch) {
            Delivery::Final { rejected, message } => {
                let mut queue = shared.queue();
                queue.waiting.drain(..batch.len());
                queue.failure = None;
                queue.rejected += rejected;
                if !message.is_empty() {
                    queue.message = message;
                }
                pause = FIRST_PAUSE;
            }
            Delivery::Retry { after, cause } => {
                tracing::debug!("{} spans are to be sent again: {cause}", batch.len());
                shared.queue().failure = Some(cause);
                wait_to_retry(shared, after, pause, phase_at_start);
                pause = LONGEST_PAUSE.min(2 * pause);
            }
        }
        shared.changed.notify_all();
    }
}

/// Waits as long as the collector asked, or else for about `pause`, which the job's end cuts short
/// for one last try. `phase` is that in which the failed request began.
fn wait_to_retry(shared: &Shared, asked: Option<Duration>, pause: Duration, phase: Phase) {
    match asked.filter(|asked| !asked.is_zero()) {
        Some(asked) => drop(shared.wait_while(asked, |queue| queue.phase != Phase::Closed)),
        None if phase == Phase::JobRuns => {
            // The jitter keeps the nodes of a job from all coming back at once.
            let pause = pause.mul_f64(1.0 + fastrand::f64() / 2.0);
            drop(shared.wait_while(pause, |queue| queue.phase == Phase::JobRuns));
        }
        None => shared.queue().phase = Phase::Closed,
    }
}
