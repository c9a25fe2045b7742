//! Opening, naming, deleting, exporting and copying from chats.

use std::fs::{self, File};
use std::io::Write;

use anyhow::{Context, Result, ensure};

use super::{App, Change, Effect, Layer, Request};
use crate::render::code_blocks;
use crate::store::{Chat, Format, Summary, Which};
use crate::tui::picker::{Choice, Picker};
use crate::tui::transcript::lines;

pub const CHATS: &str = "chats";

fn choice(chat: &Summary) -> Choice {
    let detail = if chat.excerpt.is_empty() { chat.when() } else { chat.excerpt.clone() };
    Choice { value: chat.id.clone(), ..Choice::new(&chat.title, detail) }
}

impl App {
    pub(super) fn open(&mut self, chat: Chat) -> Result<()> {
        self.ensure_idle()?;
        self.chat = chat;
        self.mark_abandoned();
        self.transcript.clear();
        self.follow();
        self.cancel_edit();
        self.effects.push(Effect::ForgetApprovals);
        self.warm();
        Ok(())
    }

    pub(super) fn choose_chat(&mut self, name: &str) -> Result<()> {
        self.ensure_idle()?;
        self.effects.push(Effect::Store(match name {
            "" => Request::List,
            _ => Request::Open(Which::Named(name.into())),
        }));
        if name.is_empty() {
            self.layers.push(Layer::Picker(Picker::new(CHATS, "Chats", Vec::new())));
        }
        Ok(())
    }

    pub(super) fn picker(&mut self, command: &str) -> Option<&mut Picker> {
        self.layers.iter_mut().find_map(|layer| match layer {
            Layer::Picker(picker) if picker.command == command => Some(picker),
            _ => None,
        })
    }

    pub(super) fn show_chats(&mut self, chats: &[Summary]) {
        let choices = chats
            .iter()
            .map(|chat| Choice { marked: chat.id == self.chat.id, ..choice(chat) })
            .collect();
        let Some(picker) = self.picker(CHATS) else { return };
        picker.replace(choices);
        let query = picker.query.clone();
        self.effects.push(Effect::Store(Request::Search(query)));
    }

    pub(super) fn show_found(&mut self, query: &str, chats: &[Summary]) {
        if let Some(picker) = self.picker(CHATS).filter(|picker| picker.query == query) {
            picker.add_found(chats.iter().map(choice).collect());
        }
    }

    pub(super) fn show_unsaved(&mut self, cause: Option<String>) {
        // A file that cannot be read was reported at the start, in the same words.
        self.problem.take_if(|problem| Some(&*problem) == cause.as_ref());
        self.unsaved = cause.map(|cause| format!("This chat is not saved: {cause}"));
        if self.unsaved.is_none() {
            self.say("The whole chat is saved now");
        }
    }

    pub(super) fn rename(&mut self, title: &str) -> Result<()> {
        self.chat.title = title.to_owned();
        self.record(Change::Rename { chat: self.chat.id.clone(), title: title.into() });
        self.say(format!("This chat is now called {title}"));
        Ok(())
    }

    pub(super) fn delete(&mut self, id: String) -> Result<()> {
        if id == self.chat.id {
            self.open(Chat::new(""))?;
        }
        self.effects.push(Effect::Store(Request::Delete(id)));
        Ok(())
    }

    pub(super) fn delete_this(&mut self, answer: &str) -> Result<()> {
        self.depth_in_view()?;
        match answer {
            "yes" => return self.delete(self.chat.id.clone()),
            "no" => {}
            _ => {
                let choices = vec![
                    Choice::new("no", "Keep it"),
                    Choice::new("yes", "Delete it, with all its branches"),
                ];
                self.layers.push(Layer::Picker(Picker::new(
                    "delete",
                    "Delete this chat?",
                    choices,
                )));
            }
        }
        Ok(())
    }

    /// Never writes over a file.
    pub(super) fn export(&mut self, name: &str) -> Result<()> {
        self.depth_in_view()?;
        let name =
            if name.is_empty() { format!("chat-{}.md", self.chat.id) } else { name.to_owned() };
        let path = self.directory.join(crate::paths::expand_home(&name));
        let text = self.chat.export(Format::of(&path));
        let written = File::create_new(&path).and_then(|mut file| {
            // Half a chat would pass for the whole, and would stand in the way of a second try.
            file.write_all(text.as_bytes()).inspect_err(|_| _ = fs::remove_file(&path))
        });
        written.with_context(|| format!("Cannot export to {name}"))?;
        self.say(format!("Exported to {name}"));
        Ok(())
    }

    pub(super) fn copy(&mut self, text: String, what: &str) {
        self.say(format!("Copied {what} ({})", lines(text.lines().count())));
        self.effects.push(Effect::Copy(text));
    }

    pub(super) fn copy_reply(&mut self) -> Result<()> {
        let response = self.chat.turn(self.depth_in_view()?).response();
        ensure!(!response.is_empty(), "This turn has no reply to copy.");
        self.copy(response, "the reply");
        Ok(())
    }

    /// Copies the block that `number` names, or the only one, or else asks which.
    pub(super) fn copy_code(&mut self, number: &str) -> Result<()> {
        let blocks = code_blocks(&self.chat.turn(self.depth_in_view()?).response());
        ensure!(!blocks.is_empty(), "This reply has no code block.");
        if number.is_empty() && blocks.len() > 1 {
            let choices = (1..).zip(&blocks).map(|(number, block): (u32, _)| {
                let first = block.source.lines().next().unwrap_or_default();
                let detail = format!("{} {}", block.language, lines(block.source.lines().count()));
                Choice { value: number.to_string(), ..Choice::new(first, detail) }
            });
            self.layers.push(Layer::Picker(Picker::new("code", "Copy code", choices.collect())));
            return Ok(());
        }
        let index = if number.is_empty() {
            Some(0)
        } else {
            number.parse().ok().and_then(|n: usize| n.checked_sub(1))
        };
        let block = index.and_then(|index| blocks.get(index));
        let block = block
            .with_context(|| format!("The code blocks here are numbered 1 to {}.", blocks.len()))?;
        self.copy(block.source.trim_end_matches('\n').to_owned(), "the code");
        Ok(())
    }
}
