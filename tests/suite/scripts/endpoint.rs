//! `--endpoint` against the ways in which servers differ, and fail.

use serde_json::{Value, json};

use super::mock::{Exchange, Mock};
use super::run;

fn turn(answer: impl Fn(&mut Exchange) + Send + Sync + 'static) -> Value {
    let ran = Mock::new(answer).run(&["--output", "json", "q"], "");
    assert_eq!(ran.status, 0, "{ran:?}");
    ran.lines().remove(0)
}

#[test]
fn reasoning_is_found_in_either_field_or_in_tags() {
    for deltas in [
        json!([{"reasoning_content": "Hm."}, {"content": "Yes.", "reasoning_content": null}]),
        json!([{"reasoning": "Hm.", "content": null}, {"content": "Yes."}]),
        json!([{"reasoning": "Hm.", "reasoning_content": "Hm."}, {"content": "Yes."}]),
        json!([{"content": "<thi"}, {"content": "nk>Hm.</th"}, {"content": "ink>\n\nYes."}]),
        json!([{"content": "<think>Hm.</think><response>Yes.</response>"}]),
    ] {
        let turn = turn(move |exchange| {
            deltas.as_array().unwrap().iter().for_each(|delta| exchange.delta(delta.clone()));
            exchange.finish("stop");
        });
        assert_eq!((&turn["reasoning"], &turn["response"]), (&json!("Hm."), &json!("Yes.")));
    }
}

#[test]
fn a_stream_is_read_however_it_is_framed() {
    let stream = ": hello\r\n\r\nevent: x\r\ndata:{\"choices\":\r\ndata: [{\"delta\":{\"content\":\"水\"},\
                  \"finish_reason\":\"stop\"}]}\r\n\r\n";
    assert_eq!(
        turn(|exchange| stream.bytes().for_each(|byte| exchange.send([byte])))["response"],
        "水"
    );

    let whole = json!({"choices": [{"message": {"content": "whole"}, "finish_reason": "stop"}]});
    assert_eq!(turn(move |exchange| exchange.respond(200, "", whole.clone()))["response"], "whole");
}

