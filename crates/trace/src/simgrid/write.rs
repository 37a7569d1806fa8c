//! Writes time-independent traces.

use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::fs;
use std::path::{Path, PathBuf};

use regatta_host::whole_file;
use rustc_hash::FxHashMap;

use crate::error::Error;
use crate::event::{ANY, Collective, Event, Op, Outcome};
use crate::trace::Trace;

/// SimGrid's number for `MPI_BYTE`.
const BYTE: u32 = 6;
/// Tags from here up are those of collectives that became single messages.
const COLLECTIVE_TAGS: u32 = 1 << 30;

/// Writes `traces.txt` and `ranks/N.txt` in `folder`, with a nanosecond of compute as one flop.
///
/// The format has no communicators, so `expand` turns a collective of part of the job into the
/// sends, receives and waits of one rank. Returns the calls that the format cannot express.
pub fn write(
    trace: &Trace,
    folder: &Path,
    expand: impl Fn(u32, &Op) -> Vec<Op>,
) -> Result<BTreeSet<String>, Error> {
    if trace.programs.iter().any(|program| !program.schedule.is_empty()) {
        return Err(Error::file(folder, "SimGrid's format cannot hold a GOAL schedule"));
    }
    let ranks = folder.join("ranks");
    fs::create_dir_all(&ranks).map_err(Error::io(&ranks))?;
    // Nothing in the folder is replaced until everything is written.
    let drafts_folder = tempfile::tempdir_in(folder).map_err(Error::io(folder))?;
    let mut drafts = Vec::new();
    let mut draft = |place: PathBuf, text: String| {
        let draft = drafts_folder.path().join(drafts.len().to_string());
        fs::write(&draft, text).map_err(Error::io(&place))?;
        drafts.push((draft, place));
        Ok::<_, Error>(())
    };
    let mut list = String::new();
    let mut left_out = BTreeSet::new();
    let mut tags = FxHashMap::default();
    for (rank, program) in (0..).zip(&trace.programs) {
        let open = FxHashMap::default();
        let mut writer = Writer { rank, text: String::new(), open, tags: &mut tags };
        let mut call = 0;
        writer.line(format_args!("init"));
        for event in program.events() {
            call = if event.call == 0 { call } else { event.call };
            if !writer.event(&event, &expand) {
                left_out.insert(trace.names[call as usize].clone());
            }
        }
        writer.line(format_args!("finalize"));
        draft(ranks.join(format!("{rank}.txt")), writer.text)?;
        list += &format!("ranks/{rank}.txt\n");
    }
    draft(folder.join("traces.txt"), list)?;
    for (draft, place) in drafts {
        whole_file::move_into_place(&draft, &place).map_err(Error::io(&place))?;
    }
    Ok(left_out)
}

/// Whether the program made a call itself, or the call is part of an expanded collective.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Program,
    Collective,
}

/// Turns one rank's events into lines.
struct Writer<'a> {
    rank: u32,
    text: String,
    /// The arguments of the `wait` for each open request, by its source and number.
    open: FxHashMap<(Source, u32), String>,
    /// A tag of its own for each tag of a communicator other than the whole job.
    tags: &'a mut FxHashMap<(u32, u32), u32>,
}

impl Writer<'_> {
    fn line(&mut self, action: std::fmt::Arguments<'_>) {
        // Writing to a string cannot fail.
        let _ = writeln!(self.text, "{} {action}", self.rank);
    }

    /// Writes an event, or returns false if the format has nothing like it.
    fn event(&mut self, event: &Event, expand: impl Fn(u32, &Op) -> Vec<Op>) -> bool {
        if event.compute > 0 {
            self.line(format_args!("compute {}", event.compute));
        }
        match &event.op {
            op @ Op::Collective { comm: 0, .. } => self.collective(op),
            op @ (Op::Collective { .. } | Op::Exchange { .. }) => {
                for part in expand(self.rank, op) {
                    self.message(&part, Source::Collective);
                }
            }
            Op::Sleep | Op::File { .. } => {
                self.line(format_args!("sleep {}", event.time as f64 / 1e9))
            }
            Op::Put { .. } | Op::Get { .. } | Op::Unmodelled => return false,
            op => self.message(op, Source::Program),
        }
        true
    }

    fn tag(&mut self, comm: u32, tag: u32, source: Source) -> i64 {
        let fresh = COLLECTIVE_TAGS / 2 + self.tags.len() as u32;
        if source == Source::Collective {
            return (COLLECTIVE_TAGS + comm).into();
        }
        match (comm, tag) {
            (_, ANY) => -444,
            (0, _) => tag.into(),
            _ => (*self.tags.entry((comm, tag)).or_insert(fresh)).into(),
        }
    }

    fn message(&mut self, op: &Op, source: Source) {
        let (verb, comm, peer, tag, bytes, request) = match *op {
            Op::Send { comm, peer, tag, bytes, request, .. } => {
                ("send", comm, peer, tag, bytes, request)
            }
            Op::Recv { comm, peer, tag, bytes, request } => {
                ("recv", comm, peer, tag, bytes, request)
            }
            Op::Wait { request, outcome } => {
                let key = self.open.remove(&(source, request));
                if outcome != Outcome::Freed
                    && let Some(key) = key
                {
                    self.line(format_args!("wait {key}"));
                }
                return;
            }
            _ => return,
        };
        let tag = self.tag(comm, tag, source);
        let rank = i64::from(self.rank);
        let peer = if peer == ANY { -555 } else { i64::from(peer) };
        let prefix = if request == 0 { "" } else { "i" };
        self.line(format_args!("{prefix}{verb} {peer} {tag} {bytes} {BYTE}"));
        if request != 0 {
            let (from, to) = if verb == "send" { (rank, peer) } else { (peer, rank) };
            self.open.insert((source, request), format!("{from} {to} {tag}"));
        }
    }

    fn collective(&mut self, op: &Op) {
        let Op::Collective { kind, root, bytes: n, sizes, .. } = op else { return };
        let each = sizes.iter().map(|size| format!(" {size}")).collect::<String>();
        let action = match kind {
            Collective::Barrier => "barrier".to_owned(),
            Collective::Bcast => format!("bcast {n} {root} {BYTE}"),
            Collective::Reduce => format!("reduce {n} 0 {root} {BYTE}"),
            Collective::Allreduce => format!("allreduce {n} 0 {BYTE}"),
            Collective::Scan => format!("scan {n} 0 {BYTE}"),
            Collective::Gather => format!("gather {n} {n} {root} {BYTE} {BYTE}"),
            Collective::Scatter => format!("scatter {n} {n} {root} {BYTE} {BYTE}"),
            Collective::Alltoall => format!("alltoall {n} {n} {BYTE} {BYTE}"),
            Collective::Allgather if sizes.is_empty() => format!("allgather {n} {n} {BYTE} {BYTE}"),
            Collective::Allgather => format!("allgatherv {n}{each} {BYTE} {BYTE}"),
            Collective::ReduceScatter => format!("reducescatter{each} 0 {BYTE}"),
        };
        self.line(format_args!("{action}"));
    }
}
