//! The two request bodies: OTLP's `ExportTraceServiceRequest`, and Zipkin's version 2 JSON.

use prost::Message;
use regatta_probe::MpiCall;
use serde_json::{Map, Value, json};

use super::otlp::{self, Attribute};
use super::trace::Trace;

/// An MPI call or, with no parent, the whole job.
#[derive(Clone)]
pub(super) struct Span {
    pub(super) id: u64,
    pub(super) parent: Option<u64>,
    pub(super) call: MpiCall,
}

impl Span {
    fn attributes(&self) -> impl Iterator<Item = (&'static str, Attribute)> {
        let MpiCall { rank, bytes, file, .. } = &self.call;
        let rank = rank.map(|rank| ("mpi.rank", Attribute::Number(rank.into())));
        let bytes = bytes.map(|bytes| ("mpi.bytes", Attribute::Number(bytes)));
        let file = file.clone().map(|path| ("file.path", Attribute::Text(path)));
        [rank, bytes, file].into_iter().flatten()
    }
}

pub(super) fn otlp(trace: &Trace, spans: &[Span]) -> Vec<u8> {
    let about =
        [("service.name", &trace.service), ("host.name", &trace.host), ("regatta.run", &trace.run)];
    let attributes = about.map(|(key, text)| (key, Attribute::Text(text.clone())).into()).into();
    let trace_id = trace.trace_id().to_be_bytes();
    let spans = spans.iter().map(|span| otlp::Span {
        trace_id: trace_id.into(),
        span_id: span.id.to_be_bytes().into(),
        parent_span_id: span.parent.iter().flat_map(|parent| parent.to_be_bytes()).collect(),
        name: span.call.function.clone(),
        kind: otlp::SPAN_KIND_INTERNAL,
        start_time_unix_nano: span.call.started,
        end_time_unix_nano: span.call.ended,
        attributes: span.attributes().map(Into::into).collect(),
    });
    let version = env!("CARGO_PKG_VERSION").into();
    let scope = otlp::InstrumentationScope { name: "regatta".into(), version };
    let resource_spans = otlp::ResourceSpans {
        resource: otlp::Resource { attributes },
        scope_spans: otlp::ScopeSpans { scope, spans: spans.collect() },
    };
    otlp::ExportTraceServiceRequest { resource_spans }.encode_to_vec()
}

pub(super) fn zipkin(trace: &Trace, spans: &[Span]) -> Vec<u8> {
    let trace_id = Trace::id(&trace.run);
    let spans = spans.iter().map(|span| {
        let own = span.attributes().map(|(key, value)| match value {
            Attribute::Text(text) => (key, text),
            Attribute::Number(number) => (key, number.to_string()),
        });
        let tags =
            own.chain([("host.name", trace.host.clone()), ("regatta.run", trace.run.clone())]);
        let mut object = json!({
            "traceId": trace_id,
            "id": format!("{:016x}", span.id),
            "name": span.call.function,
            "timestamp": span.call.started / 1000,
            "duration": (span.call.ended.saturating_sub(span.call.started) / 1000).max(1),
            "localEndpoint": { "serviceName": trace.service },
            "tags": tags.map(|(key, text)| (key.into(), text.into())).collect::<Map<_, _>>(),
        });
        if let Some(parent) = span.parent {
            object["parentId"] = format!("{parent:016x}").into();
        }
        object
    });
    Value::from_iter(spans).to_string().into()
}
