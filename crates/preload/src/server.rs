//! Serves one job's trees on one node.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use regatta_host::FoundFile;
use regatta_node::{Namespace, Observer, Setup, Workload};

use crate::command::{MOST_PROGRAMS, interpreter_of};
use crate::error::At;
use crate::filler::{Filler, WarningSink};
use crate::leases::{self, Leases};
use crate::listing::Listing;
use crate::mirror::{Mirror, PassedThrough};
use crate::pause::Processes;
use crate::supply::Supply;
use crate::usage::Usage;

/// Says why this node could not serve a job that needs `paths`, if it could not.
pub fn check_node(paths: &[impl AsRef<Path>]) -> io::Result<()> {
    for path in paths {
        path.as_ref().symlink_metadata().at(path.as_ref())?;
    }
    leases::break_time()?;
    Namespace::new()?;
    Ok(())
}

/// The observer that gives a job's processes their mirror. If it cannot, they use the real trees.
pub struct Server {
    listing: Arc<Listing>,
    supply: Arc<Supply>,
    /// It is handed on when serving begins.
    warnings: Option<WarningSink>,
    serving: Option<Serving>,
}

/// A mirror that is mounted. Dropping it kills the processes that still use it.
pub(crate) struct Serving {
    pub(crate) namespace: Arc<Namespace>,
    leases: Arc<Leases>,
    passed_through: PassedThrough,
}

impl Serving {
    /// Mirrors a listing in a new namespace. `folder` is private, and lasts as long as the mirror.
    pub(crate) fn start(
        listing: &Listing,
        supply: Arc<Supply>,
        folder: &Path,
        warnings: WarningSink,
    ) -> io::Result<Self> {
        let namespace = Arc::new(Namespace::new()?);
        let filler = Arc::new(Filler::new(supply, warnings)?);
        let leases = Leases::new(filler.clone(), Processes::within(namespace.clone()))?;
        let mut mirror = Mirror::new(listing, &namespace, folder)?;
        mirror.build(&filler, &leases)?;
        let passed_through = mirror.mount()?;
        tracing::debug!("mirrored {} entries", listing.entries.len());
        Ok(Self { namespace, leases, passed_through })
    }

    /// Has programs and their interpreters filled now. While the agent starts a process it waits for
    /// it, and can fetch nothing. A spawned job may have programs that were not foreseen.
    pub(crate) fn open_programs(&self, programs: &[PathBuf]) -> io::Result<()> {
        self.namespace.run(|| {
            for program in programs {
                let mut file = program.clone();
                for _ in 0..MOST_PROGRAMS {
                    let Ok(found) = FoundFile::at(&file) else { break };
                    let Some(interpreter) = interpreter_of(&found) else { break };
                    file = interpreter.into();
                }
            }
            Ok(())
        })
    }

    /// Says what was used, once every process has ended.
    pub(crate) fn finish(self) -> Usage {
        let mut used_entries = self.leases.opened();
        used_entries.extend(self.passed_through.used(&self.namespace).unwrap_or_default());
        Usage { used_entries }
    }
}

impl Server {
    /// A server that calls `warn` with what the user should know while the job runs.
    pub fn new(
        listing: Arc<Listing>,
        supply: Arc<Supply>,
        warn: impl Fn(String) + Send + Sync + 'static,
    ) -> Self {
        Self { listing, supply, warnings: Some(Box::new(warn)), serving: None }
    }

    fn serve(&self, workload: &Workload<'_>, warnings: WarningSink) -> io::Result<Serving> {
        let serving = Serving::start(&self.listing, self.supply.clone(), workload.dir, warnings)?;
        serving.open_programs(workload.programs)?;
        Ok(serving)
    }
}

impl Observer for Server {
    fn prepare(&mut self, workload: &Workload<'_>) -> Setup {
        let mut setup = Setup::default();
        let Some(warnings) = self.warnings.take() else { return setup };
        match self.serve(workload, warnings) {
            Ok(serving) => {
                setup.namespace = Some(serving.namespace.clone());
                self.serving = Some(serving);
            }
            Err(cause) => setup.warnings.push(format!(
                "nothing is preloaded on a node, whose ranks read the shared file system: {cause}"
            )),
        }
        setup
    }

    fn finish(self: Box<Self>) -> serde_json::Value {
        serde_json::to_value(self.serving.map(Serving::finish)).unwrap_or_default()
    }
}
