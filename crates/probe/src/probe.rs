//! The loaded probe.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{io, ptr};

use libbpf_rs::{Link, Program};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fstat, ftruncate, memfd_create};
use rustix::time::{ClockId, clock_gettime};

use crate::cgroups::{Cgroups, Root};
use crate::change::Change;
use crate::counters::KernelCounters;
use crate::error::Error;
use crate::event::Event;
use crate::features::Kernel;
use crate::in_flight::{CallInFlight, FlightLister};
use crate::layout::{self, Notice, Owner, RawSample, RawSpan};
use crate::load::{self, Loaded};
use crate::mpi_tracer::MpiTracer;
use crate::options::{Hooks, Options, Wants};
use crate::ring::Ring;
use crate::sampler;
use crate::table::{Table, Usage};
use crate::tally::OwnerState;

/// Each process that joins an account writes one byte of its enrolment file, which cannot grow.
const ENROLMENT_FILE_BYTES: u64 = 1 << 16;

/// How many things of one kind could not be counted since the probe was loaded.
#[derive(Clone, Copy, Debug)]
pub struct Lost {
    /// The kind, as the label of `regatta_watch_drops_total` spells it.
    pub kind: &'static str,
    /// How many.
    pub count: u64,
}

struct Account {
    wants: Wants,
    /// Held so that its inode number, which names the account, is not reused.
    _enrolment_file: OwnedFd,
}

/// Everyone whose calls are counted.
struct Owners {
    cgroups: Cgroups,
    accounts: HashMap<Owner, Account>,
    /// Those that have ended since the last full sweep.
    ended: HashSet<Owner>,
}

impl Owners {
    fn state_of(&self, owner: Owner) -> OwnerState {
        if self.accounts.contains_key(&owner) || self.cgroups.contains(owner) {
            OwnerState::Living
        } else if self.ended.contains(&owner) {
            OwnerState::Ended
        } else {
            OwnerState::Unknown
        }
    }
}

/// Counts from [`Probe::load`] until it is dropped.
pub struct Probe {
    loaded: Loaded,
    counters: KernelCounters,
    owners: Owners,
    /// Whether an owner has ended since the last sweep of mounts.
    owner_has_ended: bool,
    /// Cgroups and libraries, as they come and go.
    notices: Ring,
    /// CPU samples and MPI calls.
    stream: Ring,
    /// The kernel's copy of what each account wants.
    account_wants: Table<Owner, u32>,
    /// The kernel's copy of how many accounts are open.
    open_accounts: Table<u32, u32>,
    drops: Table<u32, u64>,
    flight_lister: FlightLister,
    mpi_tracer: MpiTracer,
    samples_jobs: bool,
    /// The timers, while anyone wants samples.
    samplers: Option<Vec<Link>>,
    /// The hook that stops a process at its MPI library, while anyone wants MPI calls.
    library_hook: Option<Link>,
    /// The Unix time, in nanoseconds, at which the kernel's monotonic clock was zero.
    epoch: u64,
}

impl Probe {
    /// Loads the programs. Samples and MPI calls begin with [`Probe::start_sampling`] and
    /// [`Probe::start_tracing`], so that counts go on where those cannot.
    pub fn load(options: &Options) -> Result<Self, Error> {
        if options.roots.is_empty() {
            load::check_privilege()?;
        }
        // A mistake in a root is told first, since it is the user's to mend on any machine.
        let kernel = Kernel::read();
        let roots = options.roots.iter().map(|root| Root::at(root, kernel.as_ref().ok()));
        let roots = roots.collect::<Result<Vec<_>, _>>()?;
        load::check_privilege()?;
        let loaded = load::load(options, &roots, &kernel?)?;
        let object = &loaded.object;
        Ok(Self {
            counters: KernelCounters::new(object)?,
            owners: Owners {
                cgroups: Cgroups::new(object, roots)?,
                accounts: HashMap::new(),
                ended: HashSet::new(),
            },
            owner_has_ended: false,
            notices: Ring::of(object, "notices")?,
            stream: Ring::of(object, "stream")?,
            account_wants: Table::of(object, "accounts")?,
            open_accounts: Table::of(object, "open_accounts")?,
            drops: Table::of(object, "drops")?,
            flight_lister: FlightLister::default(),
            mpi_tracer: MpiTracer::new(&loaded),
            samples_jobs: options.sample_jobs,
            samplers: None,
            library_hook: None,
            epoch: epoch(),
            loaded,
        })
    }

