//! The terminal interface.
//!
//! [`App`] is the core: it takes an [`Input`], changes its state and asks for [`Effect`]s, and
//! `view` draws it into a buffer. Only `runtime` touches the terminal, the agent or the database.

mod app;
mod approval;
mod composer;
mod pane;
mod picker;
mod runtime;
mod transcript;
mod view;

pub use app::{App, Change, Effect, Input, Request};
pub use runtime::{Start, run};
