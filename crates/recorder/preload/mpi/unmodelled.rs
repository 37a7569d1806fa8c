//! Calls that communicate in ways that the trace cannot describe. They are counted and named.

use super::abi::Word;
use crate::event::Op;

/// No such call has more than thirteen arguments, all integers or pointers. Passing on more than
/// a function takes is harmless, so one signature serves them all.
macro_rules! unmodelled {
    ($($name:ident)*) => {
        mpi! { tracer; $(
            $name(a: Word, b: Word, c: Word, d: Word, e: Word, f: Word, g: Word, h: Word, i: Word,
                  j: Word, k: Word, l: Word, m: Word) [] { tracer.ops.push(Op::Unmodelled); } {}
        )* }
    };
}

unmodelled! {
    Comm_spawn Comm_spawn_multiple Comm_accept Comm_connect Comm_join
    Isendrecv Isendrecv_c Isendrecv_replace Isendrecv_replace_c Psend_init Precv_init
}
