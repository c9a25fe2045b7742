//! Answers on stdout, for pipes and scripts.
//!
//! Other threads load the model, read stdin, run turns and watch for signals. Each reports to the
//! one loop in `session`, which alone writes to stdout.

mod approval;
mod history;
mod input;
mod output;
mod report;
mod session;
pub mod status;
mod watch;

use serde_json::Value;

use crate::chat::Document;

pub use history::SavedChat;
pub use report::Report;
pub use session::run;
pub use watch::interruption;

/// What to answer, and how to write it.
pub struct Job {
    pub input: Input,
    /// The argument: a question, or what to do with stdin.
    pub instruction: String,
    pub documents: Vec<Document>,
    pub schema: Option<Value>,
    /// Without one, nothing is saved.
    pub chat: Option<SavedChat>,
    pub format: Format,
    pub reasoning: Reasoning,
}

/// What stdin holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Input {
    /// Text that goes with the question
    Text,
    /// A conversation, as one {"role":"user","content":"…"} on each line
    Jsonl,
    /// Lines that are each answered on their own.
    #[value(skip)]
    Lines,
    /// Nothing: it is not read.
    #[value(skip)]
    Argument,
}

/// The form of what goes to stdout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// The answer alone
    Text,
    /// One JSON object for each turn
    Json,
    /// One JSON line for each event
    Events,
}

/// Where reasoning goes, as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Reasoning {
    Hide,
    Stderr,
    Inline,
}

/// How a script ended, if not with an error. Each is an exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Answered = 0,
    CutOff = 3,
    Interrupted = 130,
}

/// An error in how mica was called, which exits with status 2.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Usage(pub anyhow::Error);
