//! Every bound on input, in one place. `docs/limits.md` lists them for users.
//!
//! Each is far above real use. Its job is to turn a damaged file or an endless stream into a quick
//! error, in place of a hang or a machine out of memory.

use std::io::Read;
use std::time::Duration;

use anyhow::{Result, ensure};

const MIB: usize = 1 << 20;

// A model's files.

/// Tensors, and metadata keys, in one GGUF file.
pub const GGUF_ENTRIES: u64 = 1 << 16;
pub const GGUF_ARRAY_ITEMS: u64 = 1 << 20;
pub const GGUF_ARRAY_DEPTH: usize = 8;
/// All that comes before the weights in a GGUF file, which includes its tokenizer.
pub const MODEL_HEADER_BYTES: usize = 32 * MIB;
/// The header of a safetensors file, config.json, a chat template, or any other of a model's text
/// files but tokenizer.json; and one page of a listing from the hub.
pub const MODEL_TEXT_BYTES: usize = 8 * MIB;
pub const TOKENIZER_BYTES: usize = 64 * MIB;
/// Files and folders in a repository on the hub.
pub const REPOSITORY_FILES: usize = 100_000;
/// The values in a row of a model's matrices.
pub const MODEL_WIDTH: usize = 1 << 20;
/// Layers, heads, values in a head, and experts.
pub const MODEL_PARTS: usize = 1024;
pub const VOCABULARY: usize = 1 << 20;
/// One ordinary token of a SentencePiece vocabulary in GGUF.
pub const PIECE_BYTES: usize = 256;

// A chat template, which comes with a download.

/// A step is one instruction or 64 bytes of text, so this bounds the output too.
pub const TEMPLATE_STEPS: u64 = 1_000_000;
/// A longer conversation is given more.
pub const TEMPLATE_STEPS_PER_BYTE: u64 = 16;
pub const TEMPLATE_DEPTH: usize = 100;
/// Room for the deepest schema that JSON's parser reads, within the list of tools.
pub const TEMPLATE_JSON_DEPTH: usize = 140;
/// A wider indent for `tojson` is narrowed to this.
pub const TEMPLATE_INDENT: usize = 16;

// What a user or a client sends.

/// Stdin or one line of it, an attachment, a schema, or a file that a tool reads.
pub const TEXT_BYTES: usize = 16 * MIB;
pub const REQUEST_BYTES: usize = 4 * MIB;
/// How long a client of the server may take to send its body.
pub const UPLOAD_TIME: Duration = Duration::from_secs(60);
pub const STOP_STRINGS: usize = 64;
/// The JSON objects in the schema of a response or of a tool.
pub const SCHEMA_OBJECTS: usize = 10_000;

// What a model, a tool or a server sends back.

/// A list of calls is cut short here, in case a model repeats itself without end.
pub const CALLS: usize = 16;
/// The calls in one message from an endpoint or a client, which no grammar has held to that.
pub const FOREIGN_CALLS: usize = 256;
/// Lists and objects within one another, in a call. All other JSON has its parser's limit of 128,
/// which a saved chat with such a call in it must keep to as well.
pub const ARGUMENT_DEPTH: usize = 64;
/// Brackets and signs in an expression for `calculate`.
pub const EXPRESSION_DEPTH: usize = 100;
/// One event or one whole reply from an endpoint, or one message from an MCP server.
pub const MESSAGE_BYTES: usize = 16 * MIB;
/// A program that prints more is stopped. Only `tools.max_output` bytes are ever kept.
pub const PROGRAM_OUTPUT_BYTES: usize = 64 * MIB;

// What is drawn. Text past these is still shown, more plainly.

/// A formula that has not closed by now is taken to end here.
pub const FORMULA_BYTES: usize = 8192;
/// Braces nested deeper in a formula are dropped.
pub const FORMULA_DEPTH: usize = 40;
/// A longer line of code is data, and is not coloured: it could keep the patterns busy for seconds.
pub const COLOURED_LINE_BYTES: usize = 1000;
/// The files that `@` completes from.
pub const COMPLETED_FILES: usize = 20_000;

// What mica keeps.

/// The settings file, or a theme.
pub const SETTINGS_BYTES: usize = MIB;
/// A log of this size is set aside, in place of the one before it.
pub const LOG_BYTES: u64 = MIB as u64;
pub const LOG_LINE_BYTES: usize = 4096;

/// Refuses a size of over `most` bytes, which is a whole number of mebibytes.
pub fn check_size(bytes: usize, most: usize) -> Result<()> {
    ensure!(bytes <= most, "it is larger than {} MiB", most / MIB);
    Ok(())
}

/// All that `source` holds. One that never ends is refused as soon as it passes `most` bytes.
pub fn read(source: impl Read, most: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(most as u64 + 1).read_to_end(&mut bytes)?;
    check_size(bytes.len(), most).map(|()| bytes)
}
