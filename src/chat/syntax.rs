//! The grammar of a dialect's calls to a set of tools, in llguidance's Lark.

use serde_json::{Value, json};

use super::dialect::{CallShape, Calls};
use super::message::ToolSpec;
use crate::limits;

/// llguidance remembers which arguments were given in the bits of one number.
const MOST_REORDERED: usize = 64;

/// What may follow the trigger: JSON as Python writes it, which is how models learnt it.
///
/// With one layout, most punctuation is forced and costs no step. For [`CallShape::Addressed`] it
/// is the arguments of the first tool.
pub fn call_grammar(form: Calls, tools: &[&ToolSpec], may_be_empty: bool) -> String {
    let mut rules = vec![match form.shape {
        CallShape::List => {
            let empty = if may_be_empty { "?" } else { "" };
            format!(r#"start: " "? "[" (call (", " call){{0,{}}}){empty} "]""#, limits::CALLS - 1)
        }
        CallShape::Tagged { .. } => r#"start: "\n"? call"#.into(),
        CallShape::Bare => "start: call".into(),
        CallShape::Addressed { .. } => "start: arguments_0".into(),
    }];
    let mut calls = Vec::new();
    for (index, tool) in tools.iter().enumerate() {
        let name = format!("{} {}", key("name"), string(&tool.name));
        let arguments = format!("{} arguments_{index}", key(form.arguments));
        calls.push(format!(r#""{{" {name} ", " {arguments} "}}""#));
        calls.push(format!(r#""{{" {arguments} ", " {name} "}}""#));
        rules.extend(argument_rules(index, &tool.parameters));
    }
    rules.push(format!("call: {}", calls.join(" | ")));
    rules.join("\n")
}

/// One of the tools' names, and a space.
pub fn name_grammar(tools: &[&ToolSpec]) -> String {
    let names: Vec<_> =
        tools.iter().map(|tool| json!(format!("{} ", tool.name)).to_string()).collect();
    format!("start: {}", names.join(" | "))
}

/// `schema`, with llguidance's options for JSON on one line. A lenient one skips the keywords that
/// llguidance cannot enforce, where a strict one is refused.
pub fn one_line_schema(schema: &Value, lenient: bool) -> Value {
    let mut schema = match schema {
        Value::Object(_) => schema.clone(),
        other => json!({"allOf": [other]}),
    };
    schema["x-guidance"] = json!({
        "item_separator": ", ",
        "key_separator": ": ",
        "whitespace_flexible": false,
        "json_allow_general_unicode_escapes": true,
        "lenient": lenient,
    });
    schema
}

/// llguidance would hold an object's keys to the schema's order, so a model that prefers another
/// would lose optional arguments. These rules take them in any order, each at most once.
fn argument_rules(tool: usize, schema: &Value) -> Vec<String> {
    let embed = |schema: &Value| format!("%json {}", one_line_schema(schema, true));
    let Some((properties, required)) = plain_properties(schema) else {
        let mut schema = if schema.is_object() { schema.clone() } else { json!({}) };
        schema["type"] = "object".into();
        return vec![format!("arguments_{tool}: {}", embed(&schema))];
    };

    let close = r#""}""#.to_owned();
    let mut first: Vec<String> = (required == 0).then(|| close.clone()).into_iter().collect();
    let mut rest =
        vec![if required == 0 { close } else { format!("{close} %if is_ones([0:{required}])") }];
    let mut rules = Vec::new();
    for (bit, (name, schema)) in properties.iter().enumerate() {
        let member = format!("member_{tool}_{bit}");
        rules.push(format!("{member}: {} {}", key(name), embed(schema)));
        first.push(format!("{member} rest_{tool}::{:#x}", 1u64 << bit));
        rest.push(format!(r#"", " {member} rest_{tool}::set_bit({bit}) %if bit_clear({bit})"#));
    }
    rules.push(format!(r#"arguments_{tool}: "{{" ({})"#, first.join(" | ")));
    rules.extend(
        (!properties.is_empty()).then(|| format!("rest_{tool}::_: {}", rest.join("\n | "))),
    );
    rules
}

/// The properties of a schema that says nothing else, required ones first, and how many those are.
fn plain_properties(schema: &Value) -> Option<(Vec<(&String, &Value)>, usize)> {
    const PLAIN: [&str; 6] = ["type", "properties", "required", "title", "description", "$schema"];
    let plain = |(keyword, value): (&String, &Value)| {
        PLAIN.contains(&keyword.as_str()) || keyword == "additionalProperties" && value == false
    };
    let required = schema["required"].as_array().map_or(&[][..], Vec::as_slice);
    let (mut properties, optional): (Vec<_>, Vec<_>) = schema["properties"]
        .as_object()
        .filter(|properties| properties.len() <= MOST_REORDERED)?
        .iter()
        .partition(|(name, _)| required.iter().any(|r| r == *name));
    let count = properties.len();
    properties.extend(optional);
    let separable =
        schema.as_object()?.iter().all(plain) && !schema.to_string().contains("\"$ref\"");
    (separable && count == required.len()).then_some((properties, count))
}

/// The Lark literal of a JSON string.
fn string(text: &str) -> String {
    json!(json!(text).to_string()).to_string()
}

fn key(name: &str) -> String {
    format!(r#"{} ": ""#, string(name))
}
