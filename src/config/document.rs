//! A TOML file that can name the line of each of its keys.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Context;
use toml::Table;
use toml::de::{DeTable, DeValue};

use super::{Error, Origin};
use crate::limits;

pub struct Document {
    path: PathBuf,
    text: String,
    pub table: Table,
}

impl Document {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let read = || {
            let bytes = limits::read(File::open(path)?, limits::SETTINGS_BYTES)?;
            String::from_utf8(bytes).ok().context("it is not UTF-8 text")
        };
        let text =
            read().map_err(|error| Error(format!("cannot read {}: {error}", path.display())))?;
        Self::parse(path, text)
    }

    pub fn parse(path: &Path, text: String) -> Result<Self, Error> {
        // TOML would keep the carriage returns in a string of several lines.
        let text = text.replace("\r\n", "\n");
        match text.parse() {
            Ok(table) => Ok(Self { path: path.to_owned(), text, table }),
            Err(error) => {
                let line = line_at(&text, error.span().map_or(0, |span| span.start));
                let source = text.lines().nth(line - 1).unwrap_or_default();
                let origin = Origin::File { path: path.to_owned(), line };
                Err(origin.error(format!("{}\n  {line} | {source}", error.message())))
            }
        }
    }

    /// Gives a function from a key to the place where it, or the deepest part of it, is written.
    pub fn locator(&self) -> impl Fn(&[String]) -> Origin {
        let root = DeTable::parse_recoverable(&self.text).0.into_inner();
        move |key| {
            let (mut table, mut offset) = (&root, 0);
            for part in key {
                let Some((name, value)) = table.get_key_value(part.as_str()) else { break };
                offset = name.span().start;
                let DeValue::Table(inner) = value.get_ref() else { break };
                table = inner;
            }
            Origin::File { path: self.path.clone(), line: line_at(&self.text, offset) }
        }
    }
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}
