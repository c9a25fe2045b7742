//! Markdown streamed to a terminal's ordinary screen.

use std::io::{self, Stdout, Write};

use anyhow::Result;
use ratatui::style::Style;
use ratatui::text::Line;

use super::{Markdown, Theme, sgr};
use crate::config::Config;

/// Prints rows as they come, and goes back over those that later text changes.
pub struct Printer<W: Write> {
    out: W,
    theme: Theme,
    size: fn() -> (usize, usize),
    /// As at the start: rows that are printed cannot be wrapped again.
    width: usize,
    text: String,
    markdown: Markdown,
    /// The cursor rests at the end of the last of these.
    printed: Vec<Line<'static>>,
}

impl Printer<Stdout> {
    /// For a stdout that is a terminal.
    pub fn stdout(config: &Config) -> Result<Self> {
        Self::new(io::stdout(), config, terminal_size)
    }
}

/// Columns and rows. A serial line, or a bare pseudo-terminal, reports none.
fn terminal_size() -> (usize, usize) {
    let size = crossterm::terminal::size().ok().filter(|(columns, rows)| *columns > 0 && *rows > 0);
    size.map_or((80, 24), |(columns, rows)| (columns.into(), rows.into()))
}

impl<W: Write> Printer<W> {
    /// `size` gives the screen's columns and rows.
    pub fn new(out: W, config: &Config, size: fn() -> (usize, usize)) -> Result<Self> {
        let theme = Theme::load(config)?;
        Ok(Self {
            out,
            theme,
            size,
            width: size().0,
            text: String::new(),
            markdown: Markdown::patient(),
            printed: Vec::new(),
        })
    }

    pub fn push(&mut self, markdown: &str) -> io::Result<()> {
        self.text += markdown;
        self.print(Markdown::follow)
    }

    fn print(&mut self, set: fn(&mut Markdown, &str, usize, &Theme)) -> io::Result<()> {
        // Rows that have scrolled off the screen cannot be reached again.
        let gone = self.printed.len().saturating_sub((self.size)().1.max(2) - 1);
        let fixed = self.markdown.settled_rows().max(gone);
        set(&mut self.markdown, &self.text, self.width, &self.theme);
        let rows = self.markdown.rows();
        let differs = |at: &usize| self.printed.get(*at) != rows.get(*at);
        let Some(first) = (fixed..rows.len().max(self.printed.len())).find(differs) else {
            return Ok(());
        };
        // When rows only went away, the last one left is written again to put the cursor there.
        let first = first.min(rows.len().saturating_sub(1));

        let mut bytes = match self.printed.len().checked_sub(first + 1) {
            None if first == 0 => String::new(),
            None => "\r\n".to_owned(),
            Some(0) => "\r\x1b[J".to_owned(),
            Some(up) => format!("\r\x1b[{up}A\x1b[J"),
        };
        for (index, row) in rows[first..].iter().enumerate() {
            bytes += if index > 0 { "\r\n" } else { "" };
            for span in &row.spans {
                let is_plain = span.style == Style::new();
                if !is_plain {
                    sgr(&mut bytes, span.style);
                }
                bytes.extend([&*span.content, if is_plain { "" } else { "\x1b[0m" }]);
            }
        }
        self.printed.truncate(first);
        self.printed.extend_from_slice(&rows[first..]);
        self.out.write_all(bytes.as_bytes())?;
        self.out.flush()
    }

    /// Ends the last row. The printer is then ready for another text.
    pub fn finish(&mut self) -> io::Result<()> {
        self.print(Markdown::update)?;
        (self.text, self.markdown) = (String::new(), Markdown::patient());
        if !std::mem::take(&mut self.printed).is_empty() {
            self.out.write_all(b"\r\n")?;
        }
        self.out.flush()
    }
}
