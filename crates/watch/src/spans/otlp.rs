//! The messages and fields of OTLP's `trace_service.proto` that we send and read.

use prost::{Message, Oneof};

pub(super) const SPAN_KIND_INTERNAL: i32 = 1;

#[derive(Message)]
pub(super) struct ExportTraceServiceRequest {
    #[prost(message, required, tag = "1")]
    pub resource_spans: ResourceSpans,
}

/// The body of a success.
#[derive(Message)]
pub(super) struct ExportTraceServiceResponse {
    #[prost(message, optional, tag = "1")]
    pub partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
pub(super) struct PartialSuccess {
    #[prost(int64, tag = "1")]
    pub rejected_spans: i64,
    /// Why they were rejected or, if none was, a warning.
    #[prost(string, tag = "2")]
    pub error_message: String,
}

/// The body of a failure: `google.rpc.Status`.
#[derive(Message)]
pub(super) struct Status {
    #[prost(string, tag = "2")]
    pub message: String,
}

#[derive(Message)]
pub(super) struct ResourceSpans {
    #[prost(message, required, tag = "1")]
    pub resource: Resource,
    #[prost(message, required, tag = "2")]
    pub scope_spans: ScopeSpans,
}

#[derive(Message)]
pub(super) struct Resource {
    #[prost(message, repeated, tag = "1")]
    pub attributes: Vec<KeyValue>,
}

#[derive(Message)]
pub(super) struct ScopeSpans {
    #[prost(message, required, tag = "1")]
    pub scope: InstrumentationScope,
    #[prost(message, repeated, tag = "2")]
    pub spans: Vec<Span>,
}

#[derive(Message)]
pub(super) struct InstrumentationScope {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub version: String,
}

#[derive(Message)]
pub(super) struct Span {
    #[prost(bytes = "vec", tag = "1")]
    pub trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub span_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    pub parent_span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    pub name: String,
    #[prost(int32, tag = "6")]
    pub kind: i32,
    #[prost(fixed64, tag = "7")]
    pub start_time_unix_nano: u64,
    #[prost(fixed64, tag = "8")]
    pub end_time_unix_nano: u64,
    #[prost(message, repeated, tag = "9")]
    pub attributes: Vec<KeyValue>,
}

#[derive(Message)]
pub(super) struct KeyValue {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(message, required, tag = "2")]
    value: AnyValue,
}

#[derive(Message)]
struct AnyValue {
    #[prost(oneof = "Attribute", tags = "1, 3")]
    value: Option<Attribute>,
}

#[derive(Oneof)]
pub(super) enum Attribute {
    #[prost(string, tag = "1")]
    Text(String),
    #[prost(uint64, tag = "3")]
    Number(u64),
}

impl From<(&str, Attribute)> for KeyValue {
    fn from((key, value): (&str, Attribute)) -> Self {
        Self { key: key.into(), value: AnyValue { value: Some(value) } }
    }
}
