//! The loaded probe.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::mpsc;
use std::time::{SystemTime, UNIX_EPOCH};
use std::{ptr, thread};

use libbpf_rs::{Link, MapHandle, RingBuffer, RingBufferBuilder};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fstat, ftruncate, memfd_create};
use rustix::process::{Pid, Signal, kill_process};
use rustix::time::{ClockId, clock_gettime};

use crate::cgroups::{Cgroups, Root};
use crate::layout::{self, Notice, RawSample, RawSpan};
use crate::ledger::{Ledger, Standing};
use crate::load::{self, Loaded};
use crate::mounts::Prefixes;
use crate::mpi::Traced;
use crate::table::{self, Table};
use crate::{Cgroup, Change, Error, Hooks, MpiCall, Options, Owner, Usage, sampler};

/// Each process that joins an account writes one byte of its ticket, which cannot grow.
const TICKET_BYTES: u64 = 1 << 16;
/// Records taken from a ring at once: more than it holds, yet an end to a flood.
const RECORDS_AT_ONCE: usize = 150_000;

/// What an account wants besides its I/O.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wants {
    pub samples: bool,
    pub spans: bool,
    /// Whether to follow its processes into set-uid programs.
    pub setuid: bool,
}

/// A stack that was on a processor.
#[derive(Clone, Debug)]
pub struct Sample {
    pub job: Option<Owner>,
    pub account: Option<Owner>,
    pub pid: u32,
    pub in_kernel: bool,
    /// User-space addresses, innermost first.
    pub frames: Vec<u64>,
}

#[derive(Debug)]
pub enum Event {
    CgroupMade(Cgroup),
    /// Its last counts come with the next sweep.
    CgroupRemoved(Owner),
    Sample(Sample),
    Call(Owner, MpiCall),
    /// A process of this account could not be traced.
    Untraced(Owner, Error),
}

struct Account {
    wants: Wants,
    traced: HashMap<u32, Traced>,
    /// Held so that its inode number, which names the account, is not reused.
    _ticket: OwnedFd,
}

/// A ring buffer, read without waiting.
struct Ring {
    buffer: RingBuffer<'static>,
    records: mpsc::Receiver<Vec<u8>>,
    map: MapHandle,
}

impl Ring {
    fn of(loaded: &Loaded, name: &str) -> Result<Self, Error> {
        let map = table::handle(&loaded.object, name)?;
        let (sender, records) = mpsc::channel();
        let mut builder = RingBufferBuilder::new();
        let keep = move |record: &[u8]| i32::from(sender.send(record.to_vec()).is_err());
        builder.add(&map, keep).map_err(Error::refused("a ring buffer"))?;
        Ok(Self { buffer: builder.build().map_err(Error::refused("a ring buffer"))?, records, map })
    }

    fn drain(&self) -> Vec<Vec<u8>> {
        self.buffer.consume_raw_n(RECORDS_AT_ONCE);
        self.records.try_iter().collect()
    }
}

/// Counts from [`Probe::load`] until it is dropped.
pub struct Probe {
    loaded: Loaded,
    ledger: Ledger,
    prefixes: Prefixes,
    cgroups: Cgroups,
    notices: Ring,
    stream: Ring,
    wanted: Table<Owner, u32>,
    open_accounts: Table<u32, u32>,
    drops: Table<u32, u64>,
    accounts: HashMap<Owner, Account>,
    sample_jobs: bool,
    samplers: Vec<Link>,
    library_hook: Option<Link>,
    /// The owners that have ended since the last full sweep.
    ended: HashSet<Owner>,
    /// Whether one has ended since the last sweep of mounts.
    unsettled: bool,
    /// The Unix time, in nanoseconds, at which the kernel's monotonic clock was zero.
    epoch: u64,
}

impl Probe {
    pub fn load(options: &Options) -> Result<Self, Error> {
        let roots =
            options.roots.iter().map(|root| Root::at(root)).collect::<Result<Vec<_>, _>>()?;
        let loaded = load::load(options, &roots)?;
        let object = &loaded.object;
        let mut probe = Self {
            ledger: Ledger::new(object)?,
            prefixes: Prefixes::new(object)?,
            cgroups: Cgroups::new(object, roots)?,
            notices: Ring::of(&loaded, "notices")?,
            stream: Ring::of(&loaded, "stream")?,
            wanted: Table::of(object, "accounts")?,
            open_accounts: Table::of(object, "open_accounts")?,
            drops: Table::of(object, "drops")?,
            accounts: HashMap::new(),
            sample_jobs: options.sample_jobs,
            samplers: Vec::new(),
            library_hook: None,
            ended: HashSet::new(),
            unsettled: false,
            epoch: epoch(),
            loaded,
        };
        probe.fit_hooks()?;
        Ok(probe)
    }

