//! Writes each rank's output to files of its own, as mpirun's `--output-filename` does.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use crate::message::Stream;
use crate::session::Source;

/// A job may have far more ranks than we may open files.
const MAX_OPEN_FILES: usize = 128;

/// The files `FOLDER/JOB/rank.N/stdout` and `stderr`.
#[derive(Debug)]
pub struct OutputFiles {
    folder: PathBuf,
    /// Whether each job of the session has a folder of its own.
    has_job_folders: bool,
    /// Whether the output is shown as usual too.
    pub(super) is_also_shown: bool,
    /// The streams whose files have been made.
    begun: BTreeSet<Source>,
    open: BTreeMap<Source, File>,
}

impl OutputFiles {
    /// Reads `FOLDER`, which `:nocopy` and `:nojobid` may follow, and makes that folder.
    pub fn create(mut text: &str) -> io::Result<Self> {
        let mut has_job_folders = true;
        let mut is_also_shown = true;
        while let Some((rest, modifier)) = text.rsplit_once([':', ',']) {
            match modifier.to_ascii_lowercase().as_str() {
                "nocopy" => is_also_shown = false,
                "nojobid" => has_job_folders = false,
                _ => break,
            }
            text = rest;
        }
        fs::create_dir_all(text)?;
        Ok(Self {
            folder: text.into(),
            has_job_folders,
            is_also_shown,
            begun: BTreeSet::new(),
            open: BTreeMap::new(),
        })
    }

    pub(super) fn path(&self, source: Source) -> PathBuf {
        let mut path = self.folder.clone();
        if self.has_job_folders || source.job_number > 1 {
            path.push(source.job_number.to_string());
        }
        path.push(format!("rank.{}", source.rank));
        path.join(if source.stream == Stream::Out { "stdout" } else { "stderr" })
    }

    pub(super) fn write(&mut self, source: Source, bytes: &[u8]) -> io::Result<()> {
        let mut file = match self.open.remove(&source) {
            Some(file) => file,
            None => self.open_file(source)?,
        };
        file.write_all(bytes)?;
        if !bytes.is_empty() && self.open.len() < MAX_OPEN_FILES {
            self.open.insert(source, file);
        }
        Ok(())
    }

    fn open_file(&mut self, source: Source) -> io::Result<File> {
        let path = self.path(source);
        if !self.begun.insert(source) {
            return File::options().append(true).open(path);
        }
        fs::create_dir_all(path.parent().unwrap_or(&self.folder))?;
        File::create(path)
    }
}
