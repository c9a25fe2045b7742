//! One reply: messages and tools in; reasoning, text and calls out.

use anyhow::Result;
use chrono::NaiveDate;
use serde::Serialize;
use serde_json::Value;

use super::event::{Event, Outcome};
use super::settings::Settings;
use crate::backend::Notice;
use crate::chat::{Message, Role, ToolSpec};
use crate::engine::Sampling;
use crate::tools::Cancel;

/// Its methods block, and several threads may call them at once.
pub trait Model: Send + Sync {
    fn info(&self) -> ModelInfo;

    /// Emits `Prefill`, `Reasoning`, `Text`, `ToolCall` and `Notice`, and runs no tool. An
    /// [`Overflow`] comes before any of them.
    fn reply(
        &self,
        request: &Request,
        cancel: &Cancel,
        emit: &mut dyn FnMut(Event),
    ) -> Result<Outcome>;

    /// Reads the conversation ahead of the user's next message, so that the reply starts sooner.
    fn warm(&self, _request: &Request, _cancel: &Cancel) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ModelInfo {
    pub name: String,
    pub device: String,
    /// The most tokens in a conversation; 0 if that is not known.
    pub context: usize,
    /// The sampling settings that the model's publisher suggests.
    pub defaults: Value,
    /// The host that the conversation is sent to, if it leaves this process.
    pub remote: Option<String>,
    pub notices: Vec<Notice>,
}

#[derive(Clone, Debug)]
pub struct Request {
    /// A system message at the start is the custom prompt. An assistant's at the end is continued.
    pub messages: Vec<Message>,
    pub tools: Vec<ToolSpec>,
    /// What the model is told that today is.
    pub date: NaiveDate,
    /// A JSON schema that the response must match.
    pub schema: Option<Value>,
    /// Its `system` is the agent's to put among the messages, and is not read here.
    pub chat: Settings,
    pub sampling: Sampling,
    /// Tokens that the prompt must leave free for the reply.
    pub reserve: usize,
    /// Whether the chat is saved, so that what the engine has read of it may be saved too.
    pub saved: bool,
}

impl Request {
    /// A request of today, with no tools and no schema.
    pub fn new(messages: Vec<Message>, chat: Settings, sampling: Sampling) -> Self {
        let date = chrono::Local::now().date_naive();
        Self {
            messages,
            tools: Vec::new(),
            date,
            schema: None,
            chat,
            sampling,
            reserve: 0,
            saved: false,
        }
    }

    /// The reply that is to be continued.
    pub fn continued(&self) -> Option<&Message> {
        self.messages.last().filter(|last| last.role == Role::Assistant)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, thiserror::Error)]
#[error(
    "the conversation has {about}{needed} tokens, which leaves no room for a reply in a context of \
     {context}; shorten it or {advice}",
    about = if *.is_estimate { "about " } else { "" },
    advice = if *.is_remote { "give the server a larger context" } else { "raise --context" }
)]
pub struct Overflow {
    pub needed: usize,
    pub context: usize,
    pub is_estimate: bool,
    /// Whether the context is that of a server, which its client cannot change.
    pub is_remote: bool,
}

/// A request that no model could answer as it stands, such as one whose schema cannot be enforced.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct BadRequest(pub String);
