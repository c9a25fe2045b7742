//! From the argument and stdin to messages.

use std::io::{self, BufRead, Read};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

use super::{Input, Usage, status};
use crate::chat::Message;
use crate::tools::clean;

/// The most of stdin that one message takes. It is far more than any context holds.
const MOST_MEBIBYTES: u64 = 16;
const MOST_BYTES: u64 = MOST_MEBIBYTES << 20;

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
        self.reads += 1;
        if matches!(self.input, Input::Argument | Input::Text) {
            return (self.reads == 1).then(|| self.read_all()).transpose();
        }
        let line = self.reads;
        let within = || format!("line {line} of stdin");
        let mut bytes = Vec::new();
        if io::stdin().lock().take(MOST_BYTES + 1).read_until(b'\n', &mut bytes)? == 0 {
            return Ok(None);
        }
        let text = decode(bytes).with_context(within)?;
        let message = match (self.input, text.trim()) {
            (Input::Jsonl, "") => return self.read(),
            (Input::Jsonl, json) => parse(json).with_context(within)?,
            (_, "") => Message::user(""),
            // The instruction comes first, so that all lines share it in the cache.
            (_, text) => Message::user(join(&self.instruction, text)),
        };
        Ok(Some(Item { message, line: Some(line) }))
    }

    fn read_all(&self) -> Result<Item> {
        let piped = if self.input == Input::Text { read_stdin()? } else { String::new() };
        let (instruction, piped) = (self.instruction.trim(), piped.trim_end());
        // Small models lose an instruction that a long text follows.
        let text = match instruction.ends_with(':') {
            true => join(instruction, piped),
            false => join(piped, instruction),
        };
        ensure!(
            !text.is_empty(),
            Usage(anyhow!("no question was given, as an argument or on stdin"))
        );
        Ok(Item { message: Message::user(text), line: None })
    }
}

fn join(first: &str, second: &str) -> String {
    let gap = if first.is_empty() || second.is_empty() { "" } else { "\n\n" };
    [first, gap, second].concat()
}

/// All of stdin. A pipe that nobody closes would look like a hang, so a long wait is explained.
fn read_stdin() -> Result<String> {
    let (_reading, ended) = mpsc::channel::<()>();
    thread::spawn(move || {
        if ended.recv_timeout(Duration::from_secs(1)) == Err(mpsc::RecvTimeoutError::Timeout) {
            status::notice("waiting for stdin to end; --no-stdin ignores it");
        }
    });
    let mut bytes = Vec::new();
    io::stdin().take(MOST_BYTES + 1).read_to_end(&mut bytes).context("cannot read stdin")?;
    decode(bytes).context("cannot use stdin")
}

fn decode(bytes: Vec<u8>) -> Result<String> {
    ensure!(bytes.len() as u64 <= MOST_BYTES, "it is larger than {MOST_MEBIBYTES} MiB");
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    Ok(clean(&text.context("it is binary data, not UTF-8 text")?))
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
