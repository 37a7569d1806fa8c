//! MPI's windows: puts, gets, and the calls that synchronise them.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use super::abi::{Handles, Word, bytes};
use super::call::Payload::Message;
use super::call::elements;
use crate::event::{ANY, Mode, Op};
use crate::trace::Tracer;
use crate::trace::comms::Comm;

/// The two sides of an epoch between groups.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Epoch {
    /// This rank reaches into the windows of others.
    Access,
    /// Others reach into this rank's window.
    Exposure,
}

/// For each window, the ranks of its open epochs.
static EPOCHS: Mutex<BTreeMap<(Word, Epoch), Vec<u32>>> = Mutex::new(BTreeMap::new());

impl Tracer {
    /// Notes that the window or file `handle` spans the ranks of `comm`.
    pub unsafe fn attach(&mut self, handle: Word, comm: Word) {
        if let Some(comm) = self.comm(comm) {
            self.comms.attached.insert(handle, comm);
        }
    }

    unsafe fn made(&mut self, window: Handles, comm: Word) {
        self.attach(self.abi.handle(window), comm);
    }

    fn window(&self, window: Word) -> Option<&Comm> {
        self.comms.attached.get(&self.abi.key(window))
    }

    /// Plans an operation on a window's rank `target`.
    fn toward(&mut self, target: i32, window: Word, op: impl FnOnce(u32) -> Op) {
        match self.window(window) {
            Some(comm) => self.ops.extend(comm.peer(target).map(op)),
            None => self.ops.push(Op::Unmodelled),
        }
    }

    fn put(&mut self, bytes: u64, target: i32, window: Word) {
        self.toward(target, window, |peer| Op::Put { peer, bytes, blocking: false });
    }

    fn get(&mut self, bytes: u64, target: i32, window: Word, blocking: bool) {
        self.toward(target, window, |peer| Op::Get { peer, bytes, blocking });
    }

    fn fence(&mut self, window: Word) {
        let barrier = self.window(window).map(Comm::barrier);
        self.ops.extend([Op::Flush { peer: ANY }].into_iter().chain(barrier));
    }

    /// Opens an epoch towards `group`, or closes the open one if there is no group.
    ///
    /// The libraries send an empty message from each target to each origin to open, and back to
    /// close. Only the second is recorded, since it alone is sure to be waited for.
    unsafe fn epoch(&mut self, window: Word, side: Epoch, group: Option<Word>) {
        let mut epochs = EPOCHS.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (self.abi.key(window), side);
        if let Some(group) = group {
            epochs.insert(key, self.members(group).unwrap_or_default());
        } else if let (Some(ranks), Some(comm)) = (epochs.remove(&key), self.window(window)) {
            let comm = comm.number;
            let tag = EPOCH_TAG;
            if side == Epoch::Access {
                self.ops.push(Op::Flush { peer: ANY });
            }
            self.ops.extend(ranks.into_iter().map(|peer| match side {
                Epoch::Access => {
                    Op::Send { comm, peer, tag, bytes: 0, mode: Mode::Buffered, request: 0 }
                }
                Epoch::Exposure => Op::Recv { comm, peer, tag, bytes: 0, request: 0 },
            }));
        }
    }
}

/// Above every tag that a program can use.
const EPOCH_TAG: u32 = 1 << 31;

