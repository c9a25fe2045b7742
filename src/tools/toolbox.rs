//! Every tool under one set of settings, with the approvals that the user has given.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::action::{Action, Limits};
use super::approval::Approval;
use super::builtin;
use super::cancel::Cancel;
use super::mcp::Connection;
use super::settings::{McpServer, Settings};
use super::workspace::Workspace;
use crate::chat::{Message, ToolCall, ToolSpec};
use crate::{limits, log};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Listing {
    pub name: String,
    pub description: String,
    pub enabled: bool,
}

pub struct Toolbox {
    settings: Settings,
    workspace: Workspace,
    /// The MCP servers that were started, each as it was set then. One that failed has no connection.
    servers: BTreeMap<String, (McpServer, Option<Connection>)>,
    /// Tools, each with an approval's scope.
    granted: HashSet<(String, String)>,
}

impl Toolbox {
    pub fn new(settings: Settings, directory: &Path) -> Result<Self> {
        settings.check()?;
        let workspace = Workspace::new(directory)?;
        Ok(Self { settings, workspace, servers: BTreeMap::new(), granted: HashSet::new() })
    }

    /// Takes new settings, and keeps the servers and approvals that they leave valid.
    pub fn configure(&mut self, settings: Settings, directory: &Path) -> Result<()> {
        let mut new = Self::new(settings, directory)?;
        if new.workspace.root == self.workspace.root {
            self.servers.retain(|name, (server, _)| new.settings.mcp.get(name) == Some(server));
            new.servers = std::mem::take(&mut self.servers);
            new.granted = std::mem::take(&mut self.granted);
        }
        *self = new;
        Ok(())
    }

    /// Starts the MCP servers whose tools are on offer, or else `all`, unless they are running, and
    /// gives news for the user. One that did not start is tried again only for `all`.
    pub fn start_servers(&mut self, all: bool, cancel: &Cancel) -> Vec<String> {
        let (limits, mut news) = (self.settings.limits(cancel), Vec::new());
        self.servers.retain(|name, (_, connection)| {
            let Some(connection) = connection else { return !all };
            if !connection.is_alive() {
                news.push(format!("The MCP server {name} has stopped.{}", connection.last_words()));
                return false;
            }
            let failure = connection.update_tools(limits).err();
            news.extend(failure.map(|error| format!("The MCP server {name}: {error:#}")));
            true
        });
        for (name, server) in &self.settings.mcp {
            if self.servers.contains_key(name) || !all && !self.settings.offers_any_of(name) {
                continue;
            }
            let opened = Connection::open(name, server, &self.workspace, limits);
            if let Err(error) = &opened {
                if cancel.is_cancelled() {
                    break;
                }
                log::failure("starting an MCP server", error);
                news.push(format!("The MCP server {name} did not start: {error:#}"));
            }
            self.servers.insert(name.clone(), (server.clone(), opened.ok()));
        }
        news
    }

    pub fn offered(&self) -> Vec<ToolSpec> {
        self.specs().filter(|spec| self.settings.offers(&spec.name)).collect()
    }

    pub fn list(&self) -> Vec<Listing> {
        let listing = |ToolSpec { name, description, .. }| Listing {
            enabled: self.settings.offers(&name),
            name,
            description,
        };
        self.specs().map(listing).collect()
    }

    /// Checks a call. The action keeps its approval only if the user has yet to give it.
    pub fn prepare(&self, call: &ToolCall) -> Result<Action> {
        let unknown = || format!("there is no tool called {}", call.name);
        ensure!(self.settings.offers(&call.name), unknown());
        ensure!(
            call.arguments.is_object(),
            "the arguments must be a JSON object, nested at most {} deep",
            limits::ARGUMENT_DEPTH
        );
        let mut action = if let Some(tool) = builtin::named(&call.name) {
            tool.prepare(&self.workspace, &call.arguments)?
        } else if let Some(tool) = self.settings.commands.get(&call.name) {
            tool.prepare(&self.workspace, &call.arguments)?
        } else {
            let has_it = |server: &&Connection| server.tools.iter().any(|t| t.name == call.name);
            self.connections().find(has_it).with_context(unknown)?.prepare(call)
        };
        let approval = action.approval.map(|asked| Approval { tool: call.name.clone(), ..asked });
        action.approval = approval.filter(|asked| {
            let key = (asked.tool.clone(), asked.scope.clone());
            !self.settings.allows(&asked.tool) && !self.granted.contains(&key)
        });
        Ok(action)
    }

    pub fn grant(&mut self, approval: Approval) {
        self.granted.insert((approval.tool, approval.scope));
    }

    pub fn forget_grants(&mut self) {
        self.granted.clear();
    }

    /// Runs an approved action, or reports why there is none. `room` is the most bytes that the
    /// conversation can take.
    pub fn run(
        &self,
        call: &ToolCall,
        action: Result<Action>,
        room: usize,
        cancel: &Cancel,
    ) -> Message {
        let most = self.settings.max_output.min(room);
        let limits = Limits { bytes: most, ..self.settings.limits(cancel) };
        let result = action.and_then(|action| (action.run)(limits));
        let result = result.inspect_err(|error| log::failure("a tool", error));
        let failed = result.is_err();
        let mut text = result.unwrap_or_else(|error| format!("Error: {error:#}"));
        if text.len() > most {
            text.truncate(text.floor_char_boundary(most));
            text += &format!("\n[cut off after {most} bytes]");
        } else if text.trim().is_empty() {
            text = "[no output]".into();
        }
        Message { failed, ..Message::tool(call, text) }
    }

    fn connections(&self) -> impl Iterator<Item = &Connection> {
        self.servers.values().filter_map(|(_, connection)| connection.as_ref())
    }

    fn specs(&self) -> impl Iterator<Item = ToolSpec> {
        let commands = self.settings.commands.iter().map(|(name, tool)| tool.spec(name));
        let remote = self.connections().flat_map(|server| server.tools.iter().cloned());
        builtin::ALL.iter().map(builtin::Builtin::spec).chain(commands).chain(remote)
    }
}
