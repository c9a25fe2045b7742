//! What holds for any input to the parsers. The suite checks it on seeded cases, and `tests/fuzz`
//! on those that coverage leads it to.

use std::sync::LazyLock;

use mica::chat::{Dialect, Message, Splitter};
use mica::config::Config;
use mica::render::{Markdown, Theme, row_cells, safe};
use serde_json::{Value, json};

/// Where `text` may be cut into chunks of `step` characters, up to its end.
fn ends(text: &str, step: usize) -> impl Iterator<Item = usize> {
    text.char_indices().map(|(at, _)| at).step_by(step).chain([text.len()])
}

/// A reply's reasoning, response and calls.
pub fn split<'a>(dialect: &'static Dialect, chunks: impl IntoIterator<Item = &'a str>) -> Value {
    let mut splitter = Splitter::new(dialect);
    let mut pieces: Vec<_> = chunks.into_iter().flat_map(|chunk| splitter.push(chunk)).collect();
    pieces.extend(splitter.finish());
    let mut reply = Message::assistant("");
    pieces.iter().for_each(|piece| reply.add(piece));
    let calls =
        reply.tool_calls.iter().map(|call| json!({"name": call.name, "arguments": call.arguments}));
    json!([reply.reasoning, reply.content, Value::from_iter(calls)])
}

pub fn chunking_never_matters(dialect: &'static Dialect, raw: &str, step: usize) {
    let chunks = ends(raw, step).zip(ends(raw, step).skip(1)).map(|(start, end)| &raw[start..end]);
    assert_eq!(split(dialect, chunks), split(dialect, [raw]), "{raw:?} in chunks of {step}");
}

pub fn streams_to_the_same_safe_rows_within_the_width(text: &str, step: usize, width: usize) {
    static THEME: LazyLock<Theme> = LazyLock::new(|| {
        Theme::load(&Config::defaults().with("colors=true".parse().unwrap()).unwrap()).unwrap()
    });
    let (mut whole, mut streamed) = (Markdown::patient(), Markdown::patient());
    whole.update(text, width, &THEME);
    ends(text, step).for_each(|end| streamed.update(&text[..end], width, &THEME));
    assert_eq!(streamed.rows(), whole.rows(), "{text:?} in steps of {step}, {width} wide");
    for row in whole.rows() {
        let shown = row.to_string();
        assert!(safe(&shown) == shown && !shown.contains(['\n', '\t']), "{text:?} gave {shown:?}");
        // Below six cells, a margin and one wide character may not fit.
        assert!(width < 6 || row_cells(row) <= width, "{text:?} gave {shown:?}, over {width}");
    }
}
