//! Probes on the MPI functions of single processes.
//!
//! The kernel stops a process that maps an MPI library. A thread then reads the library, puts probes
//! in that process and lets it go on. Only that thread waits if the library's file system hangs.

use std::collections::HashMap;
use std::ffi::CString;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use libbpf_sys::{BPF_F_UPROBE_MULTI_RETURN, BPF_TRACE_UPROBE_MULTI, bpf_link_create_opts};
use regatta_host::open_regular;
use rustix::process::{Pid, Signal, kill_process};

use crate::error::Error;
use crate::event::{Event, MpiCall};
use crate::layout::{self, Owner, RawSpan};
use crate::load::Loaded;
use crate::mpi_functions::{self, Arguments, Function};

/// The kernel's programs for entering and leaving a function.
struct Programs {
    enter: OwnedFd,
    leave: OwnedFd,
}

/// A process with probes in it.
#[derive(Default)]
struct TracedProcess {
    rank: Option<u32>,
    /// The name of each open MPI file, by its handle.
    files: HashMap<u64, String>,
    /// Closing these removes the probes.
    links: Vec<OwnedFd>,
}

/// What came of putting probes in one library of one process.
struct Attached {
    account: Owner,
    pid: u32,
    rank: Option<u32>,
    links: io::Result<Vec<OwnedFd>>,
}

/// The traced processes of every account.
pub(crate) struct MpiTracer {
    /// None if the kernel cannot run them.
    programs: Option<Arc<Programs>>,
    processes: HashMap<Owner, HashMap<u32, TracedProcess>>,
    sender: mpsc::Sender<Attached>,
    attached: mpsc::Receiver<Attached>,
}

impl MpiTracer {
    pub(crate) fn new(loaded: &Loaded) -> Self {
        let program = |name| loaded.program(name)?.as_fd().try_clone_to_owned().ok();
        let programs =
            || Some(Programs { enter: program("span_enter")?, leave: program("span_leave")? });
        let (sender, attached) = mpsc::channel();
        Self { programs: programs().map(Arc::new), processes: HashMap::new(), sender, attached }
    }

    pub(crate) fn add_account(&mut self, account: Owner) {
        self.processes.insert(account, HashMap::new());
    }

    /// Removing a probe waits for the kernel for tens of milliseconds. On threads, the waits overlap.
    pub(crate) fn remove_account(&mut self, account: Owner) {
        let processes = self.processes.remove(&account).unwrap_or_default();
        for link in processes.into_values().flat_map(|process| process.links) {
            let _ = thread::Builder::new().stack_size(64 << 10).spawn(move || drop(link));
        }
    }

    /// Answers a process that the kernel stopped as it mapped the library that it has open as `fd`.
    pub(crate) fn on_library_mapped(&self, account: Owner, pid: u32, fd: u64) {
        let (Some(programs), true) = (self.programs.clone(), self.processes.contains_key(&account))
        else {
            return resume(pid);
        };
        let sender = self.sender.clone();
        let thread = thread::Builder::new().name("attach".into()).spawn(move || {
            let links = attach(&programs, pid, fd);
            let _ = sender.send(Attached { account, pid, rank: rank_of(pid), links });
            resume(pid);
        });
        if thread.is_err() {
            resume(pid);
        }
    }

    /// Takes over the processes that have got their probes, and tells of those that could not.
    pub(crate) fn take_attached(&mut self, events: &mut Vec<Event>) {
        for Attached { account, pid, rank, links } in self.attached.try_iter() {
            let Some(processes) = self.processes.get_mut(&account) else { continue };
            let process = processes.entry(pid).or_default();
            process.rank = rank;
            match links {
                Ok(links) => process.links.extend(links),
                Err(cause) => {
                    let error = Error::Io { action: "put probes on MPI functions", cause };
                    events.push(Event::Untraced(account, error));
                }
            }
        }
    }

    /// Describes a call. `epoch` is the Unix time at which the kernel's clock was zero.
    pub(crate) fn describe(&mut self, span: &RawSpan, epoch: u64) -> Option<MpiCall> {
        let process = self.processes.get_mut(&span.account)?.get_mut(&span.pid)?;
        let function = Function::numbered(span.function as u16)?;
        let file = match function.arguments {
            Arguments::None | Arguments::Count(_) => None,
            Arguments::File | Arguments::FileAndCount(_) => process.files.get(&span.file).cloned(),
            Arguments::ClosesFile => process.files.remove(&span.file),
            Arguments::OpensFile => {
                let name = layout::text(&span.name).into_owned();
                process.files.insert(span.file, name.clone());
                Some(name)
            }
        };
        Some(MpiCall {
            rank: process.rank,
            function: format!("MPI_{}", function.name),
            started: epoch + span.started,
            ended: epoch + span.ended,
            bytes: span.bytes.try_into().ok(),
            file,
        })
    }
}

fn resume(pid: u32) {
    if let Some(pid) = Pid::from_raw(pid as i32) {
        let _ = kill_process(pid, Signal::CONT);
    }
}

fn rank_of(pid: u32) -> Option<u32> {
    let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
    String::from_utf8_lossy(&environment).split('\0').find_map(|entry| {
        match entry.split_once('=')? {
            ("PMIX_RANK" | "PMI_RANK" | "OMPI_COMM_WORLD_RANK", rank) => rank.parse().ok(),
            _ => None,
        }
    })
}

/// Probes the library that a process has open as `fd`, if it defines MPI functions.
fn attach(programs: &Programs, pid: u32, fd: u64) -> io::Result<Vec<OwnedFd>> {
    let library = open_regular(format!("/proc/{pid}/fd/{fd}"))?;
    let cookies = mpi_functions::cookies_by_offset(&library);
    if cookies.is_empty() {
        return Ok(Vec::new());
    }
    Ok(vec![
        link(&programs.leave, BPF_F_UPROBE_MULTI_RETURN, pid, &library, &cookies)?,
        link(&programs.enter, 0, pid, &library, &cookies)?,
    ])
}

/// libbpf-rs attaches only through the loaded object, which another thread cannot share.
fn link(
    program: &OwnedFd,
    flags: u32,
    pid: u32,
    library: &File,
    cookies_by_offset: &HashMap<u64, u64>,
) -> io::Result<OwnedFd> {
    let path = CString::new(format!("/proc/self/fd/{}", library.as_raw_fd()))?;
    let (offsets, cookies): (Vec<u64>, Vec<u64>) = cookies_by_offset.iter().unzip();
    let size = size_of::<bpf_link_create_opts>() as _;
    let mut options = bpf_link_create_opts { sz: size, ..bpf_link_create_opts::default() };
    options.__bindgen_anon_1.uprobe_multi.flags = flags;
    options.__bindgen_anon_1.uprobe_multi.cnt = offsets.len() as u32;
    options.__bindgen_anon_1.uprobe_multi.path = path.as_ptr();
    options.__bindgen_anon_1.uprobe_multi.offsets = offsets.as_ptr();
    options.__bindgen_anon_1.uprobe_multi.cookies = cookies.as_ptr();
    options.__bindgen_anon_1.uprobe_multi.pid = pid;
    // SAFETY: the path and both arrays outlive the call, and the arrays have `cnt` items.
    let link = unsafe {
        libbpf_sys::bpf_link_create(program.as_raw_fd(), 0, BPF_TRACE_UPROBE_MULTI, &options)
    };
    if link < 0 {
        return Err(io::Error::from_raw_os_error(-link));
    }
    // SAFETY: the call has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(link) })
}
