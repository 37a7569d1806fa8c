//! MPI's windows: puts, gets, and the calls that synchronise them.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use crate::abi::{Handles, Word, bytes};
use crate::comms::Comm;
use crate::event::{ANY, Op};
use crate::recorder::Recorder;

/// For each window, the ranks of its open access epoch (`true`) and exposure epoch (`false`).
static EPOCHS: Mutex<BTreeMap<(Word, bool), Vec<u32>>> = Mutex::new(BTreeMap::new());

impl Recorder {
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
    unsafe fn epoch(&mut self, window: Word, access: bool, group: Option<Word>) {
        let mut epochs = EPOCHS.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (self.abi.key(window), access);
        if let Some(group) = group {
            epochs.insert(key, self.members(group).unwrap_or_default());
        } else if let (Some(ranks), Some(comm)) = (epochs.remove(&key), self.window(window)) {
            let (comm, mode) = (comm.number, crate::event::Mode::Buffered);
            self.ops.extend(access.then_some(Op::Flush { peer: ANY }));
            self.ops.extend(ranks.into_iter().map(|peer| match access {
                true => Op::Send { comm, peer, tag: EPOCH_TAG, bytes: 0, mode, request: 0 },
                false => Op::Recv { comm, peer, tag: EPOCH_TAG, bytes: 0, request: 0 },
            }));
        }
    }
}

/// Above every tag that a program can use.
const EPOCH_TAG: u32 = 1 << 31;

counted! { r;
    Win_create(base: Word, size: Word, unit: Count, info: Word, comm: Word, window: Handles)
        { r.agree(comm); } { r.made(window, comm); }
    Win_allocate(size: Word, unit: Count, info: Word, comm: Word, base: Word, window: Handles)
        { r.agree(comm); } { r.made(window, comm); }
    Win_allocate_shared(size: Word, unit: Count, info: Word, comm: Word, base: Word, window: Handles)
        { r.agree(comm); } { r.made(window, comm); }
    Put(data: Word, n: Count, of: Word, target: i32, at: Word, m: Count, m_of: Word, window: Word)
        { r.put(bytes(n, of), target, window); } {}
    Rput(data: Word, n: Count, of: Word, target: i32, at: Word, m: Count, m_of: Word, window: Word, request: Word)
        { r.put(bytes(n, of), target, window); } {}
    Accumulate(data: Word, n: Count, of: Word, target: i32, at: Word, m: Count, m_of: Word, op: Word, window: Word)
        { r.put(bytes(n, of), target, window); } {}
    Raccumulate(data: Word, n: Count, of: Word, target: i32, at: Word, m: Count, m_of: Word, op: Word,
                window: Word, request: Word)
        { r.put(bytes(n, of), target, window); } {}
    Get(into: Word, n: Count, of: Word, target: i32, at: Word, m: Count, m_of: Word, window: Word)
        { r.get(bytes(n, of), target, window, false); } {}
    Rget(into: Word, n: Count, of: Word, target: i32, at: Word, m: Count, m_of: Word, window: Word, request: Word)
        { r.get(bytes(n, of), target, window, true); } {}
    Get_accumulate(data: Word, n: Count, of: Word, into: Word, k: Count, k_of: Word, target: i32, at: Word,
                   m: Count, m_of: Word, op: Word, window: Word)
        { r.get(bytes(k, k_of), target, window, false); } {}
    Rget_accumulate(data: Word, n: Count, of: Word, into: Word, k: Count, k_of: Word, target: i32, at: Word,
                    m: Count, m_of: Word, op: Word, window: Word, request: Word)
        { r.get(bytes(k, k_of), target, window, true); } {}
}

mpi! { r;
    Win_create_dynamic(info: Word, comm: Word, window: Handles) { r.agree(comm); } { r.made(window, comm); }
    Win_free(window: Handles)
        { let handle = r.abi.handle(window); r.fence(handle); } { r.comms.attached.remove(&handle); }
    Fetch_and_op(data: Word, into: Word, of: Word, target: i32, at: Word, op: Word, window: Word)
        { r.get(bytes(1, of), target, window, false); } {}
    Compare_and_swap(data: Word, compare: Word, into: Word, of: Word, target: i32, at: Word, window: Word)
        { r.get(bytes(1, of), target, window, false); } {}
    Win_fence(promises: i32, window: Word) { r.fence(window); } {}
    Win_lock(kind: i32, target: i32, promises: i32, window: Word) { r.get(0, target, window, true); } {}
    Win_unlock(target: i32, window: Word) { r.toward(target, window, |peer| Op::Flush { peer }); } {}
    Win_flush(target: i32, window: Word) { r.toward(target, window, |peer| Op::Flush { peer }); } {}
    Win_flush_local(target: i32, window: Word) { r.toward(target, window, |peer| Op::Flush { peer }); } {}
    Win_lock_all(promises: i32, window: Word) {} {}
    Win_unlock_all(window: Word) { r.ops.push(Op::Flush { peer: ANY }); } {}
    Win_flush_all(window: Word) { r.ops.push(Op::Flush { peer: ANY }); } {}
    Win_flush_local_all(window: Word) { r.ops.push(Op::Flush { peer: ANY }); } {}
    Win_post(group: Word, promises: i32, window: Word) { r.epoch(window, false, Some(group)); } {}
    Win_start(group: Word, promises: i32, window: Word) { r.epoch(window, true, Some(group)); } {}
    Win_complete(window: Word) { r.epoch(window, true, None); } {}
    Win_wait(window: Word) { r.epoch(window, false, None); } {}
    Win_test(window: Word, flag: *mut i32) {} { if *flag != 0 { r.epoch(window, false, None); } }
}
