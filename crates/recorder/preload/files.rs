//! MPI-IO. A nonblocking or split access is recorded whole, where it begins.

use crate::abi::{Word, bytes};
use crate::comms::Comm;
use crate::event::{FileOp, Op};
use crate::recorder::Recorder;

impl Recorder {
    pub fn file(&mut self, op: FileOp, bytes: u64) {
        self.ops.push(Op::File { op, bytes });
    }

    /// Plans an operation that ends when all the ranks of `file` have done theirs, if `together`.
    fn access(&mut self, op: FileOp, bytes: u64, file: Word, together: bool) {
        self.file(op, bytes);
        self.ops.extend(self.comms.attached.get(&file).filter(|_| together).map(Comm::barrier));
    }
}

/// Wraps reads or writes. The lists hold calls at the file's position and at an offset; `$last` is
/// the status or request, if they have one.
macro_rules! accesses {
    ($op:ident, $together:literal, $last:tt, [$($here:ident)*], [$($at:ident)*]) => {
        $(accesses!(@ $op, $together, $here, (), $last);)*
        $(accesses!(@ $op, $together, $at, (at), $last);)*
    };
    (@ $op:ident, $together:literal, $name:ident, ($($at:ident)?), ($($last:ident)?)) => {
        counted! { r;
            $name(file: Word, $($at: i64,)? data: Word, n: Count, of: Word $(, $last: Word)?)
                { r.access(FileOp::$op, bytes(n, of), file, $together); } {}
        }
    };
}

accesses!(Read, true, (status), [File_read_all File_read_ordered], [File_read_at_all]);
accesses!(Write, true, (status), [File_write_all File_write_ordered], [File_write_at_all]);
accesses!(Read, false, (), [File_read_all_begin File_read_ordered_begin], [File_read_at_all_begin]);
accesses!(Write, false, (), [File_write_all_begin File_write_ordered_begin], [File_write_at_all_begin]);
accesses!(Read, false, (status),
          [File_read File_read_shared File_iread File_iread_shared File_iread_all],
          [File_read_at File_iread_at File_iread_at_all]);
accesses!(Write, false, (status),
          [File_write File_write_shared File_iwrite File_iwrite_shared File_iwrite_all],
          [File_write_at File_iwrite_at File_iwrite_at_all]);

// A file's handle is a pointer in both interfaces.
mpi! { r;
    File_open(comm: Word, name: Word, mode: i32, info: Word, file: *mut Word)
        { r.file(FileOp::Open, 0); r.agree(comm); } { r.attach(*file, comm); }
    File_close(file: *mut Word)
        { let handle = *file; r.access(FileOp::Close, 0, handle, true); } { r.comms.attached.remove(&handle); }
    File_sync(file: Word) { r.access(FileOp::Sync, 0, file, true); } {}
    File_set_view(file: Word, at: i64, element: Word, layout: Word, format: Word, info: Word)
        { let barrier = r.comms.attached.get(&file).map(Comm::barrier); r.ops.extend(barrier); } {}
    File_set_size(file: Word, size: i64) { r.access(FileOp::Stat, 0, file, true); } {}
    File_preallocate(file: Word, size: i64) { r.access(FileOp::Stat, 0, file, true); } {}
    File_get_size(file: Word, size: Word) { r.file(FileOp::Stat, 0); } {}
    File_delete(name: Word, info: Word) { r.file(FileOp::Stat, 0); } {}
}
