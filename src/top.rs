//! `regatta top`: the node's jobs by their I/O, live.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::style::{Print, Stylize};
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{execute, queue};
use regatta_watch::{JobView, Key, Monitor, Settings, Snapshot, Top, socket};
use serde_json::{Value, json};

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
        interact(&source, top)?;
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

fn interact(source: &Source, mut top: Top) -> anyhow::Result<()> {
    let terminated = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(signal_hook::consts::SIGTERM, terminated.clone())?;
    let _screen = Screen::enter()?;
    let mut updated = Instant::now();
    while !terminated.load(Ordering::Relaxed) {
        draw(&top)?;
        if !event::poll(INTERVAL.saturating_sub(updated.elapsed()))? {
            top.update(source.snapshot()?, updated.elapsed().as_secs_f64());
            updated = Instant::now();
        } else if let Event::Key(key) = event::read()? {
            top.press(match key.code {
                KeyCode::Char('q') => break,
                KeyCode::Char('c' | 'd') if key.modifiers == KeyModifiers::CONTROL => break,
                KeyCode::Up | KeyCode::Char('k') => Key::Up,
                KeyCode::Down | KeyCode::Char('j') => Key::Down,
                KeyCode::Left | KeyCode::Char('h') => Key::Left,
                KeyCode::Right | KeyCode::Char('l') => Key::Right,
                KeyCode::Enter => Key::Enter,
                KeyCode::Esc | KeyCode::Backspace => Key::Back,
                _ => continue,
            });
        }
    }
    Ok(())
}

fn draw(top: &Top) -> io::Result<()> {
    let size = Some(terminal::size()?).filter(|&(width, height)| width > 0 && height > 0);
    let (width, height) = size.unwrap_or((80, 24));
    let (lines, selected) = top.lines(width.into(), (height - 1).into());
    let mut screen = Vec::new();
    for (row, line) in lines.iter().enumerate() {
        let styled = match row {
            _ if Some(row) == selected => line.as_str().reverse(),
            _ if row == 0 || lines[row - 1].is_empty() => line.as_str().bold(),
            _ => line.as_str().stylize(),
        };
        queue!(screen, MoveTo(0, row as u16), Clear(ClearType::CurrentLine), Print(styled))?;
    }
    let keys: String = KEYS.chars().take((width - 1).into()).collect();
    queue!(screen, MoveTo(0, lines.len() as u16), Clear(ClearType::FromCursorDown))?;
    queue!(screen, MoveTo(0, height - 1), Print(keys))?;
    io::stdout().write_all(&screen)?;
    io::stdout().flush()
}

/// The terminal in raw mode on its alternate screen, until this is dropped.
struct Screen;

impl Screen {
    fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let screen = Self;
        execute!(io::stdout(), EnterAlternateScreen, Hide).map(|()| screen)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), Show, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
