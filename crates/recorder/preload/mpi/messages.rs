//! Point-to-point calls.

use std::ptr::null_mut;

use super::abi::{Handles, Statuses, Word, bytes, trace_tag};
use super::call::Payload::{Message, Room};
use super::call::elements;
use crate::event::{ANY, Mode, Op, Outcome};
use crate::trace::Tracer;
use crate::trace::comms::Comm;
use crate::trace::requests::Slot;

impl Tracer {
    /// Plans a send, unless it is to nobody.
    unsafe fn send(&mut self, mode: Mode, bytes: u64, to: i32, tag: i32, comm: Word) {
        if let Some(comm) = self.comm(comm)
            && let Some(peer) = comm.peer(to)
        {
            self.ops.push(Op::Send {
                comm: comm.number,
                peer,
                tag: trace_tag(tag),
                bytes,
                mode,
                request: 0,
            });
        }
    }

    /// The communicator and the job's rank that a receive names, unless that is nobody.
    unsafe fn source(&mut self, from: i32, comm: Word) -> Option<(Comm, u32)> {
        let comm = self.comm(comm)?;
        let peer = if from == self.abi.any_source { ANY } else { comm.peer(from)? };
        Some((comm, peer))
    }

    /// Plans a receive, and returns its communicator unless it is from nobody.
    unsafe fn recv(&mut self, from: i32, tag: i32, comm: Word) -> Option<Comm> {
        let (comm, peer) = self.source(from, comm)?;
        self.ops.push(Op::Recv {
            comm: comm.number,
            peer,
            tag: trace_tag(tag),
            bytes: 0,
            request: 0,
        });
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
        self.ops.push(Op::Probe { comm: comm.number, peer, tag: trace_tag(tag) });
        Some(comm)
    }

    /// Fills in the planned receive or probe from the status that it gave.
    unsafe fn received(&mut self, comm: Option<Comm>, status: Statuses) {
        let Outcome::Received { peer: from, tag: with, bytes: size } =
            self.outcome(comm.as_ref(), status)
        else {
            return;
        };
        match self.ops.last_mut() {
            Some(Op::Recv { peer, tag, bytes, .. }) => (*peer, *tag, *bytes) = (from, with, size),
            Some(Op::Probe { peer, tag, .. }) => (*peer, *tag) = (from, with),
            _ => {}
        }
    }

    /// Plans the wait for the receiving half of a `Sendrecv`.
    unsafe fn irecv_ended(&mut self, slot: Slot, status: Statuses) {
        let outcome = self.outcome(slot.receives_in.as_ref(), status);
        self.wait_for(slot, outcome);
    }
}

/// Wraps the blocking, nonblocking and persistent send of each mode.
macro_rules! sends {
    ($($mode:ident: $blocking:ident $nonblocking:ident $persistent:ident),*) => {$(
        counted! { tracer;
            $blocking(data: Word, count: Count, datatype: Word, to: i32, tag: i32, comm: Word)
                [Message(elements(count, datatype))]
                { tracer.send(Mode::$mode, bytes(count, datatype), to, tag, comm); } {}
            $nonblocking(data: Word, count: Count, datatype: Word, to: i32, tag: i32, comm: Word,
                    request: Handles) [Message(elements(count, datatype))]
                { tracer.send(Mode::$mode, bytes(count, datatype), to, tag, comm);
                  let slot = tracer.nonblocking(); }
                { tracer.opened(request, slot); }
            $persistent(data: Word, count: Count, datatype: Word, to: i32, tag: i32, comm: Word,
                    request: Handles) []
                { tracer.send(Mode::$mode, bytes(count, datatype), to, tag, comm);
                  let op = tracer.ops.pop(); }
                { tracer.persist(request, op, None); }
        }
    )*};
}

sends!(Standard: Send Isend Send_init, Synchronous: Ssend Issend Ssend_init,
       Buffered: Bsend Ibsend Bsend_init, Ready: Rsend Irsend Rsend_init);

counted! { tracer;
    Recv(data: Word, count: Count, datatype: Word, from: i32, tag: i32, comm: Word,
            status: Statuses) [Room(elements(count, datatype))]
        { let _room = tracer.watch(0, null_mut(), 1, &mut status);
          let receives_in = tracer.recv(from, tag, comm); }
        { tracer.received(receives_in, status); }
    Irecv(data: Word, count: Count, datatype: Word, from: i32, tag: i32, comm: Word,
            request: Handles) [Room(elements(count, datatype))]
        { let slot = tracer.irecv(from, tag, comm); } { tracer.opened(request, slot); }
    Recv_init(data: Word, count: Count, datatype: Word, from: i32, tag: i32, comm: Word,
            request: Handles) []
        { let receives_in = tracer.recv(from, tag, comm); let op = tracer.ops.pop(); }
        { tracer.persist(request, op, receives_in); }
    Sendrecv(data: Word, count: Count, datatype: Word, to: i32, tag: i32, into: Word, room: Count,
            room_type: Word, from: i32, from_tag: i32, comm: Word, status: Statuses)
                [Message(elements(count, datatype))]
        { let _room = tracer.watch(0, null_mut(), 1, &mut status);
          let slot = tracer.irecv(from, from_tag, comm);
          tracer.send(Mode::Standard, bytes(count, datatype), to, tag, comm); }
        { tracer.irecv_ended(slot, status); }
    Sendrecv_replace(data: Word, count: Count, datatype: Word, to: i32, tag: i32, from: i32,
            from_tag: i32, comm: Word, status: Statuses) [Message(elements(count, datatype))]
        { let _room = tracer.watch(0, null_mut(), 1, &mut status);
          let slot = tracer.irecv(from, from_tag, comm);
          tracer.send(Mode::Standard, bytes(count, datatype), to, tag, comm); }
        { tracer.irecv_ended(slot, status); }
    Mrecv(data: Word, count: Count, datatype: Word, message: Word, status: Word)
        [Room(elements(count, datatype))] {} {}
}

// A matched probe takes its message out of the queue, so it is recorded as the receive.
mpi! { tracer;
    Probe(from: i32, tag: i32, comm: Word, status: Statuses) []
        { let _room = tracer.watch(0, null_mut(), 1, &mut status);
          let receives_in = tracer.probe(from, tag, comm); }
        { tracer.received(receives_in, status); }
    Iprobe(from: i32, tag: i32, comm: Word, flag: *mut i32, status: Statuses) []
        { let _room = tracer.watch(0, null_mut(), 1, &mut status); }
        { if *flag != 0 { let receives_in = tracer.probe(from, tag,
          comm); tracer.received(receives_in, status); } }
    Mprobe(from: i32, tag: i32, comm: Word, message: Word, status: Statuses) []
        { let _room = tracer.watch(0, null_mut(), 1, &mut status);
          let receives_in = tracer.recv(from, tag, comm); }
        { tracer.received(receives_in, status); }
    Improbe(from: i32, tag: i32, comm: Word, flag: *mut i32, message: Word, status: Statuses) []
        { let _room = tracer.watch(0, null_mut(), 1, &mut status); }
        { if *flag != 0 { let receives_in = tracer.recv(from, tag,
          comm); tracer.received(receives_in, status); } }
}
