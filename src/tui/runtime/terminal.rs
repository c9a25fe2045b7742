//! The terminal: its modes, the frames written to it, and the events read from it.

use std::fmt::Write as _;
use std::io::{self, Write, stdout};
use std::sync::mpsc;

use crossterm::clipboard::CopyToClipboard;
use crossterm::event::{self, Event};
use crossterm::terminal::{self, EnterAlternateScreen, LeaveAlternateScreen};
use crossterm::{cursor, execute};
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};

use crate::render::sgr;

/// Keys told apart (Shift-Enter) where the terminal can, and no wrapping at the right edge.
const MODES: [&str; 2] = ["\x1b[>1u\x1b[?7l", "\x1b[<u\x1b[?7h\x1b[0m"];
/// Presses and drags only: crossterm would also ask for every movement, and wake us for each.
const MOUSE: [&str; 2] = ["\x1b[?1002h\x1b[?1006h", "\x1b[?1006l\x1b[?1002l"];

/// Gives the terminal back as it was. Safe to call twice, and from a panic.
pub fn restore() {
    if terminal::is_raw_mode_enabled().unwrap_or(true) {
        // After a hang-up there is no terminal left to complain to.
        _ = set_mouse(false);
        _ = stdout().write_all(MODES[1].as_bytes());
        _ = execute!(stdout(), event::DisableBracketedPaste, LeaveAlternateScreen, cursor::Show);
        _ = terminal::disable_raw_mode();
    }
}

fn set_mouse(on: bool) -> io::Result<()> {
    match on {
        true if cfg!(windows) => execute!(stdout(), event::EnableMouseCapture),
        false if cfg!(windows) => execute!(stdout(), event::DisableMouseCapture),
        _ => stdout().write_all(MOUSE[usize::from(!on)].as_bytes()),
    }
}

#[derive(Default)]
pub struct Screen {
    /// What the terminal shows, and the buffer that the next frame is drawn in.
    shown: Buffer,
    next: Buffer,
    cursor: Option<Position>,
    mouse: bool,
}

impl Screen {
    pub fn enter(&mut self) -> io::Result<()> {
        restore();
        terminal::enable_raw_mode()?;
        execute!(stdout(), EnterAlternateScreen, event::EnableBracketedPaste)?;
        self.mouse = false;
        self.forget();
        stdout().write_all(MODES[0].as_bytes())
    }

    /// Makes the next frame a whole one.
    pub fn forget(&mut self) {
        self.shown = Buffer::default();
    }

    /// Writes the cells that `draw` changed, in one piece.
    pub fn frame(
        &mut self,
        mouse: bool,
        draw: impl FnOnce(&mut Buffer) -> Option<Position>,
    ) -> io::Result<()> {
        if std::mem::replace(&mut self.mouse, mouse) != mouse {
            set_mouse(mouse)?;
        }
        let (width, height) = terminal::size()?;
        let area = Rect::new(0, 0, width, height);
        let mut out = String::new();
        if self.shown.area != area {
            (self.shown, self.next) = (Buffer::empty(area), Buffer::empty(area));
            out += "\x1b[0m\x1b[2J";
        }
        let cursor = draw(&mut self.next);

        let (mut pen, mut style) = (None, None);
        let move_to = |out: &mut String, x: u16, y: u16| {
            write!(out, "\x1b[{};{}H", y + 1, x + 1).expect("a string takes any text")
        };
        for (x, y, cell) in self.shown.diff(&self.next) {
            // After a wide character the pen is placed anew, as terminals differ on some widths.
            if pen.replace((x + 1, y)) != Some((x, y)) {
                move_to(&mut out, x, y);
            }
            if style.replace(cell.style()) != Some(cell.style()) {
                sgr(&mut out, cell.style());
            }
            out += cell.symbol();
        }
        std::mem::swap(&mut self.shown, &mut self.next);
        if std::mem::replace(&mut self.cursor, cursor) == cursor && out.is_empty() {
            return stdout().flush();
        }
        if let Some(Position { x, y }) = cursor {
            move_to(&mut out, x, y);
            out += "\x1b[?25h";
        }
        // The terminal is asked to show nothing until the frame is whole.
        stdout().write_all(format!("\x1b[?2026h\x1b[?25l{out}\x1b[?2026l").as_bytes())?;
        stdout().flush()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

/// Asks the terminal to set the clipboard (OSC 52), which also works over SSH.
pub fn copy(text: &str) -> io::Result<()> {
    execute!(stdout(), CopyToClipboard::to_clipboard_from(text))
}

/// Reads events on a thread, and after each waits for a word on the channel that this returns:
/// the event may have started an editor, whose keys must not be taken.
pub fn read_events(deliver: impl Fn(io::Result<Event>) + Send + 'static) -> mpsc::Sender<()> {
    let (go_on, wait) = mpsc::channel();
    std::thread::spawn(move || {
        deliver(event::read());
        wait.iter().for_each(|()| deliver(event::read()));
    });
    go_on
}
