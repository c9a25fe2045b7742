//! The loop of replies and tool calls that makes up one turn.

use anyhow::{Result, bail, ensure};

use super::event::{Event, Finish, Outcome, Usage};
use super::fit;
use super::model::{Model, Request};
use super::settings::{Conversation, Options};
use crate::chat::{Message, ToolCall, ToolChoice};
use crate::tools::{Action, Cancel, Decision, Toolbox};

pub(super) struct Turn<'a> {
    pub model: &'a dyn Model,
    pub options: &'a Options,
    pub toolbox: &'a mut Toolbox,
    pub cancel: &'a Cancel,
    pub emit: &'a mut dyn FnMut(Event),
    /// Waits for the user's answer to the approval that was just emitted.
    pub decide: &'a mut dyn FnMut() -> Decision,
    /// How many turns the user knows to be out of the context.
    pub dropped: &'a mut usize,
}

impl Turn<'_> {
    pub fn run(&mut self, chat: Conversation) -> Result<Outcome> {
        ensure!(!chat.messages.is_empty(), "there is no message to answer");
        let mut request = self.options.request(chat, Vec::new());
        let mut usage = Usage::default();
        // The calls whose results still hold.
        let mut answered: Vec<ToolCall> = Vec::new();

        for round in 1.. {
            self.start_servers();
            request.tools = self.toolbox.offered();
            let (mut reply, outcome) = self.reply(&mut request)?;
            usage += outcome.usage;
            let may_call =
                outcome.finish == Finish::Stop && request.chat.tool_choice != ToolChoice::None;
            let calls = if may_call { distinct(&reply.tool_calls) } else { Vec::new() };
            reply.tool_calls.clone_from(&calls);

            let blank = reply.content.trim().is_empty();
            if calls.is_empty() && blank && may_call && !request.tools.is_empty() {
                request.chat.tool_choice = ToolChoice::None;
                continue;
            }
            calls.iter().for_each(|call| (self.emit)(Event::ToolCall(call.clone())));
            self.record(&mut request, reply);
            if calls.is_empty() {
                // A stop string may rightly end a response before it has begun.
                let explained = outcome.finish != Finish::Stop || !request.sampling.stop.is_empty();
                ensure!(!blank || explained, "the model gave no answer");
                return Ok(Outcome { usage, ..outcome });
            }

            let progressed = self.answer_calls(&mut request, calls, &mut answered);
            if self.cancel.is_cancelled() {
                break;
            }
            let spent = round >= self.options.tools.max_rounds;
            if spent {
                let news = format!("The limit of {round} rounds of calls is reached.");
                (self.emit)(Event::notice(news));
            }
            request.chat.tool_choice =
                if spent || !progressed { ToolChoice::None } else { ToolChoice::Auto };
        }
        Ok(Outcome { finish: Finish::Cancelled, usage })
    }

    /// A server may stop, or change its tools, at any time.
    fn start_servers(&mut self) {
        let news = self.toolbox.start_servers(false, self.cancel);
        news.into_iter().map(Event::notice).for_each(&mut *self.emit);
    }

    /// Adds each call's result to the request, and says whether any call was new.
    fn answer_calls(
        &mut self,
        request: &mut Request,
        calls: Vec<ToolCall>,
        answered: &mut Vec<ToolCall>,
    ) -> bool {
        let mut progressed = false;
        for call in calls {
            progressed |= !is_among(&call, answered);
            let result = self.call(&call, answered);
            let (content, failed) = (result.content.clone(), result.failed);
            (self.emit)(Event::ToolResult { id: call.id, name: call.name, content, failed });
            self.record(request, result);
        }
        progressed
    }

    /// Streams one reply, but for its calls. A reply that is continued is taken off the request.
    fn reply(&mut self, request: &mut Request) -> Result<(Message, Outcome)> {
        let continued = request.continued().cloned();
        let mut reply = continued.clone().unwrap_or_else(|| Message::assistant(""));
        let context = self.model.info().context;
        let may_drop = self.options.drop_old_turns && context > 0;

        let mut attempt = |fitted: &Request, dropped: usize| {
            self.model.reply(fitted, self.cancel, &mut |event| {
                if std::mem::replace(self.dropped, dropped) != dropped && dropped > 0 {
                    (self.emit)(Event::notice(fit::describe(&request.messages, dropped)));
                }
                event.piece().inspect(|piece| reply.add(piece));
                if !matches!(event, Event::ToolCall(_)) {
                    (self.emit)(event);
                }
            })
        };
        let outcome =
            if may_drop { fit::fitting(request, context, attempt) } else { attempt(request, 0) };
        request.messages.pop_if(|_| continued.is_some());
        match outcome {
            Ok(outcome) => Ok((reply, outcome)),
            Err(error) => {
                self.record(request, Message { tool_calls: Vec::new(), ..reply });
                Err(error)
            }
        }
    }

    fn record(&mut self, request: &mut Request, message: Message) {
        if message != Message::assistant("") {
            (self.emit)(Event::Message(message.clone()));
            request.messages.push(message);
        }
    }

    /// Every call gets a result, so that the conversation stays whole.
    fn call(&mut self, call: &ToolCall, answered: &mut Vec<ToolCall>) -> Message {
        if is_among(call, answered) {
            return Message::tool(call, "The result is the same as before.");
        }
        self.start_servers();
        let action = self.approve(call);
        if action.as_ref().is_ok_and(|action| action.has_effects) {
            answered.clear();
        }
        answered.push(call.clone());
        // At about four bytes a token, no result takes over a quarter of the context.
        let room =
            Some(self.model.info().context).filter(|&tokens| tokens > 0).unwrap_or(usize::MAX);
        self.toolbox.run(call, action, room, self.cancel)
    }

    fn approve(&mut self, call: &ToolCall) -> Result<Action> {
        ensure!(!self.cancel.is_cancelled(), "stopped by the user");
        let mut action = self.toolbox.prepare(call)?;
        let Some(approval) = action.approval.take() else { return Ok(action) };
        if !self.options.can_ask {
            let (summary, tool) = (&approval.summary, &approval.tool);
            (self.emit)(Event::notice(format!("Refused: {summary}. --allow {tool} permits it.")));
            bail!("this needs the user's approval, and was not done");
        }
        (self.emit)(Event::Approval(approval.clone()));
        match (self.decide)() {
            Decision::Once => {}
            Decision::Always => self.toolbox.grant(approval),
            Decision::No => bail!("the user refused this, so it was not done"),
        }
        Ok(action)
    }
}

fn distinct(calls: &[ToolCall]) -> Vec<ToolCall> {
    let firsts = calls.iter().enumerate().filter(|&(at, call)| !is_among(call, &calls[..at]));
    firsts.map(|(_, call)| call.clone()).collect()
}

fn is_among(call: &ToolCall, others: &[ToolCall]) -> bool {
    others.iter().any(|other| other.name == call.name && other.arguments == call.arguments)
}
