//! A node's cache of preloaded files, which are named by their content.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{
    DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink,
};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::message::Stock;
use crate::spec::{Digest, JobSpec};

/// A file that no job has asked for in this long is removed when a new one arrives.
const UNUSED: Duration = Duration::from_secs(7 * 24 * 3600);

pub(crate) fn name(digest: &Digest) -> String {
    blake3::Hash::from_bytes(*digest).to_string()
}

#[derive(Clone)]
pub(crate) struct Cache {
    pub(crate) dir: PathBuf,
    /// The agent's own folder, where files lie until they are whole.
    drafts: PathBuf,
}

impl Cache {
    /// The cache beside an agent's folder. It outlives the agent.
    pub(crate) fn beside(folder: &Path) -> Self {
        let dir =
            folder.with_file_name(format!("regatta-cache-{}", rustix::process::geteuid().as_raw()));
        Self { dir, drafts: folder.to_owned() }
    }

    /// Takes a piece of a file, and says whether the file is now whole.
    pub(crate) fn stock(&self, stock: &Stock) -> Result<bool, String> {
        self.try_stock(stock).map_err(|error| format!("{}: {error}", self.dir.display()))
    }

    fn try_stock(&self, stock: &Stock) -> io::Result<bool> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        // Anyone can make a folder of this name in /tmp, and we execute what is in it.
        let dir = fs::symlink_metadata(&self.dir)?;
        if !dir.is_dir()
            || dir.uid() != rustix::process::geteuid().as_raw()
            || dir.mode() & 0o077 != 0
        {
            return Err(io::Error::other("it is not private to this user"));
        }
        let path = self.dir.join(name(&stock.digest));
        if let Ok(file) = File::open(&path) {
            return file.set_modified(SystemTime::now()).map(|()| true);
        } else if stock.bytes.is_empty() && stock.size > 0 {
            return Ok(false);
        }
        let draft = self.drafts.join(name(&stock.digest));
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&draft)?;
        file.write_all_at(&stock.bytes, stock.offset)?;
        if stock.offset + (stock.bytes.len() as u64) < stock.size {
            return Ok(false);
        } else if blake3::Hasher::new().update_reader(&file)?.finalize() != stock.digest {
            return Err(io::Error::other("a file arrived damaged"));
        }
        file.set_permissions(fs::Permissions::from_mode(0o500))?;
        self.evict();
        fs::rename(draft, path).map(|()| true)
    }

    fn evict(&self) {
        for entry in fs::read_dir(&self.dir).into_iter().flatten().flatten() {
            let age = entry
                .metadata()
                .and_then(|data| data.modified())
                .ok()
                .and_then(|time| time.elapsed().ok());
            if age.is_some_and(|age| age > UNUSED) {
                // Another agent may have been quicker.
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    /// Gives cached files their names in `dir`. The links are hard ones, because the loader would
    /// follow a symbolic one to find a program's `$ORIGIN`.
    pub(crate) fn lay_out(&self, spec: &JobSpec, dir: &Path) -> io::Result<()> {
        for file in &spec.preloaded {
            let path = dir.join(&file.name);
            fs::create_dir_all(path.parent().unwrap_or(dir))?;
            fs::hard_link(self.dir.join(name(&file.digest)), path)?;
        }
        spec.preloaded_links.iter().try_for_each(|(name, target)| symlink(target, dir.join(name)))
    }
}
