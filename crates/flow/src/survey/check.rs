//! Trying sites, by running a small task, the probe, on each.

use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fmt, fs, io, thread};

use regatta_node::{Guard, Leftover};
use regatta_record::{Header, Kind};
use regatta_swift::Sources;

use crate::config::{self, Config, Request, SiteConfig};
use crate::files::PRIVATE;
use crate::local::{ProgramPaths, mark_of_run};
use crate::open_site::open_site;
use crate::resources::StatedResources;
use crate::site::{
    Attempt, AttemptDirectory, AttemptId, Command, Context, Event, Failure, Input, Reporter,
    Software, version_of,
};

/// Copies its input to its output, and lists those of its arguments that are not programs there.
const PROBE: &str = "cat in > out; for name; do command -v \"$name\" >&2 || echo \"$name\"; done";

/// Why no site could be tried.
#[derive(Debug, thiserror::Error)]
pub enum CheckError {
    /// The configuration has errors, which are given as the user should see them.
    #[error("the configuration is not valid\n{0}")]
    Configuration(String),
    /// The process that cleans up after a kill did not start.
    #[error("cannot start the guard process: {0}")]
    Guard(io::Error),
    /// Neither the current directory nor the temporary one can hold the probes' files.
    #[error("cannot make a work directory: {0}")]
    WorkDirectory(io::Error),
}

/// What is wrong with a site.
#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    /// The probe's files could not be made on this host.
    #[error("cannot prepare {}: {}", .0.display(), .1)]
    Prepare(PathBuf, io::Error),
    /// The site could not be opened.
    #[error(transparent)]
    Open(Box<dyn std::error::Error + Send + Sync>),
    /// The site reported a problem of its own, in these words.
    #[error("{0}")]
    Reported(String),
    /// The probe failed.
    #[error("the probe {}\n{}", .0.cause, .0.log)]
    Failed(Box<Failure>),
    /// The probe had not started within this time.
    #[error("the probe was still waiting to start after {} s", .0.as_secs())]
    StillWaiting(Duration),
    /// The probe had started on this host, and not ended within this time.
    #[error("the probe was still running on {} after {} s", .0, .1.as_secs())]
    StillRunning(String, Duration),
    /// The probe's output differs from its input.
    #[error("a file did not come back as it was sent")]
    Corrupted,
    /// The site lists these programs, which cannot be found.
    #[error("neither it nor this host has {}", .0.join(", "))]
    MissingPrograms(Vec<String>),
}

/// How a probe ran.
#[derive(Debug, Default)]
pub struct Success {
    host: String,
    /// From its submission until it started.
    wait: Duration,
    /// The programs that only this host has.
    to_send: Vec<String>,
}

impl fmt::Display for Success {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "ran on {} after {:.1} s", self.host, self.wait.as_secs_f64())?;
        if !self.to_send.is_empty() {
            write!(out, "; it lacks {}, which will be sent", self.to_send.join(", "))?;
        }
        Ok(())
    }
}

/// What the probe found on one site.
#[derive(Debug)]
pub struct Verdict {
    /// The site's name.
    pub site: String,
    /// What happened, or what is wrong.
    pub result: Result<Success, ProbeError>,
}

/// Runs a task on every selected site at once, and gives each `patience` to finish it.
pub fn check(request: &Request, patience: Duration) -> Result<Vec<Verdict>, CheckError> {
    let mut sources = Sources::default();
    let (config, _) = config::load(request, &mut sources).map_err(|errors| {
        let text: String = errors.iter().map(|error| error.render(&sources)).collect();
        CheckError::Configuration(text.trim_end().into())
    })?;
    let run = Header::now(Kind::Flow, Vec::new()).run.to_string();
    let guard = Guard::for_tasks(mark_of_run(&run)).map_err(CheckError::Guard)?;
    let root = work_directory(&run).map_err(CheckError::WorkDirectory)?;
    let executable = env::current_exe().map_err(CheckError::WorkDirectory)?;
    guard.note_leftover(&Leftover::Tree(root.directory().into()));
    let verdict = |number: usize, site: &SiteConfig| {
        let (sender, events) = mpsc::channel();
        let context = Context {
            run: run.clone(),
            resumed: None,
            output_root: root.directory().join(number.to_string()),
            executable: executable.clone(),
            reporter: Reporter::new(move |event| drop(sender.send(event))),
        };
        Verdict {
            site: site.name.clone(),
            result: probe(&config, site, context, &events, patience),
        }
    };
    Ok(thread::scope(|scope| {
        let sites = config.sites.iter().enumerate();
        let probes: Vec<_> =
            sites.map(|(at, site)| scope.spawn(move || verdict(at, site))).collect();
        probes.into_iter().filter_map(|probe| probe.join().ok()).collect()
    }))
}

