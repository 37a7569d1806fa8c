//! A thread's registers, by the numbers that unwind tables give them.

#[cfg(target_arch = "x86_64")]
mod numbers {
    pub(super) const STACK_POINTER: u16 = 7;
    /// For each number, where that register is among those that ptrace gives.
    pub(super) const IN_PTRACE: &[usize] = &[10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
    pub(super) const PC_IN_PTRACE: usize = 16;
    /// Where the number of the present system call is, which is negative outside any.
    pub(super) const CALL_IN_PTRACE: Option<usize> = Some(15);
    /// The same, among those that a signal handler is given.
    pub(super) const IN_SIGNAL: &[usize] = &[13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7];
    pub(super) const PC_IN_SIGNAL: usize = 16;
}

#[cfg(target_arch = "aarch64")]
mod numbers {
    pub(super) const STACK_POINTER: u16 = 31;
    #[rustfmt::skip]
    pub(super) const IN_PTRACE: &[usize] = &[
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15,
        16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31,
    ];
    pub(super) const PC_IN_PTRACE: usize = 32;
    pub(super) const CALL_IN_PTRACE: Option<usize> = None;
    pub(super) const IN_SIGNAL: &[usize] = IN_PTRACE;
    pub(super) const PC_IN_SIGNAL: usize = PC_IN_PTRACE;
}

/// Room for the general registers of any architecture, as the kernel lays them out.
pub(crate) type RawRegisters = [u64; 34];

/// The registers of one frame. Those that cannot be known are none.
#[derive(Clone, Copy, Default)]
pub(crate) struct Registers {
    /// The address of the instruction that runs next.
    pub(crate) pc: u64,
    values: [Option<u64>; 32],
    /// Whether the thread was in a system call, where that can be told.
    pub(crate) is_in_kernel: Option<bool>,
}

impl Registers {
    /// All that is known of a thread that sleeps in the kernel and is not disturbed.
    pub(crate) fn of_sleeper(pc: u64, stack_pointer: u64) -> Self {
        let mut registers = Self { pc, ..Self::default() };
        registers.set_stack_pointer(stack_pointer);
        registers
    }

    pub(crate) fn from_ptrace(raw: &RawRegisters) -> Self {
        let is_in_kernel = numbers::CALL_IN_PTRACE.map(|place| raw[place] as i64 >= 0);
        Self { is_in_kernel, ..Self::pick(raw, numbers::IN_PTRACE, numbers::PC_IN_PTRACE) }
    }

    pub(crate) fn from_signal(raw: &RawRegisters) -> Self {
        Self::pick(raw, numbers::IN_SIGNAL, numbers::PC_IN_SIGNAL)
    }

    fn pick(raw: &RawRegisters, places: &[usize], pc_place: usize) -> Self {
        let values = std::array::from_fn(|number| places.get(number).map(|&place| raw[place]));
        Self { pc: raw[pc_place], values, is_in_kernel: None }
    }

    pub(crate) fn get(&self, number: u16) -> Option<u64> {
        *self.values.get(usize::from(number))?
    }

    pub(crate) fn set(&mut self, number: u16, value: Option<u64>) {
        if let Some(own) = self.values.get_mut(usize::from(number)) {
            *own = value;
        }
    }

    pub(crate) fn stack_pointer(&self) -> u64 {
        self.get(numbers::STACK_POINTER).unwrap_or(0)
    }

    pub(crate) fn set_stack_pointer(&mut self, value: u64) {
        self.set(numbers::STACK_POINTER, Some(value));
    }
}
