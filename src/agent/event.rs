//! What a front end is told.

use std::ops::AddAssign;

use serde::Serialize;

use super::model::ModelInfo;
use crate::chat::{Message, Piece, ToolCall};
pub use crate::engine::Finish;
use crate::tools::{Approval, Listing};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// `done` and `total` are bytes, and `total` is 0 when the stage cannot be measured.
    Loading {
        stage: String,
        done: u64,
        total: u64,
    },
    /// Also comes before the end of a turn in which the device changed.
    Ready(ModelInfo),
    /// Tokens of the prompt read so far.
    Prefill {
        done: usize,
        total: usize,
    },
    Reasoning {
        text: String,
    },
    Text {
        text: String,
    },
    ToolCall(ToolCall),
    /// The turn waits for [`Agent::answer`](super::Agent::answer).
    Approval(Approval),
    ToolResult {
        id: String,
        name: String,
        content: String,
        failed: bool,
    },
    /// A message that has ended, for the caller to append to its conversation. When a reply is being
    /// continued, the first one takes that reply's place.
    Message(Message),
    Tools {
        tools: Vec<Listing>,
    },
    Notice {
        text: String,
    },
    Done(Outcome),
    Error {
        message: String,
    },
}

impl Event {
    pub fn notice(text: impl Into<String>) -> Self {
        Self::Notice { text: text.into() }
    }

    /// The part of a reply that this is, if any.
    pub fn piece(&self) -> Option<Piece> {
        match self {
            Self::Reasoning { text } => Some(Piece::Reasoning(text.clone())),
            Self::Text { text } => Some(Piece::Text(text.clone())),
            Self::ToolCall(call) => Some(Piece::Call(call.clone())),
            _ => None,
        }
    }
}

impl From<Piece> for Event {
    fn from(piece: Piece) -> Self {
        match piece {
            Piece::Reasoning(text) => Self::Reasoning { text },
            Piece::Text(text) => Self::Text { text },
            Piece::Call(call) => Self::ToolCall(call),
        }
    }
}

impl From<anyhow::Error> for Event {
    fn from(error: anyhow::Error) -> Self {
        Self::Error { message: format!("{error:#}") }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Outcome {
    pub finish: Finish,
    pub usage: Usage,
}

/// Sums over every prompt that was read, but for `context_used`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Usage {
    pub prompt_tokens: usize,
    /// Those of the prompt tokens that were read before.
    pub cached_tokens: usize,
    pub completion_tokens: usize,
    /// The tokens of the last prompt and its reply.
    pub context_used: usize,
    pub prefill_seconds: f64,
    pub decode_seconds: f64,
}

impl Usage {
    pub fn prefill_tps(&self) -> f64 {
        rate(self.prompt_tokens.saturating_sub(self.cached_tokens), self.prefill_seconds)
    }

    pub fn decode_tps(&self) -> f64 {
        rate(self.completion_tokens, self.decode_seconds)
    }
}

fn rate(tokens: usize, seconds: f64) -> f64 {
    if seconds > 0.0 { tokens as f64 / seconds } else { 0.0 }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, later: Self) {
        self.prompt_tokens += later.prompt_tokens;
        self.cached_tokens += later.cached_tokens;
        self.completion_tokens += later.completion_tokens;
        self.context_used = later.context_used;
        self.prefill_seconds += later.prefill_seconds;
        self.decode_seconds += later.decode_seconds;
    }
}
