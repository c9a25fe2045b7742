//! Tools from Model Context Protocol servers, over stdio or streamable HTTP.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rmcp::model::{CallToolRequestParams, CallToolResult};
use rmcp::service::RunningService;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{RoleClient, ServiceExt};
use serde_json::Value;
use tokio::process::{Child, Command};

use super::approval::{Action, Approval, Limits};
use super::cancel::RUNTIME;
use super::process::{self, Group};
use super::settings::{McpServer, SERVER_MARK};
use super::workspace::Workspace;
use crate::chat::{ToolCall, ToolSpec};

/// How long a server has to end by itself, once its input is closed.
const GRACE: Duration = Duration::from_millis(500);
/// How much of its stderr explains a server's failure to start.
const COMPLAINT_BYTES: usize = 2000;

type Client = RunningService<RoleClient, ()>;

/// A running server, which stops when this is dropped.
pub(super) struct Connection {
    name: String,
    client: Client,
    process: Option<(Child, Group)>,
    /// Each is named after the server, so that none can stand in for another tool.
    pub tools: Vec<ToolSpec>,
}

impl Connection {
    pub fn open(
        name: &str,
        server: &McpServer,
        workspace: &Workspace,
        limits: Limits,
    ) -> Result<Self> {
        limits.wait(async {
            let (client, process) = match &server.url {
                Some(url) => (over_http(url, server).await?, None),
                None => over_stdio(server, workspace).await?,
            };
            let spec = |tool: rmcp::model::Tool| ToolSpec {
                name: format!("{name}{SERVER_MARK}{}", tool.name),
                description: tool.description.unwrap_or_default().into(),
                parameters: Value::Object((*tool.input_schema).clone()),
            };
            let tools = client.list_all_tools().await?.into_iter().map(spec).collect();
            Ok(Self { name: name.into(), client, process, tools })
        })
    }

    pub fn is_alive(&self) -> bool {
        !self.client.is_transport_closed()
    }

    /// A server's own word that a tool only reads is not taken, so every call needs approval.
    pub fn prepare(&self, call: &ToolCall) -> Result<Action> {
        let tool = call.name[self.name.len() + SERVER_MARK.len()..].to_owned();
        let arguments = call.arguments.as_object().context("the arguments must be an object")?;
        let approval = Approval {
            summary: format!("Call {tool} on the MCP server {}", self.name),
            detail: format!("{:#}", call.arguments),
            ..Approval::default()
        };
        let request = CallToolRequestParams::new(tool).with_arguments(arguments.clone());
        let peer = self.client.peer().clone();
        Ok(Action::changing(approval, move |limits| {
            limits.wait(async { text_of(&peer.call_tool(request).await?) })
        }))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        RUNTIME.block_on(async {
            let stop = async {
                _ = self.client.close().await;
                if let Some((child, _)) = &mut self.process {
                    _ = child.wait().await;
                }
            };
            _ = tokio::time::timeout(GRACE, stop).await;
        });
    }
}

async fn over_http(url: &str, server: &McpServer) -> Result<Client> {
    crate::tls::install();
    let mut config = StreamableHttpClientTransportConfig::with_uri(url);
    for (name, value) in &server.headers {
        let invalid = || format!("the header \"{name}\" is not valid");
        let (name, value) =
            (name.parse().with_context(invalid)?, value.parse().with_context(invalid)?);
        config.custom_headers.insert(name, value);
    }
    let client = ().serve(StreamableHttpClientTransport::from_config(config)).await;
    client.context("no MCP server answers at its url")
}

async fn over_stdio(
    server: &McpServer,
    workspace: &Workspace,
) -> Result<(Client, Option<(Child, Group)>)> {
    let (program, arguments) = server.command.split_first().context("its command is empty")?;
    let mut command = Command::new(program);
    // Launchers such as npx and uvx take settings and code from the directory that they start in,
    // and a server starts unasked.
    command.current_dir(std::env::home_dir().context("cannot find a home directory")?);
    let root = workspace.root.to_string_lossy();
    command.args(arguments.iter().map(|word| word.replace("{directory}", &root))).envs(&server.env);
    let (mut child, group) = process::spawn(&mut command)?;

    let complaint = Arc::new(Mutex::default());
    let (stderr, kept) = (child.stderr.take(), Arc::clone(&complaint));
    let listener =
        tokio::spawn(async move { process::gather(stderr, &kept, COMPLAINT_BYTES).await });
    let pipes = child.stdout.take().zip(child.stdin.take()).expect("they are piped");
    match ().serve(pipes).await {
        Ok(client) => Ok((client, Some((child, group)))),
        Err(error) => {
            _ = tokio::time::timeout(GRACE, listener).await;
            let complaint = complaint.lock().expect("no holder panics");
            Err(anyhow!("{error}\n{}", String::from_utf8_lossy(&complaint).trim()))
        }
    }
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
