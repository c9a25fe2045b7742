//! OpenAI's chat API over HTTP, on a model that stays loaded. Tool calls are returned, never run.

mod completion;
mod error;
mod guard;
mod request;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{Method, StatusCode, Uri};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router, middleware};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::agent::{self, Model};
use crate::config::Config;
use crate::engine::Sampling;
use crate::limits;
use error::Failure;
use guard::Guard;
pub use guard::NeedsKey;

struct Server {
    model: Arc<dyn Model>,
    chat: agent::Settings,
    sampling: Sampling,
    /// One for each request that may be running or waiting.
    places: Arc<Semaphore>,
    /// One for each that may be running.
    turns: Arc<Semaphore>,
    started: i64,
    notify: fn(&str),
}

/// A bound port. It is taken before the model loads, so that a mistake costs no wait.
pub struct Listener {
    socket: TcpListener,
    guard: Guard,
}

impl Listener {
    pub fn bind(config: &Config) -> Result<Self> {
        let address = SocketAddr::new(config.serve.address, config.serve.port);
        let guard = Guard::new(address.ip(), &config.serve.key_variable)?;
        let socket =
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self { socket, guard })
    }

    /// What a client is given as its base URL.
    pub fn url(&self) -> Result<String> {
        Ok(format!("http://{}/v1", self.socket.local_addr()?))
    }

    /// Answers requests until the future is dropped. `notify` is given the model's notices.
    pub async fn serve(
        self,
        model: Arc<dyn Model>,
        config: &Config,
        notify: fn(&str),
    ) -> Result<()> {
        let running = config.engine.parallel;
        let server = Server {
            chat: config.chat.clone(),
            sampling: config.with_model_defaults(&model.info().defaults).sampling.clone(),
            model,
            places: Arc::new(Semaphore::new(running + usize::from(config.serve.queue))),
            turns: Arc::new(Semaphore::new(running)),
            started: chrono::Utc::now().timestamp(),
            notify,
        };
        let router = Router::new()
            .route("/v1/models", get(models))
            .route(
                "/v1/models/{*name}",
                get(async |State(server): State<Arc<Server>>| Json(server.card())),
            )
            .route("/v1/chat/completions", post(completion::create))
            .fallback(async |method, uri| unknown(StatusCode::NOT_FOUND, method, uri))
            .method_not_allowed_fallback(async |method, uri| {
                unknown(StatusCode::METHOD_NOT_ALLOWED, method, uri)
            })
            .layer(DefaultBodyLimit::max(limits::REQUEST_BYTES))
            .layer(middleware::map_request_with_state(self.guard, guard::admit))
            .with_state(Arc::new(server));

        self.socket.set_nonblocking(true)?;
        // Without this, a token would wait for the last one's acknowledgement.
        let socket = tokio::net::TcpListener::from_std(self.socket)?
            .tap_io(|tcp| drop(tcp.set_nodelay(true)));
        Ok(axum::serve(socket, router).await?)
    }
}

impl Server {
    fn card(&self) -> Value {
        let info = self.model.info();
        json!({
            "id": info.name,
            "object": "model",
            "created": self.started,
            "owned_by": "mica",
            "max_model_len": info.context,
            "device": info.device,
        })
    }
}

async fn models(State(server): State<Arc<Server>>) -> Json<Value> {
    Json(json!({ "object": "list", "data": [server.card()] }))
}

fn unknown(status: StatusCode, method: Method, uri: Uri) -> Failure {
    let known = "there are GET /v1/models and POST /v1/chat/completions";
    Failure::new(status, "unknown_url", format!("there is no {method} {}; {known}", uri.path()))
}
