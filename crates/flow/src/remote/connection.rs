//! Starting a site's service, here or through ssh.

use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use regatta_node::log::Relay;
use regatta_node::{Child, Guard, RemoteShell, command};

use super::protocol::{GREETING, Order, Report, ServicePlan};
use super::wire::{Inbox, Received, Wire};
use crate::site::{Context, Event, Reporter, version_of};

/// The only command that ssh is ever given; all that varies comes on its input. It starts the
/// binary that the site names, or ours, which it asks for the first time. Any login shell can read
/// it.
const BOOTSTRAP: &str = concat!(
    "sh -c 'read -r own; read -r home; read -r name; read -r size; ",
    r#"test -z "$own" || exec "$own" flow -serve; "#,
    r#"dir=${home:-${XDG_CACHE_HOME:-$HOME/.cache}}/regatta; new=$dir/$name.$$; "#,
    r#"test -x "$dir/$name" || { mkdir -p "$dir" && echo regatta is wanted && "#,
    r#"head -c "$size" > "$new" && test $(wc -c < "$new") -eq "$size" && chmod 700 "$new" && "#,
    r#"mv "$new" "$dir/$name"; } || { rm -f "$new"; exit 1; }; "#,
    r#"exec "$dir/$name" flow -serve'"#,
);
/// The line by which [`BOOTSTRAP`] asks for the binary.
const BINARY_WANTED: &str = "regatta is wanted";
/// How much a login may print before the service does.
const MAX_BANNER_BYTES: u64 = 1 << 20;
/// A step of the start that takes this long is told to the user.
const SLOW_STEP: Duration = Duration::from_secs(8);
/// How long a service has to cancel its jobs when the site is closed.
const CLOSING_TIME_LIMIT: Duration = Duration::from_secs(60);
/// How long a process whose connection has broken gets to say why.
const LAST_WORDS_TIME_LIMIT: Duration = Duration::from_secs(2);

/// What a service that is starting is waited for.
#[derive(Clone, Copy)]
enum StartStep {
    Login,
    SendingBinary,
}

impl StartStep {
    fn description(self) -> &'static str {
        match self {
            Self::Login => "the login has not started regatta",
            Self::SendingBinary => "regatta's binary has not arrived",
        }
    }

    fn time_limit(self) -> Duration {
        match self {
            Self::Login => Duration::from_secs(120),
            Self::SendingBinary => Duration::from_secs(1800),
        }
    }
}

/// The process that leads to a service: the service itself, or ssh.
pub(super) struct Connection {
    /// The thread that times the start may signal it too. It is absent once it has been collected.
    process: Arc<Mutex<Option<Child>>>,
    /// Puts the process's standard error in the log.
    relay: Relay,
    relay_thread: JoinHandle<()>,
    /// Whether the service has finished starting.
    is_serving: Arc<AtomicBool>,
}

impl Connection {
    /// Does not wait for the service. Orders are kept until it is there and `pause` has passed.
    pub(super) fn open(
        plan: ServicePlan,
        context: &Context,
        pause: Duration,
        deliver: impl Fn(Received<Report>) + Send + 'static,
    ) -> io::Result<(Self, Wire<Order>)> {
        let binary = File::open(&context.executable)?;
        let host = plan.site.login.clone().unwrap_or_else(regatta_host::name);
        tracing::info!("starting the service of the site `{}` on {host}", plan.site.name);
        let (mut command, preamble) = match &plan.site.login {
            Some(login) => (RemoteShell::login(login, BOOTSTRAP), preamble(&plan, &binary)?),
            None => {
                let mut command = Command::new(&context.executable);
                command.args(["flow", "-serve"]);
                (command, String::new())
            }
        };
        // If the engine is killed, the service still has batch jobs to cancel.
        Guard::spare(&mut command);
        let (its_input, mut input) = io::pipe()?;
        let (output, its_output) = io::pipe()?;
        let (errors, its_errors) = io::pipe()?;
        let streams = [its_input.as_fd(), its_output.as_fd(), its_errors.as_fd()];
        let process = command::start(&command, streams).map_err(io::Error::other)?;
        let relay = Relay::new(format!("site {}", plan.site.name));
        let connection = Self {
            process: Arc::new(Mutex::new(Some(process))),
            relay_thread: relay.follow(errors)?,
            relay,
            is_serving: Arc::default(),
        };

        let timer = StartTimer {
            host,
            process: connection.process.clone(),
            reporter: context.reporter.clone(),
        };
        let (wire, outbox) = Wire::new();
        wire.send(Order::Open(Box::new(plan)));
        let inbox = Inbox::new(context.output_root.clone(), deliver);
        let is_serving = connection.is_serving.clone();
        thread::spawn(move || {
            thread::sleep(pause);
            let mut output = BufReader::new(output);
            let greeted =
                timer.time(|begin| greet(&preamble, binary, &mut input, &mut output, begin));
            if let Err(cause) = greeted {
                return inbox.close(&cause);
            }
            is_serving.store(true, SeqCst);
            thread::spawn(move || outbox.write_to(input));
            inbox.read_from(output);
        });
        Ok((connection, wire))
    }

