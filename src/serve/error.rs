//! Errors in the shape that OpenAI's clients expect.

use std::fmt::Display;

use axum::Json;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::agent::{BadRequest, Overflow};

pub struct Failure {
    status: StatusCode,
    pub body: Value,
}

impl Failure {
    pub fn new(status: StatusCode, code: &str, message: impl Display) -> Self {
        let kind = match status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        let message = format!("{message:#}");
        let error = json!({ "message": message, "type": kind, "param": null, "code": code });
        Self { status, body: json!({ "error": error }) }
    }

    pub fn invalid(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_value", message)
    }
}

/// For what a model's reply fails with.
impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        if let Some(&overflow @ Overflow { needed, context, .. }) = error.downcast_ref() {
            let message = Overflow { is_remote: true, ..overflow };
            let mut failure =
                Self::new(StatusCode::BAD_REQUEST, "context_length_exceeded", message);
            // The counts, under llama.cpp's names for them.
            failure.body["error"]["n_prompt_tokens"] = needed.into();
            failure.body["error"]["n_ctx"] = context.into();
            failure
        } else if error.is::<BadRequest>() {
            Self::invalid(error)
        } else {
            Self::new(StatusCode::INTERNAL_SERVER_ERROR, "internal_error", error)
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.body)).into_response();
        let header = match self.status {
            StatusCode::TOO_MANY_REQUESTS => Some((RETRY_AFTER, HeaderValue::from(1))),
            StatusCode::UNAUTHORIZED => {
                Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
            }
            _ => None,
        };
        response.headers_mut().extend(header);
        response
    }
}
