//! Who may use the server.
//!
//! Any web page can make a browser send requests to loopback. Those carry the page's `Origin`, or,
//! if its name was pointed at 127.0.0.1, that name as their `Host`.

use std::net::IpAddr;

use anyhow::{Result, ensure};
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::{HeaderValue, StatusCode, Uri};
use sha2::{Digest, Sha256};

use super::error::Failure;
use crate::agent::remote::is_loopback;

#[derive(Clone, Copy)]
pub struct Guard {
    /// Other machines know this one by names that it cannot list, so there the key alone decides.
    checks_host: bool,
    /// Comparing digests takes no longer for a guess that is nearly right.
    key_digest: Option<[u8; 32]>,
}

#[derive(Debug, thiserror::Error)]
#[error("other machines can reach {address}, so the server needs an API key in {variable}")]
pub struct NeedsKey {
    address: IpAddr,
    variable: String,
}

impl Guard {
    pub fn new(address: IpAddr, key_variable: &str) -> Result<Self> {
        let key = std::env::var(key_variable).unwrap_or_default();
        let key_digest = (!key.trim().is_empty()).then(|| digest(&key));
        ensure!(
            address.is_loopback() || key_digest.is_some(),
            NeedsKey { address, variable: key_variable.into() }
        );
        Ok(Self { checks_host: address.is_loopback(), key_digest })
    }
}

fn digest(key: &str) -> [u8; 32] {
    Sha256::digest(key.trim()).into()
}

fn names_this_machine(header: &HeaderValue) -> bool {
    Uri::try_from(header.as_bytes()).is_ok_and(|uri| uri.host().is_some_and(is_loopback))
}

pub async fn admit(State(guard): State<Guard>, request: Request) -> Result<Request, Failure> {
    let headers = request.headers();
    let foreign = |what| {
        let message = format!("the {what} header must name this machine, as localhost does");
        Err(Failure::new(StatusCode::FORBIDDEN, "foreign_request", message))
    };
    if !headers.get_all(ORIGIN).iter().all(names_this_machine) {
        return foreign("Origin");
    } else if guard.checks_host && !headers.get(HOST).is_some_and(names_this_machine) {
        return foreign("Host");
    }

    let offered = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let offered = offered.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    if guard.key_digest.is_some() && guard.key_digest != offered.map(|(_, key)| digest(key)) {
        let message = "the API key is missing or wrong";
        return Err(Failure::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message));
    }
    Ok(request)
}
