//! Saved chats: trees of turns in one SQLite file, with an index of their words.

mod chat;
mod database;
mod export;
mod search;

pub use chat::{Chat, Ending, Note, Summary, Turn};
pub use database::{Store, Which};
pub use export::Format;
