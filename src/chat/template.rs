//! A model's chat template, rendered as transformers renders it.

use std::fmt::Write;

use anyhow::{Context, Result, anyhow};
use chrono::{NaiveDate, NaiveTime};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, State, Value};

use super::python::Style;

/// A template comes with a download, so its work is bounded. A unit of fuel is one instruction or
/// 64 bytes of text, which bounds the output too; a longer conversation is given more.
const BASE_FUEL: u64 = 1_000_000;
const FUEL_PER_INPUT_BYTE: u64 = 16;
const RECURSION_LIMIT: usize = 100;
const WIDEST_INDENT: usize = 16;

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
        environment.set_recursion_limit(RECURSION_LIMIT);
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
        environment.set_fuel(Some(BASE_FUEL + FUEL_PER_INPUT_BYTE * input_bytes));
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
    let mut value = serde_json::to_value(value).map_err(failure)?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        value.sort_all_objects();
    }
    let style = Style {
        indent: options.get::<Option<usize>>("indent")?.map(|width| width.min(WIDEST_INDENT)),
        separators: match options.get::<Option<Vec<String>>>("separators")?.as_deref() {
            Some([comma, colon]) => Some((comma.clone(), colon.clone())),
            _ => None,
        },
        ensure_ascii: options.get::<Option<bool>>("ensure_ascii")?.unwrap_or(false),
    };
    options.assert_all_used()?;
    let text = style.dumps(&value);
    state.consume_fuel(text.len() as u64 / 64)?;
    Ok(text)
}