#[test]
fn calls_in_fragments_are_joined_run_and_sent_back() {
    let mock = Mock::new(|exchange| {
        if exchange.number > 0 {
            return exchange.say("done");
        }
        for fragment in [
            json!({"index": 0, "id": "a", "function": {"name": "calculate", "arguments": ""}}),
            json!({"index": 1, "id": "b", "function": {"name": "calculate"}}),
            json!({"index": 0, "function": {"arguments": "{\"expres"}}),
            json!({"index": 1, "id": "", "function": {"arguments": "{\"expression\":\"1+1\"}"}}),
            json!({"index": 0, "function": {"name": null, "arguments": "sion\":\"6*7\"}"}}),
        ] {
            exchange.delta(json!({"tool_calls": [fragment]}));
        }
        exchange.finish("tool_calls");
    });
    assert_eq!(mock.run(&["--tool", "calculate", "q"], "").out, "done\n");
    let [first, second] = &mock.bodies()[..] else { panic!() };
    assert_eq!(first["tools"][0]["function"]["name"], "calculate");
    let messages = &second["messages"];
    assert_eq!(messages[1]["tool_calls"][0]["function"]["arguments"], r#"{"expression":"6*7"}"#);
    assert_eq!(
        (&messages[2]["tool_call_id"], &messages[3]["tool_call_id"]),
        (&json!("a"), &json!("b"))
    );
    assert!(mock.last_contents()[2].contains("42"));
}

#[test]
fn a_call_cut_off_by_the_limit_is_not_run() {
    let mock = Mock::new(|exchange| {
        let function = json!({"name": "calculate", "arguments": "{\"expression\":\"1\"}"});
        exchange.delta(json!({"tool_calls": [{"index": 0, "id": "a", "function": function}]}));
        exchange.finish("length");
    });
    mock.run(&["--tool", "calculate", "q"], "").assert_fails(3, "cut off");
    assert_eq!(mock.bodies().len(), 1);
}

#[test]
fn a_busy_server_is_tried_again_when_it_says() {
    let mock = Mock::new(|exchange| match exchange.number {
        0 => exchange.respond(429, "retry-after: 0\r\n", json!({})),
        1 => exchange.respond(503, "retry-after: Wed, 21 Oct 2015 07:28:00 GMT\r\n", json!({})),
        2 => exchange.say("at last"),
        _ => exchange.respond(429, "retry-after: 3600\r\n", json!({"error": "quota spent"})),
    });
    let ran = mock.run(&["q"], "");
    assert_eq!((&*ran.out, ran.err.matches("again in 0 s").count()), ("at last\n", 2));
    mock.run(&["q"], "").assert_fails(1, "quota spent (it asks for a wait of 3600 s)");
}

#[test]
fn a_reply_that_breaks_off_is_kept_and_reported() {
    let mock = Mock::new(|exchange| {
        exchange.text("half <");
        if exchange.number == 1 {
            exchange.send("data: {\"error\":{\"message\":\"out of memory\"}}\n\n");
        }
    });
    for cause in ["dropped", "out of memory"] {
        let ran = mock.run(&["--chat", cause, "q"], "");
        ran.assert_fails(1, cause);
        assert_eq!(ran.out, "half <\n");
    }
    mock.run(&["-c", "more"], "");
    assert_eq!(mock.last_contents(), ["q", "half <", "more"]);
}

#[test]
fn the_key_is_sent_and_shown_nowhere() {
    let mock = Mock::new(|exchange| {
        exchange.respond(401, "", json!({"error": {"message": "bad key sk-test-1"}}));
    });
    let keyed = |args: &[&str]| {
        let mut command = mock.command();
        command.env("TEAM_KEY", "sk-test-1").args(["--set", "endpoint.key_variable=TEAM_KEY"]);
        run(command, args, "")
    };
    let ran = keyed(&["q"]);
    ran.assert_fails(1, "TEAM_KEY");
    assert!(mock.headers()[0].contains("authorization: bearer sk-test-1"));
    assert!(!format!("{ran:?} {:?}", keyed(&["config", "show"])).contains("sk-test"));

    let mut other = mock.command();
    other.env("OPENAI_API_KEY", "sk-test-2");
    run(other, &["q"], "");
    assert!(!mock.headers()[1].contains("authorization"));
}

#[test]
fn settings_are_sent_and_a_strict_server_gets_the_standard_ones() {
    let mock = Mock::new(|exchange| match exchange.body.get("min_p") {
        Some(_) => {
            exchange.respond(400, "", json!({"error": {"message": "Unknown parameter: min_p"}}))
        }
        None => exchange.say("ok"),
    });
    let args = [
        "--no-think",
        "--temperature",
        "0.3",
        "--seed",
        "5",
        "--stop",
        "END",
        "--max-tokens",
        "9",
        "q",
    ];
    assert_eq!(mock.run(&args, "").out, "ok\n");
    let [full, strict] = &mock.bodies()[..] else { panic!() };
    assert_eq!((&full["max_tokens"], strict.get("max_tokens")), (&json!(9), None));
    assert_eq!(full["chat_template_kwargs"]["enable_thinking"], false);
    let sent = ["model", "temperature", "seed", "stop", "max_completion_tokens"]
        .map(|name| strict[name].clone());
    assert_eq!(json!(sent), json!(["mock", 0.3, 5, ["END"], 9]));
}

#[test]
fn a_refusal_is_the_response() {
    let turn = turn(|exchange| {
        exchange.delta(json!({"content": null, "refusal": "I cannot."}));
        exchange.finish("stop");
    });
    assert_eq!(turn["response"], "I cannot.");
}

#[test]
fn tags_in_the_json_of_a_schema_are_text() {
    let mock = Mock::saying(r#"{"end": "</response> here"}"#);
    std::fs::write(mock.home.work().join("any.json"), "{}").unwrap();
    assert_eq!(mock.run(&["--schema", "any.json", "q"], "").lines()[0]["end"], "</response> here");
}

#[test]
fn a_tool_s_name_is_sent_as_the_api_allows_it() {
    let mock = Mock::new(|exchange| match exchange.body["tools"][0]["function"]["name"].clone() {
        name if exchange.number == 0 => exchange.call(name.as_str().unwrap(), json!({})),
        _ => exchange.say("done"),
    });
    let name = "n".repeat(70);
    let tool = format!(r#"tools.commands.{name}={{description="", command=["true"]}}"#);
    let ran = mock.run(&["--set", &tool, "--tool", &name, "--output", "json", "q"], "");
    assert_eq!(ran.lines()[0]["tool_calls"][0]["name"], name);
    assert_eq!(mock.bodies()[1]["messages"][1]["tool_calls"][0]["function"]["name"], name[6..]);
}

#[test]
fn a_url_works_in_any_of_its_usual_forms() {
    let mock = Mock::saying("ok");
    for path in ["/", "/v1", "/v1/", "/v1/chat/completions"] {
        assert_eq!(mock.run(&["--endpoint", &format!("{}{path}", mock.url), "q"], "").out, "ok\n");
    }
}
