//! Gets a program's addresses from Valgrind, and their source lines from `addr2line`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, BufReader};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, anyhow, ensure};
use regatta_sim::cache::Accesses;
use rustix::io::{FdFlags, fcntl_setfd};

/// Runs `command` in `folder`. Its own output goes to standard error.
pub(super) fn run(command: &[OsString], folder: &Path) -> anyhow::Result<Accesses> {
    let (log, writer) = io::pipe()?;
    fcntl_setfd(&writer, FdFlags::empty())?;
    // The second -v makes Valgrind say where it loads each object.
    let mut valgrind = Command::new("valgrind")
        .args([
            "--tool=lackey",
            "--trace-mem=yes",
            "--basic-counts=no",
            "--child-silent-after-fork=yes",
            "-v",
            "-v",
        ])
        .args([format!("--log-fd={}", writer.as_raw_fd()).as_str(), "--"])
        .args(command)
        .current_dir(folder)
        .stdout(io::stderr())
        .spawn()
        .with_context(|| {
            format!("cannot run valgrind in {}; is it installed?", folder.display())
        })?;
    drop(writer);
    let accesses = Accesses::read(BufReader::with_capacity(1 << 16, log));
    if accesses.is_err() {
        valgrind.kill()?;
    }
    let status = valgrind.wait()?;
    let accesses =
        accesses.map_err(|(line, cause)| anyhow!("line {line} from valgrind: {cause}"))?;
    ensure!(accesses.data() > 0, "valgrind could not run the program ({status})");
    if !status.success() {
        crate::say(&format!("warning: the program failed ({status})"));
    }
    Ok(accesses)
}

/// Names each instruction as well as can be: by source line, by object and offset, or by address.
pub(super) fn places(accesses: &Accesses, pcs: &[u64]) -> BTreeMap<u64, String> {
    let (mut places, mut by_object) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
    for &pc in pcs {
        match accesses.locate(pc) {
            Some((object, offset)) => by_object.entry(object).or_default().push((pc, offset)),
            None => _ = places.insert(pc, format!("{pc:#x}")),
        }
    }
    for (object, instructions) in by_object {
        for batch in instructions.chunks(4096) {
            let offsets = batch.iter().map(|(_, offset)| format!("{offset:#x}"));
            let found = Command::new("addr2line")
                .args(["-e", object])
                .args(offsets)
                .stderr(Stdio::null())
                .output();
            let found = found
                .map(|found| String::from_utf8_lossy(&found.stdout).into_owned())
                .unwrap_or_default();
            let mut lines =
                found.lines().map(|line| line.split(" (discriminator").next().unwrap_or(line));
            for &(pc, offset) in batch {
                let line = lines.next().filter(|line| !line.contains('?'));
                places
                    .insert(pc, line.map_or_else(|| format!("{object}+{offset:#x}"), String::from));
            }
        }
    }
    places
}
