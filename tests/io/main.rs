//! I/O accounting from end to end: `run --report`, `--profile` and `--otlp`, `report`, `watch`, `top`.

mod deploy;
mod in_flight;
mod job_reports;
mod manual;
mod metadata;
mod otlp;
mod page;
mod profile;
mod report;
mod rig;
mod watch;
