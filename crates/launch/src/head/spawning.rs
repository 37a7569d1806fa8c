//! Jobs that a rank or a tool starts.

use regatta_pmix::{App, Info, Infos, Status, keys};

use super::sessions::Sink;
use super::{Caller, Head, Served};
use crate::placement::{Placement, Unplaced, parse_hosts};
use crate::session::Notice;
use crate::spec::{AppSpec, JobSpec, StdinTo};

impl Head {
    pub(super) fn spawn(&mut self, caller: &Caller, directives: &[Info], apps: Vec<App>) -> Served {
        let parent =
            self.job_named(&caller.proc.nspace).map(|job| (job.session, job.launch.clone()));
        let inherited = parent.as_ref().map_or(&self.defaults, |(_, launch)| &launch.spec);
        let mut spec = child_spec(inherited, directives, apps)?;
        let session = match parent {
            Some((session, _)) if self.sessions[&session].is_ending() => {
                return Err(Status::JOB_FAILED_TO_LAUNCH);
            }
            Some((session, _)) => session,
            None if self.closed.is_some() || !self.nodes.are_ready => {
                return Err(Status::JOB_FAILED_TO_LAUNCH);
            }
            None => {
                (spec.run, spec.observe) = Default::default();
                self.open_session(Sink::Tool(caller.clone()), String::new())
            }
        };
        let is_tool = self.job_named(&caller.proc.nspace).is_none();
        match self.launch(session, &spec, Some(caller)) {
            Ok(job) => {
                let notifies = is_tool || directives.flag(keys::NOTIFY_COMPLETION);
                self.jobs.entry(job).and_modify(|job| job.notifies_parent = notifies);
                Ok(None)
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
}

/// The job that a spawn request describes, with all else as its parent has it.
fn child_spec(parent: &JobSpec, directives: &[Info], apps: Vec<App>) -> Result<JobSpec, Status> {
    use keys::*;
    const OF_APP: &[&str] = &[HOST, WDIR, SET_ENVAR, PSET_NAME];
    const OF_JOB: &[&str] = &[
        MAPBY,
        BINDTO,
        PERSONALITY,
        JOB_RECOVERABLE,
        NOTIFY_COMPLETION,
        FWD_STDOUT,
        FWD_STDERR,
        DEBUG_STOP_IN_INIT,
    ];
    directives.require_only(&[OF_APP, OF_JOB].concat())?;
    let mut placement = Placement::default();
    if let Some(map) = directives.text(MAPBY) {
        placement.map = map.parse().map_err(|_| Status::BAD_PARAMETER)?;
    }
    placement.bind =
        directives.text(BINDTO).map(str::parse).transpose().map_err(|_| Status::BAD_PARAMETER)?;
    placement.map.oversubscribe = true;
    let cwd = parent.apps.first().map(|app| app.cwd.clone()).unwrap_or_default();
    let app_spec = |app: App| {
        app.infos.require_only(OF_APP)?;
        let infos = [&app.infos, directives].concat();
        let env = app
            .env
            .iter()
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (name.into(), value.into()));
        let set = infos
            .iter()
            .filter(|info| info.key == SET_ENVAR)
            .filter_map(|info| info.value.as_variable());
        Ok(AppSpec {
            argv: [&app.command]
                .into_iter()
                .chain(app.argv.iter().skip(1))
                .map(Into::into)
                .collect(),
            count: Some(app.count).filter(|&count| count > 0),
            env: env.chain(set.map(|(name, value)| (name.into(), value.into()))).collect(),
            cwd: std::path::Path::new(&cwd).join(infos.text(WDIR).unwrap_or(&app.cwd)).into(),
            hosts: infos
                .text(HOST)
                .map_or(Ok(Vec::new()), parse_hosts)
                .map_err(|_| Status::BAD_PARAMETER)?,
            pset: infos.text(PSET_NAME).map(str::to_owned),
        })
    };
    if apps.is_empty() {
        return Err(Status::BAD_PARAMETER);
    }
    let mut spec = JobSpec {
        apps: apps.into_iter().map(app_spec).collect::<Result<_, Status>>()?,
        placement,
        stdin: StdinTo::Nobody,
        keep_going: parent.keep_going || directives.flag(JOB_RECOVERABLE),
        hold: directives.value(DEBUG_STOP_IN_INIT).is_some(),
        timeout: None,
        ..parent.clone()
    };
    spec.env.extend(parent.apps.first().into_iter().flat_map(|app| app.env.clone()));
    spec.preloaded.iter_mut().for_each(|file| file.program_of = None);
    Ok(spec)
}
