//! Steering one pass of a reply.
//!
//! The reply is written in stretches. Each is a request to the engine for all the tokens so far,
//! which are in its cache, under one grammar or none. Between stretches, markers can be put in.

use std::time::Duration;

use anyhow::Result;

use super::pass::{Offer, Pass};
use super::{Local, router, schemas};
use crate::agent::event::{Event, Finish, Usage};
use crate::agent::model::{BadRequest, Request};
use crate::chat::{CallShape, Dialect, Piece, Role, Splitter, Zone, call_grammar, name_grammar};
use crate::engine::grammar::Grammar;
use crate::engine::{self, Output, Sampling, TextStream};
use crate::tools::Cancel;

/// Where no plan says what to do next, a model that decides apart calls if it is this likely to.
const CALL_ODDS: f32 = 0.5;
/// How soon a wait for the engine notices a cancellation.
const PATIENCE: Duration = Duration::from_millis(20);
/// For a model that would otherwise end its reply before any response.
const NOT_BLANK: &str = r"start: /\s?[^\s<]{1,8}/";
/// Without these words, a model finishes its broken sentence in the response.
const OUT_OF_BUDGET: &str = "...\n\nI can answer now.";
/// Without these words, Granite reasons its way to a result of its own and ignores the tool's.
const FROM_RESULTS: &str = "The tool returned";

pub(super) struct Writer<'a> {
    local: &'a Local,
    request: &'a Request,
    dialect: &'static Dialect,
    cancel: &'a Cancel,
    emit: &'a mut dyn FnMut(Event),
    /// The prompt and the reply so far.
    tokens: Vec<u32>,
    keep: usize,
    characters: TextStream,
    splitter: Splitter,
    response: TextStream,
    /// Tokens that may still be spent on reasoning.
    budget: usize,
    mode: Mode,
    odds: Option<f32>,
    usage: Usage,
    /// Whether there has been a call or any response.
    pub answered: bool,
}

/// What becomes of the response.
#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Shown,
    /// Another pass will write it.
    Dropped,
    /// Nothing of this pass is for the user.
    Silent,
    /// It is JSON, in which nothing is a marker.
    Verbatim,
}

impl<'a> Writer<'a> {
    pub fn new(
        local: &'a Local,
        request: &'a Request,
        dialect: &'static Dialect,
        Pass { tokens, keep, splitter, .. }: Pass,
        cancel: &'a Cancel,
        emit: &'a mut dyn FnMut(Event),
    ) -> Self {
        let limit = |tokens: usize| if tokens == 0 { usize::MAX } else { tokens };
        // Reasoning leaves half of the room for the response.
        let room = limit(request.sampling.max_tokens).min(local.engine.context() - tokens.len());
        Self {
            local,
            request,
            dialect,
            cancel,
            emit,
            tokens,
            keep,
            characters: TextStream::default(),
            splitter,
            response: TextStream::new(&request.sampling.stop),
            budget: limit(request.chat.think_budget).min(room / 2),
            mode: Mode::Shown,
            odds: None,
            usage: Usage::default(),
            answered: false,
        }
    }

    /// The pass under the router's prompt. Gives the names of the tools that the model would use.
    pub fn plan(&mut self) -> Result<String> {
        self.mode = Mode::Silent;
        let (tokenizer, start) = (&self.local.tokenizer, self.tokens.len());
        let sampling = Sampling { max_tokens: router::MOST_TOKENS, ..Sampling::GREEDY };
        let mut request = engine::Request::new(self.tokens.clone(), sampling);
        request.stop_tokens = tokenizer.defaults.stops.clone();
        request.watch = tokenizer.encode(router::NONE)?.into_iter().take(1).collect();
        let doubts = |writer: &Self| writer.odds.is_some_and(|odds| odds >= router::DOUBT);
        self.run(request, doubts)?;
        Ok(if doubts(self) { String::new() } else { tokenizer.decode(&self.tokens[start..]) })
    }

