//! Tools from MCP servers.

use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::{Json, Router, routing};
use mica::tools::Decision;
use serde_json::{Value, json};

use super::session::Bench;

#[cfg(unix)]
#[test]
fn the_reference_time_server_answers_over_stdio_and_is_stopped() {
    if std::process::Command::new("mcp-server-time").arg("--help").output().is_err() {
        return crate::support::skip("it needs `pip install mcp-server-time`");
    }
    let pid = tempfile::NamedTempFile::new().unwrap();
    let command = json!(["sh", "-c", "echo $$ > \"$0\"; exec mcp-server-time", pid.path()]);
    let bench = Bench::new(&[&format!("tools.mcp.time={{command={command}}}")]);
    let arguments =
        json!({"source_timezone": "UTC", "time": "01:00", "target_timezone": "Asia/Tokyo"});
    let told = bench.call("time__convert_time", arguments, Decision::Once);
    assert!(told.results()[0].contains("T10:00:00+09:00"), "{told:?}");
    super::session::assert_ends(&std::fs::read_to_string(pid.path()).unwrap());
}

#[test]
fn a_server_answers_over_http_after_approval() {
    async fn answer(headers: HeaderMap, Json(request): Json<Value>) -> impl IntoResponse {
        let parameters = &request["params"];
        let result = match request["method"].as_str().unwrap() {
            "initialize" => json!({
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "mock", "version": "1"},
            }),
            "tools/list" => json!({"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]}),
            "tools/call" => json!({
                "content": [{"type": "text", "text": headers["x-word"].to_str().unwrap()}],
                "isError": parameters["arguments"]["fail"],
            }),
            _ => return StatusCode::ACCEPTED.into_response(),
        };
        Json(json!({"jsonrpc": "2.0", "id": request["id"], "result": result})).into_response()
    }
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    runtime.spawn(
        axum::serve(listener, Router::new().route("/mcp", routing::post(answer))).into_future(),
    );

    let bench =
        Bench::new(&[&format!(r#"tools.mcp.web={{url="{url}", headers={{x-word="hello"}}}}"#)]);
    let astray = Bench::new(&[&format!(r#"tools.mcp.web={{url="{url}/astray"}}"#)]);
    let notice = astray.call("web__echo", json!({}), Decision::No).notices().concat();
    assert!(notice.contains("404") && !notice.contains("rmcp"), "{notice}");
    for (fail, expected) in [(false, "hello"), (true, "Error: hello")] {
        let told = bench.call("web__echo", json!({"fail": fail}), Decision::Once);
        assert_eq!((told.approvals().len(), told.results()), (1, vec![expected]), "{told:?}");
    }
}

#[test]
fn a_server_that_does_not_start_is_a_notice() {
    let bench = Bench::new(&[r#"tools.mcp.gone={command=["no-such-program"]}"#]);
    let told = bench.call("calculate", json!({"expression": "1"}), Decision::No);
    assert!(
        told.notices()[0]
            .starts_with("The MCP server gone did not start: cannot run no-such-program")
    );
    assert_eq!(told.results(), ["1"]);
}
