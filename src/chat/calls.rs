//! Tool calls as JSON text: finding where one ends, reading it, and writing it back.

use serde_json::{Value, json};

use super::dialect::{CallShape, Calls};
use super::message::ToolCall;
use super::python::dumps;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Scan {
    Open,
    Complete,
    /// The value does not start with the expected bracket.
    Wrong,
}

/// Finds the end of a JSON list or object, a character at a time.
#[derive(Debug, Default)]
pub(super) struct JsonEnd {
    bracket: &'static str,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl JsonEnd {
    pub fn expecting(bracket: &'static str) -> Self {
        Self { bracket, ..Self::default() }
    }

    pub fn scan(&mut self, character: &str) -> Scan {
        match character {
            _ if self.depth == 0 && character.trim().is_empty() => {}
            _ if self.depth == 0 && character != self.bracket => return Scan::Wrong,
            _ if self.escaped => self.escaped = false,
            "\\" => self.escaped = self.in_string,
            "\"" => self.in_string = !self.in_string,
            _ if self.in_string => {}
            "[" | "{" => self.depth += 1,
            "]" | "}" if self.depth == 1 => return Scan::Complete,
            "]" | "}" => self.depth -= 1,
            _ => {}
        }
        Scan::Open
    }
}

/// Reads a call, a list of them, or the arguments of a call to `addressee`.
pub(super) fn parse(text: &str, addressee: Option<&str>) -> Option<Vec<ToolCall>> {
    match (serde_json::from_str(text).ok()?, addressee) {
        (arguments, Some(name)) => Some(vec![ToolCall::new(name, arguments)]),
        (Value::Array(calls), None) => calls.iter().map(parse_one).collect(),
        (call, None) => Some(vec![parse_one(&call)?]),
    }
}

fn parse_one(call: &Value) -> Option<ToolCall> {
    let arguments = match ["arguments", "parameters", "args"].iter().find_map(|key| call.get(key)) {
        Some(Value::String(text)) => serde_json::from_str(text).ok()?,
        Some(arguments) => arguments.clone(),
        None if call.as_object()?.len() == 1 => json!({}),
        None => return None,
    };
    let name = call["name"].as_str()?;
    arguments.is_object().then(|| ToolCall::new(name, arguments))
}

/// Calls as the model would have written them, for a template that leaves them out. `guard` is
/// given all that came from the model.
pub(super) fn write(form: Calls, calls: &[ToolCall], guard: impl Fn(&str) -> String) -> String {
    let objects =
        calls.iter().map(|call| json!({"name": call.name, form.arguments: call.arguments}));
    let text = |value: Value| guard(&dumps(&value));
    let trigger = form.trigger;
    let each: Vec<String> = match form.shape {
        CallShape::List => return format!("{trigger}{}", text(objects.collect())),
        CallShape::Tagged { close } => {
            objects.map(|call| format!("{trigger}\n{}\n{close}", text(call))).collect()
        }
        CallShape::Bare | CallShape::Addressed { .. } => objects.map(text).collect(),
    };
    each.join("\n")
}
