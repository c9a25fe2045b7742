//! Starting turns, ending them, and saving them.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::{App, Change, Effect, Layer, Model, Phase, Request, Run};
use crate::agent::Conversation;
use crate::chat::{Message, Role};
use crate::store::{Ending, Turn};
use crate::tools;
use crate::tui::pane::Place;
use crate::tui::transcript::Side;

/// The longest that streamed text goes unsaved.
const SAVE_EVERY: Duration = Duration::from_millis(400);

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
        self.run = Some(Run::new(is_open));
        self.save();
        if let Model::Failed(_) = self.model {
            self.load();
        }
        self.ask_if_ready();
    }

    pub(super) fn ask_if_ready(&mut self) {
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

    pub(super) fn finish(&mut self, ending: Ending) {
        let (Some(_), Some(turn)) = (self.run.take(), self.chat.last_mut()) else { return };
        let goes_on = matches!(ending, Ending::Complete | Ending::Length);
        turn.ending = ending;
        self.save();
        self.layers.retain(|layer| !matches!(layer, Layer::Approval(_)));
        if !goes_on && !self.queue.is_empty() {
            self.return_queue();
        }
        match self.queue.pop_front() {
            Some(message) => self.begin(self.chat.len(), Turn::new(message)),
            None if goes_on => self.warm(),
            None => {}
        }
    }

    /// Queued messages may rest on a reply that did not come, so they go back to the user.
    fn return_queue(&mut self) {
        let mut texts = Vec::new();
        for Message { content, documents, .. } in std::mem::take(&mut self.queue) {
            let unnamed = documents.into_iter().filter(|file| !content.contains(&file.name));
            self.attachments.extend(unnamed);
            texts.push(content);
        }
        texts.extend((!self.composer.is_empty()).then(|| self.composer.text()));
        self.composer.set(&texts.join("\n\n"));
    }

    pub(super) fn save_if_due(&mut self) {
        let since = self.run.as_ref().and_then(|run| run.unsaved_since);
        if since.is_some_and(|since| self.now >= since + SAVE_EVERY) {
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
