//! What keys do: in the layer on top if there is one, and otherwise by the key map.

use anyhow::{Context, Result};
use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::chats::CHATS;
use super::settings::{MODEL, THEME, TOOLS};
use super::{App, Effect, Layer, REMARK_TIME, Request, commands};
use crate::config::{Action, Ui};
use crate::limits;
use crate::store::Chat;
use crate::tui::approval::Prompt;
use crate::tui::pane::Place;
use crate::tui::picker::Picker;
use crate::tui::transcript::Side;

/// The character that `key` would type.
fn character(key: KeyEvent) -> Option<char> {
    // Windows reports AltGr as both.
    let held = key.modifiers - KeyModifiers::SHIFT;
    key.code
        .as_char()
        .filter(|_| held.is_empty() || held == KeyModifiers::CONTROL | KeyModifiers::ALT)
}

/// How far `key` moves through a list.
fn step(key: KeyEvent) -> Option<isize> {
    match (key.code, key.modifiers) {
        (KeyCode::Up, _) | (KeyCode::Char('p'), KeyModifiers::CONTROL) => Some(-1),
        (KeyCode::Down, _) | (KeyCode::Char('n'), KeyModifiers::CONTROL) => Some(1),
        (KeyCode::PageUp, _) => Some(-10),
        (KeyCode::PageDown, _) => Some(10),
        _ => None,
    }
}

/// Applies `key` to a one-line query, and says whether that changed it.
pub(super) fn edit_query(query: &mut String, key: KeyEvent) -> bool {
    let length = query.len();
    match key.code {
        KeyCode::Backspace => drop(query.pop()),
        KeyCode::Char('u') if key.modifiers == KeyModifiers::CONTROL => query.clear(),
        _ => query.extend(character(key)),
    }
    query.len() != length
}

