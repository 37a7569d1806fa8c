//! The names in a script that a setting under `app.NAME` can refer to.

use std::collections::BTreeSet;

use regatta_swift::Program;

/// The names of a script's apps, and of the programs that they run.
#[derive(Clone, Debug, Default)]
pub struct ScriptNames {
    pub(crate) apps: BTreeSet<String>,
    pub(crate) programs: BTreeSet<String>,
}

impl ScriptNames {
    pub(crate) fn of(script: &Program) -> Self {
        let mut names = Self::default();
        for profile in script.profiles() {
            names.apps.insert(profile.app.to_string());
            names.programs.extend(profile.programs.into_iter().map(String::from));
        }
        names
    }
}
