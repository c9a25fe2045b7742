//! The status line: the model and where it runs, its speed, and how full its context is.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::{Canvas, padded, span};
use crate::config::Action;
use crate::render::{cells, row_cells};
use crate::tui::app::{App, Model};

pub fn draw(app: &App, canvas: &mut Canvas, area: Rect) {
    let (theme, area) = (canvas.theme, padded(area));
    let gap = || Span::styled(" · ", theme.muted);
    let info = if let Model::Ready(info) = &app.model { Some(info) } else { None };

    // Nothing may push this out, so it comes first.
    let mut left = Line::default();
    if let Some(host) = info.and_then(|info| info.remote.as_ref()) {
        left.extend([span(format!(" ↗ sent to {host} "), theme.warning.reversed()), " ".into()]);
    }
    if let Some((remark, _)) = &app.remark {
        left.push_span(span(remark, theme.accent));
        return canvas.ends(area, left, Line::default());
    }
    let name = info.map_or(&app.config.model.name, |info| &info.name);
    left.push_span(span(
        name.trim_end_matches('/').rsplit('/').next().unwrap_or(name),
        theme.accent,
    ));
    match &app.model {
        Model::Ready(info) if info.remote.is_none() => {
            left.extend([gap(), span(&info.device, Default::default())])
        }
        Model::Failed(_) => left.extend([gap(), span("not loaded", theme.error)]),
        _ => {}
    }

    let speed = app.run.as_ref().and_then(|run| run.speed()).unwrap_or(app.speed);
    let mut right = Line::default();
    if speed > 0.0 {
        right.extend([Span::raw(format!("{speed:.*} tok/s", usize::from(speed < 100.0))), gap()]);
    }
    let used = app.context_used();
    match info.map_or(0, |info| info.context) {
        // Not every server reports its usage.
        context
            if used == 0 && (context == 0 || info.is_some_and(|info| info.remote.is_some())) =>
        {
            drop(right.spans.pop())
        }
        0 => right.push_span(format!("{} tokens", tokens(used))),
        context => {
            let share = used as f64 / context as f64;
            if area.width >= 70 {
                right.extend(canvas.bar(
                    share,
                    6,
                    if share < 0.8 { theme.success } else { theme.warning },
                ));
                right.push_span(" ");
            }
            right.push_span(format!("{}/{}", tokens(used), tokens(context)));
        }
    }

    let reason = info.and_then(|info| info.notices.first());
    let help = app.hint(Action::Help, "help");
    let spare = usize::from(area.width).saturating_sub(row_cells(&left) + row_cells(&right));
    if spare > cells(&help) + 5 + reason.map_or(0, |reason| cells(reason) + 3) {
        right.extend((row_cells(&right) > 0).then(gap));
        right.push_span(span(help, theme.muted));
    }
    left.extend(reason.map(|reason| span(format!(" ({reason})"), theme.muted)));
    canvas.ends(area, left, right);
}

impl App {
    /// Exact after each turn; during one, the last figure plus what has streamed.
    pub(super) fn context_used(&self) -> usize {
        let known =
            self.chat.branch().rev().take(8).map(|turn| turn.context_used).find(|used| *used > 0);
        known.unwrap_or(0) + self.run.as_ref().map_or(0, |run| run.pieces)
    }
}

fn tokens(count: usize) -> String {
    match count {
        ..1000 => count.to_string(),
        _ if count.is_multiple_of(1024) => format!("{}k", count / 1024),
        _ => format!("{:.1}k", count as f64 / 1024.0),
    }
}
