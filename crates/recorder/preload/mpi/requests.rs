//! Requests: numbering them, and noting which ones a wait or a test ended.

use super::abi::{Handles, Statuses, Word};
use crate::event::{Op, Outcome};
use crate::trace::Tracer;
use crate::trace::comms::Comm;
use crate::trace::requests::{Persistent, Slot};

/// The handles given to a wait or a test, as they were before it overwrote them.
pub struct Watched {
    handles: Vec<(usize, Word)>,
    /// Stands in for statuses that the program ignores.
    _statuses: Vec<[u64; 4]>,
}

impl Tracer {
    /// Makes the operation that was planned last a nonblocking one.
    pub fn nonblocking(&mut self) -> Slot {
        let Some(number) = self.ops.last_mut().and_then(Op::request_mut) else {
            return Slot::default();
        };
        *number = self.requests.spare.pop().unwrap_or_else(|| {
            self.requests.highest += 1;
            self.requests.highest
        });
        Slot { number: *number, ..Slot::default() }
    }

    /// Ties a slot to the handle that the library put at `request`.
    pub unsafe fn opened(&mut self, request: Handles, slot: Slot) {
        let (address, handle) = self.abi.handle_at(request, 0);
        self.requests.age += 1;
        self.requests.open.insert((handle, self.requests.age), Slot { address, ..slot });
    }

    /// Plans the wait for a slot that the program never sees.
    pub fn wait_for(&mut self, slot: Slot, outcome: Outcome) {
        if slot.number != 0 {
            self.ops.push(Op::Wait { request: slot.number, outcome });
            self.requests.spare.push(slot.number);
        }
    }

    /// Keeps `op` for each time that the persistent request at `request` is started.
    pub unsafe fn persist(&mut self, request: Handles, op: Option<Op>, receives_in: Option<Comm>) {
        self.requests.persistent.insert(self.abi.handle(request), Persistent { op, receives_in });
    }

    /// Plans the operations of persistent requests. One of an unknown kind is marked so.
    unsafe fn start(&mut self, handles: &[(usize, Word)]) -> Vec<(Handles, Slot)> {
        let mut slots = Vec::new();
        for &(address, handle) in handles {
            match self.requests.persistent.get(&handle).cloned() {
                Some(Persistent { op: Some(op), receives_in }) => {
                    self.ops.push(op);
                    slots.push((address as Handles, Slot { receives_in, ..self.nonblocking() }));
                }
                Some(Persistent { op: None, .. }) => {}
                None => self.ops.push(Op::Unmodelled),
            }
        }
        slots
    }

    /// Starting may replace a persistent request's handle, so each is filed again.
    unsafe fn started(&mut self, before: Vec<(usize, Word)>, slots: Vec<(Handles, Slot)>) {
        let mut moved = Vec::new();
        for (address, old) in before {
            if let Some(persistent) = self.requests.persistent.remove(&old) {
                moved.push((self.abi.handle(address as Handles), persistent));
            }
        }
        self.requests.persistent.extend(moved);
        for (request, slot) in slots {
            self.opened(request, slot);
        }
    }

    /// The address and the value of each handle of an array.
    unsafe fn handles(&self, count: i32, requests: Handles) -> Vec<(usize, Word)> {
        (0..count.max(0) as usize).map(|index| self.abi.handle_at(requests, index)).collect()
    }

    /// Copies `count` handles, and makes sure that there is room for `room` statuses.
    pub unsafe fn watch(
        &self,
        count: i32,
        requests: Handles,
        room: i32,
        statuses: &mut Statuses,
    ) -> Watched {
        let mut own = Vec::new();
        if self.abi.ignored(*statuses) && room > 0 {
            own = vec![[0; 4]; room as usize];
            *statuses = own.as_mut_ptr().cast();
        }
        Watched { handles: self.handles(count, requests), _statuses: own }
    }

    /// Says that the call blocks until watched requests end.
    fn block_on(&mut self, watched: &Watched) {
        let mut keys: Vec<_> =
            watched.handles.iter().filter_map(|&h| self.requests.find(h)).collect();
        keys.sort_unstable();
        keys.dedup();
        let numbers = keys.iter().map(|key| self.requests.open[key].number).filter(|&n| n != 0);
        self.awaited.extend(numbers.map(|request| Op::Wait { request, outcome: Outcome::Done }));
    }

    /// What a receive's status says, if a message came.
    pub unsafe fn outcome(&self, comm: Option<&Comm>, status: Statuses) -> Outcome {
        let Some(comm) = comm else { return Outcome::Done };
        let status = self.abi.status(status);
        let received = |peer| Outcome::Received { peer, tag: status.tag, bytes: status.bytes };
        comm.peer(status.source).map_or(Outcome::Done, received)
    }

