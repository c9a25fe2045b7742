//! The question of whether a tool may run.

use std::time::{Duration, Instant};

use crossterm::event::{KeyCode, KeyEvent};

use crate::tools::{Approval, Decision};

/// A key this soon after the prompt opens was pressed before it was seen.
const GLANCE: Duration = Duration::from_millis(300);
/// Someone who is writing a message must pause this long before a letter is an answer.
const PAUSE: Duration = Duration::from_millis(1500);

pub const ANSWERS: [(char, &str, Decision); 3] = [
    ('y', "once", Decision::Once),
    ('a', "for this chat", Decision::Always),
    ('n', "no", Decision::No),
];

pub struct Prompt {
    pub approval: Approval,
    pub scroll: usize,
    is_writing: bool,
    answerable_at: Instant,
}

impl Prompt {
    pub fn new(approval: Approval, is_writing: bool, now: Instant) -> Self {
        Self {
            approval,
            scroll: 0,
            is_writing,
            answerable_at: now + if is_writing { PAUSE } else { GLANCE },
        }
    }

    /// Whether letters still go to the message that the user was writing.
    pub fn is_writing(&self, now: Instant) -> bool {
        self.is_writing && now < self.answerable_at
    }

    pub fn wrote(&mut self, now: Instant) {
        self.answerable_at = now + PAUSE;
    }

    pub fn answer(&self, key: KeyEvent, now: Instant) -> Option<Decision> {
        let is_pressed = |letter| {
            key.code == KeyCode::Char(letter)
                && key.modifiers.is_empty()
                && now >= self.answerable_at
        };
        let answer =
            ANSWERS.iter().find(|(letter, ..)| is_pressed(*letter)).map(|(.., decision)| *decision);
        answer.or((key.code == KeyCode::Esc).then_some(Decision::No))
    }
}
