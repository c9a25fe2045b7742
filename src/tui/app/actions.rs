//! What each action of the key map does.

use anyhow::Result;

use super::{App, Effect, Layer, REMARK_TIME, commands};
use crate::config::{Action, Ui};
use crate::store::Chat;
use crate::tui::pane::Place;
use crate::tui::transcript::Side;

impl App {
    fn submit(&mut self) -> Result<()> {
        let text = self.composer.text();
        if text.trim().is_empty() {
            return Ok(());
        }
        (self.remark, self.quits_until) = (None, self.now);
        let Some((name, argument)) = commands::parse(&text) else { return self.send() };
        self.composer.take();
        // A command that fails stays, to be mended.
        self.command(name, argument).inspect_err(|_| self.composer.set(&text))
    }

    pub(super) fn cancel_edit(&mut self) {
        if let Some((_, draft)) = self.editing.take() {
            self.composer.take();
            self.composer.set(&draft);
        }
    }

    pub(super) fn scroll(&mut self, side: Side, by: isize) {
        self.scroller(side).scroll(by);
        if side == Side::Response {
            self.chosen = None;
        }
    }

    pub(super) fn act(&mut self, action: Action) -> Result<()> {
        let side = self.focused();
        let page = isize::from(self.pane(side).area.height.saturating_sub(2).max(1).cast_signed());
        match action {
            Action::Send => self.submit()?,
            Action::Newline => self.composer.insert("\n"),
            Action::Stop if self.run.is_some() => self.stop(),
            Action::Stop if self.editing.is_some() => self.cancel_edit(),
            Action::Stop if self.problem.is_some() => self.problem = None,
            Action::Stop if self.unsaved.is_some() => self.unsaved = None,
            Action::Stop => self.follow(),
            Action::Editor => self.effects.push(Effect::EditDraft(self.composer.text())),
            Action::Regenerate => self.regenerate()?,
            Action::Continue => self.continue_reply()?,
            Action::Edit => self.edit()?,
            Action::PreviousBranch => self.switch_branch(-1)?,
            Action::NextBranch => self.switch_branch(1)?,
            Action::Copy => self.copy_reply()?,
            Action::CopyCode => self.copy_code("")?,
            Action::PageUp => self.scroll(side, -page),
            Action::PageDown => self.scroll(side, page),
            Action::LineUp => self.scroll(side, -1),
            Action::LineDown => self.scroll(side, 1),
            Action::PreviousTurn => self.go_to_turn(self.depth_in_view()?.saturating_sub(1)),
            Action::NextTurn => {
                self.go_to_turn((self.depth_in_view()? + 1).min(self.chat.len() - 1))
            }
            Action::Top if side == Side::Response => {
                self.go_to_turn(self.depth_in_view().map(|_| 0)?)
            }
            Action::Top => {
                self.reasoning.top = Some(Place { depth: self.depth_in_view()?, row: 0 })
            }
            Action::Bottom if side == Side::Response => self.follow(),
            Action::Bottom => self.reasoning.top = None,
            Action::Search => self.open_search("")?,
            Action::Focus if side == Side::Response => self.focus = Side::Reasoning,
            Action::Focus => self.focus = Side::Response,
            Action::Fold => self.adjust("ui.reasoning", !self.config.ui.reasoning)?,
            Action::Grow => self.resize_reasoning(6)?,
            Action::Shrink => self.resize_reasoning(-6)?,
            Action::Raw => self.transcript.toggle_raw(),
            Action::New => self.open(Chat::new(""))?,
            Action::Chats => self.choose_chat("")?,
            Action::Help => self.layers.push(Layer::Help { scroll: 0 }),
            Action::Redraw => self.effects.push(Effect::Redraw),
            Action::Suspend => {
                if self.run.is_some() {
                    self.save();
                }
                self.effects.push(Effect::Suspend);
            }
            Action::Interrupt => self.interrupt(),
            Action::Quit => self.effects.push(Effect::Quit),
        }
        Ok(())
    }

    fn resize_reasoning(&mut self, percent: i16) -> Result<()> {
        let share = self.config.ui.reasoning_share.saturating_add_signed(percent);
        let share = share.clamp(*Ui::SHARES.start(), *Ui::SHARES.end());
        self.adjust("ui.reasoning_share", i64::from(share))
    }

    fn interrupt(&mut self) {
        if !self.composer.is_empty() {
            self.composer.take();
        } else if self.now < self.quits_until {
            self.effects.push(Effect::Quit);
        } else {
            self.stop();
            self.say("Press it again to quit");
            self.quits_until = self.now + REMARK_TIME;
        }
    }
}
