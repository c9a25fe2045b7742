//! Conversations: from messages to a prompt, and from a raw reply back to a message.

mod calls;
mod dialect;
mod form;
mod guard;
mod history;
mod message;
mod prompt;
mod python;
mod splitter;
mod syntax;
mod template;

pub use dialect::{CallShape, Calls, Dialect};
pub use message::{
    Document, Message, Piece, Role, ToolCall, ToolChoice, ToolSpec, fenced, paragraphs,
};
pub use prompt::{Ask, Prompt, Prompter};
pub use splitter::{Splitter, Zone};
pub use syntax::{call_grammar, name_grammar, one_line_schema};
pub use template::Template;
