//! Tools from Model Context Protocol servers, over stdio or streamable HTTP.

mod client;
mod stdio;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rmcp::ServiceError;
use rmcp::model::{CallToolRequestParams, CallToolResult, ProtocolVersion};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode};
use serde_json::Value;

use super::action::{Action, Limits};
use super::approval::Approval;
use super::cancel::RUNTIME;
use super::settings::{McpServer, SERVER_MARK};
use super::workspace::Workspace;
use crate::chat::{ToolCall, ToolSpec};
use client::{Client, connect, explain, explain_start};
use stdio::{GRACE, Process};

/// A running server, which stops when this is dropped.
pub(super) struct Connection {
    name: String,
    client: Client,
    process: Option<Process>,
    /// Whether a call has found it gone, which `client` may not say until some seconds later.
    has_hung_up: Arc<AtomicBool>,
    /// Each is named after the server, so that none can stand in for another tool.
    pub tools: Vec<ToolSpec>,
}

impl Connection {
    /// Revisions of the protocol up to 2025-11-25 open with a handshake, and later ones have none.
    /// The handshake is tried first, because an old server may exit at any other first message.
    pub fn open(
        name: &str,
        server: &McpServer,
        workspace: &Workspace,
        limits: Limits,
    ) -> Result<Self> {
        let mut process = None;
        let mut attempt =
            |lifecycle| limits.wait(connect(server, workspace, lifecycle, &mut process));
        let client = attempt(ClientLifecycleMode::Initialize).or_else(|error| {
            if !matches!(error.downcast_ref(), Some(ClientInitializeError::JsonRpcError(_))) {
                return Err(error);
            }
            let preferred_versions = vec![ProtocolVersion::LATEST];
            attempt(ClientLifecycleMode::Discover { preferred_versions }).or(Err(error))
        });
        let client = match client {
            Ok(client) => client,
            Err(error) if limits.cancel.is_cancelled() => return Err(error),
            Err(error) => bail!("{}{}", explain_start(&error), last_words(process.as_ref())),
        };
        let mut connection = Self {
            name: name.into(),
            client,
            process,
            has_hung_up: Arc::default(),
            tools: Vec::new(),
        };
        let listed = connection.update_tools(limits);
        listed.map_err(|error| anyhow!("{error:#}{}", connection.last_words()))?;
        Ok(connection)
    }

    /// Asks for the tools again, if the server has said that they changed.
    pub fn update_tools(&mut self, limits: Limits) -> Result<()> {
        if !self.client.service().take_news_of_tools() {
            return Ok(());
        }
        let has_tools = self.client.peer_info().is_some_and(|it| it.capabilities.tools.is_some());
        ensure!(has_tools, "it has no tools, and mica uses nothing else");
        let spec = |tool: rmcp::model::Tool| ToolSpec {
            name: format!("{}{SERVER_MARK}{}", self.name, tool.name),
            description: tool.description.unwrap_or_default().into(),
            parameters: Value::Object((*tool.input_schema).clone()),
        };
        let tools = limits.wait(async { self.client.list_all_tools().await.map_err(explain) });
        self.tools = tools.context("cannot list its tools")?.into_iter().map(spec).collect();
        Ok(())
    }

    pub fn is_alive(&self) -> bool {
        !self.has_hung_up.load(Ordering::Relaxed) && !self.client.is_transport_closed()
    }

    /// They are for the user alone, since a server may log its keys.
    pub fn last_words(&self) -> String {
        last_words(self.process.as_ref())
    }

    /// A server's own word that a tool only reads is not taken, so every call needs approval.
    pub fn prepare(&self, call: &ToolCall) -> Action {
        let tool = call.name[self.name.len() + SERVER_MARK.len()..].to_owned();
        let approval = Approval {
            summary: format!("Call {tool} on the MCP server {}", self.name),
            detail: format!("{:#}", call.arguments),
            ..Approval::default()
        };
        let arguments = call.arguments.as_object().cloned().unwrap_or_default();
        let request = CallToolRequestParams::new(tool).with_arguments(arguments);
        let (peer, has_hung_up) = (self.client.peer().clone(), Arc::clone(&self.has_hung_up));
        // Dropping the request tells the server that it is cancelled.
        Action::changing(approval, move |limits| {
            let answer = limits.wait(async { Ok(peer.call_tool(request).await) })?;
            if let Err(ServiceError::TransportClosed) = answer {
                has_hung_up.store(true, Ordering::Relaxed);
            }
            text_of(&answer.map_err(explain)?)
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        RUNTIME.block_on(async {
            _ = self.client.close_with_timeout(GRACE).await;
            if let Some(process) = self.process.take() {
                process.stop().await;
            }
        });
    }
}

fn last_words(process: Option<&Process>) -> String {
    process.map(Process::last_words).unwrap_or_default()
}

fn text_of(result: &CallToolResult) -> Result<String> {
    let blocks = serde_json::to_value(&result.content)?;
    let parts = blocks.as_array().into_iter().flatten().map(|block| {
        let text = [&block["text"], &block["resource"]["text"], &block["uri"]];
        let text = text.into_iter().find_map(Value::as_str).map(str::to_owned);
        text.unwrap_or_else(|| format!("[{} left out]", block["type"].as_str().unwrap_or("data")))
    });
    let text = match &result.structured_content {
        Some(structured) if result.content.is_empty() => structured.to_string(),
        _ => parts.collect::<Vec<_>>().join("\n"),
    };
    ensure!(result.is_error != Some(true), text);
    Ok(text)
}
