//! Themes: a style for each kind of text, from embedded files and the user's own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use ratatui::style::{Color, Modifier, Style};

use super::color;
use crate::config::{Colors, Config, Document, Error, Origin, nearest};

macro_rules! embed {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../themes/", $name, ".toml")))),*] };
}

/// The first is the root that all others inherit from.
const EMBEDDED: [(&str, &str); 7] =
    embed!("terminal" "dark" "light" "ember" "moss" "paper" "high-contrast");

macro_rules! theme {
    ($($name:ident)*) => {
        /// `themes/terminal.toml` has a key for each field.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Theme { $(pub $name: Style),* }

        impl Theme {
            fn build(style: impl Fn(&str) -> Result<Style, Error>) -> Result<Self, Error> {
                Ok(Self { $($name: style(stringify!($name).trim_start_matches("r#"))?),* })
            }
        }
    };
}

theme! {
    text muted accent border title reasoning reasoning_title user tool success warning error
    selection found heading bullet link quote math code code_block added removed
    keyword string comment constant function r#type
}

impl Theme {
    /// The theme that the settings name, in the colours that the terminal has.
    pub fn load(config: &Config) -> Result<Self, Error> {
        let root = Sheet::default().inherit(
            &embedded(EMBEDDED[0].0).expect("the root is embedded"),
            &[],
            &mut Vec::new(),
        )?;
        let sheet = root.clone().load(&config.ui.theme, &Self::files(config), &mut Vec::new())?;
        let depth = color::depth(config.ui.colors);
        Self::build(|name| {
            let style = sheet.style(name)?;
            let recolor = |map: fn(Color) -> Option<Color>| Style {
                fg: style.fg.and_then(map),
                bg: style.bg.and_then(map),
                ..style
            };
            Ok(match depth {
                Colors::True | Colors::Auto => style,
                Colors::Indexed => recolor(|color| Some(color::to_indexed(color))),
                // Rounding to sixteen colours loses contrast; the root theme is made for them.
                Colors::Basic if style.fg.into_iter().chain(style.bg).all(color::is_basic) => style,
                Colors::Basic => root.style(name)?,
                Colors::None => Style { fg: None, bg: None, ..root.style(name)? },
            })
        })
    }

    /// The user's theme files.
    pub fn files(config: &Config) -> Vec<PathBuf> {
        let folder =
            config.path().ok().and_then(|path| path.with_file_name("themes").read_dir().ok());
        let paths = folder.into_iter().flatten().flatten().map(|entry| entry.path());
        let mut files: Vec<_> = paths
            .filter(|path| path.extension().is_some_and(|e| e.eq_ignore_ascii_case("toml")))
            .collect();
        files.sort();
        files
    }

    pub fn names(config: &Config) -> Vec<String> {
        names(&Self::files(config))
    }
}

fn name_of(path: &Path) -> String {
    path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn names(files: &[PathBuf]) -> Vec<String> {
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
struct Sheet {
    palette: BTreeMap<String, (String, Origin)>,
    styles: BTreeMap<String, (String, Origin)>,
}

impl Sheet {
    /// A user's file hides the embedded theme of its name, from all but itself.
    fn load(self, name: &str, files: &[PathBuf], seen: &mut Vec<PathBuf>) -> Result<Self, Error> {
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

    fn style(&self, name: &str) -> Result<Style, Error> {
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
