//! Choosing, loading and attaching the programs. What works is found by trying.

use std::fs;
use std::os::unix::fs::MetadataExt;

use bytemuck::Zeroable;
use libbpf_rs::{Link, Object, ObjectBuilder, OpenObject, PrintLevel, ProgramMut};
use rustix::fs::{MemfdFlags, fstat, major, memfd_create, minor};
use rustix::thread::{CapabilitySet, capabilities};

use crate::cgroups::Root;
use crate::error::Error;
use crate::features::{Feature, Kernel};
use crate::layout::{Config, NO_TREE, kernel_device};
use crate::options::{Hooks, Options};
use crate::syscalls;

/// libelf reads an object in place, so it must be aligned.
#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);
static FAST: &Aligned<[u8]> = &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/fast.o")));
static PORTABLE: &Aligned<[u8]> =
    &Aligned(*include_bytes!(concat!(env!("OUT_DIR"), "/portable.o")));

/// One of the two compilations of the programs; `bpf/kernel.h` says how they differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Build {
    Fast,
    Portable,
}

/// The programs in the kernel. Dropping this detaches them.
pub(crate) struct Loaded {
    pub(crate) object: Object,
    pub(crate) hooks: Hooks,
    /// What these programs cannot see.
    pub(crate) blind_spots: Vec<String>,
    /// The program that lists calls in flight.
    pub(crate) flight_list: Option<Link>,
    hooks_in_place: Vec<Link>,
}

impl Loaded {
    /// A program that is attached only while someone wants it, unless the kernel lacks it.
    pub(crate) fn program(&self, name: &str) -> Option<ProgramMut<'_>> {
        self.object.progs_mut().find(|program| program.name() == name && program.autoload())
    }
}

/// Refuses, before anything slow is done, a process that the kernel would refuse.
pub(crate) fn check_privilege() -> Result<(), Error> {
    let held = capabilities(None).map_err(Error::io("read our capabilities"))?.effective;
    let may_load = held.contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
        || held.contains(CapabilitySet::SYS_ADMIN);
    if may_load { Ok(()) } else { Err(Error::Privilege) }
}

/// Loads and attaches the first of the hook sets that works.
pub(crate) fn load(options: &Options, roots: &[Root], kernel: &Kernel) -> Result<Loaded, Error> {
    if FAST.0.is_empty() {
        return Err(Error::NotBuilt);
    }
    if std::env::var_os("REGATTA_BPF_LOG").is_some() {
        libbpf_rs::set_print(Some((PrintLevel::Info, |_, text| eprint!("{text}"))));
    } else {
        libbpf_rs::set_print(None);
    }
    let config = config(options, roots, kernel)?;
    let mut failure = Error::Unsupported("any hook set");
    for &hooks in &options.hooks {
        let loader = Loader { options, kernel, config: &config, hooks };
        match loader.load_most().and_then(|object| loader.attach(object)) {
            Ok(loaded) => return Ok(loaded),
            Err(error) => {
                tracing::info!("passing over the {} hooks: {error}", hooks.name());
                failure = error;
            }
        }
    }
    Err(failure)
}

fn config(options: &Options, roots: &[Root], kernel: &Kernel) -> Result<Config, Error> {
    let enrolment_file = memfd_create("regatta", MemfdFlags::CLOEXEC).and_then(fstat);
    let device = enrolment_file.map_err(Error::io("make an enrolment file"))?.st_dev;
    let mut config = Config {
        controllers: [NO_TREE; 2],
        enrolment_device: kernel_device(major(device), minor(device)),
        pid_namespace: fs::metadata("/proc/self/ns/pid").map_or(0, |link| link.ino() as u32),
        page_bytes: rustix::param::page_size() as u32,
        has_task_pt_regs: kernel.has_function("bpf_task_pt_regs").into(),
        time_jobs: options.latency.into(),
        sample_jobs: options.sample_jobs.into(),
        name_job_programs: options.name_job_programs.into(),
        syscalls: syscalls::of_64_bit(),
        syscalls_32: syscalls::of_32_bit(),
        ..Config::zeroed()
    };
    for root in roots {
        let fits = |&controller: &i32| controller == NO_TREE || controller == root.controller;
        let Some(tree) = config.controllers.iter().position(fits) else {
            return Err(Error::TooManyHierarchies(root.top.dir.clone()));
        };
        config.controllers[tree] = root.controller;
        config.hierarchies[tree] = root.hierarchy;
    }
    Ok(config)
}

/// Loads one hook set.
struct Loader<'a> {
    options: &'a Options,
    kernel: &'a Kernel,
    config: &'a Config,
    hooks: Hooks,
}