    /// Notes that the watched request `index` ended with `status`.
    unsafe fn ended(&mut self, watched: &Watched, index: i32, status: Statuses) {
        let key =
            watched.handles.get(index as usize).and_then(|&handle| self.requests.find(handle));
        let Some(slot) = key.and_then(|key| self.requests.open.remove(&key)) else { return };
        let mut cancelled = 0i32;
        if slot.cancelled {
            pmpi!(Test_cancelled(status, &raw mut cancelled));
        }
        let outcome = self.outcome(slot.receives_in.as_ref(), status);
        self.wait_for(slot, if cancelled != 0 { Outcome::Cancelled } else { outcome });
    }

    /// Notes the end of `count` requests: those at `indexes`, or the first ones if that is null.
    unsafe fn all_ended(
        &mut self,
        watched: &Watched,
        count: i32,
        indexes: *mut i32,
        statuses: Statuses,
    ) {
        for at in 0..count.max(0) as usize {
            let index = if indexes.is_null() { at as i32 } else { *indexes.add(at) };
            self.ended(watched, index, self.abi.status_at(statuses, at));
        }
    }

    unsafe fn cancel(&mut self, request: Handles) {
        let key = self.requests.find(self.abi.handle_at(request, 0));
        if let Some(slot) = key.and_then(|key| self.requests.open.get_mut(&key)) {
            slot.cancelled = true;
        }
    }

    unsafe fn free(&mut self, request: Handles) {
        let handle = self.abi.handle_at(request, 0);
        self.requests.persistent.remove(&handle.1);
        if let Some(slot) =
            self.requests.find(handle).and_then(|key| self.requests.open.remove(&key))
        {
            let unwanted = slot.cancelled && slot.receives_in.is_some();
            self.wait_for(slot, if unwanted { Outcome::Cancelled } else { Outcome::Freed });
        }
    }
}

const IN_ORDER: *mut i32 = std::ptr::null_mut();

mpi! { tracer;
    Wait(request: Handles, status: Statuses) []
        { let watched = tracer.watch(1, request, 1, &mut status); tracer.block_on(&watched); }
        { tracer.ended(&watched, 0, status); }
    Waitall(count: i32, requests: Handles, statuses: Statuses) []
        { let watched = tracer.watch(count, requests, count, &mut statuses);
          tracer.block_on(&watched); }
        { tracer.all_ended(&watched, count, IN_ORDER, statuses); }
    Waitany(count: i32, requests: Handles, index: *mut i32, status: Statuses) []
        { let watched = tracer.watch(count, requests, 1, &mut status); tracer.block_on(&watched); }
        { tracer.ended(&watched, *index, status); }
    Waitsome(count: i32, requests: Handles, done: *mut i32, indexes: *mut i32, statuses: Statuses)
        []
        { let watched = tracer.watch(count, requests, count, &mut statuses);
          tracer.block_on(&watched); }
        { tracer.all_ended(&watched, *done, indexes, statuses); }
    Test(request: Handles, flag: *mut i32, status: Statuses) []
        { let watched = tracer.watch(1, request, 1, &mut status); }
        { if *flag != 0 { tracer.ended(&watched, 0, status); } }
    Testall(count: i32, requests: Handles, flag: *mut i32, statuses: Statuses) []
        { let watched = tracer.watch(count, requests, count, &mut statuses); }
        { if *flag != 0 { tracer.all_ended(&watched, count, IN_ORDER, statuses); } }
    Testany(count: i32, requests: Handles, index: *mut i32, flag: *mut i32, status: Statuses) []
        { let watched = tracer.watch(count, requests, 1, &mut status); }
        { if *flag != 0 { tracer.ended(&watched, *index, status); } }
    Testsome(count: i32, requests: Handles, done: *mut i32, indexes: *mut i32, statuses: Statuses)
        []
        { let watched = tracer.watch(count, requests, count, &mut statuses); }
        { tracer.all_ended(&watched, *done, indexes, statuses); }
    Start(request: Handles) []
        { let before = tracer.handles(1, request); let slots = tracer.start(&before); }
        { tracer.started(before, slots); }
    Startall(count: i32, requests: Handles) []
        { let before = tracer.handles(count, requests); let slots = tracer.start(&before); }
        { tracer.started(before, slots); }
    Cancel(request: Handles) [] { tracer.cancel(request); } {}
    Request_free(request: Handles) [] { tracer.free(request); } {}
}
