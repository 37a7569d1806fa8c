//! One request to a collector, and what OTLP's specification makes of its answer.

use std::io::Write;
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use ureq::http::header::{CONTENT_ENCODING, RETRY_AFTER};
use ureq::http::{HeaderName, HeaderValue, StatusCode};

use super::collector::Collector;
use super::encode::{self, Span};
use super::otlp::{ExportTraceServiceResponse, Status};
use super::settings::{Environment, ExportError};
use super::trace::Trace;

/// The bytes of an answer that are read, and the characters of its message that are shown.
const LONGEST_ANSWER: u64 = 64 << 10;
const LONGEST_MESSAGE: usize = 200;

/// What became of a request's spans.
#[derive(Debug, PartialEq)]
pub(super) enum Delivery {
    /// The collector has answered for good, and they must not be sent again.
    Final { rejected: usize, message: String },
    /// They may be sent again, but not before the time that the collector asked for.
    Retry { after: Option<Duration>, cause: String },
}

pub(super) struct CollectorClient {
    agent: ureq::Agent,
    collector: Collector,
    trace: Trace,
    headers: Vec<(HeaderName, HeaderValue)>,
    uses_gzip: bool,
}

impl CollectorClient {
    pub(super) fn new(
        collector: Collector,
        trace: Trace,
        environment: &Environment<'_>,
    ) -> Result<Self, ExportError> {
        let config = ureq::Agent::config_builder()
            .timeout_global(environment.timeout()?)
            .tls_config(environment.tls()?)
            .user_agent(concat!("regatta/", env!("CARGO_PKG_VERSION")))
            .http_status_as_error(false)
            // A redirected POST becomes a GET, whose success would hide that the spans were lost.
            .max_redirects(0);
        Ok(Self {
            agent: config.build().into(),
            collector,
            trace,
            headers: environment.headers()?,
            uses_gzip: environment.uses_gzip()?,
        })
    }

    pub(super) fn send(&self, spans: &[Span]) -> Delivery {
        let mut response = match self.post(spans) {
            Ok(response) => response,
            Err(error) => return Delivery::Retry { after: None, cause: error.to_string() },
        };
        let body = response.body_mut().with_config().limit(LONGEST_ANSWER).read_to_vec();
        let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        judge(response.status(), retry_after, &body.unwrap_or_default(), spans.len())
    }

    fn post(&self, spans: &[Span]) -> Result<ureq::http::Response<ureq::Body>, ureq::Error> {
        let (content_type, mut body) = if self.collector.is_zipkin() {
            ("application/json", encode::zipkin(&self.trace, spans))
        } else {
            ("application/x-protobuf", encode::otlp(&self.trace, spans))
        };
        let mut request = self.agent.post(self.collector.url()).content_type(content_type);
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        if self.uses_gzip {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
            gzip.write_all(&body)?;
            body = gzip.finish()?;
            request = request.header(CONTENT_ENCODING, "gzip");
        }
        request.send(&body[..])
    }
}

/// Reads the answer to a request of `sent` spans.
fn judge(status: StatusCode, retry_after: Option<&str>, body: &[u8], sent: usize) -> Delivery {
    let shown =
        |message: &str| regatta_text::printable(message).chars().take(LONGEST_MESSAGE).collect();
    if status.is_success() {
        let response = ExportTraceServiceResponse::decode(body).unwrap_or_default();
        let partial = response.partial_success.unwrap_or_default();
        let rejected = usize::try_from(partial.rejected_spans).unwrap_or(0).min(sent);
        return Delivery::Final { rejected, message: shown(&partial.error_message) };
    }
    let cause: String = match Status::decode(body).unwrap_or_default().message {
        message if message.is_empty() => status.to_string(),
        message => shown(&format!("{status}: {message}")),
    };
    match status.as_u16() {
        429 | 502 | 503 | 504 => Delivery::Retry { after: retry_after.and_then(wait_of), cause },
        _ => Delivery::Final { rejected: sent, message: cause },
    }
}

/// `Retry-After` holds seconds or a date.
fn wait_of(retry_after: &str) -> Option<Duration> {
    if let Ok(seconds) = retry_after.trim().parse::<u32>() {
        return Some(Duration::from_secs(seconds.into()));
    }
    httpdate::parse_http_date(retry_after.trim()).ok()?.duration_since(SystemTime::now()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_four_statuses_of_the_specification_are_retried() {
        let is_retried = |&code: &u16| {
            let delivery = judge(StatusCode::from_u16(code).unwrap(), None, b"<html>", 5);
            matches!(delivery, Delivery::Retry { .. })
        };
        assert_eq!(Vec::from_iter((200..600).filter(is_retried)), [429, 502, 503, 504]);
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let minute = Duration::from_secs(60);
        let date = httpdate::fmt_http_date(SystemTime::now() + 10 * minute);
        assert_eq!(wait_of("60"), Some(minute));
        assert!((5 * minute..=10 * minute).contains(&wait_of(&date).unwrap()));
        assert_eq!(wait_of("soon"), None);
    }

    #[test]
    fn a_partial_success_is_final_and_its_message_is_plain_text() {
        let delivery = judge(StatusCode::OK, None, b"\n\x0a\x08\x02\x12\x06full\n!", 5);
        assert_eq!(delivery, Delivery::Final { rejected: 2, message: "full !".into() });
    }
}
