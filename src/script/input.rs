//! From the argument and stdin to messages.

use std::io::{self, BufRead, Read};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

use super::{Input, Usage, status};
use crate::chat::{Message, paragraphs};
use crate::limits::{self, TEXT_BYTES};
use crate::tools::{clean, decode};

pub struct Item {
    pub message: Message,
    /// The line of stdin that it came from, if it was one line.
    pub line: Option<usize>,
}

pub struct Reader {
    input: Input,
    instruction: String,
    /// How many times stdin has been read.
    reads: usize,
}

impl Reader {
    pub fn new(input: Input, instruction: String) -> Self {
        Self { input, instruction, reads: 0 }
    }

    /// Blocks until the next message is whole. A blank line of `--each-line` is an empty message.
    pub fn read(&mut self) -> Result<Option<Item>> {
        loop {
            self.reads += 1;
            if matches!(self.input, Input::Argument | Input::Text) {
                return (self.reads == 1).then(|| self.read_all()).transpose();
            }
            let line = self.reads;
            let within = || format!("line {line} of stdin");
            let Some(text) = read_line().with_context(within)? else { return Ok(None) };
            let message = match (self.input, text.trim()) {
                (Input::Jsonl, "") => continue,
                (Input::Jsonl, json) => parse(json).with_context(within)?,
                (_, "") => Message::user(""),
                // The instruction comes first, so that all lines share it in the cache.
                (_, text) => Message::user(paragraphs([&self.instruction, text])),
            };
            return Ok(Some(Item { message, line: Some(line) }));
        }
    }

    fn read_all(&self) -> Result<Item> {
        let piped = if self.input == Input::Text { read_stdin()? } else { String::new() };
        let (instruction, piped) = (self.instruction.trim(), piped.trim_end());
        // Small models lose an instruction that a long text follows.
        let text = match instruction.ends_with(':') {
            true => paragraphs([instruction, piped]),
            false => paragraphs([piped, instruction]),
        };
        ensure!(
            !text.is_empty(),
            Usage(anyhow!("no question was given, as an argument or on stdin"))
        );
        Ok(Item { message: Message::user(text), line: None })
    }
}

fn read_line() -> Result<Option<String>> {
    let mut bytes = Vec::new();
    io::stdin().lock().take(TEXT_BYTES as u64 + 1).read_until(b'\n', &mut bytes)?;
    limits::check_size(bytes.len(), TEXT_BYTES)?;
    (!bytes.is_empty()).then(|| Ok(clean(&decode(bytes)?))).transpose()
}

/// All of stdin. A pipe that nobody closes would look like a hang, so a long wait is explained.
fn read_stdin() -> Result<String> {
    let (_reading, ended) = mpsc::channel::<()>();
    thread::spawn(move || {
        if ended.recv_timeout(Duration::from_secs(1)) == Err(mpsc::RecvTimeoutError::Timeout) {
            status::notice("waiting for stdin to end; --no-stdin ignores it");
        }
    });
    let text = limits::read(io::stdin(), TEXT_BYTES).and_then(decode);
    Ok(clean(&text.context("cannot use stdin")?))
}

fn parse(json: &str) -> Result<Message> {
    #[derive(Deserialize)]
    struct Line {
        role: String,
        content: String,
    }
    // The parser counts lines too, and would call every one the first.
    let Line { role, content } = serde_json::from_str(json).map_err(|error| {
        let error = error.to_string().replace(" line 1 ", " ");
        anyhow!(r#"{error}; each line must be like {{"role":"user","content":"…"}}"#)
    })?;
    Ok(match role.trim().to_lowercase().as_str() {
        "user" if content.trim().is_empty() => bail!("the content is empty"),
        "user" => Message::user(content),
        "system" => Message::system(content),
        _ => bail!("the role must be \"user\" or \"system\", not {role:?}"),
    })
}
