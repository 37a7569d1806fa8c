//! OpenSHMEM, as Open MPI provides it: a processing element is a rank of the whole job.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use super::abi::Word;
use super::call::Payload::Message;
use super::call::{Call, Payload, Size};
use super::function::Function;
use super::life_cycle;
use super::openings::Opening;
use crate::event::{ANY, Collective, Op};
use crate::trace::Tracer;
use crate::trace::comms::Comm;

unsafe extern "C" {
    fn __cxa_atexit(handler: extern "C" fn(), argument: usize, owner: usize) -> i32;
}

/// The first member, the logarithm of the stride and the size of an active set.
type Set = (i32, i32, i32);

static SETS: Mutex<BTreeMap<Set, Option<Comm>>> = Mutex::new(BTreeMap::new());

/// A program may leave its finalisation to `exit`.
extern "C" fn at_exit() {
    static FUNCTION: Function = Function::new("shmem_finalize", std::ptr::null());
    life_cycle::close(&FUNCTION, Opening::World);
}

unsafe fn start(function: &'static Function, real: impl FnOnce() -> i32) -> i32 {
    let code = life_cycle::start(function, real, |_| Opening::World);
    __cxa_atexit(at_exit, 0, 0);
    code
}

stand_in!(FUNCTION, real, "shmem_init", () -> (), {
    start(&FUNCTION, || { real(); 0 });
});

stand_in!(FUNCTION, real, "start_pes", (count: i32) -> (), {
    start(&FUNCTION, || { real(count); 0 });
});

stand_in!(FUNCTION, real, "shmem_init_thread", (level: i32, given: Word) -> i32, {
    start(&FUNCTION, || real(level, given))
});

stand_in!(FUNCTION, real, "shmem_finalize", () -> (), {
    let Some(call) = Call::enter(&FUNCTION) else { return real() };
    life_cycle::close(&FUNCTION, Opening::World);
    real();
    call.leave(Payload::Nothing, true);
});

/// A put or get of so many bytes.
fn message(bytes: usize) -> Payload {
    Message(Size::Bytes(bytes as u64))
}

impl Tracer {
    fn store(&mut self, bytes: usize, pe: i32, blocking: bool) {
        let op = |peer| Op::Put { peer, bytes: bytes as u64, blocking };
        self.ops.extend(self.comms.world.peer(pe).map(op));
    }

    fn load(&mut self, bytes: usize, pe: i32, blocking: bool) {
        let op = |peer| Op::Get { peer, bytes: bytes as u64, blocking };
        self.ops.extend(self.comms.world.peer(pe).map(op));
    }

    fn quiet(&mut self) {
        self.ops.push(Op::Flush { peer: ANY });
    }

    fn sync_all(&mut self) {
        self.ops.push(self.comms.world.barrier());
    }

    /// Plans a collective of an active set. `root` counts within the set.
    fn among(&mut self, set: Set, kind: Collective, root: i32, bytes: usize) {
        let (first, stride, size) = set;
        let mut sets = SETS.lock().unwrap_or_else(PoisonError::into_inner);
        let members = || (0..size).map(|index| (first + (index << stride)) as u32).collect();
        let comm = sets.entry(set).or_insert_with(|| self.define_comm(members(), Vec::new()));
        let op = |comm: &Comm| comm.collective(kind, comm.peer(root).unwrap_or(ANY), bytes as u64);
        self.ops.push(comm.as_ref().map_or(Op::Unmodelled, op));
    }
}

/// Wraps each function `shmem_` + the parts of its name. A transfer gives its payload in brackets.
macro_rules! shmem {
    ($tracer:ident;
            $([$($part:expr),*] $args:tt -> $type:ty $([$payload:expr])? $plan:block)*) => {$(
        wrapper!($tracer, concat!("shmem_", $($part),*), $args -> $type, never_fails,
                 [$($payload)?] { $plan; } {});
    )*};
}

fn never_fails<T>(_result: &T) -> bool {
    true
}

/// The same, with and without a context.
macro_rules! with_contexts {
    ($tracer:ident;
            $([$($part:expr),*] ($($args:tt)*) -> $type:ty $([$payload:expr])? $plan:block)*) => {
        shmem! { $tracer; $(
            [$($part),*]($($args)*) -> $type $([$payload])? $plan
            ["ctx_", $($part),*](context: Word, $($args)*) -> $type $([$payload])? $plan
        )* }
    };
}

