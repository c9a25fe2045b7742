//! The prompts of one reply.
//!
//! A reply with tools may take two passes: one under the tool prompt, and, if that gives neither
//! calls nor an answer, one under the prompt without tools. The cache keeps both.

use anyhow::{Result, bail, ensure};

use crate::agent::model::{BadRequest, Request};
use crate::chat::{
    Ask, Calls, Dialect, Message, Prompt, Prompter, Role, Splitter, ToolChoice, ToolSpec,
};

/// What the pass under the tool prompt may call.
pub(super) struct Offer<'a> {
    pub form: Calls,
    pub tools: Vec<&'a ToolSpec>,
    pub required: bool,
}

pub(super) struct Pass<'a> {
    pub prompt: Prompt<'a>,
    /// Ready for what follows the prompt.
    pub splitter: Splitter,
    pub offer: Option<Offer<'a>>,
}

pub(super) struct Passes<'a> {
    prompter: &'a Prompter,
    request: &'a Request,
    pub dialect: &'static Dialect,
    history: Vec<Message>,
    pub continued: Option<Message>,
}

impl<'a> Passes<'a> {
    /// `continues` says whether a last message from the assistant is to be continued.
    pub fn new(prompter: &'a Prompter, request: &'a Request, continues: bool) -> Result<Self> {
        let dialect = request.chat.dialect()?.unwrap_or(prompter.dialect());
        let mut history = request.messages.clone();
        let continued = history.pop_if(|last| continues && last.role == Role::Assistant);
        let question = history.iter_mut().rfind(|message| message.role == Role::User);
        if let Some((schema, question)) = request.schema.as_ref().zip(question) {
            question.content += &format!("\n\nAnswer with JSON that matches this schema: {schema}");
        }
        Ok(Self { prompter, request, dialect, history, continued })
    }

    pub fn takes_tools(&self) -> bool {
        self.dialect.calls.is_some() && self.prompter.takes_tools()
    }

    /// The pass under the tool prompt, if there is one.
    pub fn calling(&self) -> Result<Option<Pass<'a>>> {
        let Some(offer) = self.offer()? else { return Ok(None) };
        let mut prompt = self.prompter.render(self.ask(&self.request.tools))?;
        let think = self.request.chat.think && !self.dialect.decides_apart;
        let opening = self.open(&mut prompt, think);
        let splitter = Splitter::new(self.dialect).after(&opening);
        Ok(Some(Pass { prompt, splitter, offer: Some(offer) }))
    }

    /// The pass under the prompt without tools.
    pub fn answering(&self) -> Result<Pass<'a>> {
        let mut prompt = self.prompter.render(self.ask(&[]))?;
        let so_far = self.continued.clone().unwrap_or_default();
        let think = match self.continued {
            Some(_) => !so_far.reasoning.is_empty() && self.dialect.reasoning.is_some(),
            None => self.request.chat.think,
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
        Ok(Pass { prompt, splitter, offer: None })
    }

    /// The starts of the prompts that the user's next message will need, in order.
    pub fn ahead(&self) -> Result<Vec<Prompt<'a>>> {
        let calling = self.offer()?.is_some();
        let tools = calling.then_some(&self.request.tools[..]);
        let none = (!calling || self.dialect.decides_apart).then_some(&[][..]);
        tools
            .into_iter()
            .chain(none)
            .map(|tools| self.prompter.render_ahead(self.ask(tools)))
            .collect()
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
            think: chat.think,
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
