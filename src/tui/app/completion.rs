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
    /// A command's last argument.
    Argument,
    /// A setting's key, which a value may follow.
    Key,
    File,
}

impl App {
    /// Offers what fits the word before the cursor.
    pub(super) fn complete(&mut self) {
        let Some((kind, typed, choices)) = self.candidates() else { return self.completion = None };
        let menu = Menu::new(choices, &typed);
        let is_awaited = kind == Kind::File && typed.is_empty();
        self.completion =
            (menu.len() > 0 || is_awaited).then_some(Completion { menu, typed, kind });
    }

    /// The kind of word that is being typed, what there is of it, and all that it could become.
    fn candidates(&mut self) -> Option<(Kind, String, Vec<Choice>)> {
        if self.composer.is_recalling() {
            return None;
        }
        let before = self.composer.before_cursor();
        let word = before.rsplit(char::is_whitespace).next().unwrap_or_default();
        if let Some(path) = word.strip_prefix('@').map(str::to_owned) {
            // Each new `@` looks again, as files come and go.
            if self.files.is_none() || path.is_empty() && self.completion.is_none() {
                self.effects.push(Effect::ListFiles);
            }
            let files = self.files.get_or_insert_default().iter();
            return Some((Kind::File, path, files.map(|file| Choice::new(file, "")).collect()));
        }
        let command = before.strip_prefix('/').filter(|_| self.composer.text() == before)?;
        let Some((name, argument)) = command.split_once(' ') else {
            let choices = COMMANDS.iter().map(|command| Choice {
                value: command.name.into(),
                ..Choice::new(format!("/{}", command.name), command.about())
            });
            return Some((Kind::Command, command.to_owned(), choices.collect()));
        };
        let kind = if matches!(name, "set" | "save") { Kind::Key } else { Kind::Argument };
        (argument == word).then(|| (kind, word.to_owned(), self.choices(name)))
    }

    /// Writes the current choice. With `by_enter`, says whether the input is then ready to send.
    pub(super) fn accept_completion(&mut self, by_enter: bool) -> bool {
        let Some(Completion { menu, typed, kind }) = self.completion.take() else { return true };
        let Some(Choice { value, .. }) = menu.current() else { return true };
        // An argument may be left out, or be one that is not listed, so Enter takes it as typed.
        let is_argument = matches!(kind, Kind::Argument | Kind::Key);
        let is_begun = !typed.is_empty() && value.starts_with(&typed);
        let is_unlisted = is_argument && menu.cursor == 0 && !is_begun;
        if by_enter && (is_unlisted || *value == typed && kind != Kind::Command) {
            return true;
        }
        let is_whole = match kind {
            Kind::Command => Command::named(value).is_some_and(|command| !command.needs_argument()),
            Kind::Argument => true,
            Kind::Key | Kind::File => false,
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
