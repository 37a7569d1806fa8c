//! Conda environments, each built once from the contents of its file.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use regatta_node::trees::Mark;
use regatta_record::Home;
use regatta_swift::Digest;
use serde::{Deserialize, Serialize};

use crate::files;

/// The programs that can build an environment, in the order in which they are looked for.
const BUILDERS: [&str; 3] = ["micromamba", "mamba", "conda"];
/// How many of a failed build's last lines are shown.
const LINES_SHOWN: usize = 15;

/// An environment that a task runs in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conda {
    /// Where it is, or will be once it is built.
    pub prefix: PathBuf,
    /// What it is built from, unless the user built it.
    pub definition: Option<CondaDefinition>,
}

/// A file that lists an environment's packages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CondaDefinition {
    /// Its absolute path on the engine's host.
    pub path: PathBuf,
    /// What it holds.
    pub text: String,
    /// What the files hold that it has pip read, as in `- -r requirements.txt`.
    pub requirements: Vec<String>,
}

impl CondaDefinition {
    pub(crate) fn read(path: PathBuf) -> io::Result<Self> {
        let text = fs::read_to_string(&path)?;
        let mut requirements = Vec::new();
        let words: Vec<&str> =
            text.split(|c: char| c.is_whitespace() || "[],\"'=".contains(c)).collect();
        for pair in words.windows(2) {
            if let ["-r" | "--requirement" | "-c" | "--constraint", name] = pair {
                // A file that is missing is left for the builder to report.
                let named = path.with_file_name("").join(name.trim_start_matches("file:"));
                requirements.extend(fs::read_to_string(named));
            }
        }
        Ok(Self { path, text, requirements })
    }

    /// Stands for the packages that it lists, wherever the file lies.
    pub(crate) fn hash(&self) -> u64 {
        let own = Digest::default().text(&self.text);
        self.requirements.iter().fold(own, |digest, text| digest.text(text)).short()
    }

    /// The name of the environment that is built from this.
    pub(crate) fn environment_name(&self) -> String {
        format!("{:016x}", self.hash())
    }
}

/// Why a task has no conda environment.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CondaError {
    #[error("none of micromamba, mamba and conda is on PATH, or named by MAMBA_EXE or CONDA_EXE")]
    NoBuilder,
    #[error("cannot use {}: {cause}", .path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} is no conda environment", .0.display())]
    NotAnEnvironment(PathBuf),
    #[error("{step} failed:\n{said}")]
    Failed { step: String, said: String },
}

impl CondaError {
    pub(super) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }
}

/// Where this host keeps the environments that regatta has built.
pub(crate) fn environments_folder() -> PathBuf {
    Home::from_env().root().join("environments")
}

/// Builds the environment of `definition` unless it is there, and gives its prefix. The builder
/// gets `mark`, so that it stops with the run.
///
/// An environment cannot be moved, so it is built under a name of its own, and a link to it is made
/// once it is whole. A lock spares runs that race a second build. Where locks do not work, the
/// first link wins.
pub(crate) fn build(definition: &CondaDefinition, mark: &Mark) -> Result<PathBuf, CondaError> {
    let folder = environments_folder();
    let name = definition.environment_name();
    let prefix = folder.join(&name);
    if prefix.exists() {
        return Ok(prefix);
    }
    fs::create_dir_all(&folder).map_err(CondaError::at(&folder))?;
    let lock_path = prefix.with_extension("lock");
    let lock = File::create(&lock_path).map_err(CondaError::at(&lock_path))?;
    let is_locked = lock.lock().is_ok();
    if prefix.exists() {
        return Ok(prefix);
    }
    if is_locked {
        remove_unfinished(&folder, &name);
    }
    let own_name = format!("{name}-{:08x}", fastrand::u32(..));
    let own = folder.join(&own_name);
    let linked = run_builder(definition, &own, mark)
        .and_then(|()| symlink(own_name, &prefix).map_err(CondaError::at(&prefix)));
    if let Err(error) = linked {
        let _ = fs::remove_dir_all(&own);
        if !prefix.exists() {
            return Err(error);
        }
    }
    Ok(prefix)
}

/// Removes what killed builds have left, and a link whose environment the user has removed.
fn remove_unfinished(folder: &Path, name: &str) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let other = entry.file_name().to_string_lossy().into_owned();
        if other.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('-')) {
            let _ = files::remove(&entry.path());
        }
    }
}

fn find_builder() -> Option<PathBuf> {
    let search_path = env::var_os("PATH");
    let on_path = |name| regatta_host::find_program(name, search_path.as_deref(), Path::new("."));
    let named = |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_file());
    BUILDERS
        .into_iter()
        .find_map(on_path)
        .or_else(|| named("MAMBA_EXE"))
        .or_else(|| named("CONDA_EXE"))
}

fn run_builder(definition: &CondaDefinition, prefix: &Path, mark: &Mark) -> Result<(), CondaError> {
    let builder = find_builder().ok_or(CondaError::NoBuilder)?;
    // The file itself is used where it can be seen, since it may name others beside it.
    let copy = tempfile::tempdir().map_err(CondaError::at(&env::temp_dir()))?;
    let mut file = definition.path.clone();
    if !fs::read_to_string(&file).is_ok_and(|text| text == definition.text) {
        file = copy.path().join(file.file_name().unwrap_or_default());
        fs::write(&file, &definition.text).map_err(CondaError::at(&file))?;
    }
    let is_yaml =
        file.extension().is_some_and(|extension| extension == "yml" || extension == "yaml");
    let mut command = Command::new(&builder);
    command.args(if is_yaml { &["env", "create"][..] } else { &["create"] });
    command.args(["--quiet", "--prefix"]).arg(prefix).arg("--file").arg(&file);
    command
        .env("CONDA_ALWAYS_YES", "true")
        .env("MAMBA_ALWAYS_YES", "true")
        .env(mark.name, &mark.value);
    tracing::info!("building {} with {}", prefix.display(), builder.display());
    output_of(command, &builder.display().to_string()).map(drop)
}

/// What a command prints. `step` stands for it in an error.
pub(super) fn output_of(command: Command, step: &str) -> Result<Vec<u8>, CondaError> {
    let output = regatta_node::command::run_unchecked(&command, regatta_node::command::UNLIMITED);
    let output = output
        .map_err(std::io::Error::from)
        .map_err(CondaError::at(command.get_program().as_ref()))?;
    if output.exit.code() == 0 {
        return Ok(output.stdout);
    }
    let said = if output.stderr.is_empty() { output.stdout } else { output.stderr };
    let said = String::from_utf8_lossy(&said);
    let lines: Vec<&str> = said.trim_end().lines().collect();
    let said = lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n");
    Err(CondaError::Failed { step: step.into(), said })
}
