//! The two request bodies: OTLP's `ExportTraceServiceRequest`, and Zipkin's version 2 JSON.

use regatta_probe::MpiCall;
use serde_json::{Map, Value, json};

use super::Trace;
use crate::protobuf::Message;

#[derive(Clone)]
pub(super) struct Span {
    pub(super) id: u64,
    pub(super) parent: Option<u64>,
    pub(super) call: MpiCall,
}

enum Attribute<'a> {
    Text(&'a str),
    Number(u64),
}

impl Span {
    fn attributes(&self) -> impl Iterator<Item = (&'static str, Attribute<'_>)> {
        let MpiCall { rank, bytes, file, .. } = &self.call;
        let rank = rank.map(|rank| ("mpi.rank", Attribute::Number(rank.into())));
        let bytes = bytes.map(|bytes| ("mpi.bytes", Attribute::Number(bytes)));
        let file = file.as_deref().map(|path| ("file.path", Attribute::Text(path)));
        [rank, bytes, file].into_iter().flatten()
    }
}

fn key_value(message: &mut Message, field: u64, key: &str, value: Attribute) {
    message.nested(field, |pair| {
        pair.bytes(1, key).nested(2, |any| match value {
            Attribute::Text(text) => any.bytes(1, text),
            Attribute::Number(number) => any.number(3, number),
        })
    });
}

pub(super) fn otlp(trace: &Trace, spans: &[Span]) -> Vec<u8> {
    const INTERNAL: u64 = 1;
    let mut resource = Message::default();
    for (key, text) in
        [("service.name", &trace.service), ("host.name", &trace.host), ("regatta.run", &trace.run)]
    {
        key_value(&mut resource, 1, key, Attribute::Text(text));
    }
    let mut scope = Message::default();
    scope.nested(1, |scope| scope.bytes(1, "regatta").bytes(2, env!("CARGO_PKG_VERSION")));
    let trace_id = Trace::ids(&trace.run).0.to_be_bytes();
    for span in spans {
        let mut message = Message::default();
        message.bytes(1, trace_id).bytes(2, span.id.to_be_bytes());
        if let Some(parent) = span.parent {
            message.bytes(4, parent.to_be_bytes());
        }
        message.bytes(5, &span.call.function).number(6, INTERNAL);
        message.fixed(7, span.call.started).fixed(8, span.call.ended);
        span.attributes().for_each(|(key, value)| key_value(&mut message, 9, key, value));
        scope.bytes(2, message.0);
    }
    let mut request = Message::default();
    request.nested(1, |spans| spans.bytes(1, resource.0).bytes(2, scope.0));
    request.0
}

pub(super) fn zipkin(trace: &Trace, spans: &[Span]) -> Vec<u8> {
    let trace_id = Trace::id(&trace.run);
    let spans = spans.iter().map(|span| {
        let own = span.attributes().map(|(key, value)| match value {
            Attribute::Text(text) => (key, text.to_owned()),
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
