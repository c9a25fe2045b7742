//! The conversation of a script.

use crate::agent::Conversation;
use crate::chat::Message;

pub struct History(Conversation);

impl History {
    pub fn new() -> Self {
        Self(Conversation::new(Vec::new()))
    }

    pub fn ask(&mut self, question: Message) -> Conversation {
        self.add(question);
        self.0.clone()
    }

    pub fn add(&mut self, message: Message) {
        self.0.messages.push(message);
    }
}
