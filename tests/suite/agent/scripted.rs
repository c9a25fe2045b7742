//! A model that says what a test tells it to.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use mica::agent::{Cancel, Event, Finish, Model, ModelInfo, Outcome, Request, Usage};
use mica::chat::{Piece, ToolCall};
use serde_json::Value;

pub struct Scripted {
    replies: Mutex<VecDeque<Vec<Piece>>>,
    requests: Mutex<Vec<Request>>,
    finish: Finish,
}

impl Scripted {
    pub fn new(replies: impl IntoIterator<Item = Vec<Piece>>) -> Arc<Self> {
        Self::ending(Finish::Stop, replies)
    }

    pub fn ending(finish: Finish, replies: impl IntoIterator<Item = Vec<Piece>>) -> Arc<Self> {
        let replies = Mutex::new(replies.into_iter().collect());
        Arc::new(Self { replies, requests: Mutex::default(), finish })
    }

    /// What it has been asked so far.
    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

impl Model for Scripted {
    fn info(&self) -> ModelInfo {
        ModelInfo {
            name: "scripted".into(),
            device: "test".into(),
            context: 8192,
            ..ModelInfo::default()
        }
    }

    fn reply(&self, request: &Request, _: &Cancel, emit: &mut dyn FnMut(Event)) -> Result<Outcome> {
        self.requests.lock().unwrap().push(request.clone());
        let pieces = self.replies.lock().unwrap().pop_front().context("the script has ended")?;
        let usage = Usage { completion_tokens: pieces.len(), ..Usage::default() };
        pieces.into_iter().map(Event::from).for_each(emit);
        Ok(Outcome { finish: self.finish, usage })
    }
}

pub fn text(text: &str) -> Piece {
    Piece::Text(text.into())
}

pub fn call(name: &str, arguments: Value) -> Piece {
    Piece::Call(ToolCall::new(name, arguments))
}