/// A private directory that holds the probes' input, which is the run's name.
fn work_directory(run: &str) -> io::Result<AttemptDirectory> {
    let private = |base: &Path| AttemptDirectory::create(base.join(format!("{PRIVATE}{run}")));
    let root = private(&env::current_dir()?).or_else(|_| private(&env::temp_dir()))?;
    fs::write(root.directory().join("in"), run)?;
    Ok(root)
}

fn probe_for(site: &SiteConfig, source: &Path) -> io::Result<Attempt> {
    let listed = site.apps.iter().filter(|(name, _)| *name != "ALL");
    let programs = listed.map(|(name, app)| app.executable.as_ref().unwrap_or(name).clone());
    let arguments = ["-c", PROBE, "sh"].map(String::from).into_iter().chain(programs).collect();
    let streams = [None, Some("absent".into()), None];
    let metadata = fs::metadata(source)?;
    let input = Input {
        source: source.into(),
        path: "in".into(),
        bytes: metadata.len(),
        version: version_of(&metadata),
    };
    let all = site.apps.get("ALL").cloned().unwrap_or_default();
    Ok(Attempt {
        id: AttemptId(1),
        app: "probe".into(),
        commands: vec![Command { program: "/bin/sh".into(), arguments, streams }],
        environment: all.environment.into_iter().collect(),
        inputs: vec![input],
        outputs: vec!["out".into(), "absent".into()],
        scans: Vec::new(),
        walltime: all.walltime,
        ranks: None,
        hosts: Vec::new(),
        options: all.options,
        observers: String::new(),
        resources: StatedResources::default(),
        software: Software::default(),
    })
}

fn probe(
    config: &Config,
    site: &SiteConfig,
    context: Context,
    events: &mpsc::Receiver<Event>,
    patience: Duration,
) -> Result<Success, ProbeError> {
    let source = context.output_root.with_file_name("in");
    let sent = context.run.clone();
    let attempt = fs::create_dir(&context.output_root).and_then(|()| probe_for(site, &source));
    let attempt =
        attempt.map_err(|cause| ProbeError::Prepare(context.output_root.clone(), cause))?;
    let mut opened =
        open_site(config, site, context).map_err(|cause| ProbeError::Open(cause.into()))?;
    opened.submit(attempt.clone());
    let result = await_end(events, patience).and_then(|(success, attempt_directory)| {
        Ok(Success { to_send: judge(&attempt_directory, &sent, &attempt)?, ..success })
    });
    opened.close();
    result
}

/// Waits for the probe, and gives how it ran and where its outputs are.
fn await_end(
    events: &mpsc::Receiver<Event>,
    patience: Duration,
) -> Result<(Success, AttemptDirectory), ProbeError> {
    let began = Instant::now();
    let mut started: Option<Success> = None;
    loop {
        match events.recv_timeout(patience.saturating_sub(began.elapsed())) {
            Ok(Event::Started { host, .. }) => {
                started = Some(Success { host, wait: began.elapsed(), to_send: Vec::new() });
            }
            Ok(Event::Ended { result: Ok(attempt_directory), .. }) => {
                return Ok((started.unwrap_or_default(), attempt_directory));
            }
            Ok(Event::Ended { result: Err(failure), .. }) => {
                return Err(ProbeError::Failed(failure.into()));
            }
            Ok(Event::Down(reason) | Event::Warning(reason)) => {
                return Err(ProbeError::Reported(reason));
            }
            Ok(_) => {}
            Err(_) => {
                return Err(match started {
                    Some(started) => ProbeError::StillRunning(started.host, patience),
                    None => ProbeError::StillWaiting(patience),
                });
            }
        }
    }
}

/// Checks the probe's outputs, and gives the programs that will have to be sent to the site.
fn judge(
    attempt_directory: &AttemptDirectory,
    sent: &str,
    attempt: &Attempt,
) -> Result<Vec<String>, ProbeError> {
    let read =
        |name| fs::read_to_string(attempt_directory.directory().join(name)).unwrap_or_default();
    if read("out") != sent {
        return Err(ProbeError::Corrupted);
    }
    let is_here = |name: &String| ProgramPaths::default().find(attempt, name).is_some();
    let (here, nowhere): (Vec<_>, Vec<_>) =
        read("absent").lines().map(String::from).partition(is_here);
    if nowhere.is_empty() { Ok(here) } else { Err(ProbeError::MissingPrograms(nowhere)) }
}
