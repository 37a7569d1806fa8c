//! Tells from a program's file which MPI library it uses.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH, FileHeader64};
use object::read::elf::{Dyn, FileHeader};
use object::{NativeEndian, ReadCache};
use regatta_host::FoundFile;

use crate::placement::DefaultBinding;

/// How many words of a command line may name the program, as in `env A=1 numactl -l ./solver`.
const WRAPPER_WORDS: usize = 12;

/// A family of MPI libraries that share a launcher's habits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    /// Open MPI and its offspring.
    OpenMpi,
    /// MPICH, MVAPICH, Intel MPI and Cray MPICH.
    Mpich,
}

/// What a program says of the libraries that it needs.
#[derive(Clone, Debug, Default)]
pub struct Linkage {
    /// Their file names.
    needed: Vec<String>,
    /// The folders in which it says they are.
    pub(super) folders: Vec<PathBuf>,
}

impl Linkage {
    /// The linkage of the first program on a command line that uses MPI. It is empty if none is
    /// seen to.
    pub fn of_command(argv: &[OsString], cwd: &Path) -> Self {
        let is_operand = |word: &&OsString| !word.as_encoded_bytes().starts_with(b"-");
        let mut words = argv.iter().take(WRAPPER_WORDS).filter(is_operand);
        let search_path = std::env::var_os("PATH");
        let uses_mpi = |word: &OsString| {
            let program = regatta_host::path_to_execute(word, search_path.as_deref(), cwd);
            Self::read(&program).filter(|linkage| linkage.family().is_some())
        };
        words.find_map(uses_mpi).unwrap_or_default()
    }

    /// The linkage of one file. It is empty for a script or a static program.
    pub(super) fn of(program: &Path) -> Self {
        Self::read(program).unwrap_or_default()
    }

    fn read(program: &Path) -> Option<Self> {
        let file = FoundFile::at(program).ok().filter(FoundFile::is_runnable)?;
        let program = file.real_path().ok()?;
        let data = &ReadCache::new(file.open().ok()?);
        let header = FileHeader64::<NativeEndian>::parse(data).ok()?;
        let sections = header.sections(NativeEndian, data).ok()?;
        let (entries, names) = sections.dynamic(NativeEndian, data).ok()??;
        let names = sections.strings(NativeEndian, data, names).ok()?;
        let origin = program.parent()?;
        let mut linkage = Self { needed: Vec::new(), folders: vec![origin.into()] };
        for entry in entries {
            let text = || {
                let text = String::from_utf8_lossy(entry.string(NativeEndian, names).ok()?);
                Some(text.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", origin.to_str()?))
            };
            match entry.tag(NativeEndian) {
                DT_RPATH | DT_RUNPATH => linkage.folders.extend(std::env::split_paths(&text()?)),
                DT_NEEDED => {
                    // A bound program names its libraries by their paths.
                    let library = PathBuf::from(text()?);
                    linkage.needed.push(library.file_name()?.to_string_lossy().into());
                    linkage.folders.extend(library.parent().map(Path::to_owned));
                }
                _ => {}
            }
        }
        Some(linkage)
    }

    /// The family of its MPI library, if it names one that tells.
    pub fn family(&self) -> Option<Family> {
        self.needed.iter().find_map(|library| {
            let (name, version) = library.split_once(".so.")?;
            let major: u32 = version.split('.').next()?.parse().ok()?;
            match name {
                // Open MPI's versions began at 20 in its release 2. MPICH's is 12, and MVAPICH's 0.
                "libmpi" if major >= 20 => Some(Family::OpenMpi),
                "libmpi_mpifh" | "libmpi_usempif08" | "liboshmem" => Some(Family::OpenMpi),
                "libmpi" | "libmpich" | "libmpifort" | "libmpichfort" => Some(Family::Mpich),
                _ => None,
            }
        })
    }

    /// How its ranks are bound if the user does not say. `threads` is `OMP_NUM_THREADS`.
    pub fn default_binding(&self, threads: Option<u32>) -> DefaultBinding {
        let is_openmp = |library: &String| {
            ["libgomp", "libomp", "libiomp", "libnvomp"]
                .iter()
                .any(|name| library.starts_with(name))
        };
        let has_threads = threads.map_or(self.needed.iter().any(is_openmp), |threads| threads > 1);
        match self.family() {
            Some(Family::OpenMpi) if has_threads => DefaultBinding::LikeMpirunWithThreads,
            Some(Family::OpenMpi) => DefaultBinding::LikeMpirun,
            _ => DefaultBinding::Unbound,
        }
    }
}
