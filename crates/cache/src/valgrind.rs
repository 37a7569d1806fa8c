//! Gets a program's addresses from Valgrind, and their source lines from `addr2line`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, BufReader};
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use regatta_node::{Program, Spawn};
use rustix::process::Signal;

use crate::accesses::Accesses;
use crate::error::Error;

/// How long `addr2line` gets for one batch of addresses.
const LOOKUP_TIME_LIMIT: Duration = Duration::from_secs(120);
/// The second `-v` makes Valgrind say where it loads each object.
const FLAGS: [&str; 6] = [
    "--tool=lackey",
    "--trace-mem=yes",
    "--basic-counts=no",
    "--child-silent-after-fork=yes",
    "-v",
    "-v",
];

/// Runs `command` in `folder`, and returns its addresses and how it ended. Its own output goes to
/// standard error.
pub fn run(command: &[OsString], folder: &Path) -> Result<(Accesses, ExitStatus), Error> {
    let failed = |cause| Error::NoValgrind { folder: folder.to_owned(), cause };
    let (log, writer) = io::pipe().map_err(failed)?;
    let mut valgrind = Command::new("valgrind");
    valgrind.args(FLAGS).arg(format!("--log-fd={}", writer.as_raw_fd())).arg("--").args(command);
    let stderr = io::stderr();
    let spawn = Spawn {
        streams: [None, Some(stderr.as_fd()), None],
        cwd: Some(folder),
        inherited: Some(writer.as_fd()),
        ..Spawn::default()
    };
    let valgrind = spawn.start(&Program::of(&valgrind)).map_err(failed)?;
    drop(writer);
    let accesses = Accesses::read(BufReader::with_capacity(1 << 16, log), "valgrind's output");
    if accesses.is_err() {
        valgrind.signal(Signal::KILL.as_raw());
    }
    let status = ExitStatus::from(valgrind.wait().map_err(failed)?.exit);
    let accesses = accesses?;
    if accesses.data() == 0 {
        return Err(Error::NothingRan(status));
    }
    Ok((accesses, status))
}

/// Names each instruction as well as can be: by source line, by object and offset, or by address.
pub(crate) fn places(accesses: &Accesses, pcs: &[u64]) -> BTreeMap<u64, String> {
    let mut places = BTreeMap::new();
    let mut by_object = BTreeMap::<_, Vec<_>>::new();
    for &pc in pcs {
        match accesses.locate(pc) {
            Some((object, offset)) => by_object.entry(object).or_default().push((pc, offset)),
            None => {
                places.insert(pc, format!("{pc:#x}"));
            }
        }
    }
    for (object, instructions) in by_object {
        for batch in instructions.chunks(4096) {
            let offsets = batch.iter().map(|(_, offset)| format!("{offset:#x}"));
            let found = regatta_node::command::run(
                Command::new("addr2line").args(["-e", object]).args(offsets),
                LOOKUP_TIME_LIMIT,
            );
            let found = found.map(|output| output.text()).unwrap_or_default();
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
