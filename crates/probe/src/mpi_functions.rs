//! The MPI functions that are traced, and where they are in a library.

use std::collections::HashMap;
use std::fs::File;

use object::read::elf::ElfFile64;
use object::{Endianness, Object as _, ObjectSegment, ObjectSymbol, ReadCache};

/// Where a function's arguments of interest are, counted from 1. The datatype follows the count.
#[derive(Clone, Copy)]
pub(crate) enum Arguments {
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

/// A traced function.
#[derive(Clone, Copy)]
pub(crate) struct Function {
    /// Its group in [`FUNCTIONS`] in the high byte, and its place there in the low one.
    number: u16,
    pub(crate) arguments: Arguments,
    /// Its name after `MPI_`.
    pub(crate) name: &'static str,
}

impl Function {
    pub(crate) fn numbered(number: u16) -> Option<Self> {
        let [group, place] = number.to_be_bytes();
        let &(arguments, names) = FUNCTIONS.get(usize::from(group))?;
        Some(Self { number, arguments, name: names.get(usize::from(place))? })
    }

    fn all() -> impl Iterator<Item = Self> {
        (0..(FUNCTIONS.len() as u16) << 8).filter_map(Self::numbered)
    }

    /// What the kernel's program is told of it: `union cookie` of `bpf/stream.h`.
    fn cookie(self, is_open_mpi: bool) -> u64 {
        let count = match self.arguments {
            Arguments::Count(count) | Arguments::FileAndCount(count) => count,
            _ => 0,
        };
        let file = match self.arguments {
            Arguments::None | Arguments::Count(_) => 0,
            Arguments::File | Arguments::FileAndCount(_) | Arguments::ClosesFile => 1,
            Arguments::OpensFile => 5,
        };
        let opens = matches!(self.arguments, Arguments::OpensFile).into();
        let closes = matches!(self.arguments, Arguments::ClosesFile).into();
        let [low, high] = self.number.to_le_bytes();
        u64::from_le_bytes([low, high, count, count + 1, file, opens, closes, is_open_mpi.into()])
    }
}

/// The cookie of each traced function that a library defines, by the function's offset in the file.
pub(crate) fn cookies_by_offset(library: &File) -> HashMap<u64, u64> {
    let mut cookies = HashMap::new();
    let cache = ReadCache::new(library);
    let Ok(elf) = ElfFile64::<Endianness, _>::parse(&cache) else { return cookies };
    let defined = elf.dynamic_symbols().filter(|symbol| symbol.is_definition());
    let addresses: HashMap<_, _> =
        defined.filter_map(|symbol| Some((symbol.name().ok()?, symbol.address()))).collect();
    let is_open_mpi = addresses.contains_key("ompi_mpi_comm_world");
    let offset_of = |name: &str| {
        let address = *addresses.get(name)?;
        let segment = elf.segments().find(|s| address.wrapping_sub(s.address()) < s.size())?;
        Some((address - segment.address()).wrapping_add(segment.file_range().0))
    };
    for function in Function::all() {
        // Both names are usually one address. Fortran's bindings call the second.
        for prefix in ["MPI", "PMPI"] {
            if let Some(offset) = offset_of(&format!("{prefix}_{}", function.name)) {
                cookies.insert(offset, function.cookie(is_open_mpi));
            }
        }
    }
    cookies
}
