//! What `--preload`, `--preload-dir` and `--preload-files` bring to the nodes.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use regatta_bind::{Environment, portable_copy};
use regatta_launch::session::Outcome;
use regatta_launch::{
    AppSpec, Console, FileToSend, JobSpec, LocatedProgram, RecordSink, find_program,
};
use regatta_node::terminal::warn;
use regatta_preload::{Command, History, Listing, Trees};

use crate::error::Error;

/// What the user wants each node to have a copy of.
#[derive(Debug, Default)]
pub struct Preload {
    /// Whether that is the job's programs, with their libraries and environments.
    pub programs: bool,
    /// Further folders.
    pub folders: Vec<PathBuf>,
    /// Further files, which the ranks find in a folder of ours.
    pub files: Vec<PathBuf>,
}

/// A [`Preload`] whose paths have been checked.
pub(crate) struct Preloading {
    has_programs: bool,
    trees: Trees,
    files: Vec<FileToSend>,
    /// Where regatta keeps what it learns.
    home: PathBuf,
    /// Where copies that have to be edited are written.
    scratch: PathBuf,
    /// What the nodes serve, once that is known.
    served: Option<(Arc<Listing>, History)>,
}

impl Preload {
    pub(crate) fn check(self, home: &Path, scratch: &Path) -> Result<Preloading, Error> {
        let mut files: Vec<FileToSend> = Vec::new();
        for source in &self.files {
            let name =
                source.file_name().ok_or("it is not a file").map_err(Error::in_file(source))?;
            if files.iter().any(|other| other.name == name) {
                return Err(Error::in_file(source)(format!(
                    "two files to preload are named {}",
                    name.display()
                )));
            }
            files.push(FileToSend {
                source: source.clone(),
                name: name.to_owned(),
                program_of: None,
            });
        }
        let mut trees = Trees::default();
        for folder in &self.folders {
            trees.add_folder(folder).map_err(Error::in_step("--preload-dir"))?;
        }
        Ok(Preloading {
            has_programs: self.programs,
            trees,
            files,
            home: home.into(),
            scratch: scratch.into(),
            served: None,
        })
    }
}

impl Preloading {
    /// Puts in `spec` what the nodes are to serve, and gives the files to send them first.
    pub(crate) fn prepare(
        &mut self,
        spec: &mut JobSpec,
        console: &mut Console<impl RecordSink>,
    ) -> Result<Vec<FileToSend>, Error> {
        let mut files = std::mem::take(&mut self.files);
        if !self.has_programs && self.trees.is_empty() {
            return Ok(files);
        } else if spec.foreign_launcher {
            warn("nothing is preloaded for the ranks of another launcher");
            return Ok(files);
        }
        let Err(cause) = self.serve_trees(spec, console) else { return Ok(files) };
        if !self.has_programs {
            warn(&format!("no folder is preloaded: {cause}"));
            return Ok(files);
        }
        warn(&format!(
            "only copies of the program and its libraries are preloaded, and all else is read from \
             the shared file system: {cause}"
        ));
        for position in 0..spec.apps.len() {
            files.extend(files_of_program(spec, position, &self.scratch)?);
        }
        Ok(files)
    }

    fn serve_trees(
        &mut self,
        spec: &mut JobSpec,
        console: &mut Console<impl RecordSink>,
    ) -> std::io::Result<()> {
        let command = |app: &AppSpec| Command {
            argv: app.argv.clone(),
            cwd: app.cwd.clone().into(),
            env: [&spec.env[..], &app.env].concat(),
        };
        let commands = Vec::from_iter(spec.apps.iter().map(command));
        let mut history = History::of(&commands, &self.home);
        for command in &commands {
            self.trees.foresee(command, &mut history);
            if self.has_programs {
                self.trees.add_software(command);
            }
        }
        if self.trees.is_empty() {
            return Ok(());
        }
        let roots = self.trees.roots();
        tracing::info!("preloading {roots:?}");
        console.check_nodes(&spec.run, &roots)?;
        let walk = || regatta_preload::walk(&self.trees, &roots, &history);
        let (walked, programs) = rayon::join(walk, || programs_within(&commands, &roots));
        let (listing, warnings) = walked?;
        for warning in warnings {
            warn(&warning);
        }
        spec.served_programs = programs;
        let listing = Arc::new(listing);
        spec.served = Some(listing.clone());
        self.served = Some((listing, history));
        Ok(())
    }

    /// Notes what the job has used, for its next run.
    pub(crate) fn learn(self, outcome: &Outcome) {
        let Some((listing, mut history)) = self.served else { return };
        history.learn(&listing, &outcome.observed, outcome.code == 0);
        if let Err(error) = history.save() {
            warn(&format!("what was preloaded is not noted for the next run: {error}"));
        }
    }
}

/// The programs of `commands` that lie within one of `roots`.
fn programs_within(commands: &[Command], roots: &[PathBuf]) -> Vec<LocatedProgram> {
    let locate = |it: &Command| LocatedProgram::find(it.argv.first()?, &it.cwd, &it.env);
    commands.iter().filter_map(locate).filter(|it| lies_within(it.path(), roots)).collect()
}

/// Whether a file lies within one of `roots`, though it may be a link to one that does not.
fn lies_within(file: &Path, roots: &[PathBuf]) -> bool {
    let folder = file.parent().and_then(|folder| regatta_host::real_path(folder).ok());
    let Some((folder, name)) = folder.zip(file.file_name()) else { return false };
    roots.iter().any(|root| folder.join(name).starts_with(root))
}

/// Copies of the job's program at a position and of its libraries, which find each other anywhere.
fn files_of_program(
    spec: &mut JobSpec,
    position: usize,
    scratch: &Path,
) -> Result<Vec<FileToSend>, Error> {
    let app = &spec.apps[position];
    // A program that is not here is reported when its ranks start.
    let Some(program) = find_program(&app.argv[0], Path::new(&app.cwd)) else {
        return Ok(Vec::new());
    };
    let folder = PathBuf::from(format!(".program{position}"));
    let environment = Environment::from_vars(&[&spec.env[..], &app.env].concat());
    let copy = portable_copy(&program, &scratch.join(&folder), &environment)?;
    for (name, target) in copy.links {
        spec.preloaded_links.push((folder.join(name).into(), target.into()));
    }
    let file = |path, program_of| {
        let name = folder.join(path);
        FileToSend { source: scratch.join(&name), name: name.into(), program_of }
    };
    let libraries = copy.libraries.into_iter().map(|library| file(library, None));
    Ok([file(copy.program, Some(position))].into_iter().chain(libraries).collect())
}
