//! The stacks of a flow's tasks, merged for each app.

use regatta_record::{NumberSet, Section};
use regatta_text::printable;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::capture::{Activity, Place};
use crate::text::{name_numbers, stack_lines};

/// Tasks in further places than these are left out.
const MOST_GROUPS: usize = 200;

/// Where some of a flow's tasks are, or were.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskStacks {
    /// Each task is in one group.
    pub groups: Vec<TaskGroup>,
}

impl Section for TaskStacks {
    const NAME: &'static str = "task_stacks";
}

/// Tasks of one app that are in the same place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskGroup {
    /// The app's name.
    pub app: String,
    /// The tasks' numbers within the run.
    pub tasks: NumberSet,
    /// The host of the first of them.
    pub host: String,
    /// The command of the first of them.
    pub command: String,
    /// Where they are.
    pub place: Place,
    /// Whether they were ended there, because their time had run out.
    pub is_out_of_time: bool,
}

impl TaskGroup {
    /// Such as `tasks 3-5 of align are in index at index.c:40`.
    pub fn describe(&self) -> String {
        let Self { app, tasks, place, .. } = self;
        let who = format!("{} of `{app}`", name_numbers("task", tasks));
        let verb = match tasks.len() {
            _ if self.is_out_of_time => "ran out of time",
            1 => "is",
            _ => "are",
        };
        match (place.at.as_ref().or(place.frames.first()), &place.note) {
            (Some(frame), Some(file_call)) => format!("{who} {verb} in {file_call}, from {frame}"),
            (Some(frame), None) => format!("{who} {verb} in {frame}"),
            (None, Some(why)) => format!("{who} {verb} in an unknown place: {why}"),
            (None, None) => format!("{who} {verb} in an unknown place"),
        }
    }
}

impl TaskStacks {
    /// Adds tasks, unless they had no process to look at.
    pub fn add(&mut self, new: TaskGroup) {
        if new.place.activity == Activity::Absent {
            return;
        }
        let has_room = self.groups.len() < MOST_GROUPS;
        let is_alike = |group: &&mut TaskGroup| {
            group.app == new.app
                && group.place == new.place
                && group.is_out_of_time == new.is_out_of_time
        };
        match self.groups.iter_mut().find(is_alike) {
            Some(group) => group.tasks.merge(&new.tasks),
            None if has_room => self.groups.push(new),
            None => {}
        }
    }

    /// Its groups by app, with the odd tasks out first.
    fn odd_first(&self) -> Vec<&TaskGroup> {
        let mut groups = Vec::from_iter(&self.groups);
        groups.sort_by_key(|&group| (&group.app, group.tasks.len(), group.tasks.iter().next()));
        groups
    }

    /// All of it for a terminal.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for group in self.odd_first() {
            lines.push(printable(&group.describe()));
            let lead = if group.tasks.len() == 1 { "on" } else { "one is on" };
            lines.push(printable(&format!("  {lead} {}: {}", group.host, group.command)));
            lines.extend(stack_lines(&group.place.frames).iter().map(|line| format!("    {line}")));
        }
        lines
    }

    /// The document of `regatta stacks --json`, in which tasks stand where a job has ranks.
    pub fn to_json(&self) -> Value {
        let document = |group: &TaskGroup| {
            json!({
                "app": group.app,
                "ranks": Vec::from_iter(group.tasks.iter()),
                "frames": group.place.frames,
                "note": group.place.note,
                "out_of_time": group.is_out_of_time,
            })
        };
        json!({ "groups": Vec::from_iter(self.odd_first().into_iter().map(document)) })
    }
}
