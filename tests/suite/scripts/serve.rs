//! `mica serve`: over scripted models in this process, and as the binary over the tiny one.

use std::io::Write;
use std::net::TcpStream;
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::Result;
use mica::agent::{Cancel, Event, Finish, Model, ModelInfo, Outcome, Request, Usage};
use mica::chat::{Piece, Role, ToolChoice};
use mica::config::Config;
use mica::serve::Listener;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use super::{Running, run, tiny};
use crate::agent::scripted::{Scripted, call, text};
use crate::support::Home;

struct Api(String);

impl Api {
    fn over(model: Arc<dyn Model>, settings: &[&str]) -> Self {
        let set = |config: Config, setting: &&str| config.with(setting.parse().unwrap()).unwrap();
        let config = settings.iter().chain(&["serve.port=0"]).fold(Config::defaults(), set);
        let listener = Listener::bind(&config).unwrap();
        let api = Self(listener.url().unwrap());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        thread::spawn(move || runtime.block_on(listener.serve(model, &config, |_| {})));
        api
    }

    fn request(&self, method: &str, path: &str) -> RequestBuilder {
        mica::tls::install();
        let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        client.request(method.parse().unwrap(), format!("{}/{path}", self.0))
    }

    /// `fields` go over a request with one question.
    fn chat(&self, fields: Value) -> RequestBuilder {
        let mut body = json!({"model": "any", "messages": [{"role": "user", "content": "q"}]});
        body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.request("POST", "chat/completions").json(&body)
    }
}

fn send(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().unwrap();
    (response.status().as_u16(), response.json().unwrap())
}

fn reply_with_calls() -> Vec<Piece> {
    vec![
        Piece::Reasoning("Hm.".into()),
        call("shell", json!({"command": "ls"})),
        call("g", json!({})),
    ]
}

