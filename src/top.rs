//! `regatta top`: the node's jobs by their I/O, live.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use regatta_watch::{JobView, Key, Monitor, Settings, Snapshot, Top, socket};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use serde_json::{Value, json};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{SignalKind, signal};

const INTERVAL: Duration = Duration::from_secs(1);
const KEYS: &str = "↑↓ select   ←→ sort   enter mounts and files   esc back   q quit";

/// Show which jobs are doing I/O on this node, down to mounts and files
#[derive(clap::Args)]
#[command(after_help = "Examples:
  regatta top
  regatta top --json | jq '.jobs[].files'

It asks `regatta watch`; with none running it needs root. Off a terminal it prints one table.")]
pub(crate) struct Args {
    /// Print every job's totals as one JSON document
    #[arg(long)]
    json: bool,
    /// Watch this cgroup directly, instead of asking `regatta watch`
    #[arg(long, value_name = "PATH")]
    cgroup: Vec<PathBuf>,
}

/// Where snapshots come from.
enum Source {
    Daemon,
    Own(Monitor),
}

impl Source {
    fn find(cgroups: Vec<PathBuf>) -> anyhow::Result<Self> {
        let absent = [io::ErrorKind::NotFound, io::ErrorKind::ConnectionRefused];
        let direct = !cgroups.is_empty();
        if !direct && !socket::snapshot().is_err_and(|error| absent.contains(&error.kind())) {
            return Ok(Self::Daemon);
        }
        let settings =
            Settings { cgroups, hooks: None, latency: true, profile: false, keep: 5 * INTERVAL };
        Monitor::of_node(&settings).map(Self::Own).map_err(|error| match direct {
            true => anyhow!(error),
            false => anyhow!("no `regatta watch` serves {}, and {error}", socket::path().display()),
        })
    }

    fn snapshot(&self) -> anyhow::Result<Snapshot> {
        match self {
            Self::Own(monitor) => Ok(monitor.snapshot(0)),
            Self::Daemon => socket::snapshot()
                .with_context(|| format!("`regatta watch` at {}", socket::path().display())),
        }
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<ExitCode> {
    let source = Source::find(args.cgroup)?;
    let mut top = Top::default();
    top.update(source.snapshot()?, 0.0);
    if !args.json && io::stdin().is_terminal() && io::stdout().is_terminal() {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(interact(&source, top))?;
        return Ok(ExitCode::SUCCESS);
    }
    let start = Instant::now();
    if !args.json || matches!(source, Source::Own(_)) {
        std::thread::sleep(INTERVAL);
    }
    let snapshot = source.snapshot()?;
    let text = if args.json {
        let jobs: Vec<_> = snapshot.jobs.iter().map(job_json).collect();
        format!("{:#}", json!({ "hooks": snapshot.hooks, "jobs": jobs }))
    } else {
        top.update(snapshot, start.elapsed().as_secs_f64());
        top.lines(110, usize::MAX).0.join("\n")
    };
    writeln!(io::stdout(), "{text}")?;
    Ok(ExitCode::SUCCESS)
}

fn job_json(job: &JobView) -> Value {
    json!({
        "job_id": job.id, "manager": job.manager, "ended": job.ended,
        "mounts": Vec::from_iter(job.mounts.iter().map(|(point, mount)| mount.to_json(point))),
        "files": Vec::from_iter(job.files.iter().map(|(path, file)| file.to_json(path))),
        "failed_paths": Vec::from_iter(job.missing.iter().map(|(path, count)| json!({ "path": path, "count": count }))),
    })
}

async fn interact(source: &Source, mut top: Top) -> anyhow::Result<()> {
    let (mut resized, mut terminate) =
        (signal(SignalKind::window_change())?, signal(SignalKind::terminate())?);
    // SAFETY: standard input stays open, and the same file, for as long as the process lives.
    let keyboard = unsafe { AsyncFd::register_with_interest(io::stdin(), Interest::READABLE) }?;
    let _screen = Screen::enter()?;
    let mut updated = Instant::now();
    loop {
        draw(&top)?;
        tokio::select! {
            () = tokio::time::sleep_until((updated + INTERVAL).into()) => {
                top.update(source.snapshot()?, updated.elapsed().as_secs_f64());
                updated = Instant::now();
            }
            ready = keyboard.readable() => {
                let mut ready = ready?;
                let mut typed = [0; 4096];
                let length = rustix::io::read(io::stdin(), &mut typed)?;
                ready.clear_ready();
                if length == 0 || !press(&mut top, &typed[..length]) {
                    return Ok(());
                }
            }
            _ = resized.recv() => {}
            _ = terminate.recv() => return Ok(()),
        }
    }
}

/// Applies what was typed. Returns whether to go on.
fn press(top: &mut Top, mut typed: &[u8]) -> bool {
    loop {
        let (letter, rest) = match typed {
            [] => return true,
            [0x1b, b'[' | b'O', arrow @ b'A'..=b'D', rest @ ..] => {
                (b"kjlh"[usize::from(arrow - b'A')], rest)
            }
            [letter, rest @ ..] => (*letter, rest),
        };
        typed = rest;
        top.press(match letter {
            // Control-C and Control-D arrive as bytes in raw mode.
            b'q' | 3 | 4 => return false,
            b'k' => Key::Up,
            b'j' => Key::Down,
            b'h' => Key::Left,
            b'l' => Key::Right,
            b'\r' | b'\n' => Key::Enter,
            0x1b | 0x7f => Key::Back,
            _ => continue,
        });
    }
}

fn draw(top: &Top) -> io::Result<()> {
    let size = tcgetwinsize(io::stdout())?;
    let (width, height) =
        if size.ws_col == 0 { (80, 24) } else { (size.ws_col.into(), usize::from(size.ws_row)) };
    let (lines, selected) = top.lines(width, height.saturating_sub(1));
    let mut screen = String::from("\x1b[H");
    for (row, line) in lines.iter().enumerate() {
        let is_heading = row == 0 || lines[row - 1].is_empty();
        let style = if Some(row) == selected { 7 } else { u8::from(is_heading) };
        screen += &format!("\x1b[2K\x1b[{style}m{line}\x1b[0m\r\n");
    }
    let keys: String = KEYS.chars().take(width - 1).collect();
    write!(io::stdout(), "{screen}\x1b[J\x1b[{height};1H{keys}")?;
    io::stdout().flush()
}

/// The terminal in raw mode on its alternate screen, until this is dropped.
struct Screen(Termios);

impl Screen {
    fn enter() -> io::Result<Self> {
        let saved = tcgetattr(io::stdin())?;
        let mut raw = saved.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        let screen = Self(saved);
        write!(io::stdout(), "\x1b[?1049h\x1b[?25l")?;
        Ok(screen)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = write!(io::stdout(), "\x1b[?25h\x1b[?1049l").and_then(|()| io::stdout().flush());
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}
