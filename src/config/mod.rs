//! Settings, laid in layers over `config/default.toml`. Each value remembers where it came from.

mod document;
mod editor;
mod entry;
mod keys;
mod layers;
mod save;
mod schema;
mod settings;

pub use document::Document;
pub use editor::{edit_settings, open_in_editor};
pub use entry::{Entry, Origin, Override};
pub use keys::{Action, Key, Keys};
pub use layers::{Config, Sources};
pub use schema::{DEFAULTS, Known, known, nearest};
pub use settings::*;

/// A setting or theme that cannot be used. The message says where it is and what is wrong.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);
