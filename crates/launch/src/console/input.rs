//! Reads the launcher's standard input for the ranks.

use std::io::IsTerminal;
use std::sync::mpsc;
use std::time::Duration;

use regatta_host::Process;
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::runtime::Channel;
use crate::session::Request;

const PIECE_BYTES: usize = 256 << 10;

/// A thread that reads standard input, since that may never come.
pub(super) struct InputReader {
    wanted: mpsc::Sender<()>,
}

impl InputReader {
    /// `guard_pid` is the process whose terminal we read.
    pub(super) fn start(channel: &Channel, guard_pid: u32) -> Self {
        let (wanted, wishes) = mpsc::channel();
        let send = channel.sender();
        std::thread::spawn(move || {
            for () in wishes {
                send(Request::Stdin(read_piece(guard_pid)));
            }
        });
        Self { wanted }
    }

    /// Has the next piece read, and sent to the launcher.
    pub(super) fn send_next_piece(&self) {
        // The thread ends only when we are dropped.
        let _ = self.wanted.send(());
    }
}

/// The next piece of standard input. It is empty at the end.
fn read_piece(guard_pid: u32) -> Vec<u8> {
    let stdin = rustix::stdio::stdin();
    let mut bytes = Vec::with_capacity(PIECE_BYTES);
    loop {
        // If the wait fails, so does the read.
        let _ = poll(&mut [PollFd::new(&stdin, PollFlags::IN)], None);
        // What is typed while the launcher is in the background is meant for the shell.
        if stdin.is_terminal() && is_in_background(guard_pid) {
            std::thread::sleep(Duration::from_millis(200));
            continue;
        }
        match rustix::io::read(stdin, spare_capacity(&mut bytes)) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            _ => return bytes,
        }
    }
}

fn is_in_background(pid: u32) -> bool {
    Process::read(pid)
        .is_some_and(|process| process.foreground_group.is_some_and(|group| group != process.group))
}
