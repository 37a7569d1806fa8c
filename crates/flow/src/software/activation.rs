//! The variables of an activated conda environment. They are worked out once on each node.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use regatta_node::Environment;
use regatta_node::trees::Mark;
use rustc_hash::FxHashMap;

use super::conda::{Conda, CondaError, build, output_of};

/// Runs the packages' own scripts, as `conda activate` does, and prints the variables then.
const ACTIVATE: &str = r#"
for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do
    if [ -f "$script" ]; then . "$script" >&2; fi
done
exec /usr/bin/env -0"#;

/// All the variables within an environment, or why it cannot be used.
type Activated = Result<Arc<Environment>, Arc<CondaError>>;

/// The environments that have been activated on this node, by their prefixes.
#[derive(Default)]
pub(crate) struct Activations(Mutex<FxHashMap<PathBuf, Arc<OnceLock<Activated>>>>);

impl Activations {
    /// This process's environment variables, as they would be after activating `conda`. If the
    /// environment has a definition and its prefix does not exist on this host, it is built here
    /// first. The processes of that build carry `mark`, by which they can be found and stopped.
    pub(crate) fn variables(&self, conda: &Conda, mark: &Mark) -> Activated {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let own = all.entry(conda.prefix.clone()).or_default().clone();
        drop(all);
        let find_and_activate = || match &conda.definition {
            Some(definition) if !conda.prefix.exists() => activate(&build(definition, mark)?),
            _ => activate(&conda.prefix),
        };
        own.get_or_init(|| find_and_activate().map(Arc::new).map_err(Arc::new)).clone()
    }
}

fn activate(prefix: &Path) -> Result<Environment, CondaError> {
    let prefix = fs::canonicalize(prefix).map_err(CondaError::at(prefix))?;
    if !prefix.join("conda-meta").is_dir() {
        return Err(CondaError::NotAnEnvironment(prefix));
    }
    // If this process runs in another conda environment, that one's `bin` is taken out of `PATH`,
    // as `conda activate` does.
    let outer = std::env::var_os("CONDA_PREFIX").map(|outer| Path::new(&outer).join("bin"));
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    let inherited =
        std::env::split_paths(&inherited).filter(|folder| Some(folder) != outer.as_ref());
    let search_path = std::env::join_paths([prefix.join("bin")].into_iter().chain(inherited));
    let search_path = search_path.map_err(|_| CondaError::NotAnEnvironment(prefix.clone()))?;
    let mut command = Command::new("bash");
    command.args(["-c", ACTIVATE]).envs(configured_variables(&prefix)).env("PATH", search_path);
    command.env("CONDA_PREFIX", &prefix).env("CONDA_DEFAULT_ENV", &prefix).env("CONDA_SHLVL", "1");
    let printed = output_of(command, "an activation script")?;
    let variable = |entry: &[u8]| {
        let equals = entry.iter().position(|byte| *byte == b'=')?;
        Some((
            OsStr::from_bytes(&entry[..equals]).into(),
            OsStr::from_bytes(&entry[equals + 1..]).into(),
        ))
    };
    Ok(printed.split(|byte| *byte == 0).filter_map(variable).collect())
}

/// The variables that packages declare, and then those of `conda env config vars`.
fn configured_variables(prefix: &Path) -> BTreeMap<String, String> {
    let read =
        |path: PathBuf| serde_json::from_slice::<serde_json::Value>(&fs::read(path).ok()?).ok();
    let declared =
        fs::read_dir(prefix.join("etc/conda/env_vars.d")).into_iter().flatten().flatten();
    let mut declared: Vec<PathBuf> = declared.map(|entry| entry.path()).collect();
    declared.sort_unstable();
    let own = read(prefix.join("conda-meta/state")).map(|state| state["env_vars"].clone());
    let tables = declared.into_iter().filter_map(read).chain(own);
    tables
        .flat_map(|table| serde_json::from_value::<BTreeMap<_, _>>(table).unwrap_or_default())
        .collect()
}
