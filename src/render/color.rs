//! How many colours a terminal has, and how to ask for them.

use std::fmt::Write;

use ratatui::style::{Color, Modifier, Style};

use crate::config::Colors;

/// Each attribute's name in a theme, and its number in an escape sequence.
pub(super) const ATTRIBUTES: [(&str, Modifier, u8); 6] = [
    ("bold", Modifier::BOLD, 1),
    ("dim", Modifier::DIM, 2),
    ("italic", Modifier::ITALIC, 3),
    ("underline", Modifier::UNDERLINED, 4),
    ("reverse", Modifier::REVERSED, 7),
    ("strike", Modifier::CROSSED_OUT, 9),
];

/// Settles `auto` by the variables that terminals and users set.
pub(super) fn depth(setting: Colors) -> Colors {
    let variable = |name| std::env::var(name).unwrap_or_default();
    let term = variable("TERM");
    match setting {
        Colors::Auto if !variable("NO_COLOR").is_empty() || term == "dumb" => Colors::None,
        Colors::Auto
            if cfg!(windows) || matches!(&*variable("COLORTERM"), "truecolor" | "24bit") =>
        {
            Colors::True
        }
        Colors::Auto if term.contains("256") || term.contains("direct") => Colors::Indexed,
        Colors::Auto => Colors::Basic,
        chosen => chosen,
    }
}

pub(super) fn parse(word: &str) -> Option<Color> {
    const NAMES: [&str; 8] =
        ["black", "red", "green", "yellow", "blue", "magenta", "cyan", "white"];
    let (name, base) = word.strip_prefix("bright-").map_or((word, 0), |name| (name, 8));
    match NAMES.iter().position(|known| *known == name) {
        Some(index) => Some(Color::Indexed(base + index as u8)),
        None if word == "default" => Some(Color::Reset),
        None => word.parse().ok().filter(|c| matches!(c, Color::Rgb(..) | Color::Indexed(_))),
    }
}

pub(super) fn is_basic(color: Color) -> bool {
    matches!(color, Color::Reset | Color::Indexed(..16))
}

/// The nearest of xterm's colour cube and grey ramp.
pub(super) fn to_indexed(color: Color) -> Color {
    let Color::Rgb(r, g, b) = color else { return color };
    let distance = |index: &u8| {
        let level = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
        let other = match index - 16 {
            cube @ ..216 => [cube / 36, cube / 6 % 6, cube % 6].map(level),
            grey => [8 + 10 * (grey - 216); 3],
        };
        [r, g, b].iter().zip(other).map(|(a, b)| u32::from(a.abs_diff(b)).pow(2)).sum::<u32>()
    };
    (16..=255).min_by_key(distance).map_or(color, Color::Indexed)
}

/// Appends the sequence that sets exactly `style`. The first sixteen colours take their short
/// forms, the only ones that a 16-colour terminal knows; crossterm would write the long ones.
pub fn sgr(out: &mut String, style: Style) {
    out.push_str("\x1b[0");
    let mut add =
        |code: std::fmt::Arguments| write!(out, ";{code}").expect("a string takes any text");
    for (.., code) in ATTRIBUTES.iter().filter(|(_, bit, _)| style.add_modifier.contains(*bit)) {
        add(format_args!("{code}"));
    }
    for (color, base) in [(style.fg, 30), (style.bg, 40)] {
        match color {
            Some(Color::Indexed(index @ ..8)) => add(format_args!("{}", base + index)),
            Some(Color::Indexed(index @ ..16)) => add(format_args!("{}", base + 52 + index)),
            Some(Color::Indexed(index)) => add(format_args!("{};5;{index}", base + 8)),
            Some(Color::Rgb(r, g, b)) => add(format_args!("{};2;{r};{g};{b}", base + 8)),
            _ => {}
        }
    }
    out.push('m');
}
