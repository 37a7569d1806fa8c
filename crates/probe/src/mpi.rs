//! Probes on the MPI functions of one process.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::AsRawFd;

use libbpf_rs::{Link, Object, UprobeMultiOpts};
use object::read::elf::ElfFile64;
use object::{Endianness, Object as _, ObjectSegment, ObjectSymbol, ReadCache};
use serde::{Deserialize, Serialize};

use crate::layout::{RawSpan, text};
use crate::{Error, load};

/// Where a function's arguments of interest are, counted from 1. The datatype follows the count.
#[derive(Clone, Copy)]
enum Arguments {
    None,
    Count(u8),
    File,
    FileAndCount(u8),
    OpensFile,
    ClosesFile,
}

/// The functions that become spans. Those that programs poll, such as `MPI_Test`, would flood a trace.
#[rustfmt::skip]
const FUNCTIONS: &[(Arguments, &[&str])] = &[
    (Arguments::None, &[
        "Init", "Init_thread", "Finalize", "Barrier", "Ibarrier", "Probe", "Wait", "Waitall", "Waitany",
        "Waitsome", "Start", "Startall", "Alltoallv", "Alltoallw", "Scatterv", "Reduce_scatter", "Comm_dup",
        "Comm_split", "Comm_create", "Comm_spawn", "Cart_create", "Win_create", "Win_allocate", "Win_fence",
        "Win_lock", "Win_unlock", "Win_flush", "Win_free", "File_delete",
    ]),
    (Arguments::Count(2), &[
        "Send", "Ssend", "Bsend", "Rsend", "Isend", "Issend", "Recv", "Irecv", "Sendrecv", "Sendrecv_replace",
        "Bcast", "Ibcast", "Gather", "Gatherv", "Scatter", "Allgather", "Allgatherv", "Iallgather", "Alltoall",
        "Ialltoall", "Neighbor_alltoall", "Put", "Get", "Accumulate",
    ]),
    (Arguments::Count(3), &[
        "Reduce", "Ireduce", "Allreduce", "Iallreduce", "Reduce_scatter_block", "Scan", "Exscan",
    ]),
    (Arguments::OpensFile, &["File_open"]),
    (Arguments::ClosesFile, &["File_close"]),
    (Arguments::File, &["File_sync", "File_set_view", "File_set_size", "File_preallocate"]),
    (Arguments::FileAndCount(3), &[
        "File_read", "File_read_all", "File_read_shared", "File_read_ordered", "File_iread", "File_iread_all",
        "File_write", "File_write_all", "File_write_shared", "File_write_ordered", "File_iwrite", "File_iwrite_all",
    ]),
    (Arguments::FileAndCount(4), &[
        "File_read_at", "File_read_at_all", "File_iread_at", "File_iread_at_all",
        "File_write_at", "File_write_at_all", "File_iwrite_at", "File_iwrite_at_all",
    ]),
];

/// One call of an MPI function.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MpiCall {
    pub rank: Option<u32>,
    pub function: String,
    /// Nanoseconds of Unix time.
    pub started: u64,
    pub ended: u64,
    /// The count that was passed times the size of its datatype, where that is known.
    pub bytes: Option<u64>,
    pub file: Option<String>,
}

fn functions() -> impl Iterator<Item = (u16, Arguments, &'static str)> {
    FUNCTIONS.iter().zip(0u16..).flat_map(|(&(arguments, names), group)| {
        names.iter().zip(0u16..).map(move |(&name, index)| (group << 8 | index, arguments, name))
    })
}

/// `union cookie` of `bpf/stream.h`.
fn cookie(function: u16, arguments: Arguments, open_mpi: bool) -> u64 {
    let (count, file, opens, closes) = match arguments {
        Arguments::None => (0, 0, 0, 0),
        Arguments::Count(count) => (count, 0, 0, 0),
        Arguments::File => (0, 1, 0, 0),
        Arguments::FileAndCount(count) => (count, 1, 0, 0),
        Arguments::OpensFile => (0, 5, 1, 0),
        Arguments::ClosesFile => (0, 1, 0, 1),
    };
    let [low, high] = function.to_le_bytes();
    u64::from_le_bytes([low, high, count, count + 1, file, opens, closes, open_mpi.into()])
}