    /// The pass under the tool prompt.
    pub fn call(&mut self, offer: &Offer) -> Result<Finish> {
        if self.dialect.decides_apart || self.request.schema.is_some() {
            self.mode = Mode::Dropped;
        }
        if let Some(finish) = self.reason()? {
            return Ok(finish);
        }
        if self.dialect.decides_apart && !offer.required {
            let trigger = self.local.tokenizer.encode(offer.form.trigger)?;
            let finish = self.read(trigger.first().copied())?;
            if self.odds.is_none_or(|odds| odds < CALL_ODDS) {
                return Ok(finish);
            }
        }
        if (self.dialect.decides_apart || offer.required)
            && let Some(finish) = self.start_call(offer)?
        {
            return Ok(finish);
        }

        loop {
            let ended = match self.splitter.zone() {
                Zone::Reasoning => self.reason()?,
                Zone::Call => self.finish_call(offer)?,
                Zone::Text if self.mode == Mode::Dropped => Some(Finish::Stop),
                _ => self.write(None, |writer| match writer.splitter.zone() {
                    Zone::Reasoning | Zone::Call => true,
                    zone => zone == Zone::Text && writer.mode == Mode::Dropped,
                })?,
            };
            if let Some(finish) = ended {
                return Ok(finish);
            }
        }
    }

    /// The pass without tools. It ends with some response, unless a limit comes first.
    pub fn answer(&mut self, mut schema: Option<Grammar>) -> Result<Finish> {
        let after_results =
            self.request.messages.last().is_some_and(|last| last.role == Role::Tool);
        if after_results && self.dialect.decides_apart && self.splitter.zone() == Zone::Reasoning {
            self.insert(FROM_RESULTS)?;
        }
        let mut nudged = false;
        loop {
            if self.splitter.zone() == Zone::Reasoning {
                if let Some(finish) = self.reason()? {
                    return Ok(finish);
                }
                self.open_response()?;
            }
            if let Some(grammar) = schema.take() {
                self.mode = Mode::Verbatim;
                return Ok(self.write(Some(grammar), |_| false)?.unwrap_or(Finish::Stop));
            }
            let pause =
                |writer: &Self| writer.splitter.zone() == Zone::Reasoning || writer.has_closed();
            match self.write(None, pause)? {
                Some(Finish::Stop) if !self.answered && !std::mem::replace(&mut nudged, true) => {
                    if self.splitter.zone() == Zone::Between && self.dialect.sections.is_some() {
                        self.insert(self.dialect.start_of_response(true))?;
                    }
                    let grammar = self.local.grammars()?.compile(NOT_BLANK.into())?;
                    if let Some(finish) = self.write(Some(grammar), |writer| writer.answered)? {
                        return Ok(finish);
                    }
                }
                Some(finish) => return Ok(finish),
                None if self.has_closed() => return Ok(Finish::Stop),
                None => {}
            }
        }
    }

    /// Reads the prompt, and notes how likely `watched` is to come next.
    pub fn read(&mut self, watched: Option<u32>) -> Result<Finish> {
        let mut request = engine::Request::new(self.tokens.clone(), Sampling::GREEDY);
        (request.prompt_only, request.watch) = (true, watched.into_iter().collect());
        Ok(self.run(request, |_| false)?.unwrap_or(Finish::Stop))
    }

    /// Emits what was held back, and the list of the documents that were cited.
    pub fn finish(&mut self) -> Usage {
        let rest = self.characters.finish();
        self.split(&rest);
        self.splitter.finish().into_iter().for_each(|piece| self.deliver(piece));
        let mut text = self.response.finish();
        let documents: Vec<_> =
            self.request.messages.iter().flat_map(|message| &message.documents).collect();
        for &number in
            self.splitter.cited().iter().filter(|_| self.answered && !self.response.stopped())
        {
            if let Some(document) = documents.get(number.wrapping_sub(1)) {
                text += &format!("\n\n[{number}] {}", document.name);
            }
        }
        if !text.is_empty() {
            (self.emit)(Event::Text { text });
        }
        Usage { context_used: self.tokens.len(), ..self.usage }
    }

