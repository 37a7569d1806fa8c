//! The folder that holds a user's runs: listing, finding and deleting them.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use regatta_host::whole_file;

use crate::error::Error;
use crate::header::{Header, RunId, batch_job};
use crate::reader::{Record, header_copy};

/// The folder that holds a user's runs.
#[derive(Clone, Debug)]
pub struct Home {
    root: PathBuf,
}

impl Home {
    /// `$REGATTA_HOME`, or else `regatta` in the XDG state folder. Touches no file.
    pub fn from_env() -> Self {
        let var = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let state = || {
            var("XDG_STATE_HOME")
                .unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".local/state"))
        };
        Self::at(var("REGATTA_HOME").unwrap_or_else(|| state().join("regatta")))
    }

    /// The home in this folder. Touches no file.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        let root = root.into();
        Self { root: std::path::absolute(&root).unwrap_or(root) }
    }

    /// Its folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder of one run.
    pub fn dir(&self, run: &RunId) -> PathBuf {
        self.root.join("runs").join(run.as_str())
    }

    /// Every run, oldest first.
    pub fn runs(&self) -> Result<Vec<RunId>, Error> {
        let dir = self.root.join("runs");
        let entries = match fs::read_dir(&dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(Error::io(&dir))?,
        };
        let mut runs: Vec<_> =
            entries.filter_map(|entry| RunId::parse(entry.ok()?.file_name().to_str()?)).collect();
        runs.sort();
        Ok(runs)
    }

    /// A run's header, without opening its record if the copy is sound.
    pub fn header(&self, run: &RunId) -> Result<Header, Error> {
        match header_copy(&self.dir(run)) {
            Some(header) => Ok(header),
            None => Ok(self.open(run)?.header().clone()),
        }
    }

    /// Opens a run's record.
    pub fn open(&self, run: &RunId) -> Result<Record, Error> {
        Record::open(&self.dir(run))
    }

    /// Resolves a run id, a unique prefix of one, or `last`.
    pub fn find(&self, name: &str) -> Result<RunId, Error> {
        if name == "last" {
            return self.last(|_| true);
        }
        let mut runs = self.runs()?;
        runs.retain(|run| run.as_str().starts_with(name));
        match runs.len() {
            0 => Err(Error::NoSuchRun { home: self.root.clone(), name: name.to_owned() }),
            1 => Ok(runs.remove(0)),
            count => Err(Error::Ambiguous { name: name.to_owned(), count }),
        }
    }

    /// The newest run that `wanted` accepts. Inside a batch job, that job's runs come first.
    pub fn last(&self, wanted: impl Fn(&Header) -> bool) -> Result<RunId, Error> {
        let runs = self.runs()?;
        let newest = |job: Option<String>| {
            let mut headers = runs.iter().rev().filter_map(|run| self.header(run).ok());
            headers.find(|header| wanted(header) && (job.is_none() || header.batch_job == job))
        };
        let header = batch_job().and_then(|job| newest(Some(job))).or_else(|| newest(None));
        header.map(|header| header.run).ok_or_else(|| Error::NoRuns { home: self.root.clone() })
    }

    /// Deletes a run. It is renamed first, so that no reader meets half of it.
    pub fn remove(&self, run: &RunId) -> Result<(), Error> {
        let dir = self.dir(run);
        let doomed = dir.with_extension("pruned");
        whole_file::move_into_place(&dir, &doomed).map_err(Error::io(&dir))?;
        fs::remove_dir_all(&doomed).map_err(Error::io(&doomed))
    }
}
