//! Replies from mica's own engine.

mod pass;
mod writer;

use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow, ensure};

use super::event::{Event, Finish, Outcome, Usage};
use super::model::{BadRequest, Model, ModelInfo, Overflow, Request};
use crate::chat::{Prompter, ToolChoice, one_line_schema};
use crate::engine::Engine;
use crate::engine::grammar::{Grammar, Grammars};
use crate::model::Tokenizer;
use crate::tools::Cancel;

use pass::{Pass, Passes};
use writer::Writer;

pub struct Local {
    name: String,
    notices: Vec<String>,
    engine: Engine,
    tokenizer: Arc<Tokenizer>,
    prompter: Prompter,
    /// Made when first needed, which a plain chat never is.
    grammars: OnceLock<Result<Grammars>>,
    /// Set once the user knows that the model cannot call tools.
    told_of_tools: OnceLock<()>,
}

impl Local {
    /// `notices` say why the engine is not on a faster device.
    pub fn new(
        name: String,
        engine: Engine,
        tokenizer: Arc<Tokenizer>,
        notices: Vec<String>,
    ) -> Result<Self> {
        let prompter = Prompter::new(Arc::clone(&tokenizer))?;
        let (grammars, told_of_tools) = Default::default();
        Ok(Self { name, notices, engine, tokenizer, prompter, grammars, told_of_tools })
    }

    fn grammars(&self) -> Result<&Grammars> {
        let grammars = self.grammars.get_or_init(|| Grammars::new(Arc::clone(&self.tokenizer)));
        grammars.as_ref().map_err(|error| anyhow!("cannot constrain this model: {error:#}"))
    }

    /// The grammar of the response, after what there is of it already.
    fn response_grammar(&self, request: &Request, so_far: &str) -> Result<Option<Grammar>> {
        let Some(schema) = &request.schema else { return Ok(None) };
        let grammar = self.grammars()?.compile_schema(one_line_schema(schema, false));
        let grammar = grammar
            .map_err(|error| BadRequest(format!("the schema cannot be enforced: {error}")))?;
        let unfit = || BadRequest("the reply so far does not match the schema".into());
        Ok(Some(grammar.after(so_far).ok_or_else(unfit)?))
    }

    fn fit(&self, tokens: Vec<u32>, reserve: usize) -> Result<Vec<u32>> {
        let (needed, context) = (tokens.len(), self.engine.context());
        ensure!(needed + reserve < context, Overflow { needed, context });
        Ok(tokens)
    }
}

impl Model for Local {
    fn info(&self) -> ModelInfo {
        ModelInfo {
            name: self.name.clone(),
            device: self.engine.device(),
            context: self.engine.context(),
            defaults: serde_json::json!(self.tokenizer.defaults.sampling),
            remote: None,
            notices: self.notices.clone(),
        }
    }

    fn reply(
        &self,
        request: &Request,
        cancel: &Cancel,
        emit: &mut dyn FnMut(Event),
    ) -> Result<Outcome> {
        let passes = Passes::new(&self.prompter, request, true)?;
        let so_far = passes.continued.as_ref().map_or("", |reply| &reply.content);
        let mut schema = self.response_grammar(request, so_far)?;
        let encode = |pass: Pass<'_>| {
            self.fit(pass.prompt.tokens()?, request.reserve).map(|tokens| (tokens, pass.splitter))
        };
        let calling = passes
            .calling()?
            .map(|mut pass| anyhow::Ok((pass.offer.take(), encode(pass)?)))
            .transpose()?;
        let answering = (None, encode(passes.answering()?)?);

        let offered = !request.tools.is_empty() && request.chat.tool_choice != ToolChoice::None;
        if offered && !passes.takes_tools() && self.told_of_tools.set(()).is_ok() {
            emit(Event::notice(format!("{} cannot call tools, so it only chats.", self.name)));
        }

        let mut total = Outcome { finish: Finish::Stop, usage: Usage::default() };
        for (offer, (tokens, splitter)) in calling.into_iter().chain([answering]) {
            let mut writer =
                Writer::new(self, request, passes.dialect, tokens, splitter, cancel, emit);
            writer.answered = !so_far.is_empty();
            total.finish = match &offer {
                Some(offer) => writer.call(offer)?,
                None => writer.answer(schema.take())?,
            };
            total.usage += writer.finish();
            if writer.answered || total.finish != Finish::Stop {
                break;
            }
        }
        Ok(total)
    }

    fn warm(&self, request: &Request, cancel: &Cancel) -> Result<()> {
        let passes = Passes::new(&self.prompter, request, false)?;
        let prompts =
            passes.ahead()?.into_iter().map(|prompt| self.fit(prompt.tokens()?, request.reserve));
        for tokens in prompts.collect::<Result<Vec<_>>>()? {
            let splitter = crate::chat::Splitter::new(passes.dialect);
            Writer::new(self, request, passes.dialect, tokens, splitter, cancel, &mut drop)
                .read(None)?;
        }
        if !request.tools.is_empty() && !cancel.is_cancelled() {
            self.grammars()?;
        }
        Ok(())
    }
}

/// The first prompt that a request gives the model.
pub(super) fn first_prompt(tokenizer: Arc<Tokenizer>, request: &Request) -> Result<String> {
    let prompter = Prompter::new(tokenizer)?;
    let passes = Passes::new(&prompter, request, true)?;
    Ok(passes.calling()?.map_or_else(|| passes.answering(), Ok)?.prompt.text())
}
