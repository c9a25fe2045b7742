//! The hub's HTTP interface.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::blocking::{RequestBuilder, Response};
use reqwest::{StatusCode, Url, header};
use serde::Deserialize;

use super::{home, offline, variable};
use crate::model::files::is_inside;

/// One repository on the hub.
pub struct Client {
    http: reqwest::blocking::Client,
    endpoint: Url,
    token: Option<String>,
    repository: String,
}

/// The main branch as it is now.
pub struct Listing {
    pub commit: String,
    pub files: Vec<RemoteFile>,
}

#[derive(Deserialize)]
pub struct RemoteFile {
    pub path: String,
    #[serde(default)]
    pub size: u64,
    /// Git's SHA-1 of the blob.
    oid: String,
    /// For a large file, which Git holds only a pointer to.
    lfs: Option<Large>,
}

#[derive(Deserialize)]
struct Large {
    /// The SHA-256 of the contents.
    oid: String,
}

impl RemoteFile {
    /// In hex. It also names the file's blob.
    pub fn hash(&self) -> &str {
        self.lfs.as_ref().map_or(&self.oid, |large| &large.oid)
    }

    /// A hasher that gives [`Self::hash`] once it is fed the contents.
    pub fn hasher(&self) -> ring::digest::Context {
        use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

        if self.lfs.is_some() {
            return Context::new(&SHA256);
        }
        let mut hasher = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
        hasher.update(format!("blob {}\0", self.size).as_bytes());
        hasher
    }
}

impl Client {
    pub fn new(repository: &str) -> Result<Self> {
        ensure!(!offline(), "HF_HUB_OFFLINE is set");
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let endpoint = Url::parse(&endpoint).ok().filter(|url| !url.cannot_be_a_base());
        let saved = || std::fs::read_to_string(home().ok()?.join("token")).ok();
        let token = variable("HF_TOKEN").or_else(saved).map(|token| token.trim().to_owned());
        let patience =
            variable("HF_HUB_DOWNLOAD_TIMEOUT").and_then(|text| text.parse::<u32>().ok());

        crate::tls::install();
        let http = reqwest::blocking::Client::builder()
            .user_agent(concat!("mica/", env!("CARGO_PKG_VERSION")))
            .timeout(Duration::from_secs(patience.unwrap_or(30).into()))
            .build()?;
        let endpoint = endpoint.context("HF_ENDPOINT is not a URL")?;
        Ok(Self { http, endpoint, token, repository: repository.to_owned() })
    }

    pub fn list(&self) -> Result<Listing> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }

        let api = format!("api/models/{}", self.repository);
        let revision = self.request(&format!("{api}/revision/main"), None);
        let Revision { sha: commit } = self.send(revision)?.json()?;
        ensure!(is_hash(&commit), "the hub gave {commit:?} as a commit");
        let tree = self.request(&format!("{api}/tree/{commit}"), Some("recursive=true"));
        let files: Vec<RemoteFile> = self.send(tree)?.json()?;
        // Each becomes a path in the cache, so none may lead out of it.
        for file in &files {
            let path = &file.path;
            ensure!(is_inside(path), "the hub lists {path:?}, which is no path in a repository");
        }
        Ok(Listing { commit, files })
    }

    /// Asks for a file from byte `from` on. Gives where the answer does start, which may be 0.
    pub fn fetch(&self, commit: &str, file: &RemoteFile, from: u64) -> Result<(u64, Response)> {
        let mut request =
            self.request(&format!("{}/resolve/{commit}/{}", self.repository, file.path), None);
        if from > 0 {
            request = request.header(header::RANGE, format!("bytes={from}-"));
        }
        let response = self.send(request)?;
        Ok((if response.status() == StatusCode::PARTIAL_CONTENT { from } else { 0 }, response))
    }

    fn request(&self, path: &str, query: Option<&str>) -> RequestBuilder {
        let mut url = self.endpoint.clone();
        url.path_segments_mut().expect("checked in `new`").pop_if_empty().extend(path.split('/'));
        url.set_query(query);
        // reqwest drops the token when it is redirected to another host.
        self.token.iter().fold(self.http.get(url), RequestBuilder::bearer_auth)
    }

    fn send(&self, request: RequestBuilder) -> Result<Response> {
        let host = self.endpoint.host_str().unwrap_or_default();
        let response = request.send().with_context(|| format!("cannot reach {host}"))?;
        match response.status() {
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND) => {
                bail!(
                    "{host} answered {status}: check the name, and set HF_TOKEN if the model is gated or private"
                )
            }
            _ => Ok(response.error_for_status()?),
        }
    }
}

pub fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
