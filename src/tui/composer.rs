//! The message being written. `TextArea` edits it; the layout is ours, so that it measures and
//! wraps as the chat does, and the cursor is the terminal's own.

use crossterm::event::{KeyCode, KeyEvent};
use ratatui_textarea::{CursorMove, DataCursor, TextArea};
use unicode_segmentation::UnicodeSegmentation;

use crate::render::{breaks, cells, safe};

#[derive(Default)]
pub struct Composer {
    area: TextArea<'static>,
    /// Earlier messages, the oldest first.
    history: Vec<String>,
    /// The place in `history` that is shown, and the draft that it hides.
    recalled: Option<(usize, String)>,
    /// The cells in a row, when last drawn.
    pub width: usize,
}

/// The rows around the cursor, and its row and cell among them.
pub struct Window {
    pub rows: Vec<String>,
    pub cursor: (usize, usize),
}

fn shown(text: &str) -> String {
    safe(text).replace('\t', "    ")
}

impl Composer {
    pub fn text(&self) -> String {
        self.area.lines().join("\n")
    }

    pub fn is_empty(&self) -> bool {
        self.area.is_empty()
    }

    pub fn set(&mut self, text: &str) {
        self.area.clear();
        self.insert(text);
    }

    /// Terminals paste line breaks as carriage returns.
    pub fn insert(&mut self, text: &str) {
        self.area.insert_str(text.replace("\r\n", "\n").replace('\r', "\n"));
    }

    /// Empties the composer. The text can be had back from the history.
    pub fn take(&mut self) -> String {
        let text = self.text();
        if !text.trim().is_empty() && self.history.last() != Some(&text) {
            self.history.push(text.clone());
        }
        (self.area, self.recalled) = Default::default();
        text
    }

    pub fn add_history(&mut self, mut earlier: Vec<String>) {
        earlier.dedup();
        self.recalled.iter_mut().for_each(|(place, _)| *place += earlier.len());
        self.history.splice(..0, earlier);
    }

    /// The line that the cursor is on, up to the cursor.
    pub fn before_cursor(&self) -> &str {
        let DataCursor(row, column) = self.area.cursor();
        let line = &self.area.lines()[row];
        &line[..line.char_indices().nth(column).map_or(line.len(), |(at, _)| at)]
    }

    /// Replaces the `count` characters before the cursor.
    pub fn replace(&mut self, count: usize, text: &str) {
        for _ in 0..count {
            self.area.delete_char();
        }
        self.insert(text);
    }

    pub fn key(&mut self, key: KeyEvent) {
        // `TextArea` steps by code points, and an emoji may be several.
        let length = |grapheme: Option<&str>| grapheme.map_or(1, |text| text.chars().count());
        let before = self.before_cursor();
        let after = &self.area.lines()[self.area.cursor().0][before.len()..];
        let steps = match key.code {
            _ if !key.modifiers.is_empty() => 1,
            KeyCode::Up => return self.up_or_down(-1),
            KeyCode::Down => return self.up_or_down(1),
            KeyCode::Backspace | KeyCode::Left => length(before.graphemes(true).next_back()),
            KeyCode::Delete | KeyCode::Right => length(after.graphemes(true).next()),
            _ => 1,
        };
        let input = ratatui_textarea::Input::from(key);
        if input.ctrl && key.code == KeyCode::Char('u') {
            // As in a shell; `TextArea` would undo.
            self.area.delete_line_by_head();
        } else if input.ctrl && matches!(key.code, KeyCode::Char('_' | '-' | '7')) {
            self.area.undo();
        } else {
            for _ in 0..steps {
                self.area.input(ratatui_textarea::Input { shift: false, ..input.clone() });
            }
        }
    }

    /// Moves by one row as drawn, or through the history from the first or last row.
    fn up_or_down(&mut self, step: isize) {
        let DataCursor(line, _) = self.area.cursor();
        let (row, cell) = self.place();
        let rows = |line: usize| self.rows_of(line).len();
        let target = match row.checked_add_signed(step).filter(|row| *row < rows(line)) {
            Some(row) => (line, row),
            None => {
                match line.checked_add_signed(step).filter(|line| *line < self.area.lines().len()) {
                    Some(line) => (line, if step < 0 { rows(line) - 1 } else { 0 }),
                    None => return self.recall(step),
                }
            }
        };
        let rows = self.rows_of(target.0);
        let is_last = target.1 + 1 == rows.len();
        let above: usize = rows[..target.1].iter().map(|row| cells(row)).sum();
        let mut room =
            above + cell.min(cells(&rows[target.1]).saturating_sub(usize::from(!is_last)));
        let fits = |grapheme: &&str| {
            room.checked_sub(cells(&shown(grapheme))).map(|left| room = left).is_some()
        };
        let column = self.area.lines()[target.0]
            .graphemes(true)
            .take_while(fits)
            .flat_map(str::chars)
            .count();
        if let (Ok(line), Ok(column)) = (target.0.try_into(), column.try_into()) {
            self.area.move_cursor(CursorMove::Jump(line, column));
        }
    }

    fn recall(&mut self, step: isize) {
        let (place, draft) =
            self.recalled.take().unwrap_or_else(|| (self.history.len(), self.text()));
        let next = place.saturating_add_signed(step).min(self.history.len());
        if next != place {
            self.set(&self.history.get(next).unwrap_or(&draft).clone());
        }
        self.recalled = (next < self.history.len()).then_some((next, draft));
    }

    /// Whether Up and Down are busy with the history.
    pub fn is_recalling(&self) -> bool {
        self.recalled.as_ref().is_some_and(|(place, _)| self.history[*place] == self.text())
    }

    fn rows_of(&self, line: usize) -> Vec<String> {
        let text = shown(&self.area.lines()[line]);
        breaks(&text, self.width.max(1)).into_iter().map(|bytes| text[bytes].to_owned()).collect()
    }

    /// The cursor's row within its line, and its cell.
    fn place(&self) -> (usize, usize) {
        let rows = self.rows_of(self.area.cursor().0);
        let (mut row, mut offset) = (0, shown(self.before_cursor()).len());
        while row + 1 < rows.len() && offset >= rows[row].len() {
            offset -= rows[row].len();
            row += 1;
        }
        (row, cells(&rows[row][..offset]).min(self.width))
    }

    /// At most `height` rows. Only the lines near the cursor are laid out, however long the text.
    pub fn window(&self, height: usize) -> Window {
        let (line, (row, cell)) = (self.area.cursor().0, self.place());
        let mut rows: Vec<_> =
            (line.saturating_sub(height)..line).flat_map(|line| self.rows_of(line)).collect();
        let row = rows.len() + row;
        rows.extend(
            (line..self.area.lines().len()).take(height).flat_map(|line| self.rows_of(line)),
        );
        let first = row.saturating_sub(height / 2).min(rows.len().saturating_sub(height));
        Window {
            rows: rows.into_iter().skip(first).take(height).collect(),
            cursor: (row - first, cell),
        }
    }
}
