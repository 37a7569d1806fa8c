//! Observing a task's commands, for `-report`, `-profile`, `-bind` and `-preload`.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use regatta_node::{Namespace, Observation, Program, Setup, Workload};
use regatta_observe::{CommandResult, Options};
use regatta_preload::TaskMirrors;
use regatta_record::Home;
use rustc_hash::FxHashMap;
use tempfile::TempDir;

use crate::site::{Attempt, Context, Event};

/// The variables that decide where a program finds its libraries and modules.
const SEARCH_VARIABLES: [&str; 2] = ["LD_LIBRARY_PATH", "PYTHONPATH"];

/// A program's real path, and the values of [`SEARCH_VARIABLES`] that it is started with.
type BindingKey = (PathBuf, [Option<OsString>; 2]);

/// What spares one program its searches, and the folder that holds the files for that.
struct Binding {
    setup: Setup,
    /// Where the bound copy is mounted over the program, if it is.
    namespace: Option<Arc<Namespace>>,
    folder: Option<TempDir>,
}

/// Prepares the observers of a site's commands on this node.
pub(super) struct Observers {
    context: Context,
    host: String,
    /// Where the observers' own folders go.
    root: PathBuf,
    /// Binding a program costs more than starting it, so all of its tasks share one bound copy.
    bindings: Mutex<FxHashMap<BindingKey, Arc<OnceLock<Arc<Binding>>>>>,
    mirrors: TaskMirrors,
}

/// The observers of one command.
#[derive(Default)]
pub(super) struct CommandObservers {
    pub(super) observation: Observation,
    warnings: Vec<String>,
    is_preloaded: bool,
    _folder: Option<TempDir>,
}

/// The flags that have `regatta run` observe the ranks of an MPI task.
pub(super) fn launcher_flags(attempt: &Attempt) -> Vec<OsString> {
    let Options { report, profile, bind, is_preloaded, .. } = Options::decode(&attempt.observers);
    if attempt.observers.is_empty() || attempt.software.container.is_some() {
        return Vec::new();
    }
    let flags = [
        ("--for-task", true),
        ("--report", report),
        ("--profile", profile),
        ("--bind", bind),
        ("--preload", is_preloaded),
    ];
    flags.into_iter().filter(|(_, is_wanted)| *is_wanted).map(|(flag, _)| flag.into()).collect()
}

impl Observers {
    pub(super) fn new(context: Context, root: PathBuf) -> Self {
        Self {
            context,
            host: regatta_host::name(),
            root,
            bindings: Mutex::default(),
            mirrors: TaskMirrors::default(),
        }
    }

    /// Prepares the observers that `attempt` asks for, and under `-bind` changes `program`. What
    /// cannot be observed runs as it is, with a warning.
    pub(super) fn prepare(
        &self,
        attempt: &Attempt,
        directory: &Path,
        program: &mut Program,
    ) -> CommandObservers {
        let mut prepared = CommandObservers::default();
        if attempt.observers.is_empty() {
            return prepared;
        }
        if attempt.software.container.is_some() {
            prepared
                .warnings
                .push("it runs in a container, so it is not observed, bound or preloaded".into());
            return prepared;
        }
        // The ranks of an MPI task are observed by their launcher.
        if attempt.ranks.is_some() {
            return prepared;
        }
        let options = Options::decode(&attempt.observers);
        let mut mirror = None;
        let mut binding = None;
        if attempt.software.setup.is_none() {
            if options.is_preloaded {
                let env = Vec::from_iter(program.env.clone());
                mirror = self.mirrors.namespace_for(&program.path, directory, env);
            }
            // A search within a mirror costs the shared file system nothing.
            if options.bind && mirror.is_none() {
                binding = self.bind(program, &mut prepared.warnings);
            }
        } else if options.bind || options.is_preloaded {
            let warning = "its `setup` decides what it loads, so it is not bound or preloaded";
            prepared.warnings.push(warning.into());
        }
        prepared.is_preloaded = mirror.is_some();
        let others = Options { bind: false, is_preloaded: false, ..options }.encode();
        if !others.is_empty() {
            match self.with_workload(program, |workload| {
                Observation::prepare(regatta_observe::make(&others), workload)
            }) {
                Ok((observation, folder)) => {
                    prepared.warnings.extend(observation.warnings().cloned());
                    prepared.observation = observation;
                    if let Some(bound) = binding.as_ref().and_then(|it| it.folder.as_ref()) {
                        // Without it, the report only counts searches that were spared.
                        let _ = regatta_observe::share_bound_copies(bound.path(), folder.path());
                    }
                    prepared._folder = Some(folder);
                }
                Err(cause) => prepared.warnings.push(format!("it is not observed: {cause}")),
            }
        }
        if let Some(namespace) = mirror.or_else(|| binding?.namespace.clone()) {
            prepared.observation.start_in(namespace);
        }
        prepared
    }

