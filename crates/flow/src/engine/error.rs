//! Why a task, or another request of the script, fails.

use std::io;

use regatta_swift::RequestError;

use crate::config::requirements::BadValue;
use crate::resources::Resources;
use crate::software::CondaError;

/// Why the engine refuses or fails a request. The evaluator adds the place in the script.
#[derive(Debug, thiserror::Error)]
pub(super) enum TaskError {
    #[error("cannot {action} `{name}`: {cause}")]
    Io { action: &'static str, name: String, cause: io::Error },
    #[error("`{app}` cannot read its input `{name}`: {cause}")]
    MissingInput { app: String, name: String, cause: io::Error, near: Option<String> },
    #[error("an input of `{app}` has an empty file name")]
    NamelessInput { app: String },
    #[error("an output cannot be written to the URL `{0}`")]
    OutputIsUrl(String),
    #[error("a mapper cannot list the files at the URL `{0}`")]
    ListingUrl(String),
    #[error("cannot fetch `{0}`: only http and https are supported")]
    UnknownScheme(String),

    #[error("`{name}` is both an input and an output of `{app}`")]
    InputAndOutput { app: String, name: String },
    #[error("the output `{output}` of `{app}` would swallow its input `{input}`")]
    SwallowsInput { app: String, output: String, input: String },
    #[error("the output `{output}` would replace the folder where the flow runs")]
    SwallowsFlow { output: String },
    #[error("the output `{name}` of `{app}` would replace an input of this run")]
    ReplacesInput { app: String, name: String },
    #[error("`{name}` is an input of this run, and a task has made an output of the same name")]
    ReplacedInput { name: String, is_restored: bool },
    #[error("`{name}` was read in this run before `{app}` made it anew, with other contents")]
    ReadTooEarly { app: String, name: String },
    #[error("`{name}` is the output of more than one task")]
    SharedOutput { name: String },
    #[error("`{name}` lies within, or holds, the output of another task")]
    NestedOutput { name: String },
    #[error("writing to `{name}` would change an input of this run")]
    WritesToInput { name: String },
    #[error("the output `{folder}` of `{app}` would delete files that `{app}` did not make")]
    FolderInTheWay { app: String, folder: String, files: Vec<String> },
    #[error("the input `{name}` changed while `{app}`, which reads it, was running")]
    ChangedByApp { app: String, name: String, saved_as: Option<String> },
    #[error("`{name}` has been changed by something else since this run made or first read it")]
    ChangedDuringRun { name: String },

    #[error("no one site has all the programs of `{0}`")]
    NoSiteForAll(String),
    #[error("no selected site has the program `{program}`")]
    NoSiteFor { program: String, near: Option<String> },
    #[error("no site that could run this task is left")]
    NoSiteLeft,
    #[error(transparent)]
    BadSetting(#[from] BadValue),
    #[error("`{app}` may only run on {}, and no such site is selected", .sites.join(" or "))]
    PinnedElsewhere { app: String, sites: Vec<String> },
    #[error("`{app}` asks for {resources}, which no node has")]
    TooLarge { app: String, resources: Resources, largest: Vec<(String, Resources)> },
    #[error("an app cannot have both `conda` and `container`")]
    CondaInContainer,
    #[error("cannot build the conda environment of `{name}`: {cause}")]
    Conda { name: String, cause: CondaError },
}

/// How many files an error lists.
const MAX_LISTED: usize = 5;

impl TaskError {
    /// For `map_err`: `cannot ACTION `NAME`: CAUSE`.
    pub(super) fn io(action: &'static str, name: &str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, name: name.into(), cause }
    }

    /// The lines that follow the message.
    fn notes(&self) -> Vec<String> {
        let help = |text: &str| vec![format!("help: {text}")];
        match self {
            Self::MissingInput { near: Some(near), .. }
            | Self::NoSiteFor { near: Some(near), .. } => help(&format!("did you mean `{near}`?")),
            Self::NoSiteFor { .. } => help(
                "add it to the site's `app` entries or to tc.data; \
                 `app.ALL { executable: \"*\" }` allows any program",
            ),
            Self::InputAndOutput { .. }
            | Self::SwallowsInput { .. }
            | Self::SwallowsFlow { .. }
            | Self::ReplacesInput { .. }
            | Self::SharedOutput { .. }
            | Self::NestedOutput { .. } => help("give the output another name"),
            Self::ReplacedInput { is_restored: true, .. } => {
                help("the input has been put back; give the output another name")
            }
            Self::PinnedElsewhere { .. } => {
                help("select it with `-sites`, or change the app's `site` in swift.conf")
            }
            Self::TooLarge { app, largest, .. } => {
                let sites = largest
                    .iter()
                    .map(|(site, node)| format!("the largest node of `{site}` has {node}"));
                sites
                    .chain(help(&format!("swift.conf can ask for less under `app.{app}`")))
                    .collect()
            }
            Self::NamelessInput { .. } => help("does the table that names it have an empty cell?"),
            Self::ReadTooEarly { .. } => {
                help("pass the output's own variable to whatever reads it, so that it waits")
            }
            Self::FolderInTheWay { files, .. } => {
                let mut listed = files[..files.len().min(MAX_LISTED)].join(", ");
                if files.len() > MAX_LISTED {
                    listed += &format!(" and {} more", files.len() - MAX_LISTED);
                }
                let advice = help("move them away, or give the output another name");
                [vec![format!("in the way: {listed}")], advice].concat()
            }
            Self::ChangedByApp { saved_as, .. } => {
                let saved = saved_as.iter().map(|path| format!("what it held before is in {path}"));
                saved.chain(help("an app that changes a file must work on a copy of it")).collect()
            }
            _ => Vec::new(),
        }
    }
}

impl From<TaskError> for RequestError {
    fn from(error: TaskError) -> Self {
        Self { message: error.to_string(), notes: error.notes() }
    }
}
