//! Where a key goes: to the layer on top if there is one, and otherwise through the key map.

use anyhow::{Context, Result};
use crossterm::event::{Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};

use super::chats::CHATS;
use super::settings::{MODEL, THEME, TOOLS};
use super::{App, Effect, Layer, Request};
use crate::config::Action;
use crate::limits;
use crate::tui::approval::Prompt;
use crate::tui::picker::Picker;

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
}
