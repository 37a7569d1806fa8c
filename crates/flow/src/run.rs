//! One invocation of `regatta flow`, from its words to its exit status.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs, io};

use regatta_node::{Guard, Leftover, background};
use regatta_record::{Header, Home, Kind, RunId};
use regatta_swift::{Diagnostic, Digest, Import, Naming, Program, Settings, Sources};

use crate::config::{self, Config, ScriptNames, read_text};
use crate::console::Console;
use crate::engine::{self, RunInputs};
use crate::log_file::LogFile;
use crate::options::{HELP, Mode, Options};
use crate::restart::{EarlierRun, LoggedRun};
use crate::run_files::{RunFiles, StartError};
use crate::shell::shell_line;
use crate::status::{FAILED, INVALID, MISSING, USAGE};
use crate::{local, remote};

/// Why a run did not start: an exit status, and the errors that explain it.
struct Refused {
    status: u8,
    errors: Vec<Diagnostic>,
}

impl Refused {
    fn new(status: u8, message: impl ToString) -> Self {
        Self::with(status, Diagnostic::new(message.to_string()))
    }

    fn with(status: u8, error: Diagnostic) -> Self {
        Self { status, errors: vec![error] }
    }
}

/// What one `regatta flow` command has at hand.
struct Invocation {
    sources: Sources,
    console: Console,
    regatta: PathBuf,
    home: Home,
    /// Shows the report of a run that has ended.
    show_report: fn(&Home, &RunId),
}

/// Does what `words`, the arguments of `regatta flow`, ask for, and gives the exit status. Under
/// `-report` or `-profile`, `show_report` is called once the run has ended.
pub fn run(words: &[String], show_report: fn(&Home, &RunId)) -> u8 {
    if let Some(result) = run_as_service_or_worker(words) {
        return result.map_or_else(
            |cause| {
                Console::new().say(&format!("regatta: {cause}"));
                FAILED
            },
            |()| 0,
        );
    }
    let regatta = env::current_exe().unwrap_or_else(|_| "regatta".into());
    let mut invocation = Invocation {
        sources: Sources::default(),
        console: Console::new(),
        regatta,
        home: Home::from_env(),
        show_report,
    };
    let status = invocation.dispatch(words).unwrap_or_else(|refused| {
        for error in &refused.errors {
            invocation.console.report(error, &invocation.sources);
        }
        refused.status
    });
    invocation.console.flush();
    match invocation.console.take_write_error() {
        Some(error) if status == 0 => {
            invocation.console.say(&format!("error: {error}"));
            FAILED
        }
        _ => status,
    }
}

/// Acts as one of the processes that a run starts for itself, if that is what `words` ask for.
fn run_as_service_or_worker(words: &[String]) -> Option<Result<(), remote::Error>> {
    match (words.first()?.as_str(), &words[1..]) {
        ("-serve", []) => Some(remote::serve()),
        ("-worker", rest) => Some(remote::work(rest)),
        _ => None,
    }
}

/// Looks beside the importing script, in the current directory, and along `SWIFT_LIB`.
fn import(name: &str, importer: &str) -> io::Result<Import> {
    let library = env::var_os("SWIFT_LIB").unwrap_or_default();
    let directories: Vec<PathBuf> = [Path::new(importer).with_file_name(""), PathBuf::new()]
        .into_iter()
        .chain(env::split_paths(&library))
        .collect();
    let found =
        directories.iter().map(|directory| directory.join(name)).find(|path| path.is_file());
    let absent = "it is not beside this script, in the current directory or on SWIFT_LIB";
    let path = found.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, absent))?;
    let text = read_text(&path)
        .map_err(|cause| io::Error::new(cause.kind(), format!("{}: {cause}", path.display())))?;
    Ok(Import { name: short_name(&path), text })
}

/// One name for one file however it is reached: relative to the current directory if it is under
/// it.
fn short_name(path: &Path) -> String {
    let real = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    real.strip_prefix(env::current_dir().unwrap_or_default()).unwrap_or(&real).display().to_string()
}

