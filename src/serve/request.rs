//! From the body of a chat completion request to what a model is asked.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::agent::remote::wire;
use crate::agent::{self, Request};
use crate::chat::{Message, Role, ToolChoice, ToolSpec};
use crate::engine::Sampling;
use crate::limits::STOP_STRINGS;

/// Any field may be null. Those that are not here are ignored.
#[derive(Deserialize)]
pub struct Body {
    messages: Vec<wire::Message>,
    stream: Option<bool>,
    #[serde(default)]
    stream_options: Value,

    tools: Option<Vec<Tool>>,
    #[serde(default)]
    tool_choice: Value,
    parallel_tool_calls: Option<bool>,
    #[serde(default)]
    response_format: Value,
    reasoning_effort: Option<String>,
    #[serde(default)]
    chat_template_kwargs: Value,

    temperature: Option<f32>,
    top_p: Option<f32>,
    /// vLLM's clients send -1 for all.
    top_k: Option<i32>,
    min_p: Option<f32>,
    repetition_penalty: Option<f32>,
    seed: Option<i64>,
    stop: Option<Stop>,
    max_tokens: Option<usize>,
    max_completion_tokens: Option<usize>,

    n: Option<usize>,
    logprobs: Option<bool>,
    /// The old form of `tools`.
    functions: Option<Vec<Value>>,
}

#[derive(Deserialize)]
struct Tool {
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    description: Option<String>,
    parameters: Option<Value>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "stop must be a string or a list of strings")]
enum Stop {
    One(String),
    Several(Vec<String>),
}

/// How the client wants the reply.
#[derive(Clone, Copy)]
pub struct Delivery {
    pub stream: bool,
    /// A stream ends with a chunk of usage.
    pub usage: bool,
    pub most_calls: usize,
}

impl Body {
    pub fn delivery(&self) -> Delivery {
        Delivery {
            stream: self.stream == Some(true),
            usage: self.stream_options["include_usage"] == true,
            most_calls: if self.parallel_tool_calls == Some(false) { 1 } else { usize::MAX },
        }
    }

    /// What the body leaves out comes from the server's settings.
    pub fn into_request(mut self, chat: &agent::Settings, sampling: &Sampling) -> Result<Request> {
        ensure!(self.n.is_none_or(|n| n == 1), "n must be 1; send the request again for more");
        ensure!(self.logprobs != Some(true), "logprobs are not supported");
        ensure!(
            self.functions.iter().all(Vec::is_empty),
            "functions are not supported; send tools"
        );
        ensure!(!self.messages.is_empty(), "messages must not be empty");

        let mut tools: Vec<ToolSpec> =
            self.tools.take().into_iter().flatten().map(Tool::spec).collect();
        let chat = agent::Settings {
            think: self.think().unwrap_or(chat.think),
            tool_choice: tool_choice(&self.tool_choice, &mut tools)?,
            ..chat.clone()
        };
        let (sampling, schema) = (self.sampling(sampling)?, schema(&self.response_format)?);

        let convert = |(index, message): (usize, wire::Message)| {
            Message::try_from(message).with_context(|| format!("messages[{index}]"))
        };
        let mut messages =
            self.messages.into_iter().enumerate().map(convert).collect::<Result<Vec<_>>>()?;
        if messages[0].role != Role::System && !chat.system.trim().is_empty() {
            messages.insert(0, Message::system(&chat.system));
        }
        Ok(Request { tools, schema, ..Request::new(messages, chat, sampling) })
    }

    fn think(&self) -> Option<bool> {
        let template = &self.chat_template_kwargs;
        let effort = self.reasoning_effort.as_deref().map(|effort| effort != "none");
        effort.or(template["enable_thinking"].as_bool()).or(template["thinking"].as_bool())
    }

    fn sampling(&mut self, default: &Sampling) -> Result<Sampling> {
        let most = self.max_completion_tokens.or(self.max_tokens);
        ensure!(most != Some(0), "max_tokens must be at least 1");
        let sampling = Sampling {
            temperature: self.temperature.unwrap_or(default.temperature),
            top_k: self.top_k.map_or(default.top_k, |k| k.try_into().unwrap_or(0)),
            top_p: self.top_p.unwrap_or(default.top_p),
            min_p: self.min_p.unwrap_or(default.min_p),
            repetition_penalty: self.repetition_penalty.unwrap_or(default.repetition_penalty),
            seed: self.seed.map(i64::cast_unsigned).or(default.seed),
            max_tokens: most.unwrap_or(default.max_tokens),
            stop: match self.stop.take() {
                None => default.stop.clone(),
                Some(Stop::One(stop)) => vec![stop],
                Some(Stop::Several(stops)) => stops,
            },
        };
        ensure!(sampling.stop.len() <= STOP_STRINGS, "stop takes at most {STOP_STRINGS} strings");
        sampling.check().map(|()| sampling)
    }
}

impl Tool {
    fn spec(self) -> ToolSpec {
        let Function { name, description, parameters } = self.function;
        let parameters =
            parameters.unwrap_or_else(|| json!({ "type": "object", "properties": {} }));
        ToolSpec { name, description: description.unwrap_or_default(), parameters }
    }
}

/// A choice of `allowed_tools` takes the others off the list.
fn tool_choice(choice: &Value, tools: &mut Vec<ToolSpec>) -> Result<ToolChoice> {
    if let Some(allowed) = choice["allowed_tools"]["tools"].as_array() {
        let names: HashSet<_> = allowed.iter().map(|it| it["function"]["name"].as_str()).collect();
        tools.retain(|tool| names.contains(&Some(&tool.name)));
        return tool_choice(&choice["allowed_tools"]["mode"], tools);
    }
    if let Some(name) = choice["function"]["name"].as_str() {
        let is_offered = tools.iter().any(|tool| tool.name == name);
        ensure!(is_offered, "tool_choice names {name:?}, which is not among the tools");
        return Ok(ToolChoice::Named(name.into()));
    }
    Ok(match choice.as_str().or(choice.is_null().then_some("auto")) {
        Some("auto") => ToolChoice::Auto,
        Some("none") => ToolChoice::None,
        Some("required") if tools.is_empty() => {
            bail!("tool_choice requires a call, but there are no tools")
        }
        Some("required") => ToolChoice::Required,
        _ => bail!(
            "tool_choice must be \"auto\", \"none\", \"required\" or a function, not {choice}"
        ),
    })
}

fn schema(format: &Value) -> Result<Option<Value>> {
    let any_object = json!({ "type": "object" });
    Ok(match format["type"].as_str().or(format.is_null().then_some("text")) {
        Some("text") => None,
        Some("json_object") => Some(any_object),
        Some("json_schema") => {
            let described =
                format.get("json_schema").context("response_format lacks json_schema")?;
            Some(described.get("schema").cloned().unwrap_or(any_object))
        }
        _ => bail!("the type of response_format must be text, json_object or json_schema"),
    })
}
