//! The key map: what each key does in the TUI.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use serde::{Deserialize, Serialize};

/// Each is a key of `[keys]` in the default file, whose comment there is its help text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Send,
    Newline,
    Stop,
    Editor,
    Regenerate,
    Continue,
    Edit,
    PreviousBranch,
    NextBranch,
    Copy,
    CopyCode,
    PageUp,
    PageDown,
    LineUp,
    LineDown,
    PreviousTurn,
    NextTurn,
    Top,
    Bottom,
    Search,
    Focus,
    Fold,
    Grow,
    Shrink,
    Raw,
    New,
    Chats,
    Help,
    Redraw,
    Suspend,
    Interrupt,
    Quit,
}

impl Action {
    fn name(self) -> String {
        let name = serde_json::to_value(self).expect("an action is written as its name");
        name.as_str().unwrap_or_default().to_owned()
    }

    pub fn about(self) -> &'static str {
        let key = format!("keys.{}", self.name());
        super::known().iter().find(|known| known.key == key).map_or("", |known| &known.about)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Key {
    pub code: KeyCode,
    pub modifiers: KeyModifiers,
}

const MODIFIERS: [(&str, KeyModifiers); 3] =
    [("Ctrl", KeyModifiers::CONTROL), ("Alt", KeyModifiers::ALT), ("Shift", KeyModifiers::SHIFT)];

const NAMES: [(&str, KeyCode); 17] = [
    ("Enter", KeyCode::Enter),
    ("Esc", KeyCode::Esc),
    ("Tab", KeyCode::Tab),
    ("Space", KeyCode::Char(' ')),
    ("Backspace", KeyCode::Backspace),
    ("Delete", KeyCode::Delete),
    ("Insert", KeyCode::Insert),
    ("Home", KeyCode::Home),
    ("End", KeyCode::End),
    ("PgUp", KeyCode::PageUp),
    ("PgDn", KeyCode::PageDown),
    ("PageUp", KeyCode::PageUp),
    ("PageDown", KeyCode::PageDown),
    ("Up", KeyCode::Up),
    ("Down", KeyCode::Down),
    ("Left", KeyCode::Left),
    ("Right", KeyCode::Right),
];

impl TryFrom<String> for Key {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let lower = text.to_lowercase();
        let (mut rest, mut modifiers) = (lower.as_str(), KeyModifiers::NONE);
        while let Some((name, tail)) = rest.split_once(['-', '+'])
            && let Some((_, modifier)) = MODIFIERS.iter().find(|m| m.0.eq_ignore_ascii_case(name))
        {
            (rest, modifiers) = (tail, modifiers | *modifier);
        }
        let named = NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(rest)).map(|n| n.1);
        let function = rest.strip_prefix('f').and_then(|n| n.parse().ok()).map(KeyCode::F);
        let code = named.or(function).or(rest.parse().ok().map(KeyCode::Char));
        let unknown =
            || format!("`{text}` is not a key; write one like ctrl-j, alt-enter, pgup or f2");
        Ok(Self { code: code.ok_or_else(unknown)?, modifiers })
    }
}

impl From<KeyEvent> for Key {
    /// Terminals differ in how they report Shift; here it goes with letters and named keys only.
    fn from(KeyEvent { code, modifiers, .. }: KeyEvent) -> Self {
        let (code, modifiers) = match code {
            KeyCode::BackTab => (KeyCode::Tab, modifiers | KeyModifiers::SHIFT),
            KeyCode::Char(c) if c.is_ascii_uppercase() => {
                (KeyCode::Char(c.to_ascii_lowercase()), modifiers | KeyModifiers::SHIFT)
            }
            KeyCode::Char(c) if !c.is_alphabetic() => (code, modifiers - KeyModifiers::SHIFT),
            _ => (code, modifiers),
        };
        Self { code, modifiers }
    }
}

impl Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (name, _) in MODIFIERS.iter().filter(|(_, bit)| self.modifiers.contains(*bit)) {
            write!(f, "{name}-")?;
        }
        match NAMES.iter().find(|(_, code)| *code == self.code) {
            Some((name, _)) => f.write_str(name),
            None => f.write_str(&self.code.to_string().to_uppercase()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Keys(BTreeMap<Action, Vec<Key>>);

impl Keys {
    pub fn action(&self, key: Key) -> Option<Action> {
        self.iter().find(|(_, keys)| keys.contains(&key)).map(|(action, _)| action)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Action, &[Key])> {
        self.0.iter().map(|(action, keys)| (*action, keys.as_slice()))
    }

    /// The first key of `action`, to name in a hint.
    pub fn label(&self, action: Action) -> Option<String> {
        self.0.get(&action)?.first().map(Key::to_string)
    }

    /// Takes the keys of the named actions away from the others, so the user's choice wins.
    pub(super) fn prefer<'a>(&mut self, names: impl Iterator<Item = &'a str>) {
        let names: Vec<_> = names.collect();
        let chosen = |action: Action| names.contains(&action.name().as_str());
        let taken: Vec<Key> =
            self.iter().filter(|(a, _)| chosen(*a)).flat_map(|(_, keys)| keys.to_vec()).collect();
        for (_, keys) in self.0.iter_mut().filter(|(action, _)| !chosen(**action)) {
            keys.retain(|key| !taken.contains(key));
        }
    }
}
