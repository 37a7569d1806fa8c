//! What is seen of each command of a flow's tasks, and what that adds up to for each app.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use regatta_record::flow::{ObservedApp, ObservedCommand, ObservedTasks};
use regatta_record::io::{File, Folder, Io, keep_heaviest};
use regatta_record::profile::Profile;
use regatta_record::usage::Usage;
use regatta_record::{Error, Record, Writer};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::options::Options;
use crate::results::{MOST_STACKS, Results};
use crate::searches;

/// How many commands of each app are kept whole.
const LONGEST_KEPT: usize = 10;
/// The files, and as many folders, that each of those lists.
const PATHS_KEPT: usize = 200;

/// What was seen of one command of a task.
#[derive(Default, Serialize, Deserialize)]
pub struct CommandResult {
    wall_s: f64,
    io: Io,
    usage: Usage,
    profile: Option<Profile>,
    /// What the user should know.
    pub warnings: Vec<String>,
}

impl CommandResult {
    /// From what the command's own observers gave.
    pub fn of_observers(observed: &[String]) -> Self {
        let Results { io, usage, profile, warnings, .. } = Results::of(observed);
        Self { wall_s: 0.0, io, usage, profile, warnings: warnings.into_iter().collect() }
    }

    /// From the record of the job that ran an MPI command.
    pub fn of_job(record: &Record) -> Result<Self, Error> {
        Ok(Self {
            io: record.get()?.unwrap_or_default(),
            usage: record.get()?.unwrap_or_default(),
            profile: record.get()?,
            ..Self::default()
        })
    }

    /// Notes that the command's software was served from its node.
    pub fn mark_preloaded(&mut self) {
        self.io.is_preloaded = true;
    }

    /// The text that travels to the flow, for a command that ran for `wall` in `directory`. That
    /// directory will be gone, so its files get the names that the script knows them by.
    pub fn encode(mut self, directory: &Path, wall: Duration) -> String {
        self.wall_s = wall.as_secs_f64();
        if let [only] = &mut self.usage.ranks[..] {
            only.wall_s = self.wall_s;
        }
        rename_keys(&mut self.io.files, directory);
        rename_keys(&mut self.io.folders, directory);
        rename_keys(&mut self.io.missing, directory);
        for site in &mut self.usage.sites {
            site.subject = name_within(directory, &site.subject);
        }
        json!(self).to_string()
    }

    /// Reads what [`Self::encode`] gave.
    pub fn decode(text: &str) -> Self {
        serde_json::from_str(text).unwrap_or_default()
    }
}

fn name_within(directory: &Path, path: &str) -> String {
    match Path::new(path).strip_prefix(directory).ok().and_then(Path::to_str) {
        Some("") => ".".into(),
        Some(name) => name.into(),
        None => path.into(),
    }
}

fn rename_keys<T>(by_path: &mut BTreeMap<String, T>, directory: &Path) {
    let entries = std::mem::take(by_path).into_iter();
    by_path.extend(entries.map(|(path, value)| (name_within(directory, &path), value)));
}

/// What the commands of a flow add up to.
#[derive(Default)]
pub struct TaskResults {
    observed: ObservedTasks,
    /// Each stack begins with the name of its app.
    profile: Option<Profile>,
    /// Whether the record lacks some of this.
    has_news: bool,
}

impl TaskResults {
    /// Adds a command of the task with this number.
    pub fn add(&mut self, app: &str, task: u64, result: CommandResult) {
        let CommandResult { wall_s, io, usage, profile, .. } = result;
        if usage.ranks.is_empty() {
            return;
        }
        self.has_news = true;
        if let Some(own) = profile {
            let all = self.profile.get_or_insert_default();
            all.hertz = own.hertz;
            for (stack, samples) in own.stacks {
                all.add(format!("{app}\n{stack}"), samples, MOST_STACKS);
            }
        }
        let totals = self.observed.apps.entry(app.into()).or_default();
        if usage.ranks.iter().any(|rank| rank.is_observed) {
            add_times(totals, wall_s, &usage);
            keep_if_long(totals, task, wall_s, &io, usage);
        } else {
            totals.unobserved += 1;
        }
        self.observed.io.merge(io);
    }

    /// Brings the record up to date.
    pub fn record(&mut self, options: &Options, writer: &Writer) {
        if !std::mem::take(&mut self.has_news) {
            return;
        }
        let mut observed = self.observed.clone();
        let commands = observed.apps.values_mut().flat_map(|app| &mut app.longest);
        for (program, search) in commands.flat_map(|command| &mut command.io.searches) {
            let store = searches::store_to_bind(Path::new(program), search);
            search.store = store.map(|path| path.to_string_lossy().into());
            search.despite_bind = options.bind;
        }
        writer.put(observed);
        if let Some(profile) = &self.profile {
            writer.put(profile.clone());
        }
    }
}

fn add_times(app: &mut ObservedApp, wall_s: f64, usage: &Usage) {
    let count = usage.ranks.len() as f64;
    app.wall_s += wall_s;
    for rank in &usage.ranks {
        app.startup_s += rank.startup_s.min(wall_s) / count;
        app.mpi_s += rank.mpi_s.min(wall_s) / count;
        app.io_s += rank.io_s.min(wall_s) / count;
    }
}

fn keep_if_long(app: &mut ObservedApp, task: u64, wall_s: f64, io: &Io, usage: Usage) {
    let position = app.longest.partition_point(|kept| kept.wall_s >= wall_s);
    if position >= LONGEST_KEPT {
        return;
    }
    let mut io = io.clone();
    io.more_files |= keep_heaviest(&mut io.files, PATHS_KEPT, File::weight);
    keep_heaviest(&mut io.folders, PATHS_KEPT, Folder::weight);
    app.longest.insert(position, ObservedCommand { task, wall_s, io, usage });
    app.longest.truncate(LONGEST_KEPT);
}
