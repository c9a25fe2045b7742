//! The wheel, clicks, and copying by dragging.

use std::ops::Range;

use anyhow::Result;
use crossterm::event::{MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::Position;

use super::App;
use crate::config::Action;
use crate::render::graphemes;
use crate::tui::pane::Place;
use crate::tui::transcript::Side;

/// Its ends are places in the text, so it stays put while the pane scrolls.
pub struct Selection {
    pub side: Side,
    anchor: (Place, usize),
    head: (Place, usize),
}

impl Selection {
    /// The cells of the row at `place` that are selected.
    pub fn cells(&self, place: Place) -> Option<Range<usize>> {
        let (first, last) = (self.anchor.min(self.head), self.anchor.max(self.head));
        let start = if place == first.0 { first.1 } else { 0 };
        let end = if place == last.0 { last.1 + 1 } else { usize::MAX };
        (first != last && (first.0..=last.0).contains(&place)).then_some(start..end)
    }
}

/// The rows that `mouse` scrolls by.
pub fn wheel(mouse: MouseEvent) -> isize {
    match mouse.kind {
        MouseEventKind::ScrollUp => -3,
        MouseEventKind::ScrollDown => 3,
        _ => 0,
    }
}

impl App {
    pub(super) fn on_mouse(&mut self, mouse: MouseEvent) -> Result<()> {
        let at = Position::new(mouse.column, mouse.row);
        let side = if self.reasoning.area.contains(at) { Side::Reasoning } else { Side::Response };
        match mouse.kind {
            MouseEventKind::ScrollUp | MouseEventKind::ScrollDown => {
                self.scroll(side, wheel(mouse))
            }
            MouseEventKind::Down(MouseButton::Left) if self.reasoning.title.contains(at) => {
                return self.act(Action::Fold);
            }
            MouseEventKind::Down(MouseButton::Left) => {
                let point = self.point(side, at).filter(|_| self.pane(side).area.contains(at));
                self.selection = point.map(|point| Selection { side, anchor: point, head: point });
                if let Some((place, _)) = point {
                    self.focus = side;
                    // The last turn is in view anyway, until a new one follows it.
                    self.chosen = Some(place.depth)
                        .filter(|depth| depth + 1 < self.chat.len() || self.response.top.is_some());
                }
            }
            MouseEventKind::Drag(MouseButton::Left) => {
                let Some(side) = self.selection.as_ref().map(|selection| selection.side) else {
                    return Ok(());
                };
                let area = self.pane(side).area;
                if let Some((selection, point)) =
                    self.point(side, at).and_then(|point| Some((self.selection.as_mut()?, point)))
                {
                    selection.head = point;
                }
                self.scroller(side)
                    .scroll(isize::from(at.y >= area.bottom()) - isize::from(at.y < area.y));
            }
            MouseEventKind::Up(MouseButton::Left) => {
                let text = self.selected_text();
                if !text.is_empty() {
                    self.copy(text, "the selection");
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The row and cell of a pane that are nearest to `at`.
    fn point(&self, side: Side, at: Position) -> Option<(Place, usize)> {
        let pane = self.pane(side);
        let place = pane
            .visible
            .get(usize::from(at.y.saturating_sub(pane.area.y)))
            .or(pane.visible.last())
            .filter(|place| place.depth < self.chat.len())?;
        Some((*place, at.x.saturating_sub(pane.area.x).into()))
    }

    fn selected_text(&mut self) -> String {
        let Some(selection) = self.selection.take() else { return String::new() };
        let depths = [selection.anchor, selection.head].map(|(place, _)| place.depth);
        let mut scroller = self.scroller(selection.side);
        let mut lines = Vec::new();
        for depth in depths[0].min(depths[1])..=depths[0].max(depths[1]) {
            for (row, line) in scroller.sheet(depth).rows().enumerate() {
                let Some(cells) = selection.cells(Place { depth, row }) else { continue };
                let (text, mut kept, mut cell) = (line.to_string(), String::new(), 0);
                graphemes(&text, |bytes, width| {
                    if cell + width > cells.start && cell < cells.end {
                        kept += &text[bytes];
                    }
                    cell += width;
                });
                lines.push(kept.trim_end().to_owned());
            }
        }
        self.selection = Some(selection);
        lines.join("\n").trim_matches('\n').to_owned()
    }
}