    /// Waits for the process to end, kills it after `time_limit`, and gives its last words.
    fn end_within(self, time_limit: Duration) -> String {
        let process = self.process.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(process) = process {
            if !process.ends_by(Instant::now() + time_limit) {
                process.signal_group(libc::SIGKILL);
            }
            // Its status says nothing that its last words do not.
            let _ = process.wait();
        }
        // A shared ssh connection may keep the stream open for ever.
        let deadline = Instant::now() + Duration::from_millis(250);
        while !self.relay_thread.is_finished() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        self.relay.last_words()
    }

    /// Waits for a service that has been dismissed to clear up, and shows what it prints meanwhile.
    pub(super) fn close(self) {
        let earlier = self.relay.last_words();
        let is_serving = self.is_serving.load(SeqCst);
        let said = self.end_within(if is_serving { CLOSING_TIME_LIMIT } else { Duration::ZERO });
        for line in said.lines().filter(|line| is_serving && !earlier.contains(line)) {
            regatta_node::terminal::say(&format!("warning: {line}"));
        }
    }

    /// Says why the connection broke: `cause`, and what the other end printed.
    pub(super) fn explain_loss(self, cause: &str) -> String {
        let said = self.end_within(LAST_WORDS_TIME_LIMIT);
        if said.is_empty() { cause.into() } else { format!("{cause}\n{said}") }
    }
}

/// Tells the user of a slow start, and kills one that hangs.
struct StartTimer {
    host: String,
    process: Arc<Mutex<Option<Child>>>,
    reporter: Reporter,
}

impl StartTimer {
    /// Runs `start`, which calls its argument as each step after the login begins.
    fn time(self, start: impl FnOnce(&dyn Fn(StartStep)) -> io::Result<()>) -> io::Result<()> {
        let (begun, steps) = mpsc::channel();
        let watching = thread::spawn(move || self.watch(&steps));
        let started = start(&|step| _ = begun.send(step));
        drop(begun);
        watching.join().unwrap_or(Ok(())).and(started)
    }

    fn watch(&self, steps: &mpsc::Receiver<StartStep>) -> io::Result<()> {
        let mut step = StartStep::Login;
        loop {
            let waiting = format!("waiting for {}: {}", self.host, step.description());
            let mut next = steps.recv_timeout(SLOW_STEP);
            if matches!(next, Err(RecvTimeoutError::Timeout)) {
                self.reporter.report(Event::Warning(format!("still {waiting}")));
                next = steps.recv_timeout(step.time_limit() - SLOW_STEP);
            }
            match next {
                Ok(next) => step = next,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                Err(RecvTimeoutError::Timeout) => {
                    let process = self.process.lock().unwrap_or_else(PoisonError::into_inner);
                    if let Some(process) = &*process {
                        process.signal_group(libc::SIGKILL);
                    }
                    let seconds = step.time_limit().as_secs();
                    return Err(io::Error::other(format!("gave up {waiting} in {seconds} s")));
                }
            }
        }
    }
}

/// The four lines that [`BOOTSTRAP`] reads.
fn preamble(plan: &ServicePlan, binary: &File) -> io::Result<String> {
    let first_line = |name| plan.site.options.get(name)?.lines().next();
    let own_binary = first_line("regatta").unwrap_or_default();
    let home = first_line("userHomeOverride").unwrap_or_default();
    let metadata = binary.metadata()?;
    let name = format!("regatta-{}-{:x}", env!("CARGO_PKG_VERSION"), version_of(&metadata));
    Ok(format!("{own_binary}\n{home}\n{name}\n{}\n", metadata.len()))
}

/// Waits until the service speaks, and sends it the binary if it has none.
fn greet(
    preamble: &str,
    mut binary: File,
    input: &mut PipeWriter,
    output: &mut BufReader<PipeReader>,
    begin: &dyn Fn(StartStep),
) -> io::Result<()> {
    input.write_all(preamble.as_bytes())?;
    for line in output.take(MAX_BANNER_BYTES).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        if line.ends_with(BINARY_WANTED) {
            begin(StartStep::SendingBinary);
            io::copy(&mut binary, input)?;
        } else if let Some((_, release)) = line.split_once(GREETING) {
            if release == env!("CARGO_PKG_VERSION") {
                return Ok(());
            }
            let cause = format!("the site runs regatta {release}, not this release");
            return Err(io::Error::other(cause));
        }
    }
    Err(io::Error::other("regatta did not start there"))
}
