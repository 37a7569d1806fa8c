//! Serves one job's trees on one node.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use regatta_node::{Namespace, Observer, Setup, Workload};

use crate::error::At;
use crate::filler::{Filler, WarningSink};
use crate::leases::{self, Leases};
use crate::listing::Listing;
use crate::mirror::{Mirror, PassedThrough};
use crate::pause::Processes;
use crate::supply::Supply;
use crate::trees::{MOST_PROGRAMS, interpreter_of};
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

struct Serving {
    namespace: Arc<Namespace>,
    leases: Arc<Leases>,
    passed_through: PassedThrough,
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
        let namespace = Arc::new(Namespace::new()?);
        let filler = Arc::new(Filler::new(self.supply.clone(), warnings)?);
        let leases = Leases::new(filler.clone(), Processes::within(namespace.clone()))?;
        let mut mirror = Mirror::new(&self.listing, &namespace, workload.dir)?;
        mirror.build(&filler, &leases)?;
        let passed_through = mirror.mount()?;
        namespace.run(|| {
            open_programs(workload.programs);
            Ok(())
        })?;
        tracing::debug!("mirrored {} entries", self.listing.entries.len());
        Ok(Serving { namespace, leases, passed_through })
    }
}

/// Has programs and their interpreters filled now. While the agent starts a process it waits for it,
/// and can fetch nothing. A job that another has spawned may have programs that were not foreseen.
fn open_programs(programs: &[PathBuf]) {
    for program in programs {
        let interpreter = |script: &PathBuf| interpreter_of(script).map(PathBuf::from);
        std::iter::successors(Some(program.clone()), interpreter).take(MOST_PROGRAMS).count();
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
        let Some(Serving { namespace, leases, passed_through }) = self.serving else {
            return serde_json::Value::Null;
        };
        let mut used_entries = leases.opened();
        used_entries.extend(passed_through.used(&namespace).unwrap_or_default());
        serde_json::to_value(Usage { used_entries }).unwrap_or_default()
    }
}
