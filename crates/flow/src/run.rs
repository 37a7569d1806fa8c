//! One invocation of `regatta flow`, from its words to its exit status.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs, io};

use regatta_node::{Guard, Leftover, background};
use regatta_record::flow::{Flow, RESTART_LOG, Recorder, Site};
use regatta_record::{Header, Home, Kind, Writer};
use regatta_swift::{Diagnostic, Digest, Program, Settings, Sources};

use crate::config::{self, Config, Provider, read_text};
use crate::console::Console;
use crate::engine::{Books, Engine, Setup};
use crate::options::{HELP, Mode, Options};
use crate::restart::{Author, Earlier, Entries, Log};
use crate::{files, local, remote};

/// The exit statuses of Swift's manual.
const USAGE: u8 = 1;
pub(crate) const FAILED: u8 = 2;
const INVALID: u8 = 3;
const MISSING: u8 = 4;

/// An exit status, and the errors that explain it.
struct Refused(u8, Vec<Diagnostic>);

fn refuse(status: u8, message: impl Into<String>) -> Refused {
    Refused(status, vec![Diagnostic::new(message)])
}

struct Invocation {
    sources: Sources,
    console: Console,
    regatta: PathBuf,
    home: Home,
}

/// Does what `words`, the arguments of `regatta flow`, ask for, and gives the exit status.
pub fn run(words: &[String]) -> u8 {
    if let Some(result) = assist(words) {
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
    };
    let status = invocation.dispatch(words).unwrap_or_else(|Refused(status, errors)| {
        errors.iter().for_each(|error| invocation.console.report(error, &invocation.sources));
        status
    });
    invocation.console.flush();
    status
}

/// Acts as one of the processes that a run starts for itself, if that is what `words` ask for.
fn assist(words: &[String]) -> Option<Result<(), remote::Error>> {
    match (words.first()?.as_str(), &words[1..]) {
        ("-serve", []) => Some(remote::serve()),
        ("-worker", rest) => Some(remote::work(rest)),
        _ => None,
    }
}

/// Says where a detached run goes on, prints its id, and lets go of the terminal.
fn detach(detaching: background::Starting, header: &Header, output: &Path) -> io::Result<()> {
    let file = fs::File::options().append(true).create(true).open(output)?;
    regatta_node::terminal::say(&format!(
        "Running in the background. Its output goes to {}; `kill {}` stops it.",
        output.display(),
        header.pid
    ));
    writeln!(io::stdout(), "{}", header.run)?;
    detaching.ready(&file)
}

/// Looks beside the importing script, in the current directory, and along `SWIFT_LIB`.
fn import(name: &str, importer: &str) -> Result<(String, String), String> {
    let library = env::var_os("SWIFT_LIB").unwrap_or_default();
    let directories: Vec<PathBuf> = [Path::new(importer).with_file_name(""), PathBuf::new()]
        .into_iter()
        .chain(env::split_paths(&library))
        .collect();
    let found =
        directories.iter().map(|directory| directory.join(name)).find(|path| path.is_file());
    let path =
        found.ok_or("it is not beside this script, in the current directory or on SWIFT_LIB")?;
    Ok((
        short_name(&path),
        read_text(&path).map_err(|cause| format!("{}: {cause}", path.display()))?,
    ))
}

/// One name for one file however it is reached: relative to the current directory if it is under
/// it.
fn short_name(path: &Path) -> String {
    let real = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    real.strip_prefix(env::current_dir().unwrap_or_default()).unwrap_or(&real).display().to_string()
}