/// Block transfers, named `$head put $tail`, of elements of `$size` bytes.
macro_rules! blocks {
    ($($head:expr, $tail:expr, $size:expr);*) => {$(
        with_contexts! { tracer;
            [$head, "put", $tail](to: Word, from: Word, count: usize, pe: i32) -> ()
                [message(count * $size)]
                { tracer.store(count * $size, pe, true) }
            [$head, "get", $tail](to: Word, from: Word, count: usize, pe: i32) -> ()
                [message(count * $size)]
                { tracer.load(count * $size, pe, true) }
            [$head, "put", $tail, "_nbi"](to: Word, from: Word, count: usize, pe: i32) -> ()
                [message(count * $size)]
                { tracer.store(count * $size, pe, false) }
            [$head, "get", $tail, "_nbi"](to: Word, from: Word, count: usize, pe: i32) -> ()
                [message(count * $size)]
                { tracer.load(count * $size, pe, false) }
        }
    )*};
}

/// Block transfers and their strided forms.
macro_rules! strided {
    ($($head:expr, $tail:expr, $size:expr);*) => {$(
        blocks!($head, $tail, $size);
        with_contexts! { tracer;
            [$head, "iput", $tail](to: Word, from: Word, to_step: Word, from_step: Word, count: usize,
                    pe: i32) -> () [message(count * $size)]
                { tracer.store(count * $size, pe, true) }
            [$head, "iget", $tail](to: Word, from: Word, to_step: Word, from_step: Word, count: usize,
                    pe: i32) -> () [message(count * $size)]
                { tracer.load(count * $size, pe, true) }
        }
    )*};
}

/// Calls on one element, by shape: store a value, store none, fetch, and fetch with one or two.
macro_rules! elements {
    ($family:ident, $types:tt, $names:tt) => { elements!(@ $family, $names, $types); };
    (@ $family:ident, $names:tt, [$($head:literal $type:ty),*]) => {
        $(elements!(@@ $family, $head, $type, $names);)*
    };
    (@@ $family:ident, $head:literal, $type:ty,
     {[$($store:literal)*] [$($bump:literal)*] [$($fetch:literal)*] [$($swap:literal)*] [$($compare:literal)*]}) => {
        $family! { tracer;
            $([$head, $store](to: Word, value: $type, pe: i32) -> () [message(size_of::<$type>())]
                { tracer.store(size_of::<$type>(), pe, false) })*
            $([$head, $bump](to: Word, pe: i32) -> () [message(size_of::<$type>())]
                { tracer.store(size_of::<$type>(), pe, false) })*
            $([$head, $fetch](from: Word, pe: i32) -> $type [message(size_of::<$type>())]
                { tracer.load(size_of::<$type>(), pe, true) })*
            $([$head, $swap](at: Word, value: $type, pe: i32) -> $type [message(size_of::<$type>())]
                { tracer.load(size_of::<$type>(), pe, true) })*
            $([$head, $compare](at: Word, old: $type, new: $type,
                    pe: i32) -> $type [message(size_of::<$type>())]
                { tracer.load(size_of::<$type>(), pe, true) })*
        }
    };
}

macro_rules! typed {
    ($($head:literal $type:ty),*) => {
        strided!($($head, "", size_of::<$type>());*);
        elements!(with_contexts, [$($head $type),*], {["p"] [] ["g"] [] []});
    };
}

typed!("char_" i8, "schar_" i8, "uchar_" u8, "short_" i16, "ushort_" u16, "int_" i32, "uint_" u32,
       "long_" i64, "ulong_" u64, "longlong_" i64, "ulonglong_" u64, "float_" f32, "double_" f64,
       "int8_" i8, "int16_" i16, "int32_" i32, "int64_" i64, "uint8_" u8, "uint16_" u16,
       "uint32_" u32, "uint64_" u64, "size_" u64, "ptrdiff_" i64);
strided!("", "8", 1; "", "16", 2; "", "32", 4; "", "64", 8; "", "128", 16; "longdouble_", "", 16);
blocks!("", "mem", size_of::<u8>());
elements!(with_contexts,
    ["int_" i32, "long_" i64, "longlong_" i64, "uint_" u32, "ulong_" u64, "ulonglong_" u64,
     "int32_" i32, "int64_" i64, "uint32_" u32, "uint64_" u64],
    {["atomic_set" "atomic_add" "atomic_and" "atomic_or" "atomic_xor"] ["atomic_inc"]
     ["atomic_fetch" "atomic_fetch_inc"]
     ["atomic_swap" "atomic_fetch_add" "atomic_fetch_and" "atomic_fetch_or" "atomic_fetch_xor"]
     ["atomic_compare_swap"]});
elements!(with_contexts, ["float_" f32, "double_" f64],
        {["atomic_set"] [] ["atomic_fetch"] ["atomic_swap"] []});