/// The file offset and cookie of each function that a library defines.
fn targets(library: &File) -> Option<HashMap<usize, u64>> {
    let cache = ReadCache::new(library);
    let elf = ElfFile64::<Endianness, _>::parse(&cache).ok()?;
    let defined = elf.dynamic_symbols().filter(|symbol| symbol.is_definition());
    let addresses: HashMap<_, _> =
        defined.filter_map(|s| Some((s.name().ok()?, s.address()))).collect();
    let open_mpi = addresses.contains_key("ompi_mpi_comm_world");
    let offset_of = |address: u64| {
        let segment = elf.segments().find(|s| address.wrapping_sub(s.address()) < s.size())?;
        Some((address - segment.address()).wrapping_add(segment.file_range().0) as usize)
    };
    let mut targets = HashMap::new();
    // Both names are usually one address. Fortran's bindings call the second.
    for prefix in ["MPI", "PMPI"] {
        for (function, arguments, name) in functions() {
            let offset =
                addresses.get(&*format!("{prefix}_{name}")).and_then(|&address| offset_of(address));
            targets.extend(offset.map(|offset| (offset, cookie(function, arguments, open_mpi))));
        }
    }
    Some(targets)
}

/// A process with probes in it.
pub(crate) struct Traced {
    rank: Option<u32>,
    /// The name of each open MPI file, by its handle.
    files: HashMap<u64, String>,
    pub(crate) links: Vec<Link>,
}

impl Traced {
    pub(crate) fn new(pid: u32) -> Self {
        let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        let rank = environment.split(|&byte| byte == 0).find_map(|entry| {
            let (name, value) = str::from_utf8(entry).ok()?.split_once('=')?;
            ["PMIX_RANK", "PMI_RANK", "OMPI_COMM_WORLD_RANK"]
                .contains(&name)
                .then(|| value.parse().ok())?
        });
        Self { rank, files: HashMap::new(), links: Vec::new() }
    }

    /// Probes the library that the process has open as `fd`, if it defines MPI functions.
    pub(crate) fn attach(&mut self, object: &Object, pid: u32, fd: u64) -> Result<(), Error> {
        let library = open_regular(&format!("/proc/{pid}/fd/{fd}"))
            .map_err(Error::io("read the MPI library"))?;
        let (offsets, cookies): (Vec<_>, Vec<_>) = targets(&library).into_iter().flatten().unzip();
        if offsets.is_empty() {
            return Ok(());
        }
        for (name, retprobe) in [("span_leave", true), ("span_enter", false)] {
            let (offsets, cookies) = (offsets.clone(), cookies.clone());
            let options =
                UprobeMultiOpts { offsets, cookies, retprobe, ..UprobeMultiOpts::default() };
            let path = format!("/proc/self/fd/{}", library.as_raw_fd());
            let link = load::program(object, name)?
                .attach_uprobe_multi_with_opts(pid as i32, path, "", options);
            self.links.push(
                link.map_err(Error::refused("probes on MPI functions (Linux 6.6 has them)"))?,
            );
        }
        Ok(())
    }

    /// Describes a call. `epoch` is the Unix time at which the kernel's clock was zero.
    pub(crate) fn call(&mut self, span: &RawSpan, epoch: u64) -> Option<MpiCall> {
        let (arguments, names) = FUNCTIONS.get(span.function as usize >> 8)?;
        let file = match arguments {
            Arguments::None | Arguments::Count(_) => None,
            Arguments::File | Arguments::FileAndCount(_) => self.files.get(&span.file).cloned(),
            Arguments::ClosesFile => self.files.remove(&span.file),
            Arguments::OpensFile => {
                self.files.insert(span.file, text(&span.name).into());
                Some(text(&span.name).into())
            }
        };
        Some(MpiCall {
            rank: self.rank,
            function: format!("MPI_{}", names.get(span.function as usize & 0xff)?),
            started: epoch + span.started,
            ended: epoch + span.ended,
            bytes: span.bytes.try_into().ok(),
            file,
        })
    }
}

/// Opens a file that another user's process names, unless it is a pipe or device, where opening
/// alone could block or act.
pub fn open_regular(path: &str) -> std::io::Result<File> {
    use rustix::fs::{Mode, OFlags, open};
    let place = File::from(open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?);
    if !place.metadata()?.is_file() {
        return Err(std::io::ErrorKind::InvalidInput.into());
    }
    File::open(format!("/proc/self/fd/{}", place.as_raw_fd()))
}
