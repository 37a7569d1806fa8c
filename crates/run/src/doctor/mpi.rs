//! Finds the user's MPI libraries, and starts a job with each. Its ranks are copies of this program
//! that load the library, so no compiler is needed.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io};

use regatta_node::command;

use super::finding::Lack;

/// The programs by which an installation of MPI shows itself on `PATH`.
const PROGRAMS: [&str; 5] = ["mpicc", "mpirun", "mpiexec", "ompi_info", "mpichversion"];
const TRIAL_RANKS: c_int = 2;
const TRIAL_TIME_LIMIT: Duration = Duration::from_secs(60);
/// `MPI_COMM_WORLD` in the MPICH family.
const MPICH_WORLD: usize = 0x4400_0000;
/// The largest `MPI_MAX_LIBRARY_VERSION_STRING` of any library.
const MAX_VERSION_BYTES: usize = 8192;

/// The MPI libraries on `LD_LIBRARY_PATH`, and those beside the MPI programs on `PATH`.
pub(super) fn find_libraries() -> Result<BTreeSet<PathBuf>, Lack> {
    let listed = |name| Vec::from_iter(env::var_os(name).iter().flat_map(env::split_paths));
    let mut folders = listed("LD_LIBRARY_PATH");
    let multiarch = format!("lib/{}-linux-gnu", env::consts::ARCH);
    for programs in listed("PATH") {
        if PROGRAMS.iter().any(|name| programs.join(name).exists()) {
            folders.extend(
                ["lib", "lib64", "lib/release", &multiarch]
                    .map(|name| programs.join("..").join(name)),
            );
        }
    }
    let entries = folders.iter().filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
    let is_mpi = |entry: &fs::DirEntry| {
        ["libmpi.so.", "libmpich.so."]
            .iter()
            .any(|name| entry.file_name().as_bytes().starts_with(name.as_bytes()))
    };
    let libraries: BTreeSet<_> =
        entries.filter(is_mpi).filter_map(|entry| entry.path().canonicalize().ok()).collect();
    if libraries.is_empty() {
        let cure = "install Open MPI or MPICH, or load its module; other programs run without";
        return Err(Lack::new("no MPI library is beside an mpicc or mpirun on PATH", cure));
    }
    Ok(libraries)
}

/// Runs a small job with a library, and says which it is.
pub(super) fn try_library(library: &Path) -> Result<String, Lack> {
    let trial = || {
        let regatta = env::current_exe()?;
        // The trial is no run of the user's, so its record goes elsewhere.
        let home = tempfile::tempdir()?;
        let mut job = Command::new(&regatta);
        job.env("REGATTA_HOME", home.path());
        job.args([
            "run",
            "--oversubscribe",
            "--hosts",
            "localhost",
            "-n",
            &TRIAL_RANKS.to_string(),
        ]);
        job.arg(regatta).args(["doctor", "--trial-rank"]).arg(library);
        command::run(&job, TRIAL_TIME_LIMIT).map_err(io::Error::other)
    };
    match trial() {
        Ok(output) => {
            let version = output.text().lines().next().unwrap_or_default().to_owned();
            Ok(format!("{version} ran {TRIAL_RANKS} ranks ({})", library.display()))
        }
        Err(error) => Err(Lack::new(
            format!("{} does not run: {error}", library.display()),
            "load its whole module, and try its own mpirun; if only that works, report it with `regatta doctor --bundle FILE`",
        )),
    }
}

/// An MPI library that has been loaded for good.
struct Library(*mut c_void);

impl Library {
    fn load(path: &Path) -> io::Result<Self> {
        let path = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: the path is a C string, and loading the library is this process's whole purpose.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL) };
        if handle.is_null() {
            // SAFETY: after a failure, `dlerror` gives a C string.
            return Err(io::Error::other(
                unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy(),
            ));
        }
        Ok(Self(handle))
    }

    fn address(&self, symbol: &CStr) -> Option<*mut c_void> {
        // SAFETY: the handle is open, and the name is a C string.
        Some(unsafe { libc::dlsym(self.0, symbol.as_ptr()) }).filter(|address| !address.is_null())
    }

    /// Calls an MPI function, which must succeed.
    ///
    /// # Safety
    ///
    /// The function must take no more than these two arguments, and they must be valid for it.
    unsafe fn call(&self, name: &CStr, first: usize, second: usize) -> io::Result<()> {
        let failed = |what: &str| io::Error::other(format!("{} {what}", name.to_string_lossy()));
        let address = self.address(name).ok_or_else(|| failed("is absent"))?;
        // SAFETY: on our platforms, handles and pointers go in registers alike, and a function
        // ignores the registers that it has no parameter for.
        let status = unsafe {
            std::mem::transmute::<*mut c_void, extern "C" fn(usize, usize) -> c_int>(address)(
                first, second,
            )
        };
        if status == 0 { Ok(()) } else { Err(failed("failed")) }
    }
}

/// Acts as one rank of a trial: meets the others through a library, and returns its name and
/// version.
pub fn run_trial_rank(library: &Path) -> io::Result<String> {
    let library = Library::load(library)?;
    let world =
        library.address(c"ompi_mpi_comm_world").map_or(MPICH_WORLD, |address| address as usize);
    let mut size: c_int = 0;
    let mut version = [0 as c_char; MAX_VERSION_BYTES + 1];
    let mut length: c_int = 0;
    // SAFETY: the arguments are those of the MPI standard, and the pointers are to our own variables.
    // The last byte of `version` stays zero.
    let version = unsafe {
        library.call(c"MPI_Init", 0, 0)?;
        library.call(c"MPI_Comm_size", world, &raw mut size as usize)?;
        library.call(c"MPI_Barrier", world, 0)?;
        library.call(
            c"MPI_Get_library_version",
            version.as_mut_ptr() as usize,
            &raw mut length as usize,
        )?;
        library.call(c"MPI_Finalize", 0, 0)?;
        CStr::from_ptr(version.as_ptr()).to_string_lossy()
    };
    if size != TRIAL_RANKS {
        return Err(io::Error::other(format!(
            "a rank finds itself in a world of {size}, and not of {TRIAL_RANKS}"
        )));
    }
    let name = version.split([',', '\n']).next().unwrap_or_default();
    Ok(Vec::from_iter(name.split_whitespace()).join(" "))
}
