//! Point-to-point calls.

use std::ptr::null_mut;

use crate::abi::{Handles, Statuses, Word, bytes};
use crate::comms::Comm;
use crate::event::{ANY, Mode, Op, Outcome};
use crate::recorder::Recorder;
use crate::requests::Slot;

impl Recorder {
    unsafe fn send(&mut self, mode: Mode, bytes: u64, to: i32, tag: i32, comm: Word) {
        if let Some(comm) = self.comm(comm)
            && let Some(peer) = comm.peer(to)
        {
            self.ops.push(Op::Send {
                comm: comm.number,
                peer,
                tag: tag as u32,
                bytes,
                mode,
                request: 0,
            });
        }
    }

    unsafe fn source(&mut self, from: i32, comm: Word) -> Option<(Comm, u32)> {
        let comm = self.comm(comm)?;
        let peer = if from == self.abi.any_source { ANY } else { comm.peer(from)? };
        Some((comm, peer))
    }

    /// Plans a receive, and returns its communicator unless it is from nobody.
    unsafe fn recv(&mut self, from: i32, tag: i32, comm: Word) -> Option<Comm> {
        let (comm, peer) = self.source(from, comm)?;
        self.ops.push(Op::Recv { comm: comm.number, peer, tag: tag as u32, bytes: 0, request: 0 });
        Some(comm)
    }

    unsafe fn irecv(&mut self, from: i32, tag: i32, comm: Word) -> Slot {
        let receives_in = self.recv(from, tag, comm);
        let mut slot = self.nonblocking();
        slot.receives_in = receives_in;
        slot
    }

    unsafe fn probe(&mut self, from: i32, tag: i32, comm: Word) -> Option<Comm> {
        let (comm, peer) = self.source(from, comm)?;
        self.ops.push(Op::Probe { comm: comm.number, peer, tag: tag as u32 });
        Some(comm)
    }

    /// Fills in the planned receive or probe from the status that it gave.
    unsafe fn received(&mut self, comm: Option<Comm>, status: Statuses) {
        let Outcome::Received { peer: p, tag: t, bytes: b } = self.outcome(comm.as_ref(), status)
        else {
            return;
        };
        match self.ops.last_mut() {
            Some(Op::Recv { peer, tag, bytes, .. }) => (*peer, *tag, *bytes) = (p, t, b),
            Some(Op::Probe { peer, tag, .. }) => (*peer, *tag) = (p, t),
            _ => {}
        }
    }

    unsafe fn irecv_ended(&mut self, slot: Slot, status: Statuses) {
        let outcome = self.outcome(slot.receives_in.as_ref(), status);
        self.wait_for(slot, outcome);
    }
}

/// Wraps the blocking, nonblocking and persistent send of each mode.
macro_rules! sends {
    ($($mode:ident: $blocking:ident $nonblocking:ident $persistent:ident),*) => {$(
        counted! { r;
            $blocking(data: Word, n: Count, of: Word, to: i32, tag: i32, comm: Word)
                { r.send(Mode::$mode, bytes(n, of), to, tag, comm); } {}
            $nonblocking(data: Word, n: Count, of: Word, to: i32, tag: i32, comm: Word, request: Handles)
                { r.send(Mode::$mode, bytes(n, of), to, tag, comm); let slot = r.nonblocking(); }
                { r.opened(request, slot); }
            $persistent(data: Word, n: Count, of: Word, to: i32, tag: i32, comm: Word, request: Handles)
                { r.send(Mode::$mode, bytes(n, of), to, tag, comm); let op = r.ops.pop(); }
                { r.persist(request, op, None); }
        }
    )*};
}

sends!(Standard: Send Isend Send_init, Synchronous: Ssend Issend Ssend_init,
       Buffered: Bsend Ibsend Bsend_init, Ready: Rsend Irsend Rsend_init);

counted! { r;
    Recv(data: Word, n: Count, of: Word, from: i32, tag: i32, comm: Word, status: Statuses)
        { let _room = r.watch(0, null_mut(), 1, &mut status); let c = r.recv(from, tag, comm); }
        { r.received(c, status); }
    Irecv(data: Word, n: Count, of: Word, from: i32, tag: i32, comm: Word, request: Handles)
        { let slot = r.irecv(from, tag, comm); } { r.opened(request, slot); }
    Recv_init(data: Word, n: Count, of: Word, from: i32, tag: i32, comm: Word, request: Handles)
        { let c = r.recv(from, tag, comm); let op = r.ops.pop(); } { r.persist(request, op, c); }
    Sendrecv(data: Word, n: Count, of: Word, to: i32, tag: i32, into: Word, room: Count, room_of: Word,
             from: i32, from_tag: i32, comm: Word, status: Statuses)
        { let _room = r.watch(0, null_mut(), 1, &mut status);
          let slot = r.irecv(from, from_tag, comm);
          r.send(Mode::Standard, bytes(n, of), to, tag, comm); }
        { r.irecv_ended(slot, status); }
    Sendrecv_replace(data: Word, n: Count, of: Word, to: i32, tag: i32, from: i32, from_tag: i32,
                     comm: Word, status: Statuses)
        { let _room = r.watch(0, null_mut(), 1, &mut status);
          let slot = r.irecv(from, from_tag, comm);
          r.send(Mode::Standard, bytes(n, of), to, tag, comm); }
        { r.irecv_ended(slot, status); }
    Mrecv(data: Word, n: Count, of: Word, message: Word, status: Word) {} {}
}

// A matched probe takes its message out of the queue, so it is recorded as the receive.
mpi! { r;
    Probe(from: i32, tag: i32, comm: Word, status: Statuses)
        { let _room = r.watch(0, null_mut(), 1, &mut status); let c = r.probe(from, tag, comm); }
        { r.received(c, status); }
    Iprobe(from: i32, tag: i32, comm: Word, flag: *mut i32, status: Statuses)
        { let _room = r.watch(0, null_mut(), 1, &mut status); }
        { if *flag != 0 { let c = r.probe(from, tag, comm); r.received(c, status); } }
    Mprobe(from: i32, tag: i32, comm: Word, message: Word, status: Statuses)
        { let _room = r.watch(0, null_mut(), 1, &mut status); let c = r.recv(from, tag, comm); }
        { r.received(c, status); }
    Improbe(from: i32, tag: i32, comm: Word, flag: *mut i32, message: Word, status: Statuses)
        { let _room = r.watch(0, null_mut(), 1, &mut status); }
        { if *flag != 0 { let c = r.recv(from, tag, comm); r.received(c, status); } }
}