/// The system properties of Java that scripts ask for.
fn java_properties(folder: &Path) -> Vec<(String, String)> {
    let variable = |name| config::variable(name).unwrap_or_default();
    let architecture = if env::consts::ARCH == "x86_64" { "amd64" } else { env::consts::ARCH };
    let properties = [
        ("user.dir", folder.display().to_string()),
        ("user.home", variable("user.home")),
        ("user.name", variable("user.name")),
        ("java.io.tmpdir", env::temp_dir().display().to_string()),
        ("os.name", "Linux".into()),
        ("os.arch", architecture.into()),
        ("file.separator", "/".into()),
        ("path.separator", ":".into()),
        ("line.separator", "\n".into()),
    ];
    properties.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

/// The run that is about to start. It names its unmapped files as the run that it resumes did.
fn new_logged_run(options: &Options, earlier: Option<&EarlierRun>) -> LoggedRun {
    let script = options.script.clone().unwrap_or("-e".into());
    let command: Vec<String> = [script].into_iter().chain(options.arguments.clone()).collect();
    let seed =
        command.iter().chain(&options.source).fold(Digest::default(), |seed, it| seed.text(it));
    let header = Header::now(Kind::Flow, command);
    let words = options.words.clone();
    match earlier {
        Some(earlier) => LoggedRun { header, words, ..earlier.logged_run.clone() },
        None => LoggedRun {
            random_seed: header.run.to_string(),
            header,
            words,
            seed: seed.to_string(),
            naming: Naming::ByCall,
        },
    }
}

fn settings_of(
    options: &Options,
    config: &Config,
    logged_run: &LoggedRun,
    folder: &Path,
) -> Settings {
    let text = |word: std::ffi::OsString| word.to_string_lossy().into_owned();
    Settings {
        arguments: options.arguments.clone(),
        environment: env::vars_os().map(|(name, value)| (text(name), text(value))).collect(),
        properties: java_properties(folder),
        max_iterations: config.max_iterations,
        seed: logged_run.seed.parse().unwrap_or_default(),
        random_seed: Digest::default().text(&logged_run.random_seed),
        naming: logged_run.naming,
    }
}

impl Invocation {
    fn dispatch(&mut self, words: &[String]) -> Result<u8, Refused> {
        let bad_usage = |error: Box<Diagnostic>| Refused::with(USAGE, *error);
        let mut options = Options::parse(words).map_err(bad_usage)?;
        match options.mode {
            Mode::Help => self.console.print(HELP),
            Mode::Version => {
                self.console.print(concat!("regatta ", env!("CARGO_PKG_VERSION"), "\n"))
            }
            Mode::ListConfig | Mode::ListSites => {
                let config = self.configure(&options.config)?;
                let lists_sites = options.mode == Mode::ListSites;
                for line in if lists_sites { config.defined_sites } else { config.listing } {
                    self.console.print(&format!("{line}\n"));
                }
            }
            Mode::Run | Mode::DryRun | Mode::Check => {
                let earlier = self.find_earlier(&options)?;
                let names_script = options.script.is_some() || options.source.is_some();
                if !names_script && let Some(earlier) = &earlier {
                    options =
                        Options::repeating(words, &earlier.logged_run.words).map_err(bad_usage)?;
                }
                return self.execute(&options, earlier);
            }
        }
        self.console.flush_listing();
        Ok(0)
    }

    fn find_earlier(&self, options: &Options) -> Result<Option<EarlierRun>, Refused> {
        let Some(name) = &options.resume else { return Ok(None) };
        let script = options.script.as_deref().or(options.source.as_ref().map(|_| "-e"));
        EarlierRun::find(&self.home, name, script).map_err(|error| Refused::new(USAGE, error))
    }

    fn configure(&mut self, request: &config::Request) -> Result<Config, Refused> {
        let (config, warnings) = config::load(request, &mut self.sources)
            .map_err(|errors| Refused { status: USAGE, errors })?;
        for warning in &warnings {
            self.console.report(warning, &self.sources);
        }
        Ok(config)
    }

    fn compile(&mut self, options: &Options) -> Result<Program, Refused> {
        let main = match (&options.source, &options.script) {
            (Some(source), _) => self.sources.add("-e", source.clone()),
            (_, Some(script)) => {
                let text =
                    read_text(Path::new(script)).map_err(|cause| unreadable(script, &cause))?;
                self.sources.add(short_name(Path::new(script)), text)
            }
            _ => {
                let error = Diagnostic::new("no script was given").help("see `regatta flow -help`");
                return Err(Refused::with(USAGE, error));
            }
        };
        regatta_swift::compile(&mut self.sources, main, &mut import)
            .map_err(|errors| Refused { status: INVALID, errors })
    }

    /// Checks the words of the command line that only make sense beside the script.
    fn review_options(&mut self, options: &Options, program: &Program) -> Result<(), Refused> {
        let mut problems = options.review_arguments(&self.sources);
        for app in &options.selection.forced_apps {
            if !program.app_names().any(|name| name == app) {
                let error = Diagnostic::new(format!("`-force {app}` names no app of this script"));
                problems.push(error.suggest(app, program.app_names()));
            }
        }
        if problems.iter().any(|problem| !problem.is_warning) {
            return Err(Refused { status: USAGE, errors: problems });
        }
        for warning in &problems {
            self.console.report(warning, &self.sources);
        }
        Ok(())
    }

    fn set_up_console(&mut self, options: &Options) -> Result<(), Refused> {
        self.console.is_verbose = options.is_verbose;
        self.console.shows_progress = !options.hides_progress;
        if let Some(path) = &options.log_file {
            if path.extension().is_some_and(|extension| extension == "swift") {
                let cause = format!("`-logfile {}` would write to a script", path.display());
                return Err(Refused::new(USAGE, cause));
            }
            let refuse =
                |cause| Refused::new(USAGE, format!("cannot write {}: {cause}", path.display()));
            self.console.log = Some(LogFile::open(path).map_err(refuse)?);
        }
        Ok(())
    }

    fn execute(&mut self, options: &Options, earlier: Option<EarlierRun>) -> Result<u8, Refused> {
        self.set_up_console(options)?;
        if let Some(earlier) = earlier.as_ref().filter(|earlier| !earlier.was_started_here()) {
            let Header { run, cwd, .. } = &earlier.logged_run.header;
            self.console.say(&format!(
                "Run {run} was started in {cwd}. This run works in the current directory."
            ));
        }
        let program = self.compile(options)?;
        self.review_options(options, &program)?;
        if options.mode == Mode::Check {
            return Ok(0);
        }
        let script = ScriptNames::of(&program);
        let request = config::Request { script, ..options.config.clone() };
        let config = Arc::new(self.configure(&request)?);
        let folder = env::current_dir().map_err(|cause| {
            Refused::new(FAILED, format!("cannot find the current directory: {cause}"))
        })?;
        let (logged_run, files, _guard) = if options.mode == Mode::DryRun {
            (new_logged_run(options, earlier.as_ref()), None, None)
        } else {
            let (logged_run, files, guard) = self.begin(options, &config, earlier.as_ref())?;
            (logged_run, Some(files), Some(guard))
        };
        let setup = RunInputs {
            program: &program,
            sources: &self.sources,
            settings: settings_of(options, &config, &logged_run, &folder),
            config,
            selection: options.selection.clone(),
            observe: options.observe.options(),
            regatta: self.regatta.clone(),
            folder,
            home: self.home.clone(),
            run_files: files,
            resumed: earlier.map(|earlier| earlier.entries),
        };
        let ending = engine::run(setup, &mut self.console);
        if options.mode == Mode::Run && (options.observe.report || options.observe.profile) {
            self.console.flush();
            (self.show_report)(&self.home, &logged_run.header.run);
        }
        if let Some(name) = ending.resume_name {
            let targets = options.selection.targets.iter().flat_map(|target| ["-target", target]);
            let words = ["regatta", "flow", "-resume", &name].into_iter().chain(targets);
            let line = shell_line(words.chain(options.words.iter().map(String::as_str)));
            self.console.say(&format!("To go on from where this run stopped:\n  {line}"));
        }
        Ok(ending.status)
    }

    /// Begins a real run: goes into the background if asked to, and opens the run's files. The
    /// guard clears up if this process is killed.
    fn begin(
        &mut self,
        options: &Options,
        config: &Config,
        earlier: Option<&EarlierRun>,
    ) -> Result<(LoggedRun, RunFiles, Guard), Refused> {
        let cannot = |what, cause| Refused::new(FAILED, format!("cannot {what}: {cause}"));
        // Detaching and the guard both fork, so they come before any thread or unwritten output.
        self.console.flush();
        let mut detaching = None;
        if options.detaches {
            detaching = Some(background::start().map_err(|cause| cannot("detach", cause))?);
        }
        let mut logged_run = new_logged_run(options, earlier);
        let guard = Guard::for_tasks(local::mark_of_run(logged_run.header.run.as_str()));
        let guard = guard.map_err(|cause| cannot("start its guard", cause))?;
        let files =
            RunFiles::open(&self.home, config, &mut logged_run, earlier).map_err(|error| {
                let is_failure = matches!(error, StartError::NoDirectory(_));
                Refused::new(if is_failure { FAILED } else { USAGE }, error)
            })?;
        guard.note_leftover(&Leftover::Tree(files.directory.clone()));
        if let Some(detaching) = detaching {
            detach(detaching, &logged_run.header, &files)
                .map_err(|cause| cannot("detach", cause))?;
            self.console.leave_terminal();
        }
        Ok((logged_run, files, guard))
    }
}

fn unreadable(script: &str, cause: &io::Error) -> Refused {
    let siblings = fs::read_dir(".").into_iter().flatten().flatten();
    let names = siblings.filter_map(|entry| entry.file_name().into_string().ok());
    let error = Diagnostic::new(format!("cannot read the script {script}: {cause}"));
    let status = if cause.kind() == io::ErrorKind::FileTooLarge { INVALID } else { MISSING };
    Refused::with(status, error.suggest(script, names))
}

/// Says where a detached run goes on, prints its id, and lets go of the terminal.
fn detach(detaching: background::Starting, header: &Header, files: &RunFiles) -> io::Result<()> {
    let output = match &files.folder {
        Some(folder) => folder.join("output.log"),
        None => Path::new(&header.cwd).join(format!("{}.out", header.run)),
    };
    let file = fs::File::options().append(true).create(true).open(&output)?;
    regatta_node::terminal::say(&format!(
        "Running in the background. Its output goes to {}; `kill {}` stops it.",
        output.display(),
        header.pid
    ));
    writeln!(io::stdout(), "{}", header.run)?;
    detaching.ready(&file)
}
