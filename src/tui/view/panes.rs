//! The Response and Reasoning panes.

use std::ops::Range;

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{Canvas, dotted, help, narrow, padded, span, take_top};
use crate::config::{Action, Layout};
use crate::tui::app::{App, Layer, Phase, matches};
use crate::tui::pane::Place;
use crate::tui::transcript::Side;

/// From this height on, a blank row follows each title.
const ROOMY: u16 = 28;

pub fn draw(app: &mut App, canvas: &mut Canvas, mut area: Rect) {
    let ui = &app.config.ui;
    let beside = ui.layout == Layout::Beside || ui.layout == Layout::Auto && area.width >= ui.wide;
    let share = |whole: u16| narrow(usize::from(whole) * usize::from(ui.reasoning_share) / 100);
    let (is_unfolded, most_rows) = (ui.reasoning, share(area.height));

    let beside = beside && is_unfolded && area.width >= 20;
    let mut reasoning = if beside {
        let width = share(area.width);
        area.width -= width;
        let divider = Span::styled("│", canvas.theme.border).into();
        let top = Span::styled("┬", canvas.theme.border).into();
        canvas.rows(
            Rect { x: area.right(), width: 1, ..area },
            [&top].into_iter().chain(std::iter::repeat(&divider)),
        );
        Rect { x: area.right() + 1, width: width - 1, ..area }
    } else {
        let rows = match area.height {
            ..4 => 0,
            8.. if is_unfolded => stacked_rows(app, area, most_rows),
            _ => 1,
        };
        take_top(&mut area, rows)
    };
    let title_rows = usize::from(area.height > 1);
    app.response.title = take_top(&mut area, title_rows);
    app.reasoning.title = take_top(&mut reasoning, 1);
    if beside && area.height >= ROOMY {
        take_top(&mut area, 1);
        take_top(&mut reasoning, 1);
    }

    draw_rows(app, canvas, Side::Response, padded(area));
    if app.chat.is_empty() {
        help::welcome(app, canvas, padded(area));
    }
    follow_turn(app);
    canvas.buffer.set_style(padded(reasoning), canvas.theme.reasoning);
    draw_rows(app, canvas, Side::Reasoning, padded(reasoning));
    if app.reasoning.visible.is_empty() && app.run.is_none() {
        let text = match (app.chat.is_empty(), app.config.chat.think) {
            (_, false) => "Reasoning is off; /think turns it on.",
            (true, _) => "The model's thoughts appear here.",
            (false, _) => "No reasoning in this turn.",
        };
        canvas.ends(padded(reasoning), span(text, canvas.theme.muted).into(), Line::default());
    }
    draw_titles(app, canvas);
}

/// The rows that the reasoning takes above the response: no more than it needs, but a steady
/// number while the user scrolls from turn to turn.
fn stacked_rows(app: &mut App, area: Rect, most: u16) -> usize {
    let Some(depth) = app.turn_in_view() else { return 1 };
    let width = padded(area).width.into();
    let needed = 1 + app.transcript.sheet(&app.chat, depth, Side::Reasoning, width).height();
    let is_steady = app.response.top.is_some() && !app.reasoning.area.is_empty();
    if is_steady { most.into() } else { needed.min(most.into()) }.max(1)
}

/// Another turn's reasoning is shown from its start, unless it is still being written.
fn follow_turn(app: &mut App) {
    let Some(depth) = app.turn_in_view() else { return };
    let id = Some(app.chat.turn(depth).id);
    if std::mem::replace(&mut app.reasoning_of, id) != id {
        let is_live = app.run.is_some() && depth + 1 == app.chat.len();
        app.reasoning.top = (!is_live).then_some(Place { depth, row: 0 });
    }
}

