//! MPI calls as OpenTelemetry spans, posted to a collector by a thread that nothing waits for.

mod encode;
mod otlp;

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::str::FromStr;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{fmt, fs, io, thread};

use regatta_probe::MpiCall;
use serde::{Deserialize, Serialize};
use ureq::http::Uri;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

use encode::Span;

/// Spans that may wait for the collector. Later ones are dropped and counted.
const MOST_WAITING: usize = 200_000;
/// Spans in a request, which keeps it under a megabyte or so.
const BATCH: usize = 4096;
const REQUEST_TIME: Duration = Duration::from_secs(10);
/// After a request that failed, before its spans are tried again.
const PAUSE: Duration = Duration::from_secs(1);
/// How long a finished job waits for its last spans to leave.
const LAST_CALL: Duration = Duration::from_secs(2);

/// Where spans go: an OTLP/HTTP endpoint, or Zipkin's if the URL ends in `/api/v2/spans`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Collector(String);

impl FromStr for Collector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let uri = text
            .parse::<Uri>()
            .ok()
            .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        let uri = uri.ok_or("expected an http or https URL, such as http://localhost:4318")?;
        let bare = uri.path() == "/" && uri.query().is_none();
        Ok(Self(if bare {
            format!("{}/v1/traces", text.trim_end_matches('/'))
        } else {
            text.into()
        }))
    }
}

impl fmt::Display for Collector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What all the spans of a job on one node share.
#[derive(Clone, Debug)]
pub struct Trace {
    pub run: String,
    pub host: String,
    /// The name of the program.
    pub service: String,
}

impl Trace {
    /// The ids of the trace and of its root span. They follow from the run, so that all nodes agree.
    fn ids(run: &str) -> (u128, u64) {
        let hash = blake3::hash(run.as_bytes());
        let number =
            |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | u128::from(byte));
        (number(&hash.as_bytes()[..16]), number(&hash.as_bytes()[16..24]) as u64)
    }

    /// The id of a run's trace, as collectors show it.
    pub fn id(run: &str) -> String {
        format!("{:032x}", Self::ids(run).0)
    }
}

#[derive(Default)]
struct Queue {
    /// Spans stay here until the collector has taken them.
    waiting: VecDeque<Span>,
    lost: usize,
    /// Why the last request failed, if it did.
    failure: Option<String>,
    closed: bool,
}