    /// The hook set in use.
    pub fn hooks(&self) -> Hooks {
        self.loaded.hooks
    }

    /// What the hooks in use cannot see.
    pub fn blind_spots(&self) -> &[String] {
        &self.loaded.blind_spots
    }

    /// A descriptor that is readable when [`Probe::events`] should be called at once. Samples and
    /// MPI calls do not make it so; they wait for the next call.
    pub fn wakeup_descriptor(&self) -> io::Result<OwnedFd> {
        self.notices.descriptor()
    }

    /// Opens an account and returns its *enrolment file*. A process that writes one byte to that file is
    /// counted from then on, with all its descendants. No process can enrol another.
    pub fn open_account(&mut self, wants: Wants) -> Result<(Owner, OwnedFd), Error> {
        let failed = || Error::io("make an enrolment file");
        let enrolment_file = make_enrolment_file().map_err(failed())?;
        let owner = Owner::account(
            fstat(&enrolment_file).map_err(Error::io("read an enrolment file"))?.st_ino,
        );
        let account =
            Account { wants, _enrolment_file: enrolment_file.try_clone().map_err(failed())? };
        if !self.account_wants.set(&owner, &wants.bits()) {
            return Err(Error::TooManyAccounts);
        }
        // The wall clock may have been set since. Open accounts keep the times that they have.
        if self.owners.accounts.is_empty() {
            self.epoch = epoch();
        }
        self.owners.accounts.insert(owner, account);
        self.mpi_tracer.add_account(owner);
        self.open_accounts.set(&0, &(self.owners.accounts.len() as u32));
        Ok((owner, enrolment_file))
    }

    /// Ends an account, and stops what only it wanted. Its last counts come with the next sweep.
    pub fn close_account(&mut self, owner: Owner) {
        self.account_wants.remove(&owner);
        self.owners.accounts.remove(&owner);
        self.mpi_tracer.remove_account(owner);
        self.note_end(owner);

        let accounts = &self.owners.accounts;
        self.open_accounts.set(&0, &(accounts.len() as u32));
        if !self.samples_jobs && !accounts.values().any(|account| account.wants.samples) {
            self.samplers = None;
        }
        if !accounts.values().any(|account| account.wants.spans) {
            self.library_hook = None;
        }
    }

    fn note_end(&mut self, owner: Owner) {
        self.owners.ended.insert(owner);
        self.owner_has_ended = true;
    }

    /// Starts the timers that sample those who want it, unless they are running.
    pub fn start_sampling(&mut self) -> Result<(), Error> {
        if self.samplers.is_none() {
            self.samplers = Some(sampler::start(&self.loaded)?);
        }
        Ok(())
    }

    /// Starts to look for MPI libraries in the accounts that want MPI calls, unless it has.
    pub fn start_tracing(&mut self) -> Result<(), Error> {
        if self.library_hook.is_none() {
            let lacking = Error::Unsupported("probes on MPI functions (Linux 6.6 has them)");
            let program = self.loaded.program("span_library").ok_or(lacking)?;
            self.library_hook = Some(program.attach().map_err(Error::refused("tracing"))?);
        }
        Ok(())
    }

    /// Whether a process is at or under one of the watched roots.
    pub fn covers(&self, pid: u32) -> bool {
        self.owners.cgroups.covers(pid)
    }

    /// Stops counting a cgroup that is no job's. Its children are still announced.
    pub fn ignore_cgroup(&self, owner: Owner) {
        self.owners.cgroups.ignore(owner);
    }

    /// What has happened since the last call. It does not wait.
    pub fn events(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        for record in self.notices.drain() {
            events.extend(self.handle_notice(&layout::read(&record)));
        }
        let scanned = self.owners.cgroups.scan();
        events.extend(scanned.made.into_iter().map(Event::CgroupMade));
        for owner in scanned.removed {
            self.note_end(owner);
            events.push(Event::CgroupRemoved(owner));
        }

        // A process is handed over before it goes on, so every one with a call in these is known.
        let records = self.stream.drain();
        self.mpi_tracer.take_attached(&mut events);
        for record in records {
            match layout::read::<u32>(&record) {
                layout::SAMPLE => {
                    events.push(Event::Sample(layout::read::<RawSample>(&record).into()))
                }
                layout::SPAN => {
                    let span: RawSpan = layout::read(&record);
                    if let Some(call) = self.mpi_tracer.describe(&span, self.epoch) {
                        events.push(Event::Call(span.account, call));
                    }
                }
                _ => {}
            }
        }
        events
    }

