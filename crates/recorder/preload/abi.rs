//! The two binary interfaces of MPI: Open MPI's, and MPICH's, which its descendants share.

use crate::event::{ANY, Library};
use crate::wrap::object;

/// A handle, or an argument that is only passed on. MPICH's handles fill the low half.
pub type Word = usize;
/// The address of a handle, or of the first in an array.
pub type Handles = *mut u8;
/// The address of an `MPI_Status`, or of the first in an array.
pub type Statuses = *mut i32;

/// What differs between the interfaces.
#[derive(Clone, Copy)]
pub struct Abi {
    pub library: Library,
    pub world: Word,
    pub null_comm: Word,
    pub in_place: Word,
    pub any_source: i32,
    pub root: i32,
}

/// What a status says of a message. The source counts within its communicator.
pub struct Status {
    pub source: i32,
    pub tag: u32,
    pub bytes: u64,
}

impl Abi {
    /// Recognises the library that the program has initialised.
    pub unsafe fn detect() -> Option<Self> {
        let world = object(c"ompi_mpi_comm_world");
        if world != 0 {
            let (library, null_comm) = (Library::OpenMpi, object(c"ompi_mpi_comm_null"));
            return Some(Self { library, world, null_comm, in_place: 1, any_source: -1, root: -4 });
        }
        let (mut version, mut length) = (vec![0u8; 1 << 16], 0);
        pmpi!(Get_library_version(version.as_mut_ptr(), &raw mut length));
        let version = String::from_utf8_lossy(&version);
        ["MPICH", "MVAPICH", "Intel"].iter().any(|name| version.contains(name)).then_some(Self {
            library: Library::Mpich,
            world: 0x4400_0000,
            null_comm: 0x0400_0000,
            in_place: Word::MAX,
            any_source: -2,
            root: -3,
        })
    }

    fn mpich(&self) -> bool {
        self.library == Library::Mpich
    }

    /// A handle without whatever was left in the rest of its register.
    pub fn key(&self, handle: Word) -> Word {
        if self.mpich() { handle as u32 as Word } else { handle }
    }

    /// The address and the value of an array's handle.
    pub unsafe fn handle_at(&self, handles: Handles, index: usize) -> (usize, Word) {
        if self.mpich() {
            let at = handles.cast::<u32>().add(index);
            (at as usize, *at as Word)
        } else {
            let at = handles.cast::<Word>().add(index);
            (at as usize, *at)
        }
    }

    pub unsafe fn handle(&self, at: Handles) -> Word {
        self.handle_at(at, 0).1
    }

    /// Whether the program asked for no status.
    pub fn ignored(&self, statuses: Statuses) -> bool {
        statuses as usize == usize::from(self.mpich())
    }

    pub unsafe fn status_at(&self, statuses: Statuses, index: usize) -> Statuses {
        statuses.add(index * if self.mpich() { 5 } else { 6 })
    }

    pub unsafe fn status(&self, status: Statuses) -> Status {
        let field = |index| *status.add(index);
        let wide = |low: i32, high: u32| u64::from(low as u32) | u64::from(high) << 32;
        let (source, tag, bytes) = if self.mpich() {
            (field(2), field(3), wide(field(0), field(1) as u32 >> 1))
        } else {
            (field(0), field(1), wide(field(4), field(5) as u32))
        };
        Status { source, tag: tag as u32, bytes }
    }
}

/// `MPI_ANY_TAG` is -1 in both interfaces, which is the trace's wildcard too.
const _: () = assert!(-1i32 as u32 == ANY);

/// The bytes of data in `count` elements of a datatype, derived or not.
pub unsafe fn bytes(count: impl Into<i64>, datatype: Word) -> u64 {
    let (count, mut size) = (count.into(), 0i64);
    if count > 0 {
        pmpi!(Type_size_x(datatype, &raw mut size));
    }
    count.saturating_mul(size).max(0) as u64
}
