//! What `--preload` and `--preload-files` send to the nodes.

use std::path::{Path, PathBuf};

use regatta_bind::{Environment, portable_copy};
use regatta_launch::{FileToSend, JobSpec, find_program};

use crate::error::Error;

/// What the user wants in each node's cache before her job starts.
#[derive(Debug, Default)]
pub struct Preload {
    /// Whether that is the job's programs with their libraries.
    pub programs: bool,
    /// Further files.
    pub files: Vec<PathBuf>,
}

impl Preload {
    /// The files to send. Copies that have to be edited are written to `scratch`.
    pub(crate) fn files_to_send(
        &self,
        spec: &mut JobSpec,
        scratch: &Path,
    ) -> Result<Vec<FileToSend>, Error> {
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
        if self.programs {
            for position in 0..spec.apps.len() {
                files.extend(files_of_program(spec, position, scratch)?);
            }
        }
        Ok(files)
    }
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