impl App {
    pub(super) fn on_terminal(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Key(key) if key.kind != KeyEventKind::Release => return self.on_key(key),
            Event::Mouse(mouse)
                if self.layers.iter().all(|layer| matches!(layer, Layer::Search(_))) =>
            {
                return self.on_mouse(mouse);
            }
            Event::Mouse(mouse) => self.scroll_layer(super::mouse::wheel(mouse).signum())?,
            Event::Paste(text)
                if matches!(self.layers.last(), Some(Layer::Picker(_) | Layer::Search(_))) =>
            {
                let typed = text.chars().filter(|c| !c.is_control()).take(200);
                return typed
                    .map(|c| KeyEvent::from(KeyCode::Char(c)))
                    .try_for_each(|key| self.on_key(key));
            }
            Event::Paste(text) => {
                limits::check_size(text.len(), limits::TEXT_BYTES)
                    .context("Cannot take the paste")?;
                self.composer.insert(&text);
                self.completion = None;
            }
            Event::Resize(..) => self.selection = None,
            _ => {}
        }
        Ok(())
    }

    fn on_key(&mut self, key: KeyEvent) -> Result<()> {
        let mapped = self.config.keys.action(key.into());
        let action = mapped.filter(|_| {
            character(key).is_none() || self.composer.is_empty() && self.layers.is_empty()
        });
        (self.selection, self.complaint) = (None, None);
        if let Some(action @ (Action::Suspend | Action::Redraw)) = action {
            return self.act(action);
        }
        let closes = key.code == KeyCode::Esc || action == Some(Action::Interrupt);
        match self.layers.last_mut() {
            None => self.on_chat_key(key, action),
            Some(Layer::Approval(prompt)) => {
                if action == Some(Action::Interrupt) {
                    self.stop();
                } else if let Some(c) = character(key).filter(|_| prompt.is_writing(self.now)) {
                    prompt.wrote(self.now);
                    self.composer.insert(&c.to_string());
                } else if let Some(decision) = prompt.answer(key, self.now) {
                    self.layers.pop();
                    self.effects.push(Effect::Answer(decision));
                } else {
                    return self.scroll_layer(step(key).unwrap_or(0));
                }
                Ok(())
            }
            Some(_) if closes => self.close_layer(),
            Some(Layer::Search(_)) => self.on_search_key(key, action),
            Some(_) if step(key).is_some() => self.scroll_layer(step(key).unwrap_or(0)),
            Some(Layer::Picker(_)) => self.on_picker_key(key),
            Some(Layer::Help { .. } | Layer::Facts { .. }) => self.close_layer(),
        }
    }

    fn close_layer(&mut self) -> Result<()> {
        match self.layers.pop() {
            Some(Layer::Picker(Picker { command: THEME, .. })) => self.preview_theme(None),
            _ => Ok(()),
        }
    }

    fn scroll_layer(&mut self, by: isize) -> Result<()> {
        match self.layers.last_mut() {
            Some(
                Layer::Help { scroll }
                | Layer::Facts { scroll }
                | Layer::Approval(Prompt { scroll, .. }),
            ) => {
                *scroll = scroll.saturating_add_signed(by);
            }
            Some(Layer::Picker(picker)) if by != 0 => {
                picker.menu.step(by);
                return self.picker_moved();
            }
            _ => {}
        }
        Ok(())
    }

    fn picker_moved(&mut self) -> Result<()> {
        let Some(Layer::Picker(picker)) = self.layers.last_mut() else { return Ok(()) };
        picker.doomed = None;
        let name = picker.menu.current().map(|choice| choice.value.clone());
        if picker.command == THEME { self.preview_theme(name) } else { Ok(()) }
    }

    fn on_picker_key(&mut self, key: KeyEvent) -> Result<()> {
        let Some(Layer::Picker(picker)) = self.layers.last_mut() else { return Ok(()) };
        let (command, value) =
            (picker.command, picker.menu.current().map(|choice| choice.value.clone()));
        let deletes = key.code == KeyCode::Delete
            || key == KeyEvent::new(KeyCode::Char('d'), KeyModifiers::CONTROL);
        match (key.code, value) {
            (KeyCode::Enter | KeyCode::Char(' '), Some(name)) if command == TOOLS => {
                self.tools(&name)
            }
            (KeyCode::Enter, value) => {
                // Any model can be named, not only those with an alias.
                let Some(value) = value.or((command == MODEL).then(|| picker.query.clone())) else {
                    return Ok(());
                };
                self.close_layer()?;
                self.command(command, &value)
            }
            (_, Some(id)) if deletes && command == CHATS => {
                if picker.doomed.replace(id.clone()).as_ref() == Some(&id) {
                    picker.doomed = None;
                    self.delete(id)?;
                    self.effects.push(Effect::Store(Request::List));
                }
                Ok(())
            }
            _ if edit_query(&mut picker.query, key) => {
                picker.refilter();
                if command == CHATS {
                    self.effects.push(Effect::Store(Request::Search(picker.query.clone())));
                }
                self.picker_moved()
            }
            _ => Ok(()),
        }
    }

    fn on_chat_key(&mut self, key: KeyEvent, action: Option<Action>) -> Result<()> {
        if let Some(completion) = &mut self.completion {
            match (key.code, step(key)) {
                (_, Some(by)) => completion.menu.step(by),
                (KeyCode::Esc, _) => self.completion = None,
                (KeyCode::Tab, _) => drop(self.accept_completion(false)),
                _ if action == Some(Action::Send) && !self.accept_completion(true) => {}
                _ => {
                    self.completion = self.completion.take().filter(|_| action.is_none());
                    return self.type_or_act(key, action);
                }
            }
            return Ok(());
        }
        self.type_or_act(key, action)
    }

    fn type_or_act(&mut self, key: KeyEvent, action: Option<Action>) -> Result<()> {
        // Ctrl-D quits only from an empty input, as in a shell.
        if let Some(action) =
            action.filter(|action| *action != Action::Quit || self.composer.is_empty())
        {
            return self.act(action);
        }
        match character(key) {
            Some(c) => self.composer.insert(c.encode_utf8(&mut [0; 4])),
            None => self.composer.key(key),
        }
        self.complete();
        Ok(())
    }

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
        let share = |by| {
            self.config
                .ui
                .reasoning_share
                .saturating_add_signed(by)
                .clamp(*Ui::SHARES.start(), *Ui::SHARES.end())
        };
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
            Action::Grow => self.adjust("ui.reasoning_share", i64::from(share(6)))?,
            Action::Shrink => self.adjust("ui.reasoning_share", i64::from(share(-6)))?,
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
