//! What an app asks for: resources, software and sites.

use std::collections::BTreeMap;

use crate::resources::{StatedResources, parse_memory};

/// The keys of [`Requirements`], in a `profile` line or under `app.NAME`.
pub(crate) const REQUIREMENT_KEYS: [&str; 7] =
    ["cores", "memory", "gpus", "conda", "container", "setup", "site"];

/// A setting has a value of the wrong kind.
#[derive(Debug, thiserror::Error)]
#[error("`{key}` must be {wanted}, not `{value:.80}`")]
pub(crate) struct BadValue {
    pub(crate) key: String,
    pub(crate) wanted: &'static str,
    pub(crate) value: String,
}

/// What a task asks of one site.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Requirements {
    pub(crate) cores: Option<u32>,
    /// The bytes of memory to ask for. A task moves on to the next size each time it runs out.
    pub(crate) memory: Vec<u64>,
    pub(crate) gpus: Option<u32>,
    /// A file that lists packages, or an environment's folder.
    pub(crate) conda: Option<String>,
    /// An image's path or URL.
    pub(crate) container: Option<String>,
    /// Lines of shell.
    pub(crate) setup: Option<String>,
    /// The only sites that may run it. Empty means any.
    pub(crate) sites: Vec<String>,
}

/// Whether a list of sizes is more likely one size, such as `1,500 MB` or `1,5 GB`.
fn has_comma_within_number(sizes: &str) -> bool {
    let Some((first, rest)) = sizes.split_once(',') else { return false };
    first.ends_with(|c: char| c.is_ascii_digit())
        && rest.starts_with(|c: char| c.is_ascii_digit())
        && rest.contains(char::is_alphabetic)
}

impl Requirements {
    /// What an app with these `programs` and `profile` lines asks for, given a site's `configured`
    /// settings. Those for its name win, then those for its programs, its own, and those for `ALL`.
    pub(crate) fn of_app<'a>(
        app: &'a str,
        programs: impl Iterator<Item = &'a str>,
        profile: &[(String, String)],
        configured: &BTreeMap<String, Vec<(String, String)>>,
    ) -> Result<Self, BadValue> {
        let for_all = configured.get("ALL").into_iter().flatten();
        let by_name = programs.chain([app]).filter_map(|name| configured.get(name)).flatten();
        let mut requirements = Self::default();
        for (key, value) in for_all.chain(profile).chain(by_name) {
            requirements.set(key, value)?;
        }
        Ok(requirements)
    }

    /// Applies one setting, if its key is among [`REQUIREMENT_KEYS`]. An empty text unsets software.
    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<(), BadValue> {
        let bad = |wanted| BadValue { key: key.into(), wanted, value: value.into() };
        // The script's arithmetic can give a float.
        let count = value.trim().trim_end_matches(".0").parse::<u32>().ok();
        let items = value.split(',').map(str::trim).filter(|item| !item.is_empty());
        let text = || Some(value.to_owned()).filter(|text| !text.trim().is_empty());
        match key {
            "cores" => {
                self.cores = Some(
                    count
                        .filter(|cores| *cores > 0)
                        .ok_or_else(|| bad("a whole number above 0"))?,
                )
            }
            "gpus" => self.gpus = Some(count.ok_or_else(|| bad("a whole number"))?),
            "memory" => {
                if has_comma_within_number(value) {
                    return Err(bad("written with no comma inside a number"));
                }
                let sizes =
                    items.map(parse_memory).collect::<Option<Vec<_>>>().filter(|it| !it.is_empty());
                self.memory =
                    sizes.ok_or_else(|| bad("a size such as \"12 GB\", or a list of sizes"))?;
            }
            "conda" => self.conda = text(),
            "container" => self.container = text(),
            "setup" => self.setup = text(),
            "site" => self.sites = items.map(String::from).collect(),
            _ => {}
        }
        Ok(())
    }

    /// The resources of a task that has run out of memory so many times.
    pub(crate) fn resources(&self, times_out_of_memory: usize) -> StatedResources {
        let memory = self.memory.get(times_out_of_memory).or(self.memory.last()).copied();
        StatedResources { cores: self.cores, memory, gpus: self.gpus }
    }

    /// Whether the site of this name may run the task.
    pub(crate) fn allows(&self, site: &str) -> bool {
        self.sites.is_empty() || self.sites.iter().any(|allowed| allowed == site)
    }
}
