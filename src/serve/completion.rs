//! `POST /v1/chat/completions`: queueing a request, and sending its reply whole or as a stream.

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, State};
use axum::http::StatusCode;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::Server;
use super::error::Failure;
use super::request::{Body, Delivery};
use crate::agent::remote::wire;
use crate::agent::{Cancel, Event, Finish, Outcome, Request};
use crate::chat::Message;
use crate::limits::{REQUEST_BYTES, UPLOAD_TIME};

pub async fn create(
    State(server): State<Arc<Server>>,
    request: axum::extract::Request,
) -> Result<Response, Failure> {
    // The place comes before the body, so that a crowd of clients takes no memory.
    let place = Arc::clone(&server.places).try_acquire_owned().map_err(|_| {
        Failure::new(
            StatusCode::TOO_MANY_REQUESTS,
            "queue_full",
            "the queue is full; try again soon",
        )
    })?;
    let body = read_body(request).await?;
    let delivery = body.delivery();
    let request = body.into_request(&server.chat, &server.sampling).map_err(Failure::invalid)?;
    let turn = Arc::clone(&server.turns).acquire_owned().await.map_err(anyhow::Error::from)?;

    let mut reply = Reply::start(server, request, delivery, (place, turn));
    if !delivery.stream {
        return Ok(Json(reply.whole().await?).into_response());
    }
    // A request that the model refuses can still get its status, as long as nothing is sent.
    let first = reply.next().await?;
    let opening = [reply.chunk(json!({ "role": "assistant", "content": "" }), None)];
    let opening = opening.into_iter().chain(reply.chunks(Ok(first))).collect::<Vec<_>>();
    let rest = stream::unfold(reply, async |mut reply| {
        let event = reply.events.recv().await?;
        Some((stream::iter(reply.chunks(event)), reply))
    });
    let events = stream::iter(opening).chain(rest.flatten());
    let events = events.map(|data| Ok::<_, Infallible>(sse::Event::default().data(data)));
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

/// A client holds a place in the queue while it sends its body, and so not for ever.
async fn read_body(request: axum::extract::Request) -> Result<Body, Failure> {
    let bytes = tokio::time::timeout(UPLOAD_TIME, Bytes::from_request(request, &())).await;
    let slow = |_| Failure::new(StatusCode::REQUEST_TIMEOUT, "timeout", "the body did not arrive");
    let bytes = bytes.map_err(slow)?.map_err(|rejection| match rejection.status() {
        status @ StatusCode::PAYLOAD_TOO_LARGE => Failure::new(
            status,
            "body_too_large",
            format!("the body is over {} MiB", REQUEST_BYTES >> 20),
        ),
        _ => Failure::invalid(rejection.body_text()),
    })?;
    Ok(Json::from_bytes(&bytes).map_err(|rejection| Failure::invalid(rejection.body_text()))?.0)
}

/// A reply that a thread is making. It is dropped when its client leaves, which stops the work.
struct Reply {
    events: mpsc::Receiver<Result<Event>>,
    cancel: Cancel,
    delivery: Delivery,
    /// The fields that every chunk repeats.
    header: Value,
    calls: usize,
}

impl Drop for Reply {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}

impl Reply {
    /// `permits` are held until the model is done.
    fn start(
        server: Arc<Server>,
        request: Request,
        delivery: Delivery,
        permits: impl Send + 'static,
    ) -> Self {
        let header = json!({
            "id": format!("chatcmpl-{:016x}", RandomState::new().hash_one(())),
            "object": if delivery.stream { "chat.completion.chunk" } else { "chat.completion" },
            "created": chrono::Utc::now().timestamp(),
            "model": server.model.info().name,
        });
        let ((sender, events), cancel) = (mpsc::channel(64), Cancel::default());
        let cancelled = cancel.clone();
        tokio::task::spawn_blocking(move || {
            let outcome = server.model.reply(&request, &cancelled, &mut |event| match event {
                Event::Notice { text } => (server.notify)(&text),
                event => drop(sender.blocking_send(Ok(event))),
            });
            // A client that asks again as soon as it is answered must find its place free.
            drop(permits);
            drop(sender.blocking_send(outcome.map(Event::Done)));
        });
        Self { events, cancel, delivery, header, calls: 0 }
    }

    async fn next(&mut self) -> Result<Event> {
        self.events.recv().await.unwrap_or_else(|| Err(anyhow!("the reply stopped unexpectedly")))
    }

    async fn whole(&mut self) -> Result<Value> {
        let mut message = Message::assistant("");
        let outcome = loop {
            match self.next().await? {
                Event::Done(outcome) => break outcome,
                event => event.piece().iter().for_each(|piece| message.add(piece)),
            }
        };
        message.tool_calls.truncate(self.delivery.most_calls);
        self.calls = message.tool_calls.len();
        let mut sent = wire::Message::from(&message);
        sent.content.take_if(|_| message.content.is_empty() && self.calls > 0);
        sent.reasoning_content = Some(message.reasoning).filter(|text| !text.is_empty());
        let reason = self.finish_reason(&outcome);
        let choice = json!({ "index": 0, "message": sent, "finish_reason": reason });
        Ok(self.envelope([choice], Some(outcome)))
    }

    /// The `data` lines that an event becomes.
    fn chunks(&mut self, event: Result<Event>) -> Vec<String> {
        let delta = match event {
            Ok(Event::Reasoning { text }) => json!({ "reasoning_content": text }),
            Ok(Event::Text { text }) => json!({ "content": text }),
            Ok(Event::ToolCall(call)) if self.calls < self.delivery.most_calls => {
                let mut call = wire::Call::from(&call);
                call.index = Some(self.calls);
                self.calls += 1;
                json!({ "tool_calls": [call] })
            }
            Ok(Event::Done(outcome)) => {
                let last = self.chunk(json!({}), Some(self.finish_reason(&outcome)));
                let usage =
                    self.delivery.usage.then(|| self.envelope([], Some(outcome)).to_string());
                return [last].into_iter().chain(usage).chain(["[DONE]".into()]).collect();
            }
            Ok(_) => return Vec::new(),
            Err(error) => return vec![Failure::from(error).body.to_string()],
        };
        vec![self.chunk(delta, None)]
    }

    fn chunk(&self, delta: Value, reason: Option<&str>) -> String {
        self.envelope([json!({ "index": 0, "delta": delta, "finish_reason": reason })], None)
            .to_string()
    }

    fn envelope<const N: usize>(&self, choices: [Value; N], outcome: Option<Outcome>) -> Value {
        let mut envelope = self.header.clone();
        envelope["choices"] = choices.into_iter().collect();
        if outcome.is_some() || self.delivery.usage {
            envelope["usage"] = json!(outcome.map(|outcome| wire::Usage::from(outcome.usage)));
        }
        envelope
    }

    fn finish_reason(&self, outcome: &Outcome) -> &'static str {
        match outcome.finish {
            Finish::Stop if self.calls > 0 => "tool_calls",
            Finish::Stop => "stop",
            Finish::Length | Finish::Cancelled => "length",
        }
    }
}
