//! Themes, the user's own among them.

use std::fs;

use mica::config::{Config, Error, Sources};
use mica::render::Theme;
use ratatui::style::{Color, Modifier};

fn load(settings: &[&str], files: &[(&str, &str)]) -> Result<Theme, Error> {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("themes")).unwrap();
    files
        .iter()
        .for_each(|(name, text)| fs::write(folder.path().join("themes").join(name), text).unwrap());
    let file = folder.path().join("config.toml");
    fs::write(&file, "ui.colors = 'true'").unwrap();
    let overrides = settings.iter().map(|setting| setting.parse().unwrap()).collect();
    Theme::load(&Config::load(Sources { file: Some(file), profile: None, overrides })?)
}

/// As the Web Content Accessibility Guidelines define it.
fn contrast(colors: [Option<Color>; 2]) -> f64 {
    let [a, b] = colors.map(|color| {
        let Some(Color::Rgb(r, g, b)) = color else { panic!("{color:?}") };
        let linear = [r, g, b]
            .map(|c| f64::from(c) / 255.0)
            .map(|c| if c <= 0.04045 { c / 12.92 } else { ((c + 0.055) / 1.055).powf(2.4) });
        0.05 + 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]
    });
    a.max(b) / a.min(b)
}

#[test]
fn every_embedded_theme_is_legible() {
    for name in ["dark", "light", "ember", "moss", "paper", "high-contrast"] {
        let theme = load(&[&format!("theme={name}")], &[]).unwrap();
        let least = if name == "high-contrast" { 7.0 } else { 4.5 };
        for ink in [
            theme.text,
            theme.muted,
            theme.accent,
            theme.keyword,
            theme.math,
            theme.string,
            theme.constant,
            theme.error,
        ] {
            for paper in [theme.text, theme.code_block] {
                assert!(contrast([ink.fg, paper.bg]) >= least, "{name}: {ink:?} on {paper:?}");
            }
        }
    }
}

#[test]
fn a_theme_inherits_and_reads_the_same_as_people_save_it() {
    let clean = "inherits = 'paper'\n[palette]\nprimary = '#aa00ff'\n[styles]\nkeyword = 'bright-red bold on primary'\n";
    let theme = load(&["theme=mine"], &[("mine.toml", clean)]).unwrap();
    assert_eq!(theme.heading.fg, Some(Color::Rgb(0xaa, 0, 0xff)));
    assert_eq!((theme.keyword.fg, theme.keyword.bg), (Some(Color::Indexed(9)), theme.heading.fg));
    assert_eq!(theme.code, load(&["theme=light"], &[]).unwrap().code);

    let saved = "\u{feff}inherits = 'Paper'\r\n[palette]\r\nprimary = '#AA00FF'\r\n[styles]\r\nkeyword = 'Bright-Red BOLD On Primary'\r\n";
    assert_eq!(load(&["theme=MINE"], &[("Mine.TOML", saved)]).unwrap(), theme);
}

#[test]
fn a_file_with_an_embedded_name_is_laid_over_that_theme() {
    let theme = load(&["theme=dark"], &[("dark.toml", "styles.link = 'red'")]).unwrap();
    assert_eq!(
        (theme.link.fg, theme.text),
        (Some(Color::Indexed(1)), load(&["theme=dark"], &[]).unwrap().text)
    );
}

#[test]
fn a_wrong_theme_names_its_line() {
    for (text, wanted) in [
        (
            "[styles]\nheadng = 'red'",
            "a.toml:2: there is no style `headng`; did you mean `heading`?",
        ),
        (
            "[styles]\n\ncode = 'primry'",
            "a.toml:3: `primry` is not a colour or an attribute; did you mean `primary`?",
        ),
        ("[palette]\ngood = '#12'", "a.toml:2: `#12` is not a colour"),
        ("[pallete]", "a.toml:1: a theme has only"),
        ("inherits = 'a'", "a.toml inherits from itself"),
        ("inherits = 'b'", "there is no theme `b`"),
    ] {
        let message = load(&["theme=a"], &[("a.toml", text)]).unwrap_err().to_string();
        assert!(message.contains(wanted), "{message}");
    }
}

#[test]
fn fewer_colours_keep_a_theme_usable() {
    let at = |depth: &str| load(&["theme=dark", &format!("colors={depth}")], &[]).unwrap();
    assert_eq!(at("256").accent.fg, Some(Color::Indexed(111)));
    assert_eq!(
        (at("16").accent.fg, at("16").text.bg),
        (Some(Color::Indexed(4)), Some(Color::Reset))
    );
    assert_eq!(
        (at("none").selection.fg, at("none").selection.add_modifier),
        (None, Modifier::REVERSED)
    );
}
