//! MPI-IO. A nonblocking or split access is traced whole, where it begins.

use std::ffi::c_char;

use super::abi::{Word, bytes};
use super::call::Payload::{Access, OnFile, Opening};
use super::call::elements;
use crate::event::{FileOp, Op};
use crate::trace::Tracer;
use crate::trace::comms::Comm;

/// How the ranks of a file take part in an access.
#[derive(Clone, Copy, PartialEq)]
enum Sharing {
    /// The rank makes it by itself.
    Independent,
    /// All ranks make it, and none waits for the others in this call.
    Split,
    /// All ranks make it, and it ends when all have done theirs.
    Together,
}

impl Tracer {
    fn file(&mut self, op: FileOp, bytes: u64) {
        self.ops.push(Op::File { op, bytes });
    }

    /// Plans the wait for all the ranks of a file.
    fn meet(&mut self, file: Word) {
        self.ops.extend(self.comms.attached.get(&file).map(Comm::barrier));
    }

    fn access(&mut self, op: FileOp, bytes: u64, file: Word, sharing: Sharing) {
        self.file(op, bytes);
        if sharing == Sharing::Together {
            self.meet(file);
        }
    }
}

/// Wraps reads or writes. The lists hold calls at the file's position and at an offset; `$last` is
/// the status or request, if they have one.
macro_rules! accesses {
    ($op:ident, $sharing:ident, $last:tt, [$($here:ident)*], [$($at:ident)*]) => {
        $(accesses!(@ $op, $sharing, $here, (), $last);)*
        $(accesses!(@ $op, $sharing, $at, (at), $last);)*
    };
    (@ $op:ident, $sharing:ident, $name:ident, ($($at:ident)?), ($($last:ident)?)) => {
        counted! { tracer;
            $name(file: Word, $($at: i64,)? data: Word, count: Count, datatype: Word $(,
                    $last: Word)?)
                [Access { file, size: elements(count, datatype),
                        is_collective: Sharing::$sharing != Sharing::Independent }]
                { tracer.access(FileOp::$op, bytes(count, datatype), file, Sharing::$sharing); } {}
        }
    };
}

accesses!(Read, Together, (status), [File_read_all File_read_ordered], [File_read_at_all]);
accesses!(Write, Together, (status), [File_write_all File_write_ordered], [File_write_at_all]);
accesses!(Read, Split, (), [File_read_all_begin File_read_ordered_begin], [File_read_at_all_begin]);
accesses!(Write, Split, (), [File_write_all_begin File_write_ordered_begin],
        [File_write_at_all_begin]);
accesses!(Read, Split, (request), [File_iread_all], [File_iread_at_all]);
accesses!(Write, Split, (request), [File_iwrite_all], [File_iwrite_at_all]);
accesses!(Read, Independent, (status),
          [File_read File_read_shared File_iread File_iread_shared], [File_read_at File_iread_at]);
accesses!(Write, Independent, (status),
          [File_write File_write_shared File_iwrite File_iwrite_shared],
                  [File_write_at File_iwrite_at]);

// A file's handle is a pointer in every interface.
mpi! { tracer;
    File_open(comm: Word, name: *const c_char, mode: i32, info: Word, file: *mut Word)
        [Opening { name, file }]
        { tracer.file(FileOp::Open, 0); tracer.agree(comm); }
        { tracer.attach(*file, comm); }
    File_close(file: *mut Word) [OnFile(file.as_ref().copied().unwrap_or(0))]
        { let handle = *file; tracer.access(FileOp::Close, 0, handle, Sharing::Together); }
        { tracer.comms.attached.remove(&handle); }
    File_sync(file: Word) [OnFile(file)]
        { tracer.access(FileOp::Sync, 0, file, Sharing::Together); } {}
    File_set_view(file: Word, at: i64, element: Word, layout: Word, format: Word, info: Word)
        [OnFile(file)] { tracer.meet(file); } {}
    File_set_size(file: Word, size: i64) [OnFile(file)]
        { tracer.access(FileOp::Stat, 0, file, Sharing::Together); } {}
    File_preallocate(file: Word, size: i64) [OnFile(file)]
        { tracer.access(FileOp::Stat, 0, file, Sharing::Together); } {}
    File_get_size(file: Word, size: Word) [OnFile(file)] { tracer.file(FileOp::Stat, 0); } {}
    File_delete(name: Word, info: Word) [OnFile(0)] { tracer.file(FileOp::Stat, 0); } {}
}
