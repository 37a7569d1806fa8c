//! The clock that the agent and a rank's processes share.

use super::counter::Counter;

/// Counts nanoseconds from the rank's start. Where it can, it reads the processor's time-stamp
/// counter, which takes half as long as asking the system.
#[repr(C)]
pub struct Clock {
    /// The reading at the rank's start.
    pub origin: Counter,
    /// Nanoseconds for each tick, times 2^32. Zero means that the system's clock is read instead.
    pub scale: Counter,
}

unsafe extern "C" {
    fn clock_gettime(clock: i32, time: *mut [i64; 2]) -> i32;
}

impl Clock {
    /// Nanoseconds since the rank's start.
    #[inline]
    pub fn now(&self) -> u64 {
        match self.scale.get() {
            0 => Self::monotonic().saturating_sub(self.origin.get()),
            scale => {
                let ticks = Self::ticks().saturating_sub(self.origin.get());
                ((u128::from(ticks) * u128::from(scale)) >> 32) as u64
            }
        }
    }

    /// Makes this moment the rank's start.
    pub fn start(&self, scale: u64) {
        self.scale.set(scale);
        self.origin.set(if scale == 0 { Self::monotonic() } else { Self::ticks() });
    }

    /// Reads one of the system's clocks, in nanoseconds.
    #[inline]
    pub fn read_system(clock_id: i32) -> u64 {
        let mut time = [0; 2];
        // SAFETY: `time` has the layout of a timespec.
        unsafe { clock_gettime(clock_id, &mut time) };
        time[0] as u64 * 1_000_000_000 + time[1] as u64
    }

    /// The system's monotonic clock, in nanoseconds.
    #[inline]
    pub fn monotonic() -> u64 {
        const CLOCK_MONOTONIC: i32 = 1;
        Self::read_system(CLOCK_MONOTONIC)
    }

    /// The processor's time-stamp counter.
    #[cfg(target_arch = "x86_64")]
    #[inline]
    pub fn ticks() -> u64 {
        // SAFETY: every x86-64 processor has this instruction.
        unsafe { std::arch::x86_64::_rdtsc() }
    }

    /// Other processors count in the system's nanoseconds.
    #[cfg(not(target_arch = "x86_64"))]
    pub fn ticks() -> u64 {
        Self::monotonic()
    }
}
