//! The fuzzer's way in to the readers of symbols, debug information and unwind tables.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::binary::Binary;
use crate::demangle::demangle;
use crate::memory::{Memory, ThreadCopy};
use crate::registers::Registers;

/// The distance between the offsets that are tried. Few functions are shorter.
const STRIDE: usize = 13;
/// Offsets beyond this are not tried. A small library has its code before it.
const LAST_OFFSET: u64 = 2048;

/// Reads `bytes` as a symbol, and as a library in which threads have stopped. They are also those
/// threads' memory.
///
/// # Panics
///
/// If a place has no frame, or a symbol's name could steer a terminal.
pub fn exercise(bytes: &[u8]) {
    let name = demangle(&String::from_utf8_lossy(bytes));
    assert!(!name.contains(char::is_control));

    let mut file = File::from(memfd_create("binary", MemfdFlags::CLOEXEC).expect("memory"));
    file.write_all(bytes).expect("memory");
    let memory = Memory::in_file(file.try_clone().expect("a descriptor"));
    // With no folder, no separate file of debug information is sought beside it.
    let Ok(binary) = Binary::from_file(file, Path::new("")) else { return };
    let registers = Registers::from_signal(&std::array::from_fn(|number| 64 * number as u64));
    let thread = ThreadCopy::take(registers, memory);
    for offset in (0..LAST_OFFSET).step_by(STRIDE) {
        assert!(!binary.frames_at(offset).is_empty());
        if let (Some(table), Some(address)) = (binary.unwind_table(), binary.address_of(offset)) {
            table.caller(address, &registers, &thread);
        }
    }
}
