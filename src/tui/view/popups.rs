//! Boxes over the chat: menus and the approval prompt.

use std::time::Instant;

use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{Canvas, narrow, span, take_bottom, take_top};
use crate::render::{cells, clip, plain_rows};
use crate::tui::app::{CHATS, Completion, TOOLS};
use crate::tui::approval::{ANSWERS, Prompt};
use crate::tui::picker::{Choice, Menu, Picker};

/// A box of at most this size, a little above the middle of `screen`.
pub fn centred(screen: Rect, width: usize, height: usize) -> Rect {
    // Slivers of the chat on each side would only be noise.
    let width = if width + 6 > screen.width.into() { screen.width } else { narrow(width) };
    let height = narrow(height).min(screen.height);
    Rect::new(
        screen.x + (screen.width - width) / 2,
        screen.y + (screen.height - height) * 2 / 5,
        width,
        height,
    )
}

/// Draws `rows` from `scroll` on, which it keeps in range, and says what is out of view.
pub fn scrolled(canvas: &mut Canvas, area: Rect, rows: &[Line], scroll: &mut usize) -> String {
    let hidden = rows.len().saturating_sub(area.height.into());
    *scroll = hidden.min(*scroll);
    canvas.rows(area, &rows[*scroll..]);
    match hidden - *scroll {
        0 if hidden == 0 => String::new(),
        0 => "↑ scrolls back".to_owned(),
        below => format!("↓ {below} more"),
    }
}

fn menu(menu: &Menu, canvas: &mut Canvas, mut area: Rect) {
    let (theme, width, height) = (canvas.theme, usize::from(area.width), usize::from(area.height));
    let first = menu.cursor.saturating_sub(height / 2).min(menu.len().saturating_sub(height));
    let shown: Vec<_> = menu.shown().enumerate().skip(first).take(height).collect();
    let widest = |text: fn(&Choice) -> &str| {
        shown.iter().map(|(_, choice)| cells(&clip(text(choice), width))).max().unwrap_or(0)
    };
    let details = widest(|choice| &choice.detail).min(width / 2);
    let column = widest(|choice| &choice.label).min(width.saturating_sub(details + 4));
    for (index, choice) in &shown {
        let row = take_top(&mut area, 1);
        let is_current = *index == menu.cursor;
        let style = |style| if is_current { Style::new() } else { style };
        if is_current {
            canvas.buffer.set_style(row, theme.selection);
        }
        let label = clip(&choice.label, column);
        let gap = " ".repeat(column + 2 - cells(&label));
        let mark = Span::styled(if choice.marked { "● " } else { "  " }, style(theme.success));
        canvas.ends(
            row,
            vec![mark, label.into(), gap.into(), span(&choice.detail, style(theme.muted))].into(),
            Line::default(),
        );
    }
}

pub fn completion(completion: &Completion, canvas: &mut Canvas, mut above: Rect) {
    let rows = completion.menu.len().min(8);
    if rows > 0 && above.height > 2 {
        above.width = above.width.min(80);
        let area = take_bottom(&mut above, rows + 2);
        let count =
            format!("{} of {} · Tab completes", completion.menu.cursor + 1, completion.menu.len());
        let inner = canvas.frame(
            area,
            canvas.theme.accent,
            Line::default(),
            span(count, canvas.theme.muted).into(),
        );
        menu(&completion.menu, canvas, inner);
    }
}

pub fn picker(picker: &Picker, canvas: &mut Canvas, screen: Rect) -> Option<Position> {
    let theme = canvas.theme;
    let (width, rows) = match picker.command {
        CHATS => (90, 14),
        _ => (picker.width().clamp(44, 90), picker.listed.clamp(1, 14)),
    };
    let area = centred(screen, width, rows + 4);
    let mut inner =
        canvas.frame(area, theme.accent, span(picker.title, theme.title).into(), Line::default());
    let hint = match picker.command {
        _ if picker.doomed.is_some() => span("Press it again to delete this chat", theme.error),
        CHATS => span("Enter opens · Del deletes · Esc closes", theme.muted),
        TOOLS => span("Enter turns on or off · Esc closes", theme.muted),
        _ => span("Enter chooses · Esc closes", theme.muted),
    };
    canvas.footer(area, hint.into());

    let query_rows = if inner.height > 3 { 2 } else { 1 };
    let query = take_top(&mut inner, query_rows);
    let placeholder =
        if picker.command == CHATS { "Search titles and text" } else { "Type to filter" };
    let text = if picker.query.is_empty() {
        span(placeholder, theme.muted)
    } else {
        span(&picker.query, Style::new())
    };
    canvas.ends(query, vec![span("❯ ", theme.accent), text].into(), Line::default());
    menu(&picker.menu, canvas, inner);
    if picker.menu.len() == 0 {
        let is_awaited = picker.command == TOOLS && picker.listed == 0;
        let text = if is_awaited { "  Waiting for the list" } else { "  Nothing here" };
        canvas.rows(inner, [&span(text, theme.muted).into()]);
    }
    Some(Position::new(query.x.saturating_add(narrow(2 + cells(&picker.query))), query.y))
}

/// Takes the input's place at the bottom of `rest`, so the call stays in view above it.
pub fn approval(
    prompt: &mut Prompt,
    now: Instant,
    canvas: &mut Canvas,
    rest: &mut Rect,
) -> Option<Position> {
    let (theme, approval) = (canvas.theme, &prompt.approval);
    let width = usize::from(rest.width).saturating_sub(4).max(1);
    let mut rows = plain_rows(&approval.summary, Style::new().bold(), width);
    rows.extend((!approval.detail.is_empty()).then(Line::default));
    // Splitting on line feeds alone leaves any carriage return in sight.
    for line in approval.detail.split_terminator('\n') {
        let style = match line.chars().next() {
            _ if !approval.diff => theme.code,
            Some('+') => theme.added,
            Some('-') => theme.removed,
            Some('@') => theme.muted,
            _ => Style::new(),
        };
        rows.extend(plain_rows(line, style, width));
    }

    let area = take_bottom(rest, rows.len() + 4);
    let title = span(format!("Allow {}?", approval.tool), theme.warning.bold());
    let mut inner = canvas.frame(area, theme.warning, title.into(), Line::default());
    let answers = take_bottom(&mut inner, 1);
    let gap_rows = usize::from(inner.height > 2);
    take_bottom(&mut inner, gap_rows);
    let more = scrolled(canvas, inner, &rows, &mut prompt.scroll);
    let keys = ANSWERS.iter().flat_map(|(key, meaning, _)| {
        [Span::styled(format!(" {key} "), theme.selection), format!(" {meaning}   ").into()]
    });
    let wait = span("Your typing goes to your message; pause to answer", theme.muted);
    canvas.ends(
        answers,
        if prompt.is_writing(now) { wait.into() } else { keys.collect() },
        span(more, theme.warning).into(),
    );
    None
}