    pub fn hooks(&self) -> Hooks {
        self.loaded.hooks
    }

    /// What the hooks in use cannot see.
    pub fn blind_spots(&self) -> &[&'static str] {
        &self.loaded.blind_spots
    }

    /// A descriptor that is readable when [`Probe::events`] should be called at once. Samples and
    /// calls do not wake it; they wait for the next look.
    pub fn doorbell(&self) -> io::Result<OwnedFd> {
        self.notices.map.as_fd().try_clone_to_owned()
    }

    /// Opens an account and returns its ticket. A process that writes one byte to the ticket is
    /// counted from then on, with all its descendants. No process can enrol another.
    pub fn open_account(&mut self, wants: Wants) -> Result<(Owner, OwnedFd), Error> {
        let make = || -> io::Result<_> {
            let ticket =
                memfd_create("regatta-ticket", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
            ftruncate(&ticket, TICKET_BYTES)?;
            fcntl_add_seals(&ticket, SealFlags::GROW | SealFlags::SEAL)?;
            Ok((Owner::account(fstat(&ticket)?.st_ino), ticket.try_clone()?, ticket))
        };
        let (owner, ticket, _ticket) = make().map_err(Error::io("make a ticket"))?;
        let bits =
            u32::from(wants.samples) | u32::from(wants.spans) << 1 | u32::from(wants.setuid) << 2;
        if !self.wanted.set(&owner, &bits) {
            return Err(Error::Refused {
                what: "an account".into(),
                cause: "too many are open".into(),
            });
        }
        if self.accounts.is_empty() {
            self.epoch = epoch();
        }
        self.accounts.insert(owner, Account { wants, traced: HashMap::new(), _ticket });
        self.fit_hooks().inspect_err(|_| self.close_account(owner))?;
        Ok((owner, ticket))
    }

    /// Ends an account. Its last counts come with the next sweep.
    pub fn close_account(&mut self, owner: Owner) {
        self.wanted.remove(&owner);
        if let Some(account) = self.accounts.remove(&owner) {
            account.traced.into_values().for_each(detach);
        }
        self.end(owner);
        let _ = self.fit_hooks();
    }

    fn end(&mut self, owner: Owner) {
        self.ended.insert(owner);
        self.unsettled = true;
    }

    /// Keeps the kernel's work for accounts, samples and calls going exactly while it is wanted.
    fn fit_hooks(&mut self) -> Result<(), Error> {
        self.open_accounts.set(&0, &(self.accounts.len() as u32));
        let wanted =
            |by: fn(&Wants) -> bool| self.accounts.values().any(|account| by(&account.wants));
        let (samples, spans) = (self.sample_jobs || wanted(|w| w.samples), wanted(|w| w.spans));
        if samples == self.samplers.is_empty() {
            self.samplers = if samples { sampler::start(&self.loaded.object)? } else { Vec::new() };
        }
        if spans == self.library_hook.is_none() {
            let attach = || {
                load::program(&self.loaded.object, "span_library")?
                    .attach()
                    .map_err(Error::refused("tracing"))
            };
            self.library_hook = spans.then(attach).transpose()?;
        }
        Ok(())
    }

    /// Whether a process is at or under one of the watched roots.
    pub fn covers(&self, pid: u32) -> bool {
        self.cgroups.covers(pid)
    }

    /// Stops counting a cgroup that is no job's. Its children are still announced.
    pub fn ignore_cgroup(&self, owner: Owner) {
        self.cgroups.ignore(owner);
    }

    /// What has happened since the last call, which does not wait.
    pub fn events(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        for record in self.notices.drain() {
            events.extend(self.notice(&layout::read(&record)));
        }
        self.cgroups.scan(&mut events);
        for event in &events {
            if let Event::CgroupRemoved(owner) = event {
                self.end(*owner);
            }
        }
        for record in self.stream.drain() {
            events.extend(match layout::read::<u32>(&record) {
                layout::SAMPLE => Some(sample(&layout::read(&record))),
                layout::SPAN => self.call(&layout::read(&record)),
                _ => None,
            });
        }
        events
    }

    fn notice(&mut self, notice: &Notice) -> Option<Event> {
        let subject = Owner::from_raw(notice.subject)?;
        match notice.event {
            layout::CGROUP_MADE => self.cgroups.made(
                subject,
                Owner::from_raw(notice.detail)?,
                layout::until_nul(&notice.name),
            ),
            layout::CGROUP_REMOVED => self.cgroups.removed(subject),
            layout::NAMESPACE_SEEN => {
                self.prefixes.learn(notice.subject as u32, notice.pid.to_string());
                None
            }
            layout::LIBRARY_MAPPED => {
                let pid = Pid::from_raw(notice.pid as i32)?;
                let attached = self.accounts.get_mut(&subject).map(|account| {
                    let traced =
                        account.traced.entry(notice.pid).or_insert_with(|| Traced::new(notice.pid));
                    traced.attach(&self.loaded.object, notice.pid, notice.detail)
                });
                let _ = kill_process(pid, Signal::CONT);
                attached?.err().map(|error| Event::Untraced(subject, error))
            }
            _ => None,
        }
    }

    fn call(&mut self, span: &RawSpan) -> Option<Event> {
        let traced = self.accounts.get_mut(&span.account)?.traced.get_mut(&span.pid)?;
        Some(Event::Call(span.account, traced.call(span, self.epoch)?))
    }

    /// Reports what changed on each mount. This alone is quick enough for every scrape.
    pub fn sweep_mounts(&mut self, report: &mut dyn FnMut(Owner, Change)) {
        let standing = |owner| standing(owner, &self.accounts, &self.cgroups, &self.ended);
        if std::mem::take(&mut self.unsettled) {
            self.ledger.settle(&standing);
        }
        self.ledger.sweep_mounts(&self.prefixes, &standing, report);
    }

    /// Reports every change, and frees the kernel's entries that are idle or whose owner has ended.
    pub fn sweep(&mut self, report: &mut dyn FnMut(Owner, Change)) {
        self.sweep_mounts(report);
        let standing = |owner| standing(owner, &self.accounts, &self.cgroups, &self.ended);
        self.ledger.sweep_paths(self.epoch, &standing, report);
        self.ended = HashSet::new();
        self.prefixes.refresh();
    }

    /// How many things of each kind could not be counted since loading.
    pub fn drops(&self) -> Vec<(&'static str, u64)> {
        let counted = layout::DROPS
            .into_iter()
            .zip(0..)
            .map(|(kind, index)| (kind, self.drops.get(&index).unwrap_or(0)));
        counted.chain([("busy", self.skipped_runs())]).collect()
    }

    /// The kernel skips a program that is already running on the same processor.
    fn skipped_runs(&self) -> u64 {
        let skipped =
            self.loaded.object.progs().filter(|program| program.autoload()).map(|program| {
                let mut info = libbpf_sys::bpf_prog_info::default();
                let mut size = size_of_val(&info) as u32;
                // SAFETY: the kernel writes at most `size` bytes, and follows no pointer, as all are null.
                unsafe {
                    libbpf_sys::bpf_prog_get_info_by_fd(
                        program.as_fd().as_raw_fd(),
                        ptr::from_mut(&mut info),
                        &mut size,
                    )
                };
                info.recursion_misses
            });
        skipped.sum()
    }

    pub fn usage(&self) -> Vec<Usage> {
        let others = [("cgroups", self.cgroups.usage()), ("prefixes", self.prefixes.usage())];
        let mut usage = self.ledger.usage();
        usage.extend(others.map(|(map, (entries, capacity))| Usage { map, entries, capacity }));
        usage
    }
}

impl Drop for Probe {
    /// Lets go of any process that was stopped for tracing and not yet answered.
    fn drop(&mut self) {
        self.accounts.drain().for_each(|(owner, _)| self.wanted.remove(&owner));
        for record in self.notices.drain() {
            self.notice(&layout::read(&record));
        }
    }
}

fn standing(
    owner: Owner,
    accounts: &HashMap<Owner, Account>,
    cgroups: &Cgroups,
    ended: &HashSet<Owner>,
) -> Standing {
    if accounts.contains_key(&owner) || cgroups.contains(owner) {
        Standing::Living
    } else if ended.contains(&owner) {
        Standing::Ended
    } else {
        Standing::Unknown
    }
}

/// Removing a probe waits for the kernel for tens of milliseconds; side by side, the waits overlap.
fn detach(traced: Traced) {
    for link in traced.links {
        let _ = thread::Builder::new().stack_size(64 << 10).spawn(move || drop(link));
    }
}

fn sample(raw: &RawSample) -> Event {
    Event::Sample(Sample {
        job: Owner::from_raw(raw.job),
        account: Owner::from_raw(raw.account),
        pid: raw.pid,
        in_kernel: raw.in_kernel != 0,
        frames: raw.frames.iter().take(raw.depth as usize).copied().collect(),
    })
}

fn epoch() -> u64 {
    let uptime = clock_gettime(ClockId::Monotonic);
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
    now.saturating_sub(uptime.tv_sec as u64 * 1_000_000_000 + uptime.tv_nsec as u64)
}
