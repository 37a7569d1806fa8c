//! The binary interfaces of MPI: Open MPI's, MPICH's, which its descendants share, and the standard
//! one of MPI 5.

use super::library::{Interface, LIBRARY};
use crate::event::{ANY, Library};
use crate::objects;

/// A handle, or an argument that is only passed on. MPICH's handles fill the low half.
pub type Word = usize;
/// The address of a handle, or of the first in an array.
pub type Handles = *mut u8;
/// The address of an `MPI_Status`, or of the first in an array.
pub type Statuses = *mut i32;

/// The constants that differ between the interfaces.
#[derive(Clone, Copy)]
pub struct Abi {
    interface: Interface,
    /// `MPI_COMM_WORLD`.
    pub world: Word,
    /// `MPI_COMM_SELF`.
    pub own_comm: Word,
    pub null_comm: Word,
    pub in_place: Word,
    pub any_source: i32,
    /// `MPI_ROOT`, by which the root of a collective between two groups names itself.
    pub root: i32,
    /// What `MPI_Topo_test` says of a Cartesian topology.
    pub cartesian: i32,
    /// What it says of a graph topology that is not distributed.
    pub graph: i32,
}

/// What a status says of a message. The source counts within its communicator.
pub struct Status {
    pub source: i32,
    pub tag: u32,
    pub bytes: u64,
}

impl Abi {
    const MPICH: Self = Self {
        interface: Interface::Mpich,
        world: 0x4400_0000,
        own_comm: 0x4400_0001,
        null_comm: 0x0400_0000,
        in_place: Word::MAX,
        any_source: -2,
        root: -3,
        cartesian: 2,
        graph: 1,
    };

    const STANDARD: Self = Self {
        interface: Interface::Standard,
        world: 0x101,
        own_comm: 0x102,
        null_comm: 0x100,
        in_place: 1,
        any_source: -1,
        root: -4,
        cartesian: 211,
        graph: 212,
    };

    /// The constants of the library that is followed.
    pub fn of_library() -> Option<Self> {
        let library = LIBRARY.get()?;
        // A program can have its own copy of a library's object, and then the library uses that.
        let object = objects::first_definition;
        Some(match library.interface {
            Interface::Mpich => Self::MPICH,
            Interface::Standard => Self::STANDARD,
            Interface::OpenMpi => Self {
                interface: Interface::OpenMpi,
                world: object(b"ompi_mpi_comm_world")?,
                own_comm: object(b"ompi_mpi_comm_self")?,
                null_comm: object(b"ompi_mpi_comm_null")?,
                cartesian: 1,
                graph: 2,
                ..Self::STANDARD
            },
        })
    }

    /// Whose algorithms a library has, given what it says of its version.
    pub fn maker(&self, version: &[u8]) -> Library {
        match self.interface {
            Interface::OpenMpi => Library::OpenMpi,
            Interface::Mpich => Library::Mpich,
            Interface::Standard if version.starts_with(b"Open MPI") => Library::OpenMpi,
            Interface::Standard if version.starts_with(b"MPICH") => Library::Mpich,
            Interface::Standard => Library::Unknown,
        }
    }

    fn is_mpich(&self) -> bool {
        self.interface == Interface::Mpich
    }

    /// A handle without whatever was left in the rest of its register.
    pub fn key(&self, handle: Word) -> Word {
        if self.is_mpich() { handle as u32 as Word } else { handle }
    }

    /// The address and the value of an array's handle.
    pub unsafe fn handle_at(&self, handles: Handles, index: usize) -> (usize, Word) {
        if self.is_mpich() {
            let at = handles.cast::<u32>().add(index);
            (at as usize, *at as Word)
        } else {
            let at = handles.cast::<Word>().add(index);
            (at as usize, *at)
        }
    }

    /// The handle at an address.
    pub unsafe fn handle(&self, at: Handles) -> Word {
        self.handle_at(at, 0).1
    }

    /// Whether the program asked for no status.
    pub fn ignored(&self, statuses: Statuses) -> bool {
        statuses as usize == usize::from(self.is_mpich())
    }

    /// The address of an array's status.
    pub unsafe fn status_at(&self, statuses: Statuses, index: usize) -> Statuses {
        let integers = match self.interface {
            Interface::Mpich => 5,
            Interface::OpenMpi => 6,
            Interface::Standard => 8,
        };
        statuses.add(index * integers)
    }

    /// Reads a status.
    pub unsafe fn status(&self, status: Statuses) -> Status {
        let field = |index| *status.add(index);
        let wide = |low: i32, high: u32| u64::from(low as u32) | u64::from(high) << 32;
        let (source, tag, bytes) = match self.interface {
            Interface::Mpich => (field(2), field(3), wide(field(0), field(1) as u32 >> 1)),
            Interface::OpenMpi => (field(0), field(1), wide(field(4), field(5) as u32)),
            Interface::Standard => {
                const MPI_BYTE: Word = 0x247;
                let mut bytes = 0_i64;
                pmpi!(Get_elements_x(status, MPI_BYTE, &raw mut bytes));
                (field(0), field(1), bytes.max(0) as u64)
            }
        };
        Status { source, tag: trace_tag(tag), bytes }
    }
}

/// A tag as the trace holds it. In every interface the only negative one is `MPI_ANY_TAG`.
pub fn trace_tag(tag: i32) -> u32 {
    u32::try_from(tag).unwrap_or(ANY)
}

/// The bytes of data in `count` elements of a datatype, derived or not.
#[inline]
pub unsafe fn bytes(count: impl Into<i64>, datatype: Word) -> u64 {
    let count = count.into();
    let mut size = 0_i64;
    if count > 0 {
        pmpi!(Type_size_x(datatype, &raw mut size));
    }
    count.saturating_mul(size).max(0) as u64
}
