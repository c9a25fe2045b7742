//! The question of whether a tool may run.

use std::time::{Duration, Instant};

use crossterm::event::{KeyCode, KeyEvent};

use crate::tools::{Approval, Decision};

/// The prompt can open while the user is typing. No key answers it until they have paused.
const PAUSE: Duration = Duration::from_millis(500);

pub const ANSWERS: [(char, &str, Decision); 3] = [
    ('y', "once", Decision::Once),
    ('a', "for this chat", Decision::Always),
    ('n', "no", Decision::No),
];

pub struct Prompt {
    pub approval: Approval,
    pub scroll: usize,
    last_key: Option<Instant>,
}

impl Prompt {
    pub fn new(approval: Approval, last_key: Option<Instant>) -> Self {
        Self { approval, scroll: 0, last_key }
    }

    /// Whether a key at `now` still belongs to what the user was typing.
    pub fn is_typing(&mut self, now: Instant) -> bool {
        self.last_key = self.last_key.filter(|last| now < *last + PAUSE).map(|_| now);
        self.last_key.is_some()
    }

    pub fn answer(key: KeyEvent) -> Option<Decision> {
        let is_pressed = |letter| key.code == KeyCode::Char(letter) && key.modifiers.is_empty();
        let answer =
            ANSWERS.iter().find(|(letter, ..)| is_pressed(*letter)).map(|(.., decision)| *decision);
        answer.or((key.code == KeyCode::Esc).then_some(Decision::No))
    }
}
