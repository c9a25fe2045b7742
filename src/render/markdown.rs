//! Markdown that grows: a settled prefix that is set once, and a live tail that is set again.
//!
//! The text is cut into pieces, each set alone. A cut is made only where no later text could
//! undo it, so the rows are the same however the text arrived.

use pulldown_cmark::{Event, Tag, TagEnd};
use ratatui::style::Style;
use ratatui::text::Line;

use super::blocks::{self, Highlights};
use super::{Theme, plain_rows, safe};

#[derive(Default)]
pub struct Markdown {
    rows: Vec<Line<'static>>,
    /// How much of the text the rows show.
    shown: usize,
    settled: Settled,
    highlights: Highlights,
    raw: bool,
}

#[derive(Clone, Copy, Default)]
struct Settled {
    bytes: usize,
    rows: usize,
    code_blocks: usize,
}

impl Markdown {
    /// Waits for code to be coloured, where the default would draw it plain for a moment.
    pub fn patient() -> Self {
        let mut markdown = Self::default();
        markdown.highlights.wait = true;
        markdown
    }

    pub fn rows(&self) -> &[Line<'static>] {
        &self.rows
    }

    /// How many rows will not change again.
    pub fn settled_rows(&self) -> usize {
        self.settled.rows
    }

    /// Whether colours are on their way, so that another `update` would show more.
    pub fn is_pending(&self) -> bool {
        self.highlights.pending
    }

    /// Forgets the rows, as is needed before the width or the theme changes. If `raw`, the next
    /// ones show the text as it was written.
    pub fn reset(&mut self, raw: bool) {
        self.raw = raw;
        (self.shown, self.settled) = Default::default();
        self.rows.clear();
    }

    /// `text` must start with the text of the last call.
    pub fn update(&mut self, text: &str, width: usize, theme: &Theme) {
        if text.len() == self.shown && !self.is_pending() {
            return;
        }
        self.shown = text.len();
        self.rows.truncate(self.settled.rows);
        self.highlights.next = self.settled.code_blocks;
        self.highlights.pending = false;

        let origin = self.settled.bytes;
        let tail = &text[origin..];
        if self.raw {
            let rows = |text| plain_rows(text, Style::new(), width.max(1));
            if let Some(end) = tail.rfind('\n') {
                self.rows.extend(rows(tail[..end].trim_end_matches('\r')));
                self.settled =
                    Settled { bytes: origin + end + 1, rows: self.rows.len(), code_blocks: 0 };
            }
            let last = Some(&text[self.settled.bytes..]).filter(|line| !line.is_empty());
            return self.rows.extend(last.into_iter().flat_map(rows));
        }
        let mut start = 0;
        for cut in cuts(tail).into_iter().map(Some).chain([None]) {
            let piece = tail[start..cut.unwrap_or(tail.len())].replace("\r\n", "\n");
            let rows = blocks::set(&safe(&piece), width.max(1), theme, &mut self.highlights);
            if !self.rows.is_empty() && !rows.is_empty() {
                self.rows.push(Line::default());
            }
            self.rows.extend(rows);
            start = cut.unwrap_or(start);
            if cut.is_some() && !self.is_pending() {
                self.settled = Settled {
                    bytes: origin + start,
                    rows: self.rows.len(),
                    code_blocks: self.highlights.next,
                };
            }
        }
    }
}

/// The starts of outermost blocks that follow a blank line, and whose first line is whole.
fn cuts(text: &str) -> Vec<usize> {
    let mut depth = 0;
    let starts = blocks::parser(text).into_offset_iter().filter_map(|(event, range)| {
        let outermost = depth == 0;
        match event {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth -= 1,
            _ => {}
        }
        let line = outermost.then(|| text[..range.start].rfind('\n'))??;
        let above = &text[text[..line].rfind('\n')?..line];
        (above.trim_ascii().is_empty() && text[range.start..].contains('\n')).then_some(line + 1)
    });
    starts.collect()
}

#[derive(Clone, Debug, PartialEq)]
pub struct CodeBlock {
    pub language: String,
    pub source: String,
}

/// The code blocks in `text`, as they were written.
pub fn code_blocks(text: &str) -> Vec<CodeBlock> {
    let (mut found, mut open) = (Vec::new(), None);
    for event in blocks::parser(text) {
        match (event, &mut open) {
            (Event::Start(Tag::CodeBlock(kind)), _) => {
                open = Some(CodeBlock { language: blocks::language(&kind), source: String::new() })
            }
            (Event::Text(text), Some(block)) => block.source += &text,
            (Event::End(TagEnd::CodeBlock), _) => found.extend(open.take()),
            _ => {}
        }
    }
    found
}
