//! Splitting raw replies.

use mica::chat::Dialect;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::properties;

fn split<'a>(dialect: &str, chunks: impl IntoIterator<Item = &'a str>) -> Value {
    properties::split(Dialect::named(dialect).unwrap(), chunks)
}

fn assert_at_every_split(dialect: &str, raw: &str, expected: &Value) {
    for (at, _) in raw.char_indices() {
        assert_eq!(&split(dialect, [&raw[..at], &raw[at..]]), expected, "{raw:?} split at {at}");
    }
    assert_eq!(&split(dialect, raw.split_inclusive(|_| true)), expected, "{raw:?} by characters");
}

#[test]
fn the_cases_hold_at_every_split_point() {
    for line in include_str!("../../cases/replies.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let expected = json!([case["reasoning"], case["response"], case["tool_calls"]]);
        assert_at_every_split(
            case["dialect"].as_str().unwrap(),
            case["raw"].as_str().unwrap(),
            &expected,
        );
    }
}

#[test]
fn each_dialect_gives_its_calls() {
    let note = json!({"name": "note", "arguments": {"n": 1}});
    for (dialect, raw, expected) in [
        (
            "hermes",
            format!(
                "<think>\nhm\n</think>\n\n<tool_call>\n{note}\n</tool_call>\n<tool_call>\n{note}\n</tool_call>"
            ),
            json!(["hm", "", [note, note]]),
        ),
        (
            "llama3",
            r#"<|python_tag|>{"name": "note", "parameters": {"n": 1}}"#.into(),
            json!(["", "", [note]]),
        ),
        ("mistral", format!("[TOOL_CALLS][{note}]"), json!(["", "", [note]])),
        (
            "harmony",
            r#" to=functions.note<|channel|>commentary json<|message|>{"n":1}"#.into(),
            json!(["", "", [note]]),
        ),
        ("think", "<think>a</think>b".into(), json!(["a", "b", []])),
    ] {
        assert_at_every_split(dialect, &raw, &expected);
    }
}

#[test]
fn what_only_looks_like_markup_is_text() {
    let xml = "```xml\n<response>ok</response>\n```";
    assert_at_every_split("granite", &format!("<response>{xml}</response>"), &json!(["", xml, []]));
    for (dialect, raw) in [
        ("granite", "End with `</response>`."),
        ("llama3", r#"{"name": "Ada", "age": 36}"#),
        ("hermes", "<tool_call>{not json}"),
        ("harmony", "No header at all."),
        ("plain", "<think>a</think>"),
    ] {
        assert_at_every_split(dialect, raw, &json!(["", raw, []]));
    }
}

#[test]
fn citations_become_numbered_references() {
    let raw = "It leaves <|start_of_cite|> {document_id: 2}at 07:40 <|end_of_cite|>. Free<|start_of_cite|>1<|end_of_cite|>.";
    assert_at_every_split("granite", raw, &json!(["", "It leaves at 07:40 [2]. Free [1].", []]));
    let raw = "Free.\n\n<|start_of_plugin|>{\"id\": \"hallucination\"}\n1. Risk low\n<|end_of_plugin|>\n<|start_of_plugin|>";
    assert_at_every_split(
        "granite",
        raw,
        &json!(["", "Free.\n\nRisk of hallucination:\n1. Risk low", []]),
    );
}

#[test]
fn real_replies_lose_their_tags_and_nothing_else() {
    for line in include_str!("../../cases/granite-transcripts.jsonl").lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        if case["name"].as_str().unwrap().starts_with("think") {
            let raw = case["output"].as_str().unwrap();
            let parts = split("granite", [raw]);
            let kept = format!("{}{}", parts[0].as_str().unwrap(), parts[1].as_str().unwrap());
            let tags = ["<think>", "</think>", "<response>", "</response>", " ", "\n"];
            let bare = tags.iter().fold(raw.to_owned(), |text, tag| text.replace(tag, ""));
            assert_eq!(kept.replace([' ', '\n'], ""), bare);
        }
    }
}

proptest! {
    #![proptest_config(crate::support::seeded(256))]

    #[test]
    fn chunking_never_matters(
        dialect in 0..Dialect::all().len(),
        step in 1..4usize,
        parts in prop::collection::vec(prop::sample::select(&[
            "<think>", "</think>", "<response>", "</response>", "<|tool_call|>", "<tool_call>", "<|message|>",
            "<|end|>", "to=functions.", "<|start_of_cite|>", "<|end_of_cite|>", "{\"name\":\"a\"}", "[", "]",
            "{", "\"", "<", "`", " ", "\n", "é", "1",
        ][..]), 0..24),
    ) {
        properties::chunking_never_matters(&Dialect::all()[dialect], &parts.concat(), step);
    }
}
