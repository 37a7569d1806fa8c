//! Keeping the directory of a task that has failed for good, with a script that repeats it.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use regatta_host::whole_file::move_into_place;
use regatta_swift::RequestError;

use super::active_task::FailedTry;
use super::describe::describe;
use super::state::Engine;
use crate::files::{self, FAILED_FOLDER};
use crate::local::command_words;
use crate::scheduler::TaskId;
use crate::shell::{command_line, shell_line};
use crate::site::{Attempt, AttemptId};

/// How many directories of failed tasks are kept. With lazy errors, a million tasks can fail in the
/// same way.
const MAX_KEPT: u64 = 100;
/// The name of the script that repeats a failed try.
const REPEAT_SCRIPT: &str = "_repeat.sh";

/// Lines of shell that activate the conda environment at `CONDA_PREFIX`.
const ACTIVATE: &str = r#"
export PATH="$CONDA_PREFIX/bin:$PATH"
for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do
    if [ -f "$script" ]; then . "$script"; fi
done
"#;

impl Engine<'_> {
    /// Where this run keeps what explains its failures.
    pub(super) fn failed_folder(&self) -> Option<PathBuf> {
        Some(Path::new(FAILED_FOLDER).join(&self.run_files.as_ref()?.run))
    }

    /// The error of a task's last try, with the place where that try is kept.
    pub(super) fn keep_failed_try(&self, id: TaskId, mut failed: FailedTry) -> RequestError {
        let has_run = failed.directory.is_some() || !failed.failure.streams.is_empty();
        if !has_run || self.tally.failed >= MAX_KEPT {
            return failed.error;
        }
        match self.keep_directory(id, &mut failed) {
            Ok(directory) => {
                let script = directory.join(REPEAT_SCRIPT).display().to_string();
                let kept = failed.error.note(format!("kept in: {}", directory.display()));
                kept.note(format!("to repeat it: {}", shell_line(["sh", &script])))
            }
            Err(cause) => failed.error.note(format!("its directory could not be kept: {cause}")),
        }
    }

    fn keep_directory(&self, id: TaskId, failed: &mut FailedTry) -> io::Result<PathBuf> {
        let active = self.tasks.get(&id).ok_or(io::ErrorKind::NotFound)?;
        let site = &self.config.sites[failed.site.0];
        let attempt =
            describe(AttemptId(0), active, site, active.admitted.provision_on(failed.site))
                .map_err(io::Error::other)?;
        let name = format!("{:.40}-{}", attempt.app, id.0);
        let mut place = self.failed_folder().unwrap_or_default().join(name);
        match &failed.directory {
            Some(directory) if directory.is_kept => place = directory.directory().into(),
            Some(directory) => {
                files::with_parents(&place, |place| move_into_place(directory.directory(), place))?;
            }
            None => rebuild_directory(&place, &attempt, failed)?,
        }
        fs::write(place.join(REPEAT_SCRIPT), self.repeat_script(&attempt, &place))?;
        Ok(place)
    }

    fn repeat_script(&self, attempt: &Attempt, directory: &Path) -> String {
        let mut script = format!(
            "#!/bin/sh\n# Repeats a failed try of the app {}.\nset -e\ncd \"$(dirname \"$0\")\"\n",
            attempt.app
        );
        if let Some(conda) = &attempt.software.conda {
            script += &shell_line(["export", &format!("CONDA_PREFIX={}", conda.prefix.display())]);
            script += ACTIVATE;
        }
        if let Some(cores) = attempt.resources.cores {
            script += &format!("export REGATTA_CORES={cores} OMP_NUM_THREADS={cores}\n");
        }
        if let Some(bytes) = attempt.resources.memory {
            script += &format!("export REGATTA_MEMORY_BYTES={bytes}\n");
        }
        for (name, value) in &attempt.environment {
            script += &shell_line(["export", &format!("{name}={value}")]);
            script += "\n";
        }
        for command in &attempt.commands {
            let mut command = command.clone();
            let is_input = |path: &str| attempt.inputs.iter().any(|input| input.path == path);
            if command.program.contains('/') && !is_input(command.program.trim_start_matches("./"))
            {
                command.program =
                    self.resolver.folder().join(&command.program).display().to_string();
            }
            let own =
                [command.program].into_iter().chain(command.arguments).map(Into::into).collect();
            let directory = self.resolver.folder().join(directory);
            let words = command_words(attempt, own, None, &directory, &self.regatta);
            let mut words = words.iter().map(|word| word.to_string_lossy().into_owned());
            command.program = words.next().unwrap_or_default();
            command.arguments = words.collect();
            script += &command_line(&command);
            script += "\n";
        }
        script
    }
}

/// Makes a directory like the one that a try had on another host, with the streams that came back.
fn rebuild_directory(place: &Path, attempt: &Attempt, failed: &FailedTry) -> io::Result<()> {
    for output in &attempt.outputs {
        fs::create_dir_all(place.join(output).with_file_name(""))?;
    }
    for stream in &failed.failure.streams {
        let path = place.join(regatta_swift::sandbox_path(&stream.path));
        files::with_parents(&path, |path| fs::write(path, &stream.bytes))?;
    }
    for input in &attempt.inputs {
        // One that lies within another input is there already.
        let _ = files::with_parents(&place.join(&input.path), |link| symlink(&input.source, link));
    }
    Ok(())
}
