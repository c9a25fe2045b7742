//! Drawing the app. Text from outside reaches the buffer only through `render`, which makes it safe.

mod help;
mod input;
mod panes;
mod popups;
mod status;

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Position, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Clear, Widget};

use super::app::{App, Layer, THEME};
use super::picker::Picker;
use crate::config::Action;
use crate::render::{Theme, cells, clip, row_cells};

impl App {
    /// Draws everything, and says where the cursor belongs if it is to be seen.
    pub fn draw(&mut self, buffer: &mut Buffer) -> Option<Position> {
        let theme = self.transcript.theme().clone();
        let mut canvas = Canvas { buffer, theme: &theme };
        let screen = canvas.buffer.area;
        canvas.clear(screen);
        self.transcript.pending = false;

        let mut rest = screen;
        if screen.height > 2 {
            status::draw(self, &mut canvas, take_bottom(&mut rest, 1));
        }
        let mut cursor = match self.layers.last_mut() {
            Some(Layer::Approval(prompt)) => {
                popups::approval(prompt, self.now, &mut canvas, &mut rest)
            }
            _ => input::draw(self, &mut canvas, &mut rest),
        };
        let above_input = rest;
        input::draw_notices(self, &mut canvas, &mut rest);
        panes::draw(self, &mut canvas, rest);
        if let Some(completion) = self.completion.as_ref().filter(|_| self.layers.is_empty()) {
            popups::completion(completion, &mut canvas, above_input);
        }

        let mut layers = std::mem::take(&mut self.layers);
        // Nothing may hide any part of what is being approved.
        let is_asking = matches!(layers.last(), Some(Layer::Approval(_)));
        for layer in layers.iter_mut().filter(|_| !is_asking) {
            // The chat steps back, unless it is being searched or is trying on a theme.
            if !matches!(layer, Layer::Search(_) | Layer::Picker(Picker { command: THEME, .. })) {
                canvas.buffer.set_style(
                    Rect { height: screen.height.saturating_sub(1), ..screen },
                    Style::new().dim(),
                );
            }
            cursor = match layer {
                Layer::Search(_) | Layer::Approval(_) => continue,
                Layer::Picker(picker) => popups::picker(picker, &mut canvas, screen),

                Layer::Help { scroll } => {
                    help::keys_and_commands(self, scroll, &mut canvas, screen)
                }
                Layer::Facts { scroll } => help::facts(self, scroll, &mut canvas, screen),
            };
        }
        self.layers = layers;
        cursor.filter(|cursor| screen.contains(*cursor))
    }

    /// `Ctrl-T folds`, or nothing if the action has no key.
    fn hint(&self, action: Action, does: &str) -> String {
        self.config.keys.label(action).map(|key| format!("{key} {does}")).unwrap_or_default()
    }
}

fn take_bottom(area: &mut Rect, rows: usize) -> Rect {
    let height = area.height.min(narrow(rows));
    area.height -= height;
    Rect { y: area.bottom(), height, ..*area }
}

fn take_top(area: &mut Rect, rows: usize) -> Rect {
    let top = Rect { height: area.height.min(narrow(rows)), ..*area };
    (area.y, area.height) = (top.bottom(), area.height - top.height);
    top
}

/// `area` without a column on each side.
fn padded(area: Rect) -> Rect {
    if area.width > 4 { area.inner(Margin::new(1, 0)) } else { area }
}

fn narrow(count: usize) -> u16 {
    count.try_into().unwrap_or(u16::MAX)
}

/// Any text as a safe span on one line.
fn span(text: impl AsRef<str>, style: Style) -> Span<'static> {
    Span::styled(clip(text.as_ref(), 1000), style)
}

/// Joins the parts that are not empty.
fn dotted<S: AsRef<str>>(parts: impl IntoIterator<Item = S>) -> String {
    let parts: Vec<_> = parts
        .into_iter()
        .map(|part| part.as_ref().to_owned())
        .filter(|part| !part.is_empty())
        .collect();
    parts.join(" · ")
}

struct Canvas<'a> {
    buffer: &'a mut Buffer,
    theme: &'a Theme,
}

impl Canvas<'_> {
    fn clear(&mut self, area: Rect) {
        Clear.render(area, self.buffer);
        self.buffer.set_style(area, self.theme.text);
    }

    /// Draws `rows` from the top of `area`, as far as they fit.
    fn rows<'r, 'l: 'r>(&mut self, area: Rect, rows: impl IntoIterator<Item = &'r Line<'l>>) {
        for (y, row) in (area.y..area.bottom()).zip(rows).filter(|_| area.width > 0) {
            self.buffer.set_line(area.x, y, row, area.width);
        }
    }

    /// Draws one row with text at each end. The left gives way, with an ellipsis.
    fn ends(&mut self, area: Rect, left: Line, right: Line) {
        let right =
            if row_cells(&right) + 8 <= area.width.into() { right } else { Line::default() };
        let taken = narrow(row_cells(&right));
        let mut room = usize::from(area.width - taken).saturating_sub(usize::from(taken > 0));
        let fit = |span: Span| {
            let text = clip(&span.content, room);
            room -= cells(&text);
            Span::styled(text, span.style)
        };
        self.rows(area, [&left.spans.into_iter().map(fit).collect()]);
        self.rows(Rect { x: area.right() - taken, width: taken, ..area }, [&right]);
    }

    /// Writes labels over a rule or a border.
    fn labels(&mut self, area: Rect, left: Line, right: Line) {
        let area = Rect { height: area.height.min(1), ..padded(area) };
        let fits = row_cells(&left) + row_cells(&right) + 5 <= area.width.into();
        // A label must not take on the look of the line under it.
        let plain = Style::reset().patch(self.theme.text);
        let [left, right] = [left, if fits { right } else { Line::default() }].map(|line| {
            let gap = (row_cells(&line) > 0).then(|| Span::raw(" "));
            let spans = gap.clone().into_iter().chain(line.spans).chain(gap);
            spans.map(|span| Span::styled(span.content, plain.patch(span.style))).collect()
        });
        self.ends(area, left, right);
    }

    /// Draws an empty box with labels on its top edge, and gives the room for text inside it.
    fn frame(&mut self, area: Rect, border: Style, left: Line, right: Line) -> Rect {
        // A wide character just outside would cover the left edge.
        for y in (area.y..area.bottom()).filter(|_| area.x > 0) {
            let cell = &mut self.buffer[(area.x - 1, y)];
            if cells(cell.symbol()) > 1 {
                cell.set_symbol(" ");
            }
        }
        self.clear(area);
        Block::bordered()
            .border_type(BorderType::Rounded)
            .border_style(border)
            .render(area, self.buffer);
        self.labels(padded(area), left, right);
        padded(area.inner(Margin::new(1, 1)))
    }

    /// Writes a hint on the bottom edge of a box.
    fn footer(&mut self, mut area: Rect, hint: Line) {
        self.labels(padded(take_bottom(&mut area, 1)), hint, Line::default());
    }

    /// A bar of `width` cells, filled by `share`.
    fn bar(&self, share: f64, width: usize, style: Style) -> [Span<'static>; 2] {
        let full = ((share * width as f64).round() as usize).min(width);
        [
            Span::styled("━".repeat(full), style),
            Span::styled("─".repeat(width - full), self.theme.border),
        ]
    }
}
