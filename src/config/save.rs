//! Changing one value in the user's file and nothing else.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use toml_edit::{DocumentMut, Item, Table, TableLike, Value};

use super::Entry;
use crate::paths;

impl Entry {
    /// Writes this value into the file at `path`, keeping its comments, order and line endings.
    pub fn save(&self, path: &Path) -> Result<()> {
        // A link into someone's dotfiles must stay a link.
        let path = &fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let old = match fs::read_to_string(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            other => other.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let mut document: DocumentMut =
            old.parse().with_context(|| format!("{} must be mended first", path.display()))?;
        // In a file of nothing but comments, they would otherwise end up below the new value.
        let preamble = if document.is_empty() { document.to_string() } else { String::new() };
        if document.is_empty() {
            document.set_trailing("");
        }

        let is_short_model =
            self.name() == "model.name" && document.get("model").is_some_and(Item::is_str);
        let key = if is_short_model { &self.key[..1] } else { &self.key };
        let (name, sections) = key.split_last().context("the key is empty")?;
        let mut table: &mut dyn TableLike = document.as_table_mut();
        for section in sections {
            let mut fresh = Table::new();
            fresh.set_implicit(true);
            let item = table.entry(section).or_insert(Item::Table(fresh));
            table = item
                .as_table_like_mut()
                .with_context(|| format!("`{section}` is not a section"))?;
        }
        let mut value: Value = self.value.to_string().parse()?;
        let item = table.entry(name).or_insert(Item::None);
        if let Some(old) = item.as_value() {
            *value.decor_mut() = old.decor().clone();
        }
        *item = Item::Value(value);

        let gap = if preamble.is_empty() { "" } else { "\n" };
        let mut new = format!("{preamble}{gap}{document}");
        if old.contains("\r\n") {
            new = new.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        paths::write_atomically(path, |file| Ok(file.write_all(new.as_bytes())?))
    }
}
