//! Asking the model, and following its reply.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::{App, Change, Effect, Layer, Model, Request};
use crate::agent::{Conversation, Event, Finish};
use crate::chat::{Message, Role};
use crate::store::{Ending, Note, Turn};
use crate::tools;
use crate::tui::approval::Prompt;
use crate::tui::pane::Place;
use crate::tui::transcript::Side;

/// The longest that streamed text goes unsaved.
const SAVE_EVERY: Duration = Duration::from_millis(400);

#[derive(Clone, Debug, PartialEq)]
pub enum Phase {
    /// For the model to load.
    Waiting,
    Reading {
        done: usize,
        total: usize,
    },
    Thinking,
    Answering,
    Calling(String),
    Stopping,
}

pub struct Run {
    pub phase: Phase,
    /// The size of the longest prompt that was reported.
    pub prompt: usize,
    /// The pieces streamed so far, which are about one token each.
    pub pieces: usize,
    /// The time spent between them, and when the last one came.
    streaming: Duration,
    last_piece: Option<Instant>,
    /// Whether streamed text belongs to the turn's last message.
    is_open: bool,
    unsaved_since: Option<Instant>,
}

impl Run {
    /// Pieces a second, once there have been enough to tell.
    pub fn speed(&self) -> Option<f64> {
        (self.streaming > Duration::from_millis(200))
            .then(|| (self.pieces - 1) as f64 / self.streaming.as_secs_f64())
    }

    fn enter(&mut self, phase: Phase) {
        if !matches!(phase, Phase::Thinking | Phase::Answering) {
            self.last_piece = None;
        }
        if self.phase != Phase::Stopping {
            self.phase = phase;
        }
    }
}

impl App {
    pub(super) fn load(&mut self) {
        if let Model::Failed(_) = self.model {
            self.problem = None;
        }
        self.model = Model::Loading { stage: "Loading the model".into(), done: 0, total: 0 };
        self.speed = 0.0;
        self.effects.push(Effect::Load);
    }

    fn conversation(&self) -> Conversation {
        Conversation { messages: self.chat.messages(), date: self.chat.date }
    }

    pub(super) fn warm(&mut self) {
        if self.run.is_none() && matches!(self.model, Model::Ready(_)) {
            self.effects.push(Effect::Warm(self.conversation()));
        }
    }

    pub(super) fn ensure_idle(&self) -> Result<()> {
        ensure!(self.run.is_none(), "A reply is still running; stop it first.");
        Ok(())
    }

    /// Sends what is in the composer, or queues it behind the running reply.
    pub(super) fn send(&mut self) -> Result<()> {
        let text = self.composer.text();
        let mut documents = tools::mentions(&text, &self.directory)?;
        if let Some((depth, _)) = self.editing {
            self.ensure_idle()?;
            // Files from the command line are not named in the text, and stay.
            let old = self.chat.turn(depth).question();
            documents.extend(
                old.documents.iter().filter(|file| !old.content.contains(&file.name)).cloned(),
            );
        }
        documents.append(&mut self.attachments);
        let message = Message { documents, ..Message::user(self.composer.take().trim_end()) };
        if let Some((depth, draft)) = self.editing.take() {
            self.composer.set(&draft);
            self.begin(depth, Turn::new(message));
        } else if self.run.is_some() {
            self.queue.push_back(message);
        } else {
            self.follow();
            self.begin(self.chat.len(), Turn::new(message));
        }
        Ok(())
    }

    fn begin(&mut self, depth: usize, turn: Turn) {
        let is_open = turn.messages.last().is_some_and(|last| last.role == Role::Assistant);
        if depth < self.chat.len() {
            self.cancel_edit();
            self.follow();
        }
        self.chat.add(depth, Turn { ending: Ending::Open, ..turn });
        self.transcript.refresh();
        let (phase, streaming) = (Phase::Waiting, Duration::ZERO);
        self.run = Some(Run {
            phase,
            prompt: 0,
            pieces: 0,
            streaming,
            last_piece: None,
            is_open,
            unsaved_since: None,
        });
        self.save();
        if let Model::Failed(_) = self.model {
            self.load();
        }
        self.ask_if_ready();
    }

