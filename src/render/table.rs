//! Tables, with their columns aligned and fitted to the width.

use pulldown_cmark::Alignment;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::wrap::{Styled, cells, row_cells};

/// A column squeezed below this is unreadable.
const NARROWEST: usize = 6;

/// A longer heading is not written again in each record.
const LONGEST_REPEATED: usize = 200;

pub(super) struct Table {
    pub alignments: Vec<Alignment>,
    /// The first is the header.
    pub rows: Vec<Vec<Styled>>,
}

impl Table {
    pub fn draw(&self, width: usize, border: Style) -> Vec<Line<'static>> {
        let Some(widths) = self.fit(width) else { return self.as_records(width, border) };
        let rule = |[left, middle, right]: [&str; 3]| {
            let bars: Vec<_> = widths.iter().map(|width| "─".repeat(width + 2)).collect();
            Line::from(Span::styled(format!("{left}{}{right}", bars.join(middle)), border))
        };
        let wrap = |row: &Vec<Styled>| {
            row.iter().zip(&widths).map(|(cell, width)| cell.wrap(*width)).collect()
        };
        let wrapped: Vec<Vec<Vec<Line>>> = self.rows.iter().map(wrap).collect();
        let any_tall = wrapped.iter().skip(1).flatten().any(|cell| cell.len() > 1);

        let mut lines = vec![rule(["╭", "┬", "╮"])];
        for (index, row) in wrapped.iter().enumerate() {
            if index == 1 || index > 1 && any_tall {
                lines.push(rule(["├", "┼", "┤"]));
            }
            for depth in 0..row.iter().map(Vec::len).max().unwrap_or(0) {
                let mut spans = vec![Span::styled("│", border)];
                for (column, (width, alignment)) in widths.iter().zip(&self.alignments).enumerate()
                {
                    let text = row
                        .get(column)
                        .and_then(|cell| cell.get(depth))
                        .cloned()
                        .unwrap_or_default();
                    let spare = width.saturating_sub(row_cells(&text));
                    let left = match alignment {
                        Alignment::Right => spare,
                        Alignment::Center => spare / 2,
                        Alignment::Left | Alignment::None => 0,
                    };
                    spans.push(" ".repeat(1 + left).into());
                    spans.extend(text.spans);
                    spans.extend([" ".repeat(1 + spare - left).into(), Span::styled("│", border)]);
                }
                lines.push(spans.into());
            }
        }
        lines.push(rule(["╰", "┴", "╯"]));
        lines
    }

    /// Each column's width: its natural one, under the highest cap that lets the table fit.
    fn fit(&self, width: usize) -> Option<Vec<usize>> {
        let natural = |column: usize| {
            let texts = self.rows.iter().filter_map(|row| row.get(column));
            texts.flat_map(|cell| cell.text().lines()).map(cells).max().unwrap_or(0)
        };
        let natural: Vec<usize> = (0..self.alignments.len()).map(natural).collect();
        let room = width.checked_sub(3 * natural.len() + 1)?;
        let capped = |cap: usize| natural.iter().map(move |width| cap.min(*width));
        let cap =
            (NARROWEST..=room.max(NARROWEST)).rfind(|cap| capped(*cap).sum::<usize>() <= room)?;
        Some(capped(cap).collect())
    }

    /// With no room for columns, each row becomes lines of `header: value`.
    fn as_records(&self, width: usize, border: Style) -> Vec<Line<'static>> {
        let Some((header, body)) = self.rows.split_first() else { return Vec::new() };
        let mut lines = Vec::new();
        for (index, row) in body.iter().enumerate() {
            lines.push(Span::styled("─".repeat(width), border).into());
            for (name, value) in header.iter().zip(row) {
                let is_shown = index == 0 || name.text().len() <= LONGEST_REPEATED;
                let mut field = if is_shown { name.clone() } else { Styled::default() };
                field.push(": ", Style::new());
                field.append(value);
                lines.extend(field.wrap(width));
            }
        }
        if body.is_empty() {
            lines.extend(header.iter().flat_map(|name| name.wrap(width)));
        }
        lines
    }
}
