//! Builds the mirror of a listing in memory, and mounts it over the real trees.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use regatta_node::Namespace;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{self, UnmountFlags};

use crate::error::At;
use crate::filler::Filler;
use crate::leases::Leases;
use crate::listing::{Entry, Kind, LARGE_FILE_BYTES, Listing, Source};

/// Below this size, copying a file into the mirror is quicker than mounting the cache's copy.
const SMALLEST_MOUNTED_BYTES: u64 = 128 << 10;

/// Begins the names by which copies are mounted. The probe's `names.h` knows them by it, and counts
/// them as part of the mirror.
const COPY_PREFIX: &str = "regatta-cached-";

/// What is mounted on an entry of the mirror.
enum Mount {
    /// The real file or folder.
    Real,
    /// The cache's copy of a file, by this name.
    Copy(PathBuf),
}

/// One job's mirror on this node.
pub(crate) struct Mirror<'a> {
    listing: &'a Listing,
    namespace: &'a Namespace,
    /// A folder of the job's. Within the namespace, the mirror is built there.
    workshop: PathBuf,
    /// The top of the mirror's file system.
    top: File,
    /// Whether the cache's file system lets programs run. If not, no copy is mounted at all, since
    /// any file may be a library.
    can_mount_copies: bool,
    real_paths: Vec<PathBuf>,
    /// The path of each entry below that top, where each root is named by its position.
    inner_paths: Vec<PathBuf>,
    /// By position in the listing.
    mounts: BTreeMap<usize, Mount>,
}

impl<'a> Mirror<'a> {
    /// Makes an empty file system for the mirror. `folder` is the job's own on this node.
    pub(crate) fn new(
        listing: &'a Listing,
        namespace: &'a Namespace,
        folder: &Path,
    ) -> io::Result<Self> {
        let workshop = folder.canonicalize().at(folder)?.join("mirror");
        let real_paths = listing.paths();
        let mut roots = listing.entries.iter().take_while(|entry| entry.parent.is_none());
        if let Some(root) = roots.find(|root| workshop.starts_with(&root.name)) {
            return Err(io::Error::other("it holds TMPDIR")).at(root.name.as_ref());
        }
        let top = namespace.memory_folder(workshop.clone()).at(&workshop)?.top;
        Ok(Self {
            listing,
            namespace,
            top,
            can_mount_copies: regatta_host::allows_execution(folder).at(folder)?,
            workshop,
            real_paths,
            inner_paths: listing.paths_from(|position| position.to_string().into()),
            mounts: BTreeMap::new(),
        })
    }

    /// Makes every entry, and fetches the files that are foreseen.
    pub(crate) fn build(&mut self, filler: &Filler, leases: &Leases) -> io::Result<()> {
        // The rest of the descriptors are left to the agent, whose other jobs need them too.
        let last_descriptor = regatta_node::limits::raise_descriptor_limit() / 8 * 7;
        let mut foreseen = Vec::new();
        for (position, entry) in self.listing.entries.iter().enumerate() {
            let file = self.create(position, entry).at(&self.real_paths[position])?;
            match entry.kind {
                Kind::RealFolder | Kind::RealFile => {
                    self.mounts.insert(position, Mount::Real);
                }
                Kind::File { size, version, is_foreseen } if size > 0 => {
                    let path = self.real_paths[position].clone().into();
                    let source = Source { path, size, version, attributes: entry.attributes };
                    match file {
                        Some(file) if file.as_raw_fd() as u64 > last_descriptor => {
                            return Err(io::Error::other("`ulimit -Hn` allows too few open files"));
                        }
                        Some(file) if !is_foreseen => leases.add(file, position, source)?,
                        _ => foreseen.push((position, source)),
                    }
                }
                _ => {}
            }
        }
        let fetch = |(position, source): &(usize, Source)| {
            Ok(self.fetch(*position, source, filler)?.map(|mount| (*position, mount)))
        };
        let mounts: io::Result<Vec<_>> =
            filler.threads.install(|| foreseen.par_iter().with_max_len(1).map(fetch).collect());
        self.mounts.extend(mounts?.into_iter().flatten());
        self.finish_entries()
    }

    /// Makes an entry without content. A file is left open.
    fn create(&self, position: usize, entry: &Entry) -> io::Result<Option<File>> {
        let path = &self.inner_paths[position];
        match &entry.kind {
            Kind::Folder | Kind::RealFolder => rustix::fs::mkdirat(&self.top, path, Mode::RWXU)?,
            Kind::Link(target) => rustix::fs::symlinkat(target, &self.top, path)?,
            Kind::RealFile | Kind::File { .. } => {
                let file = self.open(position, OFlags::CREATE | OFlags::EXCL)?;
                if let Kind::File { size, is_foreseen: false, .. } = entry.kind {
                    file.set_len(size)?;
                    set_attributes(&file, entry)?;
                } else if let Kind::File { size: 0, .. } = entry.kind {
                    set_attributes(&file, entry)?;
                }
                return Ok(Some(file));
            }
        }
        Ok(None)
    }

