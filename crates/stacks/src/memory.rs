//! Reading another process's memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::registers::Registers;

/// The bytes of a stack that are copied while its thread is paused. What lies beyond belongs to
/// outer frames, which seldom change, and is read afterwards.
const COPIED_BYTES: usize = 32 << 10;

/// A process's memory. Unlike `process_vm_readv`, this file is not forbidden in containers.
#[derive(Clone)]
pub(crate) struct Memory(Arc<File>);

impl Memory {
    pub(crate) fn of(pid: u32) -> io::Result<Self> {
        File::open(format!("/proc/{pid}/mem")).map(Self::in_file)
    }

    /// The memory whose addresses are the offsets of a file.
    pub(crate) fn in_file(file: File) -> Self {
        Self(file.into())
    }

    /// As many as can be read of `length` bytes.
    pub(crate) fn read(&self, address: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        let length = self.0.read_at(&mut bytes, address).unwrap_or(0);
        bytes.truncate(length);
        bytes
    }

    pub(crate) fn array<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        self.read(address, N).try_into().ok()
    }
}

/// A thread's registers, and the inner part of its stack at the same moment.
pub(crate) struct ThreadCopy {
    pub(crate) registers: Registers,
    stack: Vec<u8>,
    memory: Memory,
}

impl ThreadCopy {
    pub(crate) fn take(registers: Registers, memory: Memory) -> Self {
        Self { stack: memory.read(registers.stack_pointer(), COPIED_BYTES), registers, memory }
    }

    pub(crate) fn word_at(&self, address: u64) -> Option<u64> {
        let offset = address.wrapping_sub(self.registers.stack_pointer()) as usize;
        let copied = self.stack.get(offset..).and_then(<[u8]>::first_chunk).copied();
        copied.or_else(|| self.memory.array(address)).map(u64::from_ne_bytes)
    }
}
