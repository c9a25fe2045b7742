//! HTTP to an endpoint: its address, its key, waiting when it is busy, and its errors.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Response, StatusCode, Url, redirect};
use serde_json::Value;

use super::Settings;
use crate::agent::{Event, Overflow};
use crate::limits;

const RETRIES: u32 = 5;
/// A server that asks for a longer wait is reported, not waited for.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

pub struct Client {
    http: reqwest::Client,
    /// Ends with a slash.
    base: Url,
    key: Option<String>,
    key_variable: String,
}

/// An answer from the endpoint that is not a success.
#[derive(Debug, thiserror::Error)]
#[error("{host} answered {status}: {message}")]
pub struct Refusal {
    host: String,
    pub status: StatusCode,
    pub message: String,
}

/// Whether a URL's host is this machine.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}

/// The API's root, from any of the forms in which people copy it.
pub fn base_url(text: &str) -> Result<Url> {
    let mut url = Url::parse(text.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .context("an endpoint is a URL such as http://localhost:6422/v1")?;
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "an endpoint's key belongs in the variable that endpoint.key_variable names, not in its URL"
    );
    let path = url.path().trim_end_matches('/');
    let path = if path.is_empty() { "/v1" } else { path.trim_end_matches("/chat/completions") };
    url.set_path(&format!("{path}/"));
    Ok(url)
}

impl Client {
    pub fn new(settings: &Settings) -> Result<Self> {
        let (base, key_variable) = (base_url(&settings.url)?, settings.key_variable.clone());
        let key = std::env::var(&key_variable).map(|key| key.trim().to_owned());
        let key = key.ok().filter(|key| !key.is_empty());
        let mut headers = HeaderMap::new();
        if let Some(key) = &key {
            let mut value = HeaderValue::try_from(format!("Bearer {key}"))
                .with_context(|| format!("{key_variable} cannot be sent as a key"))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }

        crate::tls::install();
        // A redirect would send the chat somewhere other than the status line says.
        let mut builder = reqwest::Client::builder()
            .default_headers(headers)
            .redirect(redirect::Policy::none())
            .connect_timeout(Duration::from_secs(15));
        if base.host_str().is_some_and(is_loopback) {
            builder = builder.no_proxy();
        }
        if base.scheme() == "http" {
            // Reading the system's certificates takes longer than a warm server takes to answer.
            builder = builder.tls_certs_only([]);
        }
        Ok(Self { http: builder.build()?, base, key, key_variable })
    }

    pub fn host(&self) -> &str {
        self.base.authority()
    }

    /// A POST of `body`, or else a GET. An unsuccessful answer is a [`Refusal`] or an [`Overflow`].
    pub async fn send(
        &self,
        path: &str,
        body: Option<&Value>,
        emit: &mut dyn FnMut(Event),
    ) -> Result<Response> {
        let mut url = self.base.join(path)?;
        url.set_query(self.base.query());
        let (host, mut retries) = (self.host(), 0);
        loop {
            let request = match body {
                Some(body) => self.http.post(url.clone()).json(body),
                None => self.http.get(url.clone()),
            };
            let response = request.send().await.map_err(reqwest::Error::without_url);
            let response = response.with_context(|| format!("cannot reach {host}"))?;
            let status = response.status();
            if status.is_success() {
                return Ok(response);
            }
            let wait = retry_after(response.headers()).unwrap_or(Duration::from_secs(1 << retries));
            let is_busy =
                matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
            if !is_busy || retries == RETRIES || wait > LONGEST_WAIT {
                return self.refuse(response).await;
            }
            emit(Event::notice(format!("{host} is busy; trying again in {} s.", wait.as_secs())));
            tokio::time::sleep(wait).await;
            retries += 1;
        }
    }

    /// All of an answer that is not a stream.
    pub async fn body(&self, mut response: Response) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(bytes) = response.chunk().await.ok().with_context(|| self.dropped())? {
            body.extend_from_slice(&bytes);
            self.check_size(body.len())?;
        }
        Ok(body)
    }

    pub fn check_size(&self, bytes: usize) -> Result<()> {
        limits::check_size(bytes, limits::MESSAGE_BYTES)
            .with_context(|| format!("cannot take the answer of {}", self.host()))
    }

    pub fn dropped(&self) -> String {
        format!("the connection to {} dropped before the reply ended", self.host())
    }

    async fn refuse<T>(&self, response: Response) -> Result<T> {
        let (status, wait) = (response.status(), retry_after(response.headers()));
        let text =
            String::from_utf8_lossy(&self.body(response).await.unwrap_or_default()).into_owned();
        let body: Value = serde_json::from_str(&text).unwrap_or(Value::String(text));
        let count = |name| body["error"][name].as_u64().map(|count| count as usize);
        if let (Some(needed), Some(context)) = (count("n_prompt_tokens"), count("n_ctx")) {
            bail!(Overflow { needed, context, is_estimate: false, is_remote: true });
        }
        let mut message = self.explain(&body);
        if status == StatusCode::UNAUTHORIZED {
            message += &format!(" (the key is read from {})", self.key_variable);
        } else if let Some(wait) = wait {
            message += &format!(" (it asks for a wait of {} s)", wait.as_secs());
        }
        Err(anyhow!(Refusal { host: self.host().into(), status, message }))
    }

    /// The message in an error's body, without the key, which some servers quote.
    pub fn explain(&self, body: &Value) -> String {
        let places = [&body["error"]["message"], &body["error"], &body["message"], body];
        let text = places.iter().find_map(|place| place.as_str().map(str::to_owned));
        let text = text.unwrap_or_else(|| body.to_string());
        let text = self.key.iter().fold(text, |text, key| text.replace(key, "[the key]"));
        text.trim().chars().take(500).collect()
    }
}

/// The header is a number of seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    text.parse().map(Duration::from_secs).ok().or_else(|| {
        let wait = chrono::DateTime::parse_from_rfc2822(text).ok()?.to_utc() - chrono::Utc::now();
        Some(wait.to_std().unwrap_or_default())
    })
}
