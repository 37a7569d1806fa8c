//! Work that the engine does itself. Whatever could take long goes to a few threads.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{Sender, SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use regatta_node::trees::{self, Search};
use regatta_swift::{Location, Refusal, Reply, Request, Task, Ticket, Work, decode, sandbox_path};

use super::tasks::Whereabouts;
use super::{Engine, Message, cannot};
use crate::config::Config;
use crate::scheduler::TaskId;
use crate::site::Landing;
use crate::threads::Threads;
use crate::{files, local};

/// Mappers, shell commands and copies in progress at once.
const HELPERS: usize = 8;
/// Used directories that may await removal before the engine has to remove them itself.
const LITTER: usize = 256;

pub(super) enum Done {
    Answer(Ticket, Result<Reply, Refusal>),
    Produced(TaskId, f64, Result<Landing, Refusal>),
    Downloaded(String, Result<(), Refusal>),
}

pub(super) struct Chores {
    helpers: Threads,
    downloads: Threads,
    engine: Sender<Message>,
    run: Option<String>,
    pending: usize,
    sweeper: Option<(SyncSender<Landing>, JoinHandle<()>)>,
}

impl Chores {
    pub(super) fn new(config: &Config, run: Option<&str>, engine: &Sender<Message>) -> Self {
        let downloads = Threads::new(config.transfer_throttle);
        Self {
            helpers: Threads::new(HELPERS),
            downloads,
            engine: engine.clone(),
            run: run.map(str::to_owned),
            pending: 0,
            sweeper: None,
        }
    }

    fn add(&mut self, chore: impl FnOnce() -> Done + Send + 'static) {
        self.pending += 1;
        let engine = self.engine.clone();
        self.helpers.add(move || drop(engine.send(Message::Chore(chore()))));
    }

    /// A command that is stopped along with the run's apps.
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        if let Some(run) = &self.run {
            let mark = local::mark_of_run(run);
            command.env(mark.name, mark.value);
        }
        command
    }

    /// `curl` knows the site's proxies and certificates, which a client of our own would not.
    pub(super) fn download(&mut self, url: &str, to: PathBuf) -> Result<(), Refusal> {
        if !["http://", "https://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err(format!("cannot fetch `{url}`: only http and https are supported").into());
        }
        let (mut curl, url) = (self.command("curl"), url.to_owned());
        curl.args([
            "--fail",
            "--silent",
            "--show-error",
            "--location",
            "--globoff",
            "--proto-redir",
            "=http,https",
            "--retry",
            "2",
        ]);
        curl.args([
            "--connect-timeout",
            "30",
            "--speed-time",
            "120",
            "--speed-limit",
            "1",
            "--output",
        ])
        .arg(to)
        .arg("--url")
        .arg(url.replace(' ', "%20"));
        self.pending += 1;
        let engine = self.engine.clone();
        self.downloads.add(move || {
            let result = output_of(curl, "curl").map(drop).map_err(|refusal| Refusal {
                message: format!("cannot fetch `{url}`: {}", refusal.message),
                ..refusal
            });
            drop(engine.send(Message::Chore(Done::Downloaded(url, result))));
        });
        Ok(())
    }

    /// Removes a task's directory in the background: even an empty one can wait for the disk longer
    /// than a short task runs.
    pub(super) fn sweep(&mut self, landing: Landing) {
        let (litter, _) = self.sweeper.get_or_insert_with(|| {
            let (litter, heap) = sync_channel(LITTER);
            (litter, thread::spawn(move || heap.iter().for_each(drop)))
        });
        drop(litter.try_send(landing));
    }

    /// Ends the commands that are still running, and finishes sweeping.
    pub(super) fn stop(&mut self) {
        if let Some((litter, sweeper)) = self.sweeper.take() {
            drop(litter);
            let _ = sweeper.join();
        }
        if let Some(run) = self.run.as_ref().filter(|_| self.pending > 0) {
            self.helpers.clear();
            self.downloads.clear();
            let mark = local::mark_of_run(run);
            trees::kill(Search::WholeHost, |process| mark.is_on(process));
        }
    }
}

