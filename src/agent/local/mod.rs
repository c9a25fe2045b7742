//! Replies from mica's own engine.

mod pass;
mod router;
mod schemas;
mod writer;

use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow, ensure};

use super::event::{Event, Finish, Outcome, Usage};
use super::model::{BadRequest, Model, ModelInfo, Request};
use crate::backend::Notice;
use crate::chat::{Prompter, ToolChoice, one_line_schema};
use crate::engine::grammar::{Grammar, Grammars};
use crate::engine::{Constraint, Engine, common_length};
use crate::model::Tokenizer;
use crate::tools::Cancel;

use pass::{Pass, Passes};
use writer::Writer;

pub struct Local {
    name: String,
    notices: Vec<Notice>,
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
        notices: Vec<Notice>,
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
        let grammars = self.grammars()?;
        let grammar = schemas::compile([schema], || {
            let mut grammar = grammars.compile_schema(one_line_schema(schema, false))?;
            ensure!(grammar.mask().is_ok(), "no JSON can be written for it");
            Ok(grammar)
        });
        let grammar = grammar
            .map_err(|error| BadRequest(format!("the schema cannot be enforced: {error}")))?;
        let unfit = || BadRequest("the reply so far does not match the schema".into());
        Ok(Some(grammar.after(so_far).ok_or_else(unfit)?))
    }

    /// Says how much of a prompt belongs on disk. Of a chat that is not saved, nothing that was said.
    fn keeper(&self, request: &Request, passes: &Passes) -> impl Fn(&Pass) -> usize + use<> {
        let is_saved = request.saved;
        let instructions = (self.engine.has_disk() && !is_saved).then(|| passes.instructions());
        let instructions = instructions.and_then(Result::ok).into_iter().flatten();
        let starts: Vec<Vec<u32>> = instructions.map(|pass| pass.tokens).collect();
        move |pass| {
            let shared = starts.iter().map(|start| common_length(start, &pass.tokens)).max();
            if is_saved { pass.tokens.len() } else { shared.unwrap_or(0) }
        }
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
        let passes = Passes::new(&self.prompter, request, true, self.engine.context())?;
        let so_far = passes.continued.as_ref().map_or("", |reply| &reply.content);
        // Whichever prompt comes to be used, a conversation that is too long fails now.
        let mut calling = passes.calling()?;
        let answering = passes.answering()?;
        let mut schema = self.response_grammar(request, so_far)?;

        let offered = !request.tools.is_empty() && request.chat.tool_choice != ToolChoice::None;
        if offered && !passes.takes_tools() && self.told_of_tools.set(()).is_ok() {
            emit(Event::notice(format!("{} cannot call tools, so it only chats.", self.name)));
        }

        let keep = self.keeper(request, &passes);
        let mut total = Outcome { finish: Finish::Stop, usage: Usage::default() };
        if let Some(routing) = passes.routing()? {
            let mut writer =
                Writer::new(self, request, passes.dialect, routing.keeping(&keep), cancel, emit);
            let plan = writer.plan()?;
            total.usage += writer.finish();
            calling = calling.and_then(|pass| passes.follow(&plan, pass));
        }
        for mut pass in calling.into_iter().chain([answering]) {
            let offer = pass.offer.take();
            let mut writer =
                Writer::new(self, request, passes.dialect, pass.keeping(&keep), cancel, emit);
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
        let passes = Passes::new(&self.prompter, request, false, self.engine.context())?;
        let ahead = passes.ahead()?;
        let keep = self.keeper(request, &passes);
        for pass in ahead {
            Writer::new(self, request, passes.dialect, pass.keeping(&keep), cancel, &mut drop)
                .read(None)?;
        }
        if !request.tools.is_empty() && !cancel.is_cancelled() {
            self.grammars()?;
        }
        Ok(())
    }
}

/// The prompt with the tools of `request`, if it offers any.
pub(super) fn main_prompt(tokenizer: Arc<Tokenizer>, request: &Request) -> Result<String> {
    let prompter = Prompter::new(tokenizer)?;
    let passes = Passes::new(&prompter, request, true, usize::MAX)?;
    Ok(passes.calling()?.map_or_else(|| passes.answering(), Ok)?.text)
}
