//! From what a model is asked to the body of a chat completion request.

use serde_json::{Map, Value, json};

use super::wire;
use crate::agent::Request;
use crate::chat::{Message, ToolChoice, ToolSpec};

/// The longest name of a function in OpenAI's API.
const NAME_CHARACTERS: usize = 64;

pub(super) type Fields = Map<String, Value>;

/// A tool's name as OpenAI's API allows it. MCP allows longer ones, and dots.
pub(super) fn function_name(tool: &str) -> String {
    let allowed = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    let excess = tool.chars().count().saturating_sub(NAME_CHARACTERS);
    tool.chars().skip(excess).map(allowed).collect()
}

/// What every server takes. `limit` is the name that this one has for the most tokens.
pub(super) fn standard_fields(model: &str, request: &Request, limit: &str) -> Fields {
    let Request { messages, tools, schema, chat, sampling, .. } = request;
    let function =
        |name: &str| json!({"type": "function", "function": {"name": function_name(name)}});
    let choice = match &chat.tool_choice {
        ToolChoice::Named(name) => function(name),
        choice => json!(choice),
    };
    let format = |schema| json!({"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}});
    fields([
        ("model", Some(model.into())),
        ("messages", Some(messages.iter().map(message).collect())),
        ("stream", Some(true.into())),
        ("stream_options", Some(json!({ "include_usage": true }))),
        ("temperature", decimal(sampling.temperature)),
        ("top_p", decimal(sampling.top_p)),
        ("seed", sampling.seed.map(|seed| seed.cast_signed().into())),
        (limit, (sampling.max_tokens > 0).then(|| sampling.max_tokens.into())),
        ("stop", (!sampling.stop.is_empty()).then(|| json!(sampling.stop))),
        ("tools", (!tools.is_empty()).then(|| tools.iter().map(tool).collect())),
        ("tool_choice", (!tools.is_empty()).then_some(choice)),
        ("response_format", schema.as_ref().map(format)),
    ])
}

/// What vLLM, llama.cpp and mica take beyond OpenAI's API.
pub(super) fn extra_fields(request: &Request) -> Fields {
    let Request { chat, sampling, .. } = request;
    let continues = request.continued().is_some();
    let penalty =
        decimal(sampling.repetition_penalty).filter(|_| sampling.repetition_penalty != 1.0);
    let thinking = json!({"enable_thinking": chat.think, "thinking": chat.think});
    fields([
        ("top_k", (sampling.top_k > 0).then(|| sampling.top_k.into())),
        ("min_p", decimal(sampling.min_p)),
        ("repetition_penalty", penalty.clone()),
        ("repeat_penalty", penalty),
        ("chat_template_kwargs", Some(thinking)),
        ("continue_final_message", continues.then_some(true.into())),
        ("add_generation_prompt", continues.then_some(false.into())),
    ])
}

fn message(message: &Message) -> Value {
    let mut sent = wire::Message::from(message);
    for call in sent.tool_calls.iter_mut().flatten() {
        call.function.name = call.function.name.as_deref().map(function_name);
    }
    json!(sent)
}

fn tool(spec: &ToolSpec) -> Value {
    let function = ToolSpec { name: function_name(&spec.name), ..spec.clone() };
    json!({"type": "function", "function": function})
}

fn fields<const N: usize>(fields: [(&str, Option<Value>); N]) -> Fields {
    fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// With the digits that were typed: 0.6, not 0.6000000238418579.
fn decimal(number: f32) -> Option<Value> {
    number.to_string().parse().ok()
}