    /// Whether the response has had its closing tag. What a model writes after that is noise.
    fn has_closed(&self) -> bool {
        self.answered && self.splitter.zone() == Zone::Between && self.dialect.sections.is_none()
    }

    /// Takes the reply to the end of any reasoning that it is in, closing it if the budget runs out
    /// or the model stops there. Gives how the reply ended, if it did.
    fn reason(&mut self) -> Result<Option<Finish>> {
        let reasoning = |writer: &Self| writer.splitter.zone() == Zone::Reasoning;
        if reasoning(self) && self.budget > 0 {
            let ended = self.write(None, |writer| !reasoning(writer) || writer.budget == 0)?;
            if ended.is_some_and(|finish| finish != Finish::Stop) {
                return Ok(ended);
            }
        }
        if reasoning(self) {
            let words = if self.budget == 0 { OUT_OF_BUDGET } else { "" };
            self.insert(&format!("{words}{}", self.dialect.end_of_reasoning()))?;
        }
        Ok(None)
    }

    /// Writes what comes between reasoning and response, so that the model cannot go astray there.
    fn open_response(&mut self) -> Result<()> {
        let expected = self.dialect.end_of_reasoning() + self.dialect.start_of_response(true);
        let expected = expected.trim_start();
        // The token that ended the reasoning may have reached into this already.
        let tail = &self.tokens[self.tokens.len().saturating_sub(expected.len())..];
        let tail = self.local.tokenizer.decode(tail);
        match (1..=expected.len()).rfind(|&length| tail.ends_with(&expected[..length])) {
            Some(length) if self.splitter.zone() == Zone::Between => {
                self.insert(&expected[length..])
            }
            _ => Ok(()),
        }
    }

    fn start_call(&mut self, offer: &Offer) -> Result<Option<Finish>> {
        let CallShape::Addressed { channel, body } = offer.form.shape else {
            return self.insert(offer.form.trigger).map(|()| None);
        };
        let next = self.dialect.sections.map_or("", |sections| sections.next);
        let started = self.local.tokenizer.decode(&self.tokens).ends_with(next);
        self.insert(&format!(
            "{}{channel}{}",
            if started { "" } else { next },
            offer.form.trigger
        ))?;
        let names = self.local.grammars()?.compile(name_grammar(&offer.tools))?;
        match self.write(Some(names), |_| false)? {
            Some(Finish::Stop) | None => self.insert(body).map(|()| None),
            ended => Ok(ended),
        }
    }

    /// Writes the JSON of a call under its grammar.
    fn finish_call(&mut self, offer: &Offer) -> Result<Option<Finish>> {
        let (so_far, addressee) = self.splitter.call_so_far();
        let mut tools = offer.tools.clone();
        tools.retain(|tool| addressee.is_none_or(|name| name == tool.name));
        // A call to no known tool is left as it comes. Its result will say that there is none.
        let mut grammar = None;
        if !tools.is_empty() {
            let lark = call_grammar(offer.form, &tools, !offer.required);
            let (grammars, used) =
                (self.local.grammars()?, tools.iter().map(|tool| &tool.parameters));
            let compiled = schemas::compile(used, || grammars.compile(lark));
            let unfit =
                |error| BadRequest(format!("the tools' schemas cannot be enforced: {error}"));
            grammar = compiled.map_err(unfit)?.after(so_far);
        }
        let ended = self.write(grammar, |writer| writer.splitter.zone() != Zone::Call)?;
        let more_may_follow = matches!(offer.form.shape, CallShape::Tagged { .. });
        Ok(
            ended
                .or((!more_may_follow && self.splitter.zone() == Zone::Between)
                    .then_some(Finish::Stop)),
        )
    }

    fn insert(&mut self, marker: &str) -> Result<()> {
        self.tokens.extend(self.local.tokenizer.encode(marker)?);
        let text = self.characters.finish() + marker;
        self.split(&text);
        Ok(())
    }

