//! One repository of a hub, on loopback. As on the real one, its listing comes in pages, and its
//! weights by a redirect to another server.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use mica::paths::hex;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::{Value, json};

pub const REPOSITORY: &str = "maker/tiny";
pub const COMMIT: &str = "0123456789012345678901234567890123456789";
const PAGE_FILES: usize = 3;

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    /// In place of [`COMMIT`].
    pub commit: Option<&'static str>,
    /// The path of each request to the hub, and where its range starts.
    pub requests: Vec<(String, usize)>,
    pub token: Option<&'static str>,
    /// With no token it is still listed, though not its hashes.
    pub gated: bool,
    pub store_saw_token: bool,
    /// So many requests get a 503.
    pub busy_for: usize,
    /// The connection closes at this byte of any weights.
    pub breaks_at: Option<usize>,
    /// Or after so many.
    pub breaks_after: Option<usize>,
    pub is_slow: bool,
    pub ignores_ranges: bool,
    /// This file is served with a wrong byte.
    pub corrupts: Option<&'static str>,
    /// What the listing claims for the size of any weights.
    pub claimed_size: Option<u64>,
    /// The URL of the server that has the weights.
    store: String,
}

pub struct Hub {
    pub url: String,
    state: Arc<Mutex<State>>,
}

struct Request {
    path: String,
    from: usize,
    token: Option<String>,
}

#[derive(Default)]
struct Answer {
    status: u16,
    header: Option<String>,
    body: Vec<u8>,
    /// How much of the body is sent, if not all.
    cut: Option<usize>,
}

impl Hub {
    pub fn new(files: BTreeMap<String, Vec<u8>>) -> Self {
        let state = Arc::new(Mutex::new(State { files, ..State::default() }));
        let serve = |answer: fn(&mut State, Request) -> Answer| {
            let (listener, state) = (TcpListener::bind("127.0.0.1:0").unwrap(), state.clone());
            let url = format!("http://{}", listener.local_addr().unwrap());
            std::thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let Some(request) = Request::read(&stream) else { continue };
                    let mut state = state.lock().unwrap();
                    answer(&mut state, request).send(stream, state.is_slow).ok();
                }
            });
            url
        };
        let (url, store) = (serve(State::answer), serve(State::answer_from_store));
        state.lock().unwrap().store = store;
        Self { url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Request {
    fn read(stream: &TcpStream) -> Option<Self> {
        let lines = BufReader::new(stream).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let header = |start: &str| head.iter().find_map(|line| line.strip_prefix(start));
        let range = header("range: bytes=").and_then(|range| range.strip_suffix('-'));
        Some(Self {
            path: header("GET /")?.split(' ').next()?.to_owned(),
            from: range.map_or(0, |from| from.parse().unwrap()),
            token: header("authorization: Bearer ").map(str::to_owned),
        })
    }
}

impl Answer {
    fn bare(status: u16, header: Option<String>) -> Self {
        Self { status, header, ..Self::default() }
    }

    fn json(json: Value, header: Option<String>) -> Self {
        Self { body: json.to_string().into(), ..Self::bare(200, header) }
    }

    fn send(self, mut stream: TcpStream, is_slow: bool) -> std::io::Result<()> {
        let Self { status, header, body, cut } = self;
        let (length, header) = (body.len(), header.map(|line| line + "\r\n").unwrap_or_default());
        let head = format!("HTTP/1.1 {status} -\r\ncontent-length: {length}\r\n{header}");
        stream.set_nodelay(true)?;
        stream.write_all((head + "connection: close\r\n\r\n").as_bytes())?;
        for piece in body[..cut.unwrap_or(length).min(length)].chunks(4096) {
            stream.write_all(piece)?;
            std::thread::sleep(Duration::from_millis(is_slow.into()));
        }
        Ok(())
    }
}

fn is_weights(path: &str) -> bool {
    path.ends_with(".safetensors") || path.ends_with(".gguf")
}

/// What names a file's blob.
pub fn hash(path: &str, bytes: &[u8]) -> String {
    if is_weights(path) {
        return hex(digest(&SHA256, bytes).as_ref());
    }
    let blob = [format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat();
    hex(digest(&SHA1_FOR_LEGACY_USE_ONLY, &blob).as_ref())
}

impl State {
    fn answer(&mut self, Request { path, from, token }: Request) -> Answer {
        self.requests.push((path.clone(), from));
        let (commit, is_allowed) = (self.commit.unwrap_or(COMMIT), token.as_deref() == self.token);
        let api = path.strip_prefix(&format!("api/models/{REPOSITORY}/"));
        let file = path.strip_prefix(&format!("{REPOSITORY}/resolve/{commit}/"));
        match (api, file) {
            _ if self.busy_for > 0 => {
                self.busy_for -= 1;
                Answer::bare(503, None)
            }
            _ if !is_allowed && !self.gated => Answer::bare(401, None),
            (Some("revision/main"), _) => Answer::json(json!({"sha": commit}), None),
            (Some(tree), _) => self.page(tree, is_allowed),
            _ if !is_allowed => Answer::bare(401, Some("x-error-code: GatedRepo".into())),
            (_, Some(file)) if is_weights(file) => {
                Answer::bare(302, Some(format!("location: {}/{file}", self.store)))
            }
            (_, Some(file)) => self.file(file, from),
            _ => Answer::bare(404, Some("x-error-message: Repository not found".into())),
        }
    }

    fn answer_from_store(&mut self, Request { path, from, token }: Request) -> Answer {
        self.store_saw_token |= token.is_some();
        let from = if self.ignores_ranges { 0 } else { from };
        let cut = self.breaks_at.map(|at| at - from).or(self.breaks_after);
        Answer { cut, ..self.file(&path, from) }
    }

    fn file(&self, name: &str, from: usize) -> Answer {
        let mut body = self.files[name].clone();
        body[0] ^= u8::from(self.corrupts == Some(name));
        Answer {
            body: body.split_off(from),
            ..Answer::bare(if from > 0 { 206 } else { 200 }, None)
        }
    }

    fn page(&self, tree: &str, shows_hashes: bool) -> Answer {
        let first = tree.split_once("cursor=").map_or(0, |(_, first)| first.parse().unwrap());
        let files = self.files.iter().skip(first).take(PAGE_FILES).map(|(path, bytes)| {
            let size = self.claimed_size.filter(|_| is_weights(path)).unwrap_or(bytes.len() as u64);
            let large = if shows_hashes { hash(path, bytes) } else { "*".repeat(64) };
            let large = is_weights(path).then(|| json!({"oid": large}));
            json!({"path": path, "size": size, "oid": hash("", bytes), "lfs": large})
        });
        let next = first + PAGE_FILES;
        let link = format!("link: <?recursive=true&cursor={next}>; rel=\"next\"");
        Answer::json(files.collect(), (next < self.files.len()).then_some(link))
    }
}
