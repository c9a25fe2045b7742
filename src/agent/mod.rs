//! A turn of conversation: the model replies, its calls run, and it replies again.
//!
//! [`Model`] is one reply, from the local engine or an endpoint. [`Agent`] runs whole turns on it,
//! and tells a front end what happens through [`Event`]s.

mod event;
mod fit;
mod local;
mod logged;
mod model;
pub mod remote;
mod settings;
mod source;
mod turn;
mod worker;

pub use crate::tools::Cancel;
pub use event::{Event, Finish, Outcome, Usage};
pub use local::Local;
pub use model::{BadRequest, Model, ModelInfo, Overflow, Request};
pub use settings::{Conversation, Options, Settings};
pub use source::{Source, prompt_text};
pub use worker::Agent;
