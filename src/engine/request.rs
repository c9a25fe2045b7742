//! What a caller asks of the engine, and what comes back.

use std::time::Duration;

use anyhow::Result;

use super::Sampling;

pub struct Request {
    pub prompt: Vec<u32>,
    pub sampling: Sampling,
    /// These end the reply, and are not part of it.
    pub stop_tokens: Vec<u32>,
    pub constraint: Option<Box<dyn Constraint>>,
    /// Tokens whose chance of coming first is reported, as [`Output::Odds`].
    pub watch: Vec<u32>,
    /// Reads the prompt into the cache, and generates nothing.
    pub prompt_only: bool,
    /// How many of the prompt's first tokens are looked for on disk, and then kept there.
    pub keep: usize,
}

impl Request {
    pub fn new(prompt: Vec<u32>, sampling: Sampling) -> Self {
        Self {
            prompt,
            sampling,
            stop_tokens: Vec::new(),
            constraint: None,
            watch: Vec::new(),
            prompt_only: false,
            keep: 0,
        }
    }
}

/// Limits which tokens may come next. It runs on the engine's thread, which for each token calls
/// `forced`, `done`, `mask` and `accept`, in that order.
pub trait Constraint: Send {
    /// The tokens allowed next, as [`Pick::allowed`](crate::backend::Pick::allowed), or `None` for
    /// all. It may be asked more than once for a position.
    fn mask(&mut self) -> Result<Option<&[u32]>>;

    /// Moves past a token that was chosen. A stop token is never passed.
    fn accept(&mut self, token: u32) -> Result<()>;

    /// Moves past the tokens that must come next, and gives them. They cost no step.
    fn forced(&mut self) -> Result<Vec<u32>>;

    /// Whether the reply is complete.
    fn done(&self) -> bool;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    /// Follows each batch of a prompt that takes more than one.
    Prefill {
        done: usize,
        total: usize,
    },
    /// The probability of each watched token, before any mask or temperature.
    Odds(Vec<f32>),
    Token(u32),
    Notice(String),
    /// The last output, unless an error is.
    Done {
        finish: Finish,
        stats: Stats,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Finish {
    /// A stop token came, or the constraint was done.
    Stop,
    /// The reply reached its most tokens, or filled the context.
    Length,
    /// The caller dropped its [`Generation`](super::Generation), and so says this itself.
    Cancelled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stats {
    pub prompt_tokens: usize,
    /// How many of the prompt's tokens were in the cache already.
    pub cached_tokens: usize,
    pub generated_tokens: usize,
    /// Steps that chose tokens. Drafts and forced tokens make them fewer than the tokens.
    pub steps: usize,
    pub prefill: Duration,
    pub decode: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the prompt has {prompt} tokens, but the context holds {context}")]
pub struct TooLong {
    pub prompt: usize,
    pub context: usize,
}
