//! Live flows, as `regatta ps` shows them.

use std::io::{self, Write};

use regatta_flow::live::{Counts, Status};
use regatta_record::{Header, Home, Kind, RunId, State};
use regatta_text::printable;
use serde_json::json;

/// The most lines about where tasks run, and about why they wait.
const MAX_LINES: usize = 20;

/// A flow that is running.
pub(crate) struct LiveFlow {
    pub(crate) header: Header,
    status: Status,
}

impl LiveFlow {
    /// The run, if it is a live flow.
    pub(crate) fn find(home: &Home, run: &RunId) -> Option<Self> {
        let header = home.header(run).ok()?;
        let is_live = header.kind == Kind::Flow && header.state() == State::Live;
        is_live.then(|| Self { header, status: Status::read(&home.dir(run)) })
    }

    pub(crate) fn json(&self) -> serde_json::Value {
        json!({
            "run": self.header.run,
            "command": self.header.command.join(" "),
            "namespace": "",
            "preemptible": false,
            "ranks": [],
            "state": "running",
            "tasks": self.status,
        })
    }

    pub(crate) fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let Header { run, host, pid, command, .. } = &self.header;
        let line = format!("{run}  flow on {host}, pid {pid}: {}", command.join(" "));
        writeln!(out, "{}", printable(&line))?;
        let Status { apps, running, waiting } = &self.status;
        let width = apps.keys().map(String::len).fold("APP".len(), usize::max);
        writeln!(out, "  {:width$}  WAITING   QUEUED  RUNNING     DONE   FAILED", "APP")?;
        for (app, Counts { waiting, queued, running, done, failed }) in apps {
            let app = printable(app);
            writeln!(
                out,
                "  {app:width$}  {waiting:7}  {queued:7}  {running:7}  {done:7}  {failed:7}"
            )?;
        }
        let running = running
            .iter()
            .map(|it| format!("{} {} running on {} ({})", it.count, it.app, it.host, it.site));
        let waiting =
            waiting.iter().map(|it| format!("{} {} waiting for {}", it.count, it.app, it.reason));
        for lines in [Vec::from_iter(running), Vec::from_iter(waiting)] {
            for line in lines.iter().take(MAX_LINES) {
                writeln!(out, "  {}", printable(line))?;
            }
            if lines.len() > MAX_LINES {
                writeln!(
                    out,
                    "  and {} more such lines, which --json has",
                    lines.len() - MAX_LINES
                )?;
            }
        }
        Ok(())
    }
}
