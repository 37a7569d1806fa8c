//! `regatta sites`: finding out what sites there are, and whether they work.

use std::fmt::Write;
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, fs, io};

use regatta_batch::queue::{Offer, Queue, System, clock};
use regatta_node::{Guard, Leftover};
use regatta_record::{Header, Kind};
use regatta_swift::Sources;

use crate::config::{self, Config, Request, SiteConfig};
use crate::files::PRIVATE;
use crate::local::{Programs, mark_of_run};
use crate::open_site::open_site;
use crate::site::{
    Attempt, AttemptId, Command, Context, Event, Input, Landing, Reporter, version_of,
};

/// Copies its input to its output, and lists those of its arguments that are not programs there.
const PROBE: &str = "cat in > out; for name; do command -v \"$name\" >&2 || echo \"$name\"; done";
/// Pilots longer than this wait long in most queues.
const LONG_PILOT: Duration = Duration::from_secs(4 * 3600);

/// The text of a `swift.conf` with a site of pilots for each part of the batch systems that answer.
/// With a `collector`, only that HTCondor pool is asked.
pub fn discover(collector: Option<&str>) -> Result<String, String> {
    let systems = [(System::Slurm, "slurm"), (System::Condor, "condor")];
    let (mut text, mut names, mut defaults, mut causes) = (String::new(), vec![], vec![], vec![]);
    for (system, manager) in systems.into_iter().skip(usize::from(collector.is_some())) {
        let offers = Queue::new(system).offers(collector);
        for offer in offers.map_err(|cause| causes.push(format!("\n{cause}"))).unwrap_or_default() {
            let plain = offer.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
            let mut name = if plain == "local" { format!("{manager}-local") } else { plain };
            while names.contains(&name) {
                name.push('_');
            }
            text += &entry(&name, manager, &offer);
            defaults.extend(offer.is_default.then(|| name.clone()));
            names.push(name);
        }
    }
    if names.is_empty() {
        return Err(format!("no Slurm partition or HTCondor machine was found{}", causes.concat()));
    }
    let chosen = if defaults.is_empty() { names } else { defaults };
    Ok(format!("sites: [{}]\n{text}", chosen.join(", ")))
}

fn entry(name: &str, manager: &str, offer: &Offer) -> String {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let mut options = vec![("maxJobs", offer.nodes.min(1000).to_string())];
    if manager == "slurm" {
        let time = offer.max_walltime.map(|limit| quoted(&clock(limit.min(LONG_PILOT))));
        options.push(("jobQueue", quoted(&offer.name)));
        options.push(("tasksPerNode", offer.cores_per_node.to_string()));
        options.extend(time.map(|time| ("maxJobTime", time)));
    }
    options.extend(offer.requirements.iter().map(|it| ("jobOptions.requirements", quoted(it))));
    let mut text = format!(
        "\n# Nodes: {}. Cores on each: {} or more.\nsite.{name}.execution {{\n    \
         type: \"coaster\"\n    jobManager: \"local:{manager}\"\n",
        offer.nodes, offer.cores_per_node
    );
    for (key, value) in options {
        let _ = writeln!(text, "    options.{key}: {value}");
    }
    text + "}\n"
}

/// What a probe found on one site.
#[derive(Debug)]
pub struct Verdict {
    pub site: String,
    /// What happened, or what is wrong.
    pub result: Result<String, String>,
}

/// Runs a task on every selected site at once, and gives each `patience` to finish it.
pub fn check(request: &Request, patience: Duration) -> Result<Vec<Verdict>, String> {
    let mut sources = Sources::default();
    let (config, _) = config::load(request, &mut sources).map_err(|errors| {
        let text: String = errors.iter().map(|error| error.render(&sources, false)).collect();
        format!("the configuration is not valid\n{}", text.trim_end())
    })?;
    let run = Header::now(Kind::Flow, Vec::new()).run.to_string();
    let guard = Guard::for_tasks(mark_of_run(&run)).map_err(|cause| cause.to_string())?;
    let prepare = || {
        let private = |base: &Path| Landing::create(base.join(format!("{PRIVATE}{run}")));
        let root = private(&env::current_dir()?).or_else(|_| private(&env::temp_dir()))?;
        fs::write(root.directory().join("in"), &run)?;
        io::Result::Ok((root, env::current_exe()?))
    };
    let (root, executable) =
        prepare().map_err(|it| format!("cannot make a work directory: {it}"))?;
    guard.note_leftover(&Leftover::Tree(root.directory().into()));
    let verdict = |number: usize, site: &SiteConfig| {
        let (sender, events) = mpsc::channel();
        let context = Context {
            run: run.clone(),
            resumed: None,
            landing_root: root.directory().join(number.to_string()),
            executable: executable.clone(),
            reporter: Reporter::new(move |event| drop(sender.send(event))),
        };
        let result = probe(&config, site, context, &events, patience);
        Verdict { site: site.name.clone(), result }
    };
    Ok(std::thread::scope(|scope| {
        let sites = config.sites.iter().enumerate();
        let probes: Vec<_> =
            sites.map(|(at, site)| scope.spawn(move || verdict(at, site))).collect();
        probes.into_iter().filter_map(|probe| probe.join().ok()).collect()
    }))
}

