//! An endpoint that says what a test tells it to, down to the bytes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use super::Ran;
use crate::support::Home;

pub struct Mock {
    pub url: String,
    pub home: Home,
    /// The headers, in lower case, and the body of each chat request.
    requests: Arc<Mutex<Vec<(String, Value)>>>,
}

/// One chat request, and the connection to answer it on.
pub struct Exchange {
    pub number: usize,
    pub body: Value,
    socket: TcpStream,
    streaming: bool,
}

impl Mock {
    pub fn new(answer: impl Fn(&mut Exchange) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (requests, answer) = (Arc::<Mutex<Vec<_>>>::default(), Arc::new(answer));
        let log = Arc::clone(&requests);
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let Some((head, body)) = read_request(&socket) else { continue };
                let number = log.lock().unwrap().len();
                let mut exchange = Exchange { number, body, socket, streaming: false };
                if head.starts_with("get /v1/models ") {
                    exchange.respond(200, "", json!({"data": [{"id": "mock"}]}));
                    continue;
                }
                assert!(head.starts_with("post /v1/chat/completions "), "{head}");
                log.lock().unwrap().push((head, exchange.body.clone()));
                let answer = Arc::clone(&answer);
                thread::spawn(move || answer(&mut exchange));
            }
        });
        Self { url, home: Home::new(), requests }
    }

    pub fn saying(text: &'static str) -> Self {
        Self::new(move |exchange| exchange.say(text))
    }

    /// Answers with the last message, in brackets.
    pub fn echo() -> Self {
        Self::new(|exchange| exchange.say(&format!("[{}]", exchange.question())))
    }

    pub fn command(&self) -> Command {
        let mut command = self.home.command();
        command.args(["--endpoint", &self.url]);
        command
    }

    pub(super) fn run(&self, args: &[&str], stdin: impl AsRef<[u8]>) -> Ran {
        super::run(self.command(), args, stdin)
    }

    pub fn bodies(&self) -> Vec<Value> {
        self.requests.lock().unwrap().iter().map(|(_, body)| body.clone()).collect()
    }

    pub fn headers(&self) -> Vec<String> {
        self.requests.lock().unwrap().iter().map(|(head, _)| head.clone()).collect()
    }

    /// The content of each message of the latest request.
    pub fn last_contents(&self) -> Vec<String> {
        let body = self.bodies().pop().unwrap();
        let content = |message: &Value| message["content"].as_str().unwrap().to_owned();
        body["messages"].as_array().unwrap().iter().map(content).collect()
    }
}

fn read_request(socket: &TcpStream) -> Option<(String, Value)> {
    let mut reader = BufReader::new(socket);
    let lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head = lines.collect::<Vec<_>>().join("\n").to_lowercase();
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).ok().filter(|()| !head.is_empty())?;
    Some((head, serde_json::from_slice(&body).unwrap_or_default()))
}

impl Exchange {
    pub fn question(&self) -> &str {
        self.body["messages"].as_array().unwrap().last().unwrap()["content"].as_str().unwrap()
    }

    /// `headers` are whole lines.
    pub fn respond(&mut self, status: u16, headers: &str, body: Value) {
        let head = format!("{headers}content-type: application/json\r\nconnection: close");
        let _ = write!(self.socket, "HTTP/1.1 {status} -\r\n{head}\r\n\r\n{body}");
    }

    /// Adds to the stream. A client that has left is no error.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        if !std::mem::replace(&mut self.streaming, true) {
            self.send(
                "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n\r\n",
            );
        }
        self.send_raw(bytes);
    }

    /// Says whether the client is still there.
    pub fn send_raw(&mut self, bytes: impl AsRef<[u8]>) -> bool {
        self.socket.write_all(bytes.as_ref()).is_ok()
    }

    pub fn delta(&mut self, delta: Value) {
        self.send(format!("data: {}\n\n", json!({"choices": [{"delta": delta}]})));
    }

    pub fn text(&mut self, text: &str) {
        self.delta(json!({"content": text}));
    }

    pub fn finish(&mut self, reason: &str) {
        let usage = json!({"prompt_tokens": 7, "completion_tokens": 3});
        let chunk = json!({"choices": [{"delta": {}, "finish_reason": reason}], "usage": usage});
        self.send(format!("data: {chunk}\n\ndata: [DONE]\n\n"));
    }

    pub fn say(&mut self, text: &str) {
        self.text(text);
        self.finish("stop");
    }

    pub fn call(&mut self, name: &str, arguments: Value) {
        let function = json!({"name": name, "arguments": arguments.to_string()});
        self.delta(json!({"tool_calls": [{"index": 0, "id": "call_1", "function": function}]}));
        self.finish("tool_calls");
    }

    /// Sends nothing more until the client leaves.
    #[cfg(unix)]
    pub fn hang(&mut self) {
        let _ = self.socket.read(&mut [0]);
    }
}
