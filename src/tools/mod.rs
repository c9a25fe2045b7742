//! What a model can ask for: the built-in tools, the user's commands and MCP servers.
//!
//! A call is first made into an [`Action`], which changes nothing and says what approval it needs.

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
mod settings;
mod toolbox;
mod workspace;

pub use approval::{Action, Approval, Decision};
pub use attach::{attach, clean, mentions};
pub use builtin::{examples, is_built_in, prerequisite};
pub use cancel::Cancel;
pub use settings::{CommandTool, McpServer, Settings};
pub use toolbox::{Listing, Toolbox};
pub use workspace::expand_home;
