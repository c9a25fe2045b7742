//! Reading theme files, embedded and the user's own, each laid over the one that it inherits.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ratatui::style::{Modifier, Style};

use super::color;
use crate::config::{Document, Error, Origin, nearest};

macro_rules! embed {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../themes/", $name, ".toml")))),*] };
}

/// The first is the root that all others inherit from.
const EMBEDDED: [(&str, &str); 7] =
    embed!("terminal" "dark" "light" "ember" "moss" "paper" "high-contrast");

fn name_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub(super) fn names(files: &[PathBuf]) -> Vec<String> {
    let own =
        files.iter().map(|path| name_of(path)).filter(|name| EMBEDDED.iter().all(|e| e.0 != name));
    EMBEDDED.iter().map(|(name, _)| name.to_string()).chain(own).collect()
}

fn no_such_theme(name: &str, files: &[PathBuf]) -> String {
    format!("there is no theme `{name}`; there are {}", names(files).join(", "))
}

fn embedded(name: &str) -> Option<Document> {
    let (name, text) = EMBEDDED.iter().find(|theme| theme.0 == name)?;
    Some(Document::parse(Path::new(name), text.to_string()).expect("embedded themes are valid"))
}

/// A theme's words, before they are turned into styles.
#[derive(Clone, Default)]
pub(super) struct Sheet {
    palette: BTreeMap<String, (String, Origin)>,
    styles: BTreeMap<String, (String, Origin)>,
}

impl Sheet {
    pub fn root() -> Result<Self, Error> {
        Self::default().load(EMBEDDED[0].0, &[], &mut Vec::new())
    }

    /// A user's file hides the embedded theme of its name, from all but itself.
    pub fn load(
        self,
        name: &str,
        files: &[PathBuf],
        seen: &mut Vec<PathBuf>,
    ) -> Result<Self, Error> {
        let name = name.to_lowercase();
        let file = files.iter().find(|path| name_of(path) == name);
        let document = match (file, embedded(&name)) {
            (Some(path), _) if !seen.contains(path) => {
                seen.push(path.clone());
                Document::read(path)?
            }
            (_, Some(document)) => document,
            (Some(path), None) => {
                return Err(Error(format!("{} inherits from itself", path.display())));
            }
            (None, None) => return Err(Error(no_such_theme(&name, files))),
        };
        // The root is under every theme already.
        let is_laid_over = file.is_some() && EMBEDDED[1..].iter().any(|theme| theme.0 == name);
        let has_parent = document.table.contains_key("inherits");
        let base = if is_laid_over && !has_parent { self.load(&name, &[], seen)? } else { self };
        base.inherit(&document, files, seen)
    }

    fn inherit(
        mut self,
        document: &Document,
        files: &[PathBuf],
        seen: &mut Vec<PathBuf>,
    ) -> Result<Self, Error> {
        let locate = document.locator();
        if let Some(parent) = document.table.get("inherits").and_then(|value| value.as_str()) {
            if !names(files).contains(&parent.to_lowercase()) {
                return Err(locate(&["inherits".into()]).error(no_such_theme(parent, files)));
            }
            self = self.load(parent, files, seen)?;
        }
        let is_root = self.styles.is_empty();
        for (section, value) in &document.table {
            let table = match (section.as_str(), value.as_table()) {
                ("inherits", _) if value.is_str() => continue,
                ("palette" | "styles", Some(table)) => table,
                _ => {
                    return Err(locate(std::slice::from_ref(section))
                        .error("a theme has only inherits = \"NAME\", [palette] and [styles]"));
                }
            };
            for (name, words) in table {
                let origin = locate(&[section.clone(), name.clone()]);
                let words = words
                    .as_str()
                    .ok_or_else(|| origin.error(format!("`{name}` must be in quotes")))?;
                if section == "styles" && !is_root && !self.styles.contains_key(name) {
                    let hint = nearest(name, self.styles.keys().map(String::as_str));
                    return Err(origin.error(format!("there is no style `{name}`{hint}")));
                }
                let entries =
                    if section == "styles" { &mut self.styles } else { &mut self.palette };
                entries.insert(name.to_lowercase(), (words.to_lowercase(), origin));
            }
        }
        Ok(self)
    }

    pub fn style(&self, name: &str) -> Result<Style, Error> {
        self.parse(&self.styles[name], true)
    }

    fn parse(&self, (words, origin): &(String, Origin), use_palette: bool) -> Result<Style, Error> {
        let mut style = Style::new();
        let mut words = words.split_whitespace();
        while let Some(word) = words.next() {
            let behind = word == "on";
            let word = if behind { words.next().unwrap_or(word) } else { word };
            let part = if let Some(entry) = self.palette.get(word).filter(|_| use_palette) {
                self.parse(entry, false)?
            } else if let Some((_, attribute, _)) = color::ATTRIBUTES.iter().find(|a| a.0 == word) {
                Style::new().add_modifier(*attribute)
            } else {
                let hint = || nearest(word, self.palette.keys().map(String::as_str));
                let unknown =
                    || origin.error(format!("`{word}` is not a colour or an attribute{}", hint()));
                // `dim` stands in for a colour, so a real one ends it.
                Style::new()
                    .fg(color::parse(word).ok_or_else(unknown)?)
                    .remove_modifier(Modifier::DIM)
            };
            style = style.patch(if behind { Style { bg: part.fg, ..Style::new() } } else { part });
        }
        Ok(style)
    }
}
