//! A timer on each processor, which runs the program that samples stacks.

use std::io;

use libbpf_rs::Link;
use libbpf_sys::{
    PERF_COUNT_SW_CPU_CLOCK, PERF_FLAG_FD_CLOEXEC, PERF_TYPE_SOFTWARE, perf_event_attr,
};

use crate::error::Error;
use crate::load::Loaded;

/// Samples in a second of CPU time. Not a round number, so as not to beat with timers.
pub const SAMPLE_HERTZ: u32 = 99;

/// Starts sampling, which goes on until the links are dropped.
pub(crate) fn start(loaded: &Loaded) -> Result<Vec<Link>, Error> {
    let program = loaded.program("sample_stack").ok_or(Error::Unsupported("the sampler"))?;
    let processors =
        libbpf_rs::num_possible_cpus().map_err(Error::refused("the list of processors"))?;
    let mut links = Vec::new();
    for processor in 0..processors {
        let timer = match open_timer(processor) {
            Ok(timer) => timer,
            // A processor that is offline is no device.
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => continue,
            Err(error) => {
                return Err(Error::io("open a CPU timer (see kernel.perf_event_paranoid)")(error));
            }
        };
        // The link owns the descriptor from here on.
        links.push(program.attach_perf_event(timer).map_err(Error::refused("the sampler"))?);
    }
    Ok(links)
}

fn open_timer(processor: usize) -> io::Result<i32> {
    let mut timer = perf_event_attr {
        type_: PERF_TYPE_SOFTWARE,
        size: size_of::<perf_event_attr>() as u32,
        config: PERF_COUNT_SW_CPU_CLOCK.into(),
        ..perf_event_attr::default()
    };
    timer.__bindgen_anon_1.sample_period = 1_000_000_000 / u64::from(SAMPLE_HERTZ);
    timer.set_exclude_idle(1);
    // SAFETY: the kernel only reads `timer`, which states its own size.
    let fd = unsafe {
        libc::syscall(libc::SYS_perf_event_open, &timer, -1, processor, -1, PERF_FLAG_FD_CLOEXEC)
    };
    if fd < 0 { Err(io::Error::last_os_error()) } else { Ok(fd as i32) }
}
