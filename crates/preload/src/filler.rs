//! Gives the files of a mirror their content.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Once};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::listing::Source;
use crate::supply::{Supply, open_original};

/// How many files a node fetches at once.
const FILES_AT_ONCE: usize = 16;

/// Takes a warning for the user, from any thread.
pub(crate) type WarningSink = Box<dyn Fn(String) + Send + Sync>;

/// Fills files for one job.
pub(crate) struct Filler {
    pub(crate) supply: Arc<Supply>,
    pub(crate) threads: ThreadPool,
    warnings: WarningSink,
    /// What stops one file from being cached stops many, and is said once.
    not_cached: Once,
}

impl Filler {
    pub(crate) fn new(supply: Arc<Supply>, warnings: WarningSink) -> io::Result<Self> {
        let threads = ThreadPoolBuilder::new().num_threads(FILES_AT_ONCE).build();
        let threads = threads.map_err(io::Error::other)?;
        Ok(Self { supply, threads, warnings, not_cached: Once::new() })
    }

    pub(crate) fn warn(&self, text: String) {
        (self.warnings)(text);
    }

    /// Warns that a file does not come from the cache.
    pub(crate) fn warn_not_cached(&self, cause: &io::Error) {
        self.not_cached.call_once(|| {
            self.warn(format!("some files are read from the shared file system: {cause}"));
        });
    }

    /// Writes the content of `source` to a file that has none, and says whether it could.
    pub(crate) fn fill(&self, file: &File, source: &Source) -> bool {
        self.fill_from(self.supply.get(source), file, source)
    }

    /// Fills a file from the node's `copy` of `source`, or from the original if `copy` is an error.
    pub(crate) fn fill_from(
        &self,
        copy: io::Result<File>,
        mut file: &File,
        source: &Source,
    ) -> bool {
        let content = copy.or_else(|cause| {
            let original = open_original(source)?;
            self.warn_not_cached(&cause);
            Ok(original)
        });
        let outcome = content.and_then(|mut content| io::copy(&mut content, &mut file));
        if let Err(error) = &outcome {
            self.warn(format!(
                "{} cannot be preloaded: {error}",
                Path::new(&source.path).display()
            ));
        }
        outcome.is_ok()
    }
}