fn output_of(mut command: Command, name: &str) -> Result<String, Refusal> {
    let output = command.output().map_err(cannot("run", name))?;
    if output.status.success() {
        return Ok(decode(&output.stdout));
    }
    let said = decode(&output.stderr);
    let last: Vec<&str> = said.lines().rev().take(10).collect();
    let notes = last.iter().rev().map(|line| format!("{line:.300}")).collect();
    Err(Refusal { message: format!("`{name}` failed with {}", output.status), notes })
}

fn append(name: &str, text: &str) -> io::Result<()> {
    files::with_parents(Path::new(name), |path| {
        File::options().append(true).create(true).open(path)
    })?
    .write_all(text.as_bytes())
}

impl Engine<'_> {
    /// Answers a request that makes no mapped file and reads none.
    pub(super) fn attend(&mut self, ticket: Ticket, request: Request) {
        let answer = match request {
            Request::Exists(name) => Ok(Reply::Truth(
                matches!(Location::of(&name), Location::Local(path) if path.exists()),
            )),
            Request::Append { .. } if self.books.is_none() => Ok(Reply::Truth(true)),
            Request::Append { name, text } => {
                append(&name, &text).map(|()| Reply::Truth(true)).map_err(cannot("write to", &name))
            }
            Request::List(glob) => match Location::of(&glob.directory) {
                Location::Url(url) => {
                    Err(format!("a mapper cannot list the files at the URL `{url}`").into())
                }
                Location::Local(path) => {
                    let glob =
                        regatta_swift::Glob { directory: path.display().to_string(), ..glob };
                    files::list(Path::new("."), &glob)
                        .map(Reply::Names)
                        .map_err(cannot("list the directory", &glob.directory))
                }
            },
            Request::Execute { program, arguments } => {
                let name = if program == "bash" {
                    arguments.last().cloned().unwrap_or_default()
                } else {
                    program.clone()
                };
                let is_here = program != "bash" && Path::new(&program).is_file();
                // The shell runs a mapper that has no `#!` line, as Java did. The words are not
                // parsed by it.
                let mut command = self.chores.command("/bin/sh");
                command
                    .args(["-c", "exec \"$0\" \"$@\""])
                    .arg(Path::new(if is_here { "." } else { "" }).join(program))
                    .args(arguments);
                return self
                    .chores
                    .add(move || Done::Answer(ticket, output_of(command, &name).map(Reply::Text)));
            }
            Request::Run(_) | Request::Read(..) => Ok(Reply::Unknown),
        };
        self.answer(ticket, answer);
    }

    /// Starts a task that copies or writes its one output.
    pub(super) fn produce(&mut self, id: TaskId, task: &Task) -> Result<(), Refusal> {
        let (Some(books), Some(job), Some(output)) =
            (&self.books, self.jobs.get(&id), task.outputs.first())
        else {
            return Ok(());
        };
        let (directory, name, started) = (
            books.directory.join(format!("made-{}", id.0)),
            output.name.clone(),
            self.now().as_secs_f64(),
        );
        let text = if let Work::Write(text) = &task.work { text.clone() } else { String::new() };
        let source = job.inputs.first().map(|(input, _)| input.source.clone());
        let is_temporary = task.inputs.iter().all(regatta_swift::File::is_temporary);
        let make = move |path: &Path| match &source {
            // Nothing will change a temporary file, so its contents can be shared.
            Some(source) if is_temporary && fs::hard_link(source, path).is_ok() => Ok(()),
            Some(source) => files::copy(source, path),
            None => fs::write(path, &text),
        };
        self.chores.add(move || {
            let made = Landing::create(directory).and_then(|landing| {
                files::with_parents(&landing.directory().join(sandbox_path(&name)), make)
                    .map(|()| landing)
            });
            Done::Produced(id, started, made.map_err(cannot("make", &name)))
        });
        Ok(())
    }

    pub(super) fn finish_chore(&mut self, done: Done) {
        self.chores.pending -= 1;
        match done {
            Done::Answer(ticket, answer) => self.answer(ticket, answer),
            Done::Downloaded(url, result) => self.arrive(url, result),
            Done::Produced(id, started, landing) => {
                let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
                let result = landing.and_then(|landing| {
                    self.commit(
                        id,
                        &landing,
                        Whereabouts { site: String::new(), host, commands: Vec::new(), started },
                    )
                });
                self.conclude(id, result);
            }
        }
    }
}
