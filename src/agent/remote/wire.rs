//! The parts of OpenAI's chat API that both the client and `mica serve` read or write.

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::chat::{self, Role, ToolCall};
use crate::{agent, limits};

/// A whole message, or in a stream the next part of one.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Message {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    pub content: Option<Content>,
    /// What a model says in place of content, when it will not answer.
    #[serde(skip_serializing)]
    refusal: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_content: Option<String>,
    /// Another name for `reasoning_content`. Some servers send both.
    #[serde(skip_serializing)]
    pub reasoning: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_calls: Option<Vec<Call>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "content must be a string or a list of parts")]
pub enum Content {
    Text(String),
    Parts(Vec<Value>),
}

/// A tool call, or in a stream a fragment of one.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Call {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<usize>,
    pub id: Option<String>,
    r#type: Option<String>,
    pub function: Function,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Function {
    pub name: Option<String>,
    /// JSON inside a string, though some servers send the object itself.
    pub arguments: Value,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    prompt_tokens: usize,
    completion_tokens: usize,
    total_tokens: usize,
    prompt_tokens_details: Option<PromptDetails>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct PromptDetails {
    cached_tokens: Option<usize>,
}

impl Message {
    pub fn take_reasoning(&mut self) -> String {
        self.reasoning_content.take().or(self.reasoning.take()).unwrap_or_default()
    }

    pub fn take_text(&mut self) -> Result<String> {
        let refusal = self.refusal.take().unwrap_or_default();
        let parts = match self.content.take() {
            None => return Ok(refusal),
            Some(Content::Text(text)) => return Ok(text + &refusal),
            Some(Content::Parts(parts)) => parts,
        };
        let texts =
            parts.iter().map(|part| match part["text"].as_str().or(part["refusal"].as_str()) {
                Some(text) => Ok(text),
                None => bail!("only text content is supported, not {}", part["type"]),
            });
        Ok(texts.collect::<Result<Vec<_>>>()?.join("\n"))
    }
}

impl From<&chat::Message> for Message {
    fn from(message: &chat::Message) -> Self {
        let calls: Vec<Call> = message.tool_calls.iter().map(Call::from).collect();
        Self {
            role: json!(message.role).as_str().map(str::to_owned),
            content: Some(Content::Text(message.quoting_documents())),
            tool_calls: (!calls.is_empty()).then_some(calls),
            tool_call_id: message.tool_call_id.clone(),
            ..Self::default()
        }
    }
}

impl TryFrom<Message> for chat::Message {
    type Error = anyhow::Error;

    fn try_from(mut message: Message) -> Result<Self> {
        let role = match message.role.as_deref().unwrap_or_default() {
            "system" | "developer" => Role::System,
            "user" => Role::User,
            "assistant" => Role::Assistant,
            "tool" => Role::Tool,
            other => {
                bail!("the role must be system, developer, user, assistant or tool, not {other:?}")
            }
        };
        let most = limits::FOREIGN_CALLS;
        ensure!(message.tool_calls.iter().flatten().count() <= most, "it has over {most} calls");
        Ok(Self {
            role,
            content: message.take_text()?,
            reasoning: message.take_reasoning(),
            tool_calls: message.tool_calls.into_iter().flatten().map(ToolCall::from).collect(),
            tool_call_id: message.tool_call_id,
            ..Self::default()
        })
    }
}

impl From<&ToolCall> for Call {
    fn from(call: &ToolCall) -> Self {
        let arguments = call.arguments.to_string().into();
        let function = Function { name: Some(call.name.clone()), arguments };
        Self { index: None, id: Some(call.id.clone()), r#type: Some("function".into()), function }
    }
}

impl From<Call> for ToolCall {
    /// Arguments that are not JSON stay a string, which the tool then refuses.
    fn from(Call { id, function, .. }: Call) -> Self {
        let arguments = match function.arguments {
            Value::Null => json!({}),
            Value::String(text) if text.trim().is_empty() => json!({}),
            Value::String(text) => serde_json::from_str(&text).unwrap_or(Value::String(text)),
            object => object,
        };
        let call = Self::new(function.name.unwrap_or_default(), arguments);
        Self { id: id.filter(|id| !id.is_empty()).unwrap_or(call.id), ..call }
    }
}

impl From<agent::Usage> for Usage {
    /// A reply may read two prompts, but clients take the total for the conversation's size.
    fn from(usage: agent::Usage) -> Self {
        let completion_tokens = usage.completion_tokens;
        let prompt_tokens = usage.context_used.saturating_sub(completion_tokens);
        let cached_tokens = Some(usage.cached_tokens.min(prompt_tokens));
        Self {
            prompt_tokens,
            completion_tokens,
            total_tokens: prompt_tokens + completion_tokens,
            prompt_tokens_details: Some(PromptDetails { cached_tokens }),
        }
    }
}

impl From<Usage> for agent::Usage {
    fn from(Usage { prompt_tokens, completion_tokens, prompt_tokens_details, .. }: Usage) -> Self {
        Self {
            prompt_tokens,
            cached_tokens: prompt_tokens_details
                .and_then(|details| details.cached_tokens)
                .unwrap_or(0),
            completion_tokens,
            context_used: prompt_tokens.saturating_add(completion_tokens),
            ..Self::default()
        }
    }
}
