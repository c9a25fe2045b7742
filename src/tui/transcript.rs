//! Turns as rows. A turn is laid out only when it is looked at, and then kept, so the cost of a
//! frame does not depend on the length of the chat.

use std::collections::HashMap;

use ratatui::text::{Line, Span};
use serde_json::Value;

use crate::chat::{Message, Role, ToolCall};
use crate::render::{Markdown, Theme, clip, plain_rows, row_cells};
use crate::store::{Chat, Ending, Turn};

/// How many lines of a tool's result are shown, outside the raw view.
const RESULT_LINES: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Response,
    Reasoning,
}

pub struct Transcript {
    theme: Theme,
    raw: bool,
    /// Rows from an earlier edition are out of date.
    edition: u32,
    sheets: HashMap<(i64, Side), Sheet>,
    /// Some code was last drawn without its colours.
    pub pending: bool,
}

/// The rows of one turn in one pane.
#[derive(Default)]
pub struct Sheet {
    /// The edition and width of the rows.
    made_for: (u32, usize),
    /// The counts of messages and notes, and the ending, that `Part::after` was made for.
    shape: Option<(usize, usize, Ending)>,
    parts: Vec<Part>,
}

/// One message: the text that may grow, then the rows that do not.
#[derive(Default)]
struct Part {
    text: Markdown,
    after: Vec<Line<'static>>,
}

static GAP: [Line<'static>; 1] =
    [Line { style: ratatui::style::Style::new(), alignment: None, spans: Vec::new() }];

impl Sheet {
    /// Runs of rows, each followed by a blank one.
    fn runs(&self) -> impl Iterator<Item = &[Line<'static>]> {
        let runs = self.parts.iter().flat_map(|part| [part.text.rows(), &part.after]);
        runs.filter(|rows| !rows.is_empty()).flat_map(|rows| [rows, &GAP])
    }

    pub fn height(&self) -> usize {
        self.runs().map(<[_]>::len).sum()
    }

    pub fn rows(&self) -> impl Iterator<Item = &Line<'static>> {
        self.runs().flatten()
    }
}

impl Transcript {
    pub fn new(theme: Theme) -> Self {
        Self { theme, raw: false, edition: 0, sheets: HashMap::new(), pending: false }
    }

    pub fn theme(&self) -> &Theme {
        &self.theme
    }

    pub fn set_theme(&mut self, theme: Theme) {
        self.theme = theme;
        self.refresh();
    }

    pub fn is_raw(&self) -> bool {
        self.raw
    }

    pub fn toggle_raw(&mut self) {
        self.raw = !self.raw;
        self.refresh();
    }

    /// Needed after any change but growth at the end of a turn.
    pub fn refresh(&mut self) {
        self.edition += 1;
    }

    pub fn clear(&mut self) {
        self.sheets.clear();
    }

    pub fn sheet(&mut self, chat: &Chat, depth: usize, side: Side, width: usize) -> &Sheet {
        let (turn, width) = (chat.turn(depth), width.max(1));
        let sheet = self.sheets.entry((turn.id, side)).or_default();
        if sheet.made_for != (self.edition, width) {
            (sheet.made_for, sheet.shape) = ((self.edition, width), None);
            sheet.parts.iter_mut().for_each(|part| part.text.reset(self.raw));
        }
        sheet.parts.resize_with(turn.messages.len(), || {
            let mut part = Part::default();
            part.text.reset(self.raw);
            part
        });

        let shape = Some((turn.messages.len(), turn.notes.len(), turn.ending.clone()));
        let setter = Setter { theme: &self.theme, raw: self.raw, width, turn };
        for (index, (part, message)) in sheet.parts.iter_mut().zip(&turn.messages).enumerate() {
            if message.role == Role::Assistant {
                let text =
                    if side == Side::Response { &message.content } else { &message.reasoning };
                part.text.follow(text, width, &self.theme);
                self.pending |= part.text.is_pending();
            }
            if side == Side::Response && sheet.shape != shape {
                part.after = setter.after(index, chat.versions(depth));
            }
        }
        sheet.shape = shape;
        sheet
    }
}

struct Setter<'a> {
    theme: &'a Theme,
    raw: bool,
    width: usize,
    turn: &'a Turn,
}

