//! Jobs that a rank or a tool starts.

use std::ffi::OsString;
use std::path::Path;
use std::str::FromStr;

use regatta_pmix::engine::{Channels, OutputRequest, PMI_VALUES};
use regatta_pmix::keys::*;
use regatta_pmix::{App, Info, Infos, Proc, Rank, Status, Value};

use super::interface::{Caller, Reply, Served};
use super::pending::OutputReader;
use super::session::{SessionId, Submitter};
use super::state::Head;
use crate::placement::{MapBy, Placement, Unplaced, parse_hosts};
use crate::session::Notice;
use crate::spec::{AppSpec, JobId, JobSpec, StdinTo};

/// The attributes that are served for one program, or for all of a job's programs.
const OF_A_PROGRAM: &[&str] = &[HOST, WDIR, SET_ENVAR, PSET_NAME];
/// The attributes that are served for a job as a whole.
const OF_A_JOB: &[&str] = &[
    MAPBY,
    RANKBY,
    BINDTO,
    DISPLAY_MAP,
    JOB_RECOVERABLE,
    NOTIFY_COMPLETION,
    FWD_STDIN,
    STDIN_TGT,
    FWD_STDOUT,
    FWD_STDERR,
    DEBUG_STOP_IN_INIT,
    PMI_VALUES,
];
/// What libraries add to every request by themselves, and which asks for nothing.
const OF_THE_LIBRARY: &[&str] =
    &[USERID, GRPID, PARENT_ID, SPAWNED, REQUESTOR_IS_TOOL, REQUESTOR_IS_CLIENT];

impl Head {
    pub(super) fn spawn(&mut self, caller: &Caller, directives: &[Info], apps: Vec<App>) -> Served {
        let ignored = ignored_attributes(directives, &apps)?;
        let parent = self.job_named(&caller.proc.nspace);
        let mut spec =
            child_spec(parent.map_or(&self.defaults, |job| &job.launch.spec), directives, &apps)?;
        let is_tool = parent.is_none();
        if is_tool {
            spec.run.clear();
            spec.observe.clear();
            spec.stdin = tool_stdin(directives);
        }
        let session = self.session_for_spawn(caller).ok_or(Status::JOB_FAILED_TO_LAUNCH)?;
        for key in ignored {
            self.inform(
                session,
                Notice::Warning(format!("a spawn's attribute `{key}` is not served")),
            );
        }
        match self.launch(session, &spec, Some(caller)) {
            Ok(id) => {
                if let Some(job) = self.jobs.get_mut(&id) {
                    job.notifies_parent = is_tool || directives.flag(NOTIFY_COMPLETION);
                }
                self.forward_output_to_spawner(caller, id, directives, is_tool);
                Ok(Reply::Later)
            }
            Err(unplaced) => {
                if let Unplaced::Never(cause) = unplaced {
                    self.inform(session, Notice::Warning(format!("a spawn failed: {cause}")));
                }
                self.conclude_if_done(session);
                Err(Status::JOB_FAILED_TO_LAUNCH)
            }
        }
    }

    /// The caller's own session, or for a tool a new one. There is none if it is too late or early.
    fn session_for_spawn(&mut self, caller: &Caller) -> Option<SessionId> {
        match self.session_of_caller(caller) {
            Some(id) => self.sessions[&id].ending.is_none().then_some(id),
            None if self.shutdown.is_some() || !self.nodes.are_ready => None,
            None => Some(self.open_session(Submitter::Tool(caller.clone()), String::new())),
        }
    }

    /// A tool gets its job's output unless it declines, and a rank only if it asks.
    fn forward_output_to_spawner(
        &mut self,
        caller: &Caller,
        job: JobId,
        directives: &[Info],
        is_tool: bool,
    ) {
        for (key, channels) in [(FWD_STDOUT, Channels::STDOUT), (FWD_STDERR, Channels::STDERR)] {
            if directives.value(key).map_or(is_tool, Value::is_true) {
                let sources = vec![self.jobs[&job].launch.proc(Rank::WILDCARD)];
                let request = OutputRequest { sources, channels, handler: 0 };
                self.output_readers.push(OutputReader {
                    node: caller.node,
                    tool: caller.proc.clone(),
                    request,
                });
            }
        }
    }
}

