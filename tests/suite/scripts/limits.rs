//! Input past a limit is refused by name. Much of it never ends, so an answer proves the limit.

use std::fs;

use serde_json::{Value, json};

use super::mock::{Exchange, Mock};
use super::{run, tiny};
use crate::support::Home;

fn nested(depth: usize) -> String {
    format!("{}1{}", r#"{"not":"#.repeat(depth), "}".repeat(depth))
}

#[test]
#[cfg(unix)]
fn endless_stdin_attachments_and_schemas_are_refused() {
    let mock = Mock::saying("never");
    for (args, status, cause) in [
        (&["q"][..], 1, "cannot use stdin"),
        (&["--each-line", "q"], 1, "line 1 of stdin"),
        (&["--input", "jsonl"], 1, "line 1 of stdin"),
        (&["--no-stdin", "-f", "/dev/zero", "q"], 1, "cannot attach /dev/zero"),
        (&["--no-stdin", "--schema", "/dev/zero", "q"], 2, "the schema /dev/zero"),
    ] {
        let output = mock.command().args(args).stdin(fs::File::open("/dev/zero").unwrap()).output();
        super::Ran::from(output.unwrap())
            .assert_fails(status, &format!("{cause}: it is larger than 16 MiB"));
    }
}

#[test]
fn deep_json_is_refused_and_blank_lines_take_no_stack() {
    let (mock, deep) = (Mock::saying("ok"), nested(100_000));
    fs::write(mock.home.work().join("deep.json"), &deep).unwrap();
    mock.run(&["--schema", "deep.json", "q"], "").assert_fails(2, "recursion limit");
    let line = format!(r#"{{"role":"user","content":{deep}}}"#);
    mock.run(&["--input", "jsonl"], line).assert_fails(1, "line 1 of stdin");

    let lines = "\n".repeat(100_000) + &format!(r#"{{"role":"user","content":"q","more":{deep}}}"#);
    assert_eq!(mock.run(&["--input", "jsonl"], lines).out, "ok\n");
}

#[test]
fn a_deep_call_is_an_error_for_the_model_and_its_chat_opens_again() {
    for depth in [126, 100_000] {
        let mock = Mock::new(move |exchange| match exchange.number {
            0 => {
                let function = json!({"name": "calculate", "arguments": nested(depth)});
                exchange.delta(json!({"tool_calls": [{"id": "a", "function": function}]}));
                exchange.finish("tool_calls");
            }
            _ => exchange.say("ok"),
        });
        mock.run(&["--tool", "calculate", "-c", "q"], "");
        assert_eq!(mock.run(&["-c", "again"], "").out, "ok\n");
        assert!(mock.last_contents()[2].ends_with("nested at most 64 deep"));
    }
}

#[test]
fn an_endpoint_that_never_ends_is_cut_off() {
    fn flood(exchange: &mut Exchange, start: &str, again: &str) {
        exchange.send_raw(start);
        while exchange.send_raw(again) {}
    }
    let event = |delta: Value| format!("data: {}\n\n", json!({"choices": [{"delta": delta}]}));
    let head = |status, kind| format!("HTTP/1.1 {status} -\r\ncontent-type: {kind}\r\n\r\n");
    let (stream, long) = (head(200, "text/event-stream"), "a".repeat(1 << 18));
    let fragment = json!({"tool_calls": [{"function": {"arguments": long}}]});
    let two_calls = json!({"tool_calls": [{"id": "a"}, {"id": "b"}]});
    for (start, again, cause) in [
        (head(200, "application/json"), long.clone(), "16 MiB"),
        (head(500, "text/plain"), long.clone(), "500"),
        (stream.clone(), long.clone(), "16 MiB"),
        (stream.clone(), event(json!({"reasoning": long})), "16 MiB"),
        (stream.clone(), event(fragment), "16 MiB"),
        (stream, event(two_calls), "over 256 calls"),
    ] {
        let mock = Mock::new(move |exchange| flood(exchange, &start, &again));
        mock.run(&["q"], "").assert_fails(1, cause);
    }
}

#[test]
fn a_text_far_too_long_for_the_context_is_not_all_counted() {
    let ran = run(tiny(&Home::new()), &["--context", "512"], "filler ".repeat(100_000));
    ran.assert_fails(1, "has about ");
    ran.assert_fails(1, "context of 512; shorten it or raise --context");
}
