//! `regatta report --job` and `--jobs`: what `regatta watch` stored of batch jobs.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use regatta_host::whole_file;
use regatta_record::Home;
use regatta_text::{parse_duration, printable};
use regatta_watch::{BatchJobReport, JobReports};
use serde_json::json;

#[derive(clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Batch jobs that `regatta watch` saw")]
#[group(skip)]
pub(crate) struct Args {
    /// Report this batch job, instead of a run
    #[arg(long, value_name = "ID", group = "batch", conflicts_with_all = ["run", "against"])]
    job: Option<String>,
    /// List by finding the batch jobs of the past day, or of the past TIME
    #[arg(long, value_name = "TIME", group = "batch", conflicts_with_all = ["run", "against", "output"],
        num_args = 0..=1, default_missing_value = "1d", value_parser = parse_duration)]
    jobs: Option<Duration>,
    /// Where they are stored, if not in $REGATTA_JOB_REPORTS or /var/lib/regatta/jobs
    #[arg(long, value_name = "DIR", requires = "batch")]
    reports: Option<PathBuf>,
}

impl Args {
    pub(crate) fn is_given(&self) -> bool {
        self.job.is_some() || self.jobs.is_some()
    }

    pub(crate) fn run(&self, as_json: bool, page: Option<&Path>) -> anyhow::Result<()> {
        let reports = JobReports::find(self.reports.as_deref())?;
        match &self.job {
            Some(id) => show(&reports.of_job(id)?, as_json, page),
            None => Ok(list(&reports, self.jobs.unwrap_or_default(), as_json)?),
        }
    }
}

fn show(job: &BatchJobReport, as_json: bool, page: Option<&Path>) -> anyhow::Result<()> {
    let save = |path: &Path| whole_file::write(path, job.report.page().html());
    let mut out = io::stdout().lock();
    if as_json {
        page.map(save).transpose()?;
        return Ok(writeln!(out, "{:#}", job.report.to_json())?);
    }
    writeln!(out, "{}", job.report.summary().join("\n"))?;
    let page = match page {
        Some(page) => page.to_owned(),
        None => {
            let folder = Home::from_env().root().join("jobs");
            std::fs::create_dir_all(&folder).with_context(|| folder.display().to_string())?;
            folder.join(format!("{}.html", job.job_id))
        }
    };
    save(&page)?;
    Ok(writeln!(out, "  page: {}", page.display())?)
}

fn list(reports: &JobReports, time: Duration, as_json: bool) -> io::Result<()> {
    let mut jobs = Vec::new();
    let mut lines_by_kind: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for BatchJobReport { job_id, user, hosts, report } in reports.recent(time) {
        for finding in &report.findings {
            let line = printable(&format!("  job {job_id} of {user}: {}", finding.text));
            lines_by_kind.entry(finding.kind.name()).or_default().push(line);
        }
        jobs.push(
            json!({ "id": job_id, "user": user, "hosts": hosts, "findings": report.findings }),
        );
    }
    let mut out = io::stdout().lock();
    if as_json {
        return writeln!(out, "{:#}", json!({ "jobs": jobs }));
    }
    for (kind, lines) in lines_by_kind {
        writeln!(out, "{kind}\n{}", lines.join("\n"))?;
    }
    let healthy = jobs.iter().filter(|job| job["findings"] == json!([])).count();
    writeln!(out, "{healthy} of {} jobs have no finding", jobs.len())
}
