//! A model behind any server that speaks OpenAI's chat API.

mod client;
mod reply;
pub mod wire;

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use reqwest::{Response, StatusCode};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Cancel, Event, Model, ModelInfo, Outcome, Request};
use crate::chat::{Dialect, Role, Splitter, ToolChoice};
pub use client::is_loopback;
use client::{Client, Refusal};
use reply::Reply;

/// The `[endpoint]` section of the settings.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// Empty if the model runs in this process.
    pub url: String,
    /// The environment variable that holds the API key.
    pub key_variable: String,
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        if self.url.is_empty() { Ok(()) } else { client::base_url(&self.url).map(drop) }
    }
}

pub struct Remote {
    client: Client,
    info: ModelInfo,
    /// The server has refused a field that OpenAI's API lacks, so none is sent any more.
    is_strict: AtomicBool,
}

impl Remote {
    /// Asks the server what it has. A server with one model gets that one, whatever `name` is.
    pub fn connect(
        settings: &Settings,
        name: &str,
        cancel: &Cancel,
        emit: &mut dyn FnMut(Event),
    ) -> Result<Self> {
        let client = Client::new(settings)?;
        let listing = cancel.block_on(async {
            match client.send("models", None, emit).await {
                Ok(response) => Ok(response.json().await.unwrap_or_default()),
                // Not every server lists its models, nor lets every key see them.
                Err(error)
                    if refusal(&error).is_some_and(|r| r.status != StatusCode::UNAUTHORIZED) =>
                {
                    Ok(Value::Null)
                }
                Err(error) => Err(error),
            }
        });
        let listing = listing.context("connecting was cancelled")??;
        let model = match listing["data"].as_array().map_or(&[][..], Vec::as_slice) {
            [only] => only,
            all => all.iter().find(|model| model["id"] == name).unwrap_or(&Value::Null),
        };
        // As vLLM and mica name it, and as llama.cpp does.
        let context = model["max_model_len"].as_u64().or(model["meta"]["n_ctx"].as_u64());
        let info = ModelInfo {
            name: model["id"].as_str().unwrap_or(name).to_owned(),
            device: client.host().to_owned(),
            context: context.unwrap_or(0) as usize,
            remote: Some(client.host().to_owned()),
            ..ModelInfo::default()
        };
        Ok(Self { client, info, is_strict: AtomicBool::new(false) })
    }

    async fn post(&self, request: &Request, emit: &mut dyn FnMut(Event)) -> Result<Response> {
        let standard = standard_fields(&self.info.name, request);
        if !self.is_strict.load(Ordering::Relaxed) {
            let extra = extra_fields(request);
            let body = Value::Object(standard.clone().into_iter().chain(extra.clone()).collect());
            let names_one = |refusal: &Refusal| {
                refusal.status.is_client_error()
                    && extra.keys().any(|key| refusal.message.contains(key))
            };
            match self.client.send("chat/completions", Some(&body), emit).await {
                Err(error) if refusal(&error).is_some_and(names_one) => {}
                result => return result,
            }
            self.is_strict.store(true, Ordering::Relaxed);
            emit(Event::notice(format!(
                "{} takes only OpenAI's own options, so top_k, min_p, repetition_penalty and think \
                 have no effect.",
                self.client.host()
            )));
        }
        self.client.send("chat/completions", Some(&Value::Object(standard)), emit).await
    }
}

fn refusal(error: &anyhow::Error) -> Option<&Refusal> {
    error.downcast_ref()
}

impl Model for Remote {
    fn info(&self) -> ModelInfo {
        self.info.clone()
    }

    fn reply(
        &self,
        request: &Request,
        cancel: &Cancel,
        emit: &mut dyn FnMut(Event),
    ) -> Result<Outcome> {
        // Granite's tags include the `<think>` that most other models use.
        let dialect = request.chat.dialect()?.map_or_else(|| Dialect::named("granite"), Ok)?;
        let continued = request.messages.last().filter(|last| last.role == Role::Assistant);
        let so_far = continued.map_or("", |reply| &reply.content);
        let mut reply =
            Reply::new(&self.client, Splitter::new(dialect).without_calls().after(so_far));
        // `emit` may block, which it cannot do inside the runtime.
        let mut emit_blocking = |event| tokio::task::block_in_place(|| emit(event));
        let read = cancel.block_on(async {
            let response = self.post(request, &mut emit_blocking).await?;
            reply.read(response, &mut emit_blocking).await
        });
        let outcome = reply.end(matches!(read, Some(Ok(()))), emit);
        read.transpose().map(|_| outcome)
    }
}

fn fields<const N: usize>(fields: [(&str, Option<Value>); N]) -> Map<String, Value> {
    fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// With the digits that were typed: 0.6, not 0.6000000238418579.
fn decimal(number: f32) -> Option<Value> {
    number.to_string().parse().ok()
}

fn standard_fields(model: &str, request: &Request) -> Map<String, Value> {
    let Request { messages, tools, schema, chat, sampling, .. } = request;
    let messages: Vec<wire::Message> = messages.iter().map(Into::into).collect();
    let choice = match &chat.tool_choice {
        ToolChoice::Named(name) => json!({ "type": "function", "function": { "name": name } }),
        choice => json!(choice),
    };
    let format = |schema| json!({ "type": "json_schema", "json_schema": { "name": "answer", "schema": schema } });
    fields([
        ("model", Some(model.into())),
        ("messages", Some(json!(messages))),
        ("stream", Some(true.into())),
        ("stream_options", Some(json!({ "include_usage": true }))),
        ("temperature", decimal(sampling.temperature)),
        ("top_p", decimal(sampling.top_p)),
        ("seed", sampling.seed.map(Value::from)),
        ("max_tokens", (sampling.max_tokens > 0).then(|| sampling.max_tokens.into())),
        ("stop", (!sampling.stop.is_empty()).then(|| json!(sampling.stop))),
        ("tools", (!tools.is_empty()).then(|| tools.iter().map(wire::tool).collect())),
        ("tool_choice", (!tools.is_empty()).then_some(choice)),
        ("response_format", schema.as_ref().map(format)),
    ])
}

/// What vLLM, llama.cpp and mica take beyond OpenAI's API.
fn extra_fields(Request { messages, chat, sampling, .. }: &Request) -> Map<String, Value> {
    let continues = messages.last().is_some_and(|last| last.role == Role::Assistant);
    let penalty =
        decimal(sampling.repetition_penalty).filter(|_| sampling.repetition_penalty != 1.0);
    fields([
        ("top_k", (sampling.top_k > 0).then(|| sampling.top_k.into())),
        ("min_p", decimal(sampling.min_p)),
        ("repetition_penalty", penalty.clone()),
        ("repeat_penalty", penalty),
        (
            "chat_template_kwargs",
            Some(json!({ "enable_thinking": chat.think, "thinking": chat.think })),
        ),
        ("continue_final_message", continues.then_some(true.into())),
        ("add_generation_prompt", continues.then_some(false.into())),
    ])
}
