//! MPI calls as OpenTelemetry spans, posted to a collector by a thread that nothing waits for.

mod client;
mod collector;
mod encode;
mod export;
mod otlp;
mod settings;
mod trace;

pub use collector::{BadCollector, Collector};
pub use export::SpanExport;
pub use settings::ExportError;
pub use trace::Trace;
