//! Storing parts, within a size limit, on a thread that nothing waits for.

use std::collections::VecDeque;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use regatta_host::whole_file::{self, Draft};
use rustix::fs::{XattrFlags, fsetxattr};

use super::part::{JobReportError, Part, folder_of_job};

/// Parts that may wait for a slow or hung folder. Later ones are dropped, with a warning.
const BACKLOG: usize = 2000;
/// How long a stopping daemon waits for them.
const LAST_WAIT: Duration = Duration::from_secs(10);
/// Files take room in blocks of about this size, and so does each job's folder.
const BLOCK: u64 = 4096;

/// The daemon's end of the writing thread.
pub(crate) struct PartWriter {
    folder: PathBuf,
    parts: SyncSender<Box<Part>>,
    /// Disconnects when the thread has written all.
    done: Receiver<()>,
}

impl PartWriter {
    /// Makes the folder if need be. This host's files there are kept under `limit` bytes.
    pub(crate) fn start(folder: &Path, limit: u64) -> Result<Self, JobReportError> {
        let prepare = || {
            let folder = std::path::absolute(folder)?;
            make_readable_folder(&folder)?;
            rustix::fs::accessat(
                rustix::fs::CWD,
                &folder,
                rustix::fs::Access::WRITE_OK,
                rustix::fs::AtFlags::EACCESS,
            )?;
            Ok(folder)
        };
        let folder = prepare().map_err(JobReportError::io(folder))?;
        let (parts, waiting) = mpsc::sync_channel::<Box<Part>>(BACKLOG);
        let (finished, done) = mpsc::channel();
        let own_folder = folder.clone();
        let write_all = move || {
            let mut files = HostFiles::find(own_folder, limit);
            for part in waiting {
                if let Err(error) = files.store(&part) {
                    tracing::warn!("job {} has no report from this node: {error}", part.job_id);
                }
            }
            drop(finished);
        };
        let thread = thread::Builder::new().name("reports".into());
        thread.spawn(write_all).map_err(JobReportError::io(&folder))?;
        Ok(Self { folder, parts, done })
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Queues a part. It never waits.
    pub(crate) fn store(&self, part: Part) {
        let job = part.job_id.clone();
        if self.parts.try_send(Box::new(part)).is_err() {
            let folder = self.folder.display();
            tracing::warn!("job {job} has no report from this node: {folder} is too slow");
        }
    }

    /// Waits a while for the queued parts to be written.
    pub(crate) fn finish(self) {
        drop(self.parts);
        let _ = self.done.recv_timeout(LAST_WAIT);
    }
}

struct StoredFile {
    path: PathBuf,
    /// The room that it and its folder take.
    bytes: u64,
}

impl StoredFile {
    fn new(path: PathBuf, length: u64) -> Self {
        Self { path, bytes: length.next_multiple_of(BLOCK) + BLOCK }
    }
}

/// The parts that this host has stored. Other hosts may share the folder, and mind their own.
struct HostFiles {
    folder: PathBuf,
    limit: u64,
    /// Oldest first.
    files: VecDeque<StoredFile>,
}

impl HostFiles {
    fn find(folder: PathBuf, limit: u64) -> Self {
        let prefix = Part::file_prefix(&regatta_host::name());
        let mut found = Vec::new();
        for job in fs::read_dir(&folder).into_iter().flatten().flatten() {
            if !job.file_type().is_ok_and(|kind| kind.is_dir()) {
                continue;
            }
            for file in fs::read_dir(job.path()).into_iter().flatten().flatten() {
                let name = file.file_name().to_string_lossy().into_owned();
                if name.starts_with(&prefix)
                    && name.ends_with(".json")
                    && let Ok(metadata) = file.metadata()
                {
                    let stored = StoredFile::new(file.path(), metadata.len());
                    found.push((metadata.modified().ok(), stored));
                }
            }
        }
        found.sort_by_key(|(modified, _)| *modified);
        Self { folder, limit, files: found.into_iter().map(|(_, file)| file).collect() }
    }

