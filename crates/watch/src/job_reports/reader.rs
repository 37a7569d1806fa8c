//! Adding up a batch job's parts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, fs, io};

use regatta_record::io::Io;
use regatta_record::{Header, Kind};
use regatta_report::Report;
use serde_json::json;

use super::part::{JobReportError, Part, folder_of_job};

const USUAL_FOLDER: &str = "/var/lib/regatta/jobs";
/// Hosts that one sentence names.
const HOSTS_NAMED: usize = 3;

/// The report of one batch job, with what a list of jobs shows of it.
pub struct BatchJobReport {
    /// The id that the batch system gave the job.
    pub job_id: String,
    /// The name of its user.
    pub user: String,
    /// The nodes that stored a part of it.
    pub hosts: Vec<String>,
    /// Its findings, JSON and page.
    pub report: Report,
}

/// The folder in which daemons store batch jobs' accounts.
pub struct JobReports {
    folder: PathBuf,
}

impl JobReports {
    /// The folder that `REGATTA_JOB_REPORTS` names, or else the usual one if it exists.
    pub(crate) fn site_folder() -> Option<PathBuf> {
        match env::var_os("REGATTA_JOB_REPORTS") {
            Some(named) if !named.is_empty() => Some(named.into()),
            _ => Path::new(USUAL_FOLDER).is_dir().then(|| USUAL_FOLDER.into()),
        }
    }

    pub(crate) fn at(folder: Option<PathBuf>) -> Result<Self, JobReportError> {
        let folder = folder.ok_or_else(|| JobReportError::NoFolder(USUAL_FOLDER.into()))?;
        fs::read_dir(&folder).map_err(JobReportError::io(&folder))?;
        Ok(Self { folder })
    }

    /// The report of one job, from the parts that this user can read.
    pub fn of_job(&self, job_id: &str) -> Result<BatchJobReport, JobReportError> {
        let no_such_job =
            || JobReportError::NoSuchJob { folder: self.folder.clone(), job: job_id.into() };
        let folder = folder_of_job(&self.folder, job_id).ok_or_else(no_such_job)?;
        let entries = match fs::read_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(no_such_job()),
            entries => entries.map_err(JobReportError::io(&folder))?,
        };
        let mut parts = Vec::new();
        let mut errors = Vec::new();
        let mut is_anothers = false;
        for path in entries.flatten().map(|entry| entry.path()) {
            if path.extension().is_none_or(|extension| extension != "json") {
                continue;
            }
            match Part::read(&path) {
                Ok(part) => parts.push(part),
                Err(JobReportError::Io { cause, .. })
                    if cause.kind() == io::ErrorKind::PermissionDenied =>
                {
                    is_anothers = true
                }
                Err(error) => errors.push(error),
            }
        }
        match add_up(job_id, parts, &errors) {
            Some(report) => Ok(report),
            None if is_anothers => Err(JobReportError::NotYours(job_id.into())),
            None => Err(errors.pop().unwrap_or_else(no_such_job)),
        }
    }

    /// Each job that this user can read and that was stored within the past `time`.
    pub fn recent(&self, time: Duration) -> impl Iterator<Item = BatchJobReport> {
        let now = SystemTime::now();
        let is_recent = move |job: &fs::DirEntry| {
            let modified = job.metadata().and_then(|metadata| metadata.modified());
            modified.is_ok_and(|then| now.duration_since(then).unwrap_or_default() <= time)
        };
        let jobs = fs::read_dir(&self.folder).into_iter().flatten().flatten().filter(is_recent);
        jobs.filter_map(|job| self.of_job(job.file_name().to_str()?).ok())
    }
}

/// Merges parts, and says what they and the `unread` ones leave out. None if there are no parts.
fn add_up(job_id: &str, mut parts: Vec<Part>, unread: &[JobReportError]) -> Option<BatchJobReport> {
    parts.sort_by(|a, b| a.last_seen.total_cmp(&b.last_seen));
    let latest = parts.last()?;
    let user = latest.user.clone();
    let ended = latest.last_seen;
    // A batch system that has lost its state gives old ids to new jobs. A node on which the job ran
    // nothing of its user's stored it as root's.
    let owner = parts.iter().rev().map(|part| part.uid).find(|&uid| uid != 0).unwrap_or(0);
    parts.retain(|part| part.uid == owner || part.uid == 0);
    let user = parts.iter().rfind(|part| part.uid == owner).map_or(user, |part| part.user.clone());
    let started = parts.iter().map(|part| part.first_seen).fold(ended, f64::min);
    let title = parts.iter().map(|part| &part.title).find(|title| !title.is_empty());
    let title = title.cloned().unwrap_or_else(|| "batch job".into());

    let mut io = Io { gaps: gaps(&parts, unread), ..Io::default() };
    let mut hosts = Vec::new();
    for part in parts {
        hosts.push(part.host);
        io.merge(part.io);
    }
    hosts.sort();
    hosts.dedup();

    let header = Header {
        host: some_of(&hosts),
        batch_job: Some(job_id.into()),
        started,
        wall_s: Some(ended - started),
        ..Header::now(Kind::Run, vec![title])
    };
    let mut report = Report::of_batch_job(header, &io);
    report.json.insert("job".into(), json!({ "id": job_id, "user": user, "hosts": hosts }));
    Some(BatchJobReport { job_id: job_id.into(), user, hosts, report })
}

/// `parts` are in the order of time.
fn gaps(parts: &[Part], unread: &[JobReportError]) -> Vec<String> {
    let latest_by_host: BTreeMap<_, _> = parts.iter().map(|part| (&part.host, part)).collect();
    let unfinished = latest_by_host.values().filter(|part| !part.saw_end);
    let unfinished: Vec<_> = unfinished.map(|part| part.host.clone()).collect();
    let mut late: Vec<_> =
        parts.iter().filter(|part| part.missed_start).map(|part| part.host.clone()).collect();
    late.sort();
    late.dedup();

    let mut gaps = Vec::new();
    if !unfinished.is_empty() {
        gaps.push(format!(
            "The job had not ended on {} when this was stored.",
            some_of(&unfinished)
        ));
    }
    if !late.is_empty() {
        gaps.push(format!(
            "`regatta watch` started on {} during the job, and missed what was done while it was down.",
            some_of(&late)
        ));
    }
    for error in unread.iter().take(HOSTS_NAMED) {
        gaps.push(format!("A node is left out: {error}."));
    }
    gaps
}

fn some_of(hosts: &[String]) -> String {
    match hosts.split_at_checked(HOSTS_NAMED) {
        Some((named, rest)) if !rest.is_empty() => {
            format!("{} and {} more", named.join(", "), rest.len())
        }
        _ => hosts.join(", "),
    }
}
