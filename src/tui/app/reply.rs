//! Following what the agent reports: the model's loading, and a reply as it grows.

use std::time::{Duration, Instant};

use super::{App, Effect, Layer, Model};
use crate::agent::{Event, Outcome};
use crate::chat::{Message, Role};
use crate::store::{Ending, Note};
use crate::tui::approval::Prompt;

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
    pub(super) unsaved_since: Option<Instant>,
}

impl Run {
    pub(super) fn new(is_open: bool) -> Self {
        let (phase, streaming) = (Phase::Waiting, Duration::ZERO);
        Self {
            phase,
            prompt: 0,
            pieces: 0,
            streaming,
            last_piece: None,
            is_open,
            unsaved_since: None,
        }
    }

    /// Pieces a second, once there have been enough to tell.
    pub fn speed(&self) -> Option<f64> {
        (self.streaming > Duration::from_millis(200))
            .then(|| (self.pieces - 1) as f64 / self.streaming.as_secs_f64())
    }

    pub(super) fn enter(&mut self, phase: Phase) {
        if !matches!(phase, Phase::Thinking | Phase::Answering) {
            self.last_piece = None;
        }
        if self.phase != Phase::Stopping {
            self.phase = phase;
        }
    }
}

impl App {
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
            Event::Error { message } => self.on_error(message),
            Event::Notice { text } if self.run.is_none() => self.say(text),
            Event::Done(outcome) => self.on_done(outcome),
            event => self.extend_turn(event),
        }
    }

    fn on_error(&mut self, message: String) {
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

    fn on_done(&mut self, outcome: Outcome) {
        if let Some(turn) = self.chat.last_mut().filter(|_| self.run.is_some()) {
            turn.context_used = outcome.usage.context_used;
        }
        let measured = Some(outcome.usage.decode_tps()).filter(|speed| *speed > 0.0);
        self.speed = measured.or(self.run.as_ref().and_then(Run::speed)).unwrap_or(self.speed);
        self.finish(outcome.finish.into());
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
}
