//! Completing `/commands`, their arguments and `@files` as they are typed.

use super::commands::{COMMANDS, Command};
use super::{App, Effect};
use crate::tui::picker::{Choice, Menu};

pub struct Completion {
    pub menu: Menu,
    /// The text before the cursor that a choice replaces.
    typed: String,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Command,
    Argument,
    File,
}

impl App {
    /// Offers what fits the word before the cursor.
    pub(super) fn complete(&mut self) {
        let before = self.composer.before_cursor().to_owned();
        let word = before.rsplit(char::is_whitespace).next().unwrap_or_default();
        let command = before.strip_prefix('/').filter(|_| self.composer.text() == before);
        let (kind, typed, choices) =
            match (command.map(|text| text.split_once(' ').ok_or(text)), word.strip_prefix('@')) {
                _ if self.composer.is_recalling() => (Kind::File, "", Vec::new()),
                (_, Some(path)) => {
                    // Each new `@` looks again, as files come and go.
                    if self.files.is_none() || path.is_empty() && self.completion.is_none() {
                        self.files.get_or_insert_default();
                        self.effects.push(Effect::ListFiles);
                    }
                    (
                        Kind::File,
                        path,
                        self.files.iter().flatten().map(|path| Choice::new(path, "")).collect(),
                    )
                }
                (Some(Err(name)), _) => {
                    let choices = COMMANDS.iter().map(|command| Choice {
                        value: command.name.into(),
                        ..Choice::new(format!("/{}", command.name), command.about())
                    });
                    (Kind::Command, name, choices.collect())
                }
                (Some(Ok((name, argument))), _) if argument == word => {
                    (Kind::Argument, word, self.choices(name))
                }
                _ => (Kind::File, "", Vec::new()),
            };
        let menu = Menu::new(choices, typed);
        let is_awaited = kind == Kind::File && word == "@";
        self.completion = (menu.len() > 0 || is_awaited).then(|| Completion {
            menu,
            typed: typed.to_owned(),
            kind,
        });
    }

    /// Writes the current choice. With `by_enter`, says whether the input is then ready to send.
    pub(super) fn accept_completion(&mut self, by_enter: bool) -> bool {
        let Some(Completion { menu, typed, kind }) = self.completion.take() else { return true };
        let Some(Choice { value, .. }) = menu.current() else { return true };
        // An argument may be one that is not listed, so Enter takes it as typed.
        if by_enter
            && (*value == typed && kind != Kind::Command
                || kind == Kind::Argument && menu.cursor == 0 && !value.starts_with(&typed))
        {
            return true;
        }
        let is_whole = match kind {
            Kind::Command => Command::named(value).is_some_and(|command| !command.needs_argument()),
            Kind::Argument => !value.contains('.'),
            Kind::File => false,
        };
        let text = if value.contains(char::is_whitespace) {
            format!("\"{value}\" ")
        } else {
            format!("{value} ")
        };
        self.composer.replace(typed.chars().count(), &text);
        if !(by_enter && is_whole) {
            self.complete();
        }
        is_whole
    }
}