    fn ask_if_ready(&mut self) {
        if let (Model::Ready(_), Some(run @ Run { phase: Phase::Waiting, .. })) =
            (&self.model, &mut self.run)
        {
            run.enter(Phase::Reading { done: 0, total: 0 });
            self.effects.push(Effect::Ask(self.conversation()));
        }
    }

    pub(super) fn depth_in_view(&self) -> Result<usize> {
        self.turn_in_view().context("The chat is still empty.")
    }

    pub(super) fn regenerate(&mut self) -> Result<()> {
        self.ensure_idle()?;
        let depth = self.depth_in_view()?;
        self.begin(depth, Turn::new(self.chat.turn(depth).question().clone()));
        Ok(())
    }

    pub(super) fn continue_reply(&mut self) -> Result<()> {
        self.ensure_idle()?;
        let depth = self.depth_in_view()?;
        let mut turn = self.chat.turn(depth).clone();
        // Calls that never ran are the model's to make again.
        turn.messages.last_mut().into_iter().for_each(|last| last.tool_calls.clear());
        self.begin(depth, turn);
        Ok(())
    }

    pub(super) fn edit(&mut self) -> Result<()> {
        self.ensure_idle()?;
        let depth = self.depth_in_view()?;
        let draft = self.editing.take().map_or_else(|| self.composer.text(), |(_, draft)| draft);
        self.composer.set(&self.chat.turn(depth).question().content);
        self.editing = Some((depth, draft));
        Ok(())
    }

    /// Shows another version of the turn in view, or of the nearest one above it that has any.
    pub(super) fn switch_branch(&mut self, by: isize) -> Result<()> {
        self.ensure_idle()?;
        ensure!(self.editing.is_none(), "Send or cancel the edited message first.");
        let forks =
            (0..=self.depth_in_view()?).rev().map(|depth| (depth, self.chat.versions(depth)));
        let fork = forks.into_iter().find(|(_, (ids, _))| ids.len() > 1);
        let (depth, (ids, place)) =
            fork.context("There is no other branch; /regenerate and /edit make one.")?;
        self.chat.switch_to(ids[(place + ids.len()).wrapping_add_signed(by) % ids.len()]);
        self.mark_abandoned();
        self.transcript.refresh();
        self.go_to_turn(depth);
        let turn = self.chat.turn(self.chat.len() - 1).id;
        self.record(Change::SetHead { chat: self.chat.id.clone(), turn });
        Ok(())
    }

    pub(super) fn go_to_turn(&mut self, depth: usize) {
        (self.chosen, self.selection) = (Some(depth), None);
        self.scroller(Side::Response).show(Place { depth, row: 0 }, 0);
    }

    /// A saved turn that is still open was being written when its program died.
    pub(super) fn mark_abandoned(&mut self) {
        if let Some(turn) = self.chat.last_mut().filter(|turn| turn.ending == Ending::Open) {
            turn.ending = Ending::Stopped;
        }
    }

    pub(super) fn stop(&mut self) {
        match &mut self.run {
            Some(Run { phase: Phase::Waiting, .. }) => self.finish(Ending::Stopped),
            Some(run) => {
                run.enter(Phase::Stopping);
                self.effects.push(Effect::Cancel);
            }
            None => {}
        }
    }

    /// Saves what there is of a running reply, before the program ends.
    pub fn close(&mut self) {
        self.finish(Ending::Stopped);
    }

    pub(super) fn on_agent(&mut self, event: Event) {
        match event {
            Event::Loading { stage, done, total } => {
                self.model = Model::Loading { stage, done, total }
            }
            Event::Ready(info) => {
                self.config = self.config.with_model_defaults(&info.defaults);
                self.model = Model::Ready(info);
                self.effects.push(Effect::Configure);
                self.ask_if_ready();
                self.warm();
            }
            Event::Tools { tools } => self.show_tools(tools),
            Event::Approval(approval) => self.layers.push(Layer::Approval(Prompt::new(
                approval,
                !self.composer.is_empty(),
                self.now,
            ))),
            Event::Error { message } => {
                // The agent works in order, so a running turn comes before any load asked for since.
                let is_turns = self.run.as_ref().is_some_and(|run| run.phase != Phase::Waiting);
                if !is_turns && matches!(self.model, Model::Loading { .. }) {
                    self.model = Model::Failed(message.clone());
                }
                if self.run.is_some() {
                    self.finish(Ending::Failed(message))
                } else {
                    self.problem = Some(message)
                }
            }
            Event::Notice { text } if self.run.is_none() => self.say(text),
            Event::Done(outcome) => {
                if let Some(turn) = self.chat.last_mut().filter(|_| self.run.is_some()) {
                    turn.context_used = outcome.usage.context_used;
                }
                let measured = Some(outcome.usage.decode_tps()).filter(|speed| *speed > 0.0);
                self.speed =
                    measured.or(self.run.as_ref().and_then(Run::speed)).unwrap_or(self.speed);
                self.finish(match outcome.finish {
                    Finish::Stop => Ending::Complete,
                    Finish::Length => Ending::Length,
                    Finish::Cancelled => Ending::Stopped,
                });
            }
            event => self.extend_turn(event),
        }
    }

