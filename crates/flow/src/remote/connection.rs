//! Starting a site's service, here or through ssh.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use super::client::Client;
use super::protocol::{Order, Plan, Report};
use super::service::GREETING;
use super::wire::{Heard, Inbox, Wire};
use crate::site::{Context, version_of};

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
const WANTED: &str = "regatta is wanted";
const SSH_OPTIONS: [&str; 3] = ["BatchMode=yes", "ConnectTimeout=30", "ServerAliveInterval=30"];
/// How much a login may print before the service does.
const MAX_BANNER: u64 = 1 << 20;
/// How long a service has to cancel its jobs.
const FAREWELL: Duration = Duration::from_secs(60);

pub(super) struct Connection {
    child: Child,
    errors: File,
    is_serving: Arc<AtomicBool>,
}

/// `login` is `[user@]host[:port]`.
fn ssh(login: &str) -> Command {
    let mut command = Command::new("ssh");
    command.args(["-x", "-T"]).args(SSH_OPTIONS.iter().flat_map(|option| ["-o", option]));
    let port =
        login.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']'));
    command.args(port.iter().flat_map(|(_, port)| ["-p", port]));
    command.args(["--", &port.map_or(login, |(host, _)| host).replace(['[', ']'], ""), BOOTSTRAP]);
    command
}

/// What [`BOOTSTRAP`] reads.
fn preamble(plan: &Plan, binary: &File) -> io::Result<String> {
    let option = |name| plan.site.options.get(name).and_then(|it| it.lines().next()).unwrap_or("");
    let (own, home, metadata) = (option("regatta"), option("userHomeOverride"), binary.metadata()?);
    let name = format!("regatta-{}-{:x}", env!("CARGO_PKG_VERSION"), version_of(&metadata));
    Ok(format!("{own}\n{home}\n{name}\n{}\n", metadata.len()))
}

/// Waits until the service speaks, and sends it the binary if it has none.
fn greet(
    preamble: &str,
    mut binary: File,
    input: &mut ChildStdin,
    output: &mut BufReader<ChildStdout>,
) -> io::Result<()> {
    input.write_all(preamble.as_bytes())?;
    for line in output.take(MAX_BANNER).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        if line.ends_with(WANTED) {
            io::copy(&mut binary, input)?;
        } else if let Some((_, release)) = line.split_once(GREETING) {
            let other =
                || io::Error::other(format!("the site runs regatta {release}, not this release"));
            return if release == env!("CARGO_PKG_VERSION") { Ok(()) } else { Err(other()) };
        }
    }
    Err(io::Error::other("regatta did not start there"))
}

impl Connection {
    /// Does not wait for the service. Orders are kept until it is there and `pause` has passed.
    pub(super) fn open(
        plan: Plan,
        context: &Context,
        pause: Duration,
        deliver: impl Fn(Heard<Report>) + Send + 'static,
    ) -> io::Result<(Self, Wire<Order>)> {
        let (binary, errors) = (File::open(&context.executable)?, tempfile::tempfile()?);
        let (mut command, preamble) = match &plan.site.login {
            Some(login) => (ssh(login), preamble(&plan, &binary)?),
            None => {
                let mut command = Command::new(&context.executable);
                command.arg0("regatta").args(["flow", "-serve"]);
                (command, String::new())
            }
        };
        // Ctrl-C must reach only the engine, which then closes the site in order.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(errors.try_clone()?).spawn().map_err(|cause| {
            io::Error::other(format!("cannot run {}: {cause}", command.get_program().display()))
        })?;
        let pipes = child.stdin.take().zip(child.stdout.take().map(BufReader::new));
        let (mut input, mut output) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        let ((wire, outbox), is_serving) = (Wire::new(), Arc::new(AtomicBool::new(false)));
        wire.send(Order::Open(Box::new(plan)));
        let (inbox, flag) = (Inbox::new(context.landing_root.clone(), deliver), is_serving.clone());
        thread::spawn(move || {
            thread::sleep(pause);
            if let Err(cause) = greet(&preamble, binary, &mut input, &mut output) {
                return inbox.close(&cause);
            }
            flag.store(true, SeqCst);
            thread::spawn(move || outbox.write_to(input));
            inbox.read_from(output);
        });
        Ok((Self { child, errors, is_serving }, wire))
    }

    fn end_within(&mut self, patience: Duration) {
        let deadline = Instant::now() + patience;
        while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Waits for the service to clear up.
    pub(super) fn close(mut self, client: Client) {
        client.dismiss();
        self.end_within(if self.is_serving.load(SeqCst) { FAREWELL } else { Duration::ZERO });
    }

    /// Why a connection that has broken did so.
    pub(super) fn last_words(mut self, cause: &str) -> String {
        self.end_within(Duration::from_secs(2));
        let said = crate::files::tail(&self.errors).unwrap_or_default();
        if said.is_empty() { cause.into() } else { format!("{cause}\n{said}") }
    }
}
