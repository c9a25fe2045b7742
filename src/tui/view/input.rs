//! The input box, and the lines above it.

use indicatif::HumanBytes;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{Canvas, dotted, narrow, padded, span, take_bottom};
use crate::config::Action;
use crate::render::{cells, clip, plain_rows, row_cells};
use crate::tui::app::{App, BEAT, Layer, Model, Phase};
use crate::tui::composer::Window;

/// Takes its rows from the bottom of `rest`, and gives the cursor.
pub fn draw(app: &mut App, canvas: &mut Canvas, rest: &mut Rect) -> Option<Position> {
    let theme = canvas.theme;
    let is_boxed = rest.height >= 7 && rest.width >= 12;
    // Beside the text: the box, the prompt, and a cell for the cursor after a full row.
    app.composer.width = usize::from(rest.width).saturating_sub(if is_boxed { 7 } else { 3 });

    let search = app
        .layers
        .iter()
        .find_map(|layer| if let Layer::Search(search) = layer { Some(search) } else { None });
    let (window, left, right) = if let Some(search) = search {
        let query = clip(&search.query, app.composer.width);
        let is_missing = search.current.is_none() && !query.trim().is_empty();
        let title = vec![
            span("Search", theme.title),
            span(if is_missing { " · no match" } else { "" }, theme.warning),
        ];
        (
            Window { cursor: (0, cells(&query)), rows: vec![query] },
            title.into(),
            "↑ earlier · ↓ later · Esc closes".to_owned(),
        )
    } else {
        let (left, right) = activity(app, canvas);
        (app.composer.window(usize::from(rest.height / 3).max(1)), left, right)
    };

    let mut area = take_bottom(rest, window.rows.len() + if is_boxed { 2 } else { 0 });
    if is_boxed {
        let border =
            if search.is_some() || app.editing.is_some() { theme.accent } else { theme.border };
        area = canvas.frame(area, border, left, span(right, theme.muted).into());
    }
    let row = |(index, text)| {
        Line::from(vec![
            Span::styled(if index == 0 { "❯ " } else { "  " }, theme.accent),
            Span::raw(text),
        ])
    };
    let mut rows: Vec<_> = window.rows.into_iter().enumerate().map(row).collect();
    if search.is_none() && app.composer.is_empty() {
        let text = if app.run.is_some() { "Type to queue a message" } else { "Ask anything" };
        rows[0].push_span(span(text, theme.muted));
    }
    canvas.rows(area, &rows);
    Some(Position::new(area.x + 2 + narrow(window.cursor.1), area.y + narrow(window.cursor.0)))
}

fn spinner(app: &App, style: Style) -> Span<'static> {
    let beats = (app.now - app.started).as_millis() / BEAT.as_millis();
    Span::styled(
        ["⠋ ", "⠙ ", "⠹ ", "⠸ ", "⠼ ", "⠴ ", "⠦ ", "⠧ ", "⠇ ", "⠏ "][(beats % 10) as usize],
        style,
    )
}

/// What is going on, and what the user can do about it.
fn activity(app: &App, canvas: &Canvas) -> (Line<'static>, String) {
    let theme = canvas.theme;
    if let Some((depth, _)) = app.editing {
        let hints = [app.hint(Action::Send, "starts a branch"), app.hint(Action::Stop, "cancels")];
        return (span(format!("Editing message {}", depth + 1), theme.title).into(), dotted(hints));
    }
    let Some(run) = &app.run else {
        return (
            Line::default(),
            if app.composer.is_empty() {
                String::new()
            } else {
                app.hint(Action::Newline, "new line")
            },
        );
    };
    let text = match &run.phase {
        Phase::Waiting => "Waiting for the model".to_owned(),
        Phase::Reading { total: 0, .. } => "Reading".to_owned(),
        Phase::Reading { done, total } => format!("Reading {done} of {total} tokens"),
        Phase::Thinking => "Thinking".to_owned(),
        Phase::Answering => "Answering".to_owned(),
        Phase::Calling(tool) => format!("Calling {tool}"),
        Phase::Stopping => "Stopping".to_owned(),
    };
    (
        vec![spinner(app, theme.accent), span(text, theme.accent)].into(),
        app.hint(Action::Stop, "stops"),
    )
}

/// Loading, queued messages, attachments and problems, in at most half of `rest`.
pub fn draw_notices(app: &App, canvas: &mut Canvas, rest: &mut Rect) {
    let theme = canvas.theme;
    let width = usize::from(padded(*rest).width).max(1);
    let errors = app.complaint.iter().chain(&app.problem).chain(&app.unsaved);
    let mut rows: Vec<_> = errors.flat_map(|error| plain_rows(error, theme.error, width)).collect();
    if let Model::Loading { stage, done, total } = &app.model {
        let share = *done as f64 / (*total).max(1) as f64;
        let amount = if *total > 0 {
            format!(" {:3.0}% of {}", 100.0 * share, HumanBytes(*total))
        } else {
            String::new()
        };
        let stage = clip(stage, width.saturating_sub(amount.len() + 14).max(width / 3));
        let mut row = Line::from(vec![spinner(app, theme.accent), Span::raw(stage + " ")]);
        if *total > 0 {
            row.extend(canvas.bar(
                share,
                width.saturating_sub(row_cells(&row) + amount.len()),
                theme.accent,
            ));
            row.push_span(span(amount, theme.muted));
        }
        rows.push(row);
    }
    let attached = app.attachments.iter().map(|file| ("attached ", &file.name));
    for (label, text) in
        attached.chain(app.queue.iter().map(|message| ("queued ", &message.content)))
    {
        rows.push(
            vec![
                span(label, theme.accent),
                Span::styled(clip(text, width.saturating_sub(label.len())), theme.muted),
            ]
            .into(),
        );
    }
    let area = take_bottom(rest, rows.len().min(rest.height.div_ceil(2).into()));
    canvas.rows(padded(area), &rows);
}
