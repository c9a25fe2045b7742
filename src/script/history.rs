//! The conversation of a script, and its place among the saved chats.

use anyhow::Result;

use crate::agent::{Conversation, Event, Outcome};
use crate::chat::Message;
use crate::store::{Chat, Ending, Store, Turn, Which};

/// The chat that a script adds to.
pub struct SavedChat {
    pub which: Which,
    /// Otherwise it is started if it is not found.
    pub must_exist: bool,
}

pub struct History {
    chat: Chat,
    store: Option<Store>,
}

impl History {
    pub fn open(saved: Option<&SavedChat>) -> Result<Self> {
        let Some(SavedChat { which, must_exist }) = saved else {
            return Ok(Self { chat: Chat::new(""), store: None });
        };
        let store = Store::open_default()?;
        let chat = match which {
            _ if *must_exist || store.look_up(which)?.is_some() => store.find(which)?,
            Which::Named(title) => Chat::new(title),
            Which::Last => Chat::new(""),
        };
        Ok(Self { chat, store: Some(store) })
    }

    /// Begins a turn, and gives the conversation to be answered.
    pub fn ask(&mut self, question: Message) -> Conversation {
        self.chat.add(self.chat.len(), Turn::new(question));
        Conversation { messages: self.chat.messages(), date: self.chat.date }
    }

    /// Keeps each message of the turn, and saves the chat when the turn ends.
    pub fn record(&mut self, event: &Event) -> Result<()> {
        let turn = self.chat.last_mut().expect("a turn has begun");
        (turn.ending, turn.context_used) = match event {
            Event::Message(message) => {
                turn.messages.push(message.clone());
                return Ok(());
            }
            Event::Done(Outcome { finish, usage }) => ((*finish).into(), usage.context_used),
            Event::Error { message } => (Ending::Failed(message.clone()), 0),
            _ => return Ok(()),
        };
        self.store.iter().try_for_each(|store| store.save(&self.chat))
    }
}
