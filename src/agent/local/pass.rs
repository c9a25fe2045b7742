//! The prompts of one reply.
//!
//! A reply with tools is tried under the tool prompt and, if that gives neither calls nor an answer,
//! under the prompt without tools. A model that decides apart is first asked what it needs, under
//! the [`router`]'s prompt. Each prompt only grows from turn to turn, and the cache keeps them all.

use anyhow::{Result, bail, ensure};

use super::router;
use crate::agent::model::{BadRequest, Overflow, Request};
use crate::chat::{
    Ask, Calls, Dialect, Message, Prompt, Prompter, Role, Splitter, ToolChoice, ToolSpec,
};
use crate::tools;

/// What the pass under the tool prompt may call.
pub(super) struct Offer<'a> {
    pub form: Calls,
    pub tools: Vec<&'a ToolSpec>,
    pub required: bool,
}

pub(super) struct Pass<'a> {
    pub text: String,
    pub tokens: Vec<u32>,
    /// How many of the tokens belong on disk.
    pub keep: usize,
    /// Ready for what follows the prompt.
    pub splitter: Splitter,
    pub offer: Option<Offer<'a>>,
}

impl Pass<'_> {
    pub fn keeping(self, count: impl Fn(&Self) -> usize) -> Self {
        Self { keep: count(&self), ..self }
    }
}

pub(super) struct Passes<'a> {
    prompter: &'a Prompter,
    request: &'a Request,
    pub dialect: &'static Dialect,
    history: Vec<Message>,
    pub continued: Option<Message>,
    think: bool,
    context: usize,
}

impl<'a> Passes<'a> {
    /// `continues` says whether a last message from the assistant is to be continued. A prompt
    /// that does not fit in `context` is an [`Overflow`].
    pub fn new(
        prompter: &'a Prompter,
        request: &'a Request,
        continues: bool,
        context: usize,
    ) -> Result<Self> {
        let dialect = request.chat.dialect()?.unwrap_or(prompter.dialect());
        let mut history = request.messages.clone();
        let continued = history.pop_if(|last| continues && last.role == Role::Assistant);
        let question = history.iter_mut().rfind(|message| message.role == Role::User);
        if let Some((schema, question)) = request.schema.as_ref().zip(question) {
            question.content += &format!("\n\nAnswer with JSON that matches this schema: {schema}");
        }
        // Granite heeds these controls only when it does not reason.
        let controlled = (request.chat.citations || request.chat.hallucinations)
            && !dialect.citations.is_empty()
            && history.iter().any(|message| !message.documents.is_empty());
        let think = request.chat.think && !controlled;
        Ok(Self { prompter, request, dialect, history, continued, think, context })
    }

    pub fn takes_tools(&self) -> bool {
        self.dialect.calls.is_some() && self.prompter.takes_tools()
    }

