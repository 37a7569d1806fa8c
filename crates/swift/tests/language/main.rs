//! The language, run against a world in memory.

mod dataflow;
mod errors;
mod library;
mod mappers;
mod naming;
mod tables;

use std::collections::BTreeMap;

use regatta_swift::{
    Action, Evaluator, Import, Naming, Reply, Request, Settings, Sources, Status, Task, Work,
    compile, decode,
};

/// Files by name. Every app succeeds, writing its words to each output, unless it is called `fail`.
#[derive(Default)]
struct World {
    files: BTreeMap<String, String>,
    settings: Settings,
    /// Decides the order in which requests are answered.
    seed: u64,
    printed: Vec<String>,
    commands: Vec<String>,
    removed: Vec<String>,
    errors: String,
    warnings: Vec<String>,
    most_pending: usize,
}

impl World {
    fn with(files: &[(&str, &str)]) -> Self {
        Self {
            files: files.iter().map(|(name, text)| ((*name).into(), (*text).into())).collect(),
            ..Self::default()
        }
    }

    fn run(mut self, script: &str) -> Self {
        let mut sources = Sources::default();
        let main = sources.add("test.swift", decode(script.as_bytes()));
        let mut import = |name: &str, _: &str| {
            self.files
                .get(name)
                .map(|text| Import { name: name.into(), text: text.clone() })
                .ok_or(std::io::Error::other("absent"))
        };
        match compile(&mut sources, main, &mut import) {
            Ok(program) => self.evaluate(Evaluator::new(&program, self.settings.clone()), &sources),
            Err(errors) => {
                self.errors = errors.iter().map(|error| error.render(&sources)).collect()
            }
        }
        self
    }

    fn evaluate(&mut self, mut evaluator: Evaluator, sources: &Sources) {
        let (mut pending, mut random) = (Vec::new(), fastrand::Rng::with_seed(self.seed));
        for _ in 0..100_000 {
            let status = evaluator.advance(100);
            while let Some(action) = evaluator.next_action() {
                match action {
                    Action::Ask(request_id, request) => pending.push((request_id, request)),
                    Action::Print(text) => self.printed.push(
                        text.trim_start_matches("SwiftScript trace: ")
                            .trim_end_matches('\n')
                            .into(),
                    ),
                    Action::Remove(name) => {
                        self.removed.extend(self.files.remove_entry(&name).map(|(name, _)| name))
                    }
                    Action::DeclareInput(_) => {}
                    Action::Warn(warning) => self.warnings.push(warning.message),
                    Action::Fail { error, is_fatal } => {
                        self.errors.push_str(&error.render(sources));
                        if is_fatal {
                            return;
                        }
                    }
                }
            }
            self.most_pending = self.most_pending.max(pending.len());
            match status {
                Status::Finished => return,
                Status::Busy => {}
                Status::Waiting => {
                    let (request_id, request) = pending.swap_remove(random.usize(..pending.len()));
                    evaluator.answer(request_id, self.answer(request).map_err(Into::into));
                }
            }
        }
        panic!("the script does not end");
    }

    fn file(&self, name: &str) -> Result<String, String> {
        self.files.get(name).map(|text| decode(text.as_bytes())).ok_or(format!("no file {name}"))
    }

    fn answer(&mut self, request: Request) -> Result<Reply, String> {
        Ok(match request {
            Request::Run(task) => return self.perform(&task),
            Request::Read(name, _) => Reply::Text(self.file(&name)?),
            Request::Exists(name) => Reply::Truth(self.files.contains_key(&name)),
            Request::List(glob) => {
                let is_match = |name: &&String| {
                    name.strip_prefix(&glob.name_of("")).is_some_and(|rest| glob.matches(rest))
                };
                Reply::Names(self.files.keys().filter(is_match).cloned().collect())
            }
            Request::Append { name, text } => {
                self.files.entry(name).or_default().push_str(&text);
                Reply::Truth(true)
            }
            Request::Execute { program, arguments } => {
                Reply::Text(self.file(&program)?.replace("$*", &arguments.join(" ")))
            }
        })
    }

    fn perform(&mut self, task: &Task) -> Result<Reply, String> {
        let inputs = task
            .inputs
            .iter()
            .map(|input| self.file(&input.name()))
            .collect::<Result<Vec<_>, _>>()?;
        let text =
            match &task.work {
                Work::Copy => inputs.concat(),
                Work::Write(text) => text.clone(),
                Work::Commands(commands) if commands[0].program == "fail" => {
                    return Err("it failed".into());
                }
                Work::Commands(commands) => {
                    self.commands.extend(commands.iter().map(|command| {
                        format!("{} {}", command.program, command.arguments.join("|"))
                    }));
                    commands[0].arguments.join(" ")
                }
            };
        self.files.extend(task.outputs.iter().map(|output| (output.name.clone(), text.clone())));
        Ok(Reply::Made { found: Vec::new() })
    }

    /// The lines printed by a run that had no error, sorted.
    #[track_caller]
    fn lines(mut self) -> Vec<String> {
        assert_eq!(self.errors, "");
        self.printed.sort();
        self.printed
    }
}

const APPS: &str = "type file; app (file o) echo(string s) { echo s stdout=@o; } app (file o) cat(file i[]) { cat filenames(i) stdout=@o; }\n";

#[track_caller]
fn prints(script: &str, expected: &[&str]) {
    assert_eq!(World::default().run(script).lines(), expected, "{script}");
}

#[track_caller]
fn fails(script: &str, expected: &str) {
    let errors = World::default().run(script).errors;
    assert!(errors.contains(expected), "{script:.300}\ngave: {errors:.2000}");
}