    /// Calls `prepare` with the workload of `program`, and gives the new folder of that too.
    fn with_workload<T>(
        &self,
        program: &Program,
        prepare: impl FnOnce(&Workload<'_>) -> T,
    ) -> io::Result<(T, TempDir)> {
        let folder = tempfile::Builder::new().prefix("_observers-").tempdir_in(&self.root)?;
        let workload = Workload {
            run: &self.context.run,
            host: &self.host,
            dir: folder.path(),
            programs: std::slice::from_ref(&program.path),
            env: &Vec::from_iter(program.env.clone()),
            oversubscribed: false,
            namespace: None,
        };
        Ok((prepare(&workload), folder))
    }

    /// Puts a bound copy in the place of `program`, and adds what the user should know to `warnings`.
    fn bind(&self, program: &mut Program, warnings: &mut Vec<String>) -> Option<Arc<Binding>> {
        let real = program.path.canonicalize().ok()?;
        let searched = SEARCH_VARIABLES.map(|name| program.env.get(&OsString::from(name)).cloned());
        let mut all = self.bindings.lock().unwrap_or_else(PoisonError::into_inner);
        let own = all.entry((real, searched)).or_default().clone();
        drop(all);
        let binding = own.get_or_init(|| Arc::new(self.new_binding(program)));
        let setup = &binding.setup;
        setup.apply_to(program);
        // Each task has a link of its own to a program that is among its inputs.
        if let Some((_, copy)) = setup.replace.first() {
            program.path.clone_from(copy);
        }
        warnings.extend(setup.warnings.iter().map(|warning| warning.replace("--bind", "-bind")));
        Some(binding.clone())
    }

    fn new_binding(&self, program: &Program) -> Binding {
        match self.with_workload(program, regatta_observe::bind_workload) {
            Ok((mut setup, folder)) => {
                let mut namespace = None;
                setup.mount_covers(&mut namespace);
                Binding { setup, namespace, folder: Some(folder) }
            }
            Err(cause) => {
                let warnings = vec![format!("it is not bound: {cause}")];
                let setup = Setup { warnings, ..Setup::default() };
                Binding { setup, namespace: None, folder: None }
            }
        }
    }

    /// Removes the files that `-bind` has made and the mirrors of `-preload`, once all tasks have ended.
    pub(super) fn close(&self) {
        self.mirrors.close();
        self.bindings.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }

    /// Tells the engine what was seen of a command that ran for `wall` in `directory`. The launcher
    /// of an MPI command has left its record in `job_home`.
    pub(super) fn report(
        &self,
        attempt: &Attempt,
        command: CommandObservers,
        job_home: Option<&Path>,
        directory: &Path,
        wall: Duration,
    ) {
        if attempt.observers.is_empty() {
            return;
        }
        let of_job = |home: Home| CommandResult::of_job(&home.open(&home.find("last")?)?);
        let mut result = match job_home {
            Some(home) => of_job(Home::at(home)).unwrap_or_default(),
            None => CommandResult::of_observers(&command.observation.finish()),
        };
        result.warnings.extend(command.warnings);
        result.warnings.extend(self.mirrors.take_warnings());
        if command.is_preloaded {
            result.mark_preloaded();
        }
        let result = result.encode(directory, wall);
        self.context.reporter.report(Event::Observed { attempt: attempt.id, result });
    }
}
