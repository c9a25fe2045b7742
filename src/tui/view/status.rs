//! The status line: the model and where it runs, its speed, and how full its context is.

use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::{Canvas, padded, span};
use crate::config::Action;
use crate::render::row_cells;
use crate::tui::app::{App, Model};

/// How much the line says. It takes the fullest that fits.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Detail {
    Least,
    Meter,
    Help,
    Device,
}

pub fn draw(app: &App, canvas: &mut Canvas, area: Rect) {
    let area = padded(area);
    let line = |detail| (identity(app, canvas, detail), figures(app, canvas, detail));
    let fits =
        |(left, right): &(Line, Line)| row_cells(left) + row_cells(right) + 2 <= area.width.into();
    let fullest = [Detail::Device, Detail::Help, Detail::Meter].into_iter().map(line).find(fits);
    let (left, right) = fullest.unwrap_or_else(|| line(Detail::Least));
    canvas.ends(area, left, if app.remark.is_some() { Line::default() } else { right });
}

fn identity(app: &App, canvas: &Canvas, detail: Detail) -> Line<'static> {
    let (theme, info) = (canvas.theme, app.model.info());
    // Nothing may push this out, so it comes first.
    let mut line = Line::default();
    if let Some(host) = info.and_then(|info| info.remote.as_ref()) {
        line.extend([span(format!(" ↗ sent to {host} "), theme.warning.reversed()), " ".into()]);
    }
    if let Some((remark, _)) = &app.remark {
        line.push_span(span(remark, theme.accent));
        return line;
    }
    let name = info.map_or(&app.config.model.name, |info| &info.name);
    line.push_span(span(
        name.trim_end_matches('/').rsplit('/').next().unwrap_or(name),
        theme.accent,
    ));
    let mut add = |text: &str, style| line.extend([span(" · ", theme.muted), span(text, style)]);
    if let Model::Failed(_) = app.model {
        add("not loaded", theme.error);
    }
    if let Some(info) = info.filter(|info| info.remote.is_none()) {
        let short = info.device.split_once(" (").filter(|_| detail < Detail::Device);
        add(short.map_or(&info.device, |(name, _)| name), Style::new());
        if let Some(notice) = info.notices.first() {
            add(notice.reason(), theme.muted);
        }
    }
    line
}

fn figures(app: &App, canvas: &Canvas, detail: Detail) -> Line<'static> {
    let (theme, info) = (canvas.theme, app.model.info());
    let mut parts = Vec::new();
    let speed = app.run.as_ref().and_then(|run| run.speed()).unwrap_or(app.speed);
    if speed > 0.0 {
        parts.push(vec![Span::raw(format!("{speed:.*} tok/s", usize::from(speed < 100.0)))]);
    }
    let used = app.context_used();
    match info {
        // Not every server reports its usage, or its limit.
        Some(info) if info.remote.is_some() && used == 0 => {}
        Some(info) if info.context == 0 => {
            parts.push(vec![format!("{} tokens", tokens(used)).into()])
        }
        Some(info) => {
            let share = used as f64 / info.context as f64;
            let bar = canvas.bar(share, 6, if share < 0.8 { theme.success } else { theme.warning });
            let meter = bar.into_iter().chain([" ".into()]).filter(|_| detail >= Detail::Meter);
            parts.push(
                meter
                    .chain([format!("{}/{}", tokens(used), tokens(info.context)).into()])
                    .collect(),
            );
        }
        None => {}
    }
    let help = app.hint(Action::Help, "help");
    parts.extend(
        (detail >= Detail::Help && !help.is_empty()).then(|| vec![span(help, theme.muted)]),
    );
    parts.join(&span(" · ", theme.muted)).into()
}

impl App {
    /// Exact after each turn; during one, the last figure plus what has streamed.
    pub(super) fn context_used(&self) -> usize {
        let known =
            self.chat.branch().rev().take(8).map(|turn| turn.context_used).find(|used| *used > 0);
        let known = known.unwrap_or(0);
        self.run.as_ref().map_or(known, |run| known.max(run.prompt) + run.pieces)
    }
}

fn tokens(count: usize) -> String {
    match count {
        ..1000 => count.to_string(),
        _ if count.is_multiple_of(1024) => format!("{}k", count / 1024),
        _ => format!("{:.1}k", count as f64 / 1024.0),
    }
}
