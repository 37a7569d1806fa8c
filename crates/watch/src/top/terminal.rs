//! The terminal while `top` has it.

use std::io::{self, Write};
use std::time::Duration;

use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::style::{Print, Stylize};
use crossterm::terminal::{self, Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{execute, queue};

use super::view::{Key, View};

const KEYS: &str = "↑↓ select   ←→ sort   tab by job, user, mount   enter open   esc back   q quit";

/// What the user did.
pub(super) enum Input {
    Key(Key),
    Quit,
    /// Nothing, or nothing that needs more than a new drawing.
    Other,
}

/// The terminal in raw mode on its alternate screen, until this is dropped.
pub(super) struct Terminal;

impl Terminal {
    pub(super) fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        let terminal = Self;
        execute!(io::stdout(), EnterAlternateScreen, Hide)?;
        Ok(terminal)
    }

    /// Waits for at most `limit`.
    pub(super) fn input(&self, limit: Duration) -> io::Result<Input> {
        if !event::poll(limit)? {
            return Ok(Input::Other);
        }
        let Event::Key(key) = event::read()? else { return Ok(Input::Other) };
        Ok(match key.code {
            KeyCode::Char('q') => Input::Quit,
            KeyCode::Char('c' | 'd') if key.modifiers == KeyModifiers::CONTROL => Input::Quit,
            KeyCode::Up | KeyCode::Char('k') => Input::Key(Key::Up),
            KeyCode::Down | KeyCode::Char('j') => Input::Key(Key::Down),
            KeyCode::Left | KeyCode::Char('h') => Input::Key(Key::Left),
            KeyCode::Right | KeyCode::Char('l') => Input::Key(Key::Right),
            KeyCode::Tab => Input::Key(Key::Regroup),
            KeyCode::Enter => Input::Key(Key::Enter),
            KeyCode::Esc | KeyCode::Backspace => Input::Key(Key::Back),
            _ => Input::Other,
        })
    }

    pub(super) fn draw(&self, view: &View) -> io::Result<()> {
        let (width, height) = match terminal::size()? {
            (0, _) | (_, 0) => (80, 24),
            size => size,
        };
        let (lines, selected) = view.lines(width.into(), (height - 1).into());
        let mut output = Vec::new();
        for (row, line) in lines.iter().enumerate() {
            let is_heading = row == 0 || lines[row - 1].is_empty();
            let styled = if Some(row) == selected {
                line.as_str().reverse()
            } else if is_heading {
                line.as_str().bold()
            } else {
                line.as_str().stylize()
            };
            queue!(output, MoveTo(0, row as u16), Clear(ClearType::CurrentLine), Print(styled))?;
        }
        let keys: String = KEYS.chars().take((width - 1).into()).collect();
        queue!(output, MoveTo(0, lines.len() as u16), Clear(ClearType::FromCursorDown))?;
        queue!(output, MoveTo(0, height - 1), Print(keys))?;
        io::stdout().write_all(&output)?;
        io::stdout().flush()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = execute!(io::stdout(), Show, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}