counted! { tracer;
    Win_create(base: Word, size: Word, unit: Count, info: Word, comm: Word, window: Handles) []
        { tracer.agree(comm); } { tracer.made(window, comm); }
    Win_allocate(size: Word, unit: Count, info: Word, comm: Word, base: Word, window: Handles) []
        { tracer.agree(comm); } { tracer.made(window, comm); }
    Win_allocate_shared(size: Word, unit: Count, info: Word, comm: Word, base: Word,
            window: Handles) []
        { tracer.agree(comm); } { tracer.made(window, comm); }
    Put(data: Word, count: Count, datatype: Word, target: i32, at: Word, other_count: Count,
            other_type: Word, window: Word) [Message(elements(count, datatype))]
        { tracer.put(bytes(count, datatype), target, window); } {}
    Rput(data: Word, count: Count, datatype: Word, target: i32, at: Word, other_count: Count,
            other_type: Word, window: Word, request: Word) [Message(elements(count, datatype))]
        { tracer.put(bytes(count, datatype), target, window); } {}
    Accumulate(data: Word, count: Count, datatype: Word, target: i32, at: Word, other_count: Count,
            other_type: Word, op: Word, window: Word) [Message(elements(count, datatype))]
        { tracer.put(bytes(count, datatype), target, window); } {}
    Raccumulate(data: Word, count: Count, datatype: Word, target: i32, at: Word, other_count: Count,
            other_type: Word, op: Word, window: Word, request: Word)
                [Message(elements(count, datatype))]
        { tracer.put(bytes(count, datatype), target, window); } {}
    Get(into: Word, count: Count, datatype: Word, target: i32, at: Word, other_count: Count,
            other_type: Word, window: Word) [Message(elements(count, datatype))]
        { tracer.get(bytes(count, datatype), target, window, false); } {}
    Rget(into: Word, count: Count, datatype: Word, target: i32, at: Word, other_count: Count,
            other_type: Word, window: Word, request: Word) [Message(elements(count, datatype))]
        { tracer.get(bytes(count, datatype), target, window, true); } {}
    Get_accumulate(data: Word, count: Count, datatype: Word, into: Word, result_count: Count,
            result_type: Word, target: i32, at: Word, other_count: Count, other_type: Word,
                    op: Word, window: Word) [Message(elements(result_count, result_type))]
        { tracer.get(bytes(result_count, result_type), target, window, false); } {}
    Rget_accumulate(data: Word, count: Count, datatype: Word, into: Word, result_count: Count,
            result_type: Word, target: i32, at: Word, other_count: Count, other_type: Word,
                    op: Word, window: Word, request: Word)
                        [Message(elements(result_count, result_type))]
        { tracer.get(bytes(result_count, result_type), target, window, true); } {}
}

mpi! { tracer;
    Win_create_dynamic(info: Word, comm: Word, window: Handles) [] { tracer.agree(comm); }
        { tracer.made(window, comm); }
    Win_free(window: Handles) []
        { let handle = tracer.abi.handle(window); tracer.fence(handle); }
        { tracer.comms.attached.remove(&handle); }
    Fetch_and_op(data: Word, into: Word, datatype: Word, target: i32, at: Word, op: Word,
            window: Word) [Message(elements(1, datatype))]
        { tracer.get(bytes(1, datatype), target, window, false); } {}
    Compare_and_swap(data: Word, compare: Word, into: Word, datatype: Word, target: i32, at: Word,
            window: Word) [Message(elements(1, datatype))]
        { tracer.get(bytes(1, datatype), target, window, false); } {}
    Win_fence(promises: i32, window: Word) [] { tracer.fence(window); } {}
    Win_lock(kind: i32, target: i32, promises: i32, window: Word) []
        { tracer.get(0, target, window, true); } {}
    Win_unlock(target: i32, window: Word) []
        { tracer.toward(target, window, |peer| Op::Flush { peer }); } {}
    Win_flush(target: i32, window: Word) []
        { tracer.toward(target, window, |peer| Op::Flush { peer }); } {}
    Win_flush_local(target: i32, window: Word) []
        { tracer.toward(target, window, |peer| Op::Flush { peer }); } {}
    Win_lock_all(promises: i32, window: Word) [] {} {}
    Win_unlock_all(window: Word) [] { tracer.ops.push(Op::Flush { peer: ANY }); } {}
    Win_flush_all(window: Word) [] { tracer.ops.push(Op::Flush { peer: ANY }); } {}
    Win_flush_local_all(window: Word) [] { tracer.ops.push(Op::Flush { peer: ANY }); } {}
    Win_post(group: Word, promises: i32, window: Word) []
        { tracer.epoch(window, Epoch::Exposure, Some(group)); } {}
    Win_start(group: Word, promises: i32, window: Word) []
        { tracer.epoch(window, Epoch::Access, Some(group)); } {}
    Win_complete(window: Word) [] { tracer.epoch(window, Epoch::Access, None); } {}
    Win_wait(window: Word) [] { tracer.epoch(window, Epoch::Exposure, None); } {}
    Win_test(window: Word, flag: *mut i32) [] {}
        { if *flag != 0 { tracer.epoch(window, Epoch::Exposure, None); } }
}
