//! From a conversation to the tokens that a model reads.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use anyhow::{Context, Result};
use chrono::NaiveDate;
use serde_json::{Value, json};

use super::calls;
use super::dialect::{CallShape, Dialect};
use super::form::{Form, PROBE, thinking, with};
use super::guard::Guard;
use super::history;
use super::message::{Document, Message, Role, ToolCall, ToolSpec, paragraphs, short_id};
use crate::model::Tokenizer;

/// Hardly any text has more bytes to a token.
const SPARSE_TOKEN_BYTES: usize = 6;
/// This much text is counted in about a tenth of a second.
const QUICK_BYTES: usize = 1 << 18;

/// Everything that a prompt depends on.
#[derive(Clone, Copy, Debug)]
pub struct Ask<'a> {
    /// System messages at the start are the custom prompt.
    pub messages: &'a [Message],
    pub tools: &'a [ToolSpec],
    pub dialect: &'static Dialect,
    pub date: NaiveDate,
    pub think: bool,
    pub citations: bool,
    pub hallucinations: bool,
}

/// A model's templates and tokenizer.
pub struct Prompter {
    tokenizer: Arc<Tokenizer>,
    guard: Guard,
    /// The variables that every rendering has.
    plain: Value,
    chat: Form,
    /// Some models have a second template for when they are given tools.
    tool: Option<Form>,
    dialect: &'static Dialect,
}

impl Prompter {
    pub fn new(tokenizer: Arc<Tokenizer>) -> Result<Self> {
        let defaults = &tokenizer.defaults;
        let source = defaults.template.as_deref();
        let source = source.context("the model has no chat template; choose one made for chat")?;
        let text = |token: Option<u32>| tokenizer.decode(token.as_slice());
        let plain = json!({
            "bos_token": text(defaults.bos),
            "eos_token": text(defaults.eos),
            "tools": null,
            "documents": null,
            "add_generation_prompt": true,
        });
        let tool_source = defaults.tool_template.as_deref();
        Ok(Self {
            guard: Guard::new(tokenizer.control_tokens().map(|(_, text)| text))?,
            chat: Form::new(source, &plain)?,
            tool: tool_source.map(|source| Form::new(source, &plain)).transpose()?,
            dialect: Dialect::of_template(tool_source.unwrap_or(source)),
            plain,
            tokenizer,
        })
    }

    /// The dialect that the template speaks.
    pub fn dialect(&self) -> &'static Dialect {
        self.dialect
    }

    pub fn takes_tools(&self) -> bool {
        self.form(true).takes_tools
    }

    pub fn has_thinking_switch(&self) -> bool {
        self.chat.has_switch
    }

    /// The prompt, up to where the reply starts.
    pub fn render(&self, ask: Ask) -> Result<Prompt<'_>> {
        let form = self.form(!ask.tools.is_empty());
        let features = self.features(ask, form);
        let leading =
            ask.messages.iter().take_while(|message| message.role == Role::System).count();
        let (custom, history) = ask.messages.split_at(leading);
        let custom = paragraphs(custom.iter().map(|message| message.content.trim()));

        let mut history = self.adapt(history, form, ask);
        if let Some(system) = form.system(&self.guard.hide(&custom), &features, ask.date) {
            match history.first_mut().filter(|_| !form.takes_system) {
                Some(first) => first.content = paragraphs([&*system, &first.content]),
                None => history.insert(0, Message::system(system)),
            }
        }
        let messages = json!({"messages": Value::from_iter(history.iter().map(as_variable))});
        let hidden =
            form.template.render(&with(&with(&self.plain, features), messages), ask.date)?;
        Ok(Prompt { prompter: self, hidden })
    }

    /// As much of the next prompt as does not depend on what the user says next.
    pub fn render_ahead(&self, ask: Ask) -> Result<Prompt<'_>> {
        let messages = [ask.messages, &[Message::user(PROBE)]].concat();
        let mut prompt = self.render(Ask { messages: &messages, ..ask })?;
        prompt.hidden.truncate(prompt.hidden.rfind(PROBE).unwrap_or(0));
        Ok(prompt)
    }

    fn form(&self, with_tools: bool) -> &Form {
        self.tool.as_ref().filter(|_| with_tools).unwrap_or(&self.chat)
    }

    fn features(&self, ask: Ask, form: &Form) -> Value {
        let mut features = thinking(ask.think);
        if !ask.tools.is_empty() {
            let tools = ask.tools.iter().map(|tool| json!({"type": "function", "function": tool}));
            features["tools"] = self.guard.hide_json(&tools.collect());
        }
        let documents = (1..).zip(ask.messages.iter().flat_map(|message| &message.documents));
        let variable = |(id, Document { name, text }): (usize, &Document)| {
            // The user speaks of a document by its name, so the model must know it.
            let heading = if form.names_documents { String::new() } else { format!("{name}:\n") };
            json!({"doc_id": id, "title": name, "text": heading + text})
        };
        let documents: Vec<Value> = documents.map(variable).collect();
        if form.takes_documents && !documents.is_empty() {
            features["documents"] = self.guard.hide_json(&documents.into());
            for (name, on) in [("citations", ask.citations), ("hallucinations", ask.hallucinations)]
            {
                if on {
                    features["controls"][name] = true.into();
                }
            }
        }
        features
    }

    /// Guards the history, and recasts what the template has no place for.
    fn adapt(&self, history: &[Message], form: &Form, ask: Ask) -> Vec<Message> {
        let hide = |text: &str| self.guard.hide(text);
        // Away from its tool prompt, a model that decides apart overlooks messages from tools.
        let overlooks = ask.dialect.decides_apart && ask.tools.is_empty();
        let calls = ask.dialect.calls.filter(|_| form.takes_tools && !overlooks);
        let history = match calls.map(|calls| calls.shape) {
            None => history::results_from_the_user(history),
            Some(CallShape::Bare | CallShape::Addressed { .. }) => history::one_call_each(history),
            Some(_) => history.to_vec(),
        };
        let mut adapted: Vec<Message> = Vec::new();
        for mut message in history {
            if !form.takes_documents {
                message.content = message.quoting_documents();
            }
            (message.content, message.reasoning) =
                (hide(&message.content), hide(&message.reasoning));
            let made = std::mem::take(&mut message.tool_calls);
            match calls {
                Some(_) if form.writes_calls => {
                    let guarded = |call: ToolCall| ToolCall {
                        name: hide(&call.name),
                        arguments: self.guard.hide_json(&call.arguments),
                        ..call
                    };
                    message.tool_calls = made.into_iter().map(guarded).collect();
                }
                Some(calls) if !made.is_empty() => {
                    message.content += &calls::write(calls, &made, hide)
                }
                _ => {}
            }
            // Some templates insist that user and assistant take turns.
            match (adapted.last_mut(), message.role) {
                (_, Role::Assistant)
                    if message.content.is_empty() && message.tool_calls.is_empty() => {}
                (Some(last), Role::User) if last.role == Role::User => {
                    let is_parted = !last.content.is_empty() && !message.content.is_empty();
                    last.content.extend([if is_parted { "\n\n" } else { "" }, &message.content]);
                }
                _ => adapted.push(message),
            }
        }
        adapted
    }
}

