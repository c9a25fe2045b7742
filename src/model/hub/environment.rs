//! The variables that Hugging Face's own tools read, with the same precedence.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::Url;

use crate::paths::expand_home;

/// The first of these that is set and not empty.
fn variable(names: &[&str]) -> Option<String> {
    names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

fn is_on(names: &[&str]) -> bool {
    variable(names)
        .is_some_and(|value| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase()))
}

fn path(names: &[&str]) -> Option<PathBuf> {
    variable(names).map(|path| expand_home(&path))
}

/// Whether the user has forbidden all requests.
pub fn offline() -> bool {
    is_on(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
}

/// The same on every system.
fn home() -> Option<PathBuf> {
    let caches =
        || path(&["XDG_CACHE_HOME"]).or_else(|| Some(std::env::home_dir()?.join(".cache")));
    path(&["HF_HOME"]).or_else(|| Some(caches()?.join("huggingface")))
}

pub(super) fn cache() -> Result<PathBuf> {
    let cache = path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]);
    let cache = cache.or_else(|| Some(home()?.join("hub")));
    cache.context("cannot find a home directory; set HOME or HF_HOME")
}

pub(super) fn endpoint() -> Result<Url> {
    let endpoint = variable(&["HF_ENDPOINT"]).unwrap_or("https://huggingface.co".into());
    let endpoint = Url::parse(&endpoint).ok().filter(|url| !url.cannot_be_a_base());
    endpoint.context("HF_ENDPOINT is not a URL")
}

pub(super) fn token() -> Option<String> {
    let saved = || {
        let file = path(&["HF_TOKEN_PATH"]).or_else(|| Some(home()?.join("token")))?;
        std::fs::read_to_string(file).ok()
    };
    let token = variable(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(saved)?;
    let is_sent = !token.trim().is_empty() && !is_on(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]);
    is_sent.then(|| token.trim().to_owned())
}

/// How long a connection may stay silent.
pub(super) fn patience() -> Duration {
    let seconds = variable(&["HF_HUB_DOWNLOAD_TIMEOUT"]).and_then(|text| text.parse::<u32>().ok());
    Duration::from_secs(seconds.filter(|&seconds| seconds > 0).unwrap_or(30).into())
}
