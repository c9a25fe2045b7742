//! What the grammar of calls accepts.

use std::sync::Arc;

use mica::chat::{Dialect, ToolSpec, call_grammar};
use mica::engine::grammar::Grammars;
use serde_json::json;

use super::puppet::tokenizer;

#[test]
fn calls_take_keys_in_any_order_and_must_fit_their_schemas() {
    let number = json!({"type": "integer"});
    let schemas = [
        (
            "a",
            json!({"type": "object", "properties": {"s": {"type": "string"}, "n": number}, "required": ["n"]}),
        ),
        ("b", json!({"type": "object", "properties": {"n": {"enum": ["x"]}}})),
        ("c", json!({"type": "object", "properties": {}})),
        (
            "d",
            json!({"properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": number}, "dependentRequired": {}}),
        ),
    ];
    let tools = schemas.map(|(name, parameters)| ToolSpec {
        name: name.into(),
        description: String::new(),
        parameters,
    });
    let (grammars, form) = (
        Grammars::new(Arc::new(tokenizer())).unwrap(),
        Dialect::named("granite").unwrap().calls.unwrap(),
    );
    let accepts = |text: &str, may_be_empty| {
        let grammar =
            grammars.compile(call_grammar(form, &tools.each_ref(), may_be_empty)).unwrap();
        grammar.after(text).is_some_and(|mut grammar| grammar.is_complete())
    };

    assert!(accepts("[]", true) && !accepts("[]", false));
    for (name, arguments, valid) in [
        ("a", r#"{"s": "caf\u00e9 }", "n": 1}"#, true),
        ("a", r#"{"n": 1, "s": ""}"#, true),
        ("a", r#"{"n": 1}"#, true),
        ("a", r#"{"s": ""}"#, false),
        ("a", r#"{"n": 1, "n": 1}"#, false),
        ("a", r#"{"n": "x"}"#, false),
        ("a", r#"{"n": 1, "z": 1}"#, false),
        ("b", r#"{"n": "x"}"#, true),
        ("b", "{}", true),
        ("c", "{}", true),
        ("d", r#"{"n": 2}"#, true),
        ("d", r#"{"n": "x"}"#, false),
        ("e", "{}", false),
    ] {
        let name_first = format!(r#"{{"name": "{name}", "arguments": {arguments}}}"#);
        let name_last = format!(r#"{{"arguments": {arguments}, "name": "{name}"}}"#);
        for calls in [&name_first, &name_last, &format!("{name_first}, {name_last}")] {
            assert_eq!(accepts(&format!("[{calls}]"), false), valid, "{calls}");
        }
    }
}
