//! A model's chat template, rendered as transformers renders it.

use std::fmt::Write;

use anyhow::{Context, Result, anyhow};
use chrono::{NaiveDate, NaiveTime};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value};

use super::python::Style;
use crate::limits;

#[derive(Debug)]
pub struct Template {
    environment: Environment<'static>,
}

impl Template {
    pub fn new(source: &str) -> Result<Self> {
        let mut environment = Environment::new();
        environment
            .set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.set_recursion_limit(limits::TEMPLATE_DEPTH);
        environment.add_filter("tojson", tojson);
        environment
            .add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
        environment.add_function("raise_exception", |text: String| Err::<(), _>(failure(text)));

        // Jinja reads every line ending as a newline. `generation` only marks text for training.
        let mut source = source.replace("\r\n", "\n");
        for (tag, stand_in) in [("endgeneration", "endif"), ("generation", "if true")] {
            for start in ["{% ", "{%- "] {
                source = source.replace(&format!("{start}{tag} "), &format!("{start}{stand_in} "));
            }
        }
        environment.add_template_owned("chat", source).context("the chat template is not valid")?;
        Ok(Self { environment })
    }

    /// `variables` is a JSON object. The template's clock stands still at the start of `date`.
    pub fn render(&self, variables: &serde_json::Value, date: NaiveDate) -> Result<String> {
        let mut environment = self.environment.clone();
        let input_bytes = variables.to_string().len() as u64;
        let steps = limits::TEMPLATE_STEPS + limits::TEMPLATE_STEPS_PER_BYTE * input_bytes;
        environment.set_fuel(Some(steps));
        environment.add_function("strftime_now", move |format: &str| {
            let mut text = String::new();
            let written = write!(text, "{}", date.and_time(NaiveTime::MIN).format(format));
            written.map(|()| text).map_err(|_| failure(format!("bad date format \"{format}\"")))
        });
        let rendered = environment.get_template("chat")?.render(Value::from(Serde(variables)));
        rendered.map_err(|error| match error.kind() {
            ErrorKind::OutOfFuel => anyhow!("the chat template takes too many steps or bytes"),
            _ => anyhow!("the chat template failed: {error}"),
        })
    }
}

fn failure(text: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, text.to_string())
}

fn tojson(state: &State, value: &Value, options: Kwargs) -> Result<String, Error> {
    let style = Style {
        indent: options
            .get::<Option<usize>>("indent")?
            .map(|width| width.min(limits::TEMPLATE_INDENT)),
        separators: match options.get::<Option<Vec<String>>>("separators")?.as_deref() {
            Some([comma, colon]) => Some((comma.clone(), colon.clone())),
            _ => None,
        },
        ensure_ascii: options.get::<Option<bool>>("ensure_ascii")?.unwrap_or(false),
    };
    let sort_keys = options.get::<Option<bool>>("sort_keys")? == Some(true);
    options.assert_all_used()?;
    let punctuation = style.separators.iter().map(|(comma, colon)| comma.len() + colon.len()).sum();
    pay_for(state, value, punctuation, 0)?;
    let mut value = serde_json::to_value(value).map_err(failure)?;
    if sort_keys {
        value.sort_all_objects();
    }
    Ok(style.dumps(&value))
}

/// Charges for writing `value` before it is written: a list that holds one list twice costs
/// nothing to make, and is twice as long as JSON.
fn pay_for(state: &State, value: &Value, punctuation: usize, depth: usize) -> Result<(), Error> {
    if depth > limits::TEMPLATE_JSON_DEPTH {
        return Err(failure("a value for tojson is nested too deeply"));
    }
    let bytes = value.as_str().map_or(0, str::len) + punctuation + depth * limits::TEMPLATE_INDENT;
    state.consume_fuel(1 + bytes as u64 / 64)?;
    if value.as_object().is_some() {
        for item in value.try_iter()? {
            pay_for(state, &item, punctuation, depth + 1)?;
            if value.kind() == ValueKind::Map {
                pay_for(state, &value.get_item(&item)?, punctuation, depth + 1)?;
            }
        }
    }
    Ok(())
}
