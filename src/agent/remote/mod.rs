//! A model behind any server that speaks OpenAI's chat API.

mod client;
mod reply;
mod request;
pub mod wire;

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use reqwest::{Response, StatusCode};
use serde::Deserialize;
use serde_json::Value;

use super::{Cancel, Event, Model, ModelInfo, Outcome, Request};
use crate::chat::{Dialect, Splitter};
pub use client::is_loopback;
use client::{Client, Refusal};
use reply::Reply;
use request::{extra_fields, standard_fields};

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
                Ok(response) => {
                    Ok(serde_json::from_slice(&client.body(response).await?).unwrap_or_default())
                }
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
        if !self.is_strict.load(Ordering::Relaxed) {
            let extra = extra_fields(request);
            let mut body = standard_fields(&self.info.name, request, "max_tokens");
            body.extend(extra.clone());
            let names_one = |refusal: &Refusal| {
                refusal.status.is_client_error()
                    && extra.keys().any(|key| refusal.message.contains(key))
            };
            match self.client.send("chat/completions", Some(&body.into()), emit).await {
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
        // OpenAI's reasoning models refuse the older name, which is all that some servers know.
        let body = standard_fields(&self.info.name, request, "max_completion_tokens");
        self.client.send("chat/completions", Some(&body.into()), emit).await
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
        // Granite's tags include the `<think>` that most other models use. In JSON, the rest are text.
        let usual = if request.schema.is_some() { "think" } else { "granite" };
        let dialect = request.chat.dialect()?.map_or_else(|| Dialect::named(usual), Ok)?;
        let so_far = request.continued().map_or("", |reply| &reply.content);
        let splitter = Splitter::new(dialect).without_calls().after(so_far);
        let mut reply = Reply::new(&self.client, &request.tools, splitter);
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
