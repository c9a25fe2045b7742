//! Finding chats by the words in them.

use std::collections::HashSet;

use anyhow::Result;

use super::database::{self, Store};
use super::{Summary, Turn};

/// Characters that an excerpt shows before its match, and in all.
const EXCERPT: (usize, usize) = (20, 100);

impl Store {
    /// Up to `limit` chats with a turn that has every word of `query`, or a word that starts so.
    /// The latest match comes first.
    pub fn search(&self, query: &str, limit: usize) -> Result<Vec<Summary>> {
        // In quotes, nothing that the user types is an operator.
        let words: Vec<_> = query
            .split(|c: char| c.is_whitespace() || c == '\0')
            .filter(|word| word.contains(char::is_alphanumeric))
            .collect();
        let phrases: Vec<_> = words
            .iter()
            .map(|word| format!("\"{}\"*", spread(word).replace('"', "\"\"")))
            .collect();
        let Some(first) = words.first() else { return Ok(Vec::new()) };
        self.with(|db| {
            let mut query = db.prepare_cached(
                "SELECT chats.id, title, updated, json FROM words
                 JOIN turns ON turns.id = words.rowid JOIN chats ON chats.id = turns.chat
                 WHERE words MATCH ? ORDER BY words.rowid DESC",
            )?;
            let mut rows = query.query([phrases.join(" ")])?;
            let (mut found, mut seen) = (Vec::new(), HashSet::new());
            while found.len() < limit
                && let Some(row) = rows.next()?
            {
                let chat = database::summary(row)?;
                if seen.insert(chat.id.clone()) {
                    found.push(Summary {
                        excerpt: excerpt(&text(&database::turn(row, 3)?), first),
                        ..chat
                    });
                }
            }
            Ok(found)
        })
    }
}

fn text(turn: &Turn) -> String {
    format!("{}\n{}", turn.question().content, turn.response())
}

pub(super) fn indexed(turn: &Turn) -> String {
    spread(&text(turn))
}

/// Makes a word of each character in scripts written without spaces, so that any run of them
/// can be found as a phrase.
fn spread(text: &str) -> String {
    let mut spread = String::with_capacity(text.len());
    for c in text.chars() {
        if matches!(c, '\u{e00}'..='\u{eff}' | '\u{2e80}'..='\u{9fff}' | '\u{f900}'..='\u{faff}' | '\u{20000}'..='\u{323af}')
        {
            spread.extend([' ', c, ' ']);
        } else {
            spread.push(c);
        }
    }
    spread
}

fn excerpt(text: &str, word: &str) -> String {
    let lower = text.to_lowercase();
    let before = lower.find(&word.to_lowercase()).map_or(0, |at| lower[..at].chars().count());
    let skipped = before.saturating_sub(EXCERPT.0);
    let around: String = text.chars().skip(skipped).take(EXCERPT.1).collect();
    let words = around.split_whitespace().collect::<Vec<_>>().join(" ");
    if skipped > 0 { format!("…{words}") } else { words }
}
