//! The stack of a rank at the fault that ends it. `crash_handler.c` is the rank's side.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use object::read::elf::ProgramHeader;
use object::{Object, ObjectSection, ReadCache};
use regatta_host::open_regular;

use crate::elf::Elf;
use crate::inspector::{InspectedProcess, Inspector, Stack};
use crate::memory::ThreadCopy;
use crate::registers::{RawRegisters, Registers};
use crate::thread::Thread;

const HANDLER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/crash_handler.so"));
const LIBRARY: &str = "regatta-crash.so";
const SOCKET: &str = "crash";
/// How long a process may take to send its registers.
const PATIENCE: Duration = Duration::from_secs(2);

/// A process that was about to die of a signal.
pub(crate) struct Fault {
    pub(crate) pid: u32,
    pub(crate) signal: i32,
    pub(crate) stack: Stack,
}

/// Listens for the faults of the processes that preload [`FaultListener::library`].
pub(crate) struct FaultListener {
    pub(crate) library: PathBuf,
    faults: mpsc::Receiver<Fault>,
    socket: UnixListener,
}

impl FaultListener {
    /// Puts the handler and its socket in a private folder.
    pub(crate) fn start(folder: &Path) -> io::Result<Self> {
        let separates_paths = |byte: &u8| b": ".contains(byte);
        if folder.as_os_str().as_bytes().iter().any(separates_paths)
            || !regatta_host::allows_execution(folder)?
        {
            return Err(io::Error::other("no library can be preloaded from there"));
        }
        let library = folder.join(LIBRARY);
        fs::write(&library, HANDLER)?;
        let socket = UnixListener::bind(folder.join(SOCKET))?;
        let listener = socket.try_clone()?;
        let (sender, faults) = mpsc::channel();
        std::thread::Builder::new().name("faults".into()).spawn(move || {
            let mut inspector = Inspector::default();
            while let Ok((process, _)) = listener.accept() {
                // The process goes on to die when its connection is closed, after this.
                match read_fault(&process, &mut inspector) {
                    Ok(fault) => drop(sender.send(fault)),
                    Err(error) => tracing::info!("a crashing rank could not be read: {error}"),
                }
            }
        })?;
        Ok(Self { library, faults, socket })
    }

    /// The faults so far, in the order in which they came.
    pub(crate) fn faults(&self) -> Vec<Fault> {
        self.faults.try_iter().collect()
    }
}

impl Drop for FaultListener {
    /// Ends the thread, whose `accept` then fails.
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.socket, rustix::net::Shutdown::Both);
    }
}

fn read_fault(mut process: &UnixStream, inspector: &mut Inspector) -> io::Result<Fault> {
    let pid = rustix::net::sockopt::socket_peercred(process)?.pid.as_raw_pid() as u32;
    process.set_read_timeout(Some(PATIENCE))?;
    let mut word = || {
        let mut bytes = [0; 8];
        process.read_exact(&mut bytes).map(|()| u64::from_ne_bytes(bytes))
    };
    let signal = word()? as i32;
    let tid = word()? as u32;
    let mut raw: RawRegisters = [0; _];
    for register in &mut raw {
        *register = word()?;
    }
    let target = InspectedProcess::open(pid)?;
    let copy = ThreadCopy::take(Registers::from_signal(&raw), target.memory.clone());
    let python = inspector.python_stacks(&target).of(Thread { pid, tid });
    Ok(Fault { pid, signal, stack: inspector.stack_at_fault(&target, &copy, python) })
}

/// Whether a program is sure to load the handler, which then keeps itself from the program's
/// children, and to come to no harm by it. A script is not, nor is a static or set-uid program. A
/// sanitizer's library insists on being loaded first.
pub(crate) fn takes_handler(program: &Path) -> bool {
    const SET_USER_OR_GROUP: u32 = 0o6000;
    let Ok(file) = open_regular(program) else { return false };
    let is_plain =
        file.metadata().is_ok_and(|file| file.permissions().mode() & SET_USER_OR_GROUP == 0);
    is_plain && uses_glibc_without_sanitizer(&file).unwrap_or(false)
}

fn uses_glibc_without_sanitizer(file: &File) -> Option<bool> {
    let cache = ReadCache::new(file);
    let program = Elf::parse(&cache).ok()?;
    let mut headers = program.elf_program_headers().iter();
    let loader = headers.find_map(|header| header.interpreter(program.endian(), &cache).ok()?)?;
    let own_loader =
        if cfg!(target_arch = "x86_64") { "ld-linux-x86-64" } else { "ld-linux-aarch64" };
    let names = String::from_utf8_lossy(program.section_by_name(".dynstr")?.data().ok()?);
    let has_sanitizer = names.contains("san.so") || names.contains("libclang_rt");
    Some(String::from_utf8_lossy(loader).contains(own_loader) && !has_sanitizer)
}
