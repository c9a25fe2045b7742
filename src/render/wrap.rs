//! Measuring text in terminal cells, and breaking it into rows.

use std::ops::Range;

use ratatui::buffer::CellWidth;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_segmentation::{GraphemeCursor, UnicodeSegmentation};

use super::safe;

/// Calls `visit` with the bytes and width of each character as a reader counts them.
pub fn graphemes(text: &str, mut visit: impl FnMut(Range<usize>, usize)) {
    if text.is_ascii() {
        (0..text.len()).for_each(|at| visit(at..at + 1, 1));
    } else {
        for (at, grapheme) in text.grapheme_indices(true) {
            let width = if grapheme.len() == 1 { 1 } else { grapheme.cell_width() };
            visit(at..at + grapheme.len(), width.into());
        }
    }
}

/// How many cells `text` takes.
pub fn cells(text: &str) -> usize {
    let mut total = 0;
    graphemes(text, |_, width| total += width);
    total
}

/// Any text as one safe line of at most `width` cells, with an ellipsis where it is cut.
pub fn clip(text: &str, width: usize) -> String {
    // Only the start can show, and a paste may be megabytes. No character takes this many bytes.
    let text = &text[..text.floor_char_boundary(64 * (width + 1))];
    let text = safe(&text.replace("\r\n", " ")).replace(['\n', '\t'], " ");
    let (mut used, mut end) = (0, 0);
    graphemes(&text, |bytes, cells| {
        used += cells;
        if used < width {
            end = bytes.end;
        }
    });
    match width {
        _ if used <= width => text,
        0 => String::new(),
        _ => format!("{}…", &text[..end]),
    }
}

/// Any text as safe rows, with its own line breaks kept.
pub fn plain_rows(text: &str, style: Style, width: usize) -> Vec<Line<'static>> {
    let mut styled = Styled::default();
    styled.push(&safe(&text.replace("\r\n", "\n")), style);
    styled.wrap(width)
}

/// The bytes of each row of `line`. It breaks after spaces and around wide characters, and inside
/// a word only if that cannot fit. The spaces that end a row may hang past `width`.
pub fn breaks(line: &str, width: usize) -> Vec<Range<usize>> {
    let mut rows = Vec::new();
    let (mut start, mut used) = (0, 0);
    // The last place where this row may end, and the cells before it.
    let mut chance = None;
    let (mut may_break, mut has_ink) = (false, false);
    graphemes(line, |bytes, cells| {
        let grapheme = &line[bytes.clone()];
        let is_space = grapheme == " ";
        let closes = cells > 1 && "，。、）！？：；」".contains(grapheme);
        if has_ink && !is_space && !closes && (may_break || cells > 1) {
            chance = Some((bytes.start, used));
        }
        while used + cells > width && used > 0 && !(is_space && has_ink) {
            let (end, before) = chance.take().unwrap_or((bytes.start, used));
            rows.push(start..end);
            (start, used) = (end, used - before);
        }
        used += cells;
        has_ink |= !is_space;
        may_break = is_space || cells > 1;
    });
    rows.push(start..line.len());
    rows
}

/// Safe text in runs of one style.
#[derive(Clone, Default)]
pub struct Styled {
    text: String,
    /// Where each run ends.
    runs: Vec<(usize, Style)>,
}

impl Styled {
    pub fn push(&mut self, text: &str, style: Style) {
        if text.contains('\t') {
            return self.push(&text.replace('\t', "    "), style);
        }
        self.text.push_str(text);
        match self.runs.last_mut() {
            Some((end, last)) if *last != style && !text.is_ascii() => {
                // Each run is measured alone, so a character keeps the style that it began in.
                let mut cursor = GraphemeCursor::new(*end, self.text.len(), true);
                if cursor.is_boundary(&self.text, 0) == Ok(false) {
                    *end = cursor.next_boundary(&self.text, 0).ok().flatten().unwrap_or(*end);
                }
                if *end < self.text.len() {
                    self.runs.push((self.text.len(), style));
                }
            }
            Some((end, last)) if *last == style => *end = self.text.len(),
            _ => self.runs.push((self.text.len(), style)),
        }
    }

    pub(super) fn append(&mut self, other: &Self) {
        other.spans(0..other.text.len()).for_each(|span| self.push(&span.content, span.style));
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }

    pub fn wrap(&self, width: usize) -> Vec<Line<'static>> {
        let mut rows = Vec::new();
        let mut offset = 0;
        for line in self.text.split('\n') {
            for row in breaks(line, width) {
                let (start, length) = (offset + row.start, line[row].trim_end_matches(' ').len());
                rows.push(self.spans(start..start + length).collect());
            }
            offset += line.len() + 1;
        }
        rows
    }

    fn spans(&self, bytes: Range<usize>) -> impl Iterator<Item = Span<'static>> {
        let first = self.runs.partition_point(|(end, _)| *end <= bytes.start);
        let mut start = bytes.start;
        self.runs[first..].iter().map_while(move |&(end, style)| {
            let run = start..end.min(bytes.end);
            start = run.end;
            (run.start < bytes.end).then(|| Span::styled(self.text[run].to_owned(), style))
        })
    }
}

pub fn row_cells(row: &Line) -> usize {
    row.spans.iter().map(|span| cells(&span.content)).sum()
}