    fn extend_turn(&mut self, event: Event) {
        let (Some(run), Some(turn)) = (&mut self.run, self.chat.last_mut()) else { return };
        run.unsaved_since.get_or_insert(self.now);
        let is_reasoning = matches!(event, Event::Reasoning { .. });
        match event {
            Event::Prefill { done, total } => {
                run.prompt = run.prompt.max(total);
                run.enter(Phase::Reading { done, total });
            }
            Event::Reasoning { text } | Event::Text { text } => {
                let gap =
                    run.last_piece.replace(self.now).map_or(Duration::ZERO, |last| self.now - last);
                if run.phase == Phase::Thinking {
                    turn.thought_seconds += gap.as_secs_f32();
                }
                (run.pieces, run.streaming) = (run.pieces + 1, run.streaming + gap);
                run.enter(if is_reasoning { Phase::Thinking } else { Phase::Answering });
                if !std::mem::replace(&mut run.is_open, true) {
                    turn.messages.push(Message::assistant(""));
                }
                let reply = turn.messages.last_mut().expect("a turn is never empty");
                *if is_reasoning { &mut reply.reasoning } else { &mut reply.content } += &text;
            }
            Event::Message(message) => {
                if std::mem::take(&mut run.is_open) {
                    turn.messages.pop();
                    self.transcript.refresh();
                }
                let is_result = message.role == Role::Tool;
                turn.messages.push(message);
                match turn.awaited_call() {
                    Some(call) => run.enter(Phase::Calling(call.name.clone())),
                    None if is_result => run.enter(Phase::Reading { done: 0, total: 0 }),
                    None => {}
                }
            }
            Event::Notice { text } => {
                turn.notes.push(Note { after: turn.messages.len() - 1, text })
            }
            // Calls and results come again as whole messages.
            _ => {}
        }
    }

    fn finish(&mut self, ending: Ending) {
        let (Some(_), Some(turn)) = (self.run.take(), self.chat.last_mut()) else { return };
        let goes_on = matches!(ending, Ending::Complete | Ending::Length);
        turn.ending = ending;
        self.save();
        self.layers.retain(|layer| !matches!(layer, Layer::Approval(_)));
        if !goes_on && !self.queue.is_empty() {
            // They may rest on the reply that did not come, so they go back to the user.
            let mut texts = Vec::new();
            for message in std::mem::take(&mut self.queue) {
                self.attachments.extend(
                    message
                        .documents
                        .into_iter()
                        .filter(|file| !message.content.contains(&file.name)),
                );
                texts.push(message.content);
            }
            texts.extend((!self.composer.is_empty()).then(|| self.composer.text()));
            self.composer.set(&texts.join("\n\n"));
        }
        match self.queue.pop_front() {
            Some(message) => self.begin(self.chat.len(), Turn::new(message)),
            None if goes_on => self.warm(),
            None => {}
        }
    }

    pub(super) fn save_if_due(&mut self) {
        if self
            .run
            .as_ref()
            .and_then(|run| run.unsaved_since)
            .is_some_and(|since| self.now >= since + SAVE_EVERY)
        {
            self.save();
        }
    }

    pub(super) fn save(&mut self) {
        self.run.iter_mut().for_each(|run| run.unsaved_since = None);
        self.record(Change::Save(self.chat.tip()));
    }

    /// Passes `change` on, unless chats are not being saved.
    pub(super) fn record(&mut self, change: Change) {
        if self.config.ui.save_chats {
            self.effects.push(Effect::Store(Request::Change(change)));
        }
    }
}
