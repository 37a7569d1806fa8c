//! Swift's command line: flags, then the script, then the script's own arguments.

use std::path::PathBuf;

use regatta_swift::{Diagnostic, Sources, first_literals};

use crate::config::keys::{GLOBAL_KEYS, IGNORED_KEYS};
use crate::config::{self, modern_key};
use crate::engine::Selection;

/// What `-help` prints.
pub const HELP: &str = "\
Run a Swift workflow

Usage: regatta flow [FLAGS] SCRIPT [-name=value ...]

What follows the script is for its `arg` function.

Flags:
  -sites A,B        Run on these sites (local, slurm, condor, pbs and sge need no configuration)
  -config FILE      Read this instead of ./swift.conf; it may be a swift.properties
  -resume RUN|LOG   Skip what that run finished; `last` is the latest flow started here
  -resume auto      Resume this folder's last run of the script if there is one, or else start
  -force APP        Resume, and rerun this app's tasks and those that depend on them
  -target FILE      Run only what this file needs
  -dryrun           Run no app; with -resume, list what would run and why
  -typecheck        Only check the script
  -report           Say where each app's time went and what to fix, and leave a page
  -profile          Sample the tasks' CPU stacks, and put a flame graph in the report
  -bind             Spare the tasks the search for libraries and Python modules
  -preload          Serve the tasks' environments from each node, read-only
  -detach           Go on in the background, also after logout
  -e SOURCE         Run this text instead of a file
  -verbose          Print each command as it is submitted
  -logfile FILE     Copy progress, commands and errors to a file
  -ui none          Print no progress
  -listconfig       Print the settings in force
  -sitelist         Print the sites that are defined
  -configpath A:B   Read these files instead of the usual ones
  -KEY VALUE        Any top-level setting, by its new or old name: -executionRetries 2,
                    -lazy.errors false, -sites.file sites.xml, -tc.file tc.data
  -help, -version

Exit status: 0 success, 1 usage, 2 the run failed, 3 the script is invalid, 4 it is missing.

Example:
  regatta flow -sites slurm sweep.swift -steps=1000
";

const OWN_FLAGS: [&str; 19] = [
    "report",
    "profile",
    "bind",
    "preload",
    "config",
    "force",
    "target",
    "resume",
    "dryrun",
    "typecheck",
    "detach",
    "verbose",
    "logfile",
    "ui",
    "listconfig",
    "sitelist",
    "configpath",
    "help",
    "version",
];

/// Flags that hold work back, so that to overlook one would run what was not meant to run.
const RESTRAINING_FLAGS: [&str; 5] = ["dryrun", "target", "typecheck", "compileonly", "resume"];

/// Flags of Swift/K that change nothing here, and take a value.
const IGNORED_OPTIONS: [&str; 2] = ["runid", "cdm.file"];
/// Flags of Swift/K that change nothing here, and stand alone.
const IGNORED_SWITCHES: [&str; 6] =
    ["tui", "monitor", "recompile", "minimallogging", "reducedlogging", "pauseonstart"];

/// What the command line asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Mode {
    #[default]
    Run,
    DryRun,
    Check,
    ListConfig,
    ListSites,
    Help,
    Version,
}

/// The flags that ask for observers.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Observe {
    pub(crate) report: bool,
    pub(crate) profile: bool,
    pub(crate) bind: bool,
    pub(crate) preload: bool,
}

impl Observe {
    pub(crate) fn options(self) -> regatta_observe::Options {
        let Self { report, profile, bind, preload } = self;
        regatta_observe::Options {
            report,
            profile,
            bind,
            is_preloaded: preload,
            is_for_task: true,
            ..Default::default()
        }
    }
}

/// A parsed command line.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(crate) mode: Mode,
    pub(crate) config: config::Request,
    pub(crate) resume: Option<String>,
    pub(crate) selection: Selection,
    pub(crate) observe: Observe,
    pub(crate) detaches: bool,
    pub(crate) is_verbose: bool,
    pub(crate) hides_progress: bool,
    pub(crate) log_file: Option<PathBuf>,
    pub(crate) script: Option<String>,
    /// The text given to `-e`.
    pub(crate) source: Option<String>,
    pub(crate) arguments: Vec<String>,
    /// The words to repeat when resuming: all but `-resume`, `-force`, `-target` and `-detach`.
    pub(crate) words: Vec<String>,
}

impl Options {
    /// Parses what follows `regatta flow` or `swift`.
    pub fn parse(words: &[String]) -> Result<Self, Box<Diagnostic>> {
        let mut options = Self::default();
        let mut rest = words;
        while let [word, after @ ..] = rest
            && word.starts_with('-')
            && options.source.is_none()
        {
            let flag = word.trim_start_matches('-');
            let (flag, attached) =
                flag.split_once('=').map_or((flag, None), |(flag, value)| (flag, Some(value)));
            let takes_value =
                options.apply(flag, attached.or(after.first().map(String::as_str)))?;
            let word_count = if takes_value && attached.is_none() { 2 } else { 1 };
            let used = &rest[..word_count];
            rest = &rest[word_count..];
            if !["resume", "force", "target", "detach"].contains(&flag.to_lowercase().as_str()) {
                options.words.extend_from_slice(used);
            }
        }
        options.words.extend_from_slice(rest);
        let mut rest = rest.iter().cloned();
        options.script = if options.source.is_none() { rest.next() } else { None };
        options.arguments = rest.collect();
        if !options.selection.forced_apps.is_empty() {
            options.resume.get_or_insert_with(|| "auto".into());
        }
        Ok(options)
    }

