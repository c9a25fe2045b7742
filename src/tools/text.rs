//! Text from a file or a pipe.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};

use crate::limits;

pub(super) const BYTE_ORDER_MARK: char = '\u{feff}';

/// A text file, exactly as it is stored.
pub fn read_text(path: &Path) -> Result<String> {
    decode(limits::read(File::open(path)?, limits::TEXT_BYTES)?)
}

pub fn decode(bytes: Vec<u8>) -> Result<String> {
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.context("it is binary data, or text that is not UTF-8")
}

/// Text as a model should see it, however its file was saved.
pub fn clean(text: &str) -> String {
    text.trim_start_matches(BYTE_ORDER_MARK).replace("\r\n", "\n")
}
