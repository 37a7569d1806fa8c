//! The table of MPI and OpenSHMEM functions that have wrappers.

use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

use crate::counters::{Counters, MpiTally, Slot};
use crate::trace::CallName;

/// A function that the recorder can stand in for, if the library has it.
pub struct Function {
    pub name: CallName,
    pub wrapper: *const (),
    /// The address of the library's own function.
    real: AtomicUsize,
    /// Its counters, once it has been called.
    slot: AtomicPtr<Slot<MpiTally>>,
}

// SAFETY: `wrapper` is the address of code.
unsafe impl Sync for Function {}

impl Function {
    pub const fn new(name: &'static str, wrapper: *const ()) -> Self {
        let slot = AtomicPtr::new(std::ptr::null_mut());
        Self { name: CallName::new(name), wrapper, real: AtomicUsize::new(0), slot }
    }

    /// Every function that is declared with `stand_in!`.
    pub fn all() -> &'static [Self] {
        gathered!("regatta_functions", Function)
    }

    #[inline]
    pub fn real(&self) -> usize {
        self.real.load(Relaxed)
    }

    pub fn set_real(&self, address: usize) {
        self.real.store(address, Relaxed);
    }

    /// Its counters, unless there is no room for them.
    #[inline]
    pub fn slot(&self, counters: &'static Counters) -> Option<&'static Slot<MpiTally>> {
        // SAFETY: the pointer is null or into the counters, which are never unmapped.
        unsafe { self.slot.load(Relaxed).as_ref() }.or_else(|| self.add_slot(counters))
    }

    #[cold]
    fn add_slot(&self, counters: &'static Counters) -> Option<&'static Slot<MpiTally>> {
        let slot = counters.calls.entry(&counters.texts, &[self.name.text.as_bytes()], |_| {})?;
        self.slot.store(std::ptr::from_ref(slot).cast_mut(), Relaxed);
        Some(slot)
    }
}
