//! Scrolling through turns whose heights are found only when they come into view.

use std::ops::Range;

use ratatui::layout::Rect;

use super::transcript::{Sheet, Side, Transcript};
use crate::store::Chat;

/// A row of a turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub depth: usize,
    pub row: usize,
}

#[derive(Default)]
pub struct Pane {
    /// Where its title and its text were last drawn.
    pub title: Rect,
    pub area: Rect,
    /// The first row in view. `None` follows the end.
    pub top: Option<Place>,
    /// The place of each row that was last drawn.
    pub visible: Vec<Place>,
}

/// A pane with the turns that it shows.
pub struct Scroller<'a> {
    pub pane: &'a mut Pane,
    pub side: Side,
    pub turns: Range<usize>,
    pub chat: &'a Chat,
    pub transcript: &'a mut Transcript,
}

impl Scroller<'_> {
    pub fn sheet(&mut self, depth: usize) -> &Sheet {
        self.transcript.sheet(self.chat, depth, self.side, self.pane.area.width.into())
    }

    fn height(&mut self, depth: usize) -> usize {
        self.sheet(depth).height()
    }

    /// The pane's top, unless its turn has gone since the last frame.
    fn top(&self) -> Option<Place> {
        self.pane.top.filter(|top| self.turns.contains(&top.depth))
    }

    fn moved(&mut self, Place { mut depth, row }: Place, by: isize) -> Place {
        let mut row = row.cast_signed() + by;
        while row < 0 && depth > self.turns.start {
            depth -= 1;
            row += self.height(depth).cast_signed();
        }
        while depth + 1 < self.turns.end && row >= self.height(depth).cast_signed() {
            row -= self.height(depth).cast_signed();
            depth += 1;
        }
        Place { depth, row: row.max(0).cast_unsigned() }
    }

    /// The top row when the end is in view. The blank row after the last turn is not needed.
    fn last_top(&mut self) -> Place {
        let depth = self.turns.end - 1;
        let end = Place { depth, row: self.height(depth).saturating_sub(1) };
        self.moved(end, -isize::from(self.pane.area.height.cast_signed()))
    }

    pub fn scroll(&mut self, by: isize) {
        if !self.turns.is_empty() {
            let top = self.top().unwrap_or_else(|| self.last_top());
            self.show(top, by);
        }
    }

    /// Puts the row that is `by` below `place` at the top. Reaching the end follows it again.
    pub fn show(&mut self, place: Place, by: isize) {
        let top = self.moved(place, by);
        self.pane.top = (top < self.last_top()).then_some(top);
    }

    /// Moves the pane to `area`, keeping about the same text at its top, and finds what is visible.
    pub fn settle(&mut self, area: Rect) {
        let top = self.top();
        let before = top.map(|top| self.height(top.depth).max(1));
        (self.pane.area, self.pane.top) = (area, None);
        self.pane.visible.clear();
        if self.turns.is_empty() || area.is_empty() {
            self.pane.top = top;
            return;
        }
        if let Some((top, before)) = top.zip(before) {
            let row = top.row * self.height(top.depth) / before;
            self.show(Place { row, ..top }, 0);
        }
        let top = self.pane.top.unwrap_or_else(|| self.last_top());
        for depth in top.depth..self.turns.end {
            let room = usize::from(area.height) - self.pane.visible.len();
            if room == 0 {
                break;
            }
            let rows = if depth == top.depth { top.row } else { 0 }..self.height(depth);
            self.pane.visible.extend(rows.take(room).map(|row| Place { depth, row }));
        }
    }
}
