//! What steers a turn.

use std::path::PathBuf;

use anyhow::Result;
use chrono::NaiveDate;
use serde::Deserialize;
use serde_json::Value;

use super::model::Request;
use crate::chat::{Dialect, Message, ToolChoice, ToolSpec};
use crate::engine::Sampling;
use crate::tools;

/// The `[chat]` section of the settings.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub system: String,
    pub think: bool,
    pub think_budget: usize,
    pub tool_choice: ToolChoice,
    pub dialect: String,
    pub citations: bool,
    pub hallucinations: bool,
}

impl Settings {
    /// The dialect that overrides the template's.
    pub fn dialect(&self) -> Result<Option<&'static Dialect>> {
        (!self.dialect.eq_ignore_ascii_case("auto"))
            .then(|| Dialect::named(&self.dialect))
            .transpose()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    pub chat: Settings,
    pub tools: tools::Settings,
    pub sampling: Sampling,
    pub schema: Option<Value>,
    /// Where the tools work.
    pub directory: PathBuf,
    /// Whether there is a user to approve calls. If not, those that need it are refused.
    pub can_ask: bool,
    /// Whether a conversation that is too long loses its oldest turns, or is an error.
    pub drop_old_turns: bool,
    /// Whether the front end saves the chat.
    pub saved: bool,
}

impl Options {
    /// What the model is asked, for the next reply in `chat`.
    pub fn request(&self, chat: Conversation, tools: Vec<ToolSpec>) -> Request {
        let system =
            (!self.chat.system.trim().is_empty()).then(|| Message::system(&self.chat.system));
        let messages = system.into_iter().chain(chat.messages).collect();
        Request {
            tools,
            date: chat.date,
            schema: self.schema.clone(),
            saved: self.saved,
            ..Request::new(messages, self.chat.clone(), self.sampling.clone())
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Conversation {
    pub messages: Vec<Message>,
    /// Prompts start with the date. Keeping it for the life of a chat keeps them in the cache.
    pub date: NaiveDate,
}

impl Conversation {
    /// One that starts today.
    pub fn new(messages: Vec<Message>) -> Self {
        Self { messages, date: chrono::Local::now().date_naive() }
    }
}
