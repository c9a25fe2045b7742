//! JSON as Python's `json.dumps` writes it, which is how models saw it in training.

use std::fmt::Write;

use serde_json::{Number, Value};

/// The arguments of `json.dumps`.
#[derive(Debug, Default)]
pub(super) struct Style {
    pub indent: Option<usize>,
    /// Between items, and after a key.
    pub separators: Option<(String, String)>,
    pub ensure_ascii: bool,
}

pub(super) fn dumps(value: &Value) -> String {
    Style::default().dumps(value)
}

impl Style {
    pub fn dumps(&self, value: &Value) -> String {
        let mut text = String::new();
        self.write(&mut text, value, 0);
        text
    }

    fn write(&self, text: &mut String, value: &Value, depth: usize) {
        let (brackets, items): (_, Vec<_>) = match value {
            Value::Array(items) => (['[', ']'], items.iter().map(|item| (None, item)).collect()),
            Value::Object(map) => (['{', '}'], map.iter().map(|(k, v)| (Some(k), v)).collect()),
            Value::String(string) => return self.write_string(text, string),
            Value::Number(number) => return text.push_str(&repr(number)),
            other => return text.push_str(&other.to_string()),
        };
        let (comma, colon) = match (&self.separators, self.indent) {
            (Some((comma, colon)), _) => (comma.as_str(), colon.as_str()),
            (None, Some(_)) => (",", ": "),
            (None, None) => (", ", ": "),
        };
        let line = |depth| self.indent.map(|width| format!("\n{}", " ".repeat(width * depth)));
        text.push(brackets[0]);
        for (index, (key, item)) in items.iter().enumerate() {
            text.extend((index > 0).then_some(comma));
            text.extend(line(depth + 1));
            if let Some(key) = key {
                self.write_string(text, key);
                text.push_str(colon);
            }
            self.write(text, item, depth + 1);
        }
        text.extend(line(depth).filter(|_| !items.is_empty()));
        text.push(brackets[1]);
    }

    fn write_string(&self, text: &mut String, string: &str) {
        for character in Value::from(string).to_string().chars() {
            if character < '\x7f' || !self.ensure_ascii {
                text.push(character);
            } else {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    write!(text, "\\u{unit:04x}").expect("a string takes any text");
                }
            }
        }
    }
}

/// Rust and Python switch to an exponent at the same sizes, but Python's has a sign and two digits.
fn repr(number: &Number) -> String {
    let Some(float) = number.as_f64().filter(|_| number.is_f64()) else {
        return number.to_string();
    };
    let text = format!("{float:?}");
    match text.split_once('e').and_then(|(digits, e)| Some((digits, e.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}
