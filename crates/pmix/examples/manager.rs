//! A small resource manager that embeds the server: `manager RANKS PROGRAM [ARG...]`.
//! It implements one callback, which is enough for Open MPI.

use std::process::{Command, ExitCode};
use std::sync::mpsc;
use std::time::Duration;

use regatta_pmix::{Host, Proc, Rank, Server, Status};

struct Manager {
    aborts: mpsc::Sender<i32>,
}

impl Host for Manager {
    fn abort(&self, from: &Proc, status: i32, _message: &str) -> Result<(), Status> {
        eprintln!("rank {} aborted the job", from.rank);
        self.aborts.send(status).map_err(|_| Status::ERROR)
    }
}

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let words = Vec::from_iter(std::env::args());
    let [_, size, program, arguments @ ..] = &words[..] else {
        return Err("usage: manager RANKS PROGRAM [ARG...]".into());
    };
    let (size, (aborts, aborted)) = (size.parse()?, mpsc::channel());
    let server = Server::start(Manager { aborts })?;
    server.register("job", size, Vec::new());
    let mut ranks = Vec::new();
    for rank in (0..size).map(|rank| Proc::new("job", Rank(rank.into()))) {
        ranks.push(Command::new(program).args(arguments).envs(server.environment(&rank)).spawn()?);
    }
    while !ranks.is_empty() {
        ranks.retain_mut(|rank| matches!(rank.try_wait(), Ok(None)));
        if let Ok(status) = aborted.recv_timeout(Duration::from_millis(20)) {
            ranks.iter_mut().try_for_each(|rank| rank.kill())?;
            return Ok(ExitCode::from(status as u8));
        }
    }
    Ok(ExitCode::SUCCESS)
}