    /// Generates until `pause` holds, or else gives how the reply ended.
    fn write(
        &mut self,
        grammar: Option<Grammar>,
        pause: impl Fn(&Self) -> bool,
    ) -> Result<Option<Finish>> {
        let asked = &self.request.sampling;
        let mut sampling = asked.clone();
        if asked.max_tokens > 0 {
            sampling.max_tokens = asked.max_tokens.saturating_sub(self.usage.completion_tokens);
            if sampling.max_tokens == 0 {
                return Ok(Some(Finish::Length));
            }
        }
        // Variety does a call no good, and a penalty would spoil the names that it copies.
        if self.splitter.zone() == Zone::Call {
            (sampling.temperature, sampling.repetition_penalty) = (0.0, 1.0);
        }
        let tokenizer = &self.local.tokenizer;
        let mut request = engine::Request::new(self.tokens.clone(), sampling);
        request.stop_tokens = tokenizer.defaults.stops.clone();
        // A model that has seen earlier calls may start another where none can be taken.
        if let Some(calls) = self.dialect.calls.filter(|_| !self.splitter.takes_calls()) {
            let trigger = tokenizer.control_tokens().find(|(_, name)| *name == calls.trigger);
            request.stop_tokens.extend(trigger.map(|(token, _)| token));
        }
        request.constraint = grammar.map(|grammar| Box::new(grammar) as _);
        self.run(request, pause)
    }

    fn run(
        &mut self,
        request: engine::Request,
        pause: impl Fn(&Self) -> bool,
    ) -> Result<Option<Finish>> {
        if self.cancel.is_cancelled() {
            return Ok(Some(Finish::Cancelled));
        } else if self.tokens.len() >= self.local.engine.context() {
            return Ok(Some(Finish::Length));
        }
        let mut generation =
            self.local.engine.submit(engine::Request { keep: self.keep, ..request })?;
        let ended = loop {
            if self.cancel.is_cancelled() {
                break Some(Finish::Cancelled);
            }
            match generation.next_within(PATIENCE).transpose()? {
                None => {}
                Some(Output::Prefill { done, total }) => {
                    (self.emit)(Event::Prefill { done, total })
                }
                Some(Output::Odds(odds)) => self.odds = odds.first().copied(),
                Some(Output::Notice(text)) => (self.emit)(Event::Notice { text }),
                Some(Output::Done { finish, .. }) => break Some(finish),
                Some(Output::Token(token)) => {
                    self.take(token);
                    if self.response.stopped() {
                        break Some(Finish::Stop);
                    } else if pause(self) {
                        break None;
                    }
                }
            }
        };

        let stats = generation.stats();
        if self.usage.prompt_tokens == 0 {
            (self.usage.prompt_tokens, self.usage.cached_tokens) =
                (stats.prompt_tokens, stats.cached_tokens);
            self.usage.prefill_seconds = stats.prefill.as_secs_f64();
        } else {
            self.usage.decode_seconds += stats.prefill.as_secs_f64();
        }
        self.usage.decode_seconds += stats.decode.as_secs_f64();
        Ok(ended)
    }

    fn take(&mut self, token: u32) {
        self.tokens.push(token);
        self.usage.completion_tokens += 1;
        if self.splitter.zone() == Zone::Reasoning {
            self.budget = self.budget.saturating_sub(1);
        }
        let text = self.characters.push(self.local.tokenizer.bytes(token));
        self.split(&text);
    }

    fn split(&mut self, text: &str) {
        match self.mode {
            Mode::Verbatim => self.deliver(Piece::Text(text.into())),
            _ => self.splitter.push(text).into_iter().for_each(|piece| self.deliver(piece)),
        }
    }

    fn deliver(&mut self, piece: Piece) {
        match piece {
            _ if self.mode == Mode::Silent => {}
            Piece::Text(_) if self.mode == Mode::Dropped => {}
            Piece::Text(text) => {
                self.answered |= !text.is_empty();
                let text = self.response.push(text.as_bytes());
                if !text.is_empty() {
                    (self.emit)(Event::Text { text });
                }
            }
            piece => {
                self.answered |= matches!(piece, Piece::Call(_));
                (self.emit)(piece.into());
            }
        }
    }
}
