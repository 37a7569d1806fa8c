//! What a run of a script is given.

use crate::digest::Digest;

/// What a run of a script is given.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The words after the script's name.
    pub arguments: Vec<String>,
    /// What `getEnv` sees.
    pub environment: Vec<(String, String)>,
    /// Java's system properties, such as `user.dir`, for scripts that ask `java()` for them.
    pub properties: Vec<(String, String)>,
    /// How many iterations of one `foreach` are in progress at once, unless that would stall the
    /// run.
    pub max_iterations: usize,
    /// Sets this run's unmapped file names and task ids apart from those of other scripts.
    pub seed: Digest,
    /// Decides the numbers that Java's `Math.random` gives.
    pub random_seed: Digest,
    /// How unmapped files get their names, and tasks their ids.
    pub naming: Naming,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            arguments: Vec::new(),
            environment: Vec::new(),
            properties: Vec::new(),
            max_iterations: 16_384,
            seed: Digest::default(),
            random_seed: Digest::default(),
            naming: Naming::default(),
        }
    }
}

/// What the name of an unmapped file, and the id of a task, are derived from. Restart logs refer to
/// both, so neither rule may ever change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Naming {
    /// The place in the script and the index in each loop. Restart logs of format 1 used this.
    #[default]
    ByPosition,
    /// The app and its arguments, so that a sample keeps its names when others are added or moved.
    ByCall,
}

/// What follows the last `-` in every unmapped file's name, up to its own part, when names come
/// from calls. It tells whose files they are.
pub fn name_prefix(seed: Digest) -> String {
    format!("{:08x}", seed.short() as u32)
}
