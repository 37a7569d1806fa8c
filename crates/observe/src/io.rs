//! `--report`, `--profile` and `--otlp`, which share one account with the node's probe.

use std::path::Path;

use regatta_node::{Observer, Setup, Workload};
use regatta_record::Writer;
use regatta_record::io::Io;
use regatta_record::profile::Profile;
use regatta_watch::{Collector, ExportError, Outcome, Request, Session, SpanExport, Trace};
use serde_json::{Value, json};

/// Stacks that a record keeps of all nodes together.
const MOST_STACKS: usize = 10_000;

pub(super) struct Probe {
    profile: bool,
    collector: Option<Collector>,
    /// The account, or why there is none.
    session: Result<Session, String>,
    export: Option<SpanExport>,
    /// The node of rank 0 sends the span of the whole job.
    has_first_rank: bool,
}

impl Probe {
    pub(super) fn new(profile: bool, collector: Option<Collector>) -> Self {
        Self {
            profile,
            collector,
            session: Err(String::new()),
            export: None,
            has_first_rank: false,
        }
    }

    fn start_export(&self, job: &Workload<'_>) -> Result<Option<SpanExport>, ExportError> {
        let name =
            job.programs.first().and_then(|program| Path::file_name(program)).unwrap_or_default();
        let trace = Trace {
            run: job.run.into(),
            host: job.host.into(),
            service: name.to_string_lossy().into(),
        };
        self.collector
            .clone()
            .map(|collector| SpanExport::start(collector, trace, job.env))
            .transpose()
    }
}

impl Observer for Probe {
    fn prepare(&mut self, job: &Workload<'_>) -> Setup {
        let mut setup = Setup::default();
        match self.start_export(job) {
            Ok(export) => self.export = export,
            Err(error) => setup.warnings.push(format!("MPI calls will not be traced: {error}")),
        }
        let export = self.export.clone();
        let request = Request { profile: self.profile, spans: export.is_some() };
        let on_calls = move |calls| {
            if let Some(export) = &export {
                export.push(calls);
            }
        };
        match Session::open(request, on_calls) {
            Ok((session, ticket)) => (self.session, setup.enrolment) = (Ok(session), Some(ticket)),
            Err(unavailable) => {
                if request.profile || request.spans {
                    setup.warnings.push(format!("no profile or spans: {unavailable}"));
                }
                self.session =
                    Err(format!("Mounts, files, lookups and latency are missing: {unavailable}."));
            }
        }
        setup
    }

    fn started(&mut self, rank: u32, _pid: u32) {
        self.has_first_rank |= rank == 0;
    }

    fn finish(self: Box<Self>) -> Value {
        let mut outcome = match self.session {
            Ok(session) => session.finish(),
            Err(gap) => {
                Outcome { io: Io { gaps: vec![gap], ..Io::default() }, ..Outcome::default() }
            }
        };
        outcome.warnings.extend(self.export.and_then(|export| export.finish(self.has_first_rank)));
        json!(outcome)
    }
}

/// Merges the outcomes of all nodes into the record.
pub(super) fn record(writer: &Writer, results: Vec<Value>, is_bound: bool) {
    let outcomes: Vec<Outcome> =
        results.into_iter().filter_map(|value| serde_json::from_value(value).ok()).collect();
    if outcomes.is_empty() {
        return;
    }
    let (mut io, mut profile, mut warnings) = (Io::default(), None::<Profile>, Vec::new());
    let nodes = outcomes.len();
    let counted =
        outcomes.iter().filter(|outcome| outcome.io.source != Io::default().source).count();
    if counted > 0 && counted < nodes {
        io.gaps.push(format!("Only {counted} of {nodes} nodes are counted here."));
    }
    for outcome in outcomes {
        io.merge(outcome.io);
        warnings.extend(outcome.warnings);
        if let Some(Profile { hertz, stacks }) = outcome.profile {
            let all = profile.get_or_insert(Profile { hertz, ..Profile::default() });
            stacks.into_iter().for_each(|(stack, samples)| all.add(stack, samples, MOST_STACKS));
        }
    }
    warnings.sort();
    warnings.dedup();
    warnings
        .iter()
        .take(5)
        .for_each(|warning| regatta_node::terminal::say(&format!("warning: {warning}")));
    for (program, search) in &mut io.searches {
        let store = crate::store::to_bind(Path::new(program), search);
        (search.store, search.despite_bind) =
            (store.map(|path| path.to_string_lossy().into()), is_bound);
    }
    writer.put(io);
    profile.into_iter().for_each(|profile| writer.put(profile));
}
