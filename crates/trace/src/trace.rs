//! A whole job's trace, in the one form that every reader produces.

use std::fs;
use std::path::Path;

use crate::{ANY, Error, Event, Events, Library, Op, goal, native, simgrid};

/// The most ranks that a trace may have.
pub const MAX_RANKS: u32 = 1 << 22;

/// Every rank's program, with calls and communicators numbered alike in all of them.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub programs: Vec<Program>,
    /// Call names by number. Number 0 is empty.
    pub names: Vec<String>,
    /// Members by communicator number. Number 0 is the whole job.
    pub comms: Vec<Vec<u32>>,
    pub library: Library,
    /// Whether compute is counted in floating-point operations and not in nanoseconds.
    pub in_flops: bool,
}

/// One rank's events, which stay encoded because that takes a tenth of the memory.
#[derive(Clone, Debug, Default)]
pub struct Program {
    encoded: Vec<u8>,
    /// Work that is ordered by dependence and not by position. It runs beside the events.
    pub tasks: Vec<Task>,
    /// Whether some receive leaves its source or tag open.
    pub wildcards: bool,
    /// Whether the events stop before the rank finished, as when it was killed.
    pub cut_short: bool,
}

/// A blocking event that starts once the tasks that list it have finished, or started.
#[derive(Clone, Debug)]
pub struct Task {
    pub event: Event,
    pub on_finish: Vec<u32>,
    pub on_start: Vec<u32>,
}

impl Program {
    /// Appends an event, whose numbers the caller has checked.
    pub fn push(&mut self, event: &Event) {
        self.note(&event.op);
        event.encode(&mut self.encoded);
    }

    pub(crate) fn note(&mut self, op: &Op) {
        if let Op::Recv { peer, tag, .. } | Op::Probe { peer, tag, .. } = *op {
            self.wildcards |= peer == ANY || tag == ANY;
        }
    }

    /// The events, in order.
    pub fn events(&self) -> Events<'_> {
        Events::new(&self.encoded)
    }
}

impl Trace {
    /// A trace of `ranks` empty programs.
    pub fn new(ranks: u32) -> Self {
        Self {
            programs: vec![Program::default(); ranks as usize],
            names: vec![String::new()],
            comms: vec![(0..ranks).collect()],
            ..Self::default()
        }
    }

    /// Reads a folder of recorded ranks or any file in it, a GOAL schedule, or a SimGrid trace.
    pub fn open(path: &Path) -> Result<Self, Error> {
        if path.is_dir() {
            let list = path.join("traces.txt");
            return if list.is_file() { Self::open(&list) } else { native::read(path) };
        }
        if path.extension().is_some_and(|extension| extension == native::EXTENSION) {
            fs::metadata(path).map_err(Error::io(path))?;
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
            return native::read(folder.unwrap_or(Path::new(".")));
        }
        let text = read_text(path)?;
        if goal::recognises(&text) { goal::parse(&text, path) } else { simgrid::parse(&text, path) }
    }

    /// The number of ranks.
    pub fn ranks(&self) -> u32 {
        self.programs.len() as u32
    }

    /// The number of the call with this name, which is added if it is new.
    pub fn call(&mut self, name: &str) -> u32 {
        let known = self.names.iter().position(|known| known == name);
        known.unwrap_or_else(|| {
            self.names.push(name.to_owned());
            self.names.len() - 1
        }) as u32
    }

    /// So many copies of the job side by side, or `None` if that passes [`MAX_RANKS`].
    pub fn repeated(&self, copies: u32) -> Option<Self> {
        let ranks = self.ranks().checked_mul(copies).filter(|&ranks| ranks <= MAX_RANKS)?;
        let comms = vec![(0..ranks).collect()];
        let mut all = Self { programs: Vec::new(), comms, names: self.names.clone(), ..*self };
        for first in (0..copies).map(|copy| copy * self.ranks()) {
            let first_comm = all.comms.len() as u32;
            let shift = |op: &mut Op| {
                op.for_each_rank(|rank| *rank += first);
                op.comm_mut().into_iter().for_each(|comm| *comm += first_comm);
            };
            all.comms.extend(self.comms.iter().map(|c| c.iter().map(|r| r + first).collect()));
            for program in &self.programs {
                let tasks = program.tasks.clone();
                let mut copy = Program { encoded: Vec::new(), tasks, ..*program };
                copy.tasks.iter_mut().for_each(|task| shift(&mut task.event.op));
                for mut event in program.events() {
                    shift(&mut event.op);
                    copy.push(&event);
                }
                all.programs.push(copy);
            }
        }
        Some(all)
    }
}

impl Op {
    /// The communicator of an operation that has one.
    pub(crate) fn comm_mut(&mut self) -> Option<&mut u32> {
        match self {
            Self::Send { comm, .. }
            | Self::Recv { comm, .. }
            | Self::Probe { comm, .. }
            | Self::Collective { comm, .. }
            | Self::Exchange { comm, .. } => Some(comm),
            _ => None,
        }
    }

    /// Visits every rank that the operation names. A wildcard, where one may stand, is not a rank.
    pub(crate) fn for_each_rank(&mut self, mut visit: impl FnMut(&mut u32)) {
        match self {
            Self::Send { peer, .. } | Self::Put { peer, .. } | Self::Get { peer, .. } => {
                visit(peer)
            }
            Self::Wait { outcome: crate::Outcome::Received { peer, .. }, .. } => visit(peer),
            Self::Recv { peer, .. }
            | Self::Probe { peer, .. }
            | Self::Flush { peer }
            | Self::Collective { root: peer, .. }
                if *peer != ANY =>
            {
                visit(peer)
            }
            Self::Comm { local, remote } => local.iter_mut().chain(remote).for_each(visit),
            Self::Exchange { sends, sources, .. } => {
                sends.iter_mut().map(|(peer, _)| peer).chain(sources).for_each(visit)
            }
            _ => {}
        }
    }
}

/// Reads a text file, less any byte order mark and with its lines ending in newlines.
pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    if !fs::metadata(path).map_err(Error::io(path))?.is_file() {
        return Err(Error::file(path, "this is not a regular file"));
    }
    let mut text = fs::read_to_string(path).map_err(Error::io(path))?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(if text.contains('\n') { text } else { text.replace('\r', "\n") })
}
