//! The `[tools]` section of the settings.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::action::Limits;
use super::builtin;
use super::cancel::Cancel;

/// Stands between an MCP server's name and its tool's.
pub(super) const SERVER_MARK: &str = "__";

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub enabled: bool,
    pub offer: Vec<String>,
    pub allow: Vec<String>,
    pub max_rounds: usize,
    pub timeout: u32,
    pub max_output: usize,
    pub commands: BTreeMap<String, CommandTool>,
    pub mcp: BTreeMap<String, McpServer>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommandTool {
    pub description: String,
    pub command: Vec<String>,
    pub parameters: Option<Value>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpServer {
    #[serde(default)]
    pub command: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    pub url: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        ensure!(self.max_rounds > 0, "tools.max_rounds must be at least 1");
        ensure!(self.timeout > 0, "tools.timeout must be at least 1");
        ensure!(self.max_output >= 100, "tools.max_output must be at least 100");
        for name in self.commands.keys().chain(self.mcp.keys()) {
            let simple = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
            ensure!(
                simple && !name.is_empty() && !name.contains(SERVER_MARK),
                "the tool name \"{name}\" may hold only letters, digits, - and single _"
            );
            let twice = self.commands.contains_key(name) && self.mcp.contains_key(name);
            ensure!(!twice && builtin::named(name).is_none(), "the tool name \"{name}\" is taken");
        }
        for (name, tool) in &self.commands {
            ensure!(!tool.command.is_empty(), "tools.commands.{name}.command is empty");
            let is_object =
                tool.parameters.as_ref().is_none_or(|schema| schema["type"] == "object");
            ensure!(is_object, "tools.commands.{name}.parameters needs type = \"object\"");
        }
        for (name, server) in &self.mcp {
            let just_one = server.command.is_empty() == server.url.is_some();
            ensure!(just_one, "tools.mcp.{name} needs either a command or a url");
        }
        for name in self.offer.iter().chain(&self.allow) {
            let known = name == "*"
                || builtin::named(name).is_some()
                || self.commands.contains_key(name)
                || self.mcp.contains_key(owner(name));
            let built_in = builtin::ALL.each_ref().map(|tool| tool.name).join(", ");
            ensure!(known, "there is no tool \"{name}\"; the built-in ones are {built_in}");
        }
        Ok(())
    }

    pub(super) fn offers(&self, tool: &str) -> bool {
        self.enabled && names(&self.offer, tool)
    }

    pub(super) fn offers_any_of(&self, server: &str) -> bool {
        self.enabled && self.offer.iter().any(|entry| entry == "*" || owner(entry) == server)
    }

    pub(super) fn allows(&self, tool: &str) -> bool {
        names(&self.allow, tool)
    }

    pub(super) fn limits<'a>(&self, cancel: &'a Cancel) -> Limits<'a> {
        Limits { time: Duration::from_secs(self.timeout.into()), bytes: self.max_output, cancel }
    }
}

/// The MCP server that a tool belongs to, or else the tool itself.
fn owner(tool: &str) -> &str {
    tool.split_once(SERVER_MARK).map_or(tool, |(server, _)| server)
}

fn names(list: &[String], tool: &str) -> bool {
    let wildcard = |entry| entry == "*" && builtin::named(tool).is_none();
    list.iter().any(|entry| entry == tool || entry == owner(tool) || wildcard(entry))
}