    fn open(&self, position: usize, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::RDWR | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.top, &self.inner_paths[position], flags, Mode::RWXU)?.into())
    }

    /// Fills a file of the mirror, or gives what is to be mounted in its place.
    fn fetch(
        &self,
        position: usize,
        source: &Source,
        filler: &Filler,
    ) -> io::Result<Option<Mount>> {
        if source.size > LARGE_FILE_BYTES {
            let name = self.fetch_large(position, source, filler);
            let name = name.inspect_err(|cause| filler.warn_not_cached(cause));
            return Ok(Some(name.map_or(Mount::Real, Mount::Copy)));
        }
        let copy = filler.supply.get(source);
        if source.size >= SMALLEST_MOUNTED_BYTES
            && self.can_mount_copies
            && let Ok(name) = self.keep_copy(position, source, filler)
        {
            return Ok(Some(Mount::Copy(name)));
        }
        let file = self.open(position, OFlags::empty())?;
        if !filler.fill_from(copy, &file, source) {
            return Ok(Some(Mount::Real));
        }
        set_attributes(&file, &self.listing.entries[position])?;
        Ok(None)
    }

    /// Brings a file that is too large for memory into the cache, and gives the name to mount.
    fn fetch_large(
        &self,
        position: usize,
        source: &Source,
        filler: &Filler,
    ) -> io::Result<PathBuf> {
        if !self.can_mount_copies {
            return Err(io::Error::other("TMPDIR is mounted noexec, so it keeps none over 16 MiB"));
        }
        filler.supply.get(source)?;
        self.keep_copy(position, source, filler)
    }

    /// Gives the cache's copy a second name, which lasts as long as the job.
    fn keep_copy(&self, position: usize, source: &Source, filler: &Filler) -> io::Result<PathBuf> {
        let name = self.workshop.with_file_name(format!("{COPY_PREFIX}{position}"));
        fs::hard_link(filler.supply.cache()?.path(source), &name)?;
        Ok(name)
    }

    /// Gives folders and links their attributes, now that nothing more is added.
    fn finish_entries(&self) -> io::Result<()> {
        for (entry, path) in self.listing.entries.iter().zip(&self.inner_paths) {
            if entry.kind == Kind::Folder {
                let mode = Mode::from_raw_mode(entry.attributes.permissions | 0o500);
                rustix::fs::chmodat(&self.top, path, mode, AtFlags::empty())?;
            }
            if matches!(entry.kind, Kind::Folder | Kind::Link(_)) {
                let times = entry.attributes.times();
                rustix::fs::utimensat(&self.top, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
            }
        }
        Ok(())
    }

    /// Puts the mirror in the place of the real trees, and gives the entries that are passed through.
    pub(crate) fn mount(self) -> io::Result<PassedThrough> {
        let is_real = |(_, mount): &(&usize, &Mount)| matches!(mount, Mount::Real);
        let real = self.mounts.iter().filter(is_real);
        let passed = real.map(|(&position, _)| (position, self.real_paths[position].clone()));
        let passed = PassedThrough(passed.collect());
        self.namespace.run(|| {
            self.mount_all()?;
            passed.mark();
            Ok(())
        })?;
        Ok(passed)
    }

    /// Runs within the namespace.
    fn mount_all(&self) -> io::Result<()> {
        // What a mirror has covered can only be reached from a descriptor that was opened before.
        let mut originals = BTreeMap::new();
        for (&position, mount) in &self.mounts {
            if let Mount::Real = mount {
                self.open_original(position, &mut originals)?;
            }
        }
        let roots = self.listing.entries.iter().take_while(|entry| entry.parent.is_none());
        for (position, root) in roots.enumerate() {
            let mirror = self.workshop.join(&self.inner_paths[position]);
            Namespace::cover(root.name.as_ref(), &mirror).at(root.name.as_ref())?;
        }
        for (position, mount) in &self.mounts {
            let target = &self.real_paths[*position];
            match mount {
                Mount::Copy(copy) => Namespace::cover(target, copy).at(target)?,
                Mount::Real => {
                    let original = format!("/proc/self/fd/{}", originals[position].as_raw_fd());
                    mount::mount_bind_recursive(original, target).at(target)?;
                }
            }
        }
        // The ranks could write to the mirror there.
        mount::unmount(&self.workshop, UnmountFlags::DETACH).at(&self.workshop)
    }

    /// Adds an entry and its folders to `opened`. Each costs the shared file system one lookup.
    fn open_original(
        &self,
        position: usize,
        opened: &mut BTreeMap<usize, OwnedFd>,
    ) -> io::Result<()> {
        if opened.contains_key(&position) {
            return Ok(());
        }
        let entry = &self.listing.entries[position];
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let original = match entry.parent {
            Some(parent) => {
                self.open_original(parent, opened)?;
                rustix::fs::openat(&opened[&parent], &entry.name, flags, Mode::empty())
            }
            None => rustix::fs::open(&entry.name, flags, Mode::empty()),
        };
        opened.insert(position, original.at(&self.real_paths[position])?);
        Ok(())
    }
}

fn set_attributes(file: &File, entry: &Entry) -> io::Result<()> {
    rustix::fs::fchmod(file, Mode::from_raw_mode(entry.attributes.permissions))?;
    Ok(rustix::fs::futimens(file, &entry.attributes.times())?)
}

/// The entries on which the real ones are mounted, by position in the listing.
///
/// The kernel can tell whether a mount has been used, for the sake of automounters: one request to
/// expire it marks it, any use clears the mark, and a second request succeeds only if the mark is
/// still there.
pub(crate) struct PassedThrough(Vec<(usize, PathBuf)>);

impl PassedThrough {
    fn mark(&self) {
        self.expire();
    }

    /// Those that were used. The others are unmounted, so the job must have ended.
    pub(crate) fn used(&self, namespace: &Namespace) -> io::Result<Vec<usize>> {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        namespace.run(|| Ok(self.expire()))
    }

    /// Runs within the namespace, and gives those that had no mark.
    fn expire(&self) -> Vec<usize> {
        let stays = |path: &PathBuf| {
            matches!(mount::unmount(path, UnmountFlags::EXPIRE), Err(Errno::AGAIN | Errno::BUSY))
        };
        self.0.iter().filter(|(_, path)| stays(path)).map(|(position, _)| *position).collect()
    }
}
