//! A theme: a style for each kind of text, in the colours that the terminal has.

use std::path::PathBuf;

use ratatui::style::{Color, Style};

use super::color;
use super::sheet::{self, Sheet};
use crate::config::{Colors, Config, Error};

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
        let root = Sheet::root()?;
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
        sheet::names(&Self::files(config))
    }
}