/// A message in the shape that transformers gives to templates.
fn as_variable(message: &Message) -> Value {
    let id = |id: &str| short_id(BuildHasherDefault::<DefaultHasher>::new().hash_one(id));
    let mut variable = json!({"role": message.role, "content": message.content});
    if let Some(answered) = &message.tool_call_id {
        variable["tool_call_id"] = id(answered).into();
    }
    if !message.tool_calls.is_empty() {
        let calls = message.tool_calls.iter().map(|call| {
            let function = json!({"name": call.name, "arguments": call.arguments});
            json!({"id": id(&call.id), "type": "function", "function": function})
        });
        variable["tool_calls"] = calls.collect();
        // Only the reasoning behind a call is ever shown again. Harmony takes it or content, not both.
        variable["reasoning_content"] = message.reasoning.clone().into();
        if message.content.is_empty() {
            variable["thinking"] = message.reasoning.clone().into();
        }
    }
    variable
}

/// Text for a model, which remembers what in it is untrusted.
pub struct Prompt<'a> {
    prompter: &'a Prompter,
    hidden: String,
}

impl Prompt<'_> {
    pub fn push_marker(&mut self, marker: &str) {
        self.hidden += marker;
    }

    pub fn push_text(&mut self, untrusted: &str) {
        self.hidden += &self.prompter.guard.hide(untrusted);
    }

    pub fn ends_with_marker(&self, marker: &str) -> bool {
        self.hidden.trim_end().ends_with(marker)
    }

    pub fn text(&self) -> String {
        self.prompter.guard.reveal(&self.hidden).0
    }

    pub fn tokens(&self) -> Result<Vec<u32>> {
        self.encode(&self.hidden)
    }

    /// About how many tokens there are, if a mere start of the text has more than `context`.
    /// Counting all of a very long text would take seconds.
    pub fn estimate_beyond(&self, context: usize) -> Result<Option<usize>> {
        let mut bytes = context.saturating_mul(SPARSE_TOKEN_BYTES).max(QUICK_BYTES);
        while bytes < self.hidden.len() {
            let tokens = self.encode(&self.hidden[..self.hidden.floor_char_boundary(bytes)])?.len();
            if tokens > context {
                return Ok(Some(
                    (tokens as f64 * self.hidden.len() as f64 / bytes as f64) as usize,
                ));
            }
            bytes *= 2;
        }
        Ok(None)
    }

    fn encode(&self, hidden: &str) -> Result<Vec<u32>> {
        let tokenizer = &self.prompter.tokenizer;
        let (text, plain) = self.prompter.guard.reveal(hidden);
        let mut tokens = tokenizer.encode_guarded(&text, &plain)?;
        let bos = tokenizer.defaults.bos.filter(|_| tokenizer.defaults.adds_bos);
        if let Some(bos) = bos.filter(|bos| tokens.first() != Some(bos)) {
            tokens.insert(0, bos);
        }
        Ok(tokens)
    }
}
