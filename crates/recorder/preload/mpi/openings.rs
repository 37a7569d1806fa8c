//! The ways in which MPI has been started, and the group of all ranks that they give.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::abi::{Abi, Word};

/// One of the ways in which MPI has been started. It runs for as long as any is open.
#[derive(Clone, Copy, PartialEq)]
pub enum Opening {
    /// By `MPI_Init`, which gives `MPI_COMM_WORLD`.
    World,
    /// By `MPI_Session_init`, which gave this handle.
    Session(Word),
}

static OPENINGS: Mutex<Vec<Opening>> = Mutex::new(Vec::new());

/// Those that are open, oldest first.
pub fn openings() -> MutexGuard<'static, Vec<Opening>> {
    OPENINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A new handle of the group of all the job's ranks, which the caller must free.
pub unsafe fn world_group(abi: &Abi) -> Option<Word> {
    let openings = openings();
    let mut group: Word = 0;
    let code = match *openings.first()? {
        Opening::Session(session) if !openings.contains(&Opening::World) => {
            pmpi!(Group_from_session_pset(session, c"mpi://WORLD".as_ptr(), &raw mut group))
        }
        _ => pmpi!(Comm_group(abi.world, &raw mut group)),
    };
    (code == 0).then_some(group)
}

/// This process's rank in its job, and the job's size.
pub unsafe fn place_in_job(abi: &Abi) -> Option<(u32, u32)> {
    let mut world = world_group(abi)?;
    let mut rank = 0_i32;
    let mut ranks = 0_i32;
    pmpi!(Group_rank(world, &raw mut rank));
    pmpi!(Group_size(world, &raw mut ranks));
    pmpi!(Group_free(&raw mut world));
    Some((rank.try_into().ok()?, ranks.try_into().ok()?))
}