impl Setter<'_> {
    fn after(&self, index: usize, versions: (&[i64], usize)) -> Vec<Line<'static>> {
        let (theme, turn) = (self.theme, self.turn);
        let message = &turn.messages[index];
        let mut rows = if index == 0 { self.question(message, versions) } else { Vec::new() };
        rows.extend(
            message.tool_calls.iter().flat_map(|call| self.call(call, turn.result_of(index, call))),
        );
        for note in turn.notes.iter().filter(|note| note.after == index) {
            rows.extend(self.marked(Span::styled("! ", theme.warning), &note.text, theme.warning));
        }
        if index + 1 == turn.messages.len() {
            let (mark, text, style) = match &turn.ending {
                Ending::Open | Ending::Complete => return rows,
                Ending::Stopped => ("■ ", "Stopped. /continue goes on.", theme.muted),
                Ending::Length => {
                    ("■ ", "Cut off by the token limit. /continue goes on.", theme.warning)
                }
                Ending::Failed(error) => ("✗ ", error.as_str(), theme.error),
            };
            rows.extend(self.marked(Span::styled(mark, style), text, style));
        }
        rows
    }

    fn question(
        &self,
        message: &Message,
        (versions, place): (&[i64], usize),
    ) -> Vec<Line<'static>> {
        let theme = self.theme;
        let mut rows =
            self.marked(Span::styled("❯ ", theme.accent), &message.content, Default::default());
        for row in &mut rows {
            row.spans.push(" ".repeat(self.width.saturating_sub(row_cells(row))).into());
            row.style = theme.user;
        }
        let attached = message
            .documents
            .iter()
            .map(|file| format!("+ {} ({})", file.name, lines(file.text.lines().count())));
        let branch = (versions.len() > 1)
            .then(|| format!("‹ {} of {} › /branch", place + 1, versions.len()));
        rows.extend(
            attached.chain(branch).flat_map(|text| self.marked("  ".into(), &text, theme.muted)),
        );
        rows
    }

    fn call(&self, call: &ToolCall, result: Option<&Message>) -> Vec<Line<'static>> {
        let theme = self.theme;
        let mark = match result {
            None => Span::styled("○ ", theme.muted),
            Some(result) if result.failed => Span::styled("✗ ", theme.error),
            Some(_) => Span::styled("● ", theme.success),
        };
        let text = result.map_or("", |result| result.content.trim_end());
        if self.raw {
            let mut rows =
                self.marked(mark, &format!("{} {}", call.name, call.arguments), theme.tool);
            rows.extend(self.marked("  ".into(), text, theme.muted));
            return rows;
        }

        let show = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let arguments = match call.arguments.as_object() {
            Some(fields) if fields.len() == 1 => fields.values().map(show).collect(),
            Some(fields) => fields
                .iter()
                .map(|(name, value)| format!("{name}: {}", clip(&show(value), 40)))
                .collect(),
            None => vec![show(&call.arguments)],
        };
        let mut head = Line::from(vec![
            mark,
            Span::styled(clip(&call.name, self.width.saturating_sub(2)), theme.tool.bold()),
        ]);
        head.push_span(clip(
            &format!(" {}", arguments.join(", ")),
            self.width.saturating_sub(row_cells(&head)),
        ));

        let total = text.lines().count();
        let kept = if total > RESULT_LINES + 1 { RESULT_LINES } else { total };
        let more = (kept < total).then(|| format!("… {} more lines", total - kept));
        let body = text.lines().take(kept).chain(more.as_deref()).map(|line| {
            let line = clip(line, self.width.saturating_sub(4));
            Line::from(vec![Span::styled("  │ ", theme.border), Span::styled(line, theme.muted)])
        });
        [head].into_iter().chain(body).collect()
    }

    /// `text` beside a mark that is two cells wide.
    fn marked(
        &self,
        mark: Span<'static>,
        text: &str,
        style: ratatui::style::Style,
    ) -> Vec<Line<'static>> {
        let mut mark = Some(mark);
        let mut rows = plain_rows(text, style, self.width.saturating_sub(2).max(1));
        rows.iter_mut().for_each(|row| row.spans.insert(0, mark.take().unwrap_or("  ".into())));
        rows
    }
}

pub fn lines(count: usize) -> String {
    format!("{count} line{}", if count == 1 { "" } else { "s" })
}