#[test]
fn a_whole_reply_has_reasoning_and_calls_that_were_not_run() {
    let model =
        Scripted::new([reply_with_calls(), vec![text("Yes"), text(".")], reply_with_calls()]);
    let api = Api::over(model.clone(), &[]);
    let (status, body) = send(api.chat(json!({})));
    let choice = &body["choices"][0];
    assert_eq!(
        (status, &body["object"], &choice["finish_reason"]),
        (200, &json!("chat.completion"), &json!("tool_calls"))
    );
    assert_eq!(
        (&choice["message"]["content"], &choice["message"]["reasoning_content"]),
        (&json!(null), &json!("Hm."))
    );
    let function = json!({"name": "shell", "arguments": r#"{"command":"ls"}"#});
    assert_eq!(choice["message"]["tool_calls"][0]["function"], function);
    assert_eq!((model.requests().len(), &body["usage"]["completion_tokens"]), (1, &json!(3)));

    let choice = &send(api.chat(json!({}))).1["choices"][0];
    assert_eq!(choice["message"], json!({"role": "assistant", "content": "Yes."}));
    let single = send(api.chat(json!({"parallel_tool_calls": false}))).1;
    assert_eq!(single["choices"][0]["message"]["tool_calls"].as_array().unwrap().len(), 1);
}

#[test]
fn a_stream_has_a_role_then_deltas_a_reason_usage_and_an_end() {
    let api = Api::over(Scripted::new([reply_with_calls()]), &[]);
    let request = api.chat(json!({"stream": true, "stream_options": {"include_usage": true}}));
    let stream = request.send().unwrap().text().unwrap();
    let data = stream.strip_suffix("data: [DONE]\n\n").unwrap().split("data: ").skip(1);
    let chunks: Vec<Value> = data.map(|data| serde_json::from_str(data).unwrap()).collect();
    let delta = |at: usize| &chunks[at]["choices"][0]["delta"];
    assert_eq!(
        (&delta(0)["role"], &delta(1)["reasoning_content"]),
        (&json!("assistant"), &json!("Hm."))
    );
    assert_eq!([2, 3].map(|at| delta(at)["tool_calls"][0]["index"].clone()), [0, 1]);
    assert_eq!(chunks[4]["choices"][0]["finish_reason"], "tool_calls");
    assert_eq!(
        (&chunks[5]["choices"], &chunks[5]["usage"]["completion_tokens"]),
        (&json!([]), &json!(3))
    );
    assert_eq!(chunks[0].get("usage"), Some(&Value::Null));
    assert!(chunks.iter().all(|chunk| chunk["id"] == chunks[0]["id"]));
}

#[test]
fn every_field_reaches_the_model() {
    let model = Scripted::new([vec![text("ok")]]);
    let asked = json!([{"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{\"a\":1}"}}]);
    send(Api::over(model.clone(), &[]).chat(json!({
        "messages": [
            {"role": "developer", "content": "Be brief."},
            {"role": "user", "content": [{"type": "text", "text": "q"}]},
            {"role": "assistant", "content": null, "tool_calls": asked},
            {"role": "tool", "tool_call_id": "c1", "content": "2"},
        ],
        "tools": [{"type": "function", "function": {"name": "f"}}],
        "tool_choice": {"type": "function", "function": {"name": "f"}},
        "response_format": {"type": "json_schema", "json_schema": {"schema": {"type": "integer"}}},
        "stop": "END", "seed": 4, "temperature": 0, "top_p": null, "max_completion_tokens": 9,
        "reasoning_effort": "none", "user": "ignored",
    })));
    let Request { messages, tools, chat, schema, sampling, .. } = model.requests().remove(0);
    assert_eq!((messages[0].role, &*messages[1].content), (Role::System, "q"));
    assert_eq!(messages[2].tool_calls[0].arguments, json!({"a": 1}));
    assert_eq!((messages[3].tool_call_id.as_deref(), &*tools[0].name), (Some("c1"), "f"));
    assert_eq!((chat.tool_choice, chat.think), (ToolChoice::Named("f".into()), false));
    assert_eq!((schema, sampling.stop), (Some(json!({"type": "integer"})), vec!["END".to_owned()]));
    assert_eq!((sampling.seed, sampling.temperature, sampling.max_tokens), (Some(4), 0.0, 9));
    assert_eq!(sampling.top_p, Config::defaults().sampling.top_p);
}

#[test]
fn the_rarer_forms_of_the_api_are_understood() {
    let model = Scripted::new([vec![text("ok")]]);
    let tool = |name| json!({"type": "function", "function": {"name": name}});
    let allowed = json!({"mode": "required", "tools": [tool("g")]});
    send(Api::over(model.clone(), &[]).chat(json!({
        "messages": [
            {"role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]},
            {"role": "user", "content": "q"},
        ],
        "tools": [tool("f"), tool("g")],
        "tool_choice": {"type": "allowed_tools", "allowed_tools": allowed},
        "response_format": {"type": "json_schema", "json_schema": {"name": "any"}},
    })));
    let Request { messages, tools, chat, schema, .. } = model.requests().remove(0);
    assert_eq!((&*messages[0].content, tools.len(), &*tools[0].name), ("No.", 1, "g"));
    assert_eq!((chat.tool_choice, schema), (ToolChoice::Required, Some(json!({"type": "object"}))));
}

#[test]
fn errors_have_openai_s_shape_and_name_their_cause() {
    let api = Api::over(Scripted::new([]), &[]);
    let image = json!([{"role": "user", "content": [{"type": "image_url"}]}]);
    let crowded = json!({"role": "assistant", "tool_calls": vec![json!({}); 257]});
    let deep = format!(r#"{{"response_format":{}"#, "[".repeat(99_999));
    let post = || api.request("POST", "chat/completions");
    for (request, status, cause) in [
        (post().body("{"), 400, "JSON"),
        (post().body(" ".repeat((4 << 20) + 1)), 413, "4 MiB"),
        (api.chat(json!({"messages": []})), 400, "empty"),
        (api.chat(json!({"messages": [{"role": "wizard"}]})), 400, "messages[0]"),
        (api.chat(json!({"messages": image})), 400, "image_url"),
        (api.chat(json!({"temperature": "hot"})), 400, "temperature"),
        (api.chat(json!({"top_p": 2})), 400, "top_p"),
        (post().body(deep), 400, "recursion limit"),
        (api.chat(json!({"stop": vec!["x"; 65]})), 400, "at most 64"),
        (api.chat(json!({"messages": [crowded]})), 400, "over 256 calls"),
        (api.chat(json!({"functions": [{"name": "f"}]})), 400, "send tools"),
        (api.chat(json!({"n": 2})), 400, "n must be 1"),
        (api.chat(json!({"tool_choice": "required"})), 400, "no tools"),
        (api.chat(json!({"stream": true})), 500, "the script has ended"),
        (api.request("POST", "embeddings"), 404, "/v1/embeddings"),
        (api.request("GET", "chat/completions"), 405, "POST"),
    ] {
        let (got, body) = send(request);
        let is_named = body["error"]["message"].as_str().unwrap().contains(cause);
        assert!(got == status && is_named && body["error"]["type"].is_string(), "{got} {body}");
    }
}

#[test]
fn a_foreign_origin_or_host_is_refused() {
    let api = Api::over(Scripted::new([]), &[]);
    for (name, value, status) in [
        ("origin", "http://localhost:3000", 200),
        ("host", "[::1]:6422", 200),
        ("host", "LOCALHOST", 200),
        ("origin", "https://example.test", 403),
        ("origin", "http://localhost.example.test", 403),
        ("origin", "null", 403),
        ("host", "example.test:6422", 403),
    ] {
        assert_eq!(send(api.request("GET", "models").header(name, value)).0, status, "{value}");
    }
}

/// Works until it is cancelled, and says when it starts and stops.
struct Busy(mpsc::Sender<&'static str>);

impl Model for Busy {
    fn info(&self) -> ModelInfo {
        ModelInfo::default()
    }

    fn reply(&self, _: &Request, cancel: &Cancel, emit: &mut dyn FnMut(Event)) -> Result<Outcome> {
        emit(Event::Text { text: "so".into() });
        self.0.send("started")?;
        cancel.block_on(std::future::pending::<()>());
        self.0.send("stopped")?;
        Ok(Outcome { finish: Finish::Cancelled, usage: Usage::default() })
    }
}

#[test]
fn a_full_queue_answers_429_and_a_client_that_leaves_stops_its_work() {
    for stream in [false, true] {
        let (sender, news) = mpsc::channel();
        let api = Api::over(Arc::new(Busy(sender)), &["engine.parallel=1", "serve.queue=0"]);
        let address = api.0.trim_start_matches("http://").trim_end_matches("/v1");
        let mut client = TcpStream::connect(address).unwrap();
        let body =
            json!({"messages": [{"role": "user", "content": "q"}], "stream": stream}).to_string();
        let head = format!("host: {address}\r\ncontent-length: {}", body.len());
        write!(client, "POST /v1/chat/completions HTTP/1.1\r\n{head}\r\n\r\n{body}").unwrap();
        assert_eq!(news.recv(), Ok("started"));

        let refused = api.chat(json!({})).send().unwrap();
        assert_eq!(
            (refused.status().as_u16(), &refused.headers()["retry-after"]),
            (429, &1.into())
        );
        drop(client);
        assert_eq!(news.recv(), Ok("stopped"));
    }
}

#[test]
fn another_address_needs_a_key() {
    // It is refused before anything is bound.
    let ran = run(tiny(&Home::new()), &["serve", "--address", "0.0.0.0"], "");
    ran.assert_fails(2, "MICA_SERVE_KEY");
}

#[test]
fn the_binary_serves_mica_itself_the_answers_of_a_local_run() {
    let home = Home::new();
    let mut command = tiny(&home);
    command.env("MICA_SERVE_KEY", "sesame");
    let mut server = Running::start(command, &["serve", "--port", "0", "--context", "600"]);
    let api = Api(server.lines().next().unwrap());
    assert_eq!(send(api.request("GET", "models").bearer_auth("wrong")).0, 401);
    assert_eq!(
        send(api.request("GET", "models").bearer_auth("sesame")).1["data"][0]["max_model_len"],
        600
    );

    let client = |args: &[&str], stdin: &str| {
        let mut command = home.command();
        command.env("MICA_ENDPOINT_KEY", "sesame").args(["--endpoint", &api.0, "--seed", "1"]);
        run(command, args, stdin)
    };
    let args = ["--no-think", "--max-tokens", "8", "--each-line", "--output", "json"];
    let [served, local] = [client(&args, "a\nb\nc"), run(tiny(&home), &args, "a\nb\nc")]
        .map(|ran| ran.lines().iter().map(|turn| turn["response"].clone()).collect::<Vec<_>>());
    assert_eq!((served.len(), &served), (3, &local));

    client(&[], &"long ".repeat(400))
        .assert_fails(1, "600; shorten it or give the server a larger");
    let format = json!({"type": "json_schema", "json_schema": {"schema": {"type": "wizard"}}});
    assert_eq!(send(api.chat(json!({"response_format": format})).bearer_auth("sesame")).0, 400);
}
