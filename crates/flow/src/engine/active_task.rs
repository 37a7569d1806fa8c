//! A task from the moment that it is asked for until it has ended.

use std::rc::Rc;

use regatta_record::flow::{self as record, ContentHash, Reason};
use regatta_swift::{Digest, RequestError, RequestId, Task, Work};

use super::products::ProductId;
use crate::config::requirements::Requirements;
use crate::identity::contents::{AppId, Content};
use crate::identity::fingerprint::Fingerprint;
use crate::identity::paths::RealPath;
use crate::scheduler::SiteId;
use crate::site::{AttemptDirectory, Failure, Software};

/// One of a task's inputs or outputs.
#[derive(Clone)]
pub(super) struct TaskFile {
    /// Its mapped name.
    pub(super) name: String,
    /// Where the task's commands see it.
    pub(super) in_sandbox: String,
    /// Where it is on this host. For a URL, that is where it is downloaded to.
    pub(super) real: RealPath,
    pub(super) kind: FileKind,
}

/// How a file got its name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FileKind {
    /// The script named it with a mapper.
    Mapped,
    /// It is unmapped: the script gave it no name.
    Temporary,
    /// Its mapped name is a URL, so it is downloaded.
    Url,
}

impl TaskFile {
    pub(super) fn product(&self) -> ProductId {
        if self.kind == FileKind::Url { ProductId::of_url(&self.name) } else { self.real.id.into() }
    }
}

/// What a task gets on one site.
pub(super) struct Provision {
    pub(super) requirements: Requirements,
    pub(super) software: Software,
    /// Its container's image, if that is a file on this host. It counts among the task's programs.
    pub(super) image: Option<RealPath>,
    /// A hash of its conda environment, container and setup lines, if it has any.
    pub(super) software_hash: Option<u64>,
}

impl Provision {
    /// Its software, as [`record::Made`] has it.
    pub(super) fn software_list(&self) -> Vec<(String, String)> {
        let Requirements { conda, container, setup, .. } = &self.requirements;
        let built = self.software.conda.as_ref().filter(|conda| conda.definition.is_some());
        let prefix = built.map(|conda| conda.prefix.display().to_string());
        let all =
            [("conda", conda), ("prefix", &prefix), ("container", container), ("setup", setup)];
        all.into_iter().filter_map(|(kind, value)| Some((kind.into(), value.clone()?))).collect()
    }
}

/// A task whose files have been located, and whose outputs have been found harmless.
pub(super) struct AdmittedTask {
    pub(super) task: Box<Task>,
    /// One for each of `task.inputs`, in the same order and with any repeats.
    pub(super) inputs: Vec<TaskFile>,
    pub(super) outputs: Vec<TaskFile>,
    /// Names it in the restart log.
    pub(super) key: Digest,
    /// The sites that can run it.
    pub(super) sites: Rc<[SiteId]>,
    /// What it gets on each of those sites. It may be empty if the task asks for nothing.
    pub(super) provisions: Vec<Provision>,
}

impl AdmittedTask {
    pub(super) fn provision_on(&self, site: SiteId) -> Option<&Provision> {
        self.provisions.get(self.sites.iter().position(|own| *own == site)?)
    }

    /// Whether it is a call of an app. Copies and writes are not counted as tasks.
    pub(super) fn is_app(&self) -> bool {
        matches!(self.task.work, Work::Commands(_))
    }

    pub(super) fn app(&self) -> String {
        self.task.procedure.to_string()
    }

    pub(super) fn maker(&self) -> AppId {
        AppId::named(&self.task.procedure)
    }

    /// All that it declares it will make.
    pub(super) fn products(&self) -> impl Iterator<Item = ProductId> {
        let external = if self.task.has_external_output {
            Some(ProductId::of_external(self.task.id))
        } else {
            None
        };
        self.outputs.iter().map(TaskFile::product).chain(external)
    }
}

/// Who is waiting for a task.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// The evaluator, which asked for it by this request.
    Script(RequestId),
    /// It was put off, and has turned out to be needed for a `-target`.
    Target,
    /// It was skipped, and an unmapped output of it that has been removed is needed again.
    Remake,
}

/// An input as it was when its task was examined.
#[derive(Clone)]
pub(super) struct InputState {
    /// Absent if a dry run cannot foresee it.
    pub(super) hash: Option<ContentHash>,
    /// Absent if it was not on disk.
    pub(super) content: Option<Content>,
}

/// The latest attempt at a task that failed.
pub(super) struct FailedTry {
    pub(super) error: RequestError,
    pub(super) site: SiteId,
    pub(super) failure: Failure,
    /// Its directory, which is removed when this is dropped unless it is marked as kept.
    pub(super) directory: Option<AttemptDirectory>,
}

/// Where and when a task ran.
pub(super) struct Execution {
    /// Absent for a copy or a write.
    pub(super) site: Option<SiteId>,
    pub(super) host: String,
    /// Its commands as the site ran them.
    pub(super) commands: Vec<String>,
    /// Its software, as [`record::Made`] has it.
    pub(super) software: Vec<(String, String)>,
    /// When it started, in seconds since the run began.
    pub(super) started: f64,
    /// When it ended, in seconds since the run began.
    pub(super) ended: f64,
    /// The attempt that succeeded. It is recorded once its outputs are in place.
    pub(super) attempt: Option<record::Attempt>,
}

/// A task that has been asked for and has not ended.
pub(super) struct ActiveTask {
    pub(super) admitted: Rc<AdmittedTask>,
    pub(super) purpose: Purpose,
    /// How many of its inputs are still being fetched or made.
    pub(super) awaited: usize,
    /// Why it has to run, once that is decided.
    pub(super) reason: Option<Reason>,
    /// Whether `-force` applies to it.
    pub(super) is_forced: bool,
    /// One for each input, once it has been examined.
    pub(super) inputs: Vec<InputState>,
    /// What it is on each of its sites, once it has been examined. A copy or write has one.
    pub(super) fingerprints: Vec<Fingerprint>,
    /// How many of its attempts have failed.
    pub(super) failures: u32,
    /// How many of those failures were for lack of memory.
    pub(super) times_out_of_memory: usize,
    pub(super) last_failure: Option<Box<FailedTry>>,
    /// Set once it has succeeded, while its outputs are put in place.
    pub(super) execution: Option<Box<Execution>>,
}

impl ActiveTask {
    pub(super) fn new(admitted: Rc<AdmittedTask>, purpose: Purpose) -> Self {
        Self {
            admitted,
            purpose,
            awaited: 0,
            reason: match purpose {
                Purpose::Remake => Some(Reason::Output),
                Purpose::Script(_) | Purpose::Target => None,
            },
            is_forced: false,
            inputs: Vec::new(),
            fingerprints: Vec::new(),
            failures: 0,
            times_out_of_memory: 0,
            last_failure: None,
            execution: None,
        }
    }

    /// Each input that is on disk, with what it held.
    pub(super) fn input_contents(&self) -> impl Iterator<Item = (&TaskFile, &Content)> {
        let pairs = self.admitted.inputs.iter().zip(&self.inputs);
        pairs.filter_map(|(file, state)| Some((file, state.content.as_ref()?)))
    }
}