/// The keys of the attributes that are not served. If one of them is required, the spawn is refused.
fn ignored_attributes(directives: &[Info], apps: &[App]) -> Result<Vec<String>, Status> {
    let is_served = |info: &Info| match info.key.as_str() {
        // Ranks are always started as Open MPI's launchers would start them.
        PERSONALITY => info.value.as_str().is_some_and(|name| name.starts_with("ompi")),
        key => OF_A_PROGRAM.contains(&key) || OF_THE_LIBRARY.contains(&key),
    };
    let of_job = directives.iter().filter(|info| !OF_A_JOB.contains(&info.key.as_str()));
    let all = of_job.chain(apps.iter().flat_map(|app| &app.infos));
    let key_of = |info: &Info| {
        if info.is_required() { Err(Status::NOT_SUPPORTED) } else { Ok(info.key.clone()) }
    };
    all.filter(|info| !is_served(info)).map(key_of).collect()
}

/// Which ranks of a tool's job read what the tool pushes.
fn tool_stdin(directives: &[Info]) -> StdinTo {
    match directives.value(STDIN_TGT) {
        Some(Value::Proc(Proc { rank, .. }) | Value::Rank(rank)) => match *rank {
            Rank::UNDEFINED => StdinTo::Nobody,
            Rank::WILDCARD => StdinTo::All,
            rank => StdinTo::Rank(rank),
        },
        _ if directives.flag(FWD_STDIN) => StdinTo::Rank(Rank(0)),
        _ => StdinTo::Nobody,
    }
}

/// The job that a spawn request describes, with all else as its parent has it.
fn child_spec(parent: &JobSpec, directives: &[Info], apps: &[App]) -> Result<JobSpec, Status> {
    if apps.is_empty() {
        return Err(Status::BAD_PARAMETER);
    }
    let parent_app = parent.apps.first().cloned().unwrap_or_default();
    let map: MapBy = policy(directives, MAPBY)?.unwrap_or_default();
    let placement = Placement {
        map: MapBy { oversubscribe: true, ..map },
        rank_by: policy(directives, RANKBY)?,
        bind: policy(directives, BINDTO)?,
        ..Placement::default()
    };
    let app_spec = |app| child_app(app, directives, parent_app.cwd.as_ref());
    let mut spec = JobSpec {
        apps: apps.iter().map(app_spec).collect::<Result<_, _>>()?,
        placement,
        display_map: directives.flag(DISPLAY_MAP),
        stdin: StdinTo::Nobody,
        keep_going: parent.keep_going || directives.flag(JOB_RECOVERABLE),
        // The value is a flag, or names the ranks to hold.
        hold: directives
            .value(DEBUG_STOP_IN_INIT)
            .is_some_and(|value| *value != Value::Bool(false)),
        timeout: None,
        pmi_values: pmi_values(directives),
        ..parent.clone()
    };
    spec.env.extend(parent_app.env);
    for file in &mut spec.preloaded {
        file.program_of = None;
    }
    Ok(spec)
}

fn policy<T: FromStr>(directives: &[Info], key: &str) -> Result<Option<T>, Status> {
    directives.text(key).map(str::parse).transpose().map_err(|_| Status::BAD_PARAMETER)
}

fn pmi_values(directives: &[Info]) -> Vec<(String, String)> {
    let Some(Value::Infos(values)) = directives.value(PMI_VALUES) else { return Vec::new() };
    values
        .iter()
        .filter_map(|info| Some((info.key.clone(), info.value.as_str()?.to_owned())))
        .collect()
}

fn child_app(app: &App, directives: &[Info], parent_cwd: &Path) -> Result<AppSpec, Status> {
    let infos = [&app.infos, directives].concat();
    let mut env: Vec<(OsString, OsString)> = Vec::new();
    for (name, value) in app.env.iter().filter_map(|pair| pair.split_once('=')) {
        env.push((name.into(), value.into()));
    }
    let set = infos.iter().filter(|info| info.key == SET_ENVAR);
    for (name, value) in set.filter_map(|info| info.value.as_variable()) {
        env.push((name.into(), value.into()));
    }
    let hosts = infos.text(HOST).map(parse_hosts).transpose().map_err(|_| Status::BAD_PARAMETER)?;
    Ok(AppSpec {
        argv: [&app.command].into_iter().chain(app.argv.iter().skip(1)).map(Into::into).collect(),
        count: Some(app.count).filter(|&count| count > 0),
        env,
        cwd: parent_cwd.join(infos.text(WDIR).unwrap_or(&app.cwd)).into(),
        hosts: hosts.unwrap_or_default(),
        pset: infos.text(PSET_NAME).map(str::to_owned),
    })
}
