//! What a model can ask for: the built-in tools, the user's commands and MCP servers.
//!
//! A call is first made into an [`Action`], which changes nothing and says what approval it needs.

mod action;
mod approval;
mod attach;
mod builtin;
mod calculate;
mod cancel;
mod command;
mod files;
mod mcp;
mod process;
mod sandbox;
mod secrets;
mod settings;
mod text;
mod toolbox;
mod workspace;

pub use action::Action;
pub use approval::{Approval, Decision};
pub use attach::{attach, mentions};
pub use builtin::{examples, is_built_in, prerequisite};
pub use cancel::Cancel;
pub use settings::{CommandTool, McpServer, Settings};
pub use text::{clean, decode, read_text};
pub use toolbox::{Listing, Toolbox};
