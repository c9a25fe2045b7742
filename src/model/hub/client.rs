//! The hub's HTTP interface.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::blocking::Response;
use reqwest::{StatusCode, Url, header};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::environment;
use crate::limits::{self, MODEL_TEXT_BYTES, REPOSITORY_FILES};
use crate::model::files::is_inside;

/// Answers that the same request may not get again.
const PASSING_FAULTS: [u16; 6] = [408, 429, 500, 502, 503, 504];
/// Milliseconds before each further try.
const WAITS: [u64; 3] = [250, 1000, 3000];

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
        ensure!(!environment::offline(), "HF_HUB_OFFLINE is set");
        crate::tls::install();
        let http = reqwest::blocking::Client::builder()
            .user_agent(concat!("mica/", env!("CARGO_PKG_VERSION")))
            .timeout(environment::patience())
            .build()?;
        let (endpoint, token) = (environment::endpoint()?, environment::token());
        Ok(Self { http, endpoint, token, repository: repository.to_owned() })
    }

    pub fn list(&self) -> Result<Listing> {
        #[derive(Deserialize)]
        struct Revision {
            sha: String,
        }

        let api = format!("api/models/{}", self.repository);
        let Revision { sha: commit } =
            json(self.get(self.url(&format!("{api}/revision/main")), 0)?)?;
        ensure!(is_hash(&commit), "the hub gave {commit:?} as a commit");
        let mut first = self.url(&format!("{api}/tree/{commit}"));
        first.set_query(Some("recursive=true"));

        let (mut files, mut next) = (Vec::<RemoteFile>::new(), Some(first));
        while let Some(url) = next {
            let response = self.get(url, 0)?;
            let link = next_page(&response);
            let page: Vec<_> = json(response)?;
            next = link.filter(|_| !page.is_empty());
            files.extend(page);
            ensure!(files.len() <= REPOSITORY_FILES, "it has over {REPOSITORY_FILES} files");
        }
        // Each becomes a path in the cache, so none may lead out of it.
        for RemoteFile { path, .. } in &files {
            ensure!(is_inside(path), "the hub lists {path:?}, which is no path in a repository");
        }
        Ok(Listing { commit, files })
    }

    /// Asks for a file from byte `from` on. Gives where the answer does start, which may be 0.
    pub fn fetch(&self, commit: &str, file: &RemoteFile, from: u64) -> Result<(u64, Response)> {
        let url = self.url(&format!("{}/resolve/{commit}/{}", self.repository, file.path));
        let response = self.get(url, from)?;
        Ok((if response.status() == StatusCode::PARTIAL_CONTENT { from } else { 0 }, response))
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.endpoint.clone();
        url.path_segments_mut().expect("it is a base").pop_if_empty().extend(path.split('/'));
        url
    }

    fn get(&self, url: Url, from: u64) -> Result<Response> {
        let mut waits = WAITS.into_iter();
        loop {
            let mut request = self.http.get(url.clone());
            // The token is for the hub alone. reqwest drops it at a redirect to another host.
            if let Some(token) =
                self.token.as_ref().filter(|_| url.origin() == self.endpoint.origin())
            {
                request = request.bearer_auth(token);
            }
            if from > 0 {
                request = request.header(header::RANGE, format!("bytes={from}-"));
            }
            // After a redirect, the URL holds a signature.
            let response = request.send().map_err(reqwest::Error::without_url);
            let response = response.with_context(|| format!("cannot reach {}", host(&url)))?;
            match waits.next().filter(|_| PASSING_FAULTS.contains(&response.status().as_u16())) {
                Some(wait) => std::thread::sleep(Duration::from_millis(wait)),
                None => return self.accepted(response),
            }
        }
    }

    fn accepted(&self, response: Response) -> Result<Response> {
        let header = |name| response.headers().get(name).and_then(|value| value.to_str().ok());
        let (host, status) = (host(response.url()), response.status());
        let said = header("x-error-message").map(|said| format!(" ({said})")).unwrap_or_default();
        match status.as_u16() {
            200..300 => Ok(response),
            _ if header("x-error-code") == Some("GatedRepo") => bail!(
                "it is gated: accept its terms on its page at {host}, and set HF_TOKEN to a token of that account"
            ),
            // With no token, a repository that does not exist gets a 401 too.
            401 | 403 | 404 => bail!(
                "{host} answered {status}{said}: check the name, and {} HF_TOKEN if the model is private",
                if self.token.is_some() { "the saved token or" } else { "set" }
            ),
            _ => bail!("{host} answered {status}{said}"),
        }
    }
}

fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default()
}

fn json<T: DeserializeOwned>(response: Response) -> Result<T> {
    let read = || anyhow::Ok(serde_json::from_slice(&limits::read(response, MODEL_TEXT_BYTES)?)?);
    read().context("cannot read the hub's answer")
}

/// From a header like `Link: <url>; rel="next", <url>; rel="last"`.
fn next_page(response: &Response) -> Option<Url> {
    let headers = response.headers().get_all(header::LINK).into_iter();
    let links = headers.filter_map(|links| links.to_str().ok()).flat_map(|links| links.split('<'));
    let (url, _) = links
        .filter_map(|link| link.split_once('>'))
        .find(|(_, about)| about.replace('"', "").contains("rel=next"))?;
    response.url().join(url).ok()
}

pub fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
