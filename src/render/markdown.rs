//! Markdown that grows: a settled prefix that is set once, and a live tail that is set again.
//!
//! The text is cut into pieces, each set alone. A cut is made only where no later text could
//! undo it, so the rows are the same however the text arrived.

use std::time::Instant;

use pulldown_cmark::{Event, Tag, TagEnd};
use ratatui::style::Style;
use ratatui::text::Line;

use super::code::Highlights;
use super::{Theme, blocks, plain_rows, safe};

/// A tail of this many bytes takes long enough to set that it is not set for every token.
const LONG_TAIL: usize = 4096;
/// After setting a long tail, the time to rest, as a multiple of the time that it took.
const REST: u32 = 9;

#[derive(Default)]
pub struct Markdown {
    rows: Vec<Line<'static>>,
    /// How much of the text the rows show.
    shown: usize,
    settled: Settled,
    highlights: Highlights,
    raw: bool,
    rests_until: Option<Instant>,
    /// Text has come that a rest has kept from the rows.
    is_behind: bool,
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

    /// Whether a later call with the same text would show more.
    pub fn is_pending(&self) -> bool {
        self.highlights.pending || self.is_behind
    }

    /// Forgets the rows, as is needed before the width or the theme changes. If `raw`, the next
    /// ones show the text as it was written.
    pub fn reset(&mut self, raw: bool) {
        self.raw = raw;
        (self.shown, self.settled, self.rests_until) = Default::default();
        self.rows.clear();
    }

    /// As [`Self::update`], for a caller that comes back with each token. One huge block never
    /// settles, and setting it each time would be quadratic, so that gets a tenth of the time.
    pub fn follow(&mut self, text: &str, width: usize, theme: &Theme) {
        let start = Instant::now();
        if self.rests_until.is_some_and(|end| start < end) {
            self.is_behind = text.len() != self.shown;
            return;
        }
        self.update(text, width, theme);
        let is_long = text.len() - self.settled.bytes > LONG_TAIL;
        self.rests_until = is_long.then(|| Instant::now() + REST * start.elapsed());
    }

    /// `text` must start with the text of the last call.
    pub fn update(&mut self, text: &str, width: usize, theme: &Theme) {
        if text.len() == self.shown && !self.is_pending() {
            return;
        }
        (self.shown, self.is_behind, self.highlights.pending) = (text.len(), false, false);
        self.rows.truncate(self.settled.rows);
        if self.raw {
            self.set_raw(text, width.max(1))
        } else {
            self.set(text, width.max(1), theme)
        }
    }

    fn set_raw(&mut self, text: &str, width: usize) {
        let rows = |text| plain_rows(text, Style::new(), width);
        let tail = &text[self.settled.bytes..];
        if let Some(end) = tail.rfind('\n') {
            self.rows.extend(rows(tail[..end].trim_end_matches('\r')));
            self.settle(self.settled.bytes + end + 1);
        }
        let last = Some(&text[self.settled.bytes..]).filter(|line| !line.is_empty());
        self.rows.extend(last.into_iter().flat_map(rows));
    }

    fn set(&mut self, text: &str, width: usize, theme: &Theme) {
        self.highlights.next = self.settled.code_blocks;
        let origin = self.settled.bytes;
        let mut start = origin;
        for end in cuts(&text[origin..]).into_iter().map(|cut| origin + cut).chain([text.len()]) {
            let piece = text[start..end].replace("\r\n", "\n");
            let rows = blocks::set(&safe(&piece), width, theme, &mut self.highlights);
            if !self.rows.is_empty() && !rows.is_empty() {
                self.rows.push(Line::default());
            }
            self.rows.extend(rows);
            start = end;
            if end < text.len() && !self.highlights.pending {
                self.settle(end);
            }
        }
    }

    fn settle(&mut self, bytes: usize) {
        self.settled = Settled { bytes, rows: self.rows.len(), code_blocks: self.highlights.next };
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