/// The spans of one job on their way out. Clones share the queue.
#[derive(Clone)]
pub struct SpanExport {
    shared: Arc<(Mutex<Queue>, Condvar)>,
    collector: Collector,
    headers: Vec<(String, String)>,
    trace: Trace,
    started: u64,
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

impl SpanExport {
    /// `env` is the job's environment, which may hold OpenTelemetry's headers and certificate.
    pub fn start(
        collector: Collector,
        trace: Trace,
        env: &[(OsString, OsString)],
    ) -> io::Result<Self> {
        let variable =
            |name: &str| env.iter().find(|pair| pair.0 == name).map(|pair| pair.1.as_os_str());
        let agent = agent(variable("OTEL_EXPORTER_OTLP_CERTIFICATE"))?;
        let headers =
            headers(&variable("OTEL_EXPORTER_OTLP_HEADERS").unwrap_or_default().to_string_lossy());
        let export = Self { shared: Arc::default(), collector, headers, trace, started: now() };
        let sender = export.clone();
        thread::Builder::new().name("spans".into()).spawn(move || sender.send_all(&agent))?;
        Ok(export)
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.shared.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues calls in the order in which they ended. It never waits.
    pub fn push(&self, mut calls: Vec<MpiCall>) {
        calls.sort_by_key(|call| call.ended);
        let parent = Some(Trace::ids(&self.trace.run).1);
        let mut queue = self.queue();
        let room = MOST_WAITING.saturating_sub(queue.waiting.len());
        queue.lost += calls.len().saturating_sub(room);
        let spans =
            calls.into_iter().take(room).map(|call| Span { id: fastrand::u64(1..), parent, call });
        queue.waiting.extend(spans);
        self.shared.1.notify_all();
    }

    /// Sends what is left, and with `root` the span of the whole job. Returns what went wrong.
    pub fn finish(self, root: bool) -> Option<String> {
        let mut queue = self.queue();
        if root {
            let function = self.trace.service.clone();
            let call =
                MpiCall { function, started: self.started, ended: now(), ..MpiCall::default() };
            queue.waiting.push_back(Span { id: Trace::ids(&self.trace.run).1, parent: None, call });
        }
        self.shared.1.notify_all();
        let sending = |queue: &mut Queue| !queue.waiting.is_empty() && queue.failure.is_none();
        let waited = self.shared.1.wait_timeout_while(queue, LAST_CALL, sending);
        let mut queue = waited.unwrap_or_else(PoisonError::into_inner).0;
        queue.closed = true;
        self.shared.1.notify_all();
        let unsent = queue.lost + queue.waiting.len();
        let cause = queue.failure.as_deref().unwrap_or("it was too slow");
        (unsent > 0).then(|| format!("{unsent} spans did not reach {}: {cause}", self.collector))
    }

    fn send_all(&self, agent: &ureq::Agent) {
        loop {
            let idle = |queue: &mut Queue| queue.waiting.is_empty() && !queue.closed;
            let queue = self
                .shared
                .1
                .wait_while(self.queue(), idle)
                .unwrap_or_else(PoisonError::into_inner);
            if queue.closed {
                return;
            }
            let batch: Vec<_> = queue.waiting.iter().take(BATCH).cloned().collect();
            drop(queue);
            let result = self.post(agent, &batch);
            let mut queue = self.queue();
            if result.is_ok() {
                queue.waiting.drain(..batch.len());
            }
            queue.failure = result.as_ref().err().map(ToString::to_string);
            drop(queue);
            self.shared.1.notify_all();
            if result.is_err() {
                thread::sleep(PAUSE);
            }
        }
    }

    fn post(&self, agent: &ureq::Agent, spans: &[Span]) -> Result<(), ureq::Error> {
        let (kind, body) = if self.collector.0.ends_with("/api/v2/spans") {
            ("application/json", encode::zipkin(&self.trace, spans))
        } else {
            ("application/x-protobuf", encode::otlp(&self.trace, spans))
        };
        let mut request = agent.post(&self.collector.0).content_type(kind);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        request.send(&body[..])?.body_mut().read_to_vec().map(drop)
    }
}

/// Reads `name=value,name=value`. The values are percent-encoded, but a plus sign is itself.
fn headers(list: &str) -> Vec<(String, String)> {
    let query = list.replace('+', "%2B").replace('&', "%26").replace(',', "&");
    form_urlencoded::parse(query.as_bytes())
        .map(|(name, value)| (name.trim().into(), value.trim().into()))
        .collect()
}

fn agent(certificate: Option<&OsStr>) -> io::Result<ureq::Agent> {
    let mut tls = TlsConfig::builder().unversioned_rustls_crypto_provider(crate::http::crypto());
    if let Some(path) = certificate {
        let pem = fs::read(path)
            .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
        tls = tls.root_certs(RootCerts::from(parse_pem(&pem).filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        })));
    }
    Ok(ureq::Agent::config_builder()
        .timeout_global(Some(REQUEST_TIME))
        .tls_config(tls.build())
        .build()
        .into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_address_gets_otlps_path_and_other_urls_stay() {
        let url = |text: &str| text.parse::<Collector>().map(|collector| collector.0);
        assert_eq!(url("http://c:4318/").unwrap(), "http://c:4318/v1/traces");
        assert_eq!(url("https://c/api/v2/spans").unwrap(), "https://c/api/v2/spans");
        assert!(url("c:4317").is_err() && url("grpc://c").is_err() && url("").is_err());
    }
}
