//! Files that the user attaches to a message.

use std::path::Path;

use anyhow::{Context, Result};

use super::text::{clean, read_text};
use crate::chat::Document;
use crate::paths::expand_home;

pub fn attach(path: &Path) -> Result<Document> {
    let text = read_text(path).with_context(|| format!("cannot attach {}", path.display()))?;
    Ok(Document { name: path.display().to_string(), text: clean(&text) })
}

/// The files that `text` names as `@path` or `@"a path"`. Any other `@word` is just a word.
pub fn mentions(text: &str, directory: &Path) -> Result<Vec<Document>> {
    let mut documents: Vec<Document> = Vec::new();
    for (at, _) in text.match_indices('@') {
        if text[..at].ends_with(|c: char| !c.is_whitespace() && c != '(') {
            continue;
        }
        let rest = &text[at + 1..];
        let word = match rest.strip_prefix('"') {
            Some(quoted) => quoted.split('"').next(),
            None => rest.split(char::is_whitespace).next(),
        };
        let word = word.unwrap_or_default();
        let names = [word, word.trim_end_matches(['.', ',', ';', ':', '?', '!', ')'])];
        let paths = names.map(|name| (name, directory.join(expand_home(name))));
        if let Some((name, path)) = paths.into_iter().find(|(_, path)| path.is_file())
            && !documents.iter().any(|document| document.name == name)
        {
            documents.push(Document { name: name.into(), ..attach(&path)? });
        }
    }
    Ok(documents)
}