impl Loader<'_> {
    /// Loads the faster build that the kernel takes, with each feature that it takes.
    fn load_most(&self) -> Result<Object, Error> {
        if self.hooks == Hooks::Vfs && !self.kernel.has_vfs_functions() {
            return Err(Error::Unsupported("the vfs hooks: their functions were inlined"));
        }
        let mut features = Feature::wanted(self.options);
        features.retain(|&feature| self.kernel.suits(feature));
        let may_be_fast = self.kernel.has_function("bpf_task_storage_get")
            && std::env::var_os("REGATTA_BPF_PORTABLE").is_none();
        let mut build = if may_be_fast { Build::Fast } else { Build::Portable };
        if let Ok(object) = self.load(build, &features) {
            return Ok(object);
        }

        // One refused program fails a whole load, so start from the least and add to it.
        let mut object = self.load(Build::Portable, &[])?;
        if build == Build::Fast {
            match self.load(Build::Fast, &[]) {
                Ok(fast) => object = fast,
                Err(_) => build = Build::Portable,
            }
        }
        let mut taken = Vec::new();
        for feature in features {
            let tried = [&taken[..], &[feature]].concat();
            if let Ok(larger) = self.load(build, &tried) {
                object = larger;
                taken = tried;
            }
        }
        Ok(object)
    }

    fn load(&self, build: Build, features: &[Feature]) -> Result<Object, Error> {
        let object = self.open(build, features).and_then(OpenObject::load);
        tracing::debug!(?build, ?features, hooks = self.hooks.name(), loads = object.is_ok());
        object.map_err(Error::refused(format!("the {} hooks", self.hooks.name())))
    }

    fn open(&self, build: Build, features: &[Feature]) -> libbpf_rs::Result<OpenObject> {
        let bytes = if build == Build::Fast { FAST } else { PORTABLE };
        let mut object = ObjectBuilder::default().open_memory(&bytes.0)?;
        self.set_up_maps(&mut object, build, features)?;
        for mut program in object.progs_mut() {
            let name = program.name().to_str().unwrap_or_default();
            let section = program.section().to_str().unwrap_or_default();
            let is_loaded = self.wants(name, features) && self.kernel.has_target(section);
            program.set_autoload(is_loaded);
        }
        Ok(object)
    }

    fn set_up_maps(
        &self,
        object: &mut OpenObject,
        build: Build,
        features: &[Feature],
    ) -> libbpf_rs::Result<()> {
        let sees_walks = (self.hooks == Hooks::Vfs).into();
        let config = Config { sees_walks, ..*self.config };
        let is_daemon = !self.options.roots.is_empty();
        let streams = self.options.samples || self.options.spans;
        let preallocates =
            features.contains(&Feature::Samples) && !self.kernel.allocates_in_interrupts();
        for mut map in object.maps_mut() {
            match map.name().to_str().unwrap_or_default() {
                ".rodata.config" => map.set_initial_value(bytemuck::bytes_of(&config))?,
                // Clearing room that will not be used would slow every start.
                "stream" if !streams => map.set_max_entries(config.page_bytes)?,
                "notices" if !is_daemon => map.set_max_entries(1 << 18)?,
                "cgroups" if !is_daemon => map.set_max_entries(1)?,
                // A daemon's rings stay resident, and are mapped twice.
                "stream" if is_daemon => map.set_max_entries(1 << 21)?,
                _ => {}
            }
            let is_sampled = map.name() == "cgroups"
                || map.name() == "accounts"
                || (map.name() == "threads" && build == Build::Portable);
            if is_sampled && preallocates {
                map.set_map_flags(0)?;
            }
        }
        Ok(())
    }

    fn wants(&self, program: &str, features: &[Feature]) -> bool {
        if let Some(feature) = Feature::of_program(program) {
            return features.contains(&feature);
        }
        if program.contains("timer") && !self.options.latency {
            return false;
        }
        match program.split('_').next() {
            Some("vfs") => self.hooks == Hooks::Vfs,
            Some("syscall") => self.hooks == Hooks::Syscalls,
            Some("job") => !self.options.roots.is_empty(),
            _ => true,
        }
    }

    /// Attaches all that runs all the time, and names what could not be loaded or attached.
    fn attach(&self, object: Object) -> Result<Loaded, Error> {
        let mut loaded = Loaded {
            object,
            hooks: self.hooks,
            blind_spots: self.blind_spots_of_any_load(),
            flight_list: None,
            hooks_in_place: Vec::new(),
        };
        let mut present = Vec::new();
        let mut failed = Vec::new();
        for program in loaded.object.progs_mut().filter(|program| program.autoload()) {
            let name = program.name().to_str().unwrap_or_default();
            let feature = Feature::of_program(name);
            present.extend(feature);
            if matches!(feature, Some(Feature::Samples | Feature::Spans)) {
                continue;
            }
            match (program.attach(), feature) {
                (Ok(link), Some(Feature::InFlight)) => loaded.flight_list = Some(link),
                (Ok(link), _) => loaded.hooks_in_place.push(link),
                (Err(_), Some(feature)) => failed.push(feature),
                (Err(cause), None) => match blind_spot_without(name) {
                    Some(spot) => loaded.blind_spots.push(spot),
                    None => return Err(Error::refused(format!("the hook `{name}`"))(cause)),
                },
            }
        }
        for feature in Feature::wanted(self.options) {
            if !present.contains(&feature) || failed.contains(&feature) {
                loaded.blind_spots.push(feature.blind_spot().into());
            }
        }
        Ok(loaded)
    }

    fn blind_spots_of_any_load(&self) -> Vec<String> {
        let mut spots = vec!["reads of mapped files that are already cached"];
        spots.extend_from_slice(match self.hooks {
            Hooks::Vfs => &[
                "stats made through io_uring",
                "all but plain reads, writes and opens of 32-bit programs",
            ],
            Hooks::Syscalls => &[
                "opens and stats made through io_uring",
                "the mount of a failed lookup behind a long symlink or one on a network file system",
            ],
        });
        if !self.kernel.marks_created_files() {
            spots.push("which opens create a file");
        }
        spots.into_iter().map(String::from).collect()
    }
}

/// What is lost with a hook on one system call. The other hooks are needed for any count.
fn blind_spot_without(program: &str) -> Option<String> {
    match program.split_once("_sys_")? {
        ("vfs", call) => Some(format!("calls of {call}")),
        (_, call) => Some(format!("the latency of {call}")),
    }
}
