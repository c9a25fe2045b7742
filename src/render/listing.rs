//! A block of code as rows: under its language's name, on its own background, and wrapped.

use ratatui::text::{Line, Span};

use super::Theme;
use super::wrap::{Styled, breaks, clip, row_cells};

pub(super) fn draw(
    code: &Styled,
    language: &str,
    width: usize,
    theme: &Theme,
) -> Vec<Line<'static>> {
    let inset = if width > 8 { 2 } else { 0 };
    let room = width - inset;
    let name = (!language.is_empty())
        .then(|| (Line::from(Span::styled(clip(language, room), theme.muted)), false));
    let pieces = code.text().split('\n').flat_map(|line| breaks(line, room));
    let rows = code.wrap(room).into_iter().zip(pieces.map(|bytes| bytes.start > 0));
    let framed = |(mut row, continues): (Line<'static>, bool)| {
        let spare = room.saturating_sub(row_cells(&row));
        let margin = if continues && inset > 0 { "↪ " } else { &"  "[..inset] };
        row.spans.insert(0, Span::styled(margin, theme.muted));
        row.spans.push(" ".repeat(spare).into());
        row.spans.iter_mut().for_each(|span| span.style = theme.code_block.patch(span.style));
        row
    };
    name.into_iter().chain(rows).map(framed).collect()
}
