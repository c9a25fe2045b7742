//! Pages about mica itself: the welcome, the help, and `/status`.

use std::path::PathBuf;

use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::popups::{centred, scrolled};
use super::{Canvas, dotted, span};
use crate::config::{Action, Key};
use crate::paths;
use crate::render::{Theme, cells, clip, plain_rows, row_cells};
use crate::tui::app::{App, COMMANDS, Model};

/// Two columns: names, and wrapped text beside each.
fn glossary(entries: &[(String, String)], width: usize, theme: &Theme) -> Vec<Line<'static>> {
    let column = entries.iter().map(|(name, _)| cells(name)).max().unwrap_or(0).min(width / 2);
    let mut lines = Vec::new();
    for (name, text) in entries {
        let mut name = clip(name, column);
        for mut row in plain_rows(text, Style::new(), width.saturating_sub(column + 2).max(1)) {
            let padding = " ".repeat(column + 2 - cells(&name));
            row.spans.insert(0, Span::styled(std::mem::take(&mut name) + &padding, theme.accent));
            lines.push(row);
        }
    }
    lines
}

pub fn welcome(app: &App, canvas: &mut Canvas, area: Rect) {
    let (theme, width) = (canvas.theme, usize::from(area.width).clamp(1, 60));
    let key = |action| app.config.keys.label(action).unwrap_or_default();
    let tips = [
        ("/".to_owned(), "commands"),
        ("@".to_owned(), "attach a file"),
        (key(Action::Newline), "new line"),
        (key(Action::Chats), "saved chats"),
        (key(Action::Help), "every key"),
    ];
    let tips: Vec<_> = tips
        .into_iter()
        .filter(|(key, _)| !key.is_empty())
        .map(|(key, does)| (key, does.to_owned()))
        .collect();
    let mut rows = vec![
        Line::from(vec![
            span("◆ mica ", theme.title),
            span(env!("CARGO_PKG_VERSION"), theme.muted),
        ]),
        Line::default(),
    ];
    rows.extend(glossary(&tips, width, theme));
    if let Model::Ready(info) = &app.model {
        for notice in &info.notices {
            rows.push(Line::default());
            rows.extend(plain_rows(&notice.to_string(), theme.muted, width));
        }
    }
    // Centred on the tips, so that nothing moves when a notice arrives.
    let home = centred(area, rows[..2 + tips.len()].iter().map(row_cells).max().unwrap_or(0), 9);
    let (tips, notices) = rows.split_at(2 + tips.len());
    canvas.rows(home, tips);
    for (y, row) in (home.y + super::narrow(tips.len())..area.bottom()).zip(notices) {
        canvas.rows(Rect { y, height: 1, ..centred(area, row_cells(row), 1) }, [row]);
    }
}

fn page(
    title: &str,
    rows: &[Line],
    width: usize,
    scroll: &mut usize,
    canvas: &mut Canvas,
    screen: Rect,
) -> Option<Position> {
    let area = centred(screen, width + 4, rows.len() + 2);
    let inner = canvas.frame(
        area,
        canvas.theme.accent,
        span(title, canvas.theme.title).into(),
        Line::default(),
    );
    let more = scrolled(canvas, inner, rows, scroll);
    canvas.footer(area, span(dotted([&more, "Esc closes"]), canvas.theme.muted).into());
    None
}

pub fn keys_and_commands(
    app: &App,
    scroll: &mut usize,
    canvas: &mut Canvas,
    screen: Rect,
) -> Option<Position> {
    let theme = canvas.theme;
    let room = usize::from(screen.width).saturating_sub(4).min(112);
    let names = |keys: &[Key], most| {
        keys.iter().take(most).map(Key::to_string).collect::<Vec<_>>().join(", ")
    };
    let bound = app.config.keys.iter().filter(|(_, keys)| !keys.is_empty());
    let keys: Vec<_> = bound
        .map(|(action, keys)| {
            (names(keys, if room >= 100 { 2 } else { 1 }), action.about().to_owned())
        })
        .collect();
    let commands: Vec<_> = COMMANDS
        .iter()
        .map(|c| (format!("/{} {}", c.name, c.argument), c.about().to_owned()))
        .collect();
    let beside = |left: Vec<Line<'static>>, right: Vec<Line<'static>>| {
        let (count, mut left, mut right) =
            (left.len().max(right.len()), left.into_iter(), right.into_iter());
        let join = |_| {
            let mut row = left.next().unwrap_or_default();
            row.push_span(" ".repeat((room / 2).saturating_sub(row_cells(&row))));
            row.extend(right.next().unwrap_or_default());
            row
        };
        (0..count).map(join).collect::<Vec<_>>()
    };
    let rows = if room >= 108 {
        beside(glossary(&keys, room / 2, theme), glossary(&commands, room / 2, theme))
    } else {
        let (first, second) = keys.split_at(keys.len().div_ceil(2));
        let keys = if room >= 72 {
            beside(glossary(first, room / 2, theme), glossary(second, room / 2, theme))
        } else {
            glossary(&keys, room, theme)
        };
        [keys, vec![Line::default()], glossary(&commands, room, theme)].concat()
    };
    page("Help", &rows, room, scroll, canvas, screen)
}

pub fn facts(app: &App, scroll: &mut usize, canvas: &mut Canvas, screen: Rect) -> Option<Position> {
    let config = &app.config;
    let mut facts = vec![("Model", config.model.name.clone())];
    match &app.model {
        Model::Ready(info) => {
            facts = vec![("Model", info.name.clone())];
            facts.push(
                info.remote
                    .clone()
                    .map_or(("Device", info.device.clone()), |host| ("Sent to", host)),
            );
            facts.extend(info.notices.iter().map(|notice| ("", notice.to_string())));
            facts.extend((info.context > 0).then(|| {
                ("Context", format!("{} of {} tokens", app.context_used(), info.context))
            }));
        }
        Model::Loading { stage, .. } => facts.push(("", stage.clone())),
        Model::Failed(error) => facts.push(("", error.clone())),
    }
    let place = |path: Option<PathBuf>| path.map_or("none".into(), |p| p.display().to_string());
    let saved = if config.ui.save_chats { app.chat.id.as_str() } else { "not saved" };
    facts.extend([
        ("Tools", if config.tools.enabled { config.tools.offer.join(", ") } else { "off".into() }),
        ("Folder", app.directory.display().to_string()),
        ("Chat", dotted([&app.chat.title, saved])),
        ("Settings", place(config.path().ok())),
        ("Log", place(paths::log_file().ok())),
    ]);
    let facts: Vec<_> = facts.into_iter().map(|(name, text)| (name.to_owned(), text)).collect();
    let room = usize::from(screen.width).saturating_sub(4).min(72);
    page("Status", &glossary(&facts, room, canvas.theme), room, scroll, canvas, screen)
}