    /// This command line, which names no script, with the script and flags of an `earlier` one.
    pub(crate) fn repeating(words: &[String], earlier: &[String]) -> Result<Self, Box<Diagnostic>> {
        let parsed = Self::parse(earlier)?;
        let script_words = if parsed.source.is_some() { 2 } else { 1 } + parsed.arguments.len();
        let (flags, script) = earlier.split_at(earlier.len().saturating_sub(script_words));
        Self::parse(&[flags, words, script].concat())
    }

    /// Errors and warnings about words after the script that will not do what they seem to.
    pub(crate) fn review_arguments(&self, scripts: &Sources) -> Vec<Diagnostic> {
        if self.arguments.is_empty() {
            return Vec::new();
        }
        let names = first_literals(scripts, "arg");
        let formats = first_literals(scripts, "args");
        let review = |(at, word): (usize, &String)| {
            let name = word.strip_prefix('-')?.trim_start_matches('-');
            let is_bare = !name.contains('=');
            let name = name.split('=').next()?;
            let is_for_arg = names.iter().any(|it| it == name);
            let mut keys = formats.iter().flat_map(|it| it.split(['[', ']', ' ', '=', ':']));
            let is_read = is_for_arg || keys.any(|key| key.trim_start_matches('-') == name);
            let value = self.arguments.get(at + 1).filter(|next| !next.starts_with('-'));
            if is_bare
                && is_for_arg
                && let Some(value) = value
            {
                let problem = Diagnostic::new(format!("`{word} {value}` sets `{name}` to `true`"));
                return Some(problem.help(format!("write `{word}={value}`")).warning());
            }
            let flag = name.to_lowercase();
            let restrains = RESTRAINING_FLAGS.contains(&flag.as_str());
            let is_flag = restrains || OWN_FLAGS.contains(&flag.as_str()) || setting(name).is_ok();
            if !is_flag || (is_read && !is_bare) {
                return None;
            }
            let problem = Diagnostic::new(format!(
                "`{word}` follows the script, so it is the script's argument and not a flag"
            ))
            .help("flags of `regatta flow` go before the script");
            Some(if restrains && is_bare && !is_read { problem } else { problem.warning() })
        };
        self.arguments.iter().enumerate().filter_map(review).collect()
    }

    /// Applies one flag, and says whether it took the value that follows.
    fn apply(&mut self, flag: &str, next: Option<&str>) -> Result<bool, Box<Diagnostic>> {
        let mut is_taken = false;
        let mut value = || {
            is_taken = true;
            next.map(str::to_owned)
                .ok_or_else(|| Box::new(Diagnostic::new(format!("`-{flag}` needs a value"))))
        };
        match flag.to_lowercase().as_str() {
            "help" | "h" => self.mode = Mode::Help,
            "version" => self.mode = Mode::Version,
            "dryrun" => self.mode = Mode::DryRun,
            "typecheck" | "compileonly" => self.mode = Mode::Check,
            "sitelist" => self.mode = Mode::ListSites,

            "listconfig" => {
                self.mode = Mode::ListConfig;
                is_taken = matches!(next, Some("files" | "full"));
            }
            "report" => self.observe.report = true,
            "profile" => self.observe.profile = true,
            "bind" => self.observe.bind = true,
            "preload" => self.observe.preload = true,
            "detach" => self.detaches = true,
            "verbose" | "v" | "debug" | "d" => self.is_verbose = true,
            "resume" => self.resume = Some(value()?),
            "force" => self.selection.forced_apps.extend(value()?.split(',').map(String::from)),
            "target" => self.selection.targets.push(value()?),
            "e" => self.source = Some(value()?),
            "config" | "properties" => self.config.file = Some(value()?.into()),
            "configpath" => {
                self.config.search_path = Some(value()?.split(':').map(PathBuf::from).collect())
            }
            "logfile" => self.log_file = Some(value()?.into()),
            "ui" => self.hides_progress = value()? == "none",
            other if IGNORED_OPTIONS.contains(&other) => drop(value()?),
            other if IGNORED_SWITCHES.contains(&other) => {}
            _ => {
                let key = setting(flag)?;
                let is_switch =
                    ["lazyErrors", "keepSiteDir"].contains(&key) || key.ends_with("Enabled");
                let is_bare = is_switch && next.is_none_or(|next| next.contains(['.', '-', '/']));
                self.config
                    .overrides
                    .push((key.into(), if is_bare { "true".into() } else { value()? }));
            }
        }
        Ok(is_taken)
    }
}

/// The configuration key that a flag sets.
fn setting(flag: &str) -> Result<&'static str, Box<Diagnostic>> {
    let modern =
        GLOBAL_KEYS.iter().chain(IGNORED_KEYS).copied().find(|key| key.eq_ignore_ascii_case(flag));
    modern_key(flag).or(modern).ok_or_else(|| {
        let known = OWN_FLAGS.iter().chain(GLOBAL_KEYS).map(|name| format!("-{name}"));
        let error = Diagnostic::new(format!("there is no flag `-{flag}`"))
            .suggest(&format!("-{flag}"), known);
        Box::new(error.note(
            "the script's own arguments come after its name; `regatta flow -help` lists the flags",
        ))
    })
}