impl Invocation {
    fn dispatch(&mut self, words: &[String]) -> Result<u8, Refused> {
        let parse =
            |words: &[String]| Options::parse(words).map_err(|error| Refused(USAGE, vec![*error]));
        let mut options = parse(words)?;
        match options.mode {
            Mode::Help => self.console.print(HELP),
            Mode::Version => {
                self.console.print(concat!("regatta ", env!("CARGO_PKG_VERSION"), "\n"))
            }
            Mode::ListConfig | Mode::ListSites => {
                let config = self.configure(&options)?;
                let lines = if options.mode == Mode::ListSites {
                    config.defined_sites
                } else {
                    config.listing
                };
                lines.iter().for_each(|line| self.console.print(&format!("{line}\n")));
            }
            Mode::Run | Mode::DryRun | Mode::Check => {
                let earlier = options
                    .resume
                    .as_ref()
                    .map(|name| Earlier::find(&self.home, name, options.script.as_deref()));
                let earlier = earlier.transpose().map_err(|message| refuse(USAGE, message))?;
                if let Some(Earlier { author, .. }) = earlier
                    .as_ref()
                    .filter(|_| options.script.is_none() && options.source.is_none())
                {
                    let cwd = &author.header.cwd;
                    env::set_current_dir(cwd).map_err(|cause| {
                        refuse(
                            USAGE,
                            format!("cannot go to {cwd}, where that run was started: {cause}"),
                        )
                    })?;
                    let again = parse(&author.words)?;
                    let script = author.words.len()
                        - again.arguments.len()
                        - if again.source.is_some() { 2 } else { 1 };
                    options =
                        parse(&[&author.words[..script], words, &author.words[script..]].concat())?;
                }
                return self.execute(&options, earlier);
            }
        }
        Ok(0)
    }

    fn configure(&mut self, options: &Options) -> Result<Config, Refused> {
        let (config, warnings) = config::load(&options.config, &mut self.sources)
            .map_err(|errors| Refused(USAGE, errors))?;
        warnings.iter().for_each(|warning| self.console.report(warning, &self.sources));
        Ok(config)
    }

    fn compile(&mut self, options: &Options) -> Result<Program, Refused> {
        let main = match (&options.source, &options.script) {
            (Some(source), _) => self.sources.add("-e", source.clone()),
            (_, Some(script)) => {
                let text = read_text(Path::new(script)).map_err(|cause| {
                    let siblings = fs::read_dir(".")
                        .into_iter()
                        .flatten()
                        .filter_map(|entry| entry.ok()?.file_name().into_string().ok());
                    let error =
                        Diagnostic::new(format!("cannot read the script {script}: {cause}"))
                            .suggest(script, siblings);
                    Refused(
                        if cause.kind() == io::ErrorKind::Other { INVALID } else { MISSING },
                        vec![error],
                    )
                })?;
                self.sources.add(short_name(Path::new(script)), text)
            }
            _ => {
                return Err(Refused(
                    USAGE,
                    vec![Diagnostic::new("no script was given").help("see `regatta flow -help`")],
                ));
            }
        };
        regatta_swift::compile(&mut self.sources, main, &mut import)
            .map_err(|errors| Refused(INVALID, errors))
    }

