//! A timer on each processor, which runs the program that samples stacks.

use std::io;

use libbpf_rs::{Link, Object};
use libbpf_sys::{
    PERF_COUNT_SW_CPU_CLOCK, PERF_FLAG_FD_CLOEXEC, PERF_TYPE_SOFTWARE, perf_event_attr,
};

use crate::{Error, load};

/// Samples in a second of CPU time. Not a round number, so as not to beat with timers.
pub const SAMPLE_HERTZ: u32 = 99;

pub(crate) fn start(object: &Object) -> Result<Vec<Link>, Error> {
    let program = load::program(object, "sample_stack")?;
    let mut timer = perf_event_attr {
        type_: PERF_TYPE_SOFTWARE,
        size: size_of::<perf_event_attr>() as u32,
        config: PERF_COUNT_SW_CPU_CLOCK.into(),
        ..perf_event_attr::default()
    };
    timer.__bindgen_anon_1.sample_period = 1_000_000_000 / u64::from(SAMPLE_HERTZ);
    timer.set_exclude_idle(1);
    let mut links = Vec::new();
    for cpu in
        0..libbpf_rs::num_possible_cpus().map_err(Error::refused("the list of processors"))?
    {
        // SAFETY: the kernel only reads `timer`, which states its own size.
        let fd = unsafe {
            libc::syscall(libc::SYS_perf_event_open, &timer, -1, cpu, -1, PERF_FLAG_FD_CLOEXEC)
        };
        if fd >= 0 {
            // The link owns the descriptor from here on.
            links
                .push(program.attach_perf_event(fd as i32).map_err(Error::refused("the sampler"))?);
            continue;
        }
        let error = io::Error::last_os_error();
        // A processor that is offline is no device.
        if error.raw_os_error() != Some(libc::ENODEV) {
            return Err(Error::io("open a CPU timer")(error));
        }
    }
    Ok(links)
}
