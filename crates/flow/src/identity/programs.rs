//! The files that make up what an app runs: its executables, their scripts, and those scripts'
//! modules.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use regatta_swift::{Command, Task};
use rustc_hash::{FxHashMap, FxHashSet};

use super::fingerprint::commands_of;
use super::paths::{PathId, RealPath, Resolver};
use super::scripts::{has_script_extension, is_interpreter, modules_of, path_like_words};
use crate::config::SiteConfig;
use crate::site::Software;

/// Finds program files on this host, and remembers them for the run.
#[derive(Default)]
pub(crate) struct ProgramFinder {
    /// By an executable's name and the app's own `PATH`, if it has one.
    executables: FxHashMap<(String, Option<String>), RealPath>,
    /// The keys of `executables` for which this host has no program. A task's software may.
    absent: FxHashSet<(String, Option<String>)>,
    /// The files that each script brings in.
    modules: FxHashMap<PathId, Rc<[RealPath]>>,
}

/// One of a task's inputs, which may be a script.
pub(crate) struct InputPath<'a> {
    /// Where the task's commands see it.
    pub(crate) in_sandbox: &'a str,
    pub(crate) real: &'a RealPath,
}

impl ProgramFinder {
    /// The files that `task` runs on `site`, as far as this host can see them. Those that are
    /// among the `inputs` are left out, but not their modules.
    pub(crate) fn files_of(
        &mut self,
        task: &Task,
        site: &SiteConfig,
        software: Option<&Software>,
        inputs: &[InputPath],
        resolver: &mut Resolver,
    ) -> Vec<RealPath> {
        let mut files = Vec::new();
        let mut scripts: Vec<RealPath> = Vec::new();
        let input_at = |word: &str| {
            inputs.iter().find(|input| input.in_sandbox == word.trim_start_matches("./"))
        };
        for command in commands_of(task) {
            let app = site.app(&command.program);
            let program = app.and_then(|app| app.executable.as_ref()).unwrap_or(&command.program);
            let mut settings = site.procedures.get(&*task.procedure).into_iter().chain(app);
            let own_path = settings.find_map(|it| it.environment.get("PATH"));
            if let Some(input) = input_at(program) {
                scripts.push(input.real.clone());
            } else if let Some(executable) = self.executable(program, own_path, resolver)
                && software
                    .is_none_or(|software| may_run_hosts_file(software, program, &executable.path))
            {
                files.push(executable.clone());
                scripts.push(executable);
            }
            let first_word = command.arguments.iter().find(|word| !word.starts_with('-'));
            let interpreted = if is_interpreter(program) { first_word } else { None };
            scripts.extend(interpreted.and_then(|it| input_at(it)).map(|it| it.real.clone()));
            for script in named_scripts(command, interpreted) {
                let script = resolver.resolve(script);
                files.push(script.clone());
                scripts.push(script);
            }
            // A `stdin=` with an absolute path is no declared input, and is read all the same.
            let stdin = command.streams[0].as_deref().map(Path::new);
            let stdin = stdin.filter(|path| path.is_absolute() && path.is_file());
            files.extend(stdin.map(|path| resolver.resolve(path)).filter(|it| !it.is_device()));
        }
        if let Some(setup) = software.and_then(|software| software.setup.as_ref()) {
            for script in scripts_of_setup(setup) {
                let script = resolver.resolve(&script);
                files.push(script.clone());
                scripts.push(script);
            }
        }
        let script_inputs = inputs.iter().filter(|input| has_script_extension(&input.real.path));
        scripts.extend(script_inputs.map(|input| input.real.clone()));
        for script in &scripts {
            files.extend(self.modules(script, resolver).iter().cloned());
        }
        files
    }

    /// Drops what is known about a file that a task has just made.
    pub(crate) fn forget(&mut self, id: PathId) {
        self.modules.remove(&id);
    }

    fn executable(
        &mut self,
        program: &str,
        own_path: Option<&String>,
        resolver: &mut Resolver,
    ) -> Option<RealPath> {
        let key = (program.to_owned(), own_path.cloned());
        if let Some(known) = self.executables.get(&key) {
            return Some(known.clone());
        }
        if self.absent.contains(&key) {
            return None;
        }
        let search_path = own_path.map(OsString::from).or_else(|| std::env::var_os("PATH"));
        let Some(found) =
            regatta_host::find_program(program, search_path.as_deref(), resolver.folder())
        else {
            // A path may name a program that a task has yet to make.
            if !program.contains('/') {
                self.absent.insert(key);
            }
            return None;
        };
        let found = resolver.resolve(&found);
        self.executables.insert(key, found.clone());
        Some(found)
    }

    fn modules(&mut self, script: &RealPath, resolver: &Resolver) -> Rc<[RealPath]> {
        let find =
            || modules_of(&script.path).into_iter().map(|it| resolver.identify(it)).collect();
        self.modules.entry(script.id).or_insert_with(find).clone()
    }
}

/// Whether a task with this `software` may run `found`, which is what `program` names on this host.
///
/// The software is expected to bring its own in place of a program of the system or of a conda
/// environment. Any other is the user's own, which the task finds on her `PATH` or in her home.
fn may_run_hosts_file(software: &Software, program: &str, found: &Path) -> bool {
    if !software.provides(program) {
        return true;
    }
    // A container has a `PATH` of its own.
    if software.container.is_some() && !program.contains('/') {
        return false;
    }
    let is_systems = ["/bin", "/sbin", "/usr"].iter().any(|folder| found.starts_with(folder));
    let prefix = found.ancestors().nth(2);
    let is_condas = prefix.is_some_and(|prefix| prefix.join("conda-meta").is_dir());
    !is_systems && !is_condas
}

/// The files that the lines of a `setup` source or run, by absolute paths or from the home folder.
fn scripts_of_setup(setup: &str) -> Vec<PathBuf> {
    let home = std::env::home_dir().unwrap_or_default();
    let mut scripts = Vec::new();
    let mut previous = "";
    for word in setup
        .split(|c: char| c.is_whitespace() || ";&|()\"'".contains(c))
        .filter(|word| !word.is_empty())
    {
        let in_home =
            ["~/", "$HOME/", "${HOME}/"].iter().find_map(|start| word.strip_prefix(start));
        let path = in_home.map_or_else(|| PathBuf::from(word), |rest| home.join(rest));
        let is_sourced = matches!(previous, "source" | ".");
        if path.is_absolute()
            && path.is_file()
            && (is_sourced || has_script_extension(&path) || regatta_host::is_runnable(&path))
        {
            scripts.push(path);
        }
        previous = word;
    }
    scripts
}

/// The scripts and programs that a command's arguments name by an absolute path. Other files are
/// left out, since an app may well write to them. `interpreted` is the argument that its
/// interpreter runs.
fn named_scripts<'a>(command: &'a Command, interpreted: Option<&String>) -> Vec<&'a Path> {
    let mut found = Vec::new();
    for argument in command.arguments.iter().filter(|argument| argument.contains('/')) {
        let whole = Path::new(argument);
        if whole.is_absolute() && interpreted == Some(argument) && whole.is_file() {
            found.push(whole);
            continue;
        }
        // The argument of `sh -c` holds a whole command line.
        let pieces = path_like_words(argument).filter(|piece| piece.len() < argument.len());
        for path in pieces.map(Path::new).chain([whole]).filter(|path| path.is_absolute()) {
            if regatta_host::is_runnable(path) || (has_script_extension(path) && path.is_file()) {
                found.push(path);
            }
        }
    }
    found
}
