//! A list to choose from, narrowed by fuzzy matching as the user types.

use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher, Utf32Str};

use crate::render::cells;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choice {
    pub label: String,
    pub detail: String,
    /// What choosing it gives to the command, or writes in the message.
    pub value: String,
    /// In use, or switched on.
    pub marked: bool,
}

impl Choice {
    pub fn new(name: impl Into<String>, detail: impl Into<String>) -> Self {
        let label = name.into();
        Self { value: label.clone(), label, detail: detail.into(), marked: false }
    }
}

#[derive(Default)]
pub struct Menu {
    choices: Vec<Choice>,
    /// The choices that match, the best first.
    shown: Vec<usize>,
    pub cursor: usize,
}

impl Menu {
    pub fn new(choices: Vec<Choice>, query: &str) -> Self {
        let mut menu = Self { choices, ..Self::default() };
        menu.filter(query);
        menu
    }

    pub fn filter(&mut self, query: &str) {
        let pattern =
            Pattern::new(query, CaseMatching::Ignore, Normalization::Smart, AtomKind::Fuzzy);
        let (mut matcher, mut buffer) = (Matcher::new(Config::DEFAULT.match_paths()), Vec::new());
        let mut score = |choice: &Choice| {
            let is_exact = choice.value == query;
            Some((
                is_exact,
                pattern.score(Utf32Str::new(&choice.label, &mut buffer), &mut matcher)?,
            ))
        };
        let mut scored: Vec<_> = self
            .choices
            .iter()
            .enumerate()
            .filter_map(|(at, choice)| Some((score(choice)?, at)))
            .collect();
        scored.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
        (self.shown, self.cursor) = (scored.into_iter().map(|(_, at)| at).collect(), 0);
    }

    pub fn len(&self) -> usize {
        self.shown.len()
    }

    pub fn shown(&self) -> impl Iterator<Item = &Choice> {
        self.shown.iter().map(|&at| &self.choices[at])
    }

    pub fn current(&self) -> Option<&Choice> {
        self.shown.get(self.cursor).map(|&at| &self.choices[at])
    }

    /// A single step past either end comes round to the other.
    pub fn step(&mut self, by: isize) {
        let last = self.len().saturating_sub(1);
        self.cursor = match by {
            -1 if self.cursor == 0 => last,
            1 if self.cursor == last => 0,
            _ => self.cursor.saturating_add_signed(by).min(last),
        };
    }
}

/// A menu over the chat. Enter runs `command` with the value of the current choice.
pub struct Picker {
    pub command: &'static str,
    pub title: &'static str,
    pub query: String,
    pub menu: Menu,
    /// How many of the menu's choices are always there; the rest were found by a search.
    pub listed: usize,
    /// The value that a second press of Delete removes.
    pub doomed: Option<String>,
}

impl Picker {
    pub fn new(command: &'static str, title: &'static str, choices: Vec<Choice>) -> Self {
        let (listed, mut menu) = (choices.len(), Menu::new(choices, ""));
        let cursor = menu.shown().position(|choice| choice.marked);
        menu.cursor = cursor.unwrap_or(0);
        Self { command, title, query: String::new(), menu, listed, doomed: None }
    }

    pub fn refilter(&mut self) {
        self.menu.choices.truncate(self.listed);
        self.menu.filter(&self.query);
    }

    /// Shows `found` below the choices that match by their label.
    pub fn add_found(&mut self, mut found: Vec<Choice>) {
        found.retain(|new| self.menu.shown().all(|old| old.value != new.value));
        let Menu { choices, shown, .. } = &mut self.menu;
        shown.extend(choices.len()..choices.len() + found.len());
        choices.extend(found);
    }

    /// The cells that a box needs to show every choice whole.
    pub fn width(&self) -> usize {
        let widest =
            |cells: fn(&Choice) -> usize| self.menu.choices.iter().map(cells).max().unwrap_or(0);
        widest(|choice| cells(&choice.label)) + widest(|choice| cells(&choice.detail)) + 8
    }

    pub fn marked(&self) -> Vec<String> {
        self.menu
            .choices
            .iter()
            .filter(|choice| choice.marked)
            .map(|choice| choice.value.clone())
            .collect()
    }

    pub fn toggle(&mut self, value: &str) {
        self.menu.choices.iter_mut().for_each(|choice| choice.marked ^= choice.value == value);
    }

    /// Takes a new list, keeping the query and the cursor.
    pub fn replace(&mut self, choices: Vec<Choice>) {
        let cursor = self.menu.cursor;
        (self.listed, self.menu) = (choices.len(), Menu::new(choices, &self.query));
        self.menu.cursor = cursor.min(self.menu.len().saturating_sub(1));
    }
}