fn draw_rows(app: &mut App, canvas: &mut Canvas, side: Side, area: Rect) {
    let search = app.layers.iter().find_map(|layer| match layer {
        Layer::Search(search) if search.side == side => {
            Some((search.query.clone(), search.current))
        }
        _ => None,
    });
    let theme = canvas.theme;
    let mut scroller = app.scroller(side);
    scroller.settle(area);
    let visible = scroller.pane.visible.clone();

    let mut marks: Vec<(Place, Range<usize>, Style)> = Vec::new();
    let mut rest = area;
    for places in visible.chunk_by(|a, b| a.depth == b.depth) {
        let Place { depth, row } = places[0];
        let sheet = scroller.sheet(depth);
        canvas.rows(take_top(&mut rest, places.len()), sheet.rows().skip(row));
        let Some((query, current)) = &search else { continue };
        for found in matches(sheet, query) {
            let is_current = *current == Some((Place { depth, row: found[0].0 }, found[0].1.start));
            let style = if is_current { theme.selection.underlined() } else { theme.found };
            marks
                .extend(found.into_iter().map(|(row, cells)| (Place { depth, row }, cells, style)));
        }
    }
    if let Some(selection) = app.selection.as_ref().filter(|selection| selection.side == side) {
        marks.extend(
            visible
                .iter()
                .filter_map(|place| Some((*place, selection.cells(*place)?, theme.selection))),
        );
    }
    for (place, cells, style) in marks {
        let Ok(row) = visible.binary_search(&place) else { continue };
        let [start, end] = [cells.start, cells.end].map(|cell| narrow(cell).min(area.width));
        canvas.buffer.set_style(
            Rect::new(area.x + start, area.y + narrow(row), end.saturating_sub(start), 1),
            style,
        );
    }
}

fn draw_titles(app: &App, canvas: &mut Canvas) {
    let theme = canvas.theme;
    let depth = app.turn_in_view();
    let is_last = depth.is_none_or(|depth| depth + 1 == app.chat.len());
    let mut title = |side, name, style: Style, about: String, aside: String| {
        let area = app.pane(side).title;
        canvas.rows(area, [&Span::styled("─".repeat(area.width.into()), theme.border).into()]);
        let has_keys = side == Side::Reasoning && app.focused() == side;
        let about = if about.is_empty() { about } else { format!(" · {about}") };
        let left = vec![
            span(name, if has_keys { style.reversed() } else { style }),
            span(about, theme.muted),
        ];
        canvas.labels(area, left.into(), span(aside, theme.muted).into());
    };

    let position = depth
        .filter(|_| !is_last || app.response.top.is_some())
        .map(|depth| format!("turn {} of {}", depth + 1, app.chat.len()));
    let raw = if app.transcript.is_raw() { "raw" } else { "" };
    let more = app.response.top.map(|_| format!("↓ {}", app.hint(Action::Bottom, "")));
    title(
        Side::Response,
        "Response",
        theme.title,
        dotted([raw, &position.unwrap_or_default()]),
        more.unwrap_or_default().trim_end().into(),
    );

    let seconds = depth.map_or(0.0, |depth| app.chat.turn(depth).thought_seconds);
    let thought = match &app.run {
        Some(run) if is_last && run.phase == Phase::Thinking => {
            format!("thinking for {}", duration(seconds))
        }
        _ if seconds > 0.0 => format!("thought for {}", duration(seconds)),
        _ => String::new(),
    };
    let is_cut_above = app.reasoning.visible.first().is_some_and(|first| first.row > 0);
    let aside = match (is_cut_above, app.reasoning.top.is_some()) {
        _ if !app.config.ui.reasoning => app.hint(Action::Fold, "unfolds"),
        _ if app.reasoning.area.is_empty() => String::new(),
        (true, true) => "↑↓".into(),
        (true, false) => "↑".into(),
        (false, true) => "↓".into(),
        (false, false) => String::new(),
    };
    title(Side::Reasoning, "Reasoning", theme.reasoning_title, thought, aside);
}

fn duration(seconds: f32) -> String {
    match seconds as u32 {
        ..10 => format!("{:.1} s", seconds.max(0.1)),
        whole @ ..60 => format!("{whole} s"),
        whole => format!("{} min {} s", whole / 60, whole % 60),
    }
}
