//! Reading a reply as it streams from an endpoint.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::Client;
use super::request::function_name;
use super::wire;
use crate::agent::{Event, Finish, Outcome, Usage};
use crate::chat::{Splitter, ToolCall, ToolSpec};
use crate::limits;

#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<wire::Usage>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Choice {
    /// A server that does not stream sends the whole `message`.
    #[serde(alias = "message")]
    delta: Option<wire::Message>,
    finish_reason: Option<String>,
}

pub struct Reply<'a> {
    client: &'a Client,
    tools: &'a [ToolSpec],
    /// Finds reasoning that the server left in the content.
    splitter: Splitter,
    calls: Vec<wire::Call>,
    finish: Option<Finish>,
    usage: Option<wire::Usage>,
    /// Stands in for the count of tokens if the server gives none.
    chunks: usize,
    /// Of reasoning, text and calls.
    bytes: usize,
    asked: Instant,
    began: Option<Instant>,
}

impl<'a> Reply<'a> {
    pub fn new(client: &'a Client, tools: &'a [ToolSpec], splitter: Splitter) -> Self {
        let (calls, finish, usage, chunks, bytes, began) = Default::default();
        let asked = Instant::now();
        Self { client, tools, splitter, calls, finish, usage, chunks, bytes, asked, began }
    }

    /// Reads server-sent events to their end.
    pub async fn read(
        &mut self,
        mut response: Response,
        emit: &mut dyn FnMut(Event),
    ) -> Result<()> {
        let kind = response.headers().get(CONTENT_TYPE);
        if kind.is_some_and(|kind| kind.as_bytes().starts_with(b"application/json")) {
            return self.take(&self.client.body(response).await?, emit);
        }

        let (mut line, mut data) = (Vec::new(), Vec::new());
        while let Ok(Some(bytes)) = response.chunk().await {
            for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
                line.extend_from_slice(piece);
                self.client.check_size(line.len() + data.len())?;
                if !line.ends_with(b"\n") {
                    continue;
                }
                if let Some(more) = line.strip_prefix(b"data:") {
                    data.extend_from_slice(more);
                }
                if data.trim_ascii() == b"[DONE]" {
                    return Ok(());
                } else if line.trim_ascii().is_empty() && !data.trim_ascii().is_empty() {
                    self.take(&std::mem::take(&mut data), emit)?;
                }
                line.clear();
            }
        }
        self.finish.map(drop).with_context(|| self.client.dropped())
    }

    fn take(&mut self, json: &[u8], emit: &mut dyn FnMut(Event)) -> Result<()> {
        let host = self.client.host();
        let chunk: Chunk = serde_json::from_slice(json)
            .with_context(|| format!("{host} sent something that is not a chat completion"))?;
        if let Some(error) = chunk.error {
            bail!("{host} failed: {}", self.client.explain(&error));
        }
        self.usage = chunk.usage.or(self.usage.take());
        let Some(choice) = chunk.choices.into_iter().flatten().next() else { return Ok(()) };
        match choice.finish_reason.as_deref() {
            None | Some("") => {}
            Some("length") => self.finish = Some(Finish::Length),
            Some(reason @ ("content_filter" | "abort" | "error")) => {
                bail!("{host} ended the reply early: {reason}")
            }
            Some(_) => self.finish = Some(Finish::Stop),
        }

        let mut delta = choice.delta.unwrap_or_default();
        let (reasoning, text) = (delta.take_reasoning(), delta.take_text()?);
        if !reasoning.is_empty() || !text.is_empty() || delta.tool_calls.is_some() {
            self.began.get_or_insert_with(Instant::now);
            self.chunks += 1;
        }
        let calls = delta.tool_calls.iter().flatten().map(|call| json!(call).to_string().len());
        self.bytes += reasoning.len() + text.len() + calls.sum::<usize>();
        self.client.check_size(self.bytes)?;
        if !reasoning.is_empty() {
            emit(Event::Reasoning { text: reasoning });
        }
        self.splitter.push(&text).into_iter().for_each(|piece| emit(piece.into()));
        for fragment in delta.tool_calls.into_iter().flatten() {
            self.add_to_call(fragment);
            let most = limits::FOREIGN_CALLS;
            ensure!(self.calls.len() <= most, "{host} sent over {most} calls in one reply");
        }
        Ok(())
    }

    /// A fragment goes on the latest call with its index, unless it brings another id.
    fn add_to_call(&mut self, fragment: wire::Call) {
        let id = fragment.id.as_deref().filter(|id| !id.is_empty());
        let latest = self.calls.iter_mut().rfind(|call| call.index == fragment.index);
        let Some(call) = latest.filter(|call| id.is_none() || call.id.as_deref() == id) else {
            return self.calls.push(fragment);
        };
        let name = &mut call.function.name;
        *name = name.take().filter(|name| !name.is_empty()).or(fragment.function.name);
        match (&mut call.function.arguments, fragment.function.arguments) {
            (Value::String(text), Value::String(more)) => *text += &more,
            (_, Value::Null) => {}
            (arguments, whole) => *arguments = whole,
        }
    }

    /// Gives out the text that was held back, and the calls if the reply is whole.
    pub fn end(mut self, is_whole: bool, emit: &mut dyn FnMut(Event)) -> Outcome {
        self.splitter.finish().into_iter().for_each(|piece| emit(piece.into()));
        let finish = if is_whole { self.finish.unwrap_or(Finish::Stop) } else { Finish::Cancelled };
        if finish == Finish::Stop {
            for call in self.calls.into_iter().map(ToolCall::from) {
                let tool = self.tools.iter().find(|tool| function_name(&tool.name) == call.name);
                let name = tool.map_or(call.name, |tool| tool.name.clone());
                emit(Event::ToolCall(ToolCall { name, ..call }));
            }
        }
        let counted = Usage { completion_tokens: self.chunks, ..Usage::default() };
        let began = self.began.unwrap_or_else(Instant::now);
        let usage = Usage {
            prefill_seconds: (began - self.asked).as_secs_f64(),
            decode_seconds: began.elapsed().as_secs_f64(),
            ..self.usage.map_or(counted, Usage::from)
        };
        Outcome { finish, usage }
    }
}
