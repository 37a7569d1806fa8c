//! Choosing, loading and attaching the programs. What works is found by trying, never from the
//! kernel's version, which says little where features are backported.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use bytemuck::Zeroable;
use libbpf_rs::btf::{Btf, types};
use libbpf_rs::{Link, Object, ObjectBuilder, OpenObject, PrintLevel, ProgramMut};
use rustix::fs::{MemfdFlags, fstat, major, memfd_create, minor};
use rustix::thread::{CapabilitySet, capabilities};

use crate::cgroups::Root;
use crate::layout::{Config, NO_TREE, kernel_device};
use crate::mounts::namespace_of;
use crate::{Error, syscalls};

/// libelf reads the object in place, so it must be aligned.
#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);
static OBJECT: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/probe.o")));

/// Where calls are intercepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hooks {
    /// File-system functions, through fentry and fexit. Slow to attach, and free for other calls.
    Vfs,
    /// Every system call, through tracepoints.
    Syscalls,
}

impl Hooks {
    pub fn name(self) -> &'static str {
        match self {
            Self::Vfs => "vfs",
            Self::Syscalls => "syscalls",
        }
    }

    fn blind_spots(self) -> [&'static str; 2] {
        match self {
            Self::Vfs => {
                ["stats made through io_uring", "stats, copies and libaio of 32-bit programs"]
            }
            Self::Syscalls => [
                "opens and stats made through io_uring",
                "the true mount of a stat or failed open whose path crosses a symlink",
            ],
        }
    }
}

/// What a probe is to do.
#[derive(Clone, Debug)]
pub struct Options {
    /// The hook sets to try, in order.
    pub hooks: Vec<Hooks>,
    /// The cgroups to count at and under, in at most two hierarchies. Accounts need none.
    pub roots: Vec<PathBuf>,
    /// Whether calls are timed.
    pub latency: bool,
    /// Whether cgroups are sampled all the time.
    pub sample_jobs: bool,
    /// Whether accounts may ask for samples, and for MPI calls.
    pub samples: bool,
    pub spans: bool,
}

impl Default for Options {
    /// For accounts alone, and quick to load.
    fn default() -> Self {
        let hooks = vec![Hooks::Syscalls];
        Self {
            hooks,
            roots: Vec::new(),
            latency: true,
            sample_jobs: false,
            samples: false,
            spans: false,
        }
    }
}

pub(crate) struct Loaded {
    pub(crate) object: Object,
    pub(crate) hooks: Hooks,
    pub(crate) blind_spots: Vec<&'static str>,
    pub(crate) _links: Vec<Link>,
}

pub(crate) fn load(options: &Options, roots: &[Root]) -> Result<Loaded, Error> {
    let held = capabilities(None).map_err(Error::io("read our capabilities"))?.effective;
    if !held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
        && !held.contains(CapabilitySet::SYS_ADMIN)
    {
        return Err(Error::Privilege);
    }
    if !Path::new("/sys/kernel/btf/vmlinux").exists() {
        return Err(Error::NoBtf);
    }
    if std::env::var_os("REGATTA_BPF_LOG").is_some() {
        libbpf_rs::set_print(Some((PrintLevel::Info, |_, text| eprint!("{text}"))));
    } else {
        libbpf_rs::set_print(None);
    }
    let mut failure =
        Error::Refused { what: "to load".into(), cause: "no hook set was named".into() };
    for &hooks in &options.hooks {
        // Programs that serve only extras must not cost an older kernel its counts.
        for extras in [true, false] {
            match attempt(options, roots, hooks, extras) {
                Ok(loaded) => return Ok(loaded),
                Err(error) => failure = error,
            }
        }
    }
    Err(failure)
}

fn config(options: &Options, roots: &[Root], hooks: Hooks) -> Result<Config, Error> {
    let ticket = memfd_create("regatta", MemfdFlags::CLOEXEC).and_then(fstat);
    let device = ticket.map_err(Error::io("make a ticket"))?.st_dev;
    let (shapes, shapes_32) = syscalls::shapes();
    let mut config = Config {
        controllers: [NO_TREE; 2],
        ticket_device: kernel_device(major(device), minor(device)),
        pid_namespace: namespace_of("self", "pid").unwrap_or_default(),
        page_bytes: rustix::param::page_size() as u32,
        vfs: (hooks == Hooks::Vfs).into(),
        time_jobs: options.latency.into(),
        sample_jobs: options.sample_jobs.into(),
        shapes,
        shapes_32,
        ..Config::zeroed()
    };
    for root in roots {
        let fits = |&controller: &i32| controller == NO_TREE || controller == root.controller;
        let tree = config.controllers.iter().position(fits).ok_or_else(|| Error::Cgroup {
            path: options.roots.last().cloned().unwrap_or_default(),
            cause: "at most two cgroup hierarchies can be watched".into(),
        })?;
        (config.controllers[tree], config.hierarchies[tree]) = (root.controller, root.hierarchy);
    }
    Ok(config)
}