    fn execute(&mut self, options: &Options, mut earlier: Option<Earlier>) -> Result<u8, Refused> {
        (self.console.is_verbose, self.console.shows_progress) =
            (options.is_verbose, !options.hides_progress);
        if let Some(path) = &options.log_file {
            let file = fs::File::options().append(true).create(true).open(path);
            self.console.log = Some(file.map_err(|cause| {
                refuse(USAGE, format!("cannot write {}: {cause}", path.display()))
            })?);
        }
        let program = self.compile(options)?;
        let problems = options.review_arguments(&self.sources);
        if problems.iter().any(|problem| !problem.is_warning) {
            return Err(Refused(USAGE, problems));
        }
        problems.iter().for_each(|warning| self.console.report(warning, &self.sources));
        if options.mode == Mode::Check {
            return Ok(0);
        }
        let config = Arc::new(self.configure(options)?);
        let command: Vec<String> = [options.script.clone().unwrap_or("-e".into())]
            .into_iter()
            .chain(options.arguments.clone())
            .collect();
        // Scripts that run side by side in one directory must not share unmapped files.
        let own_seed = command
            .iter()
            .chain(&options.source)
            .fold(Digest::default(), |seed, word| seed.text(word));
        let seed = earlier
            .as_ref()
            .and_then(|earlier| earlier.author.seed.parse().ok())
            .unwrap_or(own_seed);
        let environment = env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()))
            .collect();
        let settings = Settings {
            arguments: options.arguments.clone(),
            environment,
            max_iterations: config.max_iterations,
            seed,
        };
        let cannot = |what, cause| refuse(FAILED, format!("cannot {what}: {cause}"));
        let (books, _guard) = if options.mode == Mode::DryRun {
            (None, None)
        } else {
            // Both of these fork, so they come before any thread and any unwritten output.
            self.console.flush();
            let detaching = options.detaches.then(background::start).transpose();
            let detaching = detaching.map_err(|cause| cannot("detach", cause))?;
            let author = Author {
                header: Header::now(Kind::Flow, command),
                words: options.words.clone(),
                seed: seed.to_string(),
            };
            let guard = Guard::for_tasks(local::mark_of_run(author.header.run.as_str()));
            let guard = guard.map_err(|cause| cannot("start its guard", cause))?;
            let books = self.open_books(detaching, &config, &author, earlier.as_ref())?;
            guard.note_leftover(&Leftover::Tree(books.directory.clone()));
            (Some(books), Some(guard))
        };
        let finished = earlier
            .as_mut()
            .map(|earlier| std::mem::take(&mut earlier.entries))
            .unwrap_or_default();
        let setup = Setup {
            program: &program,
            sources: &self.sources,
            settings,
            config,
            regatta: self.regatta.clone(),
            books,
            finished,
        };
        let (status, resume_from) = Engine::run(setup, &mut self.console);
        if let Some(from) = resume_from {
            let words = ["regatta", "flow", "-resume", &from]
                .into_iter()
                .chain(options.words.iter().map(String::as_str));
            self.console.say(&format!(
                "To go on from where this run stopped:\n  {}",
                crate::engine::shell_line(words)
            ));
        }
        Ok(status)
    }

    /// Starts the record and the restart log, and makes the run's private directory.
    fn open_books(
        &mut self,
        detaching: Option<background::Starting>,
        config: &Config,
        author: &Author,
        earlier: Option<&Earlier>,
    ) -> Result<Books, Refused> {
        let run = author.header.run.to_string();
        let writer = Writer::start(&self.home, author.header.clone());
        let log_writer = writer.clone();
        regatta_node::log::send_to(move |entry| log_writer.log(entry));
        let no_entries = Entries::default();
        let create = |path| {
            Log::create(path, author, earlier.map_or(&no_entries, |earlier| &earlier.entries))
        };
        let here = PathBuf::from(&author.header.cwd);
        let in_home = writer.folder().ok().and_then(|folder| create(folder.join(RESTART_LOG)).ok());
        let is_in_home = in_home.is_some();
        let log = in_home.or_else(|| create(here.join(format!("{run}.rlog"))).ok());
        if let Some((earlier, log)) = earlier.zip(log.as_ref()) {
            earlier.hand_over(log).map_err(|message| {
                let _ = writer
                    .clone()
                    .finish(USAGE.into())
                    .and_then(|()| self.home.remove(writer.id()));
                refuse(USAGE, message)
            })?;
            let header = &earlier.author.header;
            let _ = fs::remove_dir_all(Path::new(&header.cwd).join(format!(
                "{}{}",
                files::PRIVATE,
                header.run
            )));
        }
        if let Some(detaching) = detaching {
            let output = writer.folder().map_or_else(
                |_| here.join(format!("{run}.out")),
                |folder| folder.join("output.log"),
            );
            detach(detaching, &author.header, &output).map_err(|cause| {
                refuse(FAILED, format!("cannot detach to {}: {cause}", output.display()))
            })?;
            self.console.leave_terminal();
        }
        let private = |base: &Path| {
            Some(base.join(format!("{}{run}", files::PRIVATE)))
                .filter(|path| fs::create_dir(path).is_ok())
        };
        let directory = private(&here).or_else(|| private(&env::temp_dir()));
        let directory = directory
            .ok_or_else(|| refuse(FAILED, "cannot make a work directory, here or in TMPDIR"))?;
        let site = |site: &config::SiteConfig| Site {
            name: site.name.clone(),
            submits_each_task: site.provider != Provider::Local
                && site.coasters.is_none()
                && config.clustering.is_none(),
        };
        let resumed = earlier.map(|earlier| earlier.author.header.run.clone());
        let flow =
            Flow { resumed, sites: config.sites.iter().map(site).collect(), ..Flow::default() };
        let resume_from = log
            .as_ref()
            .map(|log| if is_in_home { run.clone() } else { log.path.display().to_string() });
        let recorder = Recorder::start(writer, &flow);
        Ok(Books {
            run,
            started: author.header.started,
            directory,
            log,
            is_log_in_home: is_in_home,
            resume_from,
            recorder,
            flow,
        })
    }
}