    fn store(&mut self, part: &Part) -> Result<(), JobReportError> {
        let Some(job_folder) = folder_of_job(&self.folder, &part.job_id) else { return Ok(()) };
        let path = job_folder.join(part.file_name());
        let length = write(&job_folder, &path, part).map_err(JobReportError::io(&path))?;
        tracing::debug!("stored {}", path.display());
        self.files.retain(|file| file.path != path);
        self.files.push_back(StoredFile::new(path, length));
        self.remove_oldest();
        Ok(())
    }

    fn remove_oldest(&mut self) {
        let mut total: u64 = self.files.iter().map(|file| file.bytes).sum();
        while total > self.limit
            && let Some(oldest) = self.files.pop_front()
        {
            total -= oldest.bytes;
            let _ = fs::remove_file(&oldest.path);
            // This fails while the folder holds another part.
            let _ = fs::remove_dir(whole_file::folder_of(&oldest.path));
        }
    }
}

/// Writes a part whole, and returns its length.
fn write(job_folder: &Path, path: &Path, part: &Part) -> io::Result<u64> {
    make_readable_folder(job_folder)?;
    if job_folder.is_symlink() {
        return Err(io::Error::other("the job's folder is a symbolic link"));
    }
    let json = serde_json::to_vec(part)?;
    let draft = Draft::new(path, whole_file::PRIVATE)?;
    draft.file().write_all(&json)?;
    if let Err(error) = let_user_read(draft.file(), part.uid) {
        tracing::warn!("only root can read {}: {error}", path.display());
    }
    draft.publish()?;
    Ok(json.len() as u64)
}

/// Makes a folder, and those above it, that every user can list whatever the daemon's umask is.
fn make_readable_folder(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    if let Some(parent) = folder.parent() {
        make_readable_folder(parent)?;
    }
    match fs::create_dir(folder) {
        Ok(()) => fs::set_permissions(folder, Permissions::from_mode(0o755)),
        // Another node was first.
        Err(_) if folder.is_dir() => Ok(()),
        Err(error) => Err(error),
    }
}

/// An access control list lets the user read the file and not change it, and needs no privilege.
/// Where the file system has none, the file is given to the user.
fn let_user_read(file: &File, uid: u32) -> io::Result<()> {
    const VERSION: u32 = 2;
    const NO_ID: u32 = u32::MAX;
    const READ: u16 = 4;
    const READ_WRITE: u16 = 6;
    // The owner, a named user, the group, the mask and all others, as acl(5) orders them.
    let entries: [(u16, u16, u32); 5] =
        [(1, READ_WRITE, NO_ID), (2, READ, uid), (4, 0, NO_ID), (16, READ, NO_ID), (32, 0, NO_ID)];
    let mut list = VERSION.to_le_bytes().to_vec();
    for (tag, permissions, id) in entries {
        list.extend(tag.to_le_bytes());
        list.extend(permissions.to_le_bytes());
        list.extend(id.to_le_bytes());
    }
    fsetxattr(file, "system.posix_acl_access", &list, XattrFlags::empty())
        .or_else(|_| fchown(file, Some(uid), None))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_parts_go_at_the_limit_also_after_a_restart_and_other_hosts_stay() {
        let folder = tempfile::tempdir().unwrap();
        let foreign = folder.path().join("0/another-host@1.json");
        fs::create_dir(folder.path().join("0")).unwrap();
        fs::write(&foreign, "{}").unwrap();
        let store = |jobs: std::ops::Range<u32>| {
            let writer = PartWriter::start(folder.path(), 3 * 2 * BLOCK).unwrap();
            for job in jobs {
                writer.store(Part { job_id: job.to_string(), ..Part::of_this_host() });
            }
            writer.finish();
            let mut names: Vec<_> =
                fs::read_dir(folder.path()).unwrap().map(|job| job.unwrap().file_name()).collect();
            names.sort();
            names
        };
        assert_eq!(store(1..6), ["0", "3", "4", "5"]);
        assert_eq!(store(6..9), ["0", "6", "7", "8"]);
        assert!(foreign.exists());
    }
}