fn open(options: &Options, config: &Config) -> libbpf_rs::Result<OpenObject> {
    let mut object = ObjectBuilder::default().open_memory(&OBJECT.0)?;
    for mut map in object.maps_mut() {
        match map.name().to_str().unwrap_or_default() {
            ".rodata.config" => map.set_initial_value(bytemuck::bytes_of(config))?,
            // Clearing room that will not be used would slow every start.
            "stream" if !options.samples && !options.spans => {
                map.set_max_entries(config.page_bytes)?
            }
            // A daemon's rings stay resident, and are mapped twice.
            "stream" if !options.roots.is_empty() => map.set_max_entries(1 << 21)?,
            "notices" if options.roots.is_empty() => map.set_max_entries(1 << 18)?,
            "cgroups" if options.roots.is_empty() => map.set_max_entries(1)?,
            _ => {}
        }
    }
    Ok(object)
}

/// The names of the kernel's functions, to which fentry programs can attach.
fn kernel_functions() -> libbpf_rs::Result<HashSet<String>> {
    let btf = Btf::from_vmlinux()?;
    let names = btf.type_by_kind::<types::Func>().filter_map(|function| function.name()?.to_str());
    let hooked =
        |name: &&str| ["vfs_", "do_fil", "_sys_", "_walk"].iter().any(|part| name.contains(part));
    Ok(names.filter(hooked).map(String::from).collect())
}

fn attempt(options: &Options, roots: &[Root], hooks: Hooks, extras: bool) -> Result<Loaded, Error> {
    let refused = || Error::refused(format!("the {} hooks", hooks.name()));
    let mut object = open(options, &config(options, roots, hooks)?).map_err(refused())?;
    let functions =
        if hooks == Hooks::Vfs { kernel_functions().map_err(refused())? } else { HashSet::new() };
    let exists = |section: &OsStr| {
        section
            .to_str()
            .and_then(|s| s.split_once('/'))
            .is_some_and(|(_, name)| functions.contains(name))
    };
    let has_vfs =
        ["vfs_read", "vfs_write", "vfs_readv", "vfs_writev"].iter().all(|f| functions.contains(*f))
            && ["do_filp_open", "do_file_open"].iter().any(|f| functions.contains(*f));
    if hooks == Hooks::Vfs && !has_vfs {
        let cause = "its compiler inlined some of their functions".into();
        return Err(Error::Refused { what: "the vfs hooks".into(), cause });
    }
    for mut program in object.progs_mut() {
        let name = program.name().to_str().unwrap_or_default();
        let wanted = match name.split('_').next().unwrap_or_default() {
            "vfs" => exists(program.section()),
            "syscall" => hooks == Hooks::Syscalls,
            "job" => !roots.is_empty(),
            "sample" => options.samples,
            "span" => extras && options.spans,
            "page" => extras,
            _ => true,
        };
        program.set_autoload(wanted && (options.latency || !name.contains("timer")));
    }
    let object = object.load().map_err(refused())?;
    let (mut links, mut attached) = (Vec::new(), HashSet::new());
    for program in object.progs_mut().filter(|program| program.autoload()) {
        let name = program.name().to_str().unwrap_or_default();
        let result = match name.split('_').next().unwrap_or_default() {
            "sample" | "span" => continue,
            "uring" | "page" => program.attach().ok(),
            _ => Some(program.attach().map_err(Error::refused(format!("the hook `{name}`")))?),
        };
        attached.extend(result.is_some().then(|| name.to_owned()));
        links.extend(result);
    }
    let blind_spots = blind_spots(hooks, &attached);
    Ok(Loaded { object, hooks, blind_spots, _links: links })
}

fn blind_spots(hooks: Hooks, attached: &HashSet<String>) -> Vec<&'static str> {
    let mut spots = vec!["access to mapped files that are already cached"];
    spots.extend(hooks.blind_spots());
    if !attached.contains("uring_submit") && !attached.contains("uring_submit_sqe") {
        spots.push("io_uring");
    }
    if !attached.contains("page_in") {
        spots.push("paging in of mapped files");
    }
    spots
}

/// A program that is attached only while someone wants it.
pub(crate) fn program<'a>(object: &'a Object, name: &str) -> Result<ProgramMut<'a>, Error> {
    let program = object.progs_mut().find(|program| program.name() == name && program.autoload());
    program.ok_or_else(|| Error::Refused {
        what: format!("`{name}`"),
        cause: "it did not load".into(),
    })
}