    /// The pass under the router's prompt, if there is one and it fits.
    pub fn routing(&self) -> Result<Option<Pass<'a>>> {
        let Some(mut messages) = self.routed()? else { return Ok(None) };
        messages.pop();
        let prompt = self.render(Ask { messages: &messages, think: false, ..self.ask(&[]) })?;
        match self.pass(&prompt, Splitter::new(self.dialect)) {
            Err(error) if error.is::<Overflow>() => Ok(None),
            pass => pass.map(Some),
        }
    }

    /// The pass under the tool prompt, held to the next step of the router's `plan`. With no step
    /// left, it is still free to act on the results so far.
    pub fn follow(&self, plan: &str, mut calling: Pass<'a>) -> Option<Pass<'a>> {
        let (offer, turn) = (calling.offer.as_mut()?, router::this_turn(&self.history));
        let Some(step) = router::next_step(plan, turn, &offer.tools) else {
            return (!turn.is_empty()).then_some(calling);
        };
        // Among tools that the router has no examples of, the tool prompt is the better judge.
        let alike = |tool: &ToolSpec| !tools::is_built_in(step) && !tools::is_built_in(tool);
        offer.tools.retain(|&tool| tool == step || alike(tool));
        offer.required = true;
        Some(calling)
    }

    /// The pass under the tool prompt, if there is one.
    pub fn calling(&self) -> Result<Option<Pass<'a>>> {
        let Some(offer) = self.offer()? else { return Ok(None) };
        let mut prompt = self.render(self.ask(&self.request.tools))?;
        let think = self.think && !self.dialect.decides_apart;
        let opening = self.open(&mut prompt, think);
        let splitter = Splitter::new(self.dialect).after(&opening);
        Ok(Some(Pass { offer: Some(offer), ..self.pass(&prompt, splitter)? }))
    }

    /// The pass under the prompt without tools.
    pub fn answering(&self) -> Result<Pass<'a>> {
        let mut prompt = self.render(self.ask(&[]))?;
        let so_far = self.continued.clone().unwrap_or_default();
        let think = match self.continued {
            Some(_) => !so_far.reasoning.is_empty() && self.dialect.reasoning.is_some(),
            None => self.think,
        };
        let mut opening = self.open(&mut prompt, think);
        let in_reasoning = think && self.reasons(&prompt);
        if in_reasoning {
            prompt.push_text(&so_far.reasoning);
            opening += &so_far.reasoning;
        }
        if !in_reasoning || !so_far.content.is_empty() {
            let close = if in_reasoning { self.dialect.end_of_reasoning() } else { String::new() };
            let markers = close + self.dialect.start_of_response(in_reasoning);
            prompt.push_marker(&markers);
            prompt.push_text(&so_far.content);
            opening += &(markers + &so_far.content);
        }
        let splitter = Splitter::new(self.dialect).without_calls().after(&opening);
        self.pass(&prompt, splitter)
    }

    /// The starts of the prompts that the user's next message will need, in order.
    pub fn ahead(&self) -> Result<Vec<Pass<'a>>> {
        let (routed, calling) = (self.routed()?, self.offer()?.is_some());
        let asks = [
            routed.as_deref().map(|messages| Ask { messages, think: false, ..self.ask(&[]) }),
            (!calling || self.dialect.decides_apart).then(|| self.ask(&[])),
            calling.then(|| self.ask(&self.request.tools)),
        ];
        let start = |ask| self.pass(&self.prompter.render_ahead(ask)?, Splitter::new(self.dialect));
        asks.into_iter().flatten().map(start).collect()
    }

    /// As [`Self::ahead`] for a chat with no turns: only instructions, the same in every chat.
    pub fn instructions(&self) -> Result<Vec<Pass<'a>>> {
        let system = self.history.iter().take_while(|message| message.role == Role::System);
        Self { history: system.cloned().collect(), continued: None, ..*self }.ahead()
    }

    /// A template may refuse a conversation, such as one whose roles are out of order.
    fn render(&self, ask: Ask) -> Result<Prompt<'a>> {
        Ok(self.prompter.render(ask).map_err(|error| BadRequest(format!("{error:#}")))?)
    }

    fn pass(&self, prompt: &Prompt, splitter: Splitter) -> Result<Pass<'a>> {
        let overflow = Overflow { context: self.context, ..Overflow::default() };
        if let Some(needed) = prompt.estimate_beyond(self.context)? {
            bail!(Overflow { needed, is_estimate: true, ..overflow });
        }
        let tokens = prompt.tokens()?;
        let needed = tokens.len();
        ensure!(needed + self.request.reserve < self.context, Overflow { needed, ..overflow });
        Ok(Pass { text: prompt.text(), tokens, keep: 0, splitter, offer: None })
    }

    fn routed(&self) -> Result<Option<Vec<Message>>> {
        let offer = self.offer()?.filter(|offer| self.dialect.decides_apart && !offer.required);
        Ok(offer.map(|offer| router::conversation(&self.history, &offer.tools)))
    }

    fn offer(&self) -> Result<Option<Offer<'a>>> {
        let mut tools: Vec<_> = self.request.tools.iter().collect();
        let required = match &self.request.chat.tool_choice {
            _ if self.continued.is_some() => return Ok(None),
            ToolChoice::None => return Ok(None),
            ToolChoice::Auto => false,
            ToolChoice::Required => true,
            ToolChoice::Named(name) => {
                tools.retain(|tool| &tool.name == name);
                let unknown = format!("tool_choice is \"{name}\", but no such tool is on offer");
                ensure!(!tools.is_empty(), BadRequest(unknown));
                true
            }
        };
        match self.dialect.calls.filter(|_| self.takes_tools() && !tools.is_empty()) {
            Some(form) => Ok(Some(Offer { form, tools, required })),
            None if !required => Ok(None),
            None if tools.is_empty() => {
                bail!(BadRequest("tool_choice needs a tool on offer".into()))
            }
            None => bail!(BadRequest("tool_choice needs a model that can call tools".into())),
        }
    }

    fn ask<'b>(&'b self, tools: &'b [ToolSpec]) -> Ask<'b> {
        let chat = &self.request.chat;
        Ask {
            messages: &self.history,
            tools,
            dialect: self.dialect,
            date: self.request.date,
            think: self.think,
            citations: chat.citations,
            hallucinations: chat.hallucinations,
        }
    }

    /// Opens the reasoning of a model that is known to reason, so that it cannot skip it; or closes
    /// that of one that would reason unasked. Gives the reply as far as the prompt then holds it.
    fn open(&self, prompt: &mut Prompt, think: bool) -> String {
        let Some(tags) = self.dialect.reasoning else { return String::new() };
        let always = self.dialect.sections.is_some() || self.reasons(prompt);
        if !(always || think && self.prompter.has_thinking_switch()) {
            return String::new();
        }
        if !self.reasons(prompt) {
            prompt.push_marker(tags.open);
        }
        let close = if think { String::new() } else { self.dialect.end_of_reasoning() };
        prompt.push_marker(&close);
        format!("{}{close}", tags.open)
    }

    /// Whether the prompt ends at the start of reasoning.
    fn reasons(&self, prompt: &Prompt) -> bool {
        self.dialect.reasoning.is_some_and(|tags| prompt.ends_with_marker(tags.open))
    }
}