elements!(shmem, ["int_" i32, "long_" i64, "longlong_" i64],
    {["set" "add"] ["inc"] ["fetch" "finc"] ["swap" "fadd"] ["cswap"]});
elements!(shmem, ["float_" f32, "double_" f64], {["set"] [] ["fetch"] ["swap"] []});

macro_rules! reductions {
    ($names:tt $($head:literal $size:literal),*) => { $(reductions!(@ $head $size $names);)* };
    (@ $head:literal $size:literal [$($name:literal)*]) => {
        shmem! { tracer; $(
            [$head, $name, "_to_all"](to: Word, from: Word, count: i32, first: i32, stride: i32,
                    size: i32, work: Word, sync: Word)
                -> () { tracer.among((first, stride, size), Collective::Allreduce, -1,
                        count.max(0) as usize * $size) }
        )* }
    };
}

reductions!(["and" "or" "xor" "max" "min"] "short_" 2, "int_" 4, "long_" 8, "longlong_" 8);
reductions!(["max" "min"] "float_" 4, "double_" 8, "longdouble_" 16);
reductions!(["sum" "prod"] "short_" 2, "int_" 4, "long_" 8, "longlong_" 8, "float_" 4, "double_" 8,
            "longdouble_" 16, "complexf_" 8, "complexd_" 16);

macro_rules! collectives {
    ($($bits:literal $size:literal),*) => {$(
        shmem! { tracer;
            ["broadcast", $bits](to: Word, from: Word, count: usize, root: i32, first: i32,
                    stride: i32, size: i32, sync: Word)
                -> () { tracer.among((first, stride, size), Collective::Bcast, root,
                        count * $size) }
            ["fcollect", $bits](to: Word, from: Word, count: usize, first: i32, stride: i32,
                    size: i32, sync: Word)
                -> () { tracer.among((first, stride, size), Collective::Allgather, -1,
                        count * $size) }
            ["alltoall", $bits](to: Word, from: Word, count: usize, first: i32, stride: i32,
                    size: i32, sync: Word)
                -> () { tracer.among((first, stride, size), Collective::Alltoall, -1,
                        count * $size) }
            ["alltoalls", $bits](to: Word, from: Word, to_step: Word, from_step: Word, count: usize, first: i32,
                    stride: i32, size: i32, sync: Word)
                -> () { tracer.among((first, stride, size), Collective::Alltoall, -1,
                        count * $size) }
            ["collect", $bits](to: Word, from: Word, count: usize, first: i32, stride: i32,
                    size: i32, sync: Word)
                -> () { tracer.ops.push(Op::Unmodelled) }
        }
    )*};
}

collectives!("32" 4, "64" 8);

/// Waits for a change that a put makes: the trace does not know which put.
macro_rules! waits {
    ($($head:literal)*) => {
        shmem! { tracer; $(
            [$head, "wait_until"](at: Word, how: i32, value: Word) -> ()
                { tracer.ops.push(Op::Unmodelled) }
            [$head, "wait"](at: Word, value: Word) -> () { tracer.ops.push(Op::Unmodelled) }
        )* }
    };
}

waits!("" "short_" "ushort_" "int_" "uint_" "long_" "ulong_" "longlong_" "ulonglong_" "int32_" "int64_"
       "uint32_" "uint64_" "size_" "ptrdiff_");

shmem! { tracer;
    ["quiet"]() -> () { tracer.quiet() }
    ["ctx_quiet"](context: Word) -> () { tracer.quiet() }
    ["fence"]() -> () {}
    ["barrier_all"]() -> () { tracer.quiet(); tracer.sync_all() }
    ["sync_all"]() -> () { tracer.sync_all() }
    ["barrier"](first: i32, stride: i32, size: i32, sync: Word) -> ()
        { tracer.quiet(); tracer.among((first, stride, size), Collective::Barrier, -1, 0) }
    ["sync"](first: i32, stride: i32, size: i32, sync: Word) -> ()
        { tracer.among((first, stride, size), Collective::Barrier, -1, 0) }
    ["malloc"](size: Word) -> Word { tracer.sync_all() }
    ["calloc"](count: Word, size: Word) -> Word { tracer.sync_all() }
    ["align"](alignment: Word, size: Word) -> Word { tracer.sync_all() }
    ["realloc"](block: Word, size: Word) -> Word { tracer.sync_all() }
    ["free"](block: Word) -> () { tracer.sync_all() }
    ["set_lock"](lock: Word) -> () { tracer.ops.push(Op::Unmodelled) }
    ["clear_lock"](lock: Word) -> () { tracer.ops.push(Op::Unmodelled) }
    ["test_lock"](lock: Word) -> i32 { tracer.ops.push(Op::Unmodelled) }
}