fn probe_for(site: &SiteConfig, source: &Path) -> io::Result<Attempt> {
    let listed = site.apps.iter().filter(|(name, _)| *name != "ALL");
    let programs = listed.map(|(name, app)| app.executable.as_ref().unwrap_or(name).clone());
    let arguments = ["-c", PROBE, "sh"].map(String::from).into_iter().chain(programs).collect();
    let streams = [None, Some("absent".into()), None];
    let (metadata, all) =
        (fs::metadata(source)?, site.apps.get("ALL").cloned().unwrap_or_default());
    let (bytes, version) = (metadata.len(), version_of(&metadata));
    Ok(Attempt {
        id: AttemptId(1),
        app: "probe".into(),
        commands: vec![Command { program: "/bin/sh".into(), arguments, streams }],
        environment: all.environment.into_iter().collect(),
        inputs: vec![Input { source: source.into(), path: "in".into(), bytes, version }],
        outputs: vec!["out".into(), "absent".into()],
        scans: Vec::new(),
        walltime: all.walltime,
        ranks: None,
        hosts: Vec::new(),
        options: all.options,
    })
}

fn probe(
    config: &Config,
    site: &SiteConfig,
    context: Context,
    events: &mpsc::Receiver<Event>,
    patience: Duration,
) -> Result<String, String> {
    let (source, run) = (context.landing_root.with_file_name("in"), context.run.clone());
    let attempt = fs::create_dir(&context.landing_root).and_then(|()| probe_for(site, &source));
    let attempt = attempt.map_err(|cause| cause.to_string())?;
    let (mut opened, began) = (open_site(config, site, context)?, Instant::now());
    opened.submit(attempt.clone());
    let (mut stage, mut ran) = ("was still waiting to start".to_owned(), String::new());
    let verdict = loop {
        match events.recv_timeout(patience.saturating_sub(began.elapsed())) {
            Ok(Event::Started { host, .. }) => {
                stage = format!("was still running on {host}");
                ran = format!("ran on {host} after {:.1} s", began.elapsed().as_secs_f64());
            }
            Ok(Event::Ended { result: Ok(landing), .. }) => {
                break judge(&landing, &run, &attempt).map(|remark| ran + &remark);
            }
            Ok(Event::Ended { result: Err(failure), .. }) => {
                break Err(format!("the probe {}\n{}", failure.cause, failure.log));
            }
            Ok(Event::Down(reason) | Event::Warning(reason)) => break Err(reason),
            Ok(_) => {}
            Err(_) => break Err(format!("the probe {stage} after {} s", patience.as_secs())),
        }
    };
    opened.close();
    verdict.map_err(|reason| reason.trim_end().into())
}

/// Gives a remark on programs that will have to be sent.
fn judge(landing: &Landing, sent: &str, attempt: &Attempt) -> Result<String, String> {
    let read = |name| fs::read_to_string(landing.directory().join(name)).unwrap_or_default();
    if read("out") != sent {
        return Err("a file did not come back as it was sent".into());
    }
    let absent = read("absent");
    let (here, nowhere): (Vec<_>, Vec<_>) =
        absent.lines().partition(|name| Programs::default().find(attempt, name).is_some());
    match (here.join(", "), nowhere.join(", ")) {
        (_, names) if !names.is_empty() => Err(format!("neither it nor this host has {names}")),
        (names, _) if !names.is_empty() => Ok(format!("; it lacks {names}, which will be sent")),
        _ => Ok(String::new()),
    }
}