    fn handle_notice(&mut self, notice: &Notice) -> Option<Event> {
        match notice.event {
            layout::CGROUP_MADE => {
                let parent = bytemuck::cast(notice.detail);
                let name = layout::until_nul(&notice.name);
                self.owners.cgroups.add(notice.subject, parent, name).map(Event::CgroupMade)
            }
            layout::CGROUP_REMOVED => {
                if !self.owners.cgroups.remove(notice.subject) {
                    return None;
                }
                self.note_end(notice.subject);
                Some(Event::CgroupRemoved(notice.subject))
            }
            layout::LIBRARY_MAPPED => {
                self.mpi_tracer.on_library_mapped(notice.subject, notice.pid, notice.detail);
                None
            }
            _ => None,
        }
    }

    /// Reports what changed on each mount. This alone is quick enough for every scrape.
    pub fn sweep_mounts(&mut self, report: &mut dyn FnMut(Owner, Change)) {
        let state_of = |owner| self.owners.state_of(owner);
        if std::mem::take(&mut self.owner_has_ended) {
            self.counters.count_unseen_requests(&state_of);
        }
        self.counters.sweep_mounts(&state_of, report);
    }

    /// Reports every change, and frees the kernel's entries that are idle or whose owner has ended.
    pub fn sweep(&mut self, report: &mut dyn FnMut(Owner, Change)) {
        self.sweep_mounts(report);
        self.counters.sweep_paths(self.epoch, &|owner| self.owners.state_of(owner), report);
        self.owners.ended = HashSet::new();
    }

    /// The calls on files in which threads of the watched cgroups are waiting now.
    pub fn calls_in_flight(&mut self) -> Vec<CallInFlight> {
        match &self.loaded.flight_list {
            Some(program) => self.flight_lister.list(program, kernel_clock()),
            None => Vec::new(),
        }
    }

    /// What could not be counted, always of the same kinds in the same order.
    pub fn lost(&self) -> Vec<Lost> {
        let mut lost = Vec::new();
        for (kind, index) in layout::DROPS.into_iter().zip(0..) {
            lost.push(Lost { kind, count: self.drops.get(&index).unwrap_or(0) });
        }
        let programs = self.loaded.object.progs().filter(|program| program.autoload());
        lost.push(Lost { kind: "busy", count: programs.map(|p| skipped_runs(&p)).sum() });
        lost
    }

    /// How full the kernel's maps are.
    pub fn usage(&self) -> Vec<Usage> {
        let mut usage = self.counters.usage();
        usage.push(self.owners.cgroups.usage());
        usage
    }
}

impl Drop for Probe {
    /// Lets go of any process that was stopped for tracing and not yet answered.
    fn drop(&mut self) {
        for &owner in self.owners.accounts.keys() {
            self.account_wants.remove(&owner);
            self.mpi_tracer.remove_account(owner);
        }
        for record in self.notices.drain() {
            self.handle_notice(&layout::read(&record));
        }
    }
}

fn make_enrolment_file() -> io::Result<OwnedFd> {
    let file = memfd_create("regatta-account", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    ftruncate(&file, ENROLMENT_FILE_BYTES)?;
    fcntl_add_seals(&file, SealFlags::GROW | SealFlags::SEAL)?;
    Ok(file)
}

/// How often the kernel has skipped a program because it was already running on the same processor.
fn skipped_runs(program: &Program<'_>) -> u64 {
    let mut info = libbpf_sys::bpf_prog_info::default();
    let mut size = size_of_val(&info) as u32;
    let fd = program.as_fd().as_raw_fd();
    // SAFETY: the kernel writes at most `size` bytes, and follows no pointer, as all are null.
    unsafe { libbpf_sys::bpf_prog_get_info_by_fd(fd, ptr::from_mut(&mut info), &mut size) };
    info.recursion_misses
}

/// The clock that the programs read, in nanoseconds.
fn kernel_clock() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

fn epoch() -> u64 {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    (now.as_nanos() as u64).saturating_sub(kernel_clock())
}
