//! Searching within the chat, in the text as it is drawn.

use std::ops::Range;

use anyhow::Result;
use crossterm::event::{KeyCode, KeyEvent};

use super::keys::edit_query;
use super::{App, Layer};
use crate::config::Action;
use crate::render::graphemes;
use crate::tui::pane::Place;
use crate::tui::transcript::{Sheet, Side};

pub struct Search {
    pub query: String,
    pub side: Side,
    /// The row and cell where the match in view starts.
    pub current: Option<(Place, usize)>,
}

/// The cells that a match covers, row by row.
pub type Match = Vec<(usize, Range<usize>)>;

/// Finds `query` in any letter case, also where a row has broken it.
pub fn matches(sheet: &Sheet, query: &str) -> Vec<Match> {
    let query = query.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    // The sheet as one line, and the row and cells of each of its bytes.
    let (mut flat, mut origins) = (String::new(), Vec::new());
    for (row, line) in sheet.rows().enumerate() {
        let (text, mut cell, mut ends_wide) = (line.to_string(), 0, false);
        graphemes(text.trim_end(), |bytes, width| {
            if &text[bytes.clone()] != " " || !flat.ends_with(' ') && cell > 0 {
                flat.extend(text[bytes].chars().flat_map(char::to_lowercase));
                origins.resize(flat.len(), (row, cell..cell + width));
            }
            (cell, ends_wide) = (cell + width, width > 1);
        });
        if !ends_wide && !flat.ends_with(' ') {
            flat.push(' ');
            origins.push((row, cell..cell));
        }
    }
    let cover = |(start, _)| {
        let rows = origins[start..start + query.len()].chunk_by(|a, b| a.0 == b.0);
        rows.map(|cells| (cells[0].0, cells[0].1.start..cells[cells.len() - 1].1.end)).collect()
    };
    flat.match_indices(&query).filter(|_| !query.is_empty()).map(cover).collect()
}

impl App {
    pub(super) fn open_search(&mut self, query: &str) -> Result<()> {
        self.depth_in_view()?;
        let side = self.focused();
        self.layers.push(Layer::Search(Search { query: query.to_owned(), side, current: None }));
        self.find(true);
        Ok(())
    }

    pub(super) fn on_search_key(&mut self, key: KeyEvent, action: Option<Action>) -> Result<()> {
        let Some(Layer::Search(search)) = self.layers.last_mut() else { return Ok(()) };
        match (key.code, action) {
            (KeyCode::Enter | KeyCode::Up, _) | (_, Some(Action::Search)) => self.find(true),
            (KeyCode::Down, _) => self.find(false),
            (_, Some(action @ (Action::PageUp | Action::PageDown))) => return self.act(action),
            _ if edit_query(&mut search.query, key) => {
                // The match in view stays if it still matches.
                search.current.iter_mut().for_each(|(_, cell)| *cell += 1);
                self.find(true);
            }
            _ => {}
        }
        Ok(())
    }

    /// Goes to the next match, and comes round at the end of the chat.
    fn find(&mut self, upwards: bool) {
        let Some(Layer::Search(Search { query, side, current })) = self.layers.last() else {
            return;
        };
        let (query, side, count) = (query.to_lowercase(), *side, self.chat.len());
        let from = current
            .unwrap_or((Place { depth: self.turn_in_view().unwrap_or(0), row: usize::MAX }, 0));
        let found = (0..=count).filter(|_| !query.trim().is_empty()).find_map(|step| {
            let depth =
                if upwards { from.0.depth + count - step } else { from.0.depth + step } % count;
            if step > 0 && !self.may_match(depth, &query) {
                return None;
            }
            let found = matches(self.scroller(side).sheet(depth), &query);
            let starts =
                found.iter().map(|cells| (Place { depth, row: cells[0].0 }, cells[0].1.start));
            let mut ahead = starts
                .filter(|start| step > 0 || if upwards { *start < from } else { *start > from });
            if upwards { ahead.next_back() } else { ahead.next() }
        });
        if let Some((place, _)) = found {
            self.chosen = Some(place.depth);
            if side == Side::Reasoning {
                self.go_to_turn(place.depth);
                self.reasoning_of = Some(self.chat.turn(place.depth).id);
            }
            if !self.pane(side).visible.contains(&place) {
                let above = self.pane(side).area.height / 3;
                self.scroller(side).show(place, -isize::from(above.cast_signed()));
            }
        }
        if let Some(Layer::Search(search)) = self.layers.last_mut() {
            search.current = found;
        }
    }

    /// Spares laying out a turn whose source lacks a plain word of `query`.
    fn may_match(&self, depth: usize, query: &str) -> bool {
        let mut source = String::new();
        for message in &self.chat.turn(depth).messages {
            source.extend([&*message.content, &message.reasoning]);
            source.extend(
                message.tool_calls.iter().map(|call| format!("{} {}", call.name, call.arguments)),
            );
        }
        let source = source.to_lowercase();
        let is_plain = |c: char| {
            c.is_ascii_alphanumeric()
                || c.is_alphabetic() && ('\u{400}'..'\u{1d00}').contains(&c)
                || c >= '\u{2e80}'
        };
        query.split(|c| !is_plain(c)).all(|word| source.contains(word))
    }
}
