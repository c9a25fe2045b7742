//! rmcp's client, as mica sets it up for either transport, and its errors in plain words.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Error, Result, anyhow};
use rmcp::model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, ClientServiceExt, NotificationContext,
    RunningService,
};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{DynamicTransportError, StreamableHttpClientTransport};
use rmcp::{ClientHandler, RoleClient, ServiceError};

use super::stdio::Process;
use crate::limits::MESSAGE_BYTES;
use crate::tools::settings::McpServer;
use crate::tools::workspace::Workspace;

pub(super) type Client = RunningService<RoleClient, Handler>;

/// mica's side of the protocol. It declares no capability, so a server can ask nothing of it.
pub(super) struct Handler {
    has_new_tools: AtomicBool,
}

impl Handler {
    /// Whether the tools may have changed since this was last called.
    pub fn take_news_of_tools(&self) -> bool {
        self.has_new_tools.swap(false, Ordering::Relaxed)
    }
}

impl ClientHandler for Handler {
    fn get_info(&self) -> ClientConfig {
        let mica = Implementation::new("mica", env!("CARGO_PKG_VERSION"));
        ClientConfig::new(ClientCapabilities::default(), mica)
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.has_new_tools.store(true, Ordering::Relaxed);
    }
}

/// `process` outlives a failure, which its stderr may explain.
pub(super) async fn connect(
    server: &McpServer,
    workspace: &Workspace,
    lifecycle: ClientLifecycleMode,
    process: &mut Option<Process>,
) -> Result<Client> {
    let handler = Handler { has_new_tools: true.into() };
    if let Some(url) = &server.url {
        return Ok(handler.serve_with_lifecycle(over_http(url, server)?, lifecycle).await?);
    }
    let (output, input) = process.insert(Process::start(server, workspace)?).take_pipes();
    let pipes = AsyncRwTransport::new(output, input).with_max_line_length(MESSAGE_BYTES);
    Ok(handler.serve_with_lifecycle(pipes, lifecycle).await?)
}

fn over_http(
    url: &str,
    server: &McpServer,
) -> Result<StreamableHttpClientTransport<reqwest::Client>> {
    crate::tls::install();
    let mut config = StreamableHttpClientTransportConfig::with_uri(url);
    (config.max_sse_event_size, config.max_json_response_size) = (MESSAGE_BYTES, MESSAGE_BYTES);
    for (name, value) in &server.headers {
        let invalid = || format!("the header \"{name}\" is not valid");
        let (name, value) =
            (name.parse().with_context(invalid)?, value.parse().with_context(invalid)?);
        config.custom_headers.insert(name, value);
    }
    Ok(StreamableHttpClientTransport::from_config(config))
}

/// rmcp's own messages name its types.
pub(super) fn explain_start(error: &Error) -> String {
    match error.downcast_ref() {
        Some(ClientInitializeError::ConnectionClosed(_)) => "it stopped before it answered".into(),
        Some(ClientInitializeError::TransportError { error, .. }) => unreachable_because(error),
        _ => format!("{error:#}"),
    }
}

fn unreachable_because(error: &DynamicTransportError) -> String {
    let root = anyhow::Chain::new(&*error.error).last().expect("a chain has its start");
    format!("cannot reach it: {root}")
}

pub(super) fn explain(error: ServiceError) -> Error {
    match error {
        ServiceError::TransportClosed => anyhow!("the MCP server stopped before it answered"),
        ServiceError::McpError(error) => anyhow!("{}", error.message),
        ServiceError::TransportSend(error) => anyhow!(unreachable_because(&error)),
        error => anyhow!("{error}"),
    }
}
