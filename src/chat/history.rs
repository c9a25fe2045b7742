//! Earlier calls and results, recast for a model that cannot take them as they are.

use super::message::{Message, Role, ToolCall};
use super::python::dumps;

/// Leaves out the calls, and has the user report each with its result.
pub(super) fn results_from_the_user(history: &[Message]) -> Vec<Message> {
    let mut recast = Vec::new();
    let mut waiting: &[ToolCall] = &[];
    for (index, message) in history.iter().enumerate() {
        if message.role != Role::Tool {
            waiting = &message.tool_calls;
            recast.push(Message { tool_calls: Vec::new(), ..message.clone() });
            continue;
        }
        let call = waiting.iter().find(|call| message.tool_call_id.as_ref() == Some(&call.id));
        let tool = call.map_or("a tool".into(), |call| {
            format!("the tool {} with {}", call.name, dumps(&call.arguments))
        });
        let mut report = format!("You called {tool}. It returned:\n{}", message.content.trim_end());
        let more = |next: &Message| next.role == Role::Tool || !next.tool_calls.is_empty();
        if !history.get(index + 1).is_some_and(more) {
            report += "\n\nAnswer my message. The results are real, so use them as they are.";
        }
        recast.push(Message::user(report));
    }
    recast
}

/// Gives each call a message of its own, followed by its result.
pub(super) fn one_call_each(history: &[Message]) -> Vec<Message> {
    let mut split = Vec::new();
    let mut waiting: &[ToolCall] = &[];
    for message in history {
        let position = |id| waiting.iter().position(|call| &call.id == id);
        if let Some(later @ 1..) = message.tool_call_id.as_ref().and_then(position) {
            split.push(Message {
                tool_calls: vec![waiting[later].clone()],
                ..Message::assistant("")
            });
        }
        if message.role == Role::Assistant {
            waiting = &message.tool_calls;
        }
        let tool_calls = message.tool_calls.iter().take(1).cloned().collect();
        split.push(Message { tool_calls, ..message.clone() });
    }
    split
}
