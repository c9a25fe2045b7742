//! A turn, gathered into the object that `--output json` prints.

use serde::Serialize;
use serde_json::Value;

use crate::agent::{Event, Finish, Outcome, Usage};

#[derive(Default, Serialize)]
pub struct Report {
    reasoning: String,
    response: String,
    tool_calls: Vec<Call>,
    #[serde(flatten)]
    end: End,
    /// A tool has run since the last reasoning, and since the last text.
    #[serde(skip)]
    gaps: [bool; 2],
}

#[derive(Serialize)]
struct Call {
    name: String,
    arguments: Value,
}

/// The fields that a turn's last event has too.
#[derive(Serialize)]
pub(super) struct End {
    pub finish: Finish,
    pub usage: Usage,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub model: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub device: String,
}

impl Default for End {
    fn default() -> Self {
        let (model, device) = Default::default();
        Self { finish: Finish::Stop, usage: Usage::default(), model, device }
    }
}

impl Report {
    /// Gives the text that the event added. A blank line parts text from that before a tool's result.
    pub fn add(&mut self, event: &Event) -> &str {
        let (whole, gap, text) = match event {
            Event::Reasoning { text } => (&mut self.reasoning, &mut self.gaps[0], text),
            Event::Text { text } => (&mut self.response, &mut self.gaps[1], text),
            Event::ToolCall(call) => {
                let (name, arguments) = (call.name.clone(), call.arguments.clone());
                self.tool_calls.push(Call { name, arguments });
                return "";
            }
            Event::ToolResult { .. } => {
                self.gaps = [!self.reasoning.is_empty(), !self.response.is_empty()];
                return "";
            }
            Event::Done(Outcome { finish, usage }) => {
                (self.end.finish, self.end.usage) = (*finish, *usage);
                return "";
            }
            _ => return "",
        };
        let start = whole.len();
        whole.extend([if std::mem::take(gap) { "\n\n" } else { "" }, text]);
        &whole[start..]
    }

    pub(super) fn response(&self) -> &str {
        &self.response
    }

    pub(super) fn end(&mut self) -> &mut End {
        &mut self.end
    }
}
