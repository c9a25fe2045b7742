//! One repository of a hub, on loopback.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::{Value, json};

pub const REPOSITORY: &str = "maker/tiny";
pub const COMMIT: &str = "0123456789012345678901234567890123456789";

#[derive(Default)]
pub struct State {
    pub files: BTreeMap<String, Vec<u8>>,
    /// Each request's path, and where its range starts.
    pub requests: Vec<(String, usize)>,
    pub token: Option<&'static str>,
    /// The connection closes at this byte of any weights.
    pub breaks_at: Option<usize>,
    pub ignores_ranges: bool,
    /// This file is served with a wrong byte.
    pub corrupts: Option<&'static str>,
    /// What the listing claims for the size of any weights.
    pub claimed_size: Option<u64>,
}

pub struct Hub {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Hub {
    pub fn new(files: BTreeMap<String, Vec<u8>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State { files, ..State::default() }));
        let shared = state.clone();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| shared.lock().unwrap().answer(stream));
        });
        Self { url, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

fn is_weights(path: &str) -> bool {
    path.ends_with(".safetensors") || path.ends_with(".gguf")
}

impl State {
    fn answer(&mut self, mut stream: TcpStream) {
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let header = |start: &str| head.iter().find_map(|line| line.strip_prefix(start));
        let Some(path) = header("GET /").and_then(|rest| rest.split(' ').next()) else { return };
        let from =
            header("range: bytes=").map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
        self.requests.push((path.to_owned(), from));

        let from = if self.ignores_ranges { 0 } else { from };
        let (status, body) = match self.body(path) {
            _ if header("authorization: Bearer ") != self.token => (401, vec![]),
            Some(body) => (if from > 0 { 206 } else { 200 }, body),
            None => (404, vec![]),
        };
        let end = self.breaks_at.filter(|_| is_weights(path)).unwrap_or(body.len());
        let length = body.len() - from;
        let head =
            format!("HTTP/1.1 {status} -\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n");
        stream.write_all(&[head.as_bytes(), &body[from..end]].concat()).ok();
    }

    fn body(&self, path: &str) -> Option<Vec<u8>> {
        if let Some(name) = path.strip_prefix(&format!("{REPOSITORY}/resolve/{COMMIT}/")) {
            let mut body = self.files.get(name)?.clone();
            body[0] ^= u8::from(self.corrupts == Some(name));
            return Some(body);
        }
        let json = match path.strip_prefix(&format!("api/models/{REPOSITORY}/"))? {
            "revision/main" => json!({"sha": COMMIT}),
            _ => self.files.iter().map(|(path, bytes)| self.describe(path, bytes)).collect(),
        };
        Some(json.to_string().into())
    }

    fn describe(&self, path: &str, bytes: &[u8]) -> Value {
        let hex = |algorithm, bytes: &[u8]| -> String {
            digest(algorithm, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
        };
        let blob = [format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat();
        json!({
            "path": path,
            "size": self.claimed_size.filter(|_| is_weights(path)).unwrap_or(bytes.len() as u64),
            "oid": hex(&SHA1_FOR_LEGACY_USE_ONLY, &blob),
            "lfs": is_weights(path).then(|| json!({"oid": hex(&SHA256, bytes)})),
        })
    }
}
